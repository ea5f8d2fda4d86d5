"""Medians of the rounds, and ratios between systems."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.race.jobs import JOBS
from benchmarks.race.results import Part, Result
from benchmarks.race.systems import SYSTEMS

OURS = "rowtide"


class Standings:
    """Of one part. A system that failed a job in any round has no figure for it."""

    def __init__(self, results: Iterable[Result], part: Part) -> None:
        self.results = [result for result in results if result.run.part == part]
        self.systems = [name for name in SYSTEMS if any(each.run.system == name for each in self.results)]
        self.jobs = [name for name in JOBS if any(each.run.job == name for each in self.results)]
        self.peers = [name for name in self.systems if name != OURS]

    def rounds(self, system: str, job: str) -> list[Result]:
        """Those that were run as the last one was, so that a trial on another input is not mixed in."""
        found = [each for each in self.results if (each.run.system, each.run.job) == (system, job)]
        return [each for each in found if each.run._replace(round=0) == found[-1].run._replace(round=0)]

    def median(self, system: str, job: str, measure: str) -> float | None:
        values = [None if each.failure else getattr(each, measure) for each in self.rounds(system, job)]
        return statistics.median(values) if values and None not in values else None

    def ratio(self, peer: str, job: str, measure: str) -> float | None:
        """Rowtide's figure over the peer's."""
        ours, theirs = self.median(OURS, job, measure), self.median(peer, job, measure)
        return ours / theirs if ours and theirs else None

    def ratios(self, peer: str, measure: str) -> Sequence[float]:
        """For the jobs that both finished."""
        return [ratio for job in self.jobs if (ratio := self.ratio(peer, job, measure))]
