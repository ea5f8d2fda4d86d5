"""A scan of history that reads an archive as far as it goes, and the log from there."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.archives.layout import CODED_TEXT
from rowtide.archives.manifest import Chain
from rowtide.archives.needs import time_bounds
from rowtide.archives.reading import Reading, Wanted
from rowtide.arrays import TIMESTAMP, keep
from rowtide.catalog import Catalog
from rowtide.catalog.archives import Archive
from rowtide.engine import Engine
from rowtide.errors import PositionLost
from rowtide.log import Batch, Partition, Positions, read_span
from rowtide.queries.feeds import ReadAhead
from rowtide.queries.visibility import Horizon, scan_schema, visible_rows
from rowtide.sql.needs import Need
from rowtide.sql.plan import Scan

_TAIL_AHEAD = 8
"""Batches of the log that are decoded while the archive is still being read."""


@dataclass(frozen=True)
class ArchivedHistory:
    _engine: Engine
    _scan: Scan
    _archive: Archive
    _horizon: Horizon
    _wanted: Wanted
    _chains: Sequence[Chain]
    _skipped: Positions
    """The log holds nothing that is wanted before these."""
    _ends: Positions
    schema: pa.Schema
    """Columns that the query does not use are not read, and have Arrow's null type."""

    @classmethod
    async def open(
        cls,
        engine: Engine,
        scan: Scan,
        need: Need,
        archive: Archive,
        horizon: Horizon,
        ends: Positions,
    ) -> Self:
        earliest, latest = time_bounds(scan, need.where)
        earliest = max((time for time in (earliest, horizon.time) if time is not None), default=None)
        # Before the chains are fixed, so that whatever has been trimmed by now is in them.
        since = Horizon(earliest).first_append_time(scan.table)
        skipped = {} if since is None else await engine.log.starts(list(ends), since=since)
        chains = await engine.archives.meeting_log(archive, scan.table)

        used = need.columns
        coded = _repetitive_text(scan, used, chains)
        columns = [*used, *([] if horizon.time is None else ["_ts"])]
        for share in scan.sight.shares if scan.sight else ():
            if share.rows:
                columns += share.rows.columns or scan.table.definition.schema.names[:1]
        wanted = Wanted(list(dict.fromkeys(columns)), earliest, latest, coded=coded)
        types = {field.name: field.type if field.name in used else pa.null() for field in scan_schema(scan)}
        schema = pa.schema(types | dict.fromkeys(coded, CODED_TEXT))
        # history_retention is about the log's copy.
        return cls(engine, scan, archive, Horizon(horizon.time), wanted, chains, skipped, ends, schema)

    async def batches(self) -> AsyncGenerator[pa.Table]:
        chains, ends = self._chains, self._ends
        reading = Reading(self._engine.archives, self._archive, self._scan.table, self._wanted, self._visible)
        positions = {partition: chains[partition.number].start for partition in ends}
        while True:
            spans = {p: (positions[p], min(end, chains[p.number].end)) for p, end in ends.items()}
            positions = {p: max(*span, self._skipped.get(p, 0)) for p, span in spans.items()}
            async with aclosing(ReadAhead(self._tail(dict(positions)), _TAIL_AHEAD)) as tail:
                for partition, (start, until) in spans.items():
                    span = reading.span(partition.number, chains[partition.number], start, until)
                    async with aclosing(span) as pieces:
                        async for piece in pieces:
                            yield piece
                try:
                    while decoded := await tail.next():
                        partition, positions[partition], rows = decoded
                        yield rows
                    return
                except PositionLost:
                    # The archive has moved on while the query ran, and the log has been trimmed behind it.
                    chains = await self._engine.archives.meeting_log(self._archive, self._scan.table)
                    if all(min(ends[p], chains[p.number].end) <= positions[p] for p in ends):
                        raise

    async def _tail(self, starts: Positions) -> AsyncGenerator[tuple[Partition, int, pa.Table]]:
        async with read_span(self._engine.log, starts, self._ends) as batches:
            async for batch in batches:
                yield batch.partition, batch.next_offset, await asyncio.to_thread(self._from_log, batch)

    def _from_log(self, batch: Batch) -> pa.Table:
        tuples = self._engine.tuples.read(self._scan.table, batch)
        rows, visible = visible_rows(tuples, self._scan, self._horizon)
        return keep(self._shaped(rows), visible & ~tuples.deleted)

    def _visible(self, parts: list[pa.Table]) -> pa.Table:
        return pa.concat_tables(map(self._visible_part, parts)) if parts else self.schema.empty_table()

    def _visible_part(self, rows: pa.Table) -> pa.Table:
        if self._horizon.time is not None:
            rows = rows.filter(pc.greater_equal(rows["_ts"], pa.scalar(self._horizon.time, TIMESTAMP)))
        if not self._scan.sight or not len(rows):
            return self._shaped(rows)
        # Judging rows costs a call of DuckDB, however few they are.
        shown, granted = self._scan.sight.apply(pa.concat_batches(rows.to_batches()))
        return keep(self._shaped(shown), granted)

    def _shaped(self, rows: pa.RecordBatch | pa.Table) -> pa.Table:
        columns, unused = [], pa.nulls(len(rows))
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            column = unused if kind == unused.type else rows[name]
            columns.append(column.dictionary_encode() if kind == CODED_TEXT != column.type else column)
        return pa.table(columns, schema=self.schema)


def _repetitive_text(scan: Scan, used: Sequence[str], chains: Sequence[Chain]) -> list[str]:
    """Those that most of the archive holds as dictionaries. Left so, they are read and grouped faster."""
    votes = Counter[str]()
    texts = [
        each.name
        for each in scan.definition.schema.columns
        if each.name in used and each.sql_type == "VARCHAR"
    ]
    for segment in () if scan.sight else (segment for chain in chains for segment in chain.segments):
        for name in texts:
            votes[name] += segment.memory if name in segment.repetitive else -segment.memory
    return [name for name in texts if votes[name] > 0]


def archive_warnings(
    catalog: Catalog, scans: Sequence[Scan], read: Sequence[Archive | None], since: int | None
) -> list[str]:
    """Say so when a query reaches back before its archive, or gets less than an archive could suggest."""
    warnings = []
    for scan, archive in zip(scans, read, strict=True):
        name = scan.table.name
        if archive:
            if since is not None and since < archive.complete_from:
                warnings.append(
                    f"Older tuples of {name} had expired before {archive.name} began to archive it."
                )
        elif scan.reading != "suspense" and not scan.reads_store and Horizon.of(scan, None).cuts(since):
            for unread in catalog.archives.of(scan.table):
                # A predicate may name columns and values that the account is not to know of.
                condition = "its predicate" if scan.sight else unread.where
                warnings.append(
                    f"The archive {unread.name} was not read, so expired tuples of {name} are not included. "
                    + (
                        "A history query reads it."
                        if unread.where is None
                        else f"It is read by a history query whose WHERE implies {condition}."
                    )
                )
    return list(dict.fromkeys(warnings))


def archive_of(catalog: Catalog, scan: Scan) -> Archive | None:
    """The one that is read before the log."""
    return catalog.archives.whole(scan.table) if scan.reading in ("history", "continuous") else None
