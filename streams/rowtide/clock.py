"""Time as integers: the log counts milliseconds since the epoch, and tuples count microseconds."""

import time
from datetime import UTC, date, datetime, timedelta

from rowtide.errors import QueryError
from rowtide_schemas.durations import parse_duration

Since = str | timedelta | date

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now_micros() -> int:
    """This machine's time, cut to the log's precision so that it is never ahead of a later append."""
    return time.time_ns() // 1_000_000 * 1000


def micros(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def since_micros(since: Since | None) -> int | None:
    """The moment that a length of time ago, or a timestamp, stands for."""
    if isinstance(since, str):
        since = _parse_since(since)
    match since:
        case None:
            return None
        case datetime():
            return micros((since if since.tzinfo else since.replace(tzinfo=UTC)) - _EPOCH)
        case date():
            return since_micros(datetime(since.year, since.month, since.day, tzinfo=UTC))
        case timedelta() if since >= timedelta():
            return now_micros() - micros(min(since, timedelta(days=1_000_000)))
    raise QueryError(
        f"since must be text such as '10m', a timedelta back from now, or a datetime, not {since!r}."
    )


def as_text(since: int | None) -> str | None:
    """What `since_micros` reads back as the same moment, or as the nearest that a datetime can be."""
    if since is None:
        return None
    earliest, latest = datetime.min.replace(tzinfo=UTC) - _EPOCH, datetime.max.replace(tzinfo=UTC) - _EPOCH
    return (_EPOCH + min(max(timedelta(microseconds=since), earliest), latest)).isoformat()


def _parse_since(text: str) -> timedelta | datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            return parse_duration(text)
        except ValueError as error:
            raise QueryError(f"since: {error}. It also takes a time, such as '2026-03-01 12:00'.") from None
