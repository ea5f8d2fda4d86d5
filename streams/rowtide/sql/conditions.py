"""Conditions on single rows: a table's checks and a producer's predicate."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from rowtide.errors import QueryError
from rowtide.sql.duck import Aborted, Duck, Input
from rowtide.sql.functions import is_private
from rowtide.sql.source import describe, source
from rowtide.sql.user_words import user_words
from rowtide_schemas.arrays import Mask, flags
from rowtide_schemas.errors import Fault
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import Check

_CHANGING_NODES = (
    exp.CurrentDate,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.CurrentUser,
    exp.Localtime,
    exp.Localtimestamp,
    exp.SessionUser,
)
_CHANGING_FUNCTIONS = re.compile(
    "ago|current_.*|gen_random_uuid|get_current_.*|getvariable|now|pg_.*|random|today|transaction_timestamp"
    "|txid_current|uuid|uuidv[47]|version|user|session_user"
)


class Condition(NamedTuple):
    test: str
    """SQL that is true for a good row and false for a bad one."""
    label: str
    columns: tuple[str, ...]

    @classmethod
    def of_check(cls, check: Check) -> "Condition":
        return cls(f"({check.condition}) IS NOT FALSE", f"CHECK ({check.condition})", check.columns)


def changing_part(expression: exp.Expr) -> exp.Expr | None:
    """A part whose value depends on when it is worked out."""
    for node in expression.walk():
        if isinstance(node, _CHANGING_NODES):
            return node
        if isinstance(node, exp.Anonymous):
            name = node.name.lower()
            arguments = len(node.expressions) + (
                isinstance(node.parent, exp.Dot) and node.arg_key == "expression"
            )
            if _CHANGING_FUNCTIONS.fullmatch(name) or (name, arguments) == ("age", 1):
                return node
    return None


def refuse_private_functions(expression: exp.Expr, role: str) -> None:
    """On a direct connection too, since a server may have to work out the same expression."""
    for call in expression.find_all(exp.Anonymous):
        if is_private(call.name):
            raise QueryError(f"{role} cannot use {call.name}(), which is not available on a server.")


def condition_columns(duck: Duck, expression: exp.Expr, schema: RecordSchema, role: str) -> tuple[str, ...]:
    """The columns that a condition uses. Refuses one that is not a true-or-false function of one row."""
    words = (word for word in user_words(expression) if not schema.find(word.name))
    if changing := changing_part(expression) or next(words, None):
        raise QueryError(
            f"{role} must always give the same answer for a row, so it cannot use {describe(changing)}."
        )
    refuse_private_functions(expression, role)
    if expression.find(exp.Query, exp.Window, exp.Placeholder, exp.Star):
        raise QueryError(f"{role} sees one row, so it cannot hold a subquery, a window, * or a parameter.")
    sql, no_rows = source(expression), Input(schema.arrow.empty_table(), schema.columns)
    with duck.run(f"SELECT TRY({sql}) FROM rows WHERE {sql}", None, {"rows": no_rows}) as answer:
        if answer.sql_types != ["BOOLEAN"]:
            raise QueryError(f"{role} must be true or false, and {sql} is not.")
    return columns_named(expression, schema)


def columns_named(expression: exp.Expr, schema: RecordSchema) -> tuple[str, ...]:
    used = (schema.find(node.name) for node in expression.find_all(exp.Identifier, bfs=False))
    return tuple(dict.fromkeys(column.name for column in used if column))


def failures(
    duck: Duck, conditions: Sequence[Condition], rows: pa.RecordBatch, schema: RecordSchema
) -> list[Fault]:
    """The first broken condition of each row, in row order."""
    if not conditions or not len(rows):
        return []
    faults: dict[int, Fault] = {}
    for condition, passed in zip(conditions, _judged(duck, conditions, rows, schema), strict=True):
        for row in np.flatnonzero(~flags(passed)).tolist():
            if row not in faults:
                faults[row] = _fault(condition, rows, row, computed=passed[row].is_valid)
    return [faults[row] for row in sorted(faults)]


def satisfied(
    duck: Duck, conditions: Sequence[Condition], rows: pa.RecordBatch, schema: RecordSchema
) -> list[Mask]:
    """The rows that meet each condition. One on which it fails does not."""
    if not conditions or not len(rows):
        return [np.zeros(0, bool) for _ in conditions]
    return [flags(passed) for passed in _judged(duck, conditions, rows, schema)]


def verdict(
    duck: Duck, condition: Condition, rows: pa.RecordBatch, schema: RecordSchema
) -> tuple[Mask, Fault | None]:
    """The rows that meet it, and the first on which it cannot be worked out."""
    if not len(rows):
        return np.zeros(0, bool), None
    [passed] = _judged(duck, [condition], rows, schema)
    failed = np.flatnonzero(flags(passed.is_null())).tolist()
    return flags(passed), _fault(condition, rows, failed[0], computed=False) if failed else None


def _judged(
    duck: Duck, conditions: Sequence[Condition], rows: pa.RecordBatch, schema: RecordSchema
) -> list[pa.Array]:
    used = {name for condition in conditions for name in condition.columns} or {schema.names[0]}
    columns = [column for column in schema.columns if column.name in used]
    return list(
        _verdicts(duck, conditions, rows.select([column.name for column in columns]), columns).columns
    )


def _verdicts(
    duck: Duck, conditions: Sequence[Condition], rows: pa.RecordBatch, columns: Sequence[Column]
) -> pa.RecordBatch:
    """A column for each condition, null where it fails. TRY lets some errors through, so those are sought."""
    try:
        tests = ", ".join(
            f"TRY({condition.test}) AS c{number}" for number, condition in enumerate(conditions)
        )
        return duck.evaluate(f"SELECT {tests} FROM rows", rows=rows, columns=columns)
    except Aborted:
        raise
    except QueryError:
        pass
    if (half := len(rows) // 2) > 0:
        return pa.concat_batches(
            [_verdicts(duck, conditions, part, columns) for part in (rows[:half], rows[half:])]
        )
    failed = [pa.nulls(1, pa.bool_())]
    alone = (
        [_verdicts(duck, [each], rows, columns)[0] for each in conditions] if len(conditions) > 1 else failed
    )
    return pa.record_batch(alone, [f"c{number}" for number in range(len(alone))])


def _fault(condition: Condition, rows: pa.RecordBatch, row: int, *, computed: bool) -> Fault:
    values = ", ".join(f"{name} = {_shown(rows[name][row])}" for name in condition.columns) or "the row"
    reason = f"{values} breaks {condition.label}" if computed else f"{condition.label} fails on {values}"
    return Fault(row, next(iter(condition.columns), None), reason)


def _shown(value: pa.Scalar) -> str:
    if not value.is_valid:
        return "NULL"
    text = repr(value.as_py()) if pa.types.is_string(value.type) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
