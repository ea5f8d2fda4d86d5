"""Reads archives, while their agents go on writing and merging."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.archives import layout
from rowtide.archives.folder import Folder
from rowtide.archives.layout import ARRIVAL, OFFSET, OP, ORIGIN, TIME
from rowtide.archives.manifest import Chain, File, Manifest, Segment
from rowtide.arrays import Integers
from rowtide.catalog import Catalog, Table
from rowtide.catalog.archives import Archive
from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import ArchiveDamaged, PositionLost
from rowtide.log import Log
from rowtide_schemas.arrays import Mask, flags

T = TypeVar("T")

_PIECE_BYTES = 32 * 2**20
_PIECE_FILES = {True: 64, False: 1}
_AT_ONCE = {True: 2, False: 6}
"""By whether the folder is local: a remote one is mostly waited for."""


class Wanted(NamedTuple):
    columns: Sequence[str]
    earliest: int | None = None
    latest: int | None = None
    """Bounds on `_ts`. They only spare reading files, so tuples outside them may still come."""
    deletes: bool = False
    coded: Sequence[str] = ()
    """Text columns that may come as dictionaries."""

    def may_be_in(self, file: File) -> bool:
        return (self.earliest is None or file.last_time >= self.earliest) and (
            self.latest is None or file.first_time <= self.latest
        )


class Archived(NamedTuple):
    """Consecutive tuples of one partition. A delete has its key columns, and NULL in the others."""

    rows: pa.RecordBatch
    """Under the table's current schema."""
    offsets: Integers
    times: Integers
    """Each `_ts`, in microseconds."""
    origins: pa.Array
    """As text."""
    append_times: Integers
    """In milliseconds, as the log has them."""
    deleted: Mask


class Backfill(NamedTuple):
    complete: bool
    """False if some tuples from the offset asked for are in neither the log nor a whole-table archive."""
    until: int
    """Where the log, or the next backfill, takes over."""
    batches: Callable[[], AsyncGenerator[Archived]]
    """The tuples before that, in offset order."""


class Archives:
    def __init__(self, log: Log, catalog: Catalog) -> None:
        self._log = log
        self._catalog = catalog
        self._manifests: dict[str, Manifest] = {}

    async def chains(self, archive: Archive) -> Sequence[Chain]:
        """What the archive has committed, by partition."""
        if archive.id not in self._manifests:
            living = {each.id for each in self._catalog.archives.all()}
            self._manifests = {key: each for key, each in self._manifests.items() if key in living}
            self._manifests[archive.id] = Manifest(self._log, archive)
        return await self._manifests[archive.id].chains()

    async def meeting_log(self, archive: Archive, table: Table) -> Sequence[Chain]:
        """Chains that reach at least to where the log began when this was called."""
        kept, before = await self._log.starts(table.tuples.partitions), None
        # Compaction may hide a segment from a reader that stops short of its replacement.
        while (chains := await self.chains(archive)) is not before:
            if all(chains[partition.number].end >= start for partition, start in kept.items()):
                return chains
            before = chains
        raise PositionLost(
            f"Tuples of {table.name} were deleted from its topic before the archive {archive.name} had them."
        )

    async def replay_starts(self, archive: Archive, table: Table, since: int | None) -> tuple[int, ...]:
        """By partition, an offset before which the archive has nothing that is dated `since` or later."""
        wanted = Wanted((), since)
        return tuple(
            next((each.start for each in chain.segments if any(map(wanted.may_be_in, each.files))), chain.end)
            for chain in await self.meeting_log(archive, table)
        )

    async def backfill(
        self,
        table: Table,
        partition: int,
        start: int = 0,
        archive_id: str | None = None,
        *,
        briefly: bool = False,
    ) -> Backfill:
        """A partition's tuples from `start` on, in that archive or else in one of the whole table.

        With neither, the log takes over at once. With `briefly`, they are only those read at one time.
        """
        entries = self._catalog.archives
        archive = next((each for each in entries.of(table) if each.id == archive_id), entries.whole(table))
        if archive is None:
            [kept] = (await self._log.starts([table.tuples.partitions[partition]])).values()
            return Backfill(kept <= start, max(kept, start), _nothing)
        chain = (await self.meeting_log(archive, table))[partition]
        wanted = Wanted([*table.definition.schema.names, *layout.BOOKKEEPING], deletes=True)
        reading = Reading(self, archive, table, wanted, partial(_in_order, table))
        first = next(reading.pieces(chain, start, chain.end), None) if briefly else None
        end = first[-1].end if first else chain.end

        async def batches() -> AsyncGenerator[Archived]:
            async with aclosing(reading.span(partition, chain, start, end)) as pieces:
                async for piece in pieces:
                    for batch in piece:
                        yield batch

        return Backfill(chain.start <= start, max(end, start), batches)


