"""The one reader of a table's new tuples. It never waits for a subscriber."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Protocol

from rowtide.catalog import Table
from rowtide.clock import micros, now_micros
from rowtide.concurrency.looks import Looks
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.errors import PositionLost, TopicGone
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.log import Batch
from rowtide.subscriptions.entries import Entries, View
from rowtide.subscriptions.index import Index
from rowtide.subscriptions.parcels import Depot, Holder, Parcel
from rowtide.subscriptions.reads import Arrivals, Read, place_after, table_for
from rowtide.subscriptions.template import Interest
from rowtide.subscriptions.tokens import DAWN, Offsets, Place, offsets_of, positions_of

_LINGER_SECONDS = 10
_EXPIRING_AT_ONCE = 50_000
_WAKING_AT_ONCE = 64
_REST_SECONDS = 0.002


class Listener(Holder, Protocol):
    def receive(self, parcel: Parcel) -> None:
        """Queue it. `wake` follows."""

    def wake(self) -> None: ...

    def is_current(self) -> bool:
        """Whether its interest still fits the table and its grants."""

    def detach(self, failure: Exception | None = None) -> None:
        """Leave the feed, which has not moved since it last told this listener anything."""


class Feed:
    """Gives only the view of tuples. `KeyedFeed` gives the others."""

    def __init__(self, engine: Engine, depot: Depot, table: Table) -> None:
        self.place: Place | None = None
        """Everything before it has been handed out. None until the feed has started."""
        self.ends = Looks(self._ends)
        """Where the table ends, which a crowd of new subscribers all ask at once."""
        self._engine = engine
        self._depot = depot
        self._table = table
        self._audience: dict[Interest, set[Listener]] = {}
        self._index = Index()
        self._catalog_position = -1
        self._failure: Exception | None = None
        self._moved = asyncio.Event()
        self._awaited_by = 0
        self._needed_at = time.monotonic()
        self._stepping = asyncio.Lock()
        self._task = depot.workers.spawn(self._run())
        self._task.add_done_callback(self._dismiss)

    @property
    def ended(self) -> bool:
        return self._task.done() or bool(self._task.cancelling())

    async def reach(self, offsets: Offsets) -> bool:
        """Wait until the feed is there or beyond. False if it ends first, and another is needed."""
        self._awaited_by += 1
        try:
            while not self._task.done() and not (self.place and self.place.reaches(offsets)):
                self._moved.clear()
                await self._moved.wait()
        finally:
            self._awaited_by -= 1
        if self._failure:
            raise self._failure.with_traceback(None)
        return not self.ended

    def join(self, listener: Listener, interest: Interest) -> None:
        if interest not in self._audience:
            self._audience[interest] = set()
            self._index.add(interest)
        self._audience[interest].add(listener)

    def leave(self, listener: Listener, interest: Interest) -> None:
        self._needed_at = time.monotonic()
        self._audience[interest].remove(listener)
        if not self._audience[interest]:
            del self._audience[interest]
            self._index.remove(interest)

    def tick(self) -> None:
        if self._audience or self._awaited_by:
            self._needed_at = time.monotonic()
        elif time.monotonic() > self._needed_at + _LINGER_SECONDS:
            self._task.cancel()

    async def _start(self, stack: AsyncExitStack) -> Place:
        return Place(await self._ends())

    async def _ends(self) -> Offsets:
        return offsets_of(self._table, await self._engine.log.ends(self._table.tuples.partitions))

    async def _views(self, table: Table, batches: Sequence[Batch], horizon: int) -> Mapping[View, Entries]:
        if not self._audience:
            return {}
        return {View.TUPLES: (await Arrivals.decode(self._engine.tuples, table, batches)).entries}

    async def _run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._follow(stack)
        except PositionLost as error:
            # Each listener finds out from the log whether it has lost anything.
            self._failure = None if self.place else error
        except Exception as error:
            self._failure = error

    async def _follow(self, stack: AsyncExitStack) -> None:
        try:
            self.place = await self._start(stack)
            self._moved.set()
            start = positions_of(self._table, self.place.offsets)
            reader = await stack.enter_async_context(self._engine.log.reader(start))
            while True:
                await self._step(await reader.read())
        except TopicGone:
            await table_for(self._engine, self._table, ())
            raise

    async def _step(self, batches: Sequence[Batch]) -> None:
        async with self._stepping:
            assert self.place
            table = await table_for(self._engine, self._table, batches)
            views = await self._views(table, batches, self.place.horizon)
            given = self._deliver(Read(table, self.place, place_after(self.place, batches), views))
        await _wake(given)

    def _deliver(self, read: Read) -> list[Listener]:
        """Returns those who were given something."""
        catalog = self._engine.catalog
        outdated = catalog.find(read.table.name) is not read.table
        if outdated or catalog.journal.position != self._catalog_position:
            self._catalog_position = catalog.journal.position
            for listener in self._listeners():
                if outdated or not listener.is_current():
                    listener.detach()
        given = []
        for interest, parcel in self._depot.pack(read, self._index, self._audience):
            for listener in tuple(self._audience[interest]):
                listener.receive(parcel)
                given.append(listener)
        self.place = read.after
        self._moved.set()
        self._depot.trim()
        return given

    def _listeners(self) -> list[Listener]:
        return [listener for listeners in self._audience.values() for listener in listeners]

    def _dismiss(self, _: object) -> None:
        self._moved.set()
        for listener in self._listeners():
            listener.detach(self._failure)


class KeyedFeed(Feed):
    """Keeps each key's winner in a store of its own, and so knows what each tuple replaces."""

    _store: LatestStore
    _expiring: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[LatestStore]:
        """The winners at the place where the feed is as the block begins. The feed goes on meanwhile.

        If the feed has ended by then, they mean nothing.
        """
        with closing(await asyncio.to_thread(LatestStore, self._store.path)) as store:
            await self._expire()
            async with self._stepping:
                store.hold_still()
                if not self.ended and store.checkpoints() != self._store.checkpoints():
                    # The cache has been deleted under the feed, so this is another file.
                    self._task.cancel()
            yield store

    def tick(self) -> None:
        super().tick()
        if self.place and self._audience and (not self._expiring or self._expiring.done()):
            self._expiring = self._depot.workers.spawn(self._expire_or_fail())

    async def _start(self, stack: AsyncExitStack) -> Place:
        self._store = await stack.enter_async_context(self._engine.latest.exclusive(self._table))
        offsets = tuple(checkpoint.position for checkpoint in self._checkpoints().values())
        return Place(offsets, _horizon(self._table))

    async def _views(self, table: Table, batches: Sequence[Batch], horizon: int) -> Mapping[View, Entries]:
        def fold() -> Mapping[View, Entries]:
            arrivals, checkpoints = Arrivals(self._engine.tuples, table, batches), self._checkpoints()
            candidates = arrivals.candidates(checkpoints)
            views = arrivals.views(candidates, self._store.holders(set(candidates.keys.to_pylist())), horizon)
            for batch in batches:
                checkpoints[batch.partition.number] = checkpoints[batch.partition.number].after(batch)
            self._store.fold(candidates.best(), checkpoints)
            return views

        return await asyncio.to_thread(fold)

    def _checkpoints(self) -> dict[int, Checkpoint]:
        return (
            dict.fromkeys(range(self._table.tuples.partition_count), Checkpoint()) | self._store.checkpoints()
        )

    async def _expire_or_fail(self) -> None:
        try:
            await self._expire()
        except Exception as error:
            self._failure = error
            self._task.cancel()

    async def _expire(self) -> None:
        """Move the horizon up to now, and tell of the rows that it passes."""
        async with self._stepping:
            assert self.place
            table, before = self._engine.catalog.current(self._table), self.place
            after = Place(before.offsets, _horizon(table))
            if self.ended or before == after:
                return
            expired = await asyncio.to_thread(self._expired, table, before.horizon, after.horizon)
            for listener in () if expired else self._listeners():
                listener.detach()
            given = self._deliver(Read(table, before, after, {View.LATEST: expired} if expired else {}))
        await _wake(given)

    def _expired(self, table: Table, start: int, end: int) -> Entries | None:
        """None if they are too many to hold, or the horizon has gone back."""
        winners = self._store.dated(start, end, _EXPIRING_AT_ONCE)
        if end < start or len(winners) == _EXPIRING_AT_ONCE:
            return None
        return Entries.of_winners(self._engine.tuples, table, Winners.of(winners), deleted=True)


