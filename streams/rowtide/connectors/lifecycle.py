"""Creates, alters and drops connectors, in an order that can be cut off anywhere."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector, Reading
from rowtide.connectors.choice import is_choice
from rowtide.connectors.events import Shape
from rowtide.connectors.finding import find
from rowtide.connectors.loops import require_no_loop
from rowtide.connectors.protocol import Source
from rowtide.connectors.running import Running, instance, running, running_sink, running_source
from rowtide.connectors.sinking.selection import Selection
from rowtide.connectors.sourcing.bystanders import abandoned, require_unharmed
from rowtide.connectors.sourcing.tables import Layout, provide_table, require_distinct
from rowtide.engine import Engine
from rowtide.errors import ConnectorError, Error, NotFound, QueryError


async def create_source(engine: Engine, connector: Connector) -> list[str]:
    """Returns warnings."""
    entries = engine.catalog.connectors
    async with running_source(engine, connector) as source:
        shapes, layouts = await _discover(engine, connector, source)
        warnings = await source.call(lambda: list(source.plugin.warnings(shapes)))
        # The entry comes first, so that whatever a crash leaves in the other system can still be dropped.
        connector = await entries.begin(connector, None)
        try:
            await source.call(source.plugin.attach, shapes)
            await entries.finish(connector, **await _provide(engine, layouts))
        except Error:
            with suppress(Error):
                await drop(engine, connector, force=False)
            raise
    return warnings


async def _discover(
    engine: Engine, connector: Connector, source: Running[Source]
) -> tuple[Sequence[Shape], list[Layout]]:
    """Refuses whatever is wrong before anything has been made."""
    choice = source.plugin.context.choice
    shapes = [shape for shape in await source.call(source.plugin.discover) if choice.has_table(shape.name)]
    layouts = [Layout.of(shape, connector, source.plugin) for shape in shapes]
    choice.require_all_found()
    if not layouts:
        raise ConnectorError(f"The {connector} finds no tables.")
    require_distinct(layouts)
    for layout in layouts:
        await asyncio.to_thread(layout.check, engine)
        await require_unharmed(engine, connector, layout)
    existing = ((layout.outside, engine.catalog.find(layout.definition.name)) for layout in layouts)
    feeds = {outside: table.id for outside, table in existing if table}
    await require_no_loop(engine, connector._replace(feeds=feeds))
    return shapes, layouts


async def _provide(engine: Engine, layouts: Sequence[Layout]) -> dict[str, Any]:
    """Makes the tables, and returns what the source's entry says of them."""
    return {
        "feeds": {layout.outside: (await provide_table(engine, layout)).id for layout in layouts},
        "copied": {layout.outside: layout.copied for layout in layouts},
        "left_out": {layout.outside: layout.left_out for layout in layouts},
        "missing": [],
    }


async def create_sink(engine: Engine, connector: Connector, query: str) -> list[str]:
    """Returns warnings."""
    entries, start = engine.catalog.connectors, str(connector.options.get("start", "beginning")).lower()
    if start not in ("beginning", "now"):
        raise QueryError("Option start: write 'beginning' or 'now'.")
    selection = await asyncio.to_thread(Selection, engine, query, connector.database)
    table, topic = selection.table, selection.topic
    ends = await engine.log.ends(topic.partitions)
    starts = [ends[partition] for partition in topic.partitions] if start == "now" else None
    connector = connector._replace(
        reading=Reading(query, table.id, table.name, selection.named, topic, starts)
    )
    await instance(engine, connector)
    await require_no_loop(engine, connector)
    connector = await entries.begin(connector, table)
    try:
        async with running_sink(engine, connector) as sink:
            await sink.call(sink.plugin.open, selection.shape, None)
        await entries.finish(connector)
    except Error as error:
        await (entries.remove(connector) if error.transient else drop(engine, connector, force=True))
        raise
    return [_expiry_warning(table)] if await _has_expired(engine, selection) and not starts else []


async def _has_expired(engine: Engine, selection: Selection) -> bool:
    return selection.shape.is_history and any((await selection.beginning(engine)).values())


def _expiry_warning(table: Table) -> str:
    return f"Some tuples of {table.name} have expired from its log, so the sink will not have them."


async def alter(engine: Engine, before: Connector, action: str, given: Mapping[str, Any]) -> list[str]:
    """Returns warnings."""
    require_ready(before)
    destination = None
    if action == "PAUSE":
        changes: dict[str, Any] = {"paused": True}
    elif action == "RESUME":
        changes = {"paused": False, "is_inherited": False}
    else:
        plugin = await asyncio.to_thread(find, before.kind, before.role)
        for name in given.keys() & {"connector", "start", *plugin.fixed_options}:
            raise QueryError(f"The option {name} cannot change. Drop the {before.role} and create another.")
        after = before._replace(options=set_options({**before.options, **given}))
        changes = {"options": after.options}
        takes_other_tables = any(map(is_choice, given)) or after.is_standby > before.is_standby
        if after.role == "source" and "url" in given and not before.shares_with_original:
            destination = await _destination(engine, after, takes_other_tables)
        if action == "RESET" or (after.role == "source" and takes_other_tables):
            changes |= await _fresh_start(engine, after, is_asked=action == "RESET")
        else:
            await instance(engine, after)
            await require_no_loop(engine, after)
    await engine.catalog.connectors.update(before, **changes)
    await _fence(engine, before)
    warnings = await _leave(engine, before, *destination) if destination else []
    return [*warnings, *abandoned(engine.catalog, before, changes.get("feeds", before.feeds))]


