"""Runs a source: its thread reads ahead by one event, while the last is encoded and those before commit."""

import asyncio
from collections.abc import Callable

from rowtide.catalog.connectors import Connector
from rowtide.concurrency.tasks import cancel_all
from rowtide.connectors.events import Commit
from rowtide.connectors.progress import Progress
from rowtide.connectors.running import running_source
from rowtide.connectors.sourcing.landing import Landing
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import ConnectorError
from rowtide.log import Writer


async def run_source(
    engine: Engine, connector: Connector, writer: Writer, report: Callable[[Status], None]
) -> None:
    """Until its entry in the catalog changes."""
    status: Status = "starting"
    progress = await Progress.load(engine.log, connector)
    async with (
        running_source(engine, connector) as source,
        Landing(engine, connector, source.plugin, writer, progress, lambda: report(status)).open() as landing,
    ):
        events = await source.call(source.plugin.read, progress.position)
        upcoming = source.call(next, events, None)
        try:
            while engine.catalog.connectors.is_in_force(connector):
                awaited = [upcoming, *filter(None, [landing.committing])]
                await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
                if not upcoming.done():
                    await landing.advance()
                    continue
                if upcoming.exception() or (event := upcoming.result()) is None:
                    # Whatever came whole before the failure need not wait for it to be mended.
                    await landing.flush()
                    raise upcoming.exception() or ConnectorError("The connector's read() has ended.")
                upcoming = source.call(next, events, None)
                await landing.take(event)
                if status == "starting" and isinstance(event, Commit) and event.caught_up:
                    await landing.flush()
                    report(status := "running")
        finally:
            await cancel_all([upcoming])
