"""An archive's agent: it gathers a partition's tuples, writes them as files, and merges the small ones."""

import logging
import math
import time
from collections.abc import Sequence

import pyarrow as pa

from rowtide.archives import layout
from rowtide.archives.folder import Folder
from rowtide.archives.manifest import Chain, Segment, segment_key
from rowtide.arrays import binary
from rowtide.catalog import Table
from rowtide.catalog.archives import Archive
from rowtide.engine import Engine
from rowtide.errors import ArchiveDamaged, Fenced
from rowtide.log import Partition, Positions
from rowtide.sql.conditions import Condition, satisfied
from rowtide.state import State
from rowtide.tuples.decoding import Tuples
from rowtide_agents.archives.merging import SEGMENT_BYTES, next_merge
from rowtide_agents.steps import Delivery
from rowtide_schemas.arrays import Mask

_EPOCH = b"epoch"
_GATHERED_BYTES = 256 * 2**20
"""For all of an archive's tasks together."""
_HURRIED_SECONDS = 0.1
_SWEEP_SECONDS = 3600

logger = logging.getLogger("rowtide.worker")


class ArchiveAgent:
    """With `hurried`, it writes as soon as the input pauses, for a worker that is about to stop."""

    tick_seconds = None
    is_halted = False
    rest_seconds = 0.0

    def __init__(self, engine: Engine, archive: Archive, *, hurried: bool = False) -> None:
        self._table = engine.catalog.table(archive.table_name)
        self.id = archive.agent_id
        self.name = f"archive({archive.name})"
        self.owner_id = archive.table_id
        self.inputs = [self._table.tuples]
        self.changelog = archive.changelog
        self._engine = engine
        self._archive = archive
        self._hurried = hurried

    async def start(self, partition: Partition) -> int:
        return self._archive.starts[partition.number]

    def export(self, task: int, state: State) -> "ArchiveExport":
        archive = self._engine.catalog.archives.current(self._archive)
        return ArchiveExport(self._engine, archive, self._table, task, state, hurried=self._hurried)


