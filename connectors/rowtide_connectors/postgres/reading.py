"""Follows the stream, and leaves it for a snapshot whenever a table needs one."""

from collections.abc import Generator, Iterator
from contextlib import closing

from rowtide.connectors import Commit, ConnectorError, Event, Truncate
from rowtide_connectors.postgres import publication, server, snapshot
from rowtide_connectors.postgres.connections import Connection
from rowtide_connectors.postgres.copies import Copies
from rowtide_connectors.postgres.decoding import Decoder
from rowtide_connectors.postgres.position import Position
from rowtide_connectors.postgres.stream import Stream
from rowtide_connectors.postgres.tables import Catalog


class Reading:
    def __init__(self, connection: Connection, url: str, catalog: Catalog, position: str | None) -> None:
        self._connection = connection
        self._url = url
        self._catalog = catalog
        self._name = catalog.publication
        self._system = server.system(connection)
        self._goal = server.wal_end(connection)
        start = Position.parse(position) if position else Position(self._system, 0, {})
        self._require_unbroken(start)
        self._lsn = start.lsn
        self._copies = Copies(connection, catalog, dict(start.copies))

    def events(self) -> Generator[Event, None, None]:
        server.release_slots(self._connection, self._name)
        while True:
            yield from self._copies.review()
            if self._copies.stale or not self._lsn:
                publication.fit(self._connection, self._name, self._copies.tables.values())
                yield from self._snapshots()
            else:
                yield from self._changes()

    def _snapshots(self) -> Iterator[Event]:
        """A table that has changed again meanwhile stays stale, for the next round."""
        connection, copies = self._connection, self._copies
        lsn = yield from snapshot.begin(connection, self._url, self._name)
        self._lsn = self._lsn or lsn
        yield from copies.review()
        for name in copies.stale:
            if (table := copies.tables[name]).is_published and snapshot.hold(connection, table):
                yield from copies.declare(table)
                yield Truncate(name)
                yield from snapshot.rows(connection, table)
                copies.note(table, lsn)
                if not copies.torn:
                    yield Commit(self._position())
        connection.execute("ROLLBACK")

    def _changes(self) -> Iterator[Event]:
        """Until a table is stale, and a transaction has ended."""
        copies, decoder = self._copies, Decoder(self._copies)
        with closing(Stream(self._connection, self._url, self._name, self._lsn, self._stored)) as stream:
            yield Commit(self._position(), caught_up=self._lsn >= self._goal)
            while True:
                messages, lsn = stream.read()
                yield from decoder.events(messages)
                if lsn is None:
                    yield snapshot.NOTHING
                    continue
                self._lsn = max(self._lsn, lsn)
                if not copies.torn:
                    yield Commit(self._position(), caught_up=self._lsn >= self._goal and not copies.stale)
                if copies.is_due:
                    yield from copies.review()
                if copies.stale:
                    return

    def _position(self) -> str:
        return str(Position(self._system, self._lsn, self._copies.current))

    def _stored(self) -> int:
        stored = self._catalog.context.stored
        return Position.parse(stored).lsn if stored else 0

    def _require_unbroken(self, start: Position) -> None:
        slot = server.usable_slot(self._connection, self._name)
        if start.system != self._system:
            reason = (
                "This is not the PostgreSQL server that the source has been reading "
                f"(if that still has the slot {self._name}, drop it there)"
            )
        elif slot is None:
            reason = f"The slot {self._name} is gone, or has lost its WAL to max_slot_wal_keep_size"
        elif not publication.exists(self._connection, self._name):
            reason = f"The publication {self._name} is gone"
        elif start.lsn > self._goal:
            reason = "PostgreSQL has been restored to before the source's position"
        elif 0 < start.lsn < slot.confirmed:
            reason = f"The slot {self._name} has moved past the source's position"
        else:
            return
        reset = f"ALTER SOURCE {self._catalog.context.name} RESET"
        raise ConnectorError(f"{reason}, so changes may be missing. Copy the tables again with {reset}.")
