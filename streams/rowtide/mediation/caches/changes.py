"""A table that a CREATE SOURCE fills from a producer's own, and how far behind it is."""

import asyncio
import json
from contextlib import suppress
from typing import NamedTuple

from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.choice import Choice
from rowtide.connectors.naming import own_column_name
from rowtide.connectors.running import running_source
from rowtide.connectors.status import PATIENCE_SECONDS, state_of
from rowtide.errors import Error
from rowtide.mediation.caches.ages import Stamp
from rowtide.mediation.caches.charge import Charge
from rowtide.mediation.caches.pursuit import Pursuit, Vigil
from rowtide.mediation.offers import Unsuitable
from rowtide.sql.conditions import columns_named
from rowtide.sql.dialect import parse_one, table_name
from rowtide_schemas.datatypes import Kind
from rowtide_schemas.schema import Column


class Feed(NamedTuple):
    table: Table
    source: Connector
    outside: str
    """The table's name in its database."""

    @property
    def identity(self) -> str:
        """What was known of the source counts for nothing once this changes."""
        return f"{self.table.id} {self.source.id} {self.source.epoch} "


class ChangeTable:
    """A refusal may be shown to anyone, so it names neither the table nor its source."""

    def __init__(self, charge: Charge) -> None:
        self._charge = charge
        self._engine = charge.mediator.engine
        self._pursuit = Pursuit()
        self._pursued: str | None = None
        self._verdicts: dict[str, bool] = {}
        schema, entries = charge.table.definition.schema, (charge.cache.entry, charge.producer.entry)
        judged = (columns_named(parse_one(each.where).tree, schema) for each in entries if each.where)
        self._used = set(charge.cache.entry.columns).union(*judged)

    def feed(self) -> Feed:
        charge, catalog = self._charge, self._engine.catalog
        if not (table := catalog.find(table_name(str(charge.options.changes), charge.table.name.database))):
            raise Unsuitable("takes its changes from a table that does not exist")
        feeds = [
            Feed(table, source, outside)
            for source in catalog.connectors.all()
            for outside, table_id in source.feeds.items()
            if table_id == table.id
        ]
        if len(feeds) != 1 or not feeds[0].source.copied.get(feeds[0].outside):
            raise Unsuitable("takes its changes from a table that no one source fills from a database")
        if feeds[0].outside in feeds[0].source.missing:
            raise Unsuitable("takes its changes from a table that its database no longer has")
        if Choice(feeds[0].source.options).where(feeds[0].outside):
            raise Unsuitable("takes its changes from a source that leaves some rows out")
        if table.definition.options.latest_retention:
            raise Unsuitable("takes its changes from a table whose rows expire")
        self.columns(feeds[0])
        return feeds[0]

    def columns(self, feed: Feed) -> dict[str, str]:
        """The change table's name for each column that the cache holds, or judges rows by."""
        charge, found = self._charge, {}
        copied = {name.lower() for name in feed.source.copied[feed.outside]}
        for name, theirs in charge.producer.entry.columns.items():
            if name not in self._used:
                continue
            own = feed.table.definition.schema.find(own_column_name(theirs))
            if not own or own.name.lower() not in copied:
                raise Unsuitable("takes its changes from a source that leaves out a column that it needs")
            is_usable = own.sql_type == "VARCHAR" or is_alike(own, charge.table.definition.column(name))
            if charge.options.keep == "replication" and not is_usable:
                raise Unsuitable("takes its changes from a table that gives a column another type")
            found[name] = own.name
        return found

    async def version(self, feed: Feed) -> str:
        """A row that does not fit the table changes only its suspense."""
        partitions = [*feed.table.tuples.partitions, *feed.table.suspense.partitions]
        ends = await self._engine.log.ends(partitions)
        return feed.identity + json.dumps([ends[each] for each in partitions])

    async def look(self, now: Stamp) -> tuple[str, Stamp | None]:
        feed, at = self.feed(), None
        heard = await self._engine.heartbeats.of(feed.source.agent_id)
        vigil = await Vigil.begin(self._engine.log, feed.source)
        is_following = state_of(feed.source, heard.get(0)) == "running" and vigil.progress.is_whole
        if not is_following or self._pursued != feed.identity:
            self._pursuit, self._pursued = Pursuit(), feed.identity
        if is_following and await self.is_of_the_producer(feed):
            with suppress(Error, TimeoutError):
                async with (
                    asyncio.timeout(PATIENCE_SECONDS),
                    running_source(self._engine, feed.source) as source,
                ):
                    at = await source.call(
                        self._pursuit.caught_up_to, source.plugin, vigil.progress.position, now
                    )
        version = await self.version(feed)
        return version, at if at and await vigil.has_stayed_whole() else None

    async def is_of_the_producer(self, feed: Feed) -> bool:
        """Whether both have one table, however their URLs are spelt. False if that cannot be told now."""
        if feed.identity not in self._verdicts:
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    self._verdicts[feed.identity] = await self._compare(feed)
        if self._verdicts.get(feed.identity) is False:
            raise Unsuitable("takes its changes from another table than its producer's")
        return feed.identity in self._verdicts

    async def _compare(self, feed: Feed) -> bool:
        entry = self._charge.producer.entry
        if entry.connector != feed.source.kind or "url" not in entry.options:
            return False
        name = ".".join(str(entry.options[each]) for each in ("schema", "table") if each in entry.options)
        twin = feed.source._replace(options={**feed.source.options, "url": entry.options["url"]})
        places = set()
        for source, table in ((feed.source, feed.outside), (twin, name.removeprefix("public."))):
            async with running_source(self._engine, source) as running:
                places.add(str(await running.call(running.plugin.locate, table)).lower())
        return len(places) == 1


def is_alike(one: Column, other: Column) -> bool:
    """Whether a value of either is the same value in the other."""
    return one.sql_type == other.sql_type or one.field.type.kind is other.field.type.kind is Kind.INTEGER
