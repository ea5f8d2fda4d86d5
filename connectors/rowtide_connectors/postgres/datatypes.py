"""PostgreSQL's types as Rowtide's, and its text as their values."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.connectors import Column, native_type, with_native_type
from rowtide_schemas import arrays
from rowtide_schemas.datatypes import MAX_DECIMAL_DIGITS

_TYPES = {
    "boolean": "BOOLEAN",
    "smallint": "SMALLINT",
    "integer": "INTEGER",
    "bigint": "BIGINT",
    "real": "FLOAT",
    "double precision": "DOUBLE",
    "uuid": "UUID",
    "bytea": "BLOB",
    "date": "DATE",
    "time without time zone": "TIME",
    "timestamp without time zone": "TIMESTAMP",
    "timestamp with time zone": "TIMESTAMPTZ",
}
_TRUE = arrays.scalar("t")


@lru_cache(maxsize=100_000)
def column_of(name: str, native: str, *, is_key: bool, as_text: bool) -> Column:
    """An array is text too, since any may have more dimensions or other bounds than a list can."""
    sql_type = _TYPES.get(re.sub(r"\(\d+\)", "", native), "TEXT")
    if digits := re.fullmatch(r"numeric\((\d+),(\d+)\)", native):
        fits = int(digits[2]) <= int(digits[1]) <= MAX_DECIMAL_DIGITS
        sql_type = f"DECIMAL({digits[1]},{digits[2]})" if fits else "TEXT"
    if as_text or (is_key and sql_type in ("FLOAT", "DOUBLE")):
        sql_type = "TEXT"
    return with_native_type(Column(name, Column.from_sql("c", sql_type).avro), "postgres", native)


def is_number_as_text(column: Column) -> bool:
    return (
        column.arrow_type == pa.string()
        and (native_type(column, "postgres") or "").partition("(")[0] == "numeric"
    )


def values(texts: pa.Array, column: Column) -> pa.Array:
    """They stay text if one has no equal, such as an infinite date. Rowtide then suspends its row."""
    arrow = column.arrow_type
    if arrow == pa.bool_():
        return pc.equal(texts, _TRUE)
    if arrow == pa.binary():
        offsets, digits = arrays.spans(pc.binary_replace_slice(texts, 0, len(r"\x"), ""))
        content = bytes.fromhex(digits.tobytes().decode())
        return arrays.from_spans(np.diff(offsets) // 2, content, arrow, arrays.validity(texts))
    try:
        return texts if pa.types.is_time(arrow) else texts.cast(arrow)
    except pa.ArrowInvalid:
        return texts
