"""Transactions on SQLite and on PostgreSQL. Writers take turns on both, and readers see one moment."""

import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa

from rowtide.errors import Error, SettingsError
from rowtide.local.disk import create_sqlite, is_on_a_network, sync
from rowtide_agents.data.catalog.turns import WAIT_SECONDS, Turns

_SQLITE_SETTINGS = """
PRAGMA synchronous = FULL;
PRAGMA cache_size = -32768;
PRAGMA wal_autocheckpoint = 10000;
PRAGMA journal_size_limit = 67108864;
"""
_BEGINNINGS = {
    ("sqlite", False): "BEGIN",
    ("postgresql", False): "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
    ("postgresql", True): f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
        SELECT pg_advisory_xact_lock(hashtext('rowtide data'))""",
}


class CatalogUnavailable(Error):
    transient = True


class Connections:
    def __init__(self, url: str) -> None:
        self._file = Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:////") else None
        self._turns = Turns(self._file) if self._file else None
        self._turn = threading.Lock()
        self._is_claimed = False
        if self._file:
            self._engine = sa.create_engine("sqlite://", creator=self._sqlite, max_overflow=-1, **_POOL)
        elif url.startswith(("postgresql://", "postgres://")):
            self._engine = _postgres(url)
        else:
            raise SettingsError(
                "A file catalog's URL is postgresql://user@host/name, or sqlite:////its/path."
            )

    def make_file(self) -> None:
        if (file := self._file) and not file.exists():
            with self._translated():
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                create_sqlite(file)
                sync(file.parent)

    def remove_file(self) -> None:
        self.close()
        if self._file and self._turns:
            for path in (self._file, self._turns.turnstile, _mark_of(self._file)):
                path.unlink(missing_ok=True)

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[sa.Connection]:
        with self._turn if writes else nullcontext(), self._translated(), self._engine.begin() as connection:
            if writes and self._turns:
                self._turns.begin(cast(sqlite3.Connection, connection.connection.driver_connection))
            else:
                connection.exec_driver_sql(_BEGINNINGS[connection.dialect.name, writes])
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _sqlite(self) -> sqlite3.Connection:
        assert self._file
        if not self._file.exists():
            raise SettingsError(
                f"The file catalog is not at {self._file}. Every worker, server and direct connection must "
                "see that file. On several machines, keep the catalog in PostgreSQL."
            )
        if not self._is_claimed:
            _claim(self._file)
            self._is_claimed = True
        connection = sqlite3.connect(
            self._file,
            timeout=WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=64,
        )
        connection.executescript(_SQLITE_SETTINGS)
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise CatalogUnavailable(
                "The file catalog cannot be used: all its connections are busy."
            ) from None
        except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            if password := self._engine.url.password:
                cause = cause.replace(password, "***")
            kind = (
                CatalogUnavailable
                if isinstance(error, sa.exc.OperationalError | sqlite3.OperationalError)
                else Error
            )
            raise kind(f"The file catalog cannot be used: {cause[:300].rstrip('.')}.") from None


def _claim(file: Path) -> None:
    """Where other machines can see the file, the first to use it keeps it."""
    if is_on_a_network(file):
        mark, own = _mark_of(file), socket.gethostname()
        with suppress(FileExistsError):
            mark.symlink_to(own)
        if (first := str(mark.readlink())) != own:
            raise SettingsError(
                f"The file catalog is {first}'s SQLite file, which a second machine would corrupt. Keep the "
                f"catalog in PostgreSQL or, if nothing runs there, delete {mark}."
            )


def _mark_of(file: Path) -> Path:
    return Path(f"{file}-machine")


_POOL: dict[str, Any] = {"poolclass": sa.QueuePool, "pool_size": 6, "pool_use_lifo": True}


def _postgres(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
        if "@" in f"{parsed.host}{parsed.database}":
            # The rest of the password would be looked up as a host, and shown.
            raise SettingsError("In the file catalog's URL, an @ in the password must be written %40.")
        settings = {"connect_timeout": 10, "tcp_user_timeout": 60_000, "client_encoding": "utf8"}
        # A server takes 100 connections by default, from all its clients together.
        limits = {"max_overflow": 10, "pool_timeout": WAIT_SECONDS, "pool_pre_ping": True}
        return sa.create_engine(parsed, connect_args=settings | dict(parsed.query), **limits, **_POOL)
    except (ValueError, sa.exc.ArgumentError):
        raise SettingsError(
            "The file catalog's URL is not of the form postgresql://user@host/name."
        ) from None
    except ImportError:
        raise SettingsError("A catalog in PostgreSQL needs: pip install 'rowtide[postgres]'") from None
