"""Years, quarters, months and days, as people write them."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from rowtide.errors import InputError

_PERIOD = re.compile(r"(\d{4})(?:[-/. ]?q([1-4])|[-/.](\d\d?)(?:[-/.](\d\d?))?)?", re.ASCII | re.IGNORECASE)


class Period(NamedTuple):
    first: date
    last: date


def today() -> date:
    return datetime.now(UTC).date()


def period(text: str) -> Period:
    if text.strip().lower() == "today":
        return Period(day := today(), day)
    if parts := _PERIOD.fullmatch(text.strip()):
        year, quarter, month, number = map(int, parts.groups("0"))
        with suppress(ValueError):
            if parts[4]:
                return Period(day := date(year, month, number), day)
            if parts[3]:
                return _months(year, month, month)
            return _months(year, 3 * quarter - 2, 3 * quarter) if quarter else _months(year, 1, 12)
    raise InputError(f"{text[:40]!r} is not a date. Write it as 2027-03-31, 2027-03, 2027-Q1, 2027 or today.")


def between(start: str | None, end: str | None) -> Period:
    """From the first day of one to the last day of the other. Either may be left open."""
    span = Period(period(start).first if start else date.min, period(end).last if end else date.max)
    if span.first > span.last:
        raise InputError(f"The period would end on {span.last}, before it starts on {span.first}.")
    return span


def _months(year: int, first: int, last: int) -> Period:
    return Period(date(year, first, 1), date(year, last, monthrange(year, last)[1]))
