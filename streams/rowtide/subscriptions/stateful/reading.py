"""Reads one of a dataflow's tables, in pieces that are small enough for one step each."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.archives.reading import Archived
from rowtide.arrays import TIMESTAMP
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.errors import QueryError
from rowtide.latest.winners import Winners
from rowtide.log import Batch, Positions, read_span
from rowtide.queries.archived import archive_of
from rowtide.queries.sources import history_starts
from rowtide.queries.visibility import Horizon
from rowtide.subscriptions.stateful.planning import Compiled
from rowtide.subscriptions.tokens import Offsets, offsets_of, positions_of
from rowtide.views import plan
from rowtide.views.dataflow import Arrival
from rowtide.views.feeding import Feeder
from rowtide.views.operators.sources import Appended

_ROWS_IN_A_STEP = 65_536

Step = Sequence[Arrival]


class SourceReader:
    def __init__(self, engine: Engine, compiled: Compiled, number: int, since: int | None) -> None:
        self._engine = engine
        self._scan = scan = compiled.scans[number]
        self.table = scan.table
        self._feeder = Feeder(compiled.plan, number, scan.table, scan.sight)
        self._archive = archive_of(engine.catalog, scan)
        # The dataflow sees to latest_retention, and where a bare table begins has been settled.
        is_retained = scan.reading == "history" and not self._archive
        self._horizon = Horizon.of(scan, since) if is_retained else Horizon(since)
        self._step_rows = rows_in_a_step(compiled.plan)
        self._checkpoints = dict.fromkeys(range(scan.table.tuples.partition_count), Checkpoint())

    @property
    def offsets(self) -> Offsets:
        return tuple(checkpoint.position for checkpoint in self._checkpoints.values())

    async def begin(self, beginning: Offsets | None) -> AsyncGenerator[Step]:
        """What there is that does not come from the table's topic. A bare table is given its `beginning`."""
        if self._scan.reads_store or self._archive:
            async with aclosing(self._archived(beginning) if self._archive else self._stored()) as steps:
                async for step in steps:
                    yield step
        else:
            starts = beginning or offsets_of(
                self.table, await history_starts(self._engine, self.table, self._horizon)
            )
            self._checkpoints = dict(enumerate(map(Checkpoint, starts)))

    async def catch_up(self, ends: Positions) -> AsyncGenerator[Step]:
        async with read_span(self._engine.log, positions_of(self.table, self.offsets), ends) as batches:
            async for batch in batches:
                await self._engine.catalog.adoptions.learn(self.table, [batch])
                for arrival in await asyncio.to_thread(self.arrivals, [batch]):
                    yield [arrival]

    async def _stored(self) -> AsyncGenerator[Step]:
        async with self._engine.latest.snapshot(self.table) as store:
            self._checkpoints |= store.checkpoints()
            # A delete is kept so that an older tuple which comes later does not undo it.
            pages = store.scan(with_deletes=True)
            while (winners := await asyncio.to_thread(next, pages, None)) is not None:
                for arrival in await asyncio.to_thread(self._checked, self._contended(winners)):
                    yield [arrival]

    async def _archived(self, beginning: Offsets | None) -> AsyncGenerator[Step]:
        for partition in list(self._checkpoints):
            start = beginning[partition] if beginning else 0
            backfill = await self._engine.archives.backfill(self.table, partition, start)
            if beginning and not backfill.complete:
                # It began before this archive did, so the log has its tuples or nothing has.
                self._checkpoints[partition] = Checkpoint(start)
                continue
            self._checkpoints[partition] = Checkpoint(backfill.until)
            async with aclosing(backfill.batches()) as batches:
                async for batch in batches:
                    for arrival in await asyncio.to_thread(
                        self._checked, self._of_archived(partition, batch)
                    ):
                        yield [arrival]

    def arrivals(self, batches: Sequence[Batch]) -> list[Arrival]:
        """It blocks. Other tables' batches are passed over."""
        own = (batch for batch in batches if batch.partition.topic == self.table.tuples)
        return self._checked(arrival for batch in own for arrival in self._arrivals(batch))

    def _checked(self, arrivals: Iterable[Arrival]) -> list[Arrival]:
        made = list(arrivals)
        if self._feeder.failures:
            raise QueryError(self._feeder.failures[0].reason)
        return made

    def _arrivals(self, batch: Batch) -> Iterator[Arrival]:
        tuples, checkpoint = (
            self._engine.tuples.read(self.table, batch),
            self._checkpoints[batch.partition.number],
        )
        self._checkpoints[batch.partition.number] = checkpoint.after(batch)
        if self._scan.reads_store:
            yield from self._contended(Winners.of_tuples(tuples, checkpoint.arrivals(batch)))
        else:
            yield from self._appended(
                self._feeder.of_tuples(tuples, self._horizon.admits(tuples, tuples.times))
            )

    def _of_archived(self, partition: int, batch: Archived) -> Iterator[Arrival]:
        rows = batch.rows.append_column("_ts", pa.array(batch.times, TIMESTAMP))
        rows, wanted = rows.append_column("_origin", batch.origins), ~batch.deleted
        if self._horizon.time is not None:
            wanted &= batch.times >= self._horizon.time
        yield from self._appended(self._feeder.of_rows(partition, rows, wanted, batch.offsets, 0))

    def _appended(self, whole: Appended) -> Iterator[Arrival]:
        for part in self._parts(len(whole.rows)):
            yield whole._replace(rows=whole.rows[part], offsets=whole.offsets[part])

    def _contended(self, winners: Winners) -> Iterator[Arrival]:
        if self._horizon.time is not None and len(winners.keys):
            too_old = winners.times_and_arrivals()[0] < self._horizon.time
            winners = winners._replace(
                values=pc.if_else(too_old, pa.scalar(None, pa.binary()), winners.values)
            )
        for part in self._parts(len(winners.keys)):
            yield self._feeder.of_winners(self._engine.tuples, Winners(*(column[part] for column in winners)))

    def _parts(self, count: int) -> Iterator[slice]:
        return (slice(start, start + self._step_rows) for start in range(0, count, self._step_rows))


def rows_in_a_step(compiled: plan.Plan) -> int:
    """Fewer where each row is copied into many windows."""
    windows = (node for node, _ in plan.walk(compiled.root) if isinstance(node, plan.Windows))
    return _ROWS_IN_A_STEP // max((math.ceil(each.size / each.slide) for each in windows), default=1)


def in_steps(arrivals: Sequence[Arrival], most_rows: int) -> list[Step]:
    """Small arrivals share a step. With none there is still one, in which time passes."""
    steps: list[list[Arrival]] = [[]]
    room = most_rows
    for arrival in arrivals:
        if len(arrival.rows) > room:
            steps.append([])
            room = most_rows
        steps[-1].append(arrival)
        room -= len(arrival.rows)
    return list(steps)
