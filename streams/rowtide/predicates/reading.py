"""Reads a condition in SQL as a predicate."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import reduce
from typing import Any

from sqlglot import exp

from rowtide.predicates.constants import Constants, as_value_of
from rowtide.predicates.predicate import EVERYTHING, NOTHING, UNKNOWN, Predicate
from rowtide.predicates.values import NULL, Values
from rowtide.sql.conditions import changing_part
from rowtide.sql.dialect import clauses_beyond, parse_one
from rowtide.sql.duck import Duck
from rowtide.sql.parameters import NOT_PLAIN, Bindings
from rowtide_schemas.schema import Column, RecordSchema

Resolve = Callable[[exp.Column], Column | None]
"""The column that a name stands for, unless nothing is to be learnt of it."""

_ACCEPTED: dict[type, Callable[[Any], Values]] = {
    exp.EQ: lambda value: Values.of([value]),
    exp.NEQ: lambda value: ~Values.of([value, None]),
    exp.GT: lambda value: Values.above(value, inclusive=False),
    exp.GTE: lambda value: Values.above(value, inclusive=True),
    exp.LT: lambda value: Values.below(value, inclusive=False),
    exp.LTE: lambda value: Values.below(value, inclusive=True),
}
_MIRRORS: dict[type, type] = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.LT: exp.GT, exp.LTE: exp.GTE}
_TRUTHS = Values.of([False, True, None])
_LITERAL = r"-?\b[0-9]{1,18}\b|'[^'\\]*'"
_TEST = r"[a-z_]\w*(?: ?[<>=]=? ?@| in ?\(@(?:, ?@)*\)| between @ and @)"
_SIMPLE = re.compile(rf"{_TEST}(?: and {_TEST})*".replace("@", r"\$[0-9]+"), re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class _Test:
    """The values of one column for which a condition is true, and those for which it is false."""

    column: Column
    true: Values
    false: Values

    @classmethod
    def strict(cls, column: Column, true: Values) -> "_Test":
        """One that is NULL for NULL."""
        return cls(column, true, ~(true | NULL))


@dataclass(frozen=True)
class Reader:
    resolve: Resolve
    constants: Constants

    def rows_where(self, node: exp.Expr, outcome: bool = True) -> Predicate:
        """Those for which the condition has this outcome. It may have neither, and be NULL."""
        node = node.unnest()
        if isinstance(node, exp.Not):
            return self.rows_where(node.this, not outcome)
        if isinstance(node, exp.And | exp.Or):
            return _joined([self.rows_where(part, outcome) for part in node.flatten()], node, outcome)
        if node.args.get("negate"):
            return self._atom(node, not outcome, outcome)
        is_test_of_truth = isinstance(node, exp.Is) and node.expression == exp.true()
        if outcome and is_test_of_truth and isinstance(node.this, exp.Paren):
            return self.rows_where(node.this)
        if isinstance(node, exp.Between) and not clauses_beyond(node, "this", "low", "high"):
            bounds = ((exp.GTE, node.args["low"]), (exp.LTE, node.args["high"]))
            parts = [self._compared(kind, node.this, bound, outcome) for kind, bound in bounds]
            if all(parts):
                return _joined(list(filter(None, parts)), exp.And(), outcome)
        return self._atom(node, outcome, outcome)

    def _atom(self, node: exp.Expr, outcome: bool, as_written: bool) -> Predicate:
        """`outcome` is that of the node less any NOT which is part of it, as in NOT LIKE."""
        if type(node) in _ACCEPTED:
            kind, left, right = type(node), node.this, node.expression
            found = self._compared(kind, left, right, outcome)
            found = found or self._compared(_MIRRORS.get(kind, kind), right, left, outcome)
        else:
            found = _rows(test, outcome) if (test := self._test(node)) else None
        return found or self._opaque(node, as_written)

    def _compared(self, kind: type, side: exp.Expr, other: exp.Expr, outcome: bool) -> Predicate | None:
        if not (column := self._column(side)):
            return None
        value = as_value_of(column, self.constants.value(other))
        if value is None:
            return NOTHING
        if value is not NOT_PLAIN:
            return _rows(_Test.strict(column, _ACCEPTED[kind](value)), outcome)
        if kind in ((exp.GT, exp.GTE) if outcome else (exp.LT, exp.LTE)):
            moment = self.constants.earliest(other)
            if isinstance(moment, datetime) and column.sql_type == "DATE":
                moment = moment.date()
            if isinstance(moment, date) and (value := as_value_of(column, moment)) is not NOT_PLAIN:
                return Predicate.on(column.name, Values.above(value, inclusive=True)) & UNKNOWN
        return None

    def _test(self, node: exp.Expr) -> _Test | None:
        if (column := self._column(node)) and column.sql_type == "BOOLEAN":
            return _Test.strict(column, Values.of([True]))
        is_test = isinstance(node, exp.In | exp.Is | exp.Like | exp.NullSafeEQ | exp.NullSafeNEQ)
        if not is_test or not (column := self._column(node.this)):
            return None
        if clauses_beyond(node, "this", "expression", "expressions", "negate"):
            return None
        operands = node.expressions if isinstance(node, exp.In) else [node.expression]
        values = [as_value_of(column, self.constants.value(each)) for each in operands]
        if not values or any(value is NOT_PLAIN for value in values):
            return None
        if isinstance(node, exp.Like):
            return _like(column, values[0])
        if isinstance(node, exp.In):
            listed = Values.of(values)
            return _Test(column, listed & ~NULL, Values() if listed.has_null else ~(listed | NULL))
        same = Values.of(values)
        return _Test(column, ~same, same) if isinstance(node, exp.NullSafeNEQ) else _Test(column, same, ~same)

    def _column(self, node: exp.Expr) -> Column | None:
        node = node.unnest()
        return self.resolve(node) if isinstance(node, exp.Column) else None

    def _opaque(self, node: exp.Expr, outcome: bool) -> Predicate:
        """All that is known of it is that it is the same wherever it is written alike."""
        if not node.find(exp.Column):
            value = self.constants.value(node)
            is_known = value is None or isinstance(value, bool)
            return (EVERYTHING if value is outcome else NOTHING) if is_known else UNKNOWN
        if changing_part(node) or node.find(exp.Query, exp.Star, exp.Columns):
            return UNKNOWN
        try:
            return Predicate.on(node.transform(self._spelt_alike), Values.of([outcome]))
        except LookupError:
            return UNKNOWN

    def _spelt_alike(self, node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Placeholder):
            value = self.constants.bindings.get(node.name.lower())
            # A parameter of one of these types means what its literal does.
            if type(value) not in (str, int, bool):
                raise LookupError
            return exp.convert(value)
        if not isinstance(node, exp.Column):
            return node
        if column := self.resolve(node):
            return exp.column(column.name, quoted=True)
        # A field of a struct, written as `column.field`.
        if not node.db and node.table and (column := self.resolve(exp.column(node.table))):
            return exp.column(node.name.lower(), column.name, quoted=True)
        raise LookupError


def predicate_of(where: str | None, schema: RecordSchema, duck: Duck) -> Predicate:
    """Of a condition on one table, which takes no parameters."""
    if where is None:
        return EVERYTHING
    shape, bindings = _lifted(where)
    reader = Reader(lambda node: None if node.table else schema.find(node.name), Constants(bindings, duck))
    return reader.rows_where(parse_one(shape).tree)


def _lifted(where: str) -> tuple[str, Bindings]:
    """With parameters for literals, if it is simple. Thousands of producers then share a few parses."""

    def lift(found: re.Match[str]) -> str:
        values[name := str(len(values) + 1)] = found[0][1:-1] if found[0][0] == "'" else int(found[0])
        return f"${name}"

    values: dict[str, Any] = {}
    shape = re.sub(_LITERAL, lift, where)
    return (shape, values) if "$" not in where and _SIMPLE.fullmatch(shape) else (where, {})


def _joined(parts: Sequence[Predicate], node: exp.Expr, outcome: bool) -> Predicate:
    return reduce(Predicate.__and__ if isinstance(node, exp.And) == outcome else Predicate.__or__, parts)


def _rows(test: _Test, outcome: bool) -> Predicate:
    values = test.true if outcome else test.false
    return Predicate.on(test.column.name, values & _TRUTHS if test.column.sql_type == "BOOLEAN" else values)


def _like(column: Column, pattern: Any) -> _Test | None:
    """A pattern with no wildcard, or only a last %, is a range of text."""
    if column.sql_type != "VARCHAR" or pattern is None:
        return None
    start = pattern.rstrip("%")
    if not start or any(sign in start for sign in "%_") or start[-1] >= "\ud7ff":
        return None
    if start == pattern:
        return _Test.strict(column, Values.of([start]))
    after = start[:-1] + chr(ord(start[-1]) + 1)
    return _Test.strict(column, Values.above(start, inclusive=True) & Values.below(after, inclusive=False))
