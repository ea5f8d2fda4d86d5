"""Finds, creates, alters and drops databases and tables.

A table's entry goes from `creating` to `ready` to `dropping`, and users see only `ready`. The topics are
made and deleted while the entry holds the name, and whoever meets an unfinished entry finishes it.
"""

import asyncio
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from rowtide.catalog.adoptions import Adoptions
from rowtide.catalog.applications import ApplicationEntries
from rowtide.catalog.archives import ArchiveEntries
from rowtide.catalog.connectors import ConnectorEntries
from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.metrics import MetricEntries
from rowtide.catalog.placements import PlacementEntries
from rowtide.catalog.policies import PolicyEntries
from rowtide.catalog.producers import ProducerEntries
from rowtide.catalog.registry import Registry
from rowtide.catalog.subjects import Subjects
from rowtide.catalog.table import Adoption, Table, belongings_prefix, store_definition, table_key, topic_specs
from rowtide.catalog.views import Generation, Recipe, Views
from rowtide.errors import AlreadyExists, LogError, NotFound, QueryError, TableChanged
from rowtide.log import Log, Topic, TopicSpec
from rowtide.system.definitions import is_system_table
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableDefinition, TableName, TableOptions, check_name

DEFAULT_DATABASE = "main"
_LAST_ADOPTION = "last-adoption"


