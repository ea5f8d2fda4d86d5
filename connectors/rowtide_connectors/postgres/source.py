"""The source, which keeps one publication and one slot in PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property

from rowtide.connectors import Backlog, Context, Event, Outage, Shape
from rowtide.connectors.choice import is_listed
from rowtide_connectors.databases.source import DatabaseSource, DatabaseSourceOptions
from rowtide_connectors.postgres import datatypes, publication, server
from rowtide_connectors.postgres.connections import Connection, connect, locate
from rowtide_connectors.postgres.outages import may_pass
from rowtide_connectors.postgres.position import Position
from rowtide_connectors.postgres.reading import Reading
from rowtide_connectors.postgres.tables import Catalog


class PostgresSource(DatabaseSource):
    lag_unit = "bytes"

    def __init__(self, options: DatabaseSourceOptions, context: Context) -> None:
        super().__init__(options, context)
        self._name = f"rowtide_{context.id}"
        self._catalog = Catalog(context, self._name, options.as_text)

    def _shapes(self) -> Sequence[Shape]:
        server.check(self._connection, self._name, self._catalog.names(self._connection))
        return [table.shape for table in self._catalog.tables(self._connection).values()]

    def warnings(self, shapes: Sequence[Shape]) -> Iterator[str]:
        columns = ((f"{shape.name}.{each.name}", each) for shape in shapes for each in shape.columns)
        texts = (name for name, each in columns if datatypes.is_number_as_text(each))
        if numbers := [name for name in texts if not is_listed(name, self.options.as_text)]:
            more = f" and {len(numbers) - 3:,} more" if numbers[3:] else ""
            yield (
                "A numeric is TEXT here unless it is declared with at most 38 digits. For sums, cast "
                f"{', '.join(numbers[:3])}{more}."
            )
        if server.keeps_wal_for_ever(self._connection):
            yield (
                "While this source is not running, PostgreSQL keeps WAL for it until its disk is full. "
                "Set max_slot_wal_keep_size there, or watch retained_bytes in SHOW SOURCES."
            )

    def attach(self, shapes: Sequence[Shape]) -> None:
        """The publication comes first: a slot cannot read changes that are older than that."""
        publication.create(self._connection, self._name)
        publication.fit(self._connection, self._name, self._catalog.tables(self._connection).values())
        server.create_slot(self._connection, self._name)
        try:
            self.context.require_not_dropped()
        except Outage:
            # A slot that came after the DROP would keep WAL for ever.
            self.detach()
            raise

    def locate(self, table: str) -> str:
        return locate(self._connection, table)

    def detach(self) -> None:
        server.drop_slots(self._connection, self._name)
        publication.drop(self._connection, self._name)

    def clearing_by_hand(self) -> str:
        return f"run SELECT pg_drop_replication_slot('{self._name}') and DROP PUBLICATION {self._name} there"

    def read(self, position: str | None) -> Iterator[Event]:
        events = Reading(self._connection, self._url, self._catalog, position).events()
        return self._opened.enter_context(closing(events))

    def backlog(self, position: str | None) -> Backlog:
        if (slot := server.usable_slot(self._connection, self._name)) is None:
            return Backlog()
        end, read = (
            server.wal_end(self._connection),
            Position.parse(position).lsn if position else slot.confirmed,
        )
        return Backlog(max(0, end - read), max(0, end - slot.restart))

    def is_outage(self, error: Exception) -> bool:
        return may_pass(error) or super().is_outage(error)

    @cached_property
    def _connection(self) -> Connection:
        return self._opened.enter_context(closing(connect(self._url)))
