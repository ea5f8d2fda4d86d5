"""The rows behind each scan of a one-time query, fixed at one moment and read a batch at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.catalog.archives import Archive
from rowtide.engine import Engine
from rowtide.errors import PositionLost
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.local.spool import Spool
from rowtide.log import Batch, Positions, read_span
from rowtide.mediation.inquiry import Route
from rowtide.mediation.views import Standing
from rowtide.queries.archived import ArchivedHistory
from rowtide.queries.feeds import Feed, Source
from rowtide.queries.visibility import Horizon, latest_rows, scan_schema, visible_rows
from rowtide.sql.needs import Need
from rowtide.sql.plan import Scan
from rowtide.suspense.reading import SuspenseSnapshot


class Sources:
    """Every mention of one table in a query sees the same snapshot of it."""

    def __init__(self, engine: Engine, stack: AsyncExitStack) -> None:
        self._engine = engine
        self._stack = stack
        self._stores: dict[Table, LatestStore] = {}
        self._ends: dict[Table, Positions] = {}

    async def open(self, scan: Scan, keys: list[bytes] | None, horizon: Horizon) -> Feed:
        return Feed(scan_schema(scan), await self._source(scan, keys, horizon))

    async def open_archived(self, scan: Scan, need: Need, archive: Archive, horizon: Horizon) -> Feed:
        ends = await self._ends_of(scan.table)
        history = await ArchivedHistory.open(self._engine, scan, need, archive, horizon, ends)
        return Feed(history.schema, history.batches)

    async def open_copy(self, route: Route, standing: Standing) -> Feed:
        """A view's rows, in the terms of the table that it filters."""

        def as_the_table(rows: pa.RecordBatch) -> pa.RecordBatch:
            return route.shown(pa.record_batch({name: rows[own] for name, own in columns.items()}))

        async def batches() -> AsyncGenerator[pa.RecordBatch]:
            async with aclosing(self._latest(standing.scan, store, None, Horizon())) as found:
                async for rows in found:
                    yield await asyncio.to_thread(as_the_table, rows)

        assert standing.equivalent.part
        columns, store = standing.equivalent.part.columns, await self.store(standing.equivalent.view)
        return Feed(route.schema, batches)

    def open_gathered(self, schema: pa.Schema, rows: Spool) -> Feed:
        async def batches() -> AsyncGenerator[pa.RecordBatch]:
            for batch in rows:
                yield batch

        return Feed(schema, batches)

    async def _source(self, scan: Scan, keys: list[bytes] | None, horizon: Horizon) -> Source:
        table = scan.table
        if scan.reading == "suspense":
            return partial(self._suspense, await SuspenseSnapshot.take(self._engine, table), horizon.time)
        if scan.reads_store:
            return partial(self._latest, scan, await self.store(table), keys, horizon)
        return partial(self._history, scan, await self._ends_of(table), horizon)

    async def _ends_of(self, table: Table) -> Positions:
        if table not in self._ends:
            self._ends[table] = await self._engine.log.ends(table.tuples.partitions)
        return self._ends[table]

    async def store(self, table: Table) -> LatestStore:
        if table not in self._stores:
            self._stores[table] = await self._stack.enter_async_context(self._engine.latest.snapshot(table))
        return self._stores[table]

    async def _latest(
        self, scan: Scan, store: LatestStore, keys: list[bytes] | None, horizon: Horizon
    ) -> AsyncGenerator[pa.RecordBatch]:
        found = (store.lookup(keys[i : i + 256]) for i in range(0, len(keys), 256)) if keys else ()
        parts = store.scan() if keys is None else (Winners.of(each) for each in found if each)
        while (winners := await asyncio.to_thread(next, parts, None)) is not None:
            yield await asyncio.to_thread(latest_rows, self._engine.tuples, scan, winners, horizon)

    async def _history(self, scan: Scan, ends: Positions, horizon: Horizon) -> AsyncGenerator[pa.RecordBatch]:
        def rows_of(batch: Batch) -> pa.RecordBatch:
            tuples = self._engine.tuples.read(table, batch)
            rows, visible = visible_rows(tuples, scan, horizon)
            return keep(rows, visible & ~tuples.deleted)

        log, table = self._engine.log, scan.table
        positions = dict(await history_starts(self._engine, table, horizon))
        while True:
            try:
                async with read_span(log, positions, ends) as batches:
                    async for batch in batches:
                        await self._engine.catalog.adoptions.learn(table, [batch])
                        yield await asyncio.to_thread(rows_of, batch)
                        positions[batch.partition] = batch.next_offset
                return
            except PositionLost:
                # A worker may have trimmed tuples that expired while the query ran.
                starts = await log.starts(list(ends))
                if not _may_be_trimmed(table) or all(starts[p] <= positions[p] for p in ends):
                    raise
                positions = {partition: max(starts[partition], positions[partition]) for partition in ends}

    async def _suspense(
        self, snapshot: SuspenseSnapshot, since: int | None
    ) -> AsyncGenerator[pa.RecordBatch]:
        async with aclosing(snapshot.entries()) as found:
            async for entries in found:
                times = entries["published_at"].view(pa.int64())
                yield entries if since is None else entries.filter(pc.greater_equal(times, since))


async def history_starts(engine: Engine, table: Table, horizon: Horizon) -> Positions:
    """Where a table's visible history begins."""
    partitions = table.tuples.partitions
    kept = await engine.log.starts(partitions)
    if any(kept.values()) and not _may_be_trimmed(table):
        raise PositionLost(
            f"The oldest tuples of {table.name} were deleted from its topic, though it has no "
            "history_retention. Set one to query what is left."
        )
    since = horizon.first_append_time(table)
    return kept if since is None else await engine.log.starts(partitions, since=since)


def _may_be_trimmed(table: Table) -> bool:
    return bool(table.adoption) or any(each.definition.options.history_retention for each in table.versions)
