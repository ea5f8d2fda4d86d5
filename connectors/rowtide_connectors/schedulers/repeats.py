"""Keeps a record that is read again from being published again. The agent tells which show one run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide_connectors.schedulers.readings import FINGERPRINTED, Reading, fingerprints
from rowtide_connectors.schedulers.values import ZONE_STEP
from rowtide_schemas.arrays import Mask, flags, present
from rowtide_schemas.schema import RecordSchema

Lookup = Callable[[Sequence[str], list[str]], pa.Table]
"""Gives at least these columns, or with none named all, of the stored jobs that have these run ids."""

_TELLING = ("listed_id", "raw_id", "submitted_at", "started_at", "previous_ended_at")
"""They tell runs apart, so a repeat gives its row those that it lacks."""
_COMPARED = ("run_id", "fingerprint", *FINGERPRINTED, *_TELLING)


@dataclass
class Sifted:
    """What is to be published of a chunk."""

    batches: list[InputBatch] = field(default_factory=list)
    repeats: int = 0
    corrections: list[str] = field(default_factory=list)
    """For each, the identity that it would have had in suspense."""
    completed: int = 0
    """The rows that are published again, with what a repeat has added."""

    def input_batches(self, schema: RecordSchema) -> Iterator[InputBatch]:
        return iter(self.batches)


def sift(chunk: Sequence[Reading], lookup: Lookup, *, replace: bool = False) -> Sifted:
    """With `replace`, a run's last word counts."""
    jobs = pa.concat_batches([reading.jobs.select(_COMPARED) for reading in chunk])
    held = lookup(_COMPARED, jobs["run_id"].to_pylist())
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
    if additions := _additions(
        jobs, known, rivals, is_same & ~is_wanted, ids.filter(is_wanted) if replace else None
    ):
        _complete(sifted, additions, lookup)
    return sifted


def _additions(
    jobs: pa.RecordBatch, known: pa.RecordBatch, rivals: Integers, is_repeat: Mask, replaced: pa.Array | None
) -> dict[str, dict[str, Any]]:
    """By run id, the values that only its repeats have."""
    additions = defaultdict[str, dict[str, Any]](dict)
    if replaced is not None:
        is_repeat = is_repeat & ~flags(pc.is_in(jobs["run_id"], replaced))
    for name in _TELLING:
        is_new = is_repeat & present(jobs[name]) & ~present(known[name])[rivals]
        for job in jobs.select(["run_id", name]).filter(is_new).to_pylist():
            additions[job["run_id"]].setdefault(name, job[name])
    return additions


def _complete(sifted: Sifted, additions: dict[str, dict[str, Any]], lookup: Lookup) -> None:
    """The rest of each row stays as it is, so that no correction is undone."""
    new = (each.rows for each in sifted.batches if isinstance(each.rows, pa.RecordBatch))
    wanted = pa.array(list(additions))
    own = [each.filter(pc.is_in(each["run_id"], wanted)) for each in new]
    for rows in (lookup((), list(additions)), *own):
        if jobs := [job | additions[job["run_id"]] for job in rows.to_pylist()]:
            batch = pa.RecordBatch.from_pylist(jobs, rows.schema)
            sifted.batches.append(InputBatch(batch, range(1, len(jobs) + 1)))
            sifted.completed += len(jobs)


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