class ArchiveExport:
    """One owner's time with one partition. A file counts once the state that lists it is committed.

    Its first commit only raises the epoch. From then on, a file of a lower epoch that the state does not
    list can never come to count, and may be deleted however long this owner is paused before it does so.
    """

    def __init__(
        self, engine: Engine, archive: Archive, table: Table, task: int, state: State, *, hurried: bool
    ) -> None:
        self._engine = engine
        self._archive = archive
        self._table = table
        self._state = state
        self._hurried = hurried
        self._folder = Folder(archive)
        self._input = Partition(table.tuples, task)
        self._chain = Chain.follow(archive.starts[task], self._stored_segment)
        self._author = layout.Author(task, int(self._get(_EPOCH) or 0) + 1)
        self._put(_EPOCH, b"%d" % self._author.epoch)
        self._room = min(SEGMENT_BYTES // 2, _GATHERED_BYTES // table.tuples.partition_count)
        self._gathered: list[pa.Table] = []
        self._gathered_bytes = 0
        self._version = layout.schema_version(table)
        self._write_by = self._sweep_at = self.due_at = 0.0
        self._replaced: list[str] = []
        self._unreadable: set[int] = set()

    def add(self, deliveries: Sequence[Delivery]) -> None:
        table = self._engine.catalog.current(self._table)
        if (version := layout.schema_version(table)) != self._version:
            upgrade = layout.Upgrade(table, self._version, _columns(table, version))
            self._gathered, self._version = [*map(upgrade.apply, self._gathered)], version
        for delivery in deliveries:
            tuples = self._engine.tuples.read(table, delivery.batch)
            rows = layout.with_bookkeeping(tuples)
            rows = rows.filter(self._chosen(tuples)) if self._archive.where else rows
            if len(rows):
                self._gathered.append(rows)
                self._gathered_bytes += rows.nbytes
        if len(self._gathered) > 1000:
            # A trickle comes in batches whose overhead is more than their tuples.
            self._gathered = [pa.concat_tables(self._gathered).combine_chunks()]
        now = time.monotonic()
        self._write_by = min(self._write_by, now + self._archive.options.flush_every.total_seconds())
        self.due_at = min(self._write_by, now + _HURRIED_SECONDS if self._hurried else math.inf)
        if self._gathered_bytes >= self._room:
            self.due_at = now

    def write(self, positions: Positions) -> None:
        if self._engine.catalog.archives.current(self._archive).options != self._archive.options:
            raise Fenced(f"The archive {self._archive.name} has been altered.")
        start, end = self._chain.end, positions[self._input]
        if self._gathered:
            self._folder.require_present()
            self._store(self._written(pa.concat_tables(self._gathered), start, end, self._version))
            self._gathered, self._gathered_bytes = [], 0
            while self._archive.options.merge and (run := next_merge(self._chain.segments, self._unreadable)):
                self._merge(run)
        elif end > start:
            last = (
                self._chain.segments[-1]
                if self._chain.segments
                else Segment(start, end, self._version, 0, ())
            )
            self._store(last._replace(end=end))

    def committed(self) -> None:
        self._write_by = self.due_at = math.inf
        self._folder.delete(self._replaced)
        self._replaced = []
        if time.monotonic() >= self._sweep_at:
            self._sweep()
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS

    def _chosen(self, tuples: Tuples) -> Mask:
        """A tuple on which the predicate fails is kept. A delete has only its key to be judged by."""
        archive, definition = self._archive, tuples.table.definition
        unwanted = Condition(f"({archive.where}) IS NOT TRUE", "", tuple(archive.where_columns))
        [left_out] = satisfied(self._engine.batch_duck, [unwanted], tuples.rows, definition.schema)
        return ~left_out if set(archive.where_columns) <= set(definition.key) else ~left_out & ~tuples.deleted

    def _written(self, rows: pa.Table, start: int, end: int, version: int) -> Segment:
        return layout.write_segment(self._folder, rows, self._author, start, end, version)

    def _merge(self, run: Sequence[Segment]) -> None:
        table, version, parts = self._engine.catalog.current(self._table), run[0].version, []
        schema, columns = table.versions[version].definition.schema, _columns(table, version)
        for segment in run:
            try:
                parts += (
                    [layout.read_files(self._folder, segment.files, schema, columns)] if segment.files else []
                )
            except ArchiveDamaged as error:
                # New tuples must still be archived, and a query that needs the file will name it.
                logger.warning("Cannot merge: %s", error)
                self._unreadable.add(segment.start)
                return
        rows = pa.concat_tables(parts).sort_by(layout.OFFSET)
        self._store(self._written(rows, run[0].start, run[-1].end, version))
        self._replaced += [file.path for segment in run for file in segment.files]

    def _store(self, segment: Segment) -> None:
        """In place of those within its span."""
        self._put(segment_key(segment.start), segment.encode())
        segments = [segment]
        for each in self._chain.segments:
            if not segment.start <= each.start < segment.end:
                segments.append(each)
            elif each.start != segment.start:
                self._put(segment_key(each.start), None)
        self._chain = self._chain._replace(segments=sorted(segments))

    def _sweep(self) -> None:
        self._folder.require_present()
        counted = {file.path for file in self._chain.files()}
        authors = {path: layout.Author.of(path) for path in self._folder.paths() if path not in counted}
        own = self._author
        self._folder.delete(
            path
            for path, by in authors.items()
            if by and by.partition == own.partition and by.epoch < own.epoch
        )

    def _stored_segment(self, key: bytes) -> Segment | None:
        return Segment.decode(content) if (content := self._get(key)) else None

    def _get(self, key: bytes) -> bytes | None:
        content: bytes | None = self._state.get(binary([key]))[0].as_py()
        return content

    def _put(self, key: bytes, content: bytes | None) -> None:
        self._state.put(binary([key]), binary([content]))


def _columns(table: Table, version: int) -> list[str]:
    return [*table.versions[version].definition.schema.names, *layout.BOOKKEEPING]
