"""Shares a SQLite file fairly among the processes that write to it.

SQLite has no queue. A busy process would keep others out, and one that waits sleeps long past its chance.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WAIT_SECONDS = 120

_TURN_SECONDS = 0.1
_TURNSTILE_MILLISECONDS = 2000


class Turns:
    """One thread calls at a time."""

    def __init__(self, file: Path) -> None:
        self.turnstile = Path(f"{file}-turn")
        self._ends_at = 0.0

    def begin(self, connection: sqlite3.Connection) -> None:
        """A turn is a length of time, so that many short transactions keep up with another's long ones."""
        if time.monotonic() < self._ends_at:
            _begin(connection)
        else:
            with self._being_next():
                _begin(connection)
            self._ends_at = time.monotonic() + _TURN_SECONDS

    @contextmanager
    def _being_next(self) -> Iterator[None]:
        descriptor = os.open(self.turnstile, os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            # It is only for fairness, so one that has stalled here is passed by.
            for _ in range(_TURNSTILE_MILLISECONDS):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.001)
            yield
        finally:
            os.close(descriptor)


def _begin(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.executescript(
                f"PRAGMA busy_timeout = 8; BEGIN IMMEDIATE; PRAGMA busy_timeout = {WAIT_SECONDS * 1000}"
            )
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                connection.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
                raise
