"""Finds the keys that a WHERE clause pins, so that a latest query reads those rows and no others."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from rowtide.errors import QueryError
from rowtide.sql.dialect import clauses_beyond
from rowtide.sql.duck import Duck
from rowtide.sql.parameters import NOT_PLAIN, Bindings, bindings_for, plain_value
from rowtide.sql.source import source
from rowtide_schemas.conform import conform_column
from rowtide_schemas.keys import encode_key, encode_keys
from rowtide_schemas.schema import Column
from rowtide_schemas.table import TableDefinition

Picks = tuple[tuple[str, str], ...]
"""Each result column's name, and the table's column that it shows."""

_MAX_KEYS = 10_000
_MAX_LISTED_KEYS = 100_000


class KeyFilter(NamedTuple):
    select: exp.Select
    alias: str
    columns: Sequence[Column]
    choices: Sequence[Sequence[exp.Expr]]
    """For each key column, the constants of which it must equal one, or a lone `ANY(?)`."""

    def exact_keys(self, bindings: Bindings) -> list[bytes] | None:
        """The keys, if every constant is a Python value of just the column's type."""
        values = [_plain_values(constants, bindings) for constants in self.choices]
        if prod(map(len, values)) > _MAX_LISTED_KEYS:
            return None
        keys = [encode_key(combination, self.columns) for combination in product(*values)]
        return None if None in keys else sorted({key for key in keys if key is not None})

    def candidate_keys(self, bindings: Bindings, duck: Duck) -> list[bytes] | None:
        """Keys that include every match, or None if that cannot be known without comparing each row."""
        if any(map(_list_parameter, (constants[0] for constants in self.choices))):
            return None
        values = []
        for column, constants in zip(self.columns, self.choices, strict=True):
            rendered = [source(constant) for constant in constants]
            types = ", ".join(f"typeof({sql})" for sql in rendered)
            casts = ", ".join(f"TRY_CAST({sql} AS {column.sql_type})" for sql in rendered)
            try:
                found = duck.evaluate(f"SELECT [{types}], [{casts}]", bindings_for(bindings, *constants))
            except QueryError:
                return None
            for type_name, cast in zip(found[0][0].as_py(), found[1].flatten(), strict=True):
                # Text that is no value of the column's type is an error, which is for DuckDB to report.
                if not _compares_exactly(column, type_name) or (type_name == "VARCHAR" and not cast.is_valid):
                    return None
            values.append(conform_column(found[1].flatten(), column)[0].drop_null().to_pylist())
        rows = [
            dict(zip((column.name for column in self.columns), row, strict=True)) for row in product(*values)
        ]
        schema = pa.schema({column.name: column.arrow_type for column in self.columns})
        return sorted(set(encode_keys(pa.RecordBatch.from_pylist(rows, schema), self.columns).to_pylist()))


def key_filter(node: exp.Table, alias: str, definition: TableDefinition) -> KeyFilter | None:
    select = node.parent_select
    if not definition.key or select is None or not isinstance(node.parent, exp.From | exp.Join):
        return None
    joins = select.args.get("joins") or ()
    if (
        node.parent.parent is not select
        or clauses_beyond(node, "this", "db", "alias")
        or node.alias_column_names
    ):
        return None
    # These choose their rows before WHERE applies, so leaving rows out would change their choice.
    if select.args.get("sample") or any(join.method or join.kind in ("ANTI", "SEMI") for join in joins):
        return None
    qualifiers = {alias.lower()} if joins else {alias.lower(), ""}
    pinned: dict[str, Sequence[exp.Expr]] = {}
    for condition in conjuncts(select):
        for column, constants in equalities(condition):
            if column.table.lower() in qualifiers and (
                all(map(_is_constant, constants)) or (len(constants) == 1 and _list_parameter(constants[0]))
            ):
                pinned[column.name.lower()] = constants
    choices = [pinned.get(name.lower(), ()) for name in definition.key]
    if 0 < prod(map(len, choices)) <= _MAX_KEYS:
        return KeyFilter(select, alias.lower(), definition.key_columns, choices)
    return None


def picked_columns(
    select: exp.Select, alias: str, pinned: int, definition: TableDefinition, pseudo_columns: Sequence[str]
) -> Picks | None:
    """None if the query does more than pick columns of the rows that its `pinned` equalities choose."""
    if clauses_beyond(select, "expressions", "from_", "where") or len(conjuncts(select)) != pinned:
        return None
    known = {name.lower(): name for name in (*definition.schema.names, *pseudo_columns)}
    columns = []
    for selected in select.expressions:
        column = selected.unalias()
        if isinstance(selected, exp.Star) and not clauses_beyond(selected):
            columns += [(name, name) for name in definition.shown.schema.names]
        elif isinstance(column, exp.Column) and column.table.lower() in ("", alias) and not column.db:
            if not (name := known.get(column.name.lower())):
                return None
            columns.append((selected.alias or name, name))
        else:
            return None
    return tuple(columns)


def conjuncts(select: exp.Select) -> list[exp.Expr]:
    return parts_of(where.this) if (where := select.args.get("where")) else []


def parts_of(whole: exp.Expr) -> list[exp.Expr]:
    """The conditions that AND joins in it."""
    pending, found = [whole], []
    while pending:
        condition = pending.pop().unnest()
        if isinstance(condition, exp.And):
            pending += [condition.left, condition.right]
        else:
            found.append(condition)
    return found


def equalities(condition: exp.Expr) -> Iterator[tuple[exp.Column, Sequence[exp.Expr]]]:
    if isinstance(condition, exp.EQ):
        sides = [(condition.left, [condition.right]), (condition.right, [condition.left])]
    else:
        sides = [(condition.this, condition.expressions)] if isinstance(condition, exp.In) else []
    return ((column, others) for column, others in sides if isinstance(column, exp.Column) and not column.db)


def _list_parameter(node: exp.Expr) -> exp.Placeholder | None:
    inner = node.this.unnest() if isinstance(node, exp.Any) else None
    return inner if isinstance(inner, exp.Placeholder) else None


def _plain_values(constants: Sequence[exp.Expr], bindings: Bindings) -> Sequence[object]:
    if parameter := _list_parameter(constants[0]):
        listed = plain_value(parameter, bindings)
        return listed if isinstance(listed, list | tuple) else [NOT_PLAIN]
    return [plain_value(constant, bindings) for constant in constants]


def _is_constant(node: exp.Expr) -> bool:
    while isinstance(node, exp.Cast | exp.Neg | exp.Paren):
        node = node.this
    return isinstance(node, exp.Literal | exp.Placeholder | exp.Boolean | exp.Null)


def _compares_exactly(column: Column, constant_type: str) -> bool:
    """Whether only one value of the column can equal such a constant: '7' and '07' both equal 7."""
    if constant_type in (column.sql_type, "VARCHAR", '"NULL"'):
        return True
    if pa.types.is_integer(column.arrow_type) or pa.types.is_decimal(column.arrow_type):
        return bool(re.fullmatch(r"[A-Z]*INT(EGER)?|DECIMAL\(.*\)", constant_type))
    is_moment = pa.types.is_date(column.arrow_type) or pa.types.is_timestamp(column.arrow_type)
    return is_moment and bool(re.fullmatch("DATE|TIMESTAMP[A-Z_ ]*", constant_type))
