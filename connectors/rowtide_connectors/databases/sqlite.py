"""A SQLite file as a target. It has one writer at a time, so sinks that share it take turns."""

import math
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from rowtide.connectors import Column, ConnectorError, Outage, RowRefused
from rowtide_connectors.databases import texts
from rowtide_connectors.databases.held import Held
from rowtide_connectors.databases.sink import DatabaseSink
from rowtide_connectors.databases.target import Clash, Target, UnfitValue
from rowtide_connectors.sqlite import values as mixed
from rowtide_connectors.sqlite.database import affinity_of, locate, path_of
from rowtide_schemas.arrays import Mask
from rowtide_schemas.datatypes import NESTED, TEMPORAL, Kind

LOCK_SECONDS = 600.0
"""Another sink may be writing a whole snapshot."""

_NATIVE = re.compile(r"([a-z]\w*( [a-z]\w*)* ?(\(\d+(, ?\d+)?\))?)?", re.IGNORECASE | re.ASCII)
_CONSTRAINTS = re.compile(
    r"\b(as|check|collate|constraint|default|deferrable|generated|not|null|primary|references|unique)\b", re.I
)
_PLAIN = {Kind.BOOLEAN: "BOOLEAN", Kind.INTEGER: "INTEGER", Kind.FLOAT: "REAL", Kind.BLOB: "BLOB"}
_DIGITS_OF_A_REAL = 15
_NUMERAL = r"(?i)^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?\s*$"
_OUTAGES = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "NOMEM", "PROTOCOL", "READONLY_DBMOVED")


