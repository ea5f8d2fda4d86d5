"""Archives as the catalog holds them. An entry goes from `creating` to `ready` to `dropping`."""

import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.table import Table, table_key
from rowtide.clock import micros
from rowtide.errors import AlreadyExists, NotFound, QueryError, SchemaError, TableChanged
from rowtide.formats import load_model, require_known_fields
from rowtide.log import Log, Topic, TopicSpec
from rowtide.references import REFERENCE
from rowtide_schemas.compatibility import sources_of
from rowtide_schemas.errors import suggestion
from rowtide_schemas.options import options_of
from rowtide_schemas.table import Duration, TableDefinition, TableName

PLACE = r"/[^\0]*|s3://[A-Za-z0-9][\w.-]*(/[^\0?#*\[\]@]*)?"
_LAST_CREATED = "last-archive"
"""Creating one writes this, so that a racing ALTER or DROP of its table sees it."""


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 1000 or not re.fullmatch(pattern, text):
            raise ValueError(f"write {advice}. The catalog keeps no secret")
        return text

    return AfterValidator(check)


_Secret = Annotated[str, _matching(REFERENCE, "env:NAME or file:/PATH")]


class ArchiveOptions(BaseModel, frozen=True, extra="forbid"):
    url: Annotated[
        str,
        _matching(f"{PLACE}|{REFERENCE}", "an absolute path, s3://bucket/prefix, env:NAME or file:/PATH"),
    ]
    flush_every: Annotated[Duration, Field(gt=timedelta(), le=timedelta(hours=1))] = timedelta(minutes=1)
    merge: bool = True
    endpoint: (
        Annotated[
            str, _matching(rf"https?://[^\s@?#]+|{REFERENCE}", "an http(s) URL, env:NAME or file:/PATH")
        ]
        | None
    ) = None
    region: Annotated[str, _matching(r"[\w-]+", "a region's name")] | None = None
    access_key: _Secret | None = None
    secret_key: _Secret | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        options = options_of("Archives", cls, given, QueryError)
        if bool(options.access_key) != bool(options.secret_key):
            raise QueryError("Give both access_key and secret_key, or neither.")
        return options


class Archive(NamedTuple):
    id: str
    name: str
    table_id: str
    table_name: TableName
    options: ArchiveOptions
    where: str | None
    where_columns: Sequence[str]
    created_at: int = 0
    starts: Sequence[int] = ()
    """Where it begins in each partition: what had expired before it was created is not in it."""
    complete_from: int = 0
    """It has every tuple that arrived since this time, in microseconds."""
    topic: Topic | None = None
    folder_id: str | None = None
    """A restored archive has a folder apart from the original's."""

    @classmethod
    def new(
        cls, name: str, table: Table, options: ArchiveOptions, where: str | None, columns: Sequence[str]
    ) -> Self:
        return cls(uuid.uuid4().hex, name, table.id, table.name, options, where, columns)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        what, fields = f"The archive {stored['name']}", dict(stored)
        del fields["state"]
        require_known_fields(what, fields, cls._fields)
        fields["table_name"] = TableName(*stored["table_name"])
        fields["options"] = load_model(what, ArchiveOptions, stored["options"])
        fields["topic"] = stored["topic"] and Topic(*stored["topic"])
        return cls(**fields)

    def stored(self, state: str) -> dict[str, Any]:
        return {**self._asdict(), "options": self.options.model_dump(exclude_none=True), "state": state}

    @property
    def changelog(self) -> Topic:
        """Its agent's state, which is the list of the files that count."""
        assert self.topic
        return self.topic

    @property
    def agent_id(self) -> str:
        return f"rowtide.{self.id}.archive"

    @property
    def folder_name(self) -> str:
        """One created again under the same name does not mix its files with the first's."""
        return f"{self.name.lower()}-{(self.folder_id or self.id)[:8]}"


