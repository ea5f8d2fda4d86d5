"""What runs measured, one JSON object to a line, so that a race that is cut off can be resumed."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from benchmarks.race.meter import Sample

Part = Literal["rates", "latency", "nexmark", "scaling"]


class Run(NamedTuple):
    part: Part
    system: str
    job: str
    tuples: int
    round: int = 1
    workers: int = 1
    """Rowtide's."""


class Result(BaseModel):
    format: Literal[1] = 1
    run: Run
    version: str
    machine: str
    failure: str | None = None
    """Why the run does not count."""
    span: Sample | None = None
    """What the rates are taken over."""
    was_too_short: bool = False
    """Whether too few commits followed the warm-up, for a steady rate."""
    speed_up: float | None = None
    """Within a steady span."""
    end: Sample | None = None
    commits: list[Sample] = []
    peak_megabytes: float | None = None
    start_up_seconds: float | None = None
    repeated: int = 0
    shares: list[int] = []
    """How many tasks each of Rowtide's workers had."""
    median_ms: float | None = None
    p99_ms: float | None = None

    @property
    def rate(self) -> float | None:
        return self.span.tuples / self.span.seconds if self.span else None

    @property
    def seconds(self) -> float | None:
        return self.end.seconds if self.end else None

    @property
    def per_cpu_second(self) -> float | None:
        return self.span.tuples / self.span.cpu_seconds if self.span and self.span.cpu_seconds else None

    @property
    def broker_cores(self) -> float | None:
        return self.span.broker_cpu_seconds / self.span.seconds if self.span else None


def read(path: Path) -> list[Result]:
    """In the order of their making. A run that was made again replaces the earlier one."""
    lines = path.read_text().splitlines() if path.exists() else []
    found: dict[Run, Result] = {}
    for result in map(Result.model_validate_json, lines):
        found.pop(result.run, None)
        found[result.run] = result
    return list(found.values())


def append(path: Path, result: Result) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(result.model_dump_json() + "\n")
