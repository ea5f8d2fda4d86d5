"""This machine's copies of what the log and foreign sources hold: a folder of SQLite files for each."""

import shutil
import socket
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from rowtide.catalog import Catalog
from rowtide.errors import CacheError
from rowtide.local.disk import create_sqlite, is_on_a_network
from rowtide.log import Log

_LOCK_WAIT_SECONDS = 120
_NO_TABLES = "PRAGMA user_version = 1"
_SHARED = "shared"


class Cache:
    def __init__(self, log: Log, catalog: Catalog, chosen_root: Path | None) -> None:
        own = log.cache_folder.resolve()
        # A copy of a folder has the same ids as its original, so its place tells them apart.
        name = f"{catalog.id}-{zlib.crc32(bytes(own)):08x}" if chosen_root else catalog.id
        root = (chosen_root or own).expanduser().absolute()
        self._folder = root / (f"{name}-{socket.gethostname()}" if is_on_a_network(root) else name)
        self._catalog = catalog

    def path(self, table_id: str, name: str) -> Path:
        return self._folder / table_id / name

    def file(self, name: str) -> Path:
        """For what belongs to no table."""
        return self._folder / _SHARED / name

    @contextmanager
    def claim(self, table_id: str, name: str) -> Iterator[Path]:
        """A path that no one else has until the block ends. It may hold what an earlier claimant left."""
        for number in count():
            with closing(CacheFile(self.path(table_id, f"{number}-{name}.lock"), _NO_TABLES)) as lock:
                if lock.try_lock():
                    yield self.path(table_id, f"{number}-{name}")
                    return

    async def forget_dropped(self) -> None:
        # Listing before refreshing means that no table is too new to be known.
        folders = list(self._folder.glob("*/"))
        if folders:
            await self._catalog.refresh()
            living = {
                _SHARED,
                *(table.id for table in self._catalog.tables(foreign=True)),
                *self._catalog.views.agent_ids(),
                *(connector.id for connector in self._catalog.connectors.all()),
            }
            if any(folder.name not in living for folder in folders):
                foreign = (table for table in self._catalog.tables(foreign=True) if table.is_foreign)
                living |= {entry.id for table in foreign for entry in self._catalog.producers.of(table)}
            for folder in folders:
                if folder.name not in living:
                    shutil.rmtree(folder, ignore_errors=True)


class CacheFile:
    """One connection to a cache file, which other processes may share. Threads take turns on it."""

    def __init__(self, path: Path, tables: str) -> None:
        self._path = path
        self._turn = threading.RLock()
        with self._translated_errors():
            path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            create_sqlite(path, f"PRAGMA page_size = 16384; {tables}")
            self._connection = sqlite3.connect(
                path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536")

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._translated_errors():
            yield self._connection

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self.use() as connection, connection:
            connection.execute(f"BEGIN {mode}")
            yield connection

    def try_lock(self) -> bool:
        """Keep other writers out until this is closed, or its process dies."""
        with self.use() as connection:
            try:
                connection.executescript("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
        return connection.in_transaction

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise CacheError(
                f"Cannot use the cache in {self._path.parent}: {error}. "
                "It is safe to delete, and ROWTIDE_CACHE_DIR moves it."
            ) from error