@dataclass(frozen=True)
class Reading(Generic[T]):
    archives: Archives
    archive: Archive
    table: Table
    wanted: Wanted
    finish: Callable[[list[pa.Table]], T]
    """Makes what is yielded of some consecutive segments' rows, on the thread that read them."""

    @cached_property
    def _folder(self) -> Folder:
        return Folder(self.archive)

    async def span(self, partition: int, chain: Chain, start: int, end: int) -> AsyncGenerator[T]:
        """A merge deletes the files that it replaces, so on missing one this goes on from the new chain."""
        folder = self._folder
        while True:
            ahead: deque[tuple[int, asyncio.Task[T]]] = deque()
            pieces = self.pieces(chain, start, end)
            try:
                while True:
                    while len(ahead) < _AT_ONCE[folder.is_local] and (piece := next(pieces, None)):
                        work = asyncio.to_thread(self._read, folder, piece, start, end)
                        ahead.append((piece[-1].end, asyncio.create_task(work)))
                    if not ahead:
                        return
                    yield await ahead[0][1]
                    start = ahead.popleft()[0]
            except ArchiveDamaged:
                newer = (await self.archives.meeting_log(self.archive, self.table))[partition]
                if newer.end < end:
                    # Compaction has hidden a segment whose replacement lay just past that look.
                    newer = (await self.archives.chains(self.archive))[partition]
                if newer.end < end or set(chain.files()) <= set(newer.files()):
                    raise
                chain = newer
            finally:
                await cancel_all(task for _, task in ahead)

    def pieces(self, chain: Chain, start: int, end: int) -> Iterator[list[Segment]]:
        piece: list[Segment] = []
        memory = count = 0
        for segment in chain.segments:
            files = list(filter(self.wanted.may_be_in, segment.files))
            if files and max(segment.start, start) < min(segment.end, end):
                piece.append(segment._replace(files=files))
                memory += min(segment.memory, segment.widest * len(self.wanted.columns))
                count += len(files)
                if memory >= _PIECE_BYTES or count >= _PIECE_FILES[self._folder.is_local]:
                    yield piece
                    piece, memory, count = [], 0, 0
        if piece:
            yield piece

    def _read(self, folder: Folder, piece: Sequence[Segment], start: int, end: int) -> T:
        def manner(each: tuple[Segment, File]) -> tuple[int, bool, bool]:
            segment, file = each
            is_cut = segment.start < start or segment.end > end
            return segment.version, is_cut, bool(file.deletes) and not self.wanted.deletes

        parts = []
        listed = ((segment, file) for segment in piece for file in segment.files)
        for (version, is_cut, has_unwanted), alike in groupby(listed, manner):
            upgrade = layout.Upgrade(self.table, version, self.wanted.columns)
            extra = [*([OFFSET] if is_cut else []), *([OP] if has_unwanted else [])]
            coded = () if upgrade.is_needed else self.wanted.coded
            columns = [*dict.fromkeys(upgrade.sources + extra)]
            rows = layout.read_files(folder, [file for _, file in alike], upgrade.schema, columns, coded)
            if is_cut:
                rows = rows.filter(pc.and_(pc.greater_equal(rows[OFFSET], start), pc.less(rows[OFFSET], end)))
            if has_unwanted:
                rows = rows.filter(pc.equal(rows[OP], "upsert"))
            if len(rows):
                parts.append(upgrade.apply(rows))
        return self.finish(parts)


def _in_order(table: Table, parts: list[pa.Table]) -> list[Archived]:
    schema = table.definition.schema.arrow
    batches = pa.concat_tables(parts).sort_by(OFFSET).to_batches(65_536) if parts else ()
    return [
        Archived(
            pa.record_batch(batch.columns[: len(schema)], schema=schema),
            batch[OFFSET].to_numpy(),
            batch[TIME].cast(pa.int64()).to_numpy(),
            batch[ORIGIN],
            batch[ARRIVAL].cast(pa.int64()).to_numpy() // 1000,
            flags(pc.equal(batch[OP], "delete")),
        )
        for batch in batches
    ]


async def _nothing() -> AsyncGenerator[Archived]:
    none: Sequence[Archived] = ()
    for batch in none:
        yield batch
