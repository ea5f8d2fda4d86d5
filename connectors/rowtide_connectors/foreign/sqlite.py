"""A table or a view of a SQLite file, any of whose columns may hold a value of any sort."""

import re
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from rowtide.connectors import Column, ConnectorError
from rowtide.connectors.foreign import Given
from rowtide_connectors.foreign.database import DatabaseTable
from rowtide_connectors.foreign.filters import Comparison, as_digits
from rowtide_connectors.foreign.readers import Name, Query, Reader, missing
from rowtide_connectors.foreign.sqlite_types import suited_column
from rowtide_connectors.sqlite.database import Database, affinity_of, path_of, quoted, signature
from rowtide_connectors.sqlite.values import typed
from rowtide_schemas.datatypes import Kind

_SAMPLED_ROWS = 1000
_DIGITS_OF_A_REAL = 15
_TICK_NANOSECONDS = 20_000_000
"""Two writes that are further apart than this leave a file with different times."""
_NOT_A_WORD = re.compile(r"\s*[-+]?[0-9.]+(e[-+]?[0-9]+)?\s*|x'.*|.*\0.*", re.IGNORECASE | re.DOTALL)
"""Text that SQLite may take for a number, or that a blob is read as."""
_LIST = r"""
SELECT name FROM sqlite_master WHERE type IN ('table', 'view')
    AND name NOT LIKE 'sqlite\_%' ESCAPE '\' AND name NOT LIKE '\_rowtide\_%' ESCAPE '\' ORDER BY name
"""
_UNIQUE = """
SELECT list.name, info.name, own."notnull" OR list.origin = 'pk'
FROM pragma_index_list(?1) list JOIN pragma_index_info(list.name) info
    LEFT JOIN pragma_table_xinfo(?1) own ON own.cid = info.cid
WHERE list."unique" AND NOT list.partial ORDER BY list.name, info.seqno
"""


class _File(Database):
    def __init__(self, url: str) -> None:
        super().__init__(path_of(url))
        # Text that is not UTF-8 is then an error.
        self._connection.text_factory = str
        self.rows("PRAGMA query_only = ON")
        self.execute, self.interrupt = self._connection.execute, self._connection.interrupt


