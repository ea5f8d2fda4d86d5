"""Applications: each is a database, with one agent that alone writes some of its tables."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.table import Table
from rowtide.errors import AlreadyExists, QueryError
from rowtide.log import Topic
from rowtide_schemas.table import TableDefinition, TableName

CHANGELOG, PROMPTS = "application-changelog", "application-prompts"
"""Roles among the topics of its first output. Each record of the second asks for one more step."""


def duty_role(duty: str) -> str:
    return f"application-duty-{duty}"


class Seat(NamedTuple):
    agent_id: str
    agent_name: str
    changelog: Topic
    """It stays empty. The workers' group gives out agents by their changelogs."""


class Installed(NamedTuple):
    id: str
    name: str
    format: int
    streams: Mapping[str, Table]
    references: Mapping[str, Table]
    outputs: Mapping[str, Table]
    answers: Mapping[str, str]
    """The outputs that answer one stream, and so need not wait for the others."""
    duties: Sequence[str]
    url: str | None
    """Of its own database, or a reference to that."""
    file: str | None
    """Or else that is a file in the log's home folder."""

    @property
    def has_database(self) -> bool:
        return bool(self.url or self.file)

    def duty(self, name: str) -> Seat:
        return Seat(f"{self.agent_id}.{name}", f"{name}({self.name})", self.home.topics[duty_role(name)])

    @property
    def agent_id(self) -> str:
        return f"rowtide.{self.id}.application"

    @property
    def agent_name(self) -> str:
        return f"application({self.name})"

    @property
    def home(self) -> Table:
        return next(iter(self.outputs.values()))

    @property
    def changelog(self) -> Topic:
        return self.home.topics[CHANGELOG]

    @property
    def prompts(self) -> Topic:
        return self.home.topics[PROMPTS]

    @property
    def inputs(self) -> list[Topic]:
        read = (*self.streams.values(), *self.references.values())
        suspended = (table.suspense for table in self.streams.values())
        return [*(table.tuples for table in read), *suspended, self.prompts]

    def inputs_behind(self, output: str | None) -> list[Topic]:
        if output and output in self.answers:
            return [self.streams[self.answers[output]].tuples]
        # The agent writes to suspense itself, and no output waits for it to read that back.
        suspended = [table.suspense for table in self.streams.values()] if output else []
        return [topic for topic in self.inputs if topic not in suspended]


class ApplicationEntries:
    def __init__(self, journal: Journal, find: Callable[[TableName], Table | None]) -> None:
        self._journal = journal
        self._find = find

    def all(self) -> list[Installed]:
        return list(filter(None, (self._load(stored) for _, stored in self._journal.items("application/"))))

    def find(self, name: str) -> Installed | None:
        return self._load(self._journal.get(_key(name)))

    def writer_of(self, table: Table) -> Installed | None:
        return self._having("outputs", table)

    def reader_of(self, table: Table) -> Installed | None:
        """The one that is given each of its tuples."""
        return self._having("streams", table)

    def _having(self, part: str, table: Table) -> Installed | None:
        stored = self._journal.get(_key(table.name.database))
        return self._load(stored) if stored and table.name.table in stored[part] else None

    def _load(self, stored: Mapping[str, Any] | None) -> Installed | None:
        if not stored or stored["state"] != "ready":
            return None
        streams, references, outputs = (
            {name: table for name in stored[part] if (table := self._find(TableName(stored["name"], name)))}
            for part in ("streams", "references", "outputs")
        )
        own = (stored[part] for part in ("answers", "duties", "url", "file"))
        return Installed(stored["id"], stored["name"], stored["format"], streams, references, outputs, *own)

    def entry(self, name: str) -> Mapping[str, Any]:
        """As it is stored, in any state."""
        return self._journal.get(_key(name)) or {}

    def claim(self, draft: Draft, name: str, parts: Mapping[str, Any], tables: Sequence[Table]) -> None:
        """`tables` are those in its database. One that was begun and cut off is gone on with."""
        stored = draft.get(_key(name)) or {}
        state = stored.get("state")
        if state == "ready":
            raise AlreadyExists(f"The application {name} already exists.")
        if state == "dropping":
            raise QueryError(f"{name} is half dropped. Finish with DROP DATABASE {name} CASCADE.")
        if state is None and tables:
            raise QueryError(f"The application needs the database {name}, which has {tables[0].name}.")
        if state is None:
            draft.set(_key(name), {**parts, "id": uuid.uuid4().hex, "name": name, "state": "creating"})
        elif stored["url"] != parts["url"]:
            draft.set(_key(name), {**stored, **parts})

    def complete(self, draft: Draft, claimed: Mapping[str, Any]) -> None:
        stored = draft.get(key := _key(claimed["name"]))
        if stored and stored["state"] == "creating" and stored["id"] == claimed["id"]:
            draft.set(key, {**claimed, "state": "ready"})

    def move(self, draft: Draft, name: str, place: Mapping[str, Any]) -> None:
        draft.set(_key(name), {**draft.get(_key(name)), **place})

    def withdraw(self, draft: Draft, name: str) -> None:
        """Its agent stops, and its tables may be dropped."""
        if stored := draft.get(_key(name)):
            draft.set(_key(name), {**stored, "state": "dropping"})

    def forget(self, draft: Draft, name: str) -> None:
        if draft.get(_key(name)):
            draft.set(_key(name), None)

    def refuse_writing(self, table: Table) -> None:
        if self.writer_of(table):
            raise QueryError(f"Only the {table.name.database} agent writes {table.name}.")

    def refuse_dropping(self, draft: Draft, name: TableName) -> None:
        if self._is_part(draft.get(_key(name.database)), name):
            raise QueryError(
                f"{name} is part of an application. DROP DATABASE {name.database} CASCADE removes it all."
            )

    def refuse_altering(self, table: Table, definition: TableDefinition) -> None:
        """Inputs may gain columns and checks. The copy of a database may lose its history."""
        if application := self.writer_of(table):
            now = table.definition
            retained = now.options.model_copy(
                update={"history_retention": definition.options.history_retention}
            )
            if application.has_database and definition == replace(now, options=retained):
                return
            only = ", but for its history_retention" * application.has_database
            raise QueryError(f"An agent keeps {table.name}, which cannot be altered{only}.")
        if self._is_part(self._journal.get(_key(table.name.database)), table.name):
            kept = {(each.name, each.sql_type, each.nullable) for each in definition.schema.columns}
            first = table.versions[0].definition
            for own in first.schema.columns:
                if (own.name, own.sql_type, own.nullable) not in kept:
                    raise QueryError(f"An agent needs the column {own.name} of {table.name} as it is.")
            for check in first.checks:
                if check not in definition.checks:
                    raise QueryError(f"An agent needs the constraint {check.name} of {table.name}.")
            if definition.options.latest_retention:
                raise QueryError(f"An agent goes by every row of {table.name}, so none can expire.")

    def _is_part(self, stored: Mapping[str, Any] | None, name: TableName) -> bool:
        if not stored or stored["state"] == "dropping":
            return False
        return name.table in (*stored["streams"], *stored["references"], *stored["outputs"])


def _key(name: str) -> str:
    return f"application/{name.lower()}"
