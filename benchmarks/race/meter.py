"""Follows a run by its commits, and works out rates between two of them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, NoReturn

import psutil

from benchmarks.race.processes import Processes, cpu_seconds_of

POLL_SECONDS = 0.04
_LEAST_SHARE = 0.25
"""Of the input, for a span to say anything."""


class Sample(NamedTuple):
    seconds: float
    """Since the launch."""
    tuples: int
    cpu_seconds: float
    broker_cpu_seconds: float


_LAUNCH = Sample(0, 0, 0, 0)


class Meter:
    def __init__(
        self, processes: Processes, broker: psutil.Process | None, progress: Callable[[], Awaitable[int]]
    ) -> None:
        self.commits: list[Sample] = []
        self._processes = processes
        self._broker = broker
        self._progress = progress
        self._broker_before = cpu_seconds_of(broker) if broker else 0.0

    @property
    def tuples(self) -> int:
        return self.commits[-1].tuples if self.commits else 0

    def sample(self, tuples: int) -> Sample:
        return Sample(
            time.monotonic() - self._processes.launched_at,
            tuples,
            self._processes.cpu_seconds(),
            cpu_seconds_of(self._broker) - self._broker_before if self._broker else 0.0,
        )

    async def follow(self) -> NoReturn:
        """Raises Crashed if a process fails."""
        while True:
            if (tuples := await self._progress()) > self.tuples:
                self.commits.append(self.sample(tuples))
            self._processes.survey()
            self._processes.have_ended()
            await asyncio.sleep(POLL_SECONDS)

    async def reach(self, tuples: int) -> None:
        while self.tuples < tuples:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)


def steady_span(commits: Sequence[Sample], total: int, warm_up: float) -> Sample | None:
    """From the first commit after the warm-up to the last before the end, which waits for a timer."""
    steady = _steady(commits, total, warm_up)
    span = _between(steady[0], steady[-1]) if steady else None
    return span if span and span.tuples >= _LEAST_SHARE * total else None


def speed_up(commits: Sequence[Sample], total: int, warm_up: float) -> float | None:
    """The rate in the second half of the steady span over that in the first. On a plateau it is near 1."""
    steady = _steady(commits, total, warm_up)
    if len(steady) < 3:
        return None
    middle = steady[len(steady) // 2]
    first, second = _between(steady[0], middle), _between(middle, steady[-1])
    return (second.tuples / second.seconds) / (first.tuples / first.seconds)


def closing_span(commits: Sequence[Sample], end: Sample, warm_up: float) -> Sample:
    """From the first commit after the warm-up until all the work is done, or earlier if that is little."""
    early = [_LAUNCH, *(each for each in commits if each.tuples <= (1 - _LEAST_SHARE) * end.tuples)]
    return _between(next((each for each in early if each.tuples > warm_up * end.tuples), early[-1]), end)


def _steady(commits: Sequence[Sample], total: int, warm_up: float) -> list[Sample]:
    return [each for each in commits if warm_up * total <= each.tuples < total]


def _between(first: Sample, last: Sample) -> Sample:
    return Sample(*(after - before for before, after in zip(first, last, strict=True)))
