"""Takes turns at copying tables and following the binlog, and says when to commit."""

import struct
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing

from rowtide.connectors import Commit, ConnectorError, Event, Gathered, Present
from rowtide_connectors.mysql.applying import Applier
from rowtide_connectors.mysql.binlog import RESET, Binlog
from rowtide_connectors.mysql.charsets import Charsets
from rowtide_connectors.mysql.copies import Copies
from rowtide_connectors.mysql.position import Bookmark, Place, Position
from rowtide_connectors.mysql.server import Name
from rowtide_connectors.mysql.tables import Tables
from rowtide_connectors.mysql.transactions import Step, Transaction, Transactions

_MISREAD = (LookupError, ValueError, ArithmeticError, RuntimeError, struct.error)
_COMMIT_SECONDS = 0.2
_REST_FOR_EACH_SECOND = 10
"""Cascades may never stop, and copying after them should take a small part of the time."""


class Follower:
    def __init__(
        self, tables: Tables, position: Position, dump: Callable[[Bookmark], AbstractContextManager[Binlog]]
    ) -> None:
        self._tables = tables
        self._position = position
        self._dump = dump
        self._goal = tables.server.end_of_binlog()
        self._charsets = Charsets(tables.server)
        self._copies = Copies(tables, position)
        self._gathered = Gathered()
        self._is_amid_transaction = False
        self._committed_at = self._rested_at = 0.0
        self._copy_at: Place | None = None

    def events(self) -> Generator[Event, None, None]:
        yield from self._copies.open()
        while True:
            yield from self._copy()
            try:
                yield from self._follow()
            except Exception as error:
                # What came before a fault need not wait for it to be mended.
                if not self._is_amid_transaction:
                    yield from self._commit()
                if isinstance(error, _MISREAD):
                    raise ConnectorError(
                        f"The binlog cannot be read after {self._position.done}: {error!r:.200}. {RESET}"
                    ) from None
                raise

    def _copy(self) -> Iterator[Event]:
        began, cascaded = time.monotonic(), list(map(Name._make, self._position.cascaded))
        self._copies.discard(cascaded)
        for name in sorted(self._copies.waiting):
            # After a crash, a snapshot that was begun must come before any more of its table's changes.
            yield from self._commit()
            yield from self._copies.snapshot(name)
        yield Present([table.shape.name for table in self._copies.followed.values()])
        yield from self._commit()
        if cascaded:
            ended, self._copy_at = time.monotonic(), None
            self._rested_at = ended + (ended - began) * _REST_FOR_EACH_SECOND

    def _follow(self) -> Iterator[Event]:
        """Until some table is to be copied. The server would not wait that long with its binlog."""
        applier = Applier(self._tables, self._copies, self._charsets)
        with (
            self._dump(self._position.restart) as binlog,
            closing(Transactions(binlog, self._charsets, applier.matters)) as transactions,
        ):
            for step in transactions.steps():
                # What is read again for the sake of a prepared transaction has been given already.
                if isinstance(step, Step) and step.end.place > self._position.done:
                    if step.committed:
                        yield from self._apply(applier, step.committed, step.end.place)
                    self._position.done, self._position.restart = step.end.place, step.restart
                if self._copies.waiting:
                    return
                if step is False or time.monotonic() - self._committed_at > _COMMIT_SECONDS:
                    yield from self._commit()
                    if self._position.cascaded and self._is_time_to_copy():
                        return

    def _is_time_to_copy(self) -> bool:
        """A snapshot hides the changes before it, so first give those that are known to be there."""
        if time.monotonic() < self._rested_at:
            return False
        self._copy_at = self._copy_at or self._tables.server.end_of_binlog()
        return self._position.done >= self._copy_at

    def _apply(self, applier: Applier, transaction: Transaction, end: Place) -> Iterator[Event]:
        for event in applier.prepare(transaction, end):
            yield from self._commit()
            yield event
        self._is_amid_transaction = True
        for change in applier.changes(transaction, end):
            self._gathered.add(*change)
            if self._gathered.is_full:
                yield from self._gathered.drain()
        self._is_amid_transaction = False

    def _commit(self) -> Iterator[Event]:
        yield from self._gathered.drain()
        is_owing = self._position.cascaded or self._copies.waiting
        self._committed_at = time.monotonic()
        yield Commit(self._position.dump(), self._position.done >= self._goal and not is_owing)
