"""The tables of other sites that a query has come through, so that sites which name each other stop."""

import hashlib
import re
import socket
from contextvars import ContextVar

from rowtide.errors import ConnectorError

HEADER = "Rowtide-Via"
VIA = ContextVar("via", default="")
"""A mark for each, with spaces between."""

_MOST_SITES = 8


def extended(*table: str) -> str:
    """With a mark for whatever names this table. It has this host's name too, as localhost is relative."""
    marks = re.findall("[0-9a-f]{16}", VIA.get())
    mark = hashlib.sha256(ascii((socket.gethostname(), table)).encode()).hexdigest()[:16]
    if mark in marks:
        raise ConnectorError("Its rows come from itself, by a loop of sites. Drop one producer of the loop.")
    if len(marks) >= _MOST_SITES:
        raise ConnectorError(f"The query has already come through {_MOST_SITES} sites, which is the most.")
    return " ".join([*marks, mark])
