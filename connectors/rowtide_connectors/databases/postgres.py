"""PostgreSQL as a target. Rows go by COPY: into the table if they are new, else into a temporary one."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, cast

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row
from psycopg.sql import Identifier
from pyarrow import csv

from rowtide.connectors import Column, ConnectorError, RowRefused
from rowtide_connectors.databases import postgres_types
from rowtide_connectors.databases.held import Held, covers
from rowtide_connectors.databases.sink import DatabaseSink
from rowtide_connectors.databases.target import ALTER_LOCK_SECONDS, LOCK_SECONDS, Clash, Target, UnfitValue
from rowtide_connectors.postgres import connections
from rowtide_connectors.postgres.outages import may_pass
from rowtide_schemas.arrays import Mask
from rowtide_schemas.datatypes import Kind

_SETTINGS = {"array_nulls": "on", "xmloption": "content", "enable_hashjoin": "off", "enable_mergejoin": "off"}
"""The staging table has no statistics, without which the planner would read all of the target to join it."""
_DURABLE = "SELECT set_config(name, 'local', false) FROM pg_settings WHERE (name, setting) = (%s, 'off')"

_COLUMNS = """
    SELECT c.column_name, format_type(a.atttypid, a.atttypmod), c.is_nullable = 'YES',
        c.column_default IS NOT NULL OR c.is_identity = 'YES' OR c.is_generated <> 'NEVER',
        CASE t.typtype WHEN 'e' THEN 'enum' ELSE format_type(t.oid, NULL) END,
        CASE WHEN coalesce(e.oid, t.oid) = 'money'::regtype THEN scale(1::money::numeric)
            -- information_schema says nothing of an array's items, and drops the sign of a negative scale.
            WHEN coalesce(e.oid, t.oid) = 'numeric'::regtype AND modifier > 0
                THEN (((modifier - 4) & 2047) # 1024) - 1024
            ELSE coalesce(c.datetime_precision, information_schema._pg_datetime_precision(e.oid, modifier))
        END
    FROM pg_attribute a JOIN pg_class r ON r.oid = a.attrelid JOIN pg_namespace n ON n.oid = r.relnamespace
    JOIN information_schema.columns c
        ON (c.table_schema, c.table_name, c.column_name) = (nspname, relname, attname)
    JOIN pg_type d ON d.oid = a.atttypid JOIN pg_type t ON t.oid = coalesce(nullif(d.typbasetype, 0), d.oid)
    LEFT JOIN pg_type e ON e.typarray = t.oid,
    LATERAL (SELECT greatest(a.atttypmod, d.typtypmod)) m (modifier)
    WHERE c.table_schema = coalesce(%s, current_schema) AND c.table_name = %s ORDER BY a.attnum
"""
_UNIQUE_KEYS = """
    SELECT array(SELECT attname::text FROM unnest(indkey[:indnkeyatts - 1]) k
                 LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, k))
    FROM pg_index WHERE indrelid = %s::regclass
        AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
"""
_UNLOGGED = """
    SELECT oid::regclass::text FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
        AND (oid = to_regclass(%s) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass(%s))))