async def _destination(
    engine: Engine, source: Connector, takes_other_tables: bool
) -> tuple[str | None, str] | None:
    """Where it leads, and how to clear up by hand. None if it keeps nothing in the other system."""
    async with running_source(engine, source) as thread:
        if not (by_hand := thread.plugin.clearing_by_hand()):
            return None
        # Leaving the old database cannot be undone, so a slip in the URL must not get that far.
        shapes = await thread.call(thread.plugin.discover)
        if not any(each.name in source.feeds or takes_other_tables for each in shapes):
            raise ConnectorError("The database at that url has none of the source's tables. Check the url.")
        return await thread.call(thread.plugin.locate, ""), by_hand


async def _leave(engine: Engine, before: Connector, destination: str | None, by_hand: str) -> list[str]:
    """A database that it no longer reads would keep changes for it for ever. Returns warnings."""
    try:
        async with running_source(engine, before) as old:
            if await old.call(old.plugin.locate, "") != destination:
                await old.call(old.plugin.detach)
    except Error as error:
        return [
            f"The {before} cannot clear up at its old url. If that is another database, it keeps changes "
            f"for ever, unless you {by_hand}. {error}"
        ]
    return []


async def promote(engine: Engine, standby: Connector) -> str:
    """Asks nothing of the primary, which may be dead. Returns what to do about it."""
    if not standby.is_standby:
        raise QueryError(f"The {standby} is no standby, so there is nothing to promote.")
    options = {name: value for name, value in standby.options.items() if name != "standby"}
    await engine.catalog.connectors.update(standby, options=options, paused=True)
    await _fence(engine, standby)
    return (
        "This site now takes writes, and the old primary does not know it: keep publishers away from there. "
        f"If it comes back, ALTER SOURCE {standby.name} RESUME fetches what it had not yet sent. "
        "Then make it a standby of this site."
    )


async def _fresh_start(engine: Engine, connector: Connector, *, is_asked: bool) -> dict[str, Any]:
    """What changes in its entry. Only what copies state can start again without repeating itself."""
    refusal = QueryError(f"The {connector} adds tuples up, so starting again would repeat them.")
    if connector.reading:
        selection = await asyncio.to_thread(Selection, engine, connector.reading.query, connector.database)
        if selection.shape.is_history:
            raise refusal
        return {"epoch": connector.epoch + 1}
    if connector.shares_with_original:
        raise QueryError(
            f"The {connector} was restored, and this would change what the original may still use. "
            f"Once that has stopped for good, write ALTER SOURCE {connector.name} RESUME first."
        )
    async with running_source(engine, connector) as source:
        if is_asked and not (source.plugin.is_database or source.plugin.can_reset):
            raise refusal
        shapes, layouts = await _discover(engine, connector, source)
        await source.call(source.plugin.attach, shapes)
        return {
            **await _provide(engine, layouts),
            "epoch": connector.epoch + (is_asked or source.plugin.is_database),
        }


async def drop(engine: Engine, connector: Connector, force: bool) -> list[str]:
    """Returns warnings."""
    # A CREATE that a DROP has overtaken must still take back what it has made since.
    with suppress(NotFound):
        await engine.catalog.connectors.update(connector, state="dropping")
    await _fence(engine, connector)
    try:
        if not connector.shares_with_original:
            async with running(engine, connector) as thread:
                await thread.call(thread.plugin.detach)
    except Error as error:
        if not force:
            raise ConnectorError(
                f"The {connector} has stopped, and cannot clear up after itself. "
                f"Drop it again later, or add FORCE and clear up by hand. {error}"
            ) from None
    await engine.catalog.connectors.remove(connector)
    warning = (
        f"The {connector} was not resumed after its restore, so anything that it had in the other system, "
        "such as a slot or triggers, is left for the original. If that has gone, clear up by hand."
    )
    return [warning] if connector.shares_with_original else []


async def _fence(engine: Engine, connector: Connector) -> None:
    """A task that takes its name back after this reads the new entry."""
    for name in connector.writers:
        async with engine.log.writer(name):
            pass


def require_ready(connector: Connector) -> None:
    if connector.state != "ready":
        raise QueryError(f"The {connector} is still {connector.state}. If that was cut off, drop it.")


def set_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """NULL puts an option back to its default. The catalog is JSON, so a decimal is kept as text."""
    given = ((name, value) for name, value in options.items() if value is not None)
    return {name: value if isinstance(value, int) else str(value) for name, value in given}
