"""What of a job decides its charge."""

from datetime import date
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Terms(NamedTuple):
    """Who ran where, and from which day in UTC. A name that the log lacks is empty."""

    machine: str
    queue: str
    qos: str
    project: str
    user_name: str
    day: date


class Size(NamedTuple):
    wall_seconds: int
    processors: int
    gpus: int
    memory_bytes: int
    disk_bytes: int


class Job(NamedTuple):
    terms: Terms
    size: Size
    ended_on: date


def jobs_of(rows: pa.RecordBatch) -> list[Job]:
    names = (rows[name].fill_null("").to_pylist() for name in Terms._fields[:-1])
    terms = map(Terms, *names, _days(pc.coalesce(rows["started_at"], rows["ended_at"])))
    sizes = map(Size, *(rows[name].fill_null(0).to_numpy().tolist() for name in Size._fields))
    return list(map(Job, terms, sizes, _days(rows["ended_at"])))


def _days(times: pa.Array) -> list[date]:
    days: list[date] = times.to_numpy(zero_copy_only=False).astype("datetime64[D]").tolist()
    return days
