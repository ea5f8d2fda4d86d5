"""A table or a view of MySQL or MariaDB."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any
from uuid import UUID

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from rowtide.connectors import Column, ConnectorError
from rowtide_connectors.foreign.database import DatabaseTable
from rowtide_connectors.foreign.filters import MARKER, Comparison, as_digits, as_numbers, as_uuids
from rowtide_connectors.foreign.readers import Name, Query, Reader, are_alike, missing
from rowtide_connectors.mysql.columns import Defined
from rowtide_connectors.mysql.errors import code_of
from rowtide_connectors.mysql.server import Server, quoted
from rowtide_connectors.mysql.snapshot import array_of
from rowtide_schemas.datatypes import Kind

_OF_TABLE = "WHERE table_schema = %s AND table_name = %s"
_COLUMNS = f"""SELECT column_name, data_type, column_type, character_set_name, collation_name
    FROM information_schema.columns {_OF_TABLE} ORDER BY ordinal_position"""
_KEYS = f"""SELECT index_name, column_name, nullable FROM information_schema.statistics {_OF_TABLE}
    AND NOT non_unique ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"""
_LIST = """SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_type <> 'SEQUENCE' AND left(table_name, 9) <> '_rowtide_' ORDER BY 1, 2"""
_STRINGS = re.compile(r"(var)?char|\w*text")
_PRINTED_ALIKE = re.compile(r"decimal|date|datetime|timestamp|time|uuid")
"""As text in an expression, these are what they are in an answer."""
_ONE_CODE_A_LETTER = re.compile(r"utf\w+|ucs2|ascii|latin1")


class MySQLReader(Reader):
    natives: dict[str, Defined]

    def __init__(self, url: str) -> None:
        self._server = server = Server(url)
        server.connection.encoders = pymysql.converters.encoders
        server.query("SET sql_auto_is_null = 0")
        server.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY")

    def listed(self) -> list[Name]:
        server = self._server
        names = (server.name(*row) for row in server.query(_LIST))
        return [
            Name(None if server.database else each, table) for each, table in names if server.covers(each)
        ]

    def begin(self, name: Name) -> None:
        if not (database := name.schema or self._server.database):
            raise ConnectorError("Name the database, at the end of the url or as the option schema.")
        self._name = self._server.name(database, name.table)
        self.table = self._name.sql
        self._server.query("START TRANSACTION")
        try:
            self._server.query(f"SELECT 1 FROM {self.table} LIMIT 0")
        except pymysql.Error as error:
            raise missing(name) if code_of(error) == ER.NO_SUCH_TABLE else error from None
        described = (Defined(*row) for row in self._server.query(_COLUMNS, *self._name))
        # A comment says how it is stored, which matters only in the binlog.
        self.natives = {each.name: each._replace(native=each.native.split(" /*")[0]) for each in described}

    def end(self) -> None:
        self._server.query("COMMIT")

    def columns(self) -> list[Column]:
        return list(map(_own, self.natives.values()))

    def keys(self) -> list[list[str]]:
        indexes = defaultdict[str, list[str]](list)
        for index, column, is_nullable in self._server.query(_KEYS, *self._name):
            indexes[index].append("" if is_nullable else column)
        return list(filter(all, indexes.values()))

    def quote(self, name: str) -> str:
        return quoted(name)

    def selected(self, column: Column) -> str:
        native, name = self.natives[column.name], quoted(column.name)
        if column.field.type.kind is Kind.BOOLEAN and _is_integer(native):
            return f"CASE {name} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {name} + 0 END"
        return native.selected

    def comparisons(self, column: Column) -> list[Comparison]:
        native, name, kind = self.natives[column.name], quoted(column.name), column.field.type.kind
        if kind in (Kind.TEXT, Kind.ENUM):
            return _as_text(native)
        if kind is Kind.UUID and native.kind == "uuid":
            return [as_uuids(name)]
        if kind is Kind.UUID and native.native == "binary(16)":
            return [Comparison(name, bound=lambda text: UUID(text).bytes)]
        if native.kind in ("year", "bit", "float", "double"):
            # Beside these themselves, 26 would be 2026, and a number would be rounded.
            name = f"{name} + 0" if native.kind in ("year", "bit") else native.selected
        is_flag = kind is Kind.BOOLEAN and _is_integer(native)
        return [as_numbers(name)] if is_flag or are_alike(column, _own(native)) else []

    def rows(self, query: Query) -> Iterator[Sequence[Any]]:
        cursor = self._server.connection.cursor(pymysql.cursors.SSCursor)
        cursor.execute(query.sql, tuple(query.parameters))
        rows: Iterator[Sequence[Any]] = cursor.fetchall_unbuffered()
        return rows

    def given(self, columns: Sequence[Column], values: Sequence[Sequence[Any]]) -> pa.RecordBatch:
        arrays = {}
        for column, each in zip(columns, values, strict=True):
            native = self.natives[column.name]
            arrays[column.name] = array = array_of(native, each)
            if "BLOB" not in (native.sql_type, column.sql_type):
                with suppress(pa.ArrowInvalid):
                    arrays[column.name] = array.cast(pa.string())
        return pa.record_batch(arrays)

    def cancel(self) -> None:
        with closing(self._server.another()) as other:
            other.query(f"KILL QUERY {self._server.connection.thread_id():d}")

    def close(self) -> None:
        self._server.close()


class MySQLTable(DatabaseTable):
    READER = MySQLReader
    TARGET = "rowtide_connectors.databases.mysql:MySQL"


@lru_cache(maxsize=10_000)
def _own(native: Defined) -> Column:
    return native.column(as_text=native.sql_type is None)


def _as_text(native: Defined) -> list[Comparison]:
    """Bytes are compared with no regard to collation or padding."""
    name = quoted(native.name)
    exact = Comparison(f"CAST(CONVERT({native.selected} USING utf8mb4) AS BINARY)")
    if _STRINGS.fullmatch(native.kind) and _ONE_CODE_A_LETTER.fullmatch(native.charset or ""):
        # Left as it is, a letter that the column cannot hold would be an error.
        marker = f"CONVERT({MARKER} USING {native.charset}) COLLATE {quoted(str(native.collation))}"
        return [exact._replace(indexed=name, indexed_marker=marker)]
    if _is_integer(native):
        return [as_digits(name), exact]
    if native.kind == "uuid":
        return [as_uuids(name), exact]
    return [exact] if native.charset or _PRINTED_ALIKE.fullmatch(native.kind) else []


def _is_integer(native: Defined) -> bool:
    return native.kind in ("tinyint", "smallint", "mediumint", "int", "bigint")
