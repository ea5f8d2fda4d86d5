"""Which tables the stream can keep up to date, and which need a snapshot first."""

import time
from collections.abc import Iterator

from rowtide.connectors import ConnectorError, Present, Shape
from rowtide_connectors.postgres.connections import Connection, first
from rowtide_connectors.postgres.position import Copy
from rowtide_connectors.postgres.tables import Catalog, Table

_REVIEW_SECONDS = 1
_REST_FOR_EACH_SECOND_OF_REVIEW = 50
_HOLDER = "SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = %s AND granted"


class Copies:
    """The stream says nothing of DDL, so the catalog is read again every second or so."""

    def __init__(self, connection: Connection, catalog: Catalog, copies: dict[str, Copy]) -> None:
        self.current = copies
        self.tables: dict[str, Table] = {}
        self.by_leaf: dict[int, Table] = {}
        self.torn: set[str] = set()
        """Tables that lack rows of what has been read. Nothing commits before their snapshots."""
        self._connection = connection
        self._catalog = catalog
        self._declared: dict[str, Shape] = {}
        self._due_at = 0.0

    @property
    def stale(self) -> list[str]:
        return sorted(
            (name for name in self.tables if name not in self.current), key=lambda name: name not in self.torn
        )

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def review(self) -> Iterator[Shape | Present]:
        started = time.monotonic()
        tables = self._catalog.tables(self._connection)
        rest = _REST_FOR_EACH_SECOND_OF_REVIEW * (time.monotonic() - started)
        self._due_at = started + min(max(_REVIEW_SECONDS, rest), 30)
        yield Present(tables.keys())
        for name in self.current.keys() - tables.keys():
            del self.current[name]
        before, self.tables = self.tables, tables
        self.by_leaf = {leaf.oid: table for table in tables.values() for leaf in table.leaves}
        self.torn &= tables.keys()
        for name, table in tables.items():
            if (copy := self.current.get(name)) and table != before.get(name):
                _require_none_revealed(copy, table)
                if table.is_published and copy.holds_for(table):
                    yield from self.declare(table)
                    self.note(table, copy.since)
                else:
                    del self.current[name]

    def review_after(self, transaction: int) -> Iterator[Shape | Present]:
        """A transaction is in the stream a moment before others can see what it did."""
        while first(self._connection, _HOLDER, str(transaction)):
            time.sleep(0.01)
        return self.review()

    def declare(self, table: Table) -> Iterator[Shape]:
        if self._declared.get(table.shape.name) != table.shape:
            self._declared[table.shape.name] = table.shape
            yield table.shape

    def note(self, table: Table, since: int) -> None:
        self.current[table.shape.name] = Copy.of(table, since)
        self.torn.discard(table.shape.name)

    def tear(self, table: Table) -> None:
        self.current.pop(table.shape.name, None)
        self.torn.add(table.shape.name)


def _require_none_revealed(copy: Copy, table: Table) -> None:
    for column in copy.revealed(table):
        raise ConnectorError(
            f"A column of {table.shape.name} that was left out is now called {column}. "
            "Leave it out under that name, or RESET the source to publish it."
        )
