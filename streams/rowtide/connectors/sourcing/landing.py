"""Commits a source's events to the log, each exactly once, with its position."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.concurrency.tasks import cancel_all
from rowtide.connectors.events import Changes, Commit, Event, Input, Present, Shape, Truncate
from rowtide.connectors.loops import require_no_loop
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Source
from rowtide.connectors.sourcing.bystanders import require_unharmed
from rowtide.connectors.sourcing.concealment import require_none_revealed
from rowtide.connectors.sourcing.feed import Feed
from rowtide.connectors.sourcing.pending import Load, Part, Pending
from rowtide.connectors.sourcing.tables import Layout, provide_table, require_distinct
from rowtide.engine import Engine
from rowtide.errors import ConnectorError
from rowtide.log import Writer

_POSITION_ALONE_SECONDS = 1
"""A position may move with no tuples, all the time, as when other tables are written."""


class Landing:
    """One load is committed at a time, while the next is gathered."""

    def __init__(
        self,
        engine: Engine,
        connector: Connector,
        source: Source,
        writer: Writer,
        progress: Progress,
        on_tuples: Callable[[], None],
    ) -> None:
        self.committing: asyncio.Task[None] | None = None
        self._engine = engine
        self._connector = connector
        self._source = source
        self._writer = writer
        self._on_tuples = on_tuples
        self._ahead = dict(progress.ahead)
        self._pending = Pending(progress)
        self._feeds: dict[str, Feed] = {}
        self._committed_at = 0.0
        source.context.stored = progress.position

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Landing"]:
        try:
            yield self
        finally:
            await cancel_all(filter(None, [self.committing]))
            for feed in self._feeds.values():
                feed.close()

    async def take(self, event: Event) -> None:
        match event:
            case Shape():
                await self._declare(event)
            case Present(tables):
                await self._note_missing(tables)
            case Truncate(table) if feed := await self._feed(table):
                await feed.truncate()
                await self._add_all(feed.forget_gaps())
            case Changes(table) if len(event) and (feed := await self._feed(table)):
                self._pending.add(await feed.take(event))
            case Input(table, batch, position, notes) if feed := await self._feed(table):
                self._pending.add(replace(await asyncio.to_thread(feed.publish, batch), notes=notes))
                self._pending.close(position, self._ahead)
            case Commit(position, caught_up):
                for feed in self._feeds.values():
                    await self._add_all(feed.sweep())
                self._ahead |= {outside: feed.ahead for outside, feed in self._feeds.items()}
                self._pending.close(position, self._ahead, caught_up=caught_up)
        await self.advance()

    async def advance(self) -> None:
        """Begin the next commit, if it is due. Waits for the last one only if too much has gathered."""
        if self.committing and (self.committing.done() or self._pending.is_full):
            await self._finish()
        is_rested = time.monotonic() - self._committed_at >= _POSITION_ALONE_SECONDS
        if not self.committing and (self._pending.has_tuples or (self._pending.has_news and is_rested)):
            self.committing = asyncio.create_task(self._commit(self._pending.take()))

    async def flush(self) -> None:
        """Return once every commit that has been taken is in the log."""
        await self._finish()
        await self._commit(self._pending.take())

    async def _add_all(self, parts: Iterator[Part]) -> None:
        for part in parts:
            self._pending.add(part)
            await self.advance()

    async def _finish(self) -> None:
        if self.committing:
            await self.committing
        self.committing = None

    async def _commit(self, load: Load) -> None:
        source_id = self._connector.id
        writes = await asyncio.to_thread(
            lambda: [each for part in load.parts for each in part.records(source_id)]
        )
        notes = {name: note for part in load.parts for name, note in part.notes.items()}
        async with self._writer.transaction() as transaction:
            await transaction.append([*writes, load.progress.records(self._connector, notes)])
        self._source.context.stored, self._committed_at = load.progress.position, time.monotonic()
        if writes:
            self._on_tuples()

    async def _note_missing(self, present: Collection[str]) -> None:
        entries = self._engine.catalog.connectors
        now = entries.get(self._connector.name)
        missing = sorted(now.feeds.keys() - present)
        if missing != list(now.missing):
            await entries.update(self._connector, missing=missing)
        for table in filter(self._source.context.choice.is_named, missing):
            await self.flush()
            raise ConnectorError(
                f"The table {table} has been dropped or renamed, so its copy is out of date. Bring it back, "
                f"or rename it or leave it out in ALTER SOURCE {now.name} SET (tables = '...')."
            )

    async def _declare(self, shape: Shape) -> None:
        if not self._source.context.wants(shape.name):
            return
        layout = Layout.of(shape, self._connector, self._source)
        others = [feed.layout for outside, feed in self._feeds.items() if outside != shape.name]
        require_distinct([*others, layout])
        await require_none_revealed(
            self._engine, self._engine.catalog.connectors.get(self._connector.name), layout
        )
        table = await provide_table(self._engine, layout, is_news=True)
        # Only now, so that a view can be replaced by one that uses a renamed column's new name.
        await self._enter(layout, table)
        feed = self._feeds.get(shape.name)
        feed = feed or Feed(self._engine, self._connector, self._pending, self._ahead.get(shape.name, 0))
        await asyncio.to_thread(feed.fit, layout, table)
        if shape.name not in self._feeds:
            self._feeds[shape.name] = feed
            await feed.find_gaps()

    async def _enter(self, layout: Layout, table: Table) -> None:
        """Say in the catalog what the source fills, unless that would do harm."""
        engine, entries = self._engine, self._engine.catalog.connectors
        engine.catalog.refuse_writing(table)
        now = entries.get(self._connector.name)
        await require_unharmed(engine, now, layout)
        if now.feeds.get(layout.outside) != table.id:
            await require_no_loop(engine, now._replace(feeds={layout.outside: table.id}))
        await entries.add_feed(self._connector, layout.outside, table, layout.copied, layout.left_out)

    async def _feed(self, outside: str) -> Feed | None:
        """None for a table that was not chosen."""
        if (feed := self._feeds.get(outside)) is None:
            if self._source.context.wants(outside):
                raise ConnectorError(f"The connector gave rows of {outside} before its shape.")
        elif self._engine.catalog.current(feed.table) is not feed.table:
            await asyncio.to_thread(feed.fit, feed.layout, await provide_table(self._engine, feed.layout))
        return feed
