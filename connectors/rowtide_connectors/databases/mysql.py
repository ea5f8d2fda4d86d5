"""MySQL or MariaDB as a target."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import CLIENT

from rowtide.arrays import slices
from rowtide.connectors import Column, ConnectorError, Outage, RowRefused
from rowtide_connectors.databases import mysql_types, texts
from rowtide_connectors.databases.held import Held, covers
from rowtide_connectors.databases.sink import DatabaseSink
from rowtide_connectors.databases.target import ALTER_LOCK_SECONDS, LOCK_SECONDS, Clash, Target, UnfitValue
from rowtide_connectors.mysql.connections import Connection
from rowtide_connectors.mysql.errors import code_of, may_pass
from rowtide_connectors.mysql.server import quoted
from rowtide_connectors.mysql.url import connection_arguments
from rowtide_schemas.arrays import Mask
from rowtide_schemas.datatypes import Kind

_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES', "
    "sql_notes = 1, sql_safe_updates = 0, sql_auto_is_null = 0, explicit_defaults_for_timestamp = 1, "
    "innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}"
)
_UNFIT = {1118, 1264, 1265, 1267, 1270, 1271, 1292, 1366, 1367, 1406, 1416, 3140, 3854, 3988}
_REFUSED = {1048, 1216, 1217, 1451, 1452, 1526, 1644, 1761, 1762, 3819, 4025}
_DENIED = {1044, 1142, 1143}
_DUPLICATE, _OVERFLOW = 1062, 1690
_KEYS_A_DELETE = 500
_BYTES_AN_INSERT = 512 * 1024
_OWN = "table_schema = coalesce(%s, database()) AND table_name = %s"


class MySQL(Target):
    SYSTEM = "mysql"
    TABLE_OPTIONS = " ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4"

    def _engine(self, url: str, may_create: bool) -> sa.Engine:
        def connect() -> Connection:
            self._driver = Connection(url, _SETTINGS.format(LOCK_SECONDS), client_flag=CLIENT.FOUND_ROWS)
            # Or else a delete would lock the gaps beside its keys. A binlog of statements needs that.
            if self._driver.cursor().execute("SELECT 1 FROM DUAL WHERE @@binlog_format <> 'STATEMENT'"):
                self._driver.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            return self._driver

        return sa.create_engine("mysql+pymysql://", creator=connect, poolclass=sa.NullPool)

    is_outage = staticmethod(may_pass)

    @staticmethod
    def lacking(error: Exception, url: str, schema: str | None) -> str | None:
        if code_of(error) not in _DENIED:
            return None
        database = quoted(schema or connection_arguments(url)["database"] or "DATABASE")
        return f"Run GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON {database}.* TO that user."

    def identity(self) -> str:
        return self.name.lower() if self.run("SELECT @@lower_case_table_names").scalar() else self.name

    def locate(self) -> str:
        name = f"{self.schema or self.connection.dialect.default_schema_name}.{self.name}"
        return self._driver.locate(
            name.lower() if self.run("SELECT @@lower_case_table_names").scalar() else name
        )

    def refusal(self, error: Exception) -> RowRefused | None:
        code = code_of(error)
        if code == _OVERFLOW:
            return Clash(f"another row of {self} has the same value in a unique index")
        kind = Clash if code == _DUPLICATE else UnfitValue if code in _UNFIT else RowRefused
        return kind(error.args[1]) if code in {_DUPLICATE, *_UNFIT, *_REFUSED} else None

    def evict_others(self, name: str) -> None:
        if other := self.run("SELECT is_used_lock(%s)", name).scalar():
            with suppress(pymysql.OperationalError):
                self.run("KILL %s", other)
        if not self.run("SELECT get_lock(%s, %s)", name, LOCK_SECONDS).scalar():
            raise Outage(f"Connection {other} is still at work for this sink. Wait, or KILL it.")

    def columns(self) -> list[Held]:
        engines = (
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) "
            f"WHERE {_OWN} AND transactions <> 'YES'"
        )
        for engine in self.run(engines, self.schema, self.name).scalars():
            raise ConnectorError(f"{self} is a {engine} table, which has no transactions. Make it InnoDB.")
        described = (
            "SELECT column_name, concat_ws(' character set ', column_type, character_set_name), "
            "is_nullable = 'YES', column_default IS NOT NULL OR extra <> '', data_type, "
            "coalesce(datetime_precision, numeric_scale) "
            f"FROM information_schema.columns WHERE {_OWN} ORDER BY ordinal_position"
        )
        return [Held(*row) for row in self.run(described, self.schema, self.name)]

    def unique_keys(self) -> list[set[str | None]]:
        indexes = defaultdict[str, set[str | None]](set)
        parts = (
            "SELECT index_name, column_name FROM information_schema.statistics "
            f"WHERE {_OWN} AND NOT non_unique"
        )
        for index, column in self.run(parts, self.schema, self.name):
            indexes[index].add(column)
        return list(indexes.values())

    def is_referenced(self) -> bool:
        keys = (
            "SELECT 1 FROM information_schema.referential_constraints "
            "WHERE unique_constraint_schema = coalesce(%s, database()) AND referenced_table_name = %s"
        )
        return bool(self.run(keys, self.schema, self.name).first())

    def plain_type(self, column: Column, key: Sequence[Column]) -> str:
        return self._spelt_out(
            mysql_types.plain(column, key, most_scale=38 if self._driver.is_mariadb else 30)
        )

    def known_type(self, native: str, *, is_key: bool) -> str | None:
        found = mysql_types.NATIVE.fullmatch(native)
        if not found or found["base"].lower() == "serial":
            return None
        if is_key and mysql_types.UNINDEXED.fullmatch(found["base"].lower()):
            return None
        # Another server may have the type and lack the collation.
        for spelling in map(self._spelt_out, (native, found["type"])):
            try:
                self.run("PREPARE rowtide FROM %s", f"CREATE TABLE {self.table % ()} (c {spelling})")
            except pymysql.DatabaseError as error:
                if self.is_outage(error):
                    raise
                if code_of(error) != pymysql.constants.ER.TABLEACCESS_DENIED_ERROR:
                    continue
            return spelling
        return None

    def covers(self, held: str, wanted: str) -> bool:
        if wanted == "json" and self._driver.is_mariadb:
            wanted = "longtext character set utf8mb4"
        return covers(mysql_types.comparable(held), mysql_types.comparable(wanted))

    def takes(self, held: Held, column: Column) -> bool:
        kind = column.field.type.kind
        rounds = kind is Kind.FLOAT and held.scale is not None
        return not rounds and bool(re.fullmatch(mysql_types.OTHERS[kind], held.base))

    def alter(self, action: str) -> None:
        self.run("SET lock_wait_timeout = %s", ALTER_LOCK_SECONDS)
        super().alter(action)
        self.run("SET lock_wait_timeout = %s", LOCK_SECONDS)

    def retype(self, held: Held, wanted: str) -> None:
        if held.base in ("enum", "set") and " character set " not in wanted and wanted != "longblob":
            raise RowRefused("its labels would become their numbers")
        definition = (
            f"{self.quote(held.name)} {self.in_statement(wanted)}{'' if held.nullable else ' NOT NULL'}"
        )
        try:
            self.alter(f"MODIFY {definition}")
        except pymysql.DatabaseError as error:
            raise self.refusal(error) or error from None

    def spelt(self, values: pa.Array, held: Held) -> pa.Array:
        arrow = values.type
        if pa.types.is_floating(arrow) and pc.any(pc.invert(pc.is_finite(values))).as_py():
            raise UnfitValue(f"{held.name} is NaN or infinite, which MySQL cannot store")
        if pa.types.is_timestamp(arrow):
            return texts.as_text(texts.in_utc(values))
        if pa.types.is_string(arrow) and held.base == "char" and pc.any(pc.ends_with(values, " ")).as_py():
            raise UnfitValue(f"{held.name} ends in a space, which CHAR would drop")
        is_digits = pa.types.is_decimal(arrow) and mysql_types.TEXTUAL.fullmatch(held.base)
        return (
            texts.as_text(values) if arrow.num_fields or pa.types.is_temporal(arrow) or is_digits else values
        )

    def exact(self, name: str, value: str) -> str:
        is_text = mysql_types.TEXTUAL.fullmatch(self.held[name].base)
        return f"CAST(CONVERT({value} USING utf8mb4) AS BINARY)" if is_text else value

    def readable(self, held: Held, column: Column) -> str:
        name, kind = self.quote(held.name), column.field.type.kind
        if kind is Kind.BOOLEAN:
            return f"CASE {name} + 0 WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {name} + 0 END"
        if kind is Kind.FLOAT or held.base == "bit":
            # A FLOAT would be shown to six digits.
            return f"{name} + {'0e0' if kind is Kind.FLOAT else '0'}"
        return name if kind in (Kind.BLOB, Kind.INTEGER) else f"CAST({name} AS CHAR)"

    def insert(self, rows: pa.RecordBatch, otherwise: str = "") -> None:
        driver: Any = self._driver
        head, tail = (
            f"INSERT INTO {self.table} ({self.listed(rows.schema.names)}) VALUES " % (),
            otherwise % (),
        )
        for piece in slices(rows, size=_BYTES_AN_INSERT) if len(rows) else ():
            with driver.cursor() as cursor:
                cursor.execute(
                    head + ",".join([cursor.mogrify("%s", [row]) for row in self.tuples(piece)]) + tail
                )
                # Even a strict server only makes a note of having cut spaces or digits off.
                for _, code, message in driver.show_warnings() if cursor.warning_count else ():
                    if code in _UNFIT:
                        raise UnfitValue(message)

    def merge(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        keys = self.tuples(rows.select(self.key).filter(deleted))
        for start in range(0, len(keys), _KEYS_A_DELETE):
            self._delete(keys[start : start + _KEYS_A_DELETE])
        self.insert(rows.filter(~deleted), self._on_duplicate)

    def _delete(self, keys: Sequence[tuple[Any, ...]]) -> None:
        """The first test uses the index, whose collation may take one key for another."""
        tests = []
        for form in (lambda name, value: value, self.exact):
            columns = ", ".join(form(name, self.quote(name)) for name in self.key)
            markers = f"({', '.join(form(name, self.MARKER) for name in self.key)})"
            tests.append(f"({columns}) IN ({', '.join([markers] * len(keys))})")
        tests = list(dict.fromkeys(tests))
        values = [value for key in keys for value in key] * len(tests)
        self.run(f"DELETE FROM {self.table} WHERE {' AND '.join(tests)}", *values)

    @cached_property
    def _on_duplicate(self) -> str:
        """Any unique index may find the duplicate. If that has another key, the sum overflows."""
        keys = {name: self.quote(name) for name in self.key}
        same = " AND ".join(
            f"{self.exact(name, each)} <=> {self.exact(name, f'VALUES({each})')}"
            for name, each in keys.items()
        )
        first = keys[self.key[0]]
        changes = [self.listed([name], "{0} = VALUES({0})") for name in self.held if name not in self.key]
        guard = f"{first} = IF(~0 + (NOT ({same})), {first}, {first})"
        return f" ON DUPLICATE KEY UPDATE {', '.join([guard, *changes])}"

    def _spelt_out(self, type_: str) -> str:
        """The server's default collation would take `a` for `A`, and for `a` and a space."""
        found = mysql_types.NATIVE.fullmatch(type_)
        assert found
        base, charset, collation = found["base"].lower(), found["charset"], found["collation"]
        bare = base + found["type"][len(base) :]
        if not mysql_types.TEXTUAL.fullmatch(base):
            return bare
        if not (charset or collation):
            collation = "utf8mb4_nopad_bin" if self._driver.is_mariadb else "utf8mb4_0900_bin"
        charset = charset or collation.partition("_")[0]
        return f"{bare} character set {charset}" + (f" collate {collation}" if collation else "")


class MySQLSink(DatabaseSink):
    TARGET = MySQL
