"""What has been made of some part of a log."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import TIMESTAMP, Integers
from rowtide.publishing.inputs import Unreadable
from rowtide_connectors.following.follower import Lines
from rowtide_connectors.schedulers.fields import BadRecord
from rowtide_connectors.schedulers.jobs import COLUMNS
from rowtide_connectors.schedulers.machine import Machine
from rowtide_connectors.schedulers.record import Record

_TYPES = {
    "TEXT": pa.string(),
    "TEXT[]": pa.list_(pa.string()),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "TIMESTAMPTZ": TIMESTAMP,
}
SCHEMA = pa.schema({name: _TYPES[definition.split()[0]] for name, definition in COLUMNS.items()})
FINGERPRINTED = ("user_name", "project", "processors", "wall_seconds", "ended_at")

_CHUNK_PIECES = 25_000
_CHUNK_BYTES = 24 * 2**20
_CHUNK_READINGS = 500


class Reading(NamedTuple):
    file: str
    unit: str
    """What its pieces are: lines, records or steps. Each is a job, another, or bad."""
    jobs: pa.RecordBatch
    others: int
    bad: list[Unreadable]
    lines: Lines | None = None
    """What it was made of, in a format that has a job on each line."""


class Gatherer:
    """Takes the pieces of one file."""

    def __init__(self, machine: Machine, file: str, unit: str) -> None:
        self.machine, self.file, self._unit = machine, file, unit
        self.others = 0
        self._jobs: list[dict[str, Any]] = []
        self._bad: list[Unreadable] = []

    def add(self, line: int, content: bytes, parse: Callable[[], Record | None]) -> None:
        try:
            if (record := parse()) is None:
                self.others += 1
            else:
                (job := record.as_job())["source_line"] = line
                self._jobs.append(job)
        except BadRecord as reason:
            self.refuse(line, content, str(reason))

    def refuse(self, line: int, content: bytes, reason: str) -> None:
        identity = f"{self.machine.name}/line/{blake2b(content, digest_size=16).hexdigest()}"
        self._bad.append(Unreadable(line, content, reason, identity=identity))

    def taken(self, columns: Mapping[str, Any] | None = None) -> Reading:
        """All since the last call. `columns` are the jobs, for a format that reads many at once."""
        if columns is None:
            columns = (
                {name: [job[name] for job in self._jobs] for name in self._jobs[0]} if self._jobs else {}
            )
        reading = Reading(self.file, self._unit, self._batch(columns), self.others, sorted(self._bad))
        self._jobs, self.others, self._bad = [], 0, []
        return reading

    def _batch(self, given: Mapping[str, Any]) -> pa.RecordBatch:
        """Times are given in seconds, and `run` in place of `run_id`."""
        if not (count := len(given.get("run", ()))):
            return pa.RecordBatch.from_pylist([], SCHEMA)
        columns = {
            field.name: _typed(given[field.name], field.type)
            if field.name in given
            else pa.nulls(count, field.type)
            for field in SCHEMA
        }
        columns["run_id"] = pc.binary_join_element_wise(
            self.machine.name, _typed(given["run"], pa.string()), "/"
        )
        columns["machine"], columns["source_file"] = (
            pa.repeat(self.machine.name, count),
            pa.repeat(self.file, count),
        )
        columns["fingerprint"] = pa.array(fingerprints(columns))
        return pa.record_batch(list(columns.values()), schema=SCHEMA)


def fingerprints(jobs: Mapping[str, pa.Array] | pa.RecordBatch | pa.Table) -> Integers:
    """They are stored, so the way that they are made must never change."""
    user, project, processors, wall, ended = (jobs[name] for name in FINGERPRINTED)
    numbers = (
        each.cast(pa.string()) for each in (processors, wall, pc.divide(ended.cast(pa.int64()), 10**6))
    )
    joined = pc.binary_join_element_wise(user, project, *numbers, "\0", null_handling="replace")
    digests = b"".join(
        [blake2b(each, digest_size=8).digest() for each in joined.cast(pa.binary()).to_pylist()]
    )
    return np.array(np.frombuffer(digests, "<u8") >> np.uint64(1), np.int64)


def chunks(readings: Iterable[Reading]) -> Iterator[list[Reading]]:
    """Each is worth one publish. Nothing is read ahead."""
    chunk, pieces, size = [], 0, 0
    for reading in readings:
        chunk.append(reading)
        pieces += len(reading.jobs) + len(reading.bad)
        size += reading.jobs.nbytes + sum(len(each.content) for each in reading.bad)
        size += len(reading.lines.content) if reading.lines else 0
        if pieces >= _CHUNK_PIECES or size >= _CHUNK_BYTES or len(chunk) >= _CHUNK_READINGS:
            yield chunk
            chunk, pieces, size = [], 0, 0
    if chunk:
        yield chunk


def _typed(values: Any, type_: pa.DataType) -> pa.Array:
    if type_ == TIMESTAMP:
        return _typed(values, pa.int64()).cast(pa.timestamp("s", "UTC")).cast(TIMESTAMP)
    return values.cast(type_) if isinstance(values, pa.Array) else pa.array(values, type_)
