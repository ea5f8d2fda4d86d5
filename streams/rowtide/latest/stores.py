"""Brings a table's local store up to date: from the compacted topic, then the tuples not yet in it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

from rowtide.catalog import Catalog, Table
from rowtide.coordination.changelog import Checkpoint, StateChanges, diverged
from rowtide.errors import PositionLost
from rowtide.latest.store import FILE_NAME, LatestStore
from rowtide.latest.winners import Winners
from rowtide.local.cache import Cache
from rowtide.log import Batch, Log, Partition, Positions, Topic, read_span
from rowtide.tuples.decoding import TupleReader

_IDLE_STORES = 16
_RELOADS = 3


class LatestStores:
    def __init__(self, log: Log, catalog: Catalog, cache: Cache, tuples: TupleReader) -> None:
        self._log = log
        self._catalog = catalog
        self._cache = cache
        self._tuples = tuples
        self._idle: dict[str, LatestStore] = {}
        self._trusted: set[Path] = set()
        self._folding: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def snapshot(self, table: Table) -> AsyncIterator[LatestStore]:
        """A store that holds every publish acknowledged before this call, and stays still."""
        store = self._idle.pop(table.id, None)
        store = store or await asyncio.to_thread(LatestStore, self._cache.path(table.id, FILE_NAME))
        try:
            await self._catch_up(store, table)
            store.hold_still()
            yield store
            store.release()
        except BaseException:
            await asyncio.to_thread(store.close)
            raise
        if self._idle.setdefault(table.id, store) is not store:
            store.close()
        elif len(self._idle) > _IDLE_STORES:
            self._idle.pop(next(iter(self._idle))).close()

    @asynccontextmanager
    async def exclusive(self, table: Table) -> AsyncIterator[LatestStore]:
        """An up-to-date store that only the caller folds into, so that it sees what each tuple replaces."""
        with self._cache.claim(table.id, FILE_NAME) as path, closing(LatestStore(path)) as store:
            await self._catch_up(store, table)
            yield store

    def close_idle(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()

    async def _catch_up(self, store: LatestStore, table: Table) -> None:
        if store.path not in self._trusted:
            saved = {Partition(table.tuples, number): each for number, each in store.checkpoints().items()}
            if await diverged(self._log, saved):
                await asyncio.to_thread(store.clear)
            self._trusted.add(store.path)
        folded = _positions(table.tuples, store.checkpoints())
        ends = await self._log.ends(list(folded))
        if folded == ends:
            return
        async with self._folding[store.path]:
            reload = not store.checkpoints()
            if any(folded[partition] > end for partition, end in ends.items()):
                self._trusted.discard(store.path)
                raise PositionLost(f"The log has lost tuples of {table.name} that this process has seen.")
            for attempts_left in reversed(range(_RELOADS)):
                try:
                    if reload:
                        await self._load_compacted(store, table)
                        ends = await self._log.ends(list(folded))
                    await self._fold_tail(store, table, ends)
                    break
                except PositionLost:
                    # Workers trim only what they have folded, so the compacted topic now has it.
                    reload = True
                    if not attempts_left:
                        raise

    async def _load_compacted(self, store: LatestStore, table: Table) -> None:
        """Each step takes its end only after the one before has finished.

        Whatever compaction removes while it is being read was then superseded by a record that a later
        step, or the tail, will see.
        """
        marks: dict[int, Mapping[str, Checkpoint]] = {}

        def read_state(batch: Batch) -> Winners:
            changes = StateChanges.read(batch)
            if changes.checkpoints:
                marks[batch.partition.number] = changes.checkpoints
            return Winners.deletes_in(changes)

        def checkpoints(topic: Topic) -> dict[int, Checkpoint]:
            numbers = range(topic.partition_count)
            return {number: marks.get(number, {}).get(topic.id, Checkpoint()) for number in numbers}

        await self._fold_topic(store, table.changelog, {}, read_state)
        await self._fold_topic(store, table.latest, {}, Winners.of_records)
        await self._fold_topic(store, table.moves, checkpoints(table.moves), Winners.of_records)
        folded = checkpoints(table.tuples)
        resumed = await self._catalog.adoptions.skip_removed(table, _positions(table.tuples, folded))
        folded = {each.number: folded[each.number]._replace(position=at) for each, at in resumed.items()}
        await asyncio.to_thread(store.fold, None, folded)

    async def _fold_topic(
        self,
        store: LatestStore,
        topic: Topic,
        start: Mapping[int, Checkpoint],
        read: Callable[[Batch], Winners],
    ) -> None:
        ends = await self._log.ends(topic.partitions)
        async with read_span(self._log, _positions(topic, start), ends) as batches:
            async for batch in batches:
                await asyncio.to_thread(store.fold, await asyncio.to_thread(read, batch), {})

    async def _fold_tail(self, store: LatestStore, table: Table, ends: Positions) -> None:
        checkpoints = store.checkpoints()
        await self._catalog.refresh()
        table = self._catalog.current(table)

        def fold(batches: Sequence[Batch]) -> None:
            parts = []
            for batch in batches:
                checkpoint = checkpoints[batch.partition.number]
                parts.append(Winners.of_tuples(self._tuples.read(table, batch), checkpoint.arrivals(batch)))
                checkpoints[batch.partition.number] = checkpoint.after(batch)
            store.fold(Winners.merge(parts), checkpoints)

        start = _positions(table.tuples, checkpoints)
        until = {partition: max(end, start[partition]) for partition, end in ends.items()}
        async with self._log.reader(start, until) as reader:
            while not reader.finished:
                batches = await reader.read()
                await self._catalog.adoptions.learn(table, batches)
                await asyncio.to_thread(fold, batches)


def _positions(topic: Topic, checkpoints: Mapping[int, Checkpoint]) -> Positions:
    return {
        partition: checkpoints.get(partition.number, Checkpoint()).position for partition in topic.partitions
    }