class SQLiteReader(Reader):
    MARKER = "?"
    natives: dict[str, str]

    def __init__(self, url: str) -> None:
        self._file = _File(url)
        self._id = uuid.uuid4().hex
        self._cursor: sqlite3.Cursor | None = None

    def is_lost(self) -> bool:
        return self._file.is_replaced

    def listed(self) -> list[Name]:
        return [Name(None, name) for (name,) in self._file.rows(_LIST)]

    def begin(self, name: Name) -> None:
        if name.schema:
            raise ConnectorError("SQLite has no schemas. Leave that option out.")
        file, self._name, self.table = self._file, name.table, quoted(name.table)
        file.rows("BEGIN")
        stored = (
            "SELECT rootpage FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view')"
        )
        if not (found := file.rows(stored, name.table)):
            raise missing(name)
        self._is_stored = bool(found[0][0])
        """A view or a virtual table is not held to the types that its columns declare."""
        self._is_utf8 = file.value("PRAGMA encoding") == "UTF-8"
        self.natives = dict(
            file.rows("SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden <> 1", name.table)
        )

    def end(self) -> None:
        self._file.rows("COMMIT")

    def columns(self) -> list[Column]:
        def sample(name: str) -> list[Any]:
            rows = self._file.rows(f"SELECT {quoted(name)} FROM {self.table} LIMIT {_SAMPLED_ROWS}")
            return [value for (value,) in rows]

        return [suited_column(name, declared, sample) for name, declared in self.natives.items()]

    def keys(self) -> list[list[str]]:
        primary = self._file.rows("SELECT name FROM pragma_table_xinfo(?) WHERE pk ORDER BY pk", self._name)
        indexes = {"": [name for (name,) in primary]}
        for index, column, is_required in self._file.rows(_UNIQUE, self._name):
            indexes.setdefault(index, []).append(column if is_required else "")
        # With no type, a column can hold both 1 and '1'.
        is_typed = {name: declared.upper() not in ("", "ANY") for name, declared in self.natives.items()}
        return [key for key in indexes.values() if self._is_stored and key and all(map(is_typed.get, key))]

    def has_nulls(self, key: Sequence[str]) -> bool:
        """Its primary keys allow them."""
        tests = " OR ".join(f"{quoted(name)} IS NULL" for name in key)
        return bool(self._file.rows(f"SELECT 1 FROM {self.table} WHERE {tests} LIMIT 1"))

    def quote(self, name: str) -> str:
        return quoted(name)

    def comparisons(self, column: Column) -> list[Comparison]:
        """Numbers sort before all text, and text before all blobs. A date can be spelt in too many ways."""
        name, datatype, declared = quoted(column.name), column.field.type, self.natives[column.name]
        affinity = "BLOB" if declared.upper() == "ANY" else affinity_of(declared)
        if datatype.kind in (Kind.TEXT, Kind.ENUM):
            return self._as_text(name, affinity)
        if datatype.kind is Kind.BLOB:
            return [Comparison(name, strays=_rarely(f"{name} < x''"))] if affinity == "BLOB" else []
        is_short = datatype.kind is Kind.DECIMAL and datatype.arrow.precision <= _DIGITS_OF_A_REAL
        is_exact = is_short or datatype.kind is Kind.INTEGER
        if affinity == "TEXT" or not (is_exact or datatype.sql in ("DOUBLE", "BOOLEAN")):
            return []
        # Such a column makes a number of any text that spells one.
        is_tidy = is_exact and self._is_stored and affinity != "BLOB"
        numbers = Comparison(name, strays=None if is_tidy else _rarely(f"{name} >= ''"))
        return [numbers._replace(bound=float) if is_short else numbers]

    def rows(self, query: Query) -> Iterator[Sequence[Any]]:
        self._cursor = self._file.execute(*query)
        return self._cursor

    def given(self, columns: Sequence[Column], values: Sequence[Sequence[Any]]) -> Given:
        rows: Given = typed(columns, values)
        return rows

    def version(self) -> str | None:
        """Outside WAL mode, this transaction keeps writers out, and the next must change the file's time."""
        file = self._file
        if not self._is_stored:
            return None
        changed = file.path.stat().st_ctime_ns
        if file.value("PRAGMA journal_mode") == "wal" or changed % 10**9 == 0:
            # Only on one connection does this count mean anything.
            return f"{self._id} {file.value('PRAGMA data_version')}"
        time.sleep(min(max(changed + _TICK_NANOSECONDS - time.time_ns(), 0), _TICK_NANOSECONDS) / 1e9)
        return repr(signature(file.path))

    def cancel(self) -> None:
        self._file.interrupt()

    def close(self) -> None:
        if self._cursor:
            # Or else it would keep its lock.
            self._cursor.close()
        self._file.close()

    def _as_text(self, name: str, affinity: str) -> list[Comparison]:
        exact = Comparison(f"{name} COLLATE BINARY", is_ordered=self._is_utf8)
        if not self._can_collate(name):
            return []
        if affinity not in ("TEXT", "BLOB"):
            words = exact._replace(
                accepts=lambda text: not _NOT_A_WORD.fullmatch(text), is_ordered=False, indexed=name
            )
            return [words, *[as_digits(name)] * (self._is_stored and affinity == "NUMERIC")]
        may_have_numbers = not (self._is_stored and affinity == "TEXT")
        strays = [f"{name} >= x''", *[f"{name} < ''"] * may_have_numbers]
        return [exact._replace(indexed=name, strays=" OR ".join(map(_rarely, strays)))]

    def _can_collate(self, name: str) -> bool:
        """Not if its collation is one that only its own program has."""
        try:
            self._file.rows(f"EXPLAIN SELECT {name} < '' FROM {self.table}")
        except sqlite3.OperationalError as error:
            if "no such collation" not in str(error):
                raise
            return False
        return True


class SQLiteTable(DatabaseTable):
    READER = SQLiteReader
    TARGET = "rowtide_connectors.databases.sqlite:SQLite"

    def version(self) -> str | None:
        with self._reading(self._name) as reader:
            return reader.version()


def _rarely(test: str) -> str:
    """Or else the planner would rather read the whole table than use an index twice."""
    return f"likelihood({test}, 0.000001)"
