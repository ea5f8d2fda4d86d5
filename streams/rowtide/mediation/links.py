"""How this process reaches a producer or a replica."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextlib import asynccontextmanager, suppress
from threading import Thread
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from rowtide.catalog.producers import Producer
from rowtide.connectors.finding import find
from rowtide.connectors.foreign import Foreign, Given, Request
from rowtide.connectors.running import Running
from rowtide.errors import Error

T = TypeVar("T")

_IDLE_SECONDS = 60
_ENDING_SECONDS = 1
_MOST_IDLE = 64
_MOST_AT_ONCE = 16
"""For each producer, since a database takes only so many connections."""


class Link(Protocol):
    """Any `Error` means that the producer cannot answer for now. Its caller keeps the time."""

    def scan(self, entry: Producer, request: Request) -> AsyncGenerator[Given]: ...

    async def explain(self, entry: Producer, request: Request) -> str: ...

    async def version(self, entry: Producer) -> str | None: ...


class _Connection:
    """A connector's thread, on which its scan must also end."""

    def __init__(self, plugin: Foreign, name: str) -> None:
        self.thread = Running(plugin, name)
        self._batches: Generator[Given] | None = None

    def begin(self, request: Request) -> Given | None:
        self._batches = self.thread.plugin.scan(request)
        return self.next()

    def next(self) -> Given | None:
        return next(self._batches, None) if self._batches else None

    def end(self) -> None:
        batches, self._batches = self._batches, None
        if batches:
            batches.close()

    def interrupt(self) -> None:
        with suppress(Exception):
            self.thread.plugin.interrupt()

    async def close(self) -> None:
        self.thread.call(self.end).add_done_callback(lambda done: done.cancelled() or done.exception())
        await self.thread.close()


class Connections:
    """Running connectors, which are kept a while since connecting costs more than a lookup does."""

    def __init__(self) -> None:
        self._idle: dict[_Connection, tuple[str, asyncio.TimerHandle]] = {}
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()
        self._closing: set[asyncio.Task[None]] = set()

    async def scan(self, entry: Producer, request: Request) -> AsyncGenerator[Given]:
        async with self._started(entry, lambda each: each.begin(request)) as (connection, batch):
            while batch is not None:
                try:
                    yield batch
                except GeneratorExit:
                    # Its caller has all that it wants, even if the source then fails or hangs.
                    self._in_background(self._end_early(entry, connection))
                    raise
                batch = await connection.thread.call(connection.next)

    async def explain(self, entry: Producer, request: Request) -> str:
        return await self.ask(entry, lambda plugin: plugin.explain(request))

    async def version(self, entry: Producer) -> str | None:
        return await self.ask(entry, lambda plugin: plugin.version())

    async def ask(self, entry: Producer, call: Callable[[Foreign], T], *, is_repeatable: bool = True) -> T:
        started = self._started(entry, lambda each: call(each.thread.plugin), is_repeatable=is_repeatable)
        async with started as (_, answer):
            return answer

    async def close(self) -> None:
        while self._idle or self._closing:
            for connection in list(self._idle):
                self._retire(connection)
            await asyncio.wait(self._closing)

    @asynccontextmanager
    async def _started(
        self, entry: Producer, call: Callable[[_Connection], T], *, is_repeatable: bool = True
    ) -> AsyncIterator[tuple[_Connection, T]]:
        async with self._turns.setdefault(entry.id, asyncio.Semaphore(_MOST_AT_ONCE)):
            kept = self._take(entry) if is_repeatable else None
            connection = kept or await _connect(entry)
            try:
                try:
                    answer = await connection.thread.call(call, connection)
                except Error:
                    if not kept:
                        raise
                    # Its connection may have died while it was idle.
                    connection = await _connect(entry)
                    self._retire(kept)
                    answer = await connection.thread.call(call, connection)
                yield connection, answer
            except GeneratorExit:
                raise
            except BaseException:
                self._abandon(connection)
                raise
            if is_repeatable:
                self._keep(entry, connection)
            else:
                # Each such call makes its own, so keeping them would pile them up.
                self._retire(connection)

    async def _end_early(self, entry: Producer, connection: _Connection) -> None:
        try:
            async with asyncio.timeout(_ENDING_SECONDS):
                await connection.thread.call(connection.end)
        except (Error, TimeoutError):
            self._abandon(connection)
        else:
            self._keep(entry, connection)

    def _take(self, entry: Producer) -> _Connection | None:
        found = next((each for each in reversed(self._idle) if self._idle[each][0] == entry.id), None)
        if found:
            self._idle.pop(found)[1].cancel()
        return found

    def _keep(self, entry: Producer, connection: _Connection) -> None:
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, connection)
        self._idle[connection] = entry.id, timer
        if len(self._idle) > _MOST_IDLE:
            self._retire(next(iter(self._idle)))

    def _abandon(self, connection: _Connection) -> None:
        Thread(target=connection.interrupt, daemon=True).start()
        self._retire(connection)

    def _retire(self, connection: _Connection) -> None:
        if connection in self._idle:
            self._idle.pop(connection)[1].cancel()
        self._in_background(connection.close())

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        self._closing.add(task := asyncio.create_task(work))
        task.add_done_callback(self._closing.discard)


async def _connect(entry: Producer) -> _Connection:
    def instance() -> Foreign:
        kind: type[Foreign] = find(str(entry.connector), "foreign")
        return kind(kind.Options.of(entry.options, f"The {entry.connector} {entry}", ("timeout",)))

    return _Connection(await asyncio.to_thread(instance), entry.name)
