"""How operations, their answers and their errors travel between a client and a server."""

import dataclasses
import json
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel

from rowtide.errors import Error
from rowtide_agents.data.catalog.connecting import CatalogUnavailable
from rowtide_agents.data.checksums import Mismatch
from rowtide_agents.data.keeping.placing import Unplaceable
from rowtide_connectors.storage import Missing, StorageError

PREFIX = "/v1/data"
FILE = "Rowtide-File"
METADATA = "Rowtide-Metadata"
HEARTBEAT = "Rowtide-Heartbeat"
"""Asks for a space every so many seconds of a long wait. An answer that has them says so with this header."""

ERRORS: dict[str, type[Error]] = {
    each.__name__: each for each in (CatalogUnavailable, Mismatch, Missing, StorageError, Unplaceable)
}

_TIME = "$timestamp"


def encode(value: Any) -> str:
    """As ASCII JSON. Among metadata, where nothing else says what it is, a time is {"$timestamp": ...}."""
    return json.dumps(_tagged(value), default=_plain, separators=(",", ":"))


def decode(text: str | bytes) -> Any:
    """Raises ValueError."""
    return json.loads(text, object_hook=_untagged)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, BaseModel):
        return {name: _tagged(each) for name, each in value if name in value.model_fields_set}
    return {each.name: _tagged(getattr(value, each.name)) for each in dataclasses.fields(value)}


def _tagged(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: {_TIME: each} if isinstance(each, datetime) else each for key, each in value.items()}


def _untagged(found: dict[str, Any]) -> Any:
    return datetime.fromisoformat(str(found[_TIME])) if len(found) == 1 and _TIME in found else found
