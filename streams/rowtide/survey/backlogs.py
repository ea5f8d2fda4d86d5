"""What sources have yet to read, which only their other systems can say."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rowtide.catalog.connectors import Connector
from rowtide.concurrency.tasks import cancel_all
from rowtide.connectors import status
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Backlog
from rowtide.connectors.running import running_source
from rowtide.engine import Engine
from rowtide.errors import Error

_SHARED_SECONDS = 5
_PATIENCE_SECONDS = 1
_REMEMBERED_SECONDS = 120


class Backlogs:
    """By connector id."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._looking: asyncio.Task[None] | None = None
        self._asked: Sequence[Connector] = ()
        self._found: Mapping[str, Backlog] = {}
        self._began_at = self._found_at = float("-inf")

    async def fresh(self) -> Mapping[str, Backlog]:
        sources = self._sources()
        found = await asyncio.gather(*map(self._ask, sources))
        return {source.id: backlog for source, backlog in zip(sources, found, strict=True)}

    async def recent(self) -> Mapping[str, Backlog]:
        """A look goes on without its caller, so a database that hangs holds nobody up."""
        sources = self._sources()
        is_due = sources != self._asked or time.monotonic() - self._found_at >= _SHARED_SECONDS
        if is_due and (not self._looking or self._looking.done()):
            self._asked, self._began_at = sources, time.monotonic()
            self._looking = asyncio.create_task(self._look())
            self._looking.add_done_callback(lambda done: done.cancelled() or done.exception())
        if looking := self._looking:
            await asyncio.wait(
                [looking], timeout=max(0, self._began_at + _PATIENCE_SECONDS - time.monotonic())
            )
            if looking.done():
                looking.result()
        return self._found if time.monotonic() - self._found_at < _REMEMBERED_SECONDS else {}

    async def close(self) -> None:
        await cancel_all(filter(None, [self._looking]))

    def _sources(self) -> list[Connector]:
        connectors = self._engine.catalog.connectors.all()
        return [each for each in connectors if each.role == "source" and each.state == "ready"]

    async def _look(self) -> None:
        self._found = await self.fresh()
        self._found_at = time.monotonic()

    async def _ask(self, connector: Connector) -> Backlog:
        # The worker says what is wrong with a source, and this process may not even reach it.
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(status.PATIENCE_SECONDS):
                progress = await Progress.load(self._engine.log, connector)
                async with running_source(self._engine, connector) as source:
                    return await source.call(source.plugin.backlog, progress.position)
        return Backlog()
