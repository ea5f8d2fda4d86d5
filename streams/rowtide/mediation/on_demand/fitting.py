"""Checks a function's rows as `publish` would, and packs the columns that were asked for."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rowtide.mediation.on_demand.messages import MAX_PIECE_BYTES, Misfit, as_stream
from rowtide.predicates.reading import predicate_of
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.publisher import producer_predicate
from rowtide.settings import shown_size
from rowtide.sql.conditions import failures
from rowtide.sql.duck import Duck
from rowtide_schemas.conform import conform
from rowtide_schemas.schema import RecordSchema

_ROW = "_op"
"""No column can have this name."""


class Unfit(Exception):
    def __init__(self, row: int, column: str | None, reason: str) -> None:
        super().__init__(f"row {row}{f', column {column}' if column else ''}: {reason}")
        self.misfit = Misfit(row=row, column=column, reason=reason)


class Fitter:
    """Making one blocks, as does each call."""

    def __init__(self, schema: RecordSchema, where: str | None, duck: Duck) -> None:
        # A row may leave out a key that was not asked for.
        self._schema = schema.with_columns(replace(each, nullable=True) for each in schema.columns)
        self._required = {each.name for each in schema.columns if not each.nullable}
        self._duck = duck
        self._promises = [] if where is None else [producer_predicate(duck, schema, where)]
        self._fixed = {
            name: partial(pa.repeat, pa.scalar(value, schema.arrow.field(name).type))
            for name, value in predicate_of(where, schema, duck).pinned().items()
        }

    def fit(self, given: InputBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """With every column of the table. `columns` are those that were asked for."""
        for bad in given.unreadable[:1]:
            raise Unfit(bad.number, bad.column, bad.reason)
        rows, faults = conform(given.rows, self._schema, self._fixed)
        for fault in (faults or failures(self._duck, self._promises, rows, self._schema))[:1]:
            raise Unfit(int(given.numbers[fault.row]), fault.column, fault.reason)
        for name in (name for name in columns if name in self._required and rows[name].null_count):
            row = rows[name].is_null().index(True).as_py()
            raise Unfit(int(given.numbers[row]), name, "is missing, and cannot be NULL")
        return rows


def require_distinct(keys: Sequence[pa.RecordBatch]) -> None:
    """Rows that leave their key out cannot be judged. This blocks."""
    rows = pa.Table.from_batches(keys)
    numbered = rows.append_column(_ROW, pa.array(np.arange(1, len(rows) + 1))).drop_null()
    firsts = numbered.group_by(rows.schema.names, use_threads=False).aggregate([(_ROW, "min")])
    if len(repeats := np.setdiff1d(numbered[_ROW], firsts[f"{_ROW}_min"])):
        raise Unfit(int(repeats[0]), rows.schema.names[0], "an earlier row has the same key")


def packed(rows: pa.RecordBatch, first: int) -> Iterator[str]:
    """For one piece or more. `first` is the number of the first row."""
    if (rows.nbytes <= MAX_PIECE_BYTES) and len(stream := as_stream(rows)) <= MAX_PIECE_BYTES:
        yield base64.b64encode(stream).decode()
    elif half := len(rows) // 2:
        yield from packed(rows[:half], first)
        yield from packed(rows[half:], first + half)
    else:
        raise Unfit(first, None, f"it is larger than {shown_size(MAX_PIECE_BYTES)}")
