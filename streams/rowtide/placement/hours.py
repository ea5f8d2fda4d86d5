"""Service hours, such as `Mon-Fri 08:00-18:00 Europe/London`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = f"(?:{'|'.join(_DAYS)})"
_RUN = f"{_DAY}(?:-{_DAY})?"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_FORM = re.compile(
    rf"(?:({_RUN}(?:, *{_RUN})*) +)?({_CLOCK})-({_CLOCK}|24:00) +([\w/+-]{{1,64}})", re.ASCII | re.IGNORECASE
)
_ONE_DAY = timedelta(days=1)


class Hours(NamedTuple):
    days: frozenset[int]
    """Those on which they begin. Monday is 0."""
    opens: timedelta
    closes: timedelta
    """From the same midnight, so more than a day if they last overnight."""
    zone: ZoneInfo

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        if not (found := _FORM.fullmatch(text.strip())):
            raise ValueError("write days, times and a time zone, as in 'Mon-Fri 08:00-18:00 Europe/London'")
        try:
            zone = ZoneInfo(found[4])
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"there is no time zone {found[4]}; name one such as Europe/London") from None
        days = frozenset(day for run in (found[1] or "mon-sun").split(",") for day in _days_of(run))
        opens, closes = _since_midnight(found[2]), _since_midnight(found[3])
        return cls(days, opens, closes if closes > opens else closes + _ONE_DAY, zone)

    def spans(self, start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
        """The parts of that time which are within the hours, in UTC."""
        midnight = datetime.combine(start.astimezone(self.zone).date() - _ONE_DAY, time(), self.zone)
        while midnight < end:
            # Adding to a local time goes by the clock on the wall, whatever summer time does that day.
            opens, closes = ((midnight + each).astimezone(UTC) for each in (self.opens, self.closes))
            if midnight.weekday() in self.days and opens < end and closes > start:
                yield max(opens, start), min(closes, end)
            midnight += _ONE_DAY


def _days_of(run: str) -> Iterator[int]:
    days = [_DAYS.index(name) for name in run.strip().lower().split("-")]
    return ((days[0] + step) % 7 for step in range((days[-1] - days[0]) % 7 + 1))


def _since_midnight(clock: str) -> timedelta:
    hours, minutes = map(int, clock.split(":"))
    return timedelta(hours=hours, minutes=minutes)
