"""A predicate as another database's WHERE, which never leaves out a row that DuckDB would keep."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from rowtide.predicates import Predicate, Values
from rowtide.predicates.writing import as_sql

MARKER = "\0"
"""Stands for a parameter. No name can hold it, and no value is ever in the text."""

_MOST_PARAMETERS = 20_000
_MOST_RANGES = 100
"""SQLite nests no expression deeper than 1,000."""


class Comparison(NamedTuple):
    """One way for a database to compare a column just as DuckDB compares the values read from it."""

    expression: str
    accepts: Callable[[Any], object] = lambda value: True
    bound: Callable[[Any], Any] = lambda value: value
    """The parameter for a value."""
    is_ordered: bool = True
    """If not, it can only tell what is equal."""
    indexed: str | None = None
    """The bare column, whose own equality finds every such row and perhaps others, but has the indexes."""
    indexed_marker: str = MARKER
    strays: str | None = None
    """A test for the rows that it cannot judge."""


def as_numbers(expression: str) -> Comparison:
    """A whole decimal is bound as an integer, or else an index of integers would go unused."""
    return Comparison(
        expression,
        bound=lambda value: int(value) if isinstance(value, Decimal) and _is_whole(value) else value,
    )


def as_digits(expression: str) -> Comparison:
    """For integers that are read as text."""
    return Comparison(expression, re.compile("0|-?[1-9][0-9]{0,17}").fullmatch, int, is_ordered=False)


def as_uuids(expression: str) -> Comparison:
    """For UUIDs that are read as text, or that the database sorts in its own way."""
    canonical = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
    return Comparison(expression, canonical.fullmatch, is_ordered=False)


def nulls_only(expression: str) -> Comparison:
    return Comparison(expression, lambda value: False)


class Filter:
    def __init__(self, where: Predicate, comparisons: Callable[[str], Sequence[Comparison]]) -> None:
        """`comparisons` gives a column's, best first."""
        self.parameters: list[Any] = []
        self.is_exact = where.is_exact
        cases = (
            " AND ".join(filter(None, (self._test(comparisons(name), case[name]) for name in case)))
            or "1 = 1"
            for case in where.cases
        )
        self.sql = " OR ".join(cases) or "1 = 0"

    def _test(self, comparisons: Sequence[Comparison], values: Values) -> str | None:
        is_too_long = len(self.parameters) + len(values.cuts) > _MOST_PARAMETERS
        if values.cuts and (is_too_long or (len(values.ranges) > _MOST_RANGES and not _is_listed(values))):
            self.is_exact, values = False, _hull(values)
        for each in comparisons:
            if (each.is_ordered or _is_listed(values)) and all(each.accepts(cut[0]) for cut in values.cuts):
                return self._compared(each, values)
        self.is_exact = False
        return None

    def _compared(self, comparison: Comparison, values: Values) -> str:
        def tested(expression: str, marker: str) -> str:
            def spell(column: str, value: Any) -> str:
                self.parameters.append(comparison.bound(value))
                return marker

            sql = as_sql(Predicate.on(expression, values), str, spell)
            return f"({sql})" if " OR " in sql else sql

        tests = []
        if comparison.indexed and values.points:
            tests.append(tested(comparison.indexed, comparison.indexed_marker))
        test = " AND ".join([*tests, tested(comparison.expression, MARKER)])
        if not (comparison.strays and values.cuts):
            return test
        self.is_exact = False
        return f"({test} OR {comparison.strays})"


def _is_whole(number: Decimal) -> bool:
    return number == int(number)


def _is_listed(values: Values) -> bool:
    """Whether it is some values, or all but some."""
    return values.points is not None or (~values).points is not None


def _hull(values: Values) -> Values:
    if not values.ranges:
        return Values(has_null=values.has_null)
    low, high = values.ranges[0].low, values.ranges[-1].high
    cuts = tuple(cut for cut in ((low, False), (high, True)) if cut[0] is not None)
    return Values(cuts, starts_inside=low is None, has_null=values.has_null)
