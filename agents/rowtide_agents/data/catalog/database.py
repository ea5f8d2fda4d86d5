"""The file catalog as the platform sees it: a database with an outbox."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import starmap
from random import Random
from typing import Any

import sqlalchemy as sa

from rowtide.errors import AlreadyExists, Error
from rowtide_agents.applications import Site, Unpublished
from rowtide_agents.data.catalog import dumps, migrations, outbox
from rowtide_agents.data.catalog.connecting import Connections
from rowtide_agents.data.catalog.mapping import KINDS, METADATA
from rowtide_agents.data.catalog.outbox import HOLDS, OUTBOX, STATE
from rowtide_agents.data.catalog.work import PAGE, Work

_LONGEST_BACKUP = timedelta(days=1)
_STATE = sa.text(f"SELECT * FROM {STATE.name}, {migrations.FORMAT_TABLE.name}")
"""It names no column, so that it can be read in any format."""


class Catalog:
    def __init__(
        self, site: Site, before_commit: Callable[[Work], None], dues: Mapping[str, Callable[[Work], Any]]
    ) -> None:
        """Each of `dues` says when a duty next has work, if ever."""
        self.commits = 0
        self.uses = deque[tuple[str, str, datetime]]()
        """Which copies this process has read, and when, that it has yet to record."""
        self.clock: Callable[[], datetime] = lambda: datetime.now(UTC)
        self.random = Random()
        self._installation = site.id
        self._connections = Connections(site.url)
        self._before_commit = before_commit
        self._dues = dues

    @contextmanager
    def reading(self) -> Iterator[Work]:
        with self._transaction(writes=False) as (connection, state):
            yield Work(connection, state, self.clock(), self.random)

    @contextmanager
    def writing(self) -> Iterator[Work]:
        """All of it is kept and published, or none. No other writer runs meanwhile."""
        with self._transaction(writes=True) as (connection, state):
            yield (work := Work(connection, state, self.clock(), self.random))
            self._before_commit(work)
            has_news = work.finish()
        self.commits += has_news

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        while True:
            with self._connections.transaction(writes=writes) as connection:
                state = connection.execute(_STATE).one()
                format = migrations.require_known(state.version_num)
                if state.installation != self._installation:
                    raise Error("Another installation has taken over the file catalog.")
                if format == migrations.FORMAT:
                    yield connection, state
                    return
            with self._connections.transaction(writes=True) as connection:
                migrations.migrate(connection)

    def create(self) -> None:
        self._connections.make_file()
        with self._connections.transaction(writes=True) as connection:
            if not migrations.stored_format(connection):
                for name in sorted(METADATA.tables.keys() & sa.inspect(connection).get_table_names()):
                    raise AlreadyExists(f"The file catalog needs a table {name}, and that database has one.")
            migrations.migrate(connection)
            ours = {"installation": self._installation, "position": 0}
            if not (state := connection.execute(_STATE).first()):
                connection.execute(STATE.insert(), {"id": uuid.uuid4().hex, "is_paused": False, **ours})
            elif state.installation != self._installation:
                connection.execute(OUTBOX.delete())
                connection.execute(STATE.update(), ours)
                self._publish_all(connection)

    def _publish_all(self, connection: sa.Connection) -> None:
        work = Work(connection, connection.execute(_STATE).one(), self.clock(), self.random)
        for kind in KINDS.values():
            if kind.layout.is_published and kind.layout.key:
                every = kind.layout.table.select().execution_options(yield_per=PAGE)
                for page in connection.execute(every).partitions():
                    with work.paging():
                        for row in starmap(kind, page):
                            work.publish(row)
        work.finish()

    def unpublished(self, position: str) -> Unpublished:
        with self._transaction(writes=False) as (connection, _):
            return outbox.unpublished(connection, position)

    def forget(self, position: str) -> None:
        with self._transaction(writes=True) as (connection, _):
            outbox.forget(connection, position, self.clock())

    def busy(self) -> set[str]:
        with self.reading() as work:
            dues = {} if work.is_paused else {name: due(work) for name, due in self._dues.items()}
            return {name for name, due in dues.items() if due and due <= work.now}

    @contextmanager
    def dumping(self) -> Iterator[Callable[[], Iterator[bytes]]]:
        def dump() -> Iterator[bytes]:
            with self._transaction(writes=False) as (connection, _):
                if self.clock() > hold["until"]:
                    raise Error("The backup has taken more than a day, so it cannot be of one moment.")
                yield from dumps.dump(connection, METADATA.tables)

        hold: dict[str, Any] = {"id": uuid.uuid4().hex, "until": self.clock() + _LONGEST_BACKUP}
        with self._transaction(writes=True) as (connection, _):
            connection.execute(HOLDS.delete().where(HOLDS.c.until < self.clock()))
            connection.execute(HOLDS.insert(), hold)
        try:
            yield dump
        finally:
            with suppress(Error), self._transaction(writes=True) as (connection, _):
                connection.execute(HOLDS.delete().where(HOLDS.c.id == hold["id"]))

    def load(self, pieces: Iterable[bytes]) -> None:
        self._connections.make_file()
        with self._connections.transaction(writes=True) as connection:
            dumps.load(connection, pieces)

    def unload(self) -> None:
        with self._connections.transaction(writes=True) as connection:
            dumps.unload(connection)
        self._connections.remove_file()

    def close(self) -> None:
        self._connections.close()
