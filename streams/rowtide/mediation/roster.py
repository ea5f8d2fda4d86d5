"""A foreign table's producers and copies, arranged to say quickly whom a query must ask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.predicates import Predicate
from rowtide.predicates.index import PredicateIndex
from rowtide.predicates.reading import predicate_of
from rowtide.sql.duck import Duck


@dataclass(frozen=True, eq=False)
class Member:
    entry: Producer
    predicate: Predicate

    @cached_property
    def pinned(self) -> dict[str, Any]:
        return self.predicate.pinned()


class Wanted(NamedTuple):
    producers: Sequence[Member]
    """Oldest first."""
    where: Predicate
    """What to ask them for."""
    must_merge: bool


class Roster:
    """A snapshot. Making one blocks."""

    def __init__(
        self, table: Table, entries: Sequence[Producer], duck: Duck, before: "Roster | None"
    ) -> None:
        known = {each.entry.id: each for each in before.members} if before else {}
        schema = table.definition.schema
        self.table = table
        self.entries = entries
        self.members: list[Member] = [
            known.get(entry.id) or Member(entry, predicate_of(entry.where, schema, duck)) for entry in entries
        ]
        self.producers = [each for each in self.members if each.entry.role == "producer"]
        self._index = PredicateIndex([each.predicate for each in self.producers])
        self._copies: dict[str | None, list[Member]] = {}
        for each in self.members:
            if (entry := each.entry).role != "producer":
                self._copies.setdefault(entry.original and entry.original.lower(), []).append(each)
        self._contested: dict[Member, bool] = {}

    def copies_of(self, producer: Member) -> list[Member]:
        return [*self._copies.get(producer.entry.name.lower(), ()), *self._copies.get(None, ())]

    def overlapping(self, where: Predicate) -> list[Member]:
        return [self.producers[at] for at in self._index.overlapping(where)]

    def wanted(self, where: Predicate) -> Wanted:
        producers, key = self.overlapping(where), self.table.definition.key
        if not key or not any(map(self._is_contested, producers)):
            return Wanted(producers, where, must_merge=False)
        # A row that the filter lets through may have lost to a later one that it does not.
        keys = (where if len(producers) > 1 else where & producers[0].predicate).only(key)
        return Wanted(self.overlapping(keys), keys, must_merge=True)

    def _is_contested(self, producer: Member) -> bool:
        """Whether any of its keys may have another row, in it or in another producer."""
        if producer not in self._contested:
            key, own = self.table.definition.key, producer.entry.key
            is_unique = bool(own) and set(own) <= {*key, *producer.pinned}
            rivals = self._index.overlapping(producer.predicate.only(key)) if is_unique else ()
            self._contested[producer] = len(rivals) != 1
        return self._contested[producer]
