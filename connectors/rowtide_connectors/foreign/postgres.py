"""A table or a view of PostgreSQL."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import psycopg
import pyarrow as pa
from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader

from rowtide.connectors import Column
from rowtide_connectors.foreign.database import DatabaseTable
from rowtide_connectors.foreign.filters import Comparison, as_digits, as_numbers, as_uuids
from rowtide_connectors.foreign.readers import Name, Query, Reader, are_alike, missing
from rowtide_connectors.postgres import connections, datatypes
from rowtide_schemas.datatypes import Kind

_SETTINGS = {"default_transaction_read_only": "on", "row_security": "on"}
_ROWS_FETCHED = 32
_LIST = """
SELECT nullif(nspname, current_schema), relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
    AND nspname !~ '^(pg_|information_schema$)' AND relname !~ '^_rowtide_' AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'
    )
ORDER BY 1 NULLS FIRST, 2
"""
_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS modifier FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND has_column_privilege(attrelid, attnum, 'SELECT')
    UNION ALL
    SELECT attnum, attname, typbasetype, typtypmod FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd'
)
SELECT attname, type, format_type(type, modifier) FROM typed
WHERE (SELECT typtype FROM pg_type WHERE oid = type) <> 'd' ORDER BY attnum
"""
_KEYS = """
SELECT array_agg(attname::text ORDER BY place)
FROM pg_index JOIN pg_class c ON c.oid = indrelid
    CROSS JOIN unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY k (number, place)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number)
WHERE indrelid = %s::regclass AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
    AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = indrelid))
GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull IS TRUE) ORDER BY indisprimary DESC, indexrelid
"""
"""An index does not cover the tables that inherit from its own, though a SELECT does."""
_PLAIN_TEXT = re.compile(r"text|character varying(\(\d+\))?")
_LOOSE_TEXT = re.compile(r"(.+\.)?citext|bpchar|character\(\d+\)")


class _Native(NamedTuple):
    oid: int
    name: str
    """Beneath any domains."""


class PostgresReader(Reader):
    natives: dict[str, _Native]

    def __init__(self, url: str) -> None:
        self._connection = connections.connect(url, _SETTINGS)
        self._connection.row_factory = tuple_row
        self._schema = connections.first(self._connection, "SELECT coalesce(current_schema, 'public')")[0]
        self._is_unicode = self._connection.info.parameter_status("server_encoding") == "UTF8"

    def listed(self) -> list[Name]:
        return [Name(*row) for row in self._connection.execute(_LIST)]

    def begin(self, name: Name) -> None:
        self.table = f"{self.quote(name.schema or self._schema)}.{self.quote(name.table)}"
        try:
            self._connection.execute(f"BEGIN; SELECT FROM {self.table} WHERE false".encode(), prepare=False)
        except psycopg.errors.UndefinedTable:
            raise missing(name) from None
        described = self._connection.execute(_COLUMNS, [self.table], prepare=True)
        self.natives = {column: _Native(*native) for column, *native in described}

    def end(self) -> None:
        self._connection.execute("COMMIT", prepare=False)

    def columns(self) -> list[Column]:
        return list(map(self._own, self.natives))

    def keys(self) -> list[list[str]]:
        return [names for (names,) in self._connection.execute(_KEYS, [self.table], prepare=True)]

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def comparisons(self, column: Column) -> list[Comparison]:
        name, own, kind = self.quote(column.name), self._own(column.name), column.field.type.kind
        native = self.natives[column.name].name
        if kind not in (Kind.TEXT, Kind.ENUM):
            is_number = native.startswith("numeric") and kind in (Kind.INTEGER, Kind.DECIMAL)
            return [as_numbers(name)] if is_number or are_alike(column, own) else []
        if _PLAIN_TEXT.fullmatch(native):
            return [Comparison(f'{name} COLLATE "C"', self._can_send, indexed=name)]
        # A cast would drop the padding of a CHAR, and IS NULL would look inside a composite.
        printed = f'(CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END) COLLATE "C"'
        general = Comparison(printed, self._can_send, indexed=name if _LOOSE_TEXT.fullmatch(native) else None)
        direct = {Kind.INTEGER: [as_digits(name)], Kind.UUID: [as_uuids(name)]}
        return [*direct.get(own.field.type.kind, ()), general]

    def rows(self, query: Query) -> Iterator[Sequence[Any]]:
        cursor = self._connection.cursor()
        for oid in {native.oid for native in self.natives.values()}:
            cursor.adapters.register_loader(oid, TextLoader)
        size = _ROWS_FETCHED if psycopg.capabilities.has_stream_chunked() else 1
        return cursor.stream(query.sql.encode(), query.parameters, size=size)

    def given(self, columns: Sequence[Column], values: Sequence[Sequence[Any]]) -> pa.RecordBatch:
        arrays = {}
        for column, each in zip(columns, values, strict=True):
            texts, is_text = pa.array(each, pa.string()), column.field.type.kind in (Kind.TEXT, Kind.ENUM)
            arrays[column.name] = texts if is_text else datatypes.values(texts, self._own(column.name))
        return pa.record_batch(arrays)

    def cancel(self) -> None:
        self._connection.cancel_safe(timeout=5)

    def close(self) -> None:
        self._connection.close()

    def _own(self, name: str) -> Column:
        return datatypes.column_of(name, self.natives[name].name, is_key=False, as_text=False)

    def _can_send(self, text: str) -> bool:
        """In any other encoding, only ASCII is sure to be there and to sort as it does in Unicode."""
        return "\0" not in text and (self._is_unicode or text.isascii())


class PostgresTable(DatabaseTable):
    READER = PostgresReader
    TARGET = "rowtide_connectors.databases.postgres:Postgres"
