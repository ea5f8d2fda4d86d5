"""Makes, measures and drops the copies that a policy owns. Each is known by its id, and never by its name."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlglot import exp

from rowtide.access.grants import every_grant, identity
from rowtide.archives.folder import Folder
from rowtide.backend import Options
from rowtide.catalog import Catalog, Table
from rowtide.catalog.archives import Archive, ArchiveOptions
from rowtide.catalog.journal import Draft
from rowtide.catalog.placements import Placement, Subject
from rowtide.catalog.producers import Producer
from rowtide.errors import NotFound, QueryError
from rowtide.sql.dialect import parse, table_name
from rowtide.sql.foreign_syntax import ProducerStatement
from rowtide.statements import foreign
from rowtide.statements.definitions import Definer
from rowtide_schemas.table import TableDefinition

if TYPE_CHECKING:
    from rowtide.session import Session


class Copy(ABC):
    """Its lookups are as of the catalog's last refresh."""

    def __init__(self, trusted: "Session", placement: Placement) -> None:
        self._session = trusted
        self._catalog = trusted.engine.catalog
        self._placement = placement
        self._table_name = table_name(placement.subject.table, "")

    @property
    @abstractmethod
    def id(self) -> str | None:
        """None unless it exists, and is still the one that the policy made."""

    @abstractmethod
    async def make(self) -> None: ...

    @abstractmethod
    async def size(self) -> int | None:
        """In bytes, unless that is not known yet."""

    async def hindrance(self) -> str | None:
        """Why it must not be dropped."""
        return None

    @abstractmethod
    async def drop(self) -> None: ...

    def _require_lasting_tables(self) -> None:
        """A retention may have been set since it was proposed."""
        for table in (self._catalog.table(table_name(topic, "")) for topic in self._placement.tables):
            if would_outlast(self._placement.subject.kind, table):
                raise QueryError(f"It would keep tuples of {table.name} past their retention.")

    @property
    def _tree(self) -> exp.Expr:
        return parse(self._placement.statement)[-1].tree

    @property
    def _definer(self) -> Definer:
        return Definer(self._session.duck, {}, Options().read_file)


class _Cache(Copy):
    @property
    def id(self) -> str | None:
        return found[1].id if (found := self._find()) else None

    async def make(self) -> None:
        table, tree = self._catalog.table(self._table_name), self._tree
        assert isinstance(tree, ProducerStatement)
        entry = await foreign.defined(self._session, table, tree, self._definer)
        await self._catalog.producers.add(table, entry.model_copy(update={"id": self._placement.id}))

    async def size(self) -> int | None:
        found = self._find()
        return (await self._session.host.mediator.caches.status(*found)).size or None if found else None

    async def drop(self) -> None:
        if found := self._find():
            await self._catalog.producers.drop(found[0], found[1].name, "cache", only_id=found[1].id)
            await self._session.host.mediator.caches.forget_dropped()

    def _find(self) -> tuple[Table, Producer] | None:
        table = self._catalog.find(self._table_name)
        entry = self._catalog.producers.find(table, self._placement.name) if table else None
        return (table, entry) if table and entry and entry.id == self._placement.id else None


class _View(Copy):
    @property
    def id(self) -> str | None:
        return view.id if (view := self._find()) else None

    async def make(self) -> None:
        self._require_lasting_tables()
        session = self._session.host.session(database=self._catalog.database(self._table_name.database))
        await session.execute(parse(self._placement.statement)[-1], {}, Options())

    async def size(self) -> int | None:
        if not (view := self._find()):
            return None
        agent = (await self._session.host.survey.agents()).get(self._catalog.views.of(view).current.agent_id)
        async with self._session.engine.latest.snapshot(view) as store:
            files = store.path.parent.glob(f"{store.path.name}*")
            rows = await asyncio.to_thread(lambda: sum(each.stat().st_size for each in files))
        return rows + (agent.state_bytes or 0 if agent else 0)

    async def hindrance(self) -> str | None:
        if not (view := self._find()):
            return None
        catalog, draft, session = self._catalog, Draft(self._catalog.journal), self._session
        named = await session.host.subscriptions.all_named(session.access)
        caches = (each for table in catalog.tables(foreign=True) for each in catalog.producers.of(table))
        users = [
            *(f"view {each}" for each in catalog.views.built_on(draft, view.id).values()),
            *(f"archive {each.name}" for each in catalog.archives.of(view)),
            *map(str, catalog.connectors.sinks_of(view.id)),
            *(f"metric {each.name}" for each in catalog.metrics.reading(draft, [view.name])),
            *(f"policy {each.name}" for each in catalog.policies.all() if each.covers([view.name.topic])),
            *(f"subscription {row['name']}" for row in named if str(view.name) in row["table"].split(", ")),
            *(str(each) for each in caches if view.name.table in str(each.options.get("changes"))),
        ]
        if any(grant.on == identity(catalog, view) for _, grant in every_grant(catalog)):
            return "It has been granted to someone."
        return f"The {users[0]} depends on it." if users else None

    async def drop(self) -> None:
        if view := self._find():
            await self._catalog.drop_table(view.name)
            await self._session.engine.forget_dropped()

    def _find(self) -> Table | None:
        """Until its id is known, its name serves, since nobody else has been told that."""
        view = self._catalog.find(table_name(self._placement.name, self._table_name.database))
        if not view or not view.is_view or self._placement.copy_id not in (None, view.id):
            return None
        return view if [each.number for each in self._catalog.views.of(view).generations] == [1] else None


