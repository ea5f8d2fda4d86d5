"""Sources and sinks as the catalog holds them. An entry goes from `creating` to `ready` to `dropping`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.table import Table, belongings_prefix, table_key
from rowtide.errors import AlreadyExists, NotFound, QueryError, SchemaError, TableChanged
from rowtide.formats import require_known_fields
from rowtide.log import Log, Topic, TopicSpec
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableDefinition, TableName

ORIGIN_PREFIX = "source:"
_LAST_CREATED = "last-connector"
"""Creating one writes this, so that a racing ALTER or DROP of its table sees it."""


class Reading(NamedTuple):
    """What a sink reads."""

    query: str
    table_id: str
    table_name: TableName
    columns: Sequence[str]
    """Those that the query names."""
    topic: Topic
    starts: Sequence[int] | None
    """Where it begins in each partition, unless that is with all that there is."""


class Connector(NamedTuple):
    id: str
    name: str
    role: Literal["source", "sink"]
    kind: str
    database: str
    options: Mapping[str, Any]
    """As they were given, so with no secret."""
    reading: Reading | None = None
    feeds: Mapping[str, str] = {}
    """The id of each table that a source fills, by its name in the other system."""
    copied: Mapping[str, Sequence[str]] = {}
    """By the same names, the columns that are a database's."""
    left_out: Mapping[str, Sequence[str]] = {}
    """By the same names, a database's columns that the options leave out, in its own words."""
    missing: Sequence[str] = ()
    """Those of its tables that the other system no longer has."""
    state: Literal["creating", "ready", "dropping"] = "creating"
    paused: bool = False
    epoch: int = 0
    """RESET raises it, and a position of an earlier one counts for nothing."""
    topics: Mapping[str, Topic] = {}
    is_inherited: bool = False
    """From a restore until RESUME, what it has in the other system may still be the original's."""

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        require_known_fields(f"The {stored['role']} {stored['name']}", stored, cls._fields)
        fields = dict(stored)
        if stored["reading"]:
            query, table_id, name, columns, topic, starts = stored["reading"]
            fields["reading"] = Reading(query, table_id, TableName(*name), columns, Topic(*topic), starts)
        fields["topics"] = {role: Topic(*topic) for role, topic in stored["topics"].items()}
        return cls(**fields)

    def __str__(self) -> str:
        return f"{self.role} {self.name}"

    def is_set_as(self, other: Self) -> bool:
        """Whether they differ only in what a source notes as it runs."""
        noted = {name: getattr(other, name) for name in ("feeds", "copied", "left_out", "missing")}
        return self._replace(**noted) == other

    @property
    def origin(self) -> str:
        return f"{ORIGIN_PREFIX}{self.name}"

    @property
    def agent_id(self) -> str:
        return f"rowtide.{self.id}.{self.role}"

    @property
    def writer(self) -> str:
        return f"{self.agent_id}.0"

    @property
    def mirror_writer(self) -> str:
        """What a mirror lands its tuples under."""
        return f"rowtide.{self.id}.mirror"

    @property
    def writers(self) -> list[str]:
        return [self.writer, self.mirror_writer] if self._is_pulled_mirror else [self.writer]

    @property
    def shares_with_original(self) -> bool:
        """A pull keeps nothing at the other site."""
        return self.is_inherited and not self._is_pulled_mirror

    @property
    def _is_pulled_mirror(self) -> bool:
        return (self.kind, self.role) == ("rowtide", "source")

    @property
    def is_standby(self) -> bool:
        return self.kind == "rowtide" and self.options.get("standby") is True

    @property
    def changelog(self) -> Topic:
        return self.topics["changelog"]

    @property
    def inputs(self) -> list[Topic]:
        """A sink's table, and the entries that come back to it from suspense."""
        return [self.reading.topic, self.topics["retries"]] if self.reading else []

    @property
    def topic_specs(self) -> dict[str, TopicSpec]:
        specs = {"changelog": TopicSpec(f"_rowtide.{self.id}.changelog", 1, compacted=True)}
        return specs | ({"retries": TopicSpec(f"_rowtide.{self.id}.retries", 1)} if self.reading else {})


