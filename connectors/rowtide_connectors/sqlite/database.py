"""The application's file, on which no lock is held for more than a moment."""

import re
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from rowtide.connectors import ConnectorError, Outage

Row: TypeAlias = tuple[Any, ...]

_SCHEME = "sqlite:///"
_READ_PATIENCE_SECONDS = 30
_WRITE_PATIENCE_SECONDS = 1
_BATCH_BYTES = 4 * 2**20
_AFFINITIES = {
    "INT": "NUMERIC",
    "CHAR|CLOB|TEXT": "TEXT",
    "BLOB|^$": "BLOB",
    "REAL|FLOA|DOUB": "REAL",
    "": "NUMERIC",
}
"""In SQLite's order. INTEGER stores values just as NUMERIC does."""


def path_of(url: str) -> Path:
    if not url.startswith(f"{_SCHEME}/"):
        raise ConnectorError(
            "Option url: write four slashes and the whole path, as in sqlite:////srv/shop.db."
        )
    if re.search(r"\?\w+=", url):
        raise ConnectorError(
            "Option url: a SQLite file takes no parameters. End it before the question mark."
        )
    return Path(url.removeprefix(_SCHEME))


def uri_of(path: Path) -> str:
    return f"{path.as_uri()}?mode=rw"


def locate(path: Path, table: str) -> str:
    """Only ASCII has two cases."""
    status = path.stat()
    return repr((status.st_dev, status.st_ino, table.encode().lower()))


def quoted(name: str) -> str:
    """SQLite never takes this for a string, and a rename, even there and back, leaves other quotes."""
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def affinity_of(declared: str) -> str:
    return next(affinity for words, affinity in _AFFINITIES.items() if re.search(words, declared.upper()))


def is_busy(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def signature(path: Path) -> list[tuple[int, int, int]]:
    """It changes when the database is written, and costs no lock."""
    found = []
    for file in (path, Path(f"{path.resolve()}-wal")):
        with suppress(FileNotFoundError):
            if (status := file.stat()).st_size:
                found.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return found


class Database:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise Outage(f"There is no file {path}. Check the url.")
        self.path = path
        self._inode = path.stat().st_ino
        self._connection = sqlite3.connect(
            uri_of(path), timeout=_READ_PATIENCE_SECONDS, isolation_level=None, uri=True
        )
        self._connection.text_factory = _text_or_bytes

    @property
    def is_replaced(self) -> bool:
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        found = self.rows(sql, *parameters)
        return found[0][0] if found else None

    def batch(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        """The first few megabytes of a query's rows."""
        cursor, size = self._connection.execute(sql, parameters), 0
        rows: list[Row] = []
        while size < _BATCH_BYTES and (more := cursor.fetchmany(32)):
            rows += more
            size += sum(map(sys.getsizeof, chain.from_iterable(more)))
        cursor.close()
        return rows

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._connection:
            self.rows("BEGIN")
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Outside WAL mode, a writer that waits for one reader keeps out all the others."""
        self.rows(f"PRAGMA busy_timeout = {_WRITE_PATIENCE_SECONDS * 1000}")
        try:
            with self._connection:
                self.rows("BEGIN IMMEDIATE")
                yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:
                raise
            raise ConnectorError(
                f"{self.path} cannot be written, and a source keeps triggers in it. "
                "Let Rowtide's user write to the file and its folder."
            ) from None
        finally:
            self.rows(f"PRAGMA busy_timeout = {_READ_PATIENCE_SECONDS * 1000}")


def _text_or_bytes(stored: bytes) -> str | bytes:
    """SQLite does not check that text is UTF-8."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored
