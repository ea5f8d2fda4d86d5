"""Publishes an application's outbox, each change exactly once and in the order of its commits."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa

from rowtide.arrays import binary
from rowtide.catalog.applications import Installed
from rowtide.connectors.events import Changes, Op
from rowtide.coordination.changelog import StateChanges, StateEntry
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.log import Log, Partition, Positions, Records, Writer
from rowtide.publishing.outgoing import Outgoing
from rowtide_agents.applications.outputs import deletes, upserts
from rowtide_agents.steps import SelfDriven

_POSITION = b"outbox"
_UNPROMPTED_SECONDS = 5
"""A process may die between its commit and its prompt."""
_FORGETTING_SECONDS = 2
_GATHERING_SECONDS = 0.1


async def _published_position(log: Log, application: Installed) -> str:
    return (await StateEntry(log, Partition(application.changelog, 0), _POSITION).value() or b"").decode()


class RelayAgent(SelfDriven):
    def __init__(self, engine: Engine, application: Installed) -> None:
        self.id = application.agent_id
        self.name = application.agent_name
        self.owner_id = application.home.id
        self.inputs = application.inputs
        self.changelog = application.changelog
        self.application = application
        self._engine = engine

    async def run(self, report: Callable[[Status], None]) -> NoReturn:
        log, database = self._engine.log, self._engine.databases.of(self.application)
        async with log.writer(self.id) as writer:
            position = await _published_position(log, self.application)
            await asyncio.to_thread(database.forget, position)
            forgotten, forgotten_at, answered = position, time.monotonic(), dict[Partition, int]()
            async with log.reader(await log.ends(self.application.prompts.partitions)) as prompts:
                while True:
                    heard = dict(prompts.positions)
                    position = await self._publish(writer, position, {} if heard == answered else heard)
                    answered = heard
                    report("running")
                    if position != forgotten and time.monotonic() - forgotten_at > _FORGETTING_SECONDS:
                        await asyncio.to_thread(database.forget, position)
                        forgotten, forgotten_at = position, time.monotonic()
                    # Under a stream of prompts, changes gather and share a transaction.
                    await asyncio.sleep(_GATHERING_SECONDS)
                    await prompts.read(_UNPROMPTED_SECONDS)

    async def _publish(self, writer: Writer, position: str, prompts: Positions) -> str:
        """A prompt is answered only with all that was committed before it, since queries go by that."""
        database, changelog = self._engine.databases.of(self.application), Partition(self.changelog, 0)
        while True:
            try:
                changes, position, is_all = await asyncio.to_thread(database.unpublished, position)
            except Error:
                # A successor may have moved the outbox on, and then this raises Fenced instead.
                async with writer.transaction() as transaction:
                    await transaction.append([_noted(changelog, position)])
                raise
            if changes or prompts:
                records = await asyncio.to_thread(self._encoded, changes)
                async with writer.transaction() as transaction:
                    await transaction.append([*records, _noted(changelog, position)])
                    if is_all and prompts:
                        await transaction.advance(self.id, prompts)
            if is_all:
                return position

    def _encoded(self, changes: Sequence[Changes[pa.RecordBatch]]) -> list[Records]:
        records = []
        for each in changes:
            table, gone = self.application.outputs[each.table], each.are(Op.DELETE)
            if gone.any():
                parts = [deletes(table, each.rows.filter(gone))]
                parts += [] if gone.all() else [upserts(self._engine, table, each.rows.filter(~gone))]
                tuples = Outgoing.concat(parts).take(np.argsort(np.argsort(~gone, kind="stable")))
            else:
                tuples = upserts(self._engine, table, each.rows)
            records += tuples.records(table, self.name.encode(), lane=0)
        return records


def _noted(changelog: Partition, position: str) -> Records:
    return StateChanges(binary([_POSITION]), binary([position.encode()]), {}).records(changelog)