class ConnectorEntries:
    def __init__(self, log: Log, journal: Journal, find_table: Callable[[TableName], Table | None]) -> None:
        self._log = log
        self._journal = journal
        self._find_table = find_table
        self._copiers: tuple[int, dict[str, Connector]] = -1, {}

    def all(self) -> list[Connector]:
        return [Connector.load(stored) for _, stored in sorted(self._journal.items("connector/"))]

    def find(self, name: str) -> Connector | None:
        stored = self._journal.get(_key(name))
        return Connector.load(stored) if stored else None

    def get(self, name: str, role: str | None = None) -> Connector:
        connector = self.find(name)
        if connector and role not in (None, connector.role):
            raise QueryError(f"{connector.name} is a {connector.role}, not a {role}.")
        if connector is None:
            nearby = suggestion(name, (each.name for each in self.all()))
            raise NotFound(f"There is no {role or 'source or sink'} {name}.{nearby}")
        return connector

    def is_in_force(self, connector: Connector) -> bool:
        """Whether a task that began with this entry may go on."""
        now = self.find(connector.name)
        return now is not None and now.is_set_as(connector)

    def sinks_of(self, table_id: str) -> list[Connector]:
        return [each for each in self.all() if each.reading and each.reading.table_id == table_id]

    def copies_a_database(self, table: Table) -> bool:
        return self._copier_of(table) is not None

    def refuse_publishing(self, table: Table) -> None:
        """The copy, and each replica of it, would quietly differ from its database."""
        if (source := self._copier_of(table)) and source.state == "ready" and not source.paused:
            raise QueryError(
                f"{table.name} is a copy that the {source} keeps. Write to its database, "
                f"or ALTER SOURCE {source.name} PAUSE to change the copy by hand."
            )

    def _copier_of(self, table: Table) -> Connector | None:
        """A database source that fills it, and one that is not paused if any is. Each publish asks."""
        if (position := self._journal.position) != self._copiers[0]:
            sources = sorted(self.all(), key=lambda each: not each.paused)
            feeds = ((each, *feed) for each in sources for feed in each.feeds.items())
            self._copiers = position, {id: each for each, outside, id in feeds if each.copied.get(outside)}
        return self._copiers[1].get(table.id)

    async def reserve(self, table: Table, standby: Connector) -> None:
        """From now until it is promoted or dropped, only the standby's mirror writes to the table."""
        if self._journal.get(key := _standby_key(table)) != standby.name:
            await self._journal.change(lambda draft: draft.set(key, standby.name))

    def refuse_writing(self, table: Table, *, but_for: str | None = None) -> None:
        if (standby := self._standby_of(table)) and standby.id != but_for:
            raise QueryError(
                f"{table.name} is a standby's copy. Write to the primary, "
                f"or take over from it with ALTER SOURCE {standby.name} PROMOTE."
            )

    def refuse_altering(self, table: Table, definition: TableDefinition) -> None:
        """A change of columns changes the rows. Options are for each site to set."""
        before, standby = table.definition, self._standby_of(table)
        if standby and not standby.paused and definition.schema.columns != before.schema.columns:
            raise QueryError(
                f"{table.name} is a standby's copy, and follows the primary's columns. "
                f"If it cannot, ALTER SOURCE {standby.name} PAUSE lets you change them here."
            )

    def _standby_of(self, table: Table) -> Connector | None:
        found = (name := self._journal.get(_standby_key(table))) and self.find(name)
        return found if found and found.is_standby and table.id in found.feeds.values() else None

    def refuse_breaking(self, draft: Draft, table: Table, definition: TableDefinition) -> None:
        draft.get(_LAST_CREATED)
        for sink in self.sinks_of(table.id):
            assert sink.reading
            for name in set(sink.reading.columns) - set(definition.schema.names):
                raise SchemaError(f"The {sink} uses {name}, so that column cannot be dropped or renamed.")
            if definition.options.latest_retention != table.definition.options.latest_retention:
                raise SchemaError(f"The {sink} reads {table.name}, so its latest_retention cannot change.")
        kept = {name.lower() for name in definition.schema.names}
        for source in self.all():
            for outside in (outside for outside, table_id in source.feeds.items() if table_id == table.id):
                for name in (name for name in source.copied.get(outside, ()) if name.lower() not in kept):
                    raise SchemaError(
                        f"The {source} fills {name}, so that column cannot be dropped or renamed. "
                        f'Put it in the option "{outside}".exclude first.'
                    )

    def refuse_dropping(self, draft: Draft, tables: Mapping[str, TableName]) -> None:
        """CASCADE does not reach them, since each has something of its own in another system."""
        draft.get(_LAST_CREATED)
        for each in self.all():
            used = [each.reading.table_id] if each.reading else each.feeds.values()
            for name in filter(None, map(tables.get, used)):
                raise QueryError(
                    f"The {each} {'reads' if each.reading else 'fills'} {name}. "
                    f"Write DROP {each.role.upper()} {each.name} first."
                )

    async def begin(self, connector: Connector, table: Table | None) -> Connector:
        """Take the name and make the topics. `table` is what a sink was planned on."""

        def claim(draft: Draft) -> None:
            if taken := draft.get(_key(connector.name)):
                raise AlreadyExists(f"The {Connector.load(taken)} already exists.")
            if table:
                draft.get(table_key(table.name))
                if self._find_table(table.name) is not table:
                    raise TableChanged(f"{table.name} changed while the sink was being created. Try again.")
            draft.set(_key(connector.name), connector._asdict())
            draft.set(_LAST_CREATED, connector.id)

        await self._journal.change(claim)
        specs = connector.topic_specs
        topics = await self._log.create_topics(list(specs.values()))
        return await self.update(connector, topics=dict(zip(specs, topics, strict=True)))

    async def update(self, connector: Connector, **changes: Any) -> Connector:
        def write(draft: Draft) -> None:
            draft.set(_key(connector.name), self._watched(draft, connector)._replace(**changes)._asdict())

        await self._journal.change(write)
        return self.get(connector.name)

    async def finish(self, connector: Connector, **changes: Any) -> None:
        """The end of CREATE, unless a DROP has overtaken it."""

        def write(draft: Draft) -> None:
            if (now := self._watched(draft, connector)).state != "creating":
                raise NotFound(f"The {connector} has been dropped.")
            draft.set(_key(connector.name), now._replace(state="ready", **changes)._asdict())

        await self._journal.change(write)

    async def add_feed(
        self,
        connector: Connector,
        outside: str,
        table: Table,
        copied: Sequence[str] = (),
        left_out: Sequence[str] = (),
    ) -> None:
        def added(now: Connector) -> Connector:
            return now._replace(
                feeds={**now.feeds, outside: table.id},
                copied={**now.copied, outside: list(copied)},
                left_out={**now.left_out, outside: list(left_out)},
            )

        def write(draft: Draft) -> None:
            draft.set(_key(connector.name), added(self._watched(draft, connector))._asdict())
            draft.set(_LAST_CREATED, connector.id)

        if not (known := self.find(connector.name)) or added(known) != known:
            await self._journal.change(write)

    async def remove(self, connector: Connector) -> None:
        def write(draft: Draft) -> None:
            if (draft.get(_key(connector.name)) or {}).get("id") == connector.id:
                draft.set(_key(connector.name), None)

        found = [await self._log.find_topic(spec.name) for spec in connector.topic_specs.values()]
        await self._log.delete_topics([topic for topic in found if topic])
        await self._journal.change(write)

    def _watched(self, draft: Draft, connector: Connector) -> Connector:
        stored = draft.get(_key(connector.name))
        if not stored or stored["id"] != connector.id:
            raise NotFound(f"The {connector} has been dropped.")
        return Connector.load(stored)


def _standby_key(table: Table) -> str:
    return f"{belongings_prefix(table.id)}standby"


def _key(name: str) -> str:
    return f"connector/{name.lower()}"
