"""What keeps a view's table: its generations, each of which is one compiled query with topics of its own.

A view's entry names the generation that serves and the one that is to replace it. Any other is unwanted, and
whoever meets a generation with the wrong topics makes or deletes them.
"""

import secrets
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.registry import Registry
from rowtide.catalog.table import Table, belongings_prefix, load_definition, table_key
from rowtide.errors import NotFound, QueryError, SchemaError
from rowtide.formats import load_model
from rowtide.log import Log, Topic, TopicSpec
from rowtide_schemas.table import TableDefinition, TableName

_PREFIX = "generation/"
_ROLES = ("changelog", "exchange", "draft")


class Reading(BaseModel, frozen=True, extra="forbid"):
    """One way in which a generation reads one table."""

    table: TableName
    table_id: str
    latest: bool
    columns: tuple[str, ...]
    """By the names that they had."""
    sight: str | None
    """What the creator could see of them, unless that was everything."""
    starts: tuple[int, ...] = ()
    """By partition, where its history is read from."""
    archive_id: str | None = None
    """The archive that it begins in, if any."""
    backfill: dict[str, tuple[int, ...]] = {}
    """By id, where the topics that it comes through ended at CREATE."""


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """What one CREATE asks for."""

    query: str
    database: str
    """The one that the query's bare names are in."""
    column_names: tuple[str, ...]
    options: dict[str, Any]
    creator: str | None
    """An account's id, or None for a direct connection."""
    plan: dict[str, Any]
    readings: tuple[Reading, ...]
    """One for each of the plan's sources."""
    rounds: int
    """How many times a change can pass through the exchange topic."""
    needs_ticks: bool

    @property
    def emits_final(self) -> bool:
        return self.options.get("emit") == "final"


class Generation(BaseModel, frozen=True):
    view: TableName
    view_id: str
    number: int
    recipe: Recipe
    definition: dict[str, Any]
    """Of the view's table, as stored."""
    topics: dict[str, Topic] = {}

    @property
    def agent_id(self) -> str:
        return f"rowtide.{self.view_id}.view-{self.number}"

    @property
    def changelog(self) -> Topic:
        return self.topics["changelog"]

    @property
    def exchange(self) -> Topic | None:
        return self.topics.get("exchange")

    @property
    def draft(self) -> Topic:
        """Its rows, until it has replaced the generation before it."""
        return self.topics["draft"]

    @property
    def entry_prefix(self) -> str:
        """Starts the ids of what it sends to suspense."""
        return f"{self.number}:"

    @property
    def key(self) -> str:
        return _generation_key(self.view_id, self.number)

    def topic_spec(self, role: str) -> TopicSpec:
        name = f"_rowtide.{self.view_id}.{self.number}.{role}"
        return TopicSpec(name, self.definition["options"]["partitions"], compacted=role != "exchange")


class View(NamedTuple):
    """A snapshot."""

    table: Table
    current: Generation
    next: Generation | None
    paused: bool
    cutting_over: bool
    """While it is set, neither generation may write."""
    salt: str
    """Mixed into hidden keys."""

    @property
    def generations(self) -> list[Generation]:
        return [self.current, self.next] if self.next else [self.current]


