"""Reads a task's inputs from their tables' archives for as long as the log no longer has them."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import pyarrow as pa

from rowtide.archives.reading import Archived, Backfill
from rowtide.arrays import TIMESTAMP, keep
from rowtide.catalog import Table
from rowtide.engine import Engine
from rowtide.errors import PositionLost
from rowtide.log import Batch, Log, Partition, Positions, Reader
from rowtide.log.bare import BareBatch


def _as_batch(partition: Partition, tuples: Archived) -> Batch:
    """Its values are not records but their rows, with `_ts` and `_origin`. It has no deletes."""
    rows = tuples.rows.append_column("_ts", pa.array(tuples.times, TIMESTAMP))
    rows, living = rows.append_column("_origin", tuples.origins), ~tuples.deleted
    return BareBatch(
        partition,
        int(tuples.offsets[-1]) + 1,
        values=keep(rows, living).to_struct_array(),
        offsets=tuples.offsets[living],
        append_times=tuples.append_times[living],
    )


def archived_rows(batch: Batch) -> pa.RecordBatch | None:
    """None for a batch of the log's."""
    return pa.RecordBatch.from_struct_array(batch.values) if pa.types.is_struct(batch.values.type) else None


@asynccontextmanager
async def reader(engine: Engine, start: Positions, archived: Mapping[Table, str]) -> AsyncIterator[Reader]:
    """The log's own, unless it lacks a position in one of these tables."""
    tables = {each: table for table in archived for each in start if each.topic == table.tuples}
    kept = await engine.log.starts(list(tables)) if tables else {}
    async with AsyncExitStack() as stack:
        earlier = {}
        for partition in (each for each in kept if start[each] < kept[each]):
            table, archive_id = engine.catalog.current(tables[partition]), archived[tables[partition]]
            backfill = await engine.archives.backfill(table, partition.number, start[partition], archive_id)
            if not backfill.complete:
                raise PositionLost(f"Tuples of {table.name} that were yet to be read went with its archive.")
            earlier[partition] = await stack.enter_async_context(aclosing(_batches(partition, backfill)))
        if earlier:
            yield _Backfilling(engine.log, start, earlier, await stack.enter_async_context(AsyncExitStack()))
        else:
            yield await stack.enter_async_context(engine.log.reader(start))


async def _batches(partition: Partition, backfill: Backfill) -> AsyncGenerator[Batch]:
    async with aclosing(backfill.batches()) as parts:
        async for tuples in parts:
            if len(tuples.offsets):
                yield _as_batch(partition, tuples)
    yield BareBatch(partition, backfill.until)


class _Backfilling:
    """The other partitions are read meanwhile, so that what the tasks send each other does not pile up."""

    finished = False

    def __init__(
        self,
        log: Log,
        start: Positions,
        earlier: dict[Partition, AsyncGenerator[Batch]],
        stack: AsyncExitStack,
    ) -> None:
        self.positions = dict(start)
        self._log = log
        self._earlier = earlier
        self._stack = stack
        self._live: Reader | None = None

    async def read(self, timeout: float | None = None) -> list[Batch]:
        batches = []
        for partition, earlier in list(self._earlier.items()):
            if batch := await anext(earlier, None):
                batches.append(batch)
            else:
                del self._earlier[partition]
                self._live = None
        if not self._live:
            await self._stack.aclose()
            others = {each: at for each, at in self.positions.items() if each not in self._earlier}
            self._live = await self._stack.enter_async_context(self._log.reader(others))
        batches += await self._live.read(0 if batches else timeout)
        self.positions |= {batch.partition: batch.next_offset for batch in batches}
        return batches