"""
_STAGE, _GONE = "pg_temp._rowtide_stage", "_rowtide_gone"
_LONGEST_NAME = 63
_WORTH_A_GUESS = 200
_WORTH_A_TRUNCATE = 2000
_NO_HEADER = csv.WriteOptions(include_header=False)


class Postgres(Target):
    SYSTEM = "postgres"
    _staged_rows = _wrong_guesses = _until_next_guess = 0

    def _engine(self, url: str, may_create: bool) -> sa.Engine:
        if not url.startswith(("postgresql://", "postgres://")):
            raise ConnectorError("Option url: write postgresql://USER:PASSWORD@HOST/DATABASE.")

        def connect() -> psycopg.Connection:
            self._driver = connections.connect(url, _SETTINGS | {"lock_timeout": f"{LOCK_SECONDS}s"})
            self._driver.execute(_DURABLE, ["synchronous_commit"])
            self._driver.autocommit, self._driver.row_factory = False, tuple_row
            # A plan that was prepared while the table was empty would go on scanning it.
            self._driver.prepare_threshold = None
            return self._driver

        return sa.create_engine("postgresql+psycopg://", creator=connect, poolclass=sa.NullPool)

    @staticmethod
    def is_outage(error: Exception) -> bool:
        return may_pass(error) or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)

    @staticmethod
    def lacking(error: Exception, url: str, schema: str | None) -> str | None:
        if not isinstance(error, psycopg.errors.InsufficientPrivilege):
            return None
        given = conninfo_to_dict(url)
        names = schema or "public", given.get("dbname", "DATABASE"), given.get("user", "USER")
        schema, database, user = (Identifier(str(each)).as_string() for each in names)
        return (
            f"Run GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}; GRANT TEMPORARY ON DATABASE {database} "
            f"TO {user}. It must also own its table and _rowtide_positions, if they exist."
        )

    def refusal(self, error: Exception) -> RowRefused | None:
        if not isinstance(error, psycopg.Error):
            return None
        state, told = error.sqlstate or "", error.diag
        reason = ": ".join(filter(None, (told.message_primary or str(error), told.message_detail)))
        if isinstance(error, psycopg.errors.UniqueViolation | psycopg.errors.ExclusionViolation):
            return Clash(reason)
        if isinstance(error, psycopg.DataError) or (state == "54000" and "index row" in reason):
            return UnfitValue(reason)
        return RowRefused(reason) if state.startswith(("21", "23", "P0")) else None

    def locate(self) -> str:
        schema = self.schema or self.connection.dialect.default_schema_name
        return connections.locate(self._driver, self.name if schema == "public" else f"{schema}.{self.name}")

    def evict_others(self, name: str) -> None:
        self.run("SELECT set_config('application_name', %s, false)", name)
        self.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = %s AND usename = session_user AND pid <> pg_backend_pid()",
            name,
        )
        self.commit()

    def quote(self, name: str) -> str:
        if len(name.encode()) > _LONGEST_NAME:
            raise ConnectorError(f"PostgreSQL would cut {name[:200]} to {_LONGEST_NAME} bytes. Rename it.")
        return super().quote(name)

    def columns(self) -> list[Held]:
        for table in self.run(_UNLOGGED, *[self.table % ()] * 2).scalars():
            raise ConnectorError(f"A crash would empty {table}. Run ALTER TABLE {table} SET LOGGED.")
        return [Held(*row) for row in self.run(_COLUMNS, self.schema, self.name)]

    def unique_keys(self) -> list[set[str | None]]:
        return [set(names) for names in self.run(_UNIQUE_KEYS, self.table % ()).scalars()]

    def is_referenced(self) -> bool:
        return bool(
            self.run("SELECT 1 FROM pg_constraint WHERE confrelid = %s::regclass", self.table % ()).first()
        )

    def plain_type(self, column: Column, key: Sequence[Column]) -> str:
        return postgres_types.plain(column.field.type)

    def known_type(self, native: str, *, is_key: bool) -> str | None:
        if not (found := postgres_types.NATIVE.fullmatch(native)):
            return None
        with suppress(psycopg.ProgrammingError, psycopg.DataError), self._driver.transaction():
            self._driver.execute("SELECT %s::regtype", [native])
            result = self._driver.execute(f"SELECT NULL::{native} LIMIT 0".encode()).pgresult
            sizes = result.fmod(0) if result and found["sizes"] else -1
            [(spelt,)] = self._driver.execute("SELECT format_type(%s::regtype, %s)", [native, sizes])
            return cast(str, spelt)
        return None

    def covers(self, held: str, wanted: str) -> bool:
        return covers(held, wanted)

    def takes(self, held: Held, column: Column) -> bool:
        has_sized_items = held.type.endswith("[]") and "(" in held.type
        return not has_sized_items and postgres_types.takes(held.base, column.field.type)

    def alter(self, action: str) -> None:
        self.run(f"SET LOCAL lock_timeout = '{ALTER_LOCK_SECONDS}s'")
        super().alter(action)

    def retype(self, held: Held, wanted: str) -> None:
        # A cast to a sized type would cut values short, where an assignment refuses them.
        unsized = self.run("SELECT format_type(%s::regtype, -1)", wanted).scalar_one()
        name = self.quote(held.name)
        if wanted == "bytea[]":
            raise RowRefused("its text would be read as escapes")
        through = "::text" if held.base not in ("real", "real[]") else ""
        value = f"{name}{through}::{self.in_statement(unsized)}"
        value = f"convert_to({name}::text, 'UTF8')" if wanted == "bytea" else value
        with self.savepoint():
            self.alter(f"ALTER {name} TYPE {self.in_statement(wanted)} USING {value}")

    def spelt(self, values: pa.Array, held: Held) -> pa.Array:
        spelt = postgres_types.as_text(values, held)
        size = re.fullmatch(r"character(?: varying)?\((\d+)\)", held.type)
        # PostgreSQL would drop the excess if it were all spaces.
        if size and (pc.max(pc.utf8_length(spelt)).as_py() or 0) > int(size[1]):
            raise UnfitValue(f"{held.name} is too long for {held.type}")
        return spelt

    def readable(self, held: Held, column: Column) -> str:
        name, datatype = self.quote(held.name), column.field.type
        if held.base.endswith("[]") and datatype.kind is Kind.LIST:
            return name if datatype.item.kind is Kind.BLOB else f"to_json({name}::text[])::text"
        is_text = datatype.kind not in (Kind.BLOB, Kind.BOOLEAN, Kind.INTEGER)
        return f"CASE WHEN num_nulls({name}) = 0 THEN format('%%s', {name}) END" if is_text else name

    def stream(self, sql: str) -> Iterable[Sequence[Any]]:
        return self._driver.cursor().stream((sql % ()).encode())

    def begin(self) -> None:
        if not self.connection.in_transaction():
            # Or else a bad row would fail the commit, where nothing could be left out.
            self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def commit(self) -> None:
        super().commit()
        self._staged_rows = 0

    def insert(self, rows: pa.RecordBatch) -> None:
        self._copy(self.table, self._texts(rows))

    def merge(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        texts, names = self._texts(rows), rows.schema.names
        if not len(rows) or (not deleted.any() and self._copied_as_new(texts)):
            return
        self._prepare_stage(names, len(rows))
        self._copy(_STAGE, texts.append_column(_GONE, pa.array(deleted)))
        if deleted.any():
            same = self.listed(self.key, "held.{0} = given.{0}", " AND ")
            self.run(f"DELETE FROM {self.table} held USING {_STAGE} given WHERE given.{_GONE} AND {same}")
        if not deleted.all():
            changes = self.listed((name for name in names if name not in self.key), "{0} = excluded.{0}")
            action = f"UPDATE SET {changes}" if changes else "NOTHING"
            self.run(
                f"INSERT INTO {self.table} ({self.listed(names)}) OVERRIDING SYSTEM VALUE "
                f"SELECT {self.listed(names)} FROM {_STAGE} WHERE NOT {_GONE} "
                f"ON CONFLICT ({self.listed(self.key)}) DO {action}"
            )

    def _copied_as_new(self, texts: pa.RecordBatch) -> bool:
        """It is several times faster. Each wrong guess in a row doubles the wait for the next."""
        if len(texts) < _WORTH_A_GUESS:
            return False
        self._until_next_guess -= 1
        if self._until_next_guess > 0:
            return False
        try:
            with self.savepoint():
                self._copy(self.table, texts)
        except RowRefused:
            self._wrong_guesses += 1
            self._until_next_guess = 2 ** min(self._wrong_guesses, 10)
            return False
        self._wrong_guesses = 0
        return True

    def _prepare_stage(self, names: Sequence[str], count: int) -> None:
        """A savepoint may have undone its creation. TRUNCATE makes new files, and DELETE leaves dead rows."""
        emptying = f"; DELETE FROM {_STAGE}" if self._staged_rows else ""
        if self._staged_rows > _WORTH_A_TRUNCATE:
            emptying, self._staged_rows = f"; TRUNCATE {_STAGE}", 0
        self.run(
            f"CREATE TEMP TABLE IF NOT EXISTS {_STAGE} ON COMMIT DELETE ROWS AS "
            f"SELECT {self.listed(names)}, true AS {_GONE} FROM {self.table} WITH NO DATA{emptying}"
        )
        self._staged_rows += count

    def _texts(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(
            {
                name: values if pa.types.is_integer(values.type) else self.spelt(values, self.held[name])
                for name, values in zip(rows.schema.names, rows.columns, strict=True)
            }
        )

    def _copy(self, table: str, texts: pa.RecordBatch) -> None:
        csv.write_csv(texts, content := pa.BufferOutputStream(), _NO_HEADER)
        statement = f"COPY {table} ({self.listed(texts.schema.names)}) FROM STDIN (FORMAT csv)" % ()
        with self._driver.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            copy.write(memoryview(content.getvalue()).cast("B"))


class PostgresSink(DatabaseSink):
    TARGET = Postgres
