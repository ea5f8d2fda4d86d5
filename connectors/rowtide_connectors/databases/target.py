"""One table in a database, over one connection. Each database's subclass has what is particular to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa

from rowtide.connectors import Column, RowRefused, native_type
from rowtide_connectors.databases.held import Held
from rowtide_schemas.arrays import Mask

LOCK_SECONDS = 60
ALTER_LOCK_SECONDS = 2
"""Whoever else wants the table queues behind an ALTER that waits. A vacuum gives way after one second."""
_ROWS_FETCHED = 32
_BYTES_READ = 8 * 2**20
_BYTES_OF_A_VALUE = 50


class Target(ABC):
    SYSTEM: ClassVar[str]
    MARKER: ClassVar[str] = "%s"
    TABLE_OPTIONS: ClassVar[str] = ""

    def __init__(self, url: str, schema: str | None, table: str, *, may_create: bool) -> None:
        self.schema, self.name = schema, table
        engine = self._engine(url, may_create)
        # SQLAlchemy's own errors repeat the statement and its rows.
        sa.event.listen(engine, "handle_error", lambda context: context.original_exception, retval=True)
        self.connection = engine.connect()
        # In full, or else a search path could find a system's table of the same name.
        parts = schema or self.connection.dialect.default_schema_name, table
        self.table = ".".join(map(self.quote, filter(None, parts)))
        self.held: Mapping[str, Held] = {}
        self.key: Sequence[str] = ()

    def __str__(self) -> str:
        return ".".join(filter(None, (self.schema, self.name)))

    @abstractmethod
    def _engine(self, url: str, may_create: bool) -> sa.Engine: ...

    @staticmethod
    @abstractmethod
    def is_outage(error: Exception) -> bool: ...

    @staticmethod
    def lacking(error: Exception, url: str, schema: str | None) -> str | None:
        """How to give a sink its privileges, if the error is for want of one."""
        return None

    @abstractmethod
    def refusal(self, error: Exception) -> RowRefused | None:
        """If the error is about a row, and leaves the transaction usable."""

    @abstractmethod
    def locate(self) -> str:
        """As a source of the same table would."""

    @abstractmethod
    def evict_others(self, name: str) -> None:
        """End any other connection that has called this with the same name, and so free its locks."""

    @abstractmethod
    def columns(self) -> list[Held]:
        """None if there is no such table."""

    @abstractmethod
    def unique_keys(self) -> list[set[str | None]]:
        """The columns of each unique index. None stands for anything that is not a whole column."""

    @abstractmethod
    def is_referenced(self) -> bool:
        """Whether a foreign key would carry a delete on to other rows."""

    @abstractmethod
    def plain_type(self, column: Column, key: Sequence[Column]) -> str: ...

    @abstractmethod
    def known_type(self, native: str, *, is_key: bool) -> str | None:
        """None unless this text is a type and nothing more, and the database has it."""

    @abstractmethod
    def covers(self, held: str, wanted: str) -> bool: ...

    @abstractmethod
    def takes(self, held: Held, column: Column) -> bool:
        """Whether a column of another type is of a sort that keeps these values, or else refuses them."""

    @abstractmethod
    def retype(self, held: Held, wanted: str) -> None: ...

    @abstractmethod
    def spelt(self, values: pa.Array, held: Held) -> pa.Array | list[Any]:
        """As the driver takes them. Raises `RowRefused` for one that the database would quietly change."""

    @abstractmethod
    def insert(self, rows: pa.RecordBatch) -> None: ...

    @abstractmethod
    def merge(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        """Delete, and then upsert. No key is NULL."""

    def type_of(self, column: Column, key: Sequence[Column]) -> str:
        native = native_type(column, self.SYSTEM)
        known = None if native is None else self.known_type(native, is_key=column in key)
        return self.plain_type(column, key) if known is None else known

    def identity(self) -> str:
        """The same for each spelling of its name."""
        return self.name

    def alter(self, action: str) -> None:
        self.run(f"ALTER TABLE {self.table} {action}")

    def begin(self) -> None:
        if not self.connection.in_transaction():
            self.connection.begin()

    def commit(self) -> None:
        self.connection.commit()

    def close(self) -> None:
        """With no ROLLBACK, which would wait for a result that is half read, or for a silent server."""
        self.connection.invalidate()
        self.connection.close()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block if a row is refused. Any other error ends the connection, which undoes all."""
        self.run("SAVEPOINT rowtide")
        try:
            yield
        except Exception as error:
            if not (refusal := error if isinstance(error, RowRefused) else self.refusal(error)):
                raise
            self.run("ROLLBACK TO SAVEPOINT rowtide")
            self.run("RELEASE SAVEPOINT rowtide")
            raise refusal from None
        self.run("RELEASE SAVEPOINT rowtide")

    def run(self, sql: str, *parameters: Any) -> "sa.CursorResult[*tuple[Any, ...]]":
        return self.connection.exec_driver_sql(sql, [parameters])

    def quote(self, name: str) -> str:
        """For `run`, which halves each % where that is the driver's marker."""
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def in_statement(self, type_: str) -> str:
        return type_.replace("%", "%%") if self.MARKER == "%s" else type_

    def listed(self, names: Iterable[str], pattern: str = "{0}", separator: str = ", ") -> str:
        return separator.join(pattern.format(self.quote(name)) for name in names)

    def tuples(self, rows: pa.RecordBatch) -> list[tuple[Any, ...]]:
        spelt = (self.spelt(rows[name], self.held[name]) for name in rows.schema.names)
        return list(
            zip(*(each if isinstance(each, list) else each.to_pylist() for each in spelt), strict=True)
        )

    def read(self, columns: Mapping[Column, Held]) -> Iterator[dict[str, Sequence[Any]]]:
        selected = ", ".join(self.readable(held, column) for column, held in columns.items())
        names, rows, size = [column.name for column in columns], [], 0
        for row in self.stream(f"SELECT {selected} FROM {self.table}"):
            rows.append(row)
            size += sum(map(length_hint, row), _BYTES_OF_A_VALUE * len(row))
            if size >= _BYTES_READ:
                yield dict(zip(names, zip(*rows, strict=True), strict=True))
                rows, size = [], 0
        if rows:
            yield dict(zip(names, zip(*rows, strict=True), strict=True))

    def stream(self, sql: str) -> Iterable[Sequence[Any]]:
        """Only a few rows are in memory at once, since any of them may be wide."""
        return self.connection.execution_options(yield_per=_ROWS_FETCHED).exec_driver_sql(sql, [()])

    def exact(self, name: str, value: str) -> str:
        """`value`, which is that column or a marker, as it must be compared to tell keys apart."""
        return value

    def readable(self, held: Held, column: Column) -> str:
        """The column in a SELECT, so that the driver gives what Rowtide reads as the value written."""
        return self.quote(held.name)


class UnfitValue(RowRefused):
    """No row of the target can have this value."""


class Clash(RowRefused):
    """Another row has this value in a unique index."""
