"""Runs a sink."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from rowtide.catalog.connectors import Connector
from rowtide.connectors.loops import require_no_loop
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Sink
from rowtide.connectors.running import Running, running_sink
from rowtide.connectors.sinking.place import Place
from rowtide.connectors.sinking.selection import Selection
from rowtide.connectors.sinking.supply import Interrupted, Supply
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.log import Writer
from rowtide_agents.connectors.delivery import Delivery
from rowtide_agents.connectors.discreet import Discreet
from rowtide_agents.connectors.stepwise import Stepwise


async def run_sink(
    engine: Engine, connector: Connector, writer: Writer, report: Callable[[Status], None]
) -> None:
    """Until its entry in the catalog changes."""
    assert connector.reading
    while engine.catalog.connectors.is_in_force(connector):
        await require_no_loop(engine, connector)
        selection = await asyncio.to_thread(Selection, engine, connector.reading.query, connector.database)
        progress = await Progress.load(engine.log, connector)
        try:
            async with running_sink(engine, connector) as sink:
                supply = Supply(engine, connector, selection, stepwise=not sink.plugin.has_transactions)
                position = await sink.call(sink.plugin.open, selection.shape, progress.position)
                async with aclosing(supply.steps(Place.parse(position, connector))) as steps:
                    await _delivery(engine, connector, selection, sink, writer, progress).run(steps, report)
        except Interrupted:
            await supply.settle()


def _delivery(
    engine: Engine,
    connector: Connector,
    selection: Selection,
    sink: Running[Sink],
    writer: Writer,
    progress: Progress,
) -> Delivery:
    if not sink.plugin.has_transactions:
        return Stepwise(engine, connector, selection, sink, writer, progress)
    stores_deletes = selection.shape.key and (selection.shape.is_history or sink.plugin.stores_deletes)
    kind = Discreet if selection.filters and stores_deletes else Delivery
    return kind(engine, connector, selection, sink, writer)
