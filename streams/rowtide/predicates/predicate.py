"""A set of rows: those that fall in any of some cases, each of which bounds some columns."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeAlias

from rowtide.predicates.values import ANY, Values

Case: TypeAlias = Mapping[Any, Values]
"""By a column's name. A condition that is not understood stands as a column too: true, false or NULL."""

_MOST_CASES = 64
_MOST_PIECES = 1024


@dataclass(frozen=True)
class Predicate:
    cases: tuple[Case, ...]
    is_exact: bool = True
    """If not, it holds every row that was meant and perhaps others."""

    @classmethod
    def on(cls, column: Hashable, values: Values) -> "Predicate":
        return cls(({column: values} if ~values else {},) if values else ())

    def __and__(self, other: "Predicate") -> "Predicate":
        if len(self.cases) * len(other.cases) > _MOST_CASES:
            larger, smaller = sorted((self, other), key=lambda each: -len(each.cases))
            return larger._hull() & smaller
        cases = (_both(mine, theirs) for mine in self.cases for theirs in other.cases)
        return _of((case for case in cases if case is not None), self.is_exact and other.is_exact)

    def __or__(self, other: "Predicate") -> "Predicate":
        either = _of([*self.cases, *other.cases], self.is_exact and other.is_exact)
        return either._hull() if len(either.cases) > _MOST_CASES else either

    def implies(self, other: "Predicate") -> bool:
        """False also if that cannot be proved."""
        return not self.cases or (other.is_exact and all(_is_within(case, other) for case in self.cases))

    def overlaps(self, other: "Predicate") -> bool:
        """True also if that cannot be disproved."""
        return any(_both(mine, theirs) is not None for mine in self.cases for theirs in other.cases)

    @property
    def is_everything(self) -> bool:
        return {} in self.cases

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(name for case in self.cases for name in case if isinstance(name, str))

    @cached_property
    def plain(self) -> "Predicate":
        """Without the conditions that are not understood."""
        return self.only(self.columns)

    def only(self, columns: Collection[str]) -> "Predicate":
        """What it says of these columns."""
        if all(name in columns for case in self.cases for name in case):
            return self
        return _of(({name: case[name] for name in case if name in columns} for case in self.cases), False)

    def renamed(self, names: Mapping[str, str]) -> "Predicate":
        """`names` has the new name of each column."""
        cases = ({names[name]: values for name, values in case.items()} for case in self.cases)
        return Predicate(tuple(cases), self.is_exact)

    def given(self, row: Mapping[str, Any]) -> "Predicate":
        """What it says of the other columns, where these have these values."""
        cases = (
            {name: values for name, values in case.items() if name not in row}
            for case in self.cases
            if all(case[name] & Values.of([row[name]]) for name in row if name in case)
        )
        return _of(cases, self.is_exact) if row else self

    def values(self, column: Hashable) -> Values:
        """All that the column can have in its rows."""
        return reduce(Values.__or__, (case.get(column, ANY) for case in self.cases), Values())

    def pinned(self) -> dict[str, Any]:
        """The columns that can have only one value, and that value."""
        found = {}
        for name in self.columns:
            values = self.values(name)
            if (points := values.points) is not None and len(points) + values.has_null == 1:
                found[name] = points[0] if points else None
        return found

    def _hull(self) -> "Predicate":
        shared = set.intersection(*map(set, self.cases))
        return Predicate(({name: self.values(name) for name in shared},), is_exact=False)


EVERYTHING = Predicate(({},))
NOTHING = Predicate(())
UNKNOWN = Predicate(({},), is_exact=False)


def _of(cases: Iterable[Case], is_exact: bool) -> Predicate:
    """Cases that bound the same lone column become one."""
    lone: dict[Hashable, Values] = {}
    others: list[Case] = []
    for case in cases:
        if len(case) == 1:
            [(name, values)] = case.items()
            lone[name] = lone[name] | values if name in lone else values
        elif case not in others:
            others.append(case)
    if {} in others or not all(~values for values in lone.values()):
        return Predicate(({},), is_exact)
    return Predicate((*({name: values} for name, values in lone.items()), *others), is_exact)


def _both(first: Case, second: Case) -> Case | None:
    both = {**first, **second}
    for name in first.keys() & second.keys():
        both[name] = first[name] & second[name]
        if not both[name]:
            return None
    return both


def _is_within(case: Case, predicate: Predicate) -> bool:
    left = [case]
    for other in predicate.cases:
        left = [piece for each in left for piece in _outside(each, other)]
        if len(left) > _MOST_PIECES:
            return False
    return not left


def _outside(case: Case, other: Case) -> Iterator[Case]:
    if _both(case, other) is None:
        yield case
        return
    for name, values in other.items():
        held = case.get(name, ANY)
        if beyond := held & ~values:
            yield {**case, name: beyond}
        case = {**case, name: held & values}
