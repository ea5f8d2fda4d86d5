"""Checks users' rows against a table, and encodes the good ones."""

import json
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from heapq import merge
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rowtide.access.sight import narrowed
from rowtide.arrays import Integers, keep, lengths
from rowtide.clock import now_micros
from rowtide.errors import Refusal
from rowtide.output.spelling import plain_json
from rowtide.publishing.inputs import InputBatch, Unreadable
from rowtide.publishing.outgoing import Outgoing
from rowtide.sql.conditions import Condition, failures
from rowtide.sql.dialect import parse_one, with_user
from rowtide.sql.duck import Duck
from rowtide.suspense.entries import id_of
from rowtide.tuples.rules import Rules, event_times
from rowtide_schemas import codec
from rowtide_schemas.conform import conform
from rowtide_schemas.errors import Fault
from rowtide_schemas.flaws import show
from rowtide_schemas.keys import encode_keys
from rowtide_schemas.table import MAX_TUPLE_BYTES, TableDefinition


class Encoded(NamedTuple):
    tuples: Outgoing
    rows: Integers
    """The index in the input of each tuple's row."""
    refusals: Iterator[tuple[str, Refusal]]
    """Every bad row in order, with the stage that failed."""
    times: pa.Array
    """Each tuple's event time."""


class Author(NamedTuple):
    """What is known of whoever gives the rows."""

    user: str
    predicates: Sequence[Condition] = ()
    columns: Collection[str] | None = None
    """The only ones that its rows may have."""


class Encoder:
    def __init__(self, definition: TableDefinition, schema_id: int, duck: Duck, author: Author) -> None:
        self.definition = definition if author.columns is None else narrowed(definition, author.columns)
        """The table as its rows are to be given."""
        self._table = definition
        self._schema_id = schema_id
        self._duck = duck
        self._author = author
        self._rules = Rules(definition, duck)
        self.computed = {name: partial(self._default, name) for name in definition.computed_defaults}

    @property
    def kind(self) -> Hashable:
        """Encoders that exist at once and are of one kind treat any row alike."""
        user, predicates, columns = self._author
        rules = tuple(predicates), None if columns is None else frozenset(columns)
        return id(self._table), self._schema_id, rules, user if self.computed else None

    @property
    def runs_sql(self) -> bool:
        return bool(self._table.checks or self.computed or self._author.predicates)

    def encode(self, given: InputBatch) -> Encoded:
        definition = self._table
        rows, faults = conform(given.rows, self.definition.schema, self.computed)
        indexes = np.delete(np.arange(len(given.rows)), [fault.row for fault in faults])
        if self.definition is not definition:
            rows, unfilled = conform(rows, definition.schema, self.computed)
            faults += [replace(fault, row=int(indexes[fault.row])) for fault in unfilled]
            indexes = np.delete(indexes, [fault.row for fault in unfilled])
        values = codec.encode(rows, definition.schema, self._schema_id)
        sizes = lengths(values)
        oversized = [
            Fault(
                row, _largest_column(rows, row), f"the tuple is {sizes[row]:,} bytes, and the limit is 1 MB"
            )
            for row in np.flatnonzero(sizes > MAX_TUPLE_BYTES).tolist()
        ]
        staged = {fault.row: ("publish", fault) for fault in faults}
        for stage, found in (
            ("publish", oversized + self._rules.faults(rows, now_micros())),
            ("predicate", failures(self._duck, self._author.predicates, rows, definition.schema)),
        ):
            staged |= {int(indexes[fault.row]): (stage, fault) for fault in found}
        if len(staged) > len(faults):
            good = np.isin(indexes, list(staged), invert=True)
            rows, values, indexes = keep(rows, good), keep(values, good), indexes[good]
        keys = encode_keys(rows, definition.key_columns) if definition.key else None
        return Encoded(
            Outgoing.of(keys, values), indexes, _refusals(given, staged), event_times(rows, definition)
        )

    def fill_defaults(self, rows: Collection[dict[str, Any]]) -> None:
        """Give rows the computed defaults that they lack, such as `now()` or `current_user`."""
        for name, compute in self.computed.items():
            if lacking := [row for row in rows if name.lower() not in map(str.lower, row)]:
                for row, value in zip(lacking, compute(len(lacking)), strict=True):
                    row[name] = plain_json(_python(value))

    def _default(self, name: str, count: int) -> pa.Array:
        value = f"CAST({self._table.computed_defaults[name]} AS {self._table.column(name).sql_type})"
        query = with_user(parse_one(f"SELECT {value} FROM range(?)"), self._author.user)
        return self._duck.evaluate(query.text, {"1": count}).column(0)


def _refusals(given: InputBatch, faults: Mapping[int, tuple[str, Fault]]) -> Iterator[tuple[str, Refusal]]:
    def refusal(number: int, cause: Fault | Unreadable, content: bytes, identity: str | None) -> Refusal:
        return Refusal(given.place, number, cause.column, cause.reason, content, identity and id_of(identity))

    unreadable = (
        ("read", refusal(each.number, each, each.content, each.identity)) for each in given.unreadable
    )
    invalid = (
        (stage, refusal(int(given.numbers[row]), fault, _as_json(given, row), given.identities(row)))
        for row, (stage, fault) in sorted(faults.items())
    )
    return merge(unreadable, invalid, key=lambda refused: refused[1].row)


def _largest_column(rows: pa.RecordBatch, row: int) -> str:
    return str(max(rows.schema.names, key=lambda name: rows[name].slice(row, 1).nbytes))


def _as_json(given: InputBatch, index: int) -> bytes:
    if isinstance(given.rows, pa.RecordBatch):
        row = {
            name: _python(column[index])
            for name, column in zip(given.rows.schema.names, given.rows.columns, strict=True)
        }
    else:
        row = {str(name): value for name, value in given.rows[index].items()}
    return row_json(row)


def row_json(row: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(plain_json(row), ensure_ascii=False).encode(errors="backslashreplace")
    except (ValueError, RecursionError):
        return json.dumps({name: show(value) for name, value in row.items()}).encode()


def _python(value: pa.Scalar) -> Any:
    """The value may be bad precisely because Python cannot hold it."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return pa.array([value]).to_string(top_level_indent=0, indent=0, skip_new_lines=True)
