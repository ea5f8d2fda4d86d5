"""Keeps a run that is read again from being published again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.inputs import InputBatch, Unreadable
from rowtide_connectors.schedulers.readings import FINGERPRINTED, Reading, fingerprints
from rowtide_connectors.schedulers.reruns import CONSULTED, Lookup, numbered
from rowtide_connectors.schedulers.values import ZONE_STEP
from rowtide_schemas.schema import RecordSchema

_COMPARED = ("run_id", "fingerprint", *FINGERPRINTED)
LOOKED_UP = (*_COMPARED, *CONSULTED)
"""The columns that are needed of the runs that are held."""


@dataclass
class Sifted:
    """What is to be published of a chunk."""

    batches: list[InputBatch] = field(default_factory=list)
    repeats: int = 0
    corrections: list[str] = field(default_factory=list)
    """For each, the identity that it would have had in suspense."""

    def input_batches(self, schema: RecordSchema) -> Iterator[InputBatch]:
        return iter(self.batches)


def sift(chunk: Sequence[Reading], lookup: Lookup, *, replace: bool = False) -> Sifted:
    """With `replace`, a run's last word counts."""
    chunk, held = numbered(chunk, lookup)
    jobs = pa.concat_batches([reading.jobs.select(_COMPARED) for reading in chunk])
    stored = _as_batch(held.select(_COMPARED).cast(jobs.schema))
    ids, own, rows = jobs["run_id"], jobs["fingerprint"].to_numpy(), np.arange(len(jobs))
    # What each is compared with: the row that is held, or else its first mention here.
    known = pa.concat_batches([stored, jobs])
    rivals = _places(ids, known["run_id"])
    is_held = rivals < len(stored)
    as_read = known["fingerprint"].fill_null(-1).to_numpy()
    # A corrected row keeps the fingerprint of its record, and an export of it has that of its values.
    as_now = np.concatenate([fingerprints(stored), own])
    is_same = (own == as_read[rivals]) | (own == as_now[rivals])
    if replace:
        is_wanted = (len(jobs) - 1 - _places(ids, ids[::-1]) == rows) & ~(is_held & is_same)
        is_conflict = np.zeros(len(jobs), np.bool_)
    else:
        is_wanted, is_conflict = rivals == len(stored) + rows, ~is_same

    sifted = Sifted(repeats=int((~is_wanted & ~is_conflict).sum()))
    sifted.corrections = list(map(partial(_identity, jobs), np.flatnonzero(is_wanted & is_held).tolist()))
    start = 0
    for reading in chunk:
        span, start = slice(start, start + len(reading.jobs)), start + len(reading.jobs)
        refused = reading.jobs.filter(is_conflict[span]).to_pylist()
        conflicts = map(_conflict, refused, known.take(rivals[span][is_conflict[span]]).to_pylist())
        wanted, bad = (
            reading.jobs.filter(is_wanted[span]),
            sorted([*reading.bad, *conflicts], key=lambda each: each.number),
        )
        if len(wanted) or bad:
            lines, place = wanted["source_line"].to_pylist(), f"{reading.file} line"
            sifted.batches.append(InputBatch(wanted, lines, place, bad, partial(_identity, wanted)))
    return sifted


def _as_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _places(values: pa.Array, among: pa.Array) -> Integers:
    """Where each first comes."""
    places: Integers = pc.index_in(values, among).to_numpy().astype(np.int64)
    return places


def _identity(jobs: pa.RecordBatch, row: int) -> str:
    return _identity_of(jobs["run_id"][row].as_py(), jobs["fingerprint"][row].as_py())


def _identity_of(run_id: str, fingerprint: int) -> str:
    """A correction finds its conflict's entry in suspense by this."""
    return f"{run_id}/{fingerprint}"


def _conflict(job: dict[str, Any], rival: dict[str, Any]) -> Unreadable:
    changes = (f"{name} {job[name]}, not {rival[name]}" for name in FINGERPRINTED if job[name] != rival[name])
    shift = (job["ended_at"] - rival["ended_at"]).total_seconds()
    zone = (
        "If it was written in another time zone, give --timezone. " if shift and not shift % ZONE_STEP else ""
    )
    reason = (
        f"it is a conflicting repeat of the run {job['run_id']}, with {'; '.join(changes)}. "
        f"{zone}If this one is right, ingest it with --replace"
    )
    content = " ".join(f"{name}={job[name]}" for name in ("job_id", *FINGERPRINTED)).encode()[: 2**16]
    return Unreadable(
        job["source_line"], content, reason, identity=_identity_of(job["run_id"], job["fingerprint"])
    )
