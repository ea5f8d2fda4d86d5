"""Keeps only the last record of each key in compacted topics.

A partition's keys are read once, a section at a time, to find the records that survive. It is then
rewritten a megabyte at a time. Working from the oldest means that stopping at any point leaves a correct
log: a tombstone never goes before the records that it deletes.
"""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowtide.errors import TopicGone
from rowtide.log.embedded import chunks, clock, columns, directory, survivors
from rowtide.log.embedded.batch import ChunkBatch
from rowtide.log.embedded.chunks import Chunk
from rowtide.log.embedded.database import Database
from rowtide.log.interface import Partition, Topic

TOMBSTONE_MILLISECONDS = 24 * 60 * 60 * 1000

_SECTION_KEY_BYTES = 4 * 1024 * 1024
# A partition this small is compacted after any append. A larger one must first grow by half, which
# keeps the total work in proportion to what was appended.
_SMALL_BYTES = 1024 * 1024


class _Job(NamedTuple):
    """A partition as it stood when its compaction began. Later appends are left alone."""

    partition: Partition
    id: int
    end_offset: int
    dirty_bytes: int
    expired_offset: int
    """Tombstones below it have been their keys' only records for a day, so readers have seen them."""


class _Span(NamedTuple):
    """Whole consecutive chunks: those that end after `start`, and no later than `stop`."""

    start: int
    stop: int
    record_count: int
    key_bytes: int


class _Rewrite(NamedTuple):
    changed: bool
    chunk: Chunk | None
    has_tombstones: bool


async def compact(database: Database) -> None:
    """Compact the partitions where it is worth the work. Only one caller may run at a time."""
    if not database.peek(_find_jobs):
        return
    # A cancelled compaction may still be committing. Asking as a writer waits for that, so that no chunk
    # changes between being planned and being rewritten.
    for job in await database.write(_find_jobs):
        with suppress(TopicGone):
            await _compact_partition(database, job)


def _find_jobs(connection: sqlite3.Connection) -> list[_Job]:
    rows = connection.execute(
        """
        SELECT name, topics.id, partition_count, number, partitions.id, end_offset, dirty_bytes,
               CASE WHEN expiry_time <= :now THEN expiry_offset ELSE 0 END
        FROM partitions JOIN topics ON topics.id = topic_id
        WHERE compacted AND (
            expiry_time <= :now
            OR (dirty_bytes > 0 AND (clean_bytes < :small OR 2 * dirty_bytes >= clean_bytes))
        )
        """,
        {"now": clock.now(), "small": _SMALL_BYTES},
    )
    return [_Job(Partition(Topic(*row[:3]), row[3]), *row[4:]) for row in rows]


async def _compact_partition(database: Database, job: _Job) -> None:
    spans = await database.read(partial(_plan_spans, job=job))
    keep = await _find_survivors(database, job, spans)
    clean_bytes, has_tombstones = 0, False
    for span in spans:
        span_keep, keep = keep[: span.record_count], keep[span.record_count :]
        rewrite = await database.read(partial(_rewrite, job=job, span=span, keep=span_keep))
        if rewrite.changed:
            await database.write(partial(_replace, job=job, span=span, chunk=rewrite.chunk))
        clean_bytes += rewrite.chunk.total_bytes if rewrite.chunk else 0
        has_tombstones |= rewrite.has_tombstones
    await database.write(partial(_finish, job=job, clean_bytes=clean_bytes, has_tombstones=has_tombstones))


async def _find_survivors(database: Database, job: _Job, spans: Sequence[_Span]) -> NDArray[np.bool_]:
    """For each record of the spans, whether it is the last of its key."""
    keep = np.zeros(sum(span.record_count for span in spans), np.bool_)
    loads = [partial(_load_keys, job=job, section=section) for section in _group_sections(spans)]
    if len(loads) == 1:
        keep[await asyncio.to_thread(survivors.last_rows, await database.read(loads[0]))] = True
        return keep
    with closing(survivors.Buckets(database.folder, len(loads))) as buckets:
        for load in loads:
            await asyncio.to_thread(buckets.add, await database.read(load))
        for bucket in range(len(loads)):
            keep[await asyncio.to_thread(buckets.last_rows, bucket)] = True
    return keep


