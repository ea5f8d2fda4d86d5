"""One locked-down DuckDB, and its errors as Rowtide's. A sandbox loads this, so it imports little."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from rowtide.errors import NotFound, QueryError
from rowtide.sql.duck import Aborted, Answer, Interrupter, Stream
from rowtide_schemas.errors import suggestion

Cursor = duckdb.DuckDBPyConnection

_BATCH_ROWS = 65_536
_LOCKED_DOWN = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}
_TOO_DEEP = re.compile(r"Max expression depth limit of (\d+)")
_UNKNOWN_COLUMN = re.compile(r'(?:Referenced column|does not have a column named) "?([^"\s]+)')
# An error that comes through an Arrow stream has lost its class, and kept its text.
_OUT_OF_MEMORY = re.compile(r"Out of Memory Error|(Invalid Error: )?std::bad_alloc")
_ABORTED = re.compile(r"(INTERRUPT|Connection|FATAL|IO) Error")


class OutOfMemory(Aborted):
    """DuckDB has no more memory, or no more room to spill to."""


class Source(NamedTuple):
    rows: pa.RecordBatch | pa.Table | Stream
    casts: str
    """The columns to replace, as in `SELECT * REPLACE (casts)`."""


class Database:
    """In memory, and started on first use. Each query has its own cursor, which takes its tables with it."""

    def __init__(self, config: Mapping[str, Any], *, per_batch: bool) -> None:
        self._config = {**config, **_LOCKED_DOWN, **({"threads": 1} if per_batch else {})}
        self._per_batch = per_batch
        self._database: Cursor | None = None
        self._starting = threading.Lock()

    @contextmanager
    def run(
        self,
        sql: str,
        bindings: Mapping[str, Any] | None,
        sources: Mapping[str, Source],
        interrupter: Interrupter,
        other_columns: Sequence[str],
    ) -> Iterator[Answer]:
        known = [*other_columns, *(name for source in sources.values() for name in source.rows.schema.names)]
        with self.cursor(known) as cursor, interrupter.calling(cursor.interrupt):
            for name, source in sources.items():
                _register(cursor, name, source)
            relation = cursor.sql(sql, params=bindings or None)
            names, sql_types = relation.columns, [*map(str, relation.types)]
            if self._per_batch:
                reader = relation.to_arrow_table().to_reader()
            else:
                reader = relation.to_arrow_reader(_BATCH_ROWS)
            with reader:
                yield Answer(names, sql_types, reader.schema, iter(reader))

    def check_syntax(self, sql: str) -> None:
        with self.cursor() as cursor:
            cursor.extract_statements(sql)

    @contextmanager
    def cursor(self, known_columns: Iterable[str] = ()) -> Iterator[Cursor]:
        with self._starting:
            if self._database is None:
                self._database = self._start()
            cursor = self._database.cursor()
        try:
            with cursor:
                yield cursor
        except (duckdb.Error, pa.ArrowException, OSError, MemoryError) as error:
            raise _translated(error, known_columns) from error

    def close(self) -> None:
        """DuckDB stops once its last cursor is closed, which a thread may still be using."""
        self._database = None

    def _start(self) -> Cursor:
        database = duckdb.connect(config=self._config)
        database.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        return database


class _Scannable:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __arrow_c_schema__(self) -> object:
        return self._stream.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._stream.schema, iter(self._stream)).__arrow_c_stream__()


def _register(cursor: Cursor, name: str, source: Source) -> None:
    rows = source.rows if isinstance(source.rows, pa.RecordBatch | pa.Table) else _Scannable(source.rows)
    if source.casts:
        cursor.register(f"{name}_arrow", rows)
        cursor.execute(f"CREATE TEMP VIEW {name} AS SELECT * REPLACE ({source.casts}) FROM {name}_arrow")
    else:
        cursor.register(name, rows)


def _translated(error: Exception, known_columns: Iterable[str]) -> NotFound | QueryError:
    text = str(error)
    # What follows the first line quotes the rewritten SQL, which the user did not write.
    message = re.sub(r"^([A-Za-z ]+ Error: )+", "", text.partition("\n")[0])
    message = re.sub(r'(?<=near )"rowtide_scan_\d+"', "a table's name", message)
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.match(text):
        return OutOfMemory(f"The query ran out of memory: {message}")
    if _ABORTED.match(text):
        return Aborted(message)
    if deep := _TOO_DEEP.match(message):
        # DuckDB's advice is to change a setting, which nobody here can.
        return QueryError(
            f"An expression is more than {deep[1]} operators deep. Split it, or use IN or a list."
        )
    if unknown := _UNKNOWN_COLUMN.search(message):
        return _no_column(unknown[1], known_columns)
    hint = re.search(r"^Did you mean .*", text, re.MULTILINE)
    return QueryError(f"{message} {hint[0]}" if hint else message)


def _no_column(name: str, known: Iterable[str]) -> NotFound:
    names = list(known)
    if name.lower() in map(str.lower, names):
        return NotFound(
            f"There is no column {name} in that part of the query. A subquery must select it by name."
        )
    return NotFound(f"There is no column {name}.{suggestion(name, names)}")
