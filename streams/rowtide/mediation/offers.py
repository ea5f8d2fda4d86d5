"""What a producer or a copy says that it can do for a query, and what the mediator then decided."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

import pyarrow as pa

from rowtide.errors import Error
from rowtide.tolerance import shown_seconds


class Offer(NamedTuple):
    staleness: float
    """At most how many seconds behind its rows are."""
    rows: Callable[[], AsyncGenerator[pa.RecordBatch]]
    """Just those of the plain part of what is needed, in its columns and perhaps others."""
    how: Callable[[], Awaitable[str]]
    """For EXPLAIN. It loads nothing."""


class Unsuitable(Error):
    """A copy cannot give this answer. The message says why, in words that follow its name."""


def require_fresh(staleness: float, max_staleness: float) -> None:
    if staleness > max_staleness:
        raise Unsuitable(
            f"may be {shown_seconds(staleness)} behind, and max_staleness is {shown_seconds(max_staleness)}"
        )


class Decision(NamedTuple):
    producer: str
    kind: str
    chosen: bool
    how: str
    """How it was asked, or why it was passed over. It may name hosts, files and predicates."""
    summary: str = ""
    """The same, for those who are not to know of them."""
    id: str | None = None
    staleness: float = 0
    seconds: float = 0
    failed: bool = False
