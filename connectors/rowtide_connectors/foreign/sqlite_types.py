"""The type that a SQLite column is meant to have."""

import re
from collections.abc import Callable, Iterator, Sequence

from rowtide.connectors import Column
from rowtide_connectors.sqlite.values import Value, typed
from rowtide_schemas.conform import conform
from rowtide_schemas.datatypes import MAX_DECIMAL_DIGITS
from rowtide_schemas.schema import RecordSchema

_SURE = {"INT": "BIGINT", "CHAR|CLOB|TEXT": "TEXT", "BLOB": "BLOB", "REAL|FLOA|DOUB": "DOUBLE"}
"""In the order in which SQLite tries them."""
_HINTED = {
    "BOOL": "BOOLEAN",
    "TIMESTAMPTZ|WITH TIME ZONE": "TIMESTAMPTZ",
    "^DATE$": "DATE",
    "DATE|TIMESTAMP": "TIMESTAMP",
    "^TIME$": "TIME",
    "DEC|NUM|MONEY": "DOUBLE",
    "JSON|STRING": "TEXT",
}
_STORED: dict[frozenset[type], str] = {
    frozenset({int}): "BIGINT",
    frozenset({float}): "DOUBLE",
    frozenset({int, float}): "DOUBLE",
    frozenset({bytes}): "BLOB",
}


def suited_column(name: str, declared: str, sample: Callable[[str], Sequence[Value]]) -> Column:
    """A type such as DATE means nothing to SQLite, so it is believed only if a sample of values fits it."""
    if sure := next(_matching(_SURE, declared), None):
        return Column(name, _column(sure).avro)
    values = [value for value in sample(name) if value is not None]
    hinted = (each for each in (*_decimal(declared), *_matching(_HINTED, declared)) if _fit(values, each))
    return Column(name, _column(next(hinted, _STORED.get(frozenset(map(type, values)), "TEXT"))).avro)


def _matching(types: dict[str, str], declared: str) -> Iterator[str]:
    return (sql_type for words, sql_type in types.items() if re.search(words, declared, re.IGNORECASE))


def _decimal(declared: str) -> Iterator[str]:
    if sizes := re.fullmatch(r"(?:DECIMAL|NUMERIC) *\( *(\d+) *(?:, *(\d+) *)?\)", declared, re.IGNORECASE):
        precision, scale = int(sizes[1]), int(sizes[2] or 0)
        if max(scale, 1) <= precision <= MAX_DECIMAL_DIGITS:
            yield f"DECIMAL({precision},{scale})"


def _fit(values: Sequence[Value], sql_type: str) -> bool:
    columns = [_column(sql_type)]
    return not conform(typed(columns, [values]), RecordSchema.build("sample", None, columns))[1]


def _column(sql_type: str) -> Column:
    return Column.from_sql("value", sql_type)
