"""Brings what DuckDB gives to the forms that users expect: in Arrow, as dicts and in pandas."""

import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa

from rowtide.errors import Error, QueryError
from rowtide_schemas.arrays import from_numbers, validity

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

_SQL_TYPE = b"rowtide.sql_type"
_LOST_IN_ARROW = ("UUID", "HUGEINT", "INTERVAL")
_UNREADABLE = re.compile(r"\b(BIT|BIGNUM|UHUGEINT)([\[,)]|$)")
"""At any depth. Arrow would give the first two as DuckDB's own bytes, and a large UHUGEINT as negative."""
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_DAYS_IN_A_MONTH = 30
"""As DuckDB itself counts when it compares intervals."""


def result_schema(
    names: Sequence[str], types: Sequence[pa.DataType], sql_types: Sequence[object]
) -> pa.Schema:
    """Give every column its own name, and note the SQL types that Arrow's types do not tell."""
    fields: dict[str, pa.Field] = {}
    for name, arrow_type, sql_type in zip(names, types, map(str, sql_types), strict=True):
        if _UNREADABLE.search(_QUOTED.sub("", sql_type)):
            raise QueryError(f"Column {name} is a {sql_type}, which only DuckDB can read. Cast it to TEXT.")
        unique, repeats = name, 0
        while unique in fields or (repeats and unique in names):
            repeats += 1
            unique = f"{name}_{repeats}"
        if pa.types.is_dictionary(arrow_type):
            arrow_type = arrow_type.value_type
        elif pa.types.is_interval(arrow_type):
            arrow_type = pa.duration("us")
        noted = sql_type != "INTERVAL" and any(lost in sql_type for lost in _LOST_IN_ARROW)
        fields[unique] = pa.field(unique, arrow_type, metadata={_SQL_TYPE: sql_type} if noted else None)
    return pa.schema(fields.values())


def relabel(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch under what `result_schema` gave for it."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    columns = [
        _durations(column) if pa.types.is_interval(column.type) else column for column in batch.columns
    ]
    return pa.record_batch(columns, schema=schema)


def to_dicts(batch: pa.RecordBatch) -> list[Row]:
    columns = [to_python(field, column) for field, column in zip(batch.schema, batch.columns, strict=True)]
    names = batch.schema.names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def to_pandas(table: pa.Table) -> "pandas.DataFrame":
    """Left to itself, Arrow would turn integers into floats wherever there is a NULL beside them."""
    try:
        import pandas
    except ImportError:
        raise Error("to_pandas() needs pandas: pip install pandas") from None
    series = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        if (field.metadata or {}).get(_SQL_TYPE) == b"HUGEINT":
            # A sum of integers is 128 bits wide, which pandas would hold as Decimal objects.
            with suppress(pa.ArrowInvalid):
                column = column.cast(pa.int64())
        if pa.types.is_nested(column.type):
            series[field.name] = pandas.Series(to_python(field, column), dtype=object)
        elif column.null_count and pa.types.is_integer(column.type):
            nullable = pandas.api.types.pandas_dtype(str(column.type).title().replace("Ui", "UI"))
            series[field.name] = column.to_pandas(types_mapper={column.type: nullable}.get)
        else:
            series[field.name] = column.to_pandas()
    return pandas.DataFrame(series)


def to_python(field: pa.Field, column: pa.Array) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist(
            maps_as_pydicts="strict" if pa.types.is_nested(field.type) else None
        )
    except (OverflowError, ValueError, TypeError, KeyError):
        raise QueryError(
            f"Column {field.name} has a value that Python cannot hold. Cast it to TEXT."
        ) from None
    if field.metadata and _SQL_TYPE in field.metadata:
        return list(map(_converter(field.metadata[_SQL_TYPE].decode()), values))
    return values


def _durations(intervals: pa.Array) -> pa.Array:
    parts = np.frombuffer(
        intervals.buffers()[1] or b"", _INTERVAL, len(intervals), intervals.offset * _INTERVAL.itemsize
    )
    days = parts["months"].astype(np.int64) * _DAYS_IN_A_MONTH + parts["days"]
    return from_numbers(
        days * 86_400_000_000 + parts["nanoseconds"] // 1000, pa.duration("us"), validity(intervals)
    )


def _timedelta(interval: pa.MonthDayNano) -> timedelta:
    return timedelta(
        interval.months * _DAYS_IN_A_MONTH + interval.days, microseconds=interval.nanoseconds // 1000
    )


@lru_cache(maxsize=256)
def _converter(sql_type: str) -> Callable[[Any], Any]:
    """Arrow gives a UUID as text and a HUGEINT as a Decimal, at any depth."""
    parsed = duckdb.sqltype(sql_type)
    inner = dict(parsed.children) if parsed.id in ("list", "array", "map", "struct") else {}
    parts = {name: _converter(str(child)) for name, child in inner.items() if not isinstance(child, int)}
    converters: dict[str, Callable[[Any], Any]] = {
        "uuid": uuid.UUID,
        "interval": _timedelta,
        "hugeint": int,
        "list": lambda items: list(map(parts["child"], items)),
        "array": lambda items: list(map(parts["child"], items)),
        "map": lambda pairs: {parts["key"](key): parts["value"](value) for key, value in pairs.items()},
        "struct": lambda fields: {name: parts.get(name, _same)(value) for name, value in fields.items()},
    }
    convert = converters.get(parsed.id, _same)
    return lambda value: None if value is None else convert(value)


def _same(value: Any) -> Any:
    return value
