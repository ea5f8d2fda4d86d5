"""What an app has in the log: a table of its own, which owns its internal topics and goes with them."""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from rowtide.backend import Options
from rowtide.catalog import Table
from rowtide.errors import AlreadyExists, SettingsError
from rowtide.host import Host
from rowtide.log import Partition, Topic, TopicSpec
from rowtide.session import Session
from rowtide.sql.dialect import parse, table_name
from rowtide.suspense.entries import ENTRY
from rowtide.suspense.returning import RETRIES
from rowtide_schemas.table import TableName, check_name

_DATABASE = "faust"
_POSITIONS = "positions"
_COLUMNS = {"lane": "INTEGER PRIMARY KEY", "worker": "TEXT", "since": "TIMESTAMPTZ DEFAULT now()"}
_TOPIC_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,248}")


class Home:
    def __init__(self, app: Any, session: Session, own: Table) -> None:
        self.session = session
        self.engine = session.engine
        self.own = own
        self.id = f"rowtide.{own.id}.faust"
        """Names the group that has the app's positions, and starts its writers' names."""
        self.worker = f"{socket.gethostname()}:{os.getpid()}"
        self._app = app
        self._tables: dict[str, Table] = {}
        self._topics: dict[str, Topic] = {}

    @classmethod
    async def open(cls, app: Any, host: Host) -> Self:
        name = TableName(_DATABASE, re.sub(r"[-.]", "_", app.conf.id))
        check_name("Faust app", name.table)
        session, catalog = host.session(origin=str(name)), host.engine.catalog
        columns = ", ".join(map(" ".join, _COLUMNS.items()))
        create = (
            f'CREATE DATABASE IF NOT EXISTS {_DATABASE}; CREATE TABLE {_DATABASE}."{name.table}" ({columns})'
        )
        home = cls(app, session, await _find_or_create(session, name, create))
        if home.own.definition.schema.arrow.names != list(_COLUMNS):
            raise AlreadyExists(
                f"The table {name} exists, and is not a Faust app's. Give the app another id."
            )
        for topic in app.table_topics:
            given = topic.get_topic_name()
            home._tables[given] = await _find_or_create(
                session, table_name(given, session.database), topic.create
            )
            topic.require_columns(home._tables[given])
        await catalog.registry.register(ENTRY.text)
        await home._owned(RETRIES, app.conf.topic_partitions)
        await home._owned(_POSITIONS, home.retries.partition_count, compacted=True)
        return home

    @property
    def retries(self) -> Topic:
        """Its partitions are the lanes, which the app's workers share out."""
        return self.own.topics[RETRIES]

    @property
    def positions(self) -> Topic:
        return self.own.topics[_POSITIONS]

    def lane(self, partition: Partition) -> int:
        return partition.number % self.retries.partition_count

    def table(self, name: str) -> Table:
        return self.engine.catalog.current(self._tables[name])

    def table_by_id(self, table_id: str | None) -> Table | None:
        return next((table for table in self.engine.catalog.tables() if table.id == table_id), None)

    def is_changelog(self, name: str) -> bool:
        return name in self._app.tables.changelog_topics

    async def topic(self, name: str) -> Topic:
        """The log's topic for one of Faust's that is no table. It is made if it is missing."""
        if name not in self._topics:
            channels = [route.channel for route in self._app.topics.routes() if route.name == name]
            count = next(
                (each.partitions for each in channels if each.partitions), self.retries.partition_count
            )
            if self.is_changelog(name):
                self._topics[name] = await self._owned(name, self.retries.partition_count, compacted=True)
            elif name.endswith("-repartition"):
                self._topics[name] = await self._owned(name, count)
            else:
                self.require_plain(name)
                log = self.engine.log
                self._topics[name] = (
                    await log.find_topic(name) or (await log.create_topics([TopicSpec(name, count)]))[0]
                )
        return self._topics[name]

    def require_plain(self, name: str) -> None:
        if name in self._topics or self.is_changelog(name) or name.endswith("-repartition"):
            return
        if not _TOPIC_NAME.fullmatch(name):
            raise SettingsError(
                f"{name[:250]!r} cannot name a topic: use letters and digits, and . _ - after the first."
            )
        for table in self.engine.catalog.tables():
            if name in (topic.name for topic in table.topics.values()):
                raise SettingsError(f"The topic {name} is a table's. Use app.table_topic('{table.name}').")

    def spent(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Those that nobody else reads."""
        return [
            each
            for each in partitions
            if each.topic in self.own.topics.values() and each.topic != self.own.tuples
        ]

    async def _owned(self, role: str, partitions: int, *, compacted: bool = False) -> Topic:
        topic = await self.engine.catalog.own_topic(self.own, role, partitions, compacted=compacted)
        self.own = self.engine.catalog.current(self.own)
        return topic


async def _find_or_create(session: Session, name: TableName, create: str | None) -> Table:
    await session.engine.catalog.refresh()
    if create and not session.engine.catalog.find(name):
        for statement in parse(create):
            with suppress(AlreadyExists):  # Another worker is starting too.
                await session.execute(statement, {}, Options())
    return await session.table(name)
