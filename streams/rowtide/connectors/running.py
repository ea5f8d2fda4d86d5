"""One instance of a connector, on a thread of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Generic, TypeVar, cast

from rowtide.catalog.connectors import Connector
from rowtide.concurrency.own_thread import OwnThread
from rowtide.connectors.choice import choices_like, is_choice
from rowtide.connectors.context import Context
from rowtide.connectors.finding import find
from rowtide.connectors.protocol import Driver, Plugin, Sink, Source
from rowtide.engine import Engine
from rowtide.errors import ConnectorError, Error, Outage

P = TypeVar("P", bound=Driver)

_CLOSING_SECONDS = 3


class Running(OwnThread, Generic[P]):
    """The errors of its calls hold no secret."""

    def __init__(self, plugin: P, name: str) -> None:
        self.plugin = plugin
        super().__init__(f"connector {name}", self._own)

    async def close(self) -> None:
        await asyncio.wait([self.end_with(self.plugin.close)], timeout=_CLOSING_SECONDS)

    def _own(self, error: BaseException) -> Error:
        text = self.plugin.options.scrubbed(" ".join(str(error).split()))
        if isinstance(error, Outage):
            return Outage(text, error.retry_after)
        if isinstance(error, ConnectorError):
            return type(error)(text)
        if isinstance(error, Error):
            return (Outage if error.transient else ConnectorError)(text)
        if not isinstance(error, Exception):
            return ConnectorError(f"{type(error).__name__}: {text}")
        kind = Outage if self.plugin.is_outage(error) else ConnectorError
        if advice := self.plugin.advice(error):
            # Further lines only quote the statement.
            cause = self.plugin.options.scrubbed(str(error)).partition("\n")[0]
            return kind(f"{advice} ({cause})")
        return kind(f"{type(error).__name__}: {text}")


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