class Feeds:
    def __init__(self, engine: Engine, depot: Depot) -> None:
        self._engine = engine
        self._depot = depot
        self._plain: dict[str, Feed] = {}
        self._keyed: dict[str, KeyedFeed] = {}

    def giving(self, view: View, table: Table) -> Feed:
        if view is not View.TUPLES:
            return self.keyed(table)
        if table.id not in self._plain or self._plain[table.id].ended:
            self._plain[table.id] = Feed(self._engine, self._depot, table)
        return self._plain[table.id]

    def keyed(self, table: Table) -> KeyedFeed:
        if table.id not in self._keyed or self._keyed[table.id].ended:
            self._keyed[table.id] = KeyedFeed(self._engine, self._depot, table)
        return self._keyed[table.id]

    def tick(self) -> None:
        self._plain = {key: feed for key, feed in self._plain.items() if not feed.ended}
        self._keyed = {key: feed for key, feed in self._keyed.items() if not feed.ended}
        for feed in (*self._plain.values(), *self._keyed.values()):
            feed.tick()


async def _wake(listeners: Sequence[Listener]) -> None:
    """A few at a time, and all before the next read, so that only the slow ones fall behind.

    Between them it rests, since a busy loop leaves threads hardly any of the interpreter. Otherwise a write
    to a socket for each tuple would take all the time from publishers, and reads would never grow until
    several tuples share one.
    """
    for start in range(0, len(listeners) or 1, _WAKING_AT_ONCE):
        for listener in listeners[start : start + _WAKING_AT_ONCE]:
            listener.wake()
        await asyncio.sleep(0)
        if start + _WAKING_AT_ONCE < len(listeners):
            await asyncio.sleep(_REST_SECONDS)


def _horizon(table: Table) -> int:
    retention = table.definition.options.latest_retention
    return max(DAWN, now_micros() - micros(retention)) if retention else DAWN
