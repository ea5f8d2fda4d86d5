"""A cache's SQLite file, which may be deleted or damaged at any time."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rowtide.errors import CacheError
from rowtide.local.cache import CacheFile

_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class Renewed:
    """A connection to whichever file is at the path, and to a new one if there is none."""

    def __init__(self, path: Path, tables: str) -> None:
        self._path = path
        self._tables = tables
        self._turn = threading.Lock()
        self._file: CacheFile | None = None
        self._inode: int | None = None
        self._is_closed = False

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        """A transaction that the block begins ends with it."""
        with self._turn:
            try:
                with self._current().use() as connection, connection:
                    yield connection
            except CacheError as error:
                if _is_damage(error.__cause__):
                    self._disconnect()
                    for suffix in ("-wal", "-shm", ""):
                        with suppress(OSError):
                            Path(f"{self._path}{suffix}").unlink()
                raise

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            self._disconnect()

    def _current(self) -> CacheFile:
        if self._is_closed:
            raise CacheError("The cache has been dropped.")
        if not (self._file and self._inode and self._inode == self._find_inode()):
            self._disconnect()
            self._file = CacheFile(self._path, self._tables)
            self._inode = self._find_inode()
        return self._file

    def _find_inode(self) -> int | None:
        with suppress(OSError):
            return self._path.stat().st_ino
        return None

    def _disconnect(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def _is_damage(cause: BaseException | None) -> bool:
    """An error with no name is Python's, which has met text that it cannot decode."""
    return isinstance(cause, sqlite3.Error) and getattr(cause, "sqlite_errorname", _DAMAGE[0]).startswith(
        _DAMAGE
    )
