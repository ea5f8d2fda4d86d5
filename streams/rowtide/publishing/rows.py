"""Cuts whatever a caller publishes into input batches."""

import dataclasses
import os
import reprlib
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, groupby, islice
from typing import Any
from uuid import UUID

import pyarrow as pa

from rowtide.arrays import slices
from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch, RowSource, Unreadable
from rowtide_schemas.schema import RecordSchema

ROWS_PER_BATCH = 2000
"""So many tuples of the greatest size still fit one Arrow array."""
_FEW_ROWS = 32
_ARROW_BYTES = 4 * 1024 * 1024
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, date, datetime, time, Decimal, UUID})


def input_batches(rows: Any, schema: RecordSchema, first: int = 1) -> Iterator[InputBatch]:
    """Rows are numbered from `first`, but a RowSource numbers its own."""
    if isinstance(rows, str | os.PathLike):
        raise InputError(
            "To publish a file, pass rowtide_connectors.files.InputFile(path), or run rowtide publish."
        )
    if isinstance(rows, bytes) or not (_is_whole(rows) or _is_row(rows) or isinstance(rows, Iterable)):
        raise InputError(
            f"Cannot publish a {type(rows).__name__}. Give dicts, dataclasses, Arrow, pandas or polars."
        )
    for whole, items in groupby([rows] if _is_whole(rows) or _is_row(rows) else rows, key=_is_whole):
        if whole:
            pieces: Iterable[Any] = chain.from_iterable(_pieces(item, schema) for item in items)
        else:
            pieces = _row_lists(items)
        for piece in pieces:
            if isinstance(piece, InputBatch):
                yield piece
            else:
                yield _numbered(piece, first)
                first += len(piece)


async def async_input_batches(rows: AsyncIterable[Any], schema: RecordSchema) -> AsyncIterator[InputBatch]:
    first, finished, items = 1, False, aiter(rows)
    while not finished:
        some: list[Any] = []
        async for item in items:
            some.append(as_dict(item))
            if len(some) == ROWS_PER_BATCH or _is_whole(item):
                break
        else:
            finished = True
        for batch in input_batches(some, schema, first):
            yield batch
            first += len(batch.numbers) + len(batch.unreadable)


def as_dict(row: Any) -> Any:
    """A copy of a row, which its owner may go on to change. What is no row comes back as it is."""
    if isinstance(row, dict | Mapping):
        values = dict(row)
    elif dataclasses.is_dataclass(row) and not isinstance(row, type):
        values = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    elif convert := getattr(row, "_asdict", None) or getattr(row, "model_dump", None):
        values = convert()
    else:
        return row
    if not _IMMUTABLE.issuperset(map(type, values.values())):
        # What cannot be copied is no value of any column, and will be refused by name.
        with suppress(TypeError, RecursionError):
            values = {name: v if type(v) in _IMMUTABLE else deepcopy(v) for name, v in values.items()}
    return values


def few_rows(rows: Any) -> list[dict[str, Any]] | None:
    """Copies of them, if they are only a few, and plain rows that are all in hand."""
    items = rows if isinstance(rows, list | tuple) and not _is_row(rows) else [rows]
    if not 0 < len(items) <= _FEW_ROWS or any(map(_is_whole, items)):
        return None
    copies = list(map(as_dict, items))
    return copies if all(isinstance(row, dict) for row in copies) else None


def _is_row(item: Any) -> bool:
    return isinstance(as_dict(item), dict)


def _is_whole(item: Any) -> bool:
    """Whether this is a table of rows, rather than one row."""
    return type(item) is not dict and (hasattr(item, "__arrow_c_stream__") or hasattr(item, "input_batches"))


def _pieces(whole: Any, schema: RecordSchema) -> Iterator[InputBatch | pa.RecordBatch | list[Any]]:
    if isinstance(whole, RowSource):
        yield from whole.input_batches(schema)
        return
    if isinstance(whole, pa.RecordBatch):
        yield from slices(whole, size=_ARROW_BYTES)
        return
    if (pandas := sys.modules.get("pandas")) and isinstance(whole, pandas.DataFrame):
        frame = whole.reset_index([name for name in whole.index.names if name not in (None, *whole.columns)])
        if (whole := _frame_as_arrow(frame)) is None:
            yield from _row_lists(frame.astype(object).where(frame.notna(), None).to_dict("records"))
            return
    try:
        for batch in pa.RecordBatchReader.from_stream(whole):
            yield from slices(batch, size=_ARROW_BYTES)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read the {type(whole).__name__} as a table: {error}") from error


def _frame_as_arrow(frame: Any) -> pa.Table | None:
    """None where each row must be judged by itself: Arrow would refuse mixed types, or merge dicts' keys."""
    if frame.columns.has_duplicates:
        raise InputError(
            f"The data frame has two columns named {frame.columns[frame.columns.duplicated()][0]}."
        )
    with suppress(pa.ArrowException, OverflowError, ValueError):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        return None if any(map(pa.types.is_nested, table.schema.types)) else table
    return None


def _row_lists(rows: Iterable[Any]) -> Iterator[list[Any]]:
    copies = map(as_dict, rows)
    while batch := list(islice(copies, ROWS_PER_BATCH)):
        yield batch


def _numbered(rows: pa.RecordBatch | list[Any], first: int) -> InputBatch:
    if isinstance(rows, pa.RecordBatch) or all(isinstance(row, dict) for row in rows):
        return InputBatch(rows, range(first, first + len(rows)))
    numbered = dict(enumerate(rows, first))
    good = {number: row for number, row in numbered.items() if isinstance(row, dict)}
    unreadable = [
        Unreadable(number, repr(row).encode(), f"{reprlib.repr(row)} is not a dict or a dataclass")
        for number, row in numbered.items()
        if number not in good
    ]
    return InputBatch(list(good.values()), list(good), unreadable=unreadable)
