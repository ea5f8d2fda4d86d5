"""Reads and writes many rows in one statement.

A driver lets go of the interpreter's lock for each row that it steps through. Among busy threads, getting it
back costs far more than the row does, and meanwhile every other writer waits.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from rowtide_agents.data.catalog.mapping import Layout

Values = tuple[Any, ...]

_MOST_PARAMETERS = 30_000


def among(connection: sa.Connection, layout: Layout, column: str, wanted: Sequence[str]) -> list[Values]:
    """The rows that have one of these in the column."""
    if connection.dialect.name == "postgresql":
        query = f'SELECT {_listed(layout.columns)} FROM {layout.name} WHERE "{column}" = ANY(%s)'
        return _converted(connection.exec_driver_sql(query, (list(wanted),)).all(), layout.readers)
    # SQLite's JSON has only 15 digits of a float.
    is_packed = not any(isinstance(each.type, sa.Double) for each in layout.table.c)
    selected = _listed(layout.columns)
    selected = f"json_group_array(json_array({selected}))" if is_packed else selected
    query = f'SELECT {selected} FROM {layout.name} WHERE "{column}" IN (SELECT value FROM json_each(?))'
    found = connection.exec_driver_sql(query, (to_json(wanted).decode(),))
    return _converted(from_json(found.scalar_one()) if is_packed else found.all(), layout.readers)


def upsert(connection: sa.Connection, layout: Layout, rows: Sequence[Values]) -> None:
    stored, start = _converted(rows, layout.writers), f"INSERT INTO {layout.name} ({_listed(layout.columns)})"
    if connection.dialect.name == "postgresql":
        given = f"SELECT {_listed(layout.columns)} FROM json_populate_recordset(NULL::{layout.name}, %s)"
        connection.exec_driver_sql(
            f"{start} {given} {_on_conflict(layout)}", _objects(layout.columns, stored)
        )
        return
    row, most = f"({', '.join('?' * len(layout.columns))})", _MOST_PARAMETERS // len(layout.columns)
    for part in (stored[first : first + most] for first in range(0, len(stored), most)):
        statement = f"{start} VALUES {', '.join([row] * len(part))} {_on_conflict(layout)}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(part)))


def delete(connection: sa.Connection, layout: Layout, keys: Sequence[Values]) -> None:
    stored = _converted(keys, [layout.writers[layout.columns.index(name)] for name in layout.key])
    start = f"DELETE FROM {layout.name} WHERE ({_listed(layout.key)}) IN"
    if connection.dialect.name == "postgresql":
        given = f"SELECT {_listed(layout.key)} FROM json_populate_recordset(NULL::{layout.name}, %s)"
        connection.exec_driver_sql(f"{start} ({given})", _objects(layout.key, stored))
    else:
        parts = ", ".join(f"json_extract(value, '$[{number}]')" for number in range(len(layout.key)))
        connection.exec_driver_sql(f"{start} (SELECT {parts} FROM json_each(?))", (to_json(stored).decode(),))


def _converted(
    rows: Sequence[Sequence[Any]], converters: Sequence[Callable[[Any], Any] | None]
) -> list[Values]:
    columns = zip(zip(*rows, strict=True), converters, strict=False)
    converted = (
        [None if v is None else convert(v) for v in each] if convert else each for each, convert in columns
    )
    return list(zip(*converted, strict=True))


def _objects(names: Sequence[str], rows: Iterable[Values]) -> tuple[str]:
    return (to_json([dict(zip(names, row, strict=True)) for row in rows]).decode(),)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _on_conflict(layout: Layout) -> str:
    others = ", ".join(f'"{name}" = excluded."{name}"' for name in layout.columns if name not in layout.key)
    return f"ON CONFLICT ({_listed(layout.key)}) DO {f'UPDATE SET {others}' if others else 'NOTHING'}"
