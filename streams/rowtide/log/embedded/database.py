"""Runs whole operations on the log's SQLite file, without blocking the event loop."""

import asyncio
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rowtide.errors import LogError
from rowtide.log.embedded import schema
from rowtide.log.embedded.failures import STORAGE_ERRORS, explain, is_busy
from rowtide.log.embedded.folder import claim, make_private
from rowtide.log.embedded.locks import FileLock

T = TypeVar("T")
Operation = Callable[[sqlite3.Connection], T]

FILE_NAME = "log.sqlite"

_READ_THREADS = 4
_RETRY_SECONDS = 0.0005
_TURN_SECONDS = 1.0
_SHARED_COMMIT_SECONDS = 0.05
_CHECKPOINT_SECONDS = 0.25
_SETTINGS = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 16777216;
"""


class _Write(NamedTuple):
    operation: Operation[Any]
    deadline: float
    outcome: Future[Any]


class Database:
    """One thread writes, in order of arrival, and several read. Making one blocks."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._timeout = timeout
        self._closed = False
        self._queue: deque[_Write] = deque()
        self._idle_readers: deque[sqlite3.Connection] = deque()
        try:
            with ExitStack() as opened:
                self.folder = folder.absolute()  # The working directory may change.
                self._file = self.folder / FILE_NAME
                claim(folder)
                self._writer = opened.enter_context(closing(self._connect(busy_timeout=0)))
                make_private(self._file)
                self._opened = self._file.stat()
                self._retry(self._prepare, time.monotonic() + timeout)
                self._turnstile = FileLock(folder / "write.lock")
                opened.pop_all()
        except STORAGE_ERRORS as error:
            raise explain(error, folder) from error
        self._write_thread = ThreadPoolExecutor(1, "rowtide-log-write")
        self._read_threads = ThreadPoolExecutor(_READ_THREADS, "rowtide-log-read")

    def peek(self, operation: Operation[T]) -> T:
        """Read one snapshot on the calling thread. Writers never hold it up, so tiny reads need no other."""
        self._require_open()
        try:
            connection = self._borrow_reader()
            try:
                connection.execute("BEGIN")
                return operation(connection)
            finally:
                connection.rollback()
                self._idle_readers.append(connection)
        except STORAGE_ERRORS as error:
            raise explain(error, self.folder) from error

    async def read(self, operation: Operation[T]) -> T:
        """Read one snapshot on another thread."""
        self._require_open()
        return await asyncio.wrap_future(self._read_threads.submit(self.peek, operation))

    async def write(self, operation: Operation[T]) -> T:
        """Apply all of the operation durably, or none of it. That holds if the caller is cancelled, too."""
        self._require_open()
        outcome: Future[T] = Future()
        self._queue.append(_Write(operation, time.monotonic() + self._timeout, outcome))
        self._write_thread.submit(self._write_queued)
        return await asyncio.wrap_future(outcome)

    async def release_pages(self, count: int) -> None:
        """Cut up to this many free pages off the end of the file."""
        deadline = time.monotonic() + self._timeout
        await self._maintain(lambda: self._take_turn(f"PRAGMA incremental_vacuum({count})", deadline))

    async def checkpoint(self) -> None:
        """Empty the write-ahead file into the main one, unless others keep it in use."""
        await self._maintain(self._checkpoint)

    async def close(self) -> None:
        """Finish the writes already asked for, and let go of the file."""
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._read_threads.shutdown()
        self._write_thread.shutdown()
        for connection in self._idle_readers:
            connection.close()
        self._turnstile.close()
        self._writer.close()

    def _require_open(self) -> None:
        if self._closed:
            raise LogError(f"The log in {self.folder} is closed.")

    def _require_in_place(self) -> None:
        """SQLite would go on committing to a file that nobody can open again."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._file.stat(), self._opened):
                return
        raise LogError(f"The log in {self.folder} has been deleted, moved or replaced. Connect again.")

    def _connect(self, busy_timeout: float) -> sqlite3.Connection:
        return sqlite3.connect(
            self._file, timeout=busy_timeout, isolation_level=None, check_same_thread=False
        )

    def _prepare(self) -> None:
        self._writer.executescript(_SETTINGS)
        schema.prepare(self._writer, self._file)

    def _borrow_reader(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            self._require_in_place()
            return self._connect(self._timeout)

    async def _maintain(self, step: Callable[[], None]) -> None:
        self._require_open()
        try:
            await asyncio.wrap_future(self._write_thread.submit(step))
        except STORAGE_ERRORS as error:
            raise explain(error, self.folder) from error

    def _checkpoint(self) -> None:
        deadline = time.monotonic() + _CHECKPOINT_SECONDS
        while time.monotonic() < deadline:
            blocked, _, _ = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if not blocked:
                return
            time.sleep(10 * _RETRY_SECONDS)

    def _write_queued(self) -> None:
        """Commit the writes that are waiting together, so that they share one fsync."""
        if not self._queue:
            return
        try:
            self._require_in_place()
            self._take_turn("BEGIN IMMEDIATE", self._queue[0].deadline)
        except Exception as error:
            outcome = self._queue.popleft().outcome
            if outcome.set_running_or_notify_cancel():
                outcome.set_exception(explain(error, self.folder))
            return
        taken: list[Future[Any]] = []
        results: list[Any] = []
        try:
            stop = time.monotonic() + _SHARED_COMMIT_SECONDS
            while self._queue and (not taken or time.monotonic() < stop):
                write = self._queue.popleft()
                if write.outcome.set_running_or_notify_cancel():
                    taken.append(write.outcome)
                    results.append(self._apply(write.operation))
            self._writer.commit()
        except Exception as error:
            results = [explain(error, self.folder) for _ in taken]
            self._writer.rollback()
        finally:
            for outcome, result in zip(taken, results, strict=True):
                if isinstance(result, Exception):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)

    def _apply(self, operation: Operation[T]) -> T | Exception:
        """Return the result, or the refusal, which must not undo the other writes in the transaction."""
        self._writer.execute("SAVEPOINT operation")
        result: T | Exception
        try:
            result = operation(self._writer)
        except STORAGE_ERRORS:
            raise  # SQLite may have undone the whole transaction.
        except Exception as refusal:
            self._writer.execute("ROLLBACK TO operation")
            result = refusal
        self._writer.execute("RELEASE operation")
        return result

    def _take_turn(self, statement: str, deadline: float) -> None:
        """Run a statement that takes the write lock.

        SQLite has no queue, so a busy writer could take the lock back for ever. Whoever is next holds
        the turnstile, which sends the last writer to the back. It is only a courtesy: a process that is
        suspended while holding it delays the others, and does not stop them.
        """
        patience = min(deadline, time.monotonic() + _TURN_SECONDS)
        while not self._turnstile.try_acquire() and time.monotonic() < patience:
            time.sleep(2 * _RETRY_SECONDS)
        try:
            self._retry(lambda: self._writer.executescript(statement), deadline)
        finally:
            self._turnstile.release()

    def _retry(self, attempt: Callable[[], object], deadline: float) -> None:
        while True:
            try:
                attempt()
                return
            except sqlite3.OperationalError as error:
                self._writer.rollback()
                if not is_busy(error) or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_SECONDS)
