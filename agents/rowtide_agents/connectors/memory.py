"""What a sink remembers of its target, as state in its changelog."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from rowtide.catalog.connectors import Connector
from rowtide.coordination.changelog import Checkpoint, diverged
from rowtide.engine import Engine
from rowtide.log import Log, Partition, Positions, Records, Writer
from rowtide_agents.state import TaskState, restored


class Memory:
    def __init__(self, log: Log, sink: Connector, writer: Writer, state: TaskState) -> None:
        self.state = state
        self._log = log
        self._sink = sink
        self._writer = writer
        self._has_saved = False

    async def commit(self, records: Sequence[Records] = (), positions: Positions | None = None) -> None:
        """All that has been put in the state, in one transaction with these."""
        state, changelog = self.state, Partition(self._sink.changelog, 0)
        # If the commit succeeds, nothing below this end can be a successor's.
        is_due = state.due_for_saving or not self._has_saved
        end = (await self._log.ends([changelog]))[changelog] if is_due else None
        changes = await asyncio.to_thread(state.take_changes, state.checkpoints)
        async with self._writer.transaction() as transaction:
            await transaction.append([changes.records(changelog), *records])
            if positions:
                await transaction.advance(self._sink.agent_id, positions)
        if end is not None:
            state.checkpoints = {changelog.topic.id: Checkpoint(end, transaction.appended_at or 0)}
            self._has_saved = True
            await asyncio.to_thread(state.save, end)


@asynccontextmanager
async def recalled(engine: Engine, sink: Connector, writer: Writer) -> AsyncIterator[Memory]:
    changelog = Partition(sink.changelog, 0)

    async def has_diverged(state: TaskState) -> bool:
        saved = state.checkpoints.get(changelog.topic.id)
        return not saved or await diverged(engine.log, {changelog: saved})

    async with restored(engine, sink.id, sink.writer, changelog, has_diverged) as state:
        yield Memory(engine.log, sink, writer, state)
