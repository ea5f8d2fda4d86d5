"""How far behind cached rows may be."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Self

from rowtide.clock import now_micros


class Moment(NamedTuple):
    """By two clocks, since one can be set back, and the other stops in sleep and starts again at boot."""

    wall: float
    uptime: float

    @classmethod
    def now(cls) -> Self:
        return cls(now_micros() / 1e6, time.monotonic())

    def seconds_before(self, other: Self) -> float:
        if self.wall > self.now().wall:
            return math.inf
        return max(other.wall - self.wall, other.uptime - self.uptime, 0)

    @property
    def age(self) -> float:
        return self.seconds_before(self.now())


class Stamp(NamedTuple):
    """A moment in a source's life. A load has the one before it began."""

    at: Moment
    version: str | None
    """The source had the same rows at any two moments with the same version."""
    writes: str
    """Stands for the writes that Rowtide had made to it by then."""


class Standing(NamedTuple):
    """What one query knows of a source."""

    asked: Moment
    writes: str
    checks: Sequence[Stamp]

    def staleness(self, stamp: Stamp) -> float:
        """Of rows with this stamp. No query may have those from before a write."""
        if stamp.writes != self.writes:
            return math.inf
        alike = (check for check in self.checks if check.version == stamp.version)
        return min(each.at.seconds_before(self.asked) for each in (stamp, *alike))

    def allows(self, stamp: Stamp, max_staleness: float) -> bool:
        return (staleness := self.staleness(stamp)) <= max_staleness and staleness < math.inf

    def best_check(self, prefix: str = "") -> tuple[float, Stamp | None]:
        """The latest of those whose version starts so, and the staleness of rows that have that version."""
        checks = (each for each in self.checks if str(each.version).startswith(prefix))
        best = min((each for each in checks if self.allows(each, math.inf)), key=self.staleness, default=None)
        return self.staleness(best) if best else math.inf, best