def _plan_spans(connection: sqlite3.Connection, job: _Job) -> list[_Span]:
    """Group small neighbours, so that each span can become one chunk."""
    spans: list[_Span] = []
    room = 0
    for end_offset, record_count, total_bytes, key_bytes in connection.execute(
        "SELECT end_offset, record_count, total_bytes, key_bytes FROM chunks"
        " WHERE partition_id = ? AND end_offset <= ? ORDER BY end_offset",
        (job.id, job.end_offset),
    ):
        weight = chunks.weight(total_bytes, chunks=1)
        if weight > room:
            start = spans[-1].stop if spans else 0
            spans.append(_Span(start, start, 0, 0))
            room = chunks.CHUNK_BYTES
        last = spans[-1]
        spans[-1] = _Span(
            last.start, end_offset, last.record_count + record_count, last.key_bytes + key_bytes
        )
        room -= weight
    return spans


def _group_sections(spans: Sequence[_Span]) -> Iterator[list[_Span]]:
    section: list[_Span] = []
    key_bytes = 0
    for span in spans:
        if key_bytes >= _SECTION_KEY_BYTES:
            yield section
            section, key_bytes = [], 0
        section.append(span)
        key_bytes += span.key_bytes
    if section:
        yield section


def _load_keys(connection: sqlite3.Connection, job: _Job, section: Sequence[_Span]) -> pa.Array:
    _require_topic(connection, job)
    return columns.decode(
        connection.execute(
            "SELECT key_column, record_count FROM chunks"
            " WHERE partition_id = ? AND end_offset > ? AND end_offset <= ? ORDER BY end_offset",
            (job.id, section[0].start, section[-1].stop),
        )
    )


def _rewrite(connection: sqlite3.Connection, job: _Job, span: _Span, keep: NDArray[np.bool_]) -> _Rewrite:
    """Make one chunk of the span's surviving records."""
    _require_topic(connection, job)
    if not keep.any():
        return _Rewrite(changed=True, chunk=None, has_tombstones=False)
    found = chunks.select(connection, job.id, span.start, span.stop)
    batch = ChunkBatch(job.partition, found, span.start, span.stop)
    is_tombstone = batch.values.is_null().to_numpy(zero_copy_only=False)
    keep = keep & ~(is_tombstone & (batch.offsets() < job.expired_offset))
    has_tombstones = bool((keep & is_tombstone).any())
    if len(found) == 1 and keep.all():
        return _Rewrite(changed=False, chunk=found[0], has_tombstones=has_tombstones)
    chunk = _filter(batch, keep, found[-1].peak_time) if keep.any() else None
    return _Rewrite(changed=True, chunk=chunk, has_tombstones=has_tombstones)


def _filter(batch: ChunkBatch, keep: NDArray[np.bool_], peak_time: int) -> Chunk:
    mask = pa.array(keep)
    offsets, times = batch.offsets()[keep], batch.append_times[keep]
    headers = {name: batch.header(name).filter(mask) for name in batch.header_names()}
    stamps = chunks.encode_stamps(offsets, times)
    content = chunks.encode_content(batch.values.filter(mask), batch.keys().filter(mask), headers)
    return Chunk(int(offsets[0]), int(offsets[-1]) + 1, int(times[0]), peak_time, stamps, *content)


def _replace(connection: sqlite3.Connection, job: _Job, span: _Span, chunk: Chunk | None) -> None:
    _require_topic(connection, job)
    connection.execute(
        "DELETE FROM chunks WHERE partition_id = ? AND end_offset > ? AND end_offset <= ?",
        (job.id, span.start, span.stop),
    )
    if chunk:
        chunks.insert(connection, job.id, chunk)


def _finish(connection: sqlite3.Connection, job: _Job, clean_bytes: int, has_tombstones: bool) -> None:
    connection.execute(
        "UPDATE partitions SET clean_offset = ?, clean_bytes = ?, dirty_bytes = dirty_bytes - ? WHERE id = ?",
        (job.end_offset, clean_bytes, job.dirty_bytes, job.id),
    )
    if job.expired_offset or not has_tombstones:
        connection.execute(
            "UPDATE partitions SET expiry_offset = NULL, expiry_time = NULL WHERE id = ?", (job.id,)
        )
    if has_tombstones:
        # The day runs from now, not from the append: a reader may only just have seen the deleted record.
        connection.execute(
            "UPDATE partitions SET expiry_offset = ?, expiry_time = ?"
            " WHERE id = ? AND expiry_time IS NULL AND compacted != ?",
            (job.end_offset, clock.now() + TOMBSTONE_MILLISECONDS, job.id, directory.KEEPS_TOMBSTONES),
        )


def _require_topic(connection: sqlite3.Connection, job: _Job) -> None:
    directory.states(connection, [job.partition])