class SQLite(Target):
    SYSTEM = "sqlite"
    MARKER = "?"

    def _engine(self, url: str, may_create: bool) -> sa.Engine:
        if self.schema:
            raise ConnectorError("SQLite has no schemas. Leave that option out.")
        self._path = path_of(url)
        if not (self._path.parent if may_create else self._path).exists():
            raise FileNotFoundError(f"There is no {self._path.parent if may_create else self._path}.")

        def connect() -> sqlite3.Connection:
            self._driver = sqlite3.connect(self._path, timeout=LOCK_SECONDS, isolation_level=None)
            if not self._driver.execute("PRAGMA page_count").fetchone()[0]:
                # Readers and the sink then never wait for each other.
                self._driver.execute("PRAGMA journal_mode = WAL")
            self._driver.execute("PRAGMA cache_size = -32000")
            self._inode = self._path.stat().st_ino
            return self._driver

        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)

    @staticmethod
    def is_outage(error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(_OUTAGES)

    def refusal(self, error: Exception) -> RowRefused | None:
        if (
            not isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
            or not self._driver.in_transaction
        ):
            return None
        return (Clash if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_UNIQUE else RowRefused)(
            str(error)
        )

    def locate(self) -> str:
        return locate(self._path, self.name)

    def evict_others(self, name: str) -> None:
        """Only the end of a process takes a file's lock from it."""

    def identity(self) -> str:
        """Only ASCII has two cases."""
        return self.name.encode().lower().decode()

    def begin(self) -> None:
        if not self._driver.in_transaction:
            if not self._path.exists() or self._path.stat().st_ino != self._inode:
                raise Outage(f"{self._path} has been removed or replaced.")
            self.run("BEGIN IMMEDIATE")

    def columns(self) -> list[Held]:
        described = (
            'SELECT name, type, "notnull" OR pk, dflt_value IS NOT NULL OR hidden FROM pragma_table_xinfo(?)'
        )
        return [
            Held(name, type_, not required, has_default or self._is_row_id(name), affinity_of(type_))
            for name, type_, required, has_default in self.run(described, self.name).all()
        ]

    def unique_keys(self) -> list[set[str | None]]:
        """One that ignores case would take one key for another."""
        indexes = self.run('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', self.name)
        parts = "SELECT iif(upper(coll) = 'BINARY', name, NULL) FROM pragma_index_xinfo(?) WHERE key"
        keys = [set(self.run(parts, index).scalars()) for index in indexes.scalars().all()]
        return keys + [{each.name} for each in self.columns() if self._is_row_id(each.name)]

    def is_referenced(self) -> bool:
        """SQLite follows foreign keys only for a connection that asks it to."""
        return False

    def plain_type(self, column: Column, key: Sequence[Column]) -> str:
        datatype = column.field.type
        is_short = datatype.kind is Kind.DECIMAL and datatype.arrow.precision <= _DIGITS_OF_A_REAL
        if is_short or datatype.kind in TEMPORAL:
            return datatype.sql
        return "JSON" if datatype.kind in NESTED else _PLAIN.get(datatype.kind, "TEXT")

    def known_type(self, native: str, *, is_key: bool) -> str | None:
        if native.upper() == "ANY":
            # Outside a STRICT table, it is no type at all that leaves values as they are.
            return ""
        return native if _NATIVE.fullmatch(native) and not _CONSTRAINTS.search(native) else None

    def covers(self, held: str, wanted: str) -> bool:
        return affinity_of(held) == affinity_of(wanted)

    def takes(self, held: Held, column: Column) -> bool:
        kind = column.field.type.kind
        if held.base == "TEXT":
            return kind not in (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT)
        return held.base == "BLOB" or kind not in (Kind.TEXT, Kind.ENUM, Kind.INTEGER)

    def retype(self, held: Held, wanted: str) -> None:
        """SQLite cannot, so a new column takes the old one's place, unless an index has that."""
        name = self.quote(held.name)
        value = f"CAST({name} AS BLOB)" if affinity_of(wanted) == "BLOB" else name
        if affinity_of(wanted) == "TEXT" and (scale := re.search(r",(\d+)\)", held.type)):
            value = f"iif({name} IS NULL, NULL, printf('%.{scale[1]}f', {name}))"
        self.alter(f"ADD COLUMN _rowtide_new {wanted}")
        self.run(f"UPDATE {self.table} SET _rowtide_new = {value}")
        self.alter(f"DROP COLUMN {name}")
        self.alter(f"RENAME COLUMN _rowtide_new TO {name}")

    def spelt(self, values: pa.Array, held: Held) -> pa.Array | list[Any]:
        arrow = values.type
        if held.source and mixed.is_mixed(held.source):
            return list(map(mixed.meant, values.to_pylist()))
        if pa.types.is_floating(arrow) and pc.any(pc.is_nan(values)).as_py():
            # SQLite would store NULL.
            return ["NaN" if each and math.isnan(each) else each for each in values.to_pylist()]
        if pa.types.is_decimal(arrow) and held.base in ("NUMERIC", "REAL"):
            return [None if each is None else _number(each, held) for each in values.to_pylist()]
        if pa.types.is_string(arrow) and held.base == "NUMERIC":
            for text in values.filter(pc.match_substring_regex(values, _NUMERAL)).to_pylist():
                if mixed.spelt(_as_stored(text)) != text:
                    raise UnfitValue(f"{held.name} is {held.type}, in which {text} would be a number")
        is_text = arrow.num_fields or pa.types.is_temporal(arrow) or pa.types.is_decimal(arrow)
        return texts.as_text(values) if is_text else values

    def readable(self, held: Held, column: Column) -> str:
        name = self.quote(held.name)
        if column.field.type.kind is Kind.BOOLEAN:
            return f"CASE {name} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {name} END"
        return name

    def read(self, columns: Mapping[Column, Held]) -> Iterator[dict[str, Sequence[Any]]]:
        names = [column.name for column in columns if mixed.is_mixed(column)]
        for rows in super().read(columns):
            yield rows | {name: list(map(mixed.spelt, rows[name])) for name in names}

    def insert(self, rows: pa.RecordBatch, otherwise: str = "") -> None:
        """OR ABORT overrules a table that would replace or ignore rows."""
        columns, markers = self.listed(rows.schema.names), ", ".join("?" * rows.num_columns)
        statement = f"INSERT OR ABORT INTO {self.table} ({columns}) VALUES ({markers}){otherwise}"
        self._driver.executemany(statement, self.tuples(rows))

    def merge(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        same = self.listed(self.key, "{0} = ? COLLATE BINARY", " AND ")
        keys = self.tuples(rows.select(self.key).filter(deleted))
        self._driver.executemany(f"DELETE FROM {self.table} WHERE {same}", keys)
        changes = self.listed((name for name in self.held if name not in self.key), "{0} = excluded.{0}")
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        self.insert(rows.filter(~deleted), f" ON CONFLICT ({self.listed(self.key)}) DO {action}")

    def _is_row_id(self, name: str) -> bool:
        key = self.run("SELECT name, upper(type) FROM pragma_table_info(?) WHERE pk", self.name).all()
        return [tuple(each) for each in key] == [(name, "INTEGER")]


def _as_stored(numeral: str) -> int | float:
    """What a numeric column makes of it."""
    number = mixed.meant(numeral)
    if isinstance(number, int):
        return number
    real = float(numeral)
    return int(real) if real.is_integer() and abs(real) < 2**63 else real


def _number(value: Decimal, held: Held) -> int | float:
    if held.base == "NUMERIC" and value == int(value) and -(2**63) <= value < 2**63:
        return int(value)
    if Decimal(repr(float(value))) != value:
        raise UnfitValue(f"{held.name} is {held.type}, in which SQLite would round {value}")
    return float(value)


class SQLiteSink(DatabaseSink):
    TARGET = SQLite
