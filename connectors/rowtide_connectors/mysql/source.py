"""The `mysql` source."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

from rowtide.connectors import Backlog, Event, Shape
from rowtide_connectors.databases.source import DatabaseSource
from rowtide_connectors.mysql.binlog import Binlog
from rowtide_connectors.mysql.cascades import Cascades
from rowtide_connectors.mysql.errors import may_pass
from rowtide_connectors.mysql.follower import Follower
from rowtide_connectors.mysql.position import Bookmark, Position
from rowtide_connectors.mysql.server import Server
from rowtide_connectors.mysql.settings import check_settings
from rowtide_connectors.mysql.snapshot import check_privileges
from rowtide_connectors.mysql.tables import Tables


class MySQLSource(DatabaseSource):
    lag_unit = "bytes"

    def _shapes(self) -> Sequence[Shape]:
        names = self._tables.listed()
        self._check()
        self._start(None)
        Cascades(self._server).read(names)
        shapes = []
        for table in filter(None, map(self._tables.describe, names)):
            check_privileges(self._server, table)
            shapes.append(table.shape)
        return shapes

    def read(self, position: str | None) -> Iterator[Event]:
        self._check()
        events = Follower(self._tables, self._start(position), self._dump).events()
        self._opened.callback(events.close)
        return events

    def locate(self, table: str) -> str:
        return str(self._server.connection.locate(".".join(filter(None, (self._server.database, table)))))

    def backlog(self, position: str | None) -> Backlog:
        if position is None:
            return Backlog()
        done = Position.load(position).done
        sizes = {file: int(size) for file, size, *_ in self._server.query("SHOW BINARY LOGS")}
        if done.file not in sizes:
            return Backlog()
        return Backlog(max(0, sum(list(sizes.values())[list(sizes).index(done.file) :]) - done.offset))

    def is_outage(self, error: Exception) -> bool:
        return may_pass(error)

    @cached_property
    def _server(self) -> Server:
        return self._opened.enter_context(closing(Server(self._url)))

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self._server, self.context, self.options.as_text)

    def _check(self) -> None:
        check_settings(self._server, {name.database for name in self._tables.listed()})

    def _start(self, stored: str | None) -> Position:
        """Nothing is copied from a server before its binlog is known to go on from the position."""
        end = self._server.end_of_binlog()
        position = Position.load(stored) if stored else Position(end, Bookmark(end))
        with self._dump(position.restart, server_id=0) as binlog:
            position.restart = binlog.checked_start()
        return position

    @contextmanager
    def _dump(self, start: Bookmark, server_id: int | None = None) -> Iterator[Binlog]:
        """A server cuts off a replica when another gives the same id, unless that is 0."""
        own = 2**31 | int(self.context.id[:8], 16)
        with closing(self._server.another()) as server:
            yield Binlog(server, own if server_id is None else server_id, start)