class ArchiveEntries:
    def __init__(self, log: Log, journal: Journal, find_table: Callable[[TableName], Table | None]) -> None:
        self._log = log
        self._journal = journal
        self._find_table = find_table

    def all(self, *, state: str = "ready") -> list[Archive]:
        """Oldest first."""
        found = (Archive.load(each) for _, each in self._journal.items("archive/") if each["state"] == state)
        return sorted(filter(self._table, found), key=lambda archive: (archive.created_at, archive.id))

    def of(self, table: Table, *, state: str = "ready") -> list[Archive]:
        return [archive for archive in self.all(state=state) if archive.table_id == table.id]

    def whole(self, table: Table) -> Archive | None:
        """Of those with no predicate, the one that reaches furthest back."""
        return next((archive for archive in self.of(table) if archive.where is None), None)

    def find(self, name: str) -> Archive | None:
        return next((archive for archive in self.all() if archive.name.lower() == name.lower()), None)

    def get(self, name: str) -> Archive:
        if archive := self.find(name):
            return archive
        raise NotFound(f"There is no archive {name}.{suggestion(name, (each.name for each in self.all()))}")

    def refuse_breaking(self, draft: Draft, table: Table, definition: TableDefinition) -> None:
        """A predicate must go on meaning what it did."""
        old, new = table.definition.schema, definition.schema
        unchanged = {
            column.name
            for column, source in zip(new.columns, sources_of(new.record, old.record), strict=True)
            if source is not None
            and (column.name, column.sql_type) == (old.columns[source].name, old.columns[source].sql_type)
        }
        for archive in self._watched(draft, table):
            for name in archive.where_columns:
                if name not in unchanged:
                    raise SchemaError(
                        f"The archive {archive.name} chooses tuples by {name}, "
                        "so that column cannot be dropped, renamed or retyped."
                    )

    def refuse_dropping(self, draft: Draft, table: Table) -> None:
        for archive in self._watched(draft, table):
            raise QueryError(
                f"The archive {archive.name} reads {table.name}. "
                "Add CASCADE to drop it too, keeping its files."
            )

    def _watched(self, draft: Draft, table: Table) -> list[Archive]:
        draft.get(_LAST_CREATED)
        return [*self.of(table), *self.of(table, state="creating")]

    async def create(self, archive: Archive, table: Table) -> None:
        key = _key(archive.name)

        def claim(draft: Draft) -> None:
            if draft.get(key):
                raise AlreadyExists(f"Archive {archive.name} already exists.")
            draft.get(table_key(table.name))
            if self._find_table(table.name) is not table:
                raise TableChanged(f"{table.name} changed while the archive was being created. Try again.")
            draft.set(key, archive.stored("creating"))
            draft.set(_LAST_CREATED, archive.id)

        try:
            await self._journal.change(claim)
        finally:
            await self._finish(key)

    async def update(self, archive: Archive, **changes: Any) -> None:
        key = _key(archive.name)

        def write(draft: Draft) -> None:
            stored = draft.get(key)
            if not stored or stored["state"] != "ready" or Archive.load(stored) != archive:
                raise QueryError(f"The archive {archive.name} was changed meanwhile. Try again.")
            draft.set(key, archive._replace(**changes).stored("ready"))

        await self._journal.change(write)

    def current(self, archive: Archive) -> Archive:
        """With the options that it has now, unless it has been dropped."""
        stored = self._journal.get(_key(archive.name))
        return Archive.load(stored) if stored and stored["id"] == archive.id else archive

    async def drop(self, archive: Archive) -> None:
        key = _key(archive.name)

        def withdraw(draft: Draft) -> None:
            if (stored := draft.get(key)) and stored["id"] == archive.id:
                draft.set(key, {**stored, "state": "dropping"})

        await self._journal.change(withdraw)
        await self._finish(key)

    async def finish_interrupted(self) -> None:
        """Also drops those whose table has gone."""
        for key, _ in self._journal.items("archive/"):
            await self._finish(key)

    async def _finish(self, key: str) -> None:
        if not (stored := self._journal.get(key)):
            return
        archive = Archive.load(stored)
        table, topic_name = self._table(archive), f"_rowtide.{archive.id}.changelog"
        if not table or stored["state"] == "dropping":
            await self._delete_topic(topic_name)
            await self._advance(key, stored, None)
        elif stored["state"] == "creating":
            archive = await self._placed(archive, table, self._journal.revisions(key)[0].time)
            spec = TopicSpec(topic_name, table.tuples.partition_count, compacted=True)
            [topic] = await self._log.create_topics([spec])
            await self._advance(key, stored, archive._replace(topic=topic).stored("ready"))
            if (self._journal.get(key) or {}).get("id") != archive.id:
                # Others finished and dropped it meanwhile, so the topic was made again for no one.
                await self._delete_topic(topic_name)

    async def _placed(self, archive: Archive, table: Table, created_at: int) -> Archive:
        """A worker that has not heard of the archive read its clock earlier, so it trims no further."""
        retention = table.definition.options.history_retention
        expired = max(0, created_at - micros(retention) // 1000) if retention else None
        found = await self._log.starts(table.tuples.partitions, since=expired)
        starts = [found[partition] for partition in table.tuples.partitions]
        complete_from = max(table.expired_before_last_change, (expired or 0) * 1000) if any(starts) else 0
        return archive._replace(created_at=created_at, starts=starts, complete_from=complete_from)

    async def _delete_topic(self, name: str) -> None:
        if topic := await self._log.find_topic(name):
            await self._log.delete_topics([topic])

    async def _advance(self, key: str, before: Mapping[str, Any], after: Mapping[str, Any] | None) -> None:
        """Does nothing if another process has got there first."""

        def write(draft: Draft) -> None:
            if draft.get(key) == before:
                draft.set(key, after)

        await self._journal.change(write)

    def _table(self, archive: Archive) -> Table | None:
        table = self._find_table(archive.table_name)
        return table if table and table.id == archive.table_id else None


def _key(name: str) -> str:
    return f"archive/{name.lower()}"