class Catalog:
    """Lookups answer from memory, as of the last `refresh`. Changes refresh by themselves."""

    def __init__(self, log: Log, journal: Journal) -> None:
        self.id = journal.id
        self.journal = journal
        self.registry = Registry(journal)
        self.subjects = Subjects(journal, self.registry)
        self.adoptions = Adoptions(log, journal, self.registry, self.subjects)
        self.views = Views(log, journal, self.registry)
        self.archives = ArchiveEntries(log, journal, self.find)
        self.connectors = ConnectorEntries(log, journal, self.find)
        self.metrics = MetricEntries(journal, self.find)
        self.producers = ProducerEntries(journal, self.find)
        self.policies = PolicyEntries(journal)
        self.placements = PlacementEntries(journal)
        self.applications = ApplicationEntries(journal, self.find)
        self._log = log
        self._tables: dict[str, tuple[int, Table]] = {}

    @classmethod
    async def open(cls, log: Log) -> Self:
        return cls(log, await Journal.open(log))

    async def refresh(self) -> None:
        await self.journal.refresh()

    def databases(self) -> list[str]:
        names = [DEFAULT_DATABASE, *(stored["name"] for _, stored in self.journal.items("database/"))]
        return sorted(names, key=str.lower)

    def database(self, name: str) -> str:
        """The name as it was spelt when created."""
        if name.lower() == DEFAULT_DATABASE:
            return DEFAULT_DATABASE
        if stored := self.journal.get(_database_key(name)):
            return str(stored["name"])
        raise NotFound(f"There is no database {name}.{suggestion(name, self.databases())}")

    def tables(self, database: str | None = None, *, foreign: bool = False) -> list[Table]:
        """Those that have a log, and with `foreign` the others too."""
        loaded = (self._load(key) for key, _ in self.journal.items("table/"))
        tables = (table for table in loaded if table and (foreign or not table.is_foreign))
        wanted = (table for table in tables if not database or table.name.database == database)
        return sorted(wanted, key=lambda table: table.name.topic)

    def find(self, name: TableName) -> Table | None:
        table = self._load(table_key(name))
        return table if table and table.name.topic == name.topic else None

    def table(self, name: TableName) -> Table:
        if table := self.find(name):
            return table
        database = self.database(name.database)
        nearby = suggestion(name.table, (table.name.table for table in self.tables(database, foreign=True)))
        elsewhere = (
            str(table.name)
            for table in self.tables(foreign=True)
            if table.name.table.lower() == name.table.lower()
        )
        raise NotFound(f"There is no table {name}.{nearby or suggestion(str(name), elsewhere)}")

    def current(self, table: Table) -> Table:
        """The same table, with any changes since."""
        now = self.find(table.name)
        if now is None or now.id != table.id:
            raise NotFound(f"Table {table.name} has been dropped.")
        return now

    def _load(self, key: str) -> Table | None:
        version, revisions = self.journal.version(key), self.journal.revisions(key)
        if not revisions or revisions[-1].value["state"] != "ready":
            return None
        if key not in self._tables or self._tables[key][0] != version:
            self._tables[key] = version, Table.from_revisions(revisions, self.registry)
        return self._tables[key][1]

    async def create_database(self, name: str) -> None:
        def create(draft: Draft) -> None:
            if name.lower() == DEFAULT_DATABASE or draft.get(_database_key(name)):
                raise AlreadyExists(f"Database {name} already exists.")
            draft.set(_database_key(name), {"name": name})

        check_name("database", name)
        await self.journal.change(create)

    async def drop_database(self, name: str, *, cascade: bool) -> None:
        def drop(draft: Draft) -> None:
            if tables := self.tables(self.database(name), foreign=True):
                raise QueryError(
                    f"Database {name} still has tables, such as {tables[0].name.table}. "
                    "Add CASCADE to drop them too."
                )
            if any(stored["database"].lower() == name.lower() for _, stored in self.journal.items("table/")):
                raise QueryError(f"A table in {name} is being created or dropped. Try again.")
            draft.set(_database_key(name), None)
            self.applications.forget(draft, name)

        if name.lower() == DEFAULT_DATABASE:
            raise QueryError(f"The database {DEFAULT_DATABASE} cannot be dropped.")
        await self.finish_interrupted()
        tables = {table.id: table.name for table in self.tables(self.database(name), foreign=True)}
        self.connectors.refuse_dropping(Draft(self.journal), tables)
        if cascade:
            await self.journal.change(lambda draft: self.applications.withdraw(draft, name))
        for table in self.tables(self.database(name), foreign=True) if cascade else ():
            # A view may have gone with a table that it read.
            if self.find(table.name):
                await self.drop_table(table.name, cascade=True)
        await self.journal.change(drop)

    async def create_view(
        self, definition: TableDefinition, recipe: Recipe, sources: Sequence[Table]
    ) -> Table:
        """Raises TableChanged unless the sources are still as the recipe was made for."""

        def add(draft: Draft, stored: Mapping[str, Any]) -> None:
            self._add_generation(draft, stored["id"], stored, recipe, sources)

        table = await self.create_table(definition, add)
        await self.views.finish_interrupted(table.id)
        return table

    async def replace_view(
        self, table: Table, definition: TableDefinition, recipe: Recipe, sources: Sequence[Table]
    ) -> None:
        """Add the generation that a worker will cut over to. It takes the place of any that is waiting."""

        def add(draft: Draft) -> None:
            self._require_unchanged(draft, table)
            self.views.require_unharmed(draft, table, definition)
            self.archives.refuse_breaking(draft, table, definition)
            self.connectors.refuse_breaking(draft, table, definition)
            stored = store_definition(definition, self.registry.include(draft, definition.schema.text))
            self._add_generation(draft, table.id, stored, recipe, sources)

        await self.journal.change(add)
        await self.views.finish_interrupted(table.id)

    async def set_view_options(self, table: Table, options: TableOptions) -> None:
        def write(draft: Draft) -> None:
            self._require_unchanged(draft, table)
            if self.views.watch(draft, table).next:
                raise QueryError(
                    f"{table.name} is being replaced, which sets its options. Try again once it has been."
                )
            self._define(draft, table, replace(table.definition, options=options))

        await self.journal.change(write)

    async def begin_cut_over(self, table: Table, generation: Generation) -> None:
        """Halt both generations and give the table its next columns, if this one is still to come."""

        def write(draft: Draft) -> None:
            view = self.views.watch(draft, self.current(table))
            if view.next and view.next.number == generation.number:
                self.views.begin_cut_over(draft, table)
                self._define(draft, view.table, self.views.definition(generation))

        await self.journal.change(write)

    def _add_generation(
        self, draft: Draft, view_id: str, stored: Mapping[str, Any], recipe: Recipe, sources: Sequence[Table]
    ) -> None:
        for source, reading in zip(sources, recipe.readings, strict=True):
            self._require_unchanged(draft, source)
            self.views.require_lasting(draft, source, reading)
        self.views.add(draft, view_id, stored, recipe)

    def _require_unchanged(self, draft: Draft, table: Table) -> None:
        draft.get(table_key(table.name))
        if self.find(table.name) is not table:
            raise TableChanged(f"{table.name} was changed meanwhile. Try again.")

    async def create_table(
        self, definition: TableDefinition, also: Callable[[Draft, Mapping[str, Any]], None] | None = None
    ) -> Table:
        """`also` drafts whatever must come into being with the table's entry."""
        key = table_key(definition.name)

        def claim(draft: Draft) -> None:
            name = TableName(self.database(definition.name.database), definition.name.table)
            _refuse_taken(name, draft.get(key))
            # Writing the database again makes a racing DROP DATABASE see this table.
            if database := draft.get(_database_key(name.database)):
                draft.set(_database_key(name.database), database)
            schema_id = self.registry.include(draft, definition.schema.text)
            stored = store_definition(replace(definition, name=name), schema_id)
            stored |= {"id": uuid.uuid4().hex, "state": "creating", "topics": {}}
            if adoption:
                self.adoptions.refuse_shared(adoption.topic.name)
                # Racing adoptions all write this, so the later one sees the earlier.
                draft.set(_LAST_ADOPTION, stored["id"])
                stored["adopted"] = adoption
            draft.set(key, stored)
            if also:
                also(draft, stored)

        definition.validate()
        if is_system_table(definition.name):
            raise QueryError(f"{definition.name} is Rowtide's own table. Choose another name.")
        await self.refresh()
        await self._finish(key)
        if not definition.is_foreign:
            await self._refuse_others_topics(definition)
        adoption = await self._adoption(definition)
        try:
            await self.journal.change(claim)
        except AlreadyExists:
            # The winner may be halfway, and a caller that is told that the table exists will use it.
            await self._finish(key)
            if self.find(definition.name):
                raise
            return await self.create_table(definition, also)
        await self._finish(key)
        return self.table(definition.name)

    async def _adoption(self, definition: TableDefinition) -> Adoption | None:
        if not definition.options.topic:
            return None
        topic = await self.adoptions.topic(definition.options.topic)
        if (count := topic.partition_count) != definition.options.partitions:
            raise QueryError(f"The topic {topic.name} has {count} partitions. Leave that option out.")
        starts = await self._log.starts(topic.partitions)
        return Adoption(topic, [starts[partition] for partition in topic.partitions])

    async def _refuse_others_topics(self, definition: TableDefinition) -> None:
        """Dropping the table would delete a topic that is someone else's."""
        name = definition.name
        for suffix in ("-latest", "-suspense") if definition.options.topic else ("", "-latest", "-suspense"):
            topic = name.topic + suffix
            if await self._log.find_topic(topic):
                await self.refresh()
                if not self.journal.get(table_key(name)) and await self._log.find_topic(topic):
                    raise QueryError(f"The topic {topic} exists and is not Rowtide's. Choose another name.")

    async def alter_table(self, name: TableName, alter: Callable[[TableDefinition], TableDefinition]) -> None:
        """`alter` runs on a thread, and again whenever another change gets in first."""

        def write(draft: Draft) -> None:
            if self.table(name) is not table:
                raise TableChanged
            self.redefine(draft, table, definition)

        await self.refresh()
        while True:
            table = self.table(name)
            definition = await asyncio.to_thread(alter, table.definition)
            with suppress(TableChanged):
                await self.journal.change(write)
                break
        # The change governs records from the next millisecond on: let the caller's next record be one.
        await asyncio.sleep(0.002)

    def redefine(self, draft: Draft, table: Table, definition: TableDefinition) -> None:
        """Draft a table's next definition. Even if that is the same, the draft now depends on the table."""
        if table.is_foreign:
            raise QueryError(
                f"{table.name} is a foreign table, and cannot be altered. "
                "Drop it and create it again, which loses no row."
            )
        if table.is_view and definition != table.definition:
            raise QueryError(f"{table.name} is a view. Change it with CREATE OR REPLACE MATERIALIZED VIEW.")
        self._define(draft, table, definition)

    def _define(self, draft: Draft, table: Table, definition: TableDefinition) -> None:
        before = draft.get(table_key(table.name))
        if definition != table.definition:
            self.applications.refuse_altering(table, definition)
            definition.validate_after([version.definition for version in table.versions])
            self.views.require_unharmed(draft, table, definition)
            self.archives.refuse_breaking(draft, table, definition)
            self.connectors.refuse_breaking(draft, table, definition)
            stored = store_definition(definition, self.registry.include(draft, definition.schema.text))
            draft.set(table_key(table.name), {**before, **stored})

    def refuse_writing(self, table: Table, *, but_for: str | None = None) -> None:
        """Raise if only an agent, other than the connector `but_for`, may write it."""
        self.applications.refuse_writing(table)
        self.connectors.refuse_writing(table, but_for=but_for)

    async def own_topic(self, table: Table, role: str, partitions: int, *, compacted: bool = False) -> Topic:
        """One more topic of the table's, which goes when that does. It is made if it is missing."""

        def adopt(draft: Draft) -> None:
            if role not in self.current(table).topics:
                stored = draft.get(key := table_key(table.name))
                draft.set(key, {**stored, "topics": {**stored["topics"], role: list(topic)}})

        await self.refresh()
        if role not in self.current(table).topics:
            name = f"_rowtide.{table.id}.{re.sub(r'[^A-Za-z0-9._-]', '-', role)}"
            [topic] = await self._log.create_topics([TopicSpec(name, partitions, compacted)])
            await self.journal.change(adopt)
        return self.current(table).topics[role]

    async def drop_table(self, name: TableName, *, cascade: bool = False) -> None:
        """With `cascade`, the views and metrics that are built on it go at the same moment."""
        doomed: dict[str, TableName] = {}

        def withdraw(draft: Draft) -> None:
            nonlocal doomed
            table = self.table(name)
            self.applications.refuse_dropping(draft, table.name)
            views = self.views.built_on(draft, table.id)
            if views and not cascade:
                raise QueryError(
                    f"The view {next(iter(views.values()))} reads {table.name}. "
                    "Drop it first, or add CASCADE to drop every view that is built on this."
                )
            if not cascade:
                self.archives.refuse_dropping(draft, table)
            doomed = {table.id: name, **views}
            self.connectors.refuse_dropping(draft, doomed)
            self.metrics.drop_readers(draft, doomed.values(), cascade=cascade)
            for each in doomed.values():
                stored = draft.get(table_key(each))
                if stored["state"] == "creating":
                    raise QueryError(f"The view {each} is being created on {table.name}. Try again.")
                draft.set(table_key(each), {**stored, "state": "dropping"})

        await self.refresh()
        await self._finish(table_key(name))
        if table := self.find(name):
            for view in self.views.built_on(Draft(self.journal), table.id).values():
                await self._finish(table_key(view))
        await self.journal.change(withdraw)
        for table_id, each in doomed.items():
            await self.views.finish_interrupted(table_id)
            await self._finish(table_key(each))
        await self.archives.finish_interrupted()

    async def finish_interrupted(self) -> None:
        """Complete every CREATE and DROP that stopped halfway."""
        await self.refresh()
        for key, _ in self.journal.items("table/"):
            await self._finish(key)
        await self.views.finish_interrupted()
        await self.archives.finish_interrupted()

    async def _finish(self, key: str) -> None:
        stored = self.journal.get(key)
        if stored and stored["state"] == "creating":
            specs = topic_specs(stored)
            try:
                topics = await self._log.create_topics(list(specs.values()))
            except LogError as error:
                if not error.transient:
                    made = {role: await self._log.find_topic(spec.name) for role, spec in specs.items()}
                    await self._advance(key, stored, _moved(stored, "dropping", made))
                    await self._finish(key)
                raise
            await self._advance(key, stored, _moved(stored, "ready", dict(zip(specs, topics, strict=True))))
            now = self.journal.get(key)
            if not now or now["id"] != stored["id"]:
                # Others finished and dropped the table meanwhile, so these topics were made again for no one.
                wanted = {spec.name for spec in topic_specs(now).values()} if now else set()
                await self._log.delete_topics([topic for topic in topics if topic.name not in wanted])
        elif stored and stored["state"] == "dropping":
            await self._log.delete_topics([Topic(*topic) for topic in stored["topics"].values()])
            await self.producers.forget(stored["id"])
            await self._advance(key, stored, None)

    async def _advance(self, key: str, before: Mapping[str, Any], after: Mapping[str, Any] | None) -> None:
        """Does nothing if another process has got there first."""

        def write(draft: Draft) -> None:
            if draft.get(key) == before:
                draft.set(key, after)
                for belonging, _ in () if after else self.journal.items(belongings_prefix(before["id"])):
                    draft.set(belonging, None)

        await self.journal.change(write)


def _refuse_taken(name: TableName, stored: Mapping[str, Any] | None) -> None:
    if stored:
        holder = TableName(stored["database"], stored["name"])
        if holder.topic == name.topic:
            raise AlreadyExists(f"Table {holder} already exists.")
        raise QueryError(f"Kafka cannot tell {name} from the table {holder}. Choose another name.")


def _moved(stored: Mapping[str, Any], state: str, topics: Mapping[str, Topic | None]) -> dict[str, Any]:
    existing = {role: list(topic) for role, topic in topics.items() if topic}
    return {**stored, "state": state, "topics": existing}


def _database_key(name: str) -> str:
    return f"database/{name.lower()}"
