"""One instance of a connector, on a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast

from rowtide.catalog.connectors import Connector
from rowtide.connectors.choice import choices_like, is_choice
from rowtide.connectors.context import Context
from rowtide.connectors.finding import find
from rowtide.connectors.protocol import Driver, Plugin, Sink, Source
from rowtide.engine import Engine
from rowtide.errors import ConnectorError, Error, Outage

P = TypeVar("P", bound=Driver)
T = TypeVar("T")

_CLOSING_SECONDS = 3


class Running(Generic[P]):
    """The thread is a daemon, so that a database which hangs cannot keep a worker from stopping."""

    def __init__(self, plugin: P, name: str) -> None:
        self.plugin = plugin
        self._calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        threading.Thread(target=self._serve, name=f"connector {name}", daemon=True).start()

    def call(self, method: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Calls run in order. Their errors are Rowtide's, and hold no secret."""
        future = Future[T]()
        self._calls.put((future, partial(copy_context().run, method, *arguments)))
        return asyncio.wrap_future(future)

    async def close(self) -> None:
        closing = self.call(self.plugin.close)
        closing.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._calls.put(None)
        await asyncio.wait([closing], timeout=_CLOSING_SECONDS)

    def _serve(self) -> None:
        while call := self._calls.get():
            future, work = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(self._own(error))

    def _own(self, error: Exception) -> Error:
        text = self.plugin.options.scrubbed(" ".join(str(error).split()))
        if isinstance(error, Outage):
            return Outage(text, error.retry_after)
        if isinstance(error, ConnectorError):
            return type(error)(text)
        if isinstance(error, Error):
            return (Outage if error.transient else ConnectorError)(text)
        kind = Outage if self.plugin.is_outage(error) else ConnectorError
        advice = self.plugin.advice(error)
        return kind(f"{advice} ({text})" if advice else f"{type(error).__name__}: {text}")


async def instance(engine: Engine, connector: Connector) -> Plugin:
    """Its options are checked, and their references are read."""
    plugin: type[Plugin] = await asyncio.to_thread(find, connector.kind, connector.role)
    own = {
        name: value
        for name, value in connector.options.items()
        if not (is_choice(name) if connector.role == "source" else name == "start")
    }
    others = (
        [each for name in own for each in choices_like(name)] if connector.role == "source" else ["start"]
    )
    options = plugin.Options.of(own, f"The {connector.kind} {connector.role} {connector.name}", others)
    return plugin(options, Context(engine, connector))


@asynccontextmanager
async def running(engine: Engine, connector: Connector) -> AsyncIterator[Running[Plugin]]:
    thread = Running(await instance(engine, connector), connector.name)
    try:
        yield thread
    finally:
        await thread.close()


@asynccontextmanager
async def running_source(engine: Engine, connector: Connector) -> AsyncIterator[Running[Source]]:
    async with running(engine, connector) as thread:
        yield cast(Running[Source], thread)


@asynccontextmanager
async def running_sink(engine: Engine, connector: Connector) -> AsyncIterator[Running[Sink]]:
    async with running(engine, connector) as thread:
        yield cast(Running[Sink], thread)
