"""One finished job as a scheduler wrote it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC
from typing import Any, TypeVar

from rowtide_connectors.schedulers import jobs
from rowtide_connectors.schedulers.fields import BadRecord, Fields
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.values import LAST_TIME, Misspelt, moment

T = TypeVar("T")

HOLD = re.compile(r"rowtide-hold=([\w.:@+-]{1,200})")

# A column may be worked out from those before it.
_ORDER = (
    *("job_id", "user_name", "group_name", "project", "queue", "qos", "job_name", "hold_id"),
    *("submitted_at", "started_at", "wall_seconds", "ended_at", "processors", "exit_code", "state"),
    *("cpu_seconds", "hosts", "nodes", "gpus", "memory_bytes", "disk_bytes"),
    *("listed_id", "raw_id", "previous_ended_at"),
)
_NEVER_CHARGED = {"exit_code", "cpu_seconds", "hosts", "nodes"}
"""One of these that cannot be read is NULL, and does not keep the job from its charge."""
_NEEDED = {
    "job_id": "it has no job id",
    "wall_seconds": "it has no wall time. If it is whole, map wall_seconds for this machine",
    "ended_at": "it has no end time",
    "processors": "it has no count of processors. If it is whole, map processors for this machine",
}
_MOST = dict.fromkeys(("cpu_seconds", "nodes", "memory_bytes", "disk_bytes"), 2**63 - 1) | {
    "processors": jobs.MOST_PROCESSORS,
    "gpus": jobs.MOST_PROCESSORS,
    "wall_seconds": jobs.MOST_WALL_SECONDS,
    "ended_at": LAST_TIME,
}
_LONGEST_JOB_NAME = 1000


class Record(ABC):
    """A format has a method for each column that it can give, by the column's name."""

    def __init__(self, fields: Mapping[str, str], machine: Machine) -> None:
        self.fields = Fields(fields)
        self.machine = machine
        self.job: dict[str, Any] = {}
        """The columns that have been read so far."""

    @abstractmethod
    def run(self) -> str:
        """What tells this record from the machine's others."""

    def as_job(self) -> dict[str, Any]:
        job = self.job
        for column in _ORDER:
            try:
                job[column] = self._column(column)
            except BadRecord:
                if column not in _NEVER_CHARGED:
                    raise
                job[column] = None
        if job["wall_seconds"] and job["ended_at"] < (job["started_at"] or 0):
            raise BadRecord("it ends before it starts")
        job["job_name"] = job["job_name"] and job["job_name"][:_LONGEST_JOB_NAME]
        job["run"] = self.run()
        return job

    def time(self, *names: str) -> int | None:
        return self.fields.read(lambda text: moment(text, self.machine.zone), *names) or None

    def written(self, *names: str) -> int | None:
        """A time as if it were in UTC. A run keeps its id when the machine's time zone is put right."""
        return self.fields.read(lambda text: moment(text, UTC), *names) or None

    def _column(self, column: str) -> Any:
        value: Any = None
        if formula := self.machine.mapping.get(column):
            try:
                value = formula.value(self.fields)
            except Misspelt as reason:
                raise BadRecord(str(reason)) from None
        if value is None and (own := getattr(self, column, None)):
            value = own()
        if value is None:
            if column in _NEEDED:
                raise BadRecord(_NEEDED[column])
        elif column in _MOST and not 0 <= value <= _MOST[column]:
            raise BadRecord(f"its {column} is not between 0 and {_MOST[column]:,}")
        return value


def first(*values: T | None) -> T | None:
    """Unlike with `or`, 0 counts."""
    for each in values:
        if each is not None:
            return each
    return None