class Views:
    """Lookups answer from memory, as of the journal's last `refresh`."""

    def __init__(self, log: Log, journal: Journal, registry: Registry) -> None:
        self._log = log
        self._registry = registry
        self._journal = journal
        self._generations: dict[str, tuple[int, Generation]] = {}

    def of(self, table: Table) -> View:
        """Its generations may lack their topics: see `ready`."""
        if not (entry := self._journal.get(_view_key(table.id))):
            raise NotFound(f"The view {table.name} has been dropped.")
        current, following = (self._load(_generation_key(table.id, entry[n])) for n in ("current", "next"))
        if not current:
            raise NotFound(f"The view {table.name} has been dropped.")
        return View(table, current, following, entry["paused"], entry["cutting_over"], entry["salt"])

    async def ready(self, table: Table) -> View:
        while unfinished := [each for each in self.of(table).generations if not each.topics]:
            await self._finish(unfinished[0])
        return self.of(table)

    def agent_ids(self) -> list[str]:
        return [generation.agent_id for generation in self._all() if self._roles(generation)]

    def reading(self, table: Table, *, latest: bool = False) -> list[Generation]:
        """Those that read the table's history, or else its latest rows."""
        if not self._journal.get(_readers_key(table.id)):
            return []
        return [each for each, how in self.readers(Draft(self._journal), table.id) if how.latest == latest]

    def readers(self, draft: Draft, table_id: str) -> Iterator[tuple[Generation, Reading]]:
        """Whatever reads the table. The draft fails if anything begins to."""
        draft.get(_readers_key(table_id))
        for generation in filter(self._roles, self._all()):
            yield from (
                (generation, each) for each in generation.recipe.readings if each.table_id == table_id
            )

    def built_on(self, draft: Draft, table_id: str) -> dict[str, TableName]:
        """By id, the views that read the table, directly or through others."""
        found: dict[str, TableName] = {}
        pending = [table_id]
        while pending:
            for generation, _ in self.readers(draft, pending.pop()):
                if generation.view_id not in found:
                    found[generation.view_id] = generation.view
                    pending.append(generation.view_id)
        return found

    def require_unharmed(self, draft: Draft, table: Table, definition: TableDefinition) -> None:
        """Refuse a definition of the table that the views which read it could not follow."""
        before = table.definition
        for generation, reading in self.readers(draft, table.id):
            if lost := _lost_column(reading, definition):
                raise SchemaError(
                    f"The view {generation.view} uses the column {lost} of {table.name}. "
                    "Replace or drop that view first."
                )
            reads_latest = reading.latest or not before.key
            if reads_latest and definition.options.latest_retention != before.options.latest_retention:
                raise SchemaError(
                    f"The view {generation.view} follows the latest_retention of {table.name}. "
                    "Drop that view first, and create it again afterwards."
                )

    def add(self, draft: Draft, table_id: str, definition: Mapping[str, Any], recipe: Recipe) -> None:
        """Draft a view's first generation, or else the one that is to replace it."""
        name = TableName(definition["database"], definition["name"])
        entry = draft.get(_view_key(table_id))
        if entry and entry["cutting_over"]:
            raise QueryError(f"A replacement of {name} is being cut over to. Try again once it has been.")
        if entry:
            number = (entry["next"] or entry["current"]) + 1
            entry = {**entry, "next": number}
        else:
            number = 1
            entry = {"current": 1, "next": None, "paused": False, "cutting_over": False}
            entry["salt"] = secrets.token_hex(16)
        generation = Generation(
            view=name, view_id=table_id, number=number, recipe=recipe, definition=dict(definition)
        )
        downstream = {table_id, *self.built_on(draft, table_id)}
        for reading in recipe.readings:
            if reading.table_id in downstream:
                raise QueryError(f"{name} cannot read {reading.table}, since it would be built on itself.")
            draft.set(_readers_key(reading.table_id), generation.key)
        draft.set(generation.key, generation.model_dump(mode="json"))
        draft.set(_view_key(table_id), entry)

    def require_lasting(self, draft: Draft, source: Table, reading: Reading) -> None:
        """Refuse to read a column of a view that its replacement lacks."""
        coming = self.watch(draft, source).next if source.is_view else None
        if coming and (lost := _lost_column(reading, self.definition(coming))):
            raise SchemaError(f"{source.name} is being replaced by a query that has no column {lost}.")

    def definition(self, generation: Generation) -> TableDefinition:
        return load_definition(generation.definition, self._registry)

    async def set_paused(self, table: Table, paused: bool) -> None:
        await self._journal.change(lambda draft: self._update(draft, table, paused=paused))

    def begin_cut_over(self, draft: Draft, table: Table) -> None:
        self._update(draft, table, cutting_over=True)

    async def end_cut_over(self, table: Table, generation: Generation) -> None:
        def write(draft: Draft) -> None:
            if (draft.get(_view_key(table.id)) or {}).get("next") == generation.number:
                self._update(draft, table, current=generation.number, next=None, cutting_over=False)

        await self._journal.change(write)
        await self.finish_interrupted(table.id)

    async def finish_interrupted(self, view_id: str | None = None) -> None:
        for generation in self._all():
            if view_id in (None, generation.view_id):
                await self._finish(generation)

    def watch(self, draft: Draft, table: Table) -> View:
        """The view, which the draft now depends on."""
        draft.get(_view_key(table.id))
        return self.of(table)

    def _update(self, draft: Draft, table: Table, **changes: object) -> None:
        self.watch(draft, table)
        entry = draft.get(_view_key(table.id))
        if (changed := {**entry, **changes}) != entry:
            draft.set(_view_key(table.id), changed)

    def _all(self) -> list[Generation]:
        keys = [key for key, _ in self._journal.items(_PREFIX)]
        for gone in self._generations.keys() - keys:
            self._generations.pop(gone, None)
        return list(filter(None, map(self._load, keys)))

    def _load(self, key: str) -> Generation | None:
        version, stored = self._journal.version(key), self._journal.get(key)
        if not stored:
            return None
        known = self._generations.get(key)
        if not known or known[0] != version:
            known = self._generations[key] = version, load_model("A view", Generation, stored)
        return known[1]

    def _roles(self, generation: Generation) -> list[str]:
        """Those of the topics that it should have. An unwanted one has none."""
        table = self._journal.get(table_key(generation.view))
        entry = self._journal.get(_view_key(generation.view_id))
        if not entry or table["state"] == "dropping":
            return []
        if generation.number not in (entry["current"], entry["next"]):
            return []
        wanted = True, generation.recipe.rounds > 0, generation.number == entry["next"]
        return [role for role, is_wanted in zip(_ROLES, wanted, strict=True) if is_wanted]

    async def _finish(self, generation: Generation) -> None:
        """A generation's roles only ever shrink, and its topics' names are never reused."""
        roles = self._roles(generation)
        if roles and list(generation.topics) == roles:
            return
        topics = await self._log.create_topics([*map(generation.topic_spec, roles)]) if roles else []
        await self._journal.refresh()
        roles_now = self._roles(generation)
        spare = [
            await self._log.find_topic(generation.topic_spec(r).name) for r in _ROLES if r not in roles_now
        ]
        if any(spare):
            await self._log.delete_topics(list(filter(None, spare)))

        def write(draft: Draft) -> None:
            if (stored := draft.get(generation.key)) and self._roles(generation) == roles_now:
                made = {
                    role: list(each) for role, each in zip(roles, topics, strict=True) if role in roles_now
                }
                if not made or made != stored["topics"]:
                    draft.set(generation.key, {**stored, "topics": made} if made else None)

        await self._journal.change(write)


def _lost_column(reading: Reading, definition: TableDefinition) -> str | None:
    names = {name for column in definition.schema.columns for name in (column.name, *column.aliases)}
    return next((name for name in reading.columns if name not in names), None)


def _view_key(table_id: str) -> str:
    return f"{belongings_prefix(table_id)}view"


def _readers_key(table_id: str) -> str:
    """Whatever begins to read a table writes this, so that a racing DROP or ALTER sees it."""
    return f"{belongings_prefix(table_id)}last-reader"


def _generation_key(view_id: str, number: int | None) -> str:
    return f"{_PREFIX}{view_id}/{number}"
