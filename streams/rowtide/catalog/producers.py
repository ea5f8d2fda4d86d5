"""The producers of foreign tables, and their copies, as the catalog holds them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.table import Table, table_key
from rowtide.errors import AlreadyExists, NotFound, QueryError
from rowtide.formats import load_model
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableName

FORMAT = 1
ON_DEMAND = "on-demand"
"""Stands for the connector of a producer that is a user's function."""

Role = Literal["producer", "replica", "cache"]

_KIND = "producer"
_REMOVED_AT_ONCE = 1000


class Producer(BaseModel, frozen=True):
    """A table's rows are those of its producers. A replica or a cache copies some of theirs."""

    id: str
    """Replacing it gives another."""
    name: str
    table_id: str
    role: Role = "producer"
    connector: str | None = None
    """A cache has none."""
    options: dict[str, Any] = {}
    """The connector's or the cache's, as they were given, so with no secret."""
    where: str | None = None
    columns: dict[str, str]
    """Its own name for each of the table's columns that it holds. Its predicate may fix others."""
    key: tuple[str, ...] = ()
    """The table's columns that no two of its rows share, if it has such."""
    timeout: float = 30
    """For how many seconds it may be silent."""
    original: str | None = None
    """The name of the producer that it copies. A cache with none copies each."""
    staleness: float = 0
    """How many seconds a replica is promised to be behind at most."""
    creator: str | None = None
    """An account's id, or None for a direct connection."""

    def __str__(self) -> str:
        return f"{self.role} {self.name}"

    def copies(self, producer: "Producer") -> bool:
        return self.role != "producer" and (self.original or producer.name).lower() == producer.name.lower()


class ProducerEntries:
    def __init__(self, journal: Journal, find_table: Callable[[TableName], Table | None]) -> None:
        self._journal = journal
        self._find_table = find_table
        self._loaded: dict[str, dict[int, Producer]] = {}
        self._by_table: tuple[int, Mapping[str, Sequence[Producer]]] = 0, {}

    @property
    def version(self) -> int:
        """Rises whenever those of any table change."""
        return self._journal.last_change(_KIND)

    def of(self, table: Table) -> list[Producer]:
        """Oldest first, and each the same object for as long as it is unchanged."""
        return self._among(table.id, self._journal.items(_key(table.id, "")))

    def by_table(self) -> Mapping[str, Sequence[Producer]]:
        """The same for every table that has any, by its id."""
        if self._by_table[0] != self.version:
            grouped = defaultdict[str, list[tuple[str, Any]]](list)
            for key, value in self._journal.items(f"{_KIND}/"):
                grouped[key.split("/")[1]].append((key, value))
            self._by_table = self.version, {each: self._among(each, grouped[each]) for each in grouped}
        return self._by_table[1]

    def _among(self, table_id: str, items: Iterable[tuple[str, Any]]) -> list[Producer]:
        known = self._loaded.get(table_id, {})
        stored = {self._journal.version(key): value for key, value in items if value}
        self._loaded[table_id] = {at: known.get(at) or _load(stored[at]) for at in sorted(stored)}
        return list(self._loaded[table_id].values())

    def find(self, table: Table, name: str) -> Producer | None:
        stored = self._journal.get(_key(table.id, name))
        return _load(stored) if stored else None

    def made_at(self, producer: Producer) -> int:
        """By the log's clock, in milliseconds. It must still exist."""
        return self._journal.revisions(_key(producer.table_id, producer.name))[-1].time

    def get(self, table: Table, name: str, role: Role) -> Producer:
        if not (found := self.find(table, name)):
            nearby = suggestion(name, (each.name for each in self.of(table) if each.role == role))
            raise NotFound(f"{table.name} has no {role} {name}.{nearby}")
        if found.role != role:
            raise QueryError(f"{found.name} is a {found.role} of {table.name}, not a {role}.")
        return found

    def include(self, draft: Draft, producer: Producer) -> None:
        """One a change, since its version is what ranks it among the others."""
        draft.set(
            _key(producer.table_id, producer.name), {"format": FORMAT, **producer.model_dump(mode="json")}
        )

    async def add(
        self, table: Table, producer: Producer, *, replaces: Callable[[Producer], bool] = lambda _: False
    ) -> None:
        """`replaces` says whether it may take the place of one that has its name."""

        def write(draft: Draft) -> None:
            draft.get(table_key(table.name))
            if (now := self._find_table(table.name)) is None or now.id != table.id:
                raise NotFound(f"Table {table.name} has been dropped.")
            if stored := draft.get(_key(table.id, producer.name)):
                taken = _load(stored)
                if taken.role != producer.role or not replaces(taken):
                    raise AlreadyExists(f"The {taken} of {table.name} already exists.")
                if (taken.connector, taken.options, taken.where) != (
                    producer.connector,
                    producer.options,
                    producer.where,
                ):
                    self._require_no_replica(table, taken)
            if producer.original:
                draft.get(_key(table.id, self.get(table, producer.original, "producer").name))
            self.include(draft, producer)

        await self._journal.change(write)

    def _require_no_replica(self, table: Table, producer: Producer) -> None:
        """It would go on answering with the rows that the producer had before."""
        for each in self.of(table) if producer.role == "producer" else ():
            if each.role == "replica" and each.copies(producer):
                raise QueryError(
                    f"The {each} copies the {producer} as it is now, and may not have the rows of another "
                    f"source or predicate. Run DROP REPLICA {each.name} FOR {table.name} first."
                )

    async def drop(self, table: Table, name: str, role: Role, *, only_id: str | None = None) -> None:
        """A producer's own replicas and caches go with it."""

        def write(draft: Draft) -> None:
            doomed = self.get(table, name, role)
            if only_id in (None, doomed.id):
                for each in [
                    doomed,
                    *(copy for copy in self.of(table) if copy.original and copy.copies(doomed)),
                ]:
                    draft.set(_key(table.id, each.name), None)

        await self._journal.change(write)

    async def forget(self, table_id: str) -> None:
        """Those of a table that is being dropped, which may be too many for one record."""

        def write(draft: Draft) -> None:
            for key in keys[:_REMOVED_AT_ONCE]:
                draft.set(key, None)

        self._loaded.pop(table_id, None)
        while keys := [key for key, _ in self._journal.items(_key(table_id, ""))]:
            await self._journal.change(write)


def _load(stored: Mapping[str, Any]) -> Producer:
    return load_model("A producer", Producer, stored, FORMAT)


def _key(table_id: str, name: str) -> str:
    return f"{_KIND}/{table_id}/{name.lower()}"
