"""What the race needs of a system."""

import signal
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from benchmarks.race.checks import Output
from benchmarks.race.cluster import Cluster
from benchmarks.race.inputs import Dataset, Input
from benchmarks.race.jobs import Job
from benchmarks.race.meter import Meter, Sample
from benchmarks.race.processes import Processes
from rowtide_schemas.schema import RecordSchema


class Launch(NamedTuple):
    commands: Sequence[Sequence[str]]
    environment: Mapping[str, str]
    groups: Sequence[str]
    """Those in which it commits its positions in the input."""
    output: Output


@dataclass
class Entrant(ABC):
    """One system in one run."""

    cluster: Cluster
    job: Job
    dataset: Dataset
    answer_schema: RecordSchema
    folder: Path
    workers: int = 1
    is_live: bool = False
    """Whether its input is still being published, and latency is what counts."""
    id: str = field(default_factory=lambda: f"run-{uuid.uuid4().hex[:12]}")

    title: ClassVar[str]
    lengths: ClassVar[Mapping[str, int]]
    """By workload, how many tuples it needs to show its steady rate."""
    warm_up: ClassVar[float] = 0.3
    """The share of the input that is not timed."""
    is_exactly_once: ClassVar[bool] = True
    stop_signal: ClassVar[int] = signal.SIGKILL

    @property
    def inputs(self) -> list[Input]:
        return [self.dataset.inputs[name] for name in self.job.tables]

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Fetch whatever is missing, and return the version."""

    @abstractmethod
    async def prepare(self) -> Launch: ...

    async def finish(self, processes: Processes, meter: Meter, total: int) -> Sample:
        """Wait until all the output is committed, and say when that was."""
        await meter.reach(total)
        return meter.commits[-1]

    async def shares(self) -> list[int]:
        """How many tasks each of its workers has, if it tells."""
        return []
