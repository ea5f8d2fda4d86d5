"""The three ways of loading. Each says which pieces a query wants, and what to ask a source for them."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import pyarrow as pa

from rowtide.errors import QueryError
from rowtide.mediation.caches.store import Piece
from rowtide.mediation.offers import Unsuitable
from rowtide.predicates import Predicate, Values
from rowtide.predicates.writing import as_sql
from rowtide.sql.needs import Need
from rowtide_schemas.schema import Column

_MOST_GROUPS = 1000
_LONGEST_CONDITION = 10_000


class Portion(ABC):
    """What one query wants of a cache."""

    names: Collection[str]
    """Of the pieces that would answer it, if they were loaded now."""
    has_substitutes = False
    """Whether a piece of another name may do instead."""

    def candidates(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, Piece]]:
        """Those that would do, each with the name that it would do for."""
        return ((piece.name, piece) for piece in pieces)

    @abstractmethod
    def request(self, names: Collection[str]) -> Need:
        """What to ask the source for, to load these."""

    def split(self, rows: pa.Table, names: Collection[str]) -> Iterator[tuple[str, pa.Table]]:
        """The rows of each, out of those that the source gave."""
        return ((name, rows) for name in names)


class Whole(Portion):
    names = ("all",)

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns

    def request(self, names: Collection[str]) -> Need:
        return Need(self._columns)


class Groups(Portion):
    def __init__(self, columns: Sequence[str], by: Sequence[Column], where: Predicate) -> None:
        if (groups := pinned_values(where, by)) is None:
            # The columns go unnamed, since the caller may not have been granted them.
            raise Unsuitable("is loaded a group at a time, and the query does not pin a few of its groups")
        self.names = self._groups = {json.dumps(group, default=str): group for group in groups}
        self._columns = columns
        self.by = [column.name for column in by]

    def request(self, names: Collection[str]) -> Need:
        values = zip(*(self._groups[name] for name in names), strict=True)
        tests = (Predicate.on(name, Values.of(own)) for name, own in zip(self.by, values, strict=True))
        return Need(self._columns, reduce(Predicate.__and__, tests))

    def split(self, rows: pa.Table, names: Collection[str]) -> Iterator[tuple[str, pa.Table]]:
        rows, places = rows.combine_chunks(), defaultdict[tuple[Any, ...], list[int]](list)
        for place, group in enumerate(zip(*(rows[name].to_pylist() for name in self.by), strict=True)):
            places[group].append(place)
        return ((name, rows.take(pa.array(places[self._groups[name]], pa.int64()))) for name in names)


class Fetched(Portion):
    """A piece's name says what was fetched."""

    has_substitutes = True

    def __init__(self, need: Need, scope: Predicate, read: Callable[[str], Predicate]) -> None:
        """`need` has all the columns that it uses. `scope` holds every row that the cache may have."""
        self._need = need
        self._where = as_sql(need.where.plain)
        self._wanted = need.where & scope
        self._read = read
        if len(self._where) > _LONGEST_CONDITION:
            raise Unsuitable("keeps no result of so long a condition")
        self._name = json.dumps([self._where, need.columns, need.limit])
        self.names = [self._name]

    def candidates(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, Piece]]:
        return ((self._name, piece) for piece in pieces if self._is_answered_by(piece))

    def request(self, names: Collection[str]) -> Need:
        return self._need._replace(where=self._need.where.plain)

    def _is_answered_by(self, piece: Piece) -> bool:
        where, columns, limit = json.loads(piece.name)
        if not set(self._need.columns) <= set(columns):
            return False
        if limit is not None and piece.rows >= limit:
            return bool(where == self._where and self._need.limit is not None and self._need.limit <= limit)
        with suppress(QueryError):
            return bool(where == self._where) or self._wanted.implies(self._read(where))
        return False


def pinned_values(where: Predicate, columns: Sequence[Column]) -> list[tuple[Any, ...]] | None:
    """Each combination that its rows can have, as Arrow gives it back, unless there are many."""
    found: dict[tuple[Any, ...], None] = {}
    for case in where.cases:
        choices = []
        for column in columns:
            if (values := case.get(column.name)) is None or values.points is None:
                return None
            choices.append(pa.array(values.points + [None] * values.has_null, column.arrow_type).to_pylist())
        if len(found) + prod(map(len, choices)) > _MOST_GROUPS:
            return None
        found |= dict.fromkeys(product(*choices))
    return list(found)
