"""How stale and how incomplete an answer its caller will take."""

from datetime import timedelta
from typing import NamedTuple, Self, TypedDict

from rowtide.errors import QueryError
from rowtide_schemas.durations import parse_duration


class Tolerances(TypedDict, total=False):
    """The keywords of a query."""

    max_staleness: str | timedelta | None
    allow_partial: bool


class Tolerance(NamedTuple):
    max_staleness: float = 0
    """In seconds."""
    allow_partial: bool = False

    @classmethod
    def of(cls, max_staleness: str | timedelta | None = None, allow_partial: bool = False) -> Self:
        if not isinstance(allow_partial, bool):
            raise QueryError(f"allow_partial must be True or False, not {allow_partial!r}.")
        if max_staleness in (None, 0, "0"):
            return cls(0, allow_partial)
        try:
            period = parse_duration(max_staleness) if isinstance(max_staleness, str) else max_staleness
        except ValueError as error:
            raise QueryError(f"max_staleness: {error}.") from None
        if not isinstance(period, timedelta) or not timedelta() <= period <= timedelta(days=365_000):
            raise QueryError(f"max_staleness must be text such as '10m', or a timedelta, not {period!r}.")
        return cls(period.total_seconds(), allow_partial)


STRICT = Tolerance()


def shown_seconds(seconds: float) -> str:
    """Roughly, for a message."""
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.3g} s"
