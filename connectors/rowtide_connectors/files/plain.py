"""Rewrites what people save into the plain form that a table's columns take.

A value that cannot be read stays as it is, to be refused with its row.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from rowtide_connectors.files import words
from rowtide_connectors.files.arrays import is_text, partition, values_by_key
from rowtide_connectors.files.conventions import Conventions
from rowtide_connectors.files.dates import ISO_DATE, ISO_TIMESTAMP
from rowtide_connectors.files.json_rows import to_json
from rowtide_connectors.files.numbers import POINT_OR_THOUSANDS
from rowtide_schemas.datatypes import NUMERIC, Kind
from rowtide_schemas.schema import Column

_TEXTUAL = frozenset({Kind.TEXT, Kind.ENUM, Kind.BLOB})
_ALREADY_PLAIN = {
    Kind.BOOLEAN: "true|false",
    Kind.INTEGER: "-?[0-9]+",
    Kind.FLOAT: r"-?[0-9]+(?:\.[0-9]+)?",
    Kind.DECIMAL: r"-?[0-9]+(?:\.[0-9]+)?",
    Kind.DATE: ISO_DATE,
    Kind.TIMESTAMP: ISO_TIMESTAMP,
}
_FEW_TEXTS = 16
_ZERO_FRACTION = re.compile(r"\.0+\Z")


class Columns(Protocol):
    """Those of a table, or only those that a query wants."""

    def find(self, name: str) -> Column | None: ...


def plain_columns(
    rows: pa.RecordBatch, schema: Columns, conventions: Callable[[str], Conventions]
) -> pa.RecordBatch:
    for position, name in enumerate(rows.schema.names):
        column, cells = schema.find(name), rows.column(position)
        if not column or not is_text(cells):
            continue
        if rewritten := _rewrite(cells, column.field.type.kind, conventions(name)):
            found = pc.index_in(cells, pa.array(rewritten.keys(), cells.type))
            plain = pa.array(rewritten.values(), cells.type).take(found)
            rows = rows.set_column(position, name, pc.if_else(found.is_valid(), plain, cells))
    return rows


def plain_dicts(
    rows: Sequence[Mapping[str, Any]],
    schema: Columns,
    conventions: Callable[[str], Conventions],
    *,
    from_json: bool,
) -> Sequence[Mapping[str, Any]]:
    for name, values in values_by_key(rows).items():
        column = schema.find(name)
        if not column:
            continue
        kind = column.field.type.kind
        if kind is Kind.TEXT and from_json and not all(map(_is_text_or_null, values)):
            rows = [
                row if _is_text_or_null(row.get(name)) else {**row, name: to_json(row[name])} for row in rows
            ]
        elif kind not in _TEXTUAL:
            texts = [value for value in values if isinstance(value, str)]
            if not texts or _are_few_plain_times(texts, kind):
                continue
            if rewritten := _rewrite(pa.array(texts, pa.string()), kind, conventions(name)):
                rows = [_with_rewritten(row, name, rewritten) for row in rows]
    return rows


def _are_few_plain_times(texts: Sequence[str], kind: Kind) -> bool:
    """Arrow compiles its pattern on every call, which takes longer than reading a small body does."""
    is_few = kind in (Kind.DATE, Kind.TIMESTAMP) and len(texts) <= _FEW_TEXTS
    return is_few and all(re.fullmatch(_ALREADY_PLAIN[kind], text) for text in texts)


def _is_text_or_null(value: object) -> bool:
    return value is None or isinstance(value, str)


def _with_rewritten(row: Mapping[str, Any], name: str, rewritten: dict[str, str | None]) -> Mapping[str, Any]:
    value = row.get(name)
    return {**row, name: rewritten[value]} if isinstance(value, str) and value in rewritten else row


def _rewrite(cells: pa.Array, kind: Kind, conventions: Conventions) -> dict[str, str | None]:
    """The plain form of each distinct cell that has another."""
    if kind in _TEXTUAL:
        return {}
    plain, others = partition(cells, _ALREADY_PLAIN.get(kind, "[[{].*[]}]"))
    if kind in (Kind.FLOAT, Kind.DECIMAL):
        # All of these read alike, so the first speaks for the rest.
        doubtful, _ = partition(plain, POINT_OR_THOUSANDS)
        if len(doubtful) and conventions.number(doubtful[0].as_py()) != doubtful[0].as_py():
            others = pa.concat_arrays([doubtful, others])
    rewritten = {text: _plain(text.strip(), kind, conventions) for text in others.unique().to_pylist()}
    return {text: value for text, value in rewritten.items() if value != text}


def _plain(text: str, kind: Kind, conventions: Conventions) -> str | None:
    word = text.lower()
    if word in words.NO_VALUE or (word == "nan" and kind is not Kind.FLOAT):
        return None
    if kind is Kind.BOOLEAN:
        return "true" if word in words.TRUE else "false" if word in words.FALSE else text
    if kind is Kind.INTEGER:
        number = conventions.number(text, whole=True)
        return _ZERO_FRACTION.sub("", number) if number else text
    if kind in NUMERIC:
        return conventions.number(text) or text
    if kind is Kind.DATE:
        moment = conventions.moment(text)
        return moment.removesuffix("T00:00:00") if moment else text
    if kind is Kind.TIMESTAMP:
        return conventions.moment(text) or text
    return text