class _Archive(Copy):
    @property
    def id(self) -> str | None:
        return archive.id if (archive := self._find()) else None

    async def make(self) -> None:
        self._require_lasting_tables()
        table, placement = self._catalog.table(self._table_name), self._placement
        given = self._definer.options(self._tree)
        archive = Archive.new(placement.name, table, ArchiveOptions.of(given), None, ())._replace(
            id=placement.id
        )
        await asyncio.to_thread(Folder(archive).create)
        await self._catalog.archives.create(archive, table)

    async def size(self) -> int | None:
        chains = await self._session.engine.archives.chains(archive) if (archive := self._find()) else ()
        return sum(file.size for chain in chains for file in chain.files()) or None

    async def hindrance(self) -> str | None:
        if not self._find():
            return None
        table = self._catalog.table(self._table_name)
        for generation, reading in self._catalog.views.readers(Draft(self._catalog.journal), table.id):
            if reading.archive_id == self._placement.id:
                return f"The view {generation.view} depends on it."
        return None

    async def drop(self) -> None:
        if archive := self._find():
            await self._catalog.archives.drop(archive)
            await asyncio.to_thread(Folder(archive).purge)

    def _find(self) -> Archive | None:
        archive = self._catalog.archives.find(self._placement.name)
        return archive if archive and archive.id == self._placement.id else None


def copy_of(trusted: "Session", placement: Placement) -> Copy:
    kinds: dict[str, type[Copy]] = {"cache": _Cache, "view": _View, "archive": _Archive}
    return kinds[placement.subject.kind](trusted, placement)


def originals_of(catalog: Catalog, subject: Subject, topics: Iterable[str]) -> tuple[str, ...]:
    """The ids of what a copy would be made from now."""
    tables = [table for topic in topics if (table := catalog.find(table_name(topic, "")))]
    producers = (catalog.producers.find(table, subject.part) for table in tables if subject.kind == "cache")
    return *(table.id for table in tables), *(each.id for each in producers if each)


def would_outlast(kind: str, table: Table) -> bool:
    """Whether a copy of this kind would keep what the table lets expire, or once did."""
    return any(_outlasts(kind, each.definition) for each in table.versions)


def _outlasts(kind: str, table: TableDefinition) -> bool:
    options = table.options
    return bool(options.history_retention or (kind == "view" and options.latest_retention))


def refuse_outlasting(session: "Session", table: Table, altered: TableDefinition) -> None:
    """A policy's copy must not defeat a retention. Nor is it dropped unasked, since one may count on it."""
    for each in session.engine.catalog.placements.all():
        kind = each.subject.kind
        if table.name.topic in each.tables and _outlasts(kind, altered) and copy_of(session, each).id:
            drop = f"DROP ARCHIVE {each.name} PURGE" if kind == "archive" else f"DROP VIEW {each.name}"
            raise QueryError(
                f"A policy has made the {kind} {each.name}, which would keep tuples of {table.name} past "
                f"their retention. Have an admin run {drop} first. To keep them, make your own {kind} too."
            )


async def disband(trusted: "Session", placement: Placement) -> str:
    """For one whose policy has gone. Says what became of its copy."""
    catalog, copy = trusted.engine.catalog, copy_of(trusted, placement)
    outcome = "Dropped." if copy.id else "It had already been dropped or replaced."
    if hindrance := await copy.hindrance():
        outcome = f"Kept, and is now yours. {hindrance}"
    else:
        with suppress(NotFound):
            await copy.drop()
    await catalog.journal.change(lambda draft: catalog.placements.remove(draft, placement))
    return outcome
