"""Reads what a sink is to write, and says where it may commit."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import NamedTuple

import numpy as np

from rowtide.arrays import Integers
from rowtide.catalog.connectors import Connector
from rowtide.connectors.marks import has_one_order
from rowtide.connectors.sinking.place import Place
from rowtide.connectors.sinking.refusals import returned
from rowtide.connectors.sinking.selection import Selection
from rowtide.connectors.sinking.taken import Taken
from rowtide.connectors.sinking.transactions import OpenTransactions
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.errors import ConnectorError
from rowtide.latest.winners import Winners
from rowtide.log import Batch, Partition, Positions
from rowtide.log.leaps import any_lost, rewound
from rowtide.tuples import headers
from rowtide.tuples.decoding import Tuples
from rowtide_schemas.arrays import Mask, present

_POLL_SECONDS = 0.2
_IDLE_COMMIT_SECONDS = 3600
_TOMBSTONES_KEPT_MS = 12 * 3600 * 1000
"""Logs keep them for a day."""


class Step(NamedTuple):
    taken: Taken | None = None
    place: Place | None = None
    """If set, what has been taken is whole, and is committed with this."""
    place_before: Callable[[int], Place | None] | None = None
    """If set, a sink with no transactions may commit before any tuple. None leaves its place as it is."""
    is_snapshot: bool = False


class Interrupted(Exception):
    """What the sink has not committed is undone, and it starts again once `Supply.settle` returns."""


class Supply:
    def __init__(self, engine: Engine, connector: Connector, selection: Selection, *, stepwise: bool) -> None:
        """`stepwise` is for a sink with no transactions, which heeds no marks."""
        self._stepwise = stepwise
        self._covered: Sequence[int] = ()
        self._engine = engine
        self._connector = connector
        self._selection = selection
        self._table = selection.table
        self._is_replica = not selection.shape.is_history
        self._open = OpenTransactions(engine, selection.topic.partitions[0])
        self._has_stalled = False
        self._positions: Positions = {}
        self._floor: Positions = {}
        self._clocks: dict[int, Checkpoint] = {}
        self._current_at = self._newest = 0

    async def steps(self, place: Place | None) -> AsyncGenerator[Step]:
        """For ever. An empty step comes whenever there has been nothing for a moment."""
        async for taken in self._begin(place):
            yield Step(taken, place_before=lambda _: None, is_snapshot=not place)
        async for step in self._archived():
            yield step
        commit_by = 0.0
        async with self._engine.log.reader(self._positions) as reader:
            while True:
                now, batches = await self._engine.clock.now(), await reader.read(_POLL_SECONDS)
                if batches:
                    await self._engine.catalog.refresh()
                if self._engine.catalog.current(self._table) is not self._table:
                    raise Interrupted
                for batch in batches:
                    for step in await self._steps_of(batch):
                        yield step
                if self._open:
                    self._has_stalled, commit_by = await self._open.has_stalled(self._positions), 0.0
                    if self._has_stalled:
                        raise Interrupted
                if batches and self._selection.topic != self._table.tuples and not self._stepwise:
                    commit_by = 0.0
                reached = min((int(each.append_times.max(initial=0)) for each in batches), default=now)
                self._current_at = max(self._current_at, reached)
                if time.monotonic() >= commit_by and (whole := self._place()):
                    commit_by = time.monotonic() + _IDLE_COMMIT_SECONDS
                    yield Step(place=whole)
                elif not batches:
                    yield Step()

    async def settle(self) -> None:
        """Wait until the log has the end of the transaction that was open, or the sink is changed."""
        if not self._has_stalled:
            return
        own = {each: at for each, at in self._positions.items() if each.topic == self._selection.topic}
        async with self._engine.log.reader(own) as reader:
            while self._open and self._engine.catalog.connectors.is_in_force(self._connector):
                if any(self._open.read(batch) is not None for batch in await reader.read(_POLL_SECONDS)):
                    return
                await self._open.has_stalled(reader.positions)

    async def _begin(self, place: Place | None) -> AsyncIterator[Taken]:
        """Find where to read from. A replica is first given whatever the log no longer says."""
        log, topic, reading = self._engine.log, self._selection.topic, self._connector.reading
        assert reading
        now, first = await self._engine.clock.now(), await self._selection.beginning(self._engine)
        is_reset = not place and self._connector.epoch > 0
        if not place:
            retries = await log.ends(self._connector.topics["retries"].partitions)
            starts = not is_reset and reading.starts
            place = Place([*(starts or (first[each] for each in topic.partitions)), *retries.values()], now)
            is_lost = not starts and (self._stepwise or any(first.values()))
        else:
            place = self._within_log(place)
            is_lost = any(place.positions(self._connector)[each] < at for each, at in first.items())
        self._positions, self._covered = place.positions(self._connector), place.covered
        self._current_at, self._newest = place.current_at, place.newest
        misses_deletes = topic != self._table.tuples and (
            is_reset or now - place.current_at > _TOMBSTONES_KEPT_MS
        )
        if self._is_replica and self._stepwise and (is_lost or misses_deletes):
            self._positions, self._current_at = {**self._positions, **await log.ends(topic.partitions)}, now
            async for taken in self._stored(deleted_since=0, living=True):
                self._newest = int(taken.times.max(initial=self._newest))
                yield taken
        elif self._is_replica and is_lost:
            self._positions = {**self._positions, **first}
            async for taken in self._stored(deleted_since=0, living=True):
                yield taken
            self._floor = await log.ends(topic.partitions)
        elif misses_deletes:
            since = 0 if is_reset else place.current_at - _TOMBSTONES_KEPT_MS
            async for taken in self._stored(deleted_since=since, living=False):
                yield taken
            self._current_at = now

    def _within_log(self, place: Place) -> Place:
        """A target may have been given more than the backup that the log was restored from."""
        log, positions = self._engine.log, place.positions(self._connector)
        own = {each: at for each, at in positions.items() if each.topic == self._selection.topic}
        if self._is_replica and any_lost(log, own):
            name = self._connector.name
            raise ConnectorError(
                "Its target has changes that are later than the backup which the log was restored from. "
                f"To give them up, write: ALTER SINK {name} RESET; VERIFY SINK {name} REPAIR"
            )
        return place._replace(offsets=[rewound(log, *each) for each in positions.items()])

    async def _archived(self) -> AsyncIterator[Step]:
        """A history's tuples that the log no longer has. An archive keeps no marks of transactions."""
        engine, table = self._engine, self._table
        kept = {} if self._is_replica else await engine.log.starts(table.tuples.partitions)
        for partition in (each for each in kept if self._positions[each] < kept[each]):
            backfill = await engine.archives.backfill(table, partition.number, self._positions[partition])
            if not backfill.complete:
                return
            if not self._stepwise and engine.catalog.connectors.copies_a_database(table):
                self._floor = await engine.log.ends([partition])
            async with aclosing(backfill.batches()) as batches:
                async for tuples in batches:
                    taken = await asyncio.to_thread(Taken.of_archived, table, partition.number, tuples)
                    taken = taken.take(np.flatnonzero(tuples.offsets < kept[partition]))
                    if not len(taken.rows):
                        break
                    self._move(partition, int(taken.locations[-1, 1]) + 1)
                    yield self._divisible(partition, taken, taken.locations[:, 1])
            self._move(partition, kept[partition])

    async def _stored(self, *, deleted_since: int, living: bool) -> AsyncIterator[Taken]:
        async with self._engine.latest.snapshot(self._table) as store:
            if self._stepwise:
                folded, partitions = store.checkpoints(), range(self._table.tuples.partition_count)
                self._covered = [folded[each].position if each in folded else 0 for each in partitions]
            scan = store.scan(with_deletes=True)
            while winners := await asyncio.to_thread(next, scan, None):
                is_recent = winners.times_and_arrivals()[1] >= deleted_since
                wanted = np.where(present(winners.values), living, is_recent)
                yield await asyncio.to_thread(self._of_winners, winners.keep(wanted))

    async def _steps_of(self, batch: Batch) -> list[Step]:
        if batch.partition.topic == self._table.tuples:
            await self._engine.catalog.adoptions.learn(self._table, [batch])
            return await self._steps_of_tuples(batch)
        self._move(batch.partition, batch.next_offset)
        if batch.partition.topic == self._selection.topic:
            winners, are_own = await asyncio.to_thread(Winners.each_record, batch)
            taken, offsets = await asyncio.to_thread(self._of_winners, winners), batch.offsets()[are_own]
            return [self._divisible(batch.partition, taken, offsets) if self._stepwise else Step(taken)]
        retried = await returned(self._engine, self._selection, batch)
        return [*map(Step, retried), Step(place=self._place())]

    async def _steps_of_tuples(self, batch: Batch) -> list[Step]:
        """Cut at the last point where no source's transaction is open."""
        tuples = await asyncio.to_thread(self._engine.tuples.read, self._table, batch)
        clock = self._clocks.get(batch.partition.number, Checkpoint())
        self._clocks[batch.partition.number] = clock.after(batch)
        taken, count = (
            await asyncio.to_thread(Taken.of_tuples, tuples, clock.arrivals(batch)),
            len(batch.values),
        )
        wanted = await self._winning(tuples, taken) if self._is_replica else np.ones(len(taken.rows), bool)
        if self._stepwise:
            self._move(batch.partition, batch.next_offset)
            taken = taken.take(np.flatnonzero(wanted))
            return [self._divisible(batch.partition, taken, taken.locations[:, 1])]
        whole = self._open.read(batch) if has_one_order(self._table.definition) else count
        steps = []
        if whole or whole == count:
            self._move(batch.partition, batch.next_offset if whole == count else int(batch.offsets()[whole]))
            steps.append(
                Step(taken.take(np.flatnonzero(wanted & (tuples.records < whole))), self._place(True))
            )
        if whole != count:
            steps.append(Step(taken.take(np.flatnonzero(wanted & (tuples.records >= (whole or 0))))))
        self._move(batch.partition, batch.next_offset)
        return steps

    def _divisible(self, partition: Partition, taken: Taken, offsets: Integers) -> Step:
        """It leaves out what a snapshot has stood for, which would take the target back in time."""
        if self._covered:
            later = np.flatnonzero(taken.locations[:, 1] >= np.take(self._covered, taken.locations[:, 0]))
            taken, offsets = taken.take(later), offsets[later]
        place, positions = self._place(), self._positions

        def place_before(row: int) -> Place | None:
            moved = {**positions, partition: int(offsets[row])}
            return place and place._replace(offsets=list(moved.values()))

        return Step(taken, place, place_before)

    async def _winning(self, tuples: Tuples, taken: Taken) -> Mask:
        """All but those that are dated before their key's row, as a retried or a mirrored tuple may be."""
        carried = present(headers.carried_times(tuples.batch))[tuples.records]
        self._newest = int(taken.times[carried].max(initial=self._newest))
        doubted, winning = np.flatnonzero(carried | (taken.times < self._newest)), np.ones(len(carried), bool)
        if len(doubted):
            keys = taken.take(doubted).keys(self._table).to_pylist()
            async with self._engine.latest.snapshot(self._table) as store:
                holders = await asyncio.to_thread(store.holders, set(keys))
            won_at = Winners.of([holders[key] for key in keys]).locations()[:, 1]
            winning[doubted] = won_at >= taken.locations[doubted, 1]
        return winning

    def _of_winners(self, winners: Winners) -> Taken:
        return Taken.of_winners(self._engine.tuples, self._table, winners)

    def _move(self, partition: Partition, position: int) -> None:
        self._positions = {**self._positions, partition: position}

    def _place(self, is_whole: bool = False) -> Place | None:
        """None while what has been taken is not a state that the source has had."""
        is_short = any(self._positions[partition] < end for partition, end in self._floor.items())
        if is_short or (self._open and not is_whole):
            return None
        return Place(list(self._positions.values()), self._current_at, self._newest, self._covered)
