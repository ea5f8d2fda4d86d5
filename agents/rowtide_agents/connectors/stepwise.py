"""Delivers to a sink that has no transactions: in small writes, each of which is committed at once."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.catalog.connectors import Connector
from rowtide.connectors.events import Changes, Op
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Sink
from rowtide.connectors.running import Running
from rowtide.connectors.sinking.delivered import Delivered
from rowtide.connectors.sinking.place import Place
from rowtide.connectors.sinking.refusals import refusals
from rowtide.connectors.sinking.selection import Selected, Selection
from rowtide.connectors.sinking.supply import Step
from rowtide.connectors.sinking.taken import Taken
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import ConnectorError
from rowtide.log import Writer
from rowtide_agents.connectors.delivery import Delivery
from rowtide_agents.connectors.memory import Memory, recalled


class Stepwise(Delivery):
    _memory: Memory

    def __init__(
        self,
        engine: Engine,
        connector: Connector,
        selection: Selection,
        sink: Running[Sink],
        writer: Writer,
        progress: Progress,
    ) -> None:
        super().__init__(engine, connector, selection, sink, writer)
        self._position, self._refused = progress.position, progress.refused
        self._delivered: Delivered | None = None

    async def run(self, steps: AsyncGenerator[Step], report: Callable[[Status], None]) -> None:
        sink, shape = self._connector, self._selection.shape
        async with recalled(self._engine, sink, self._writer) as self._memory:
            if self._sink.plugin.remembers and shape.key:
                self._delivered = await asyncio.to_thread(Delivered, self._memory.state, shape, sink.epoch)
            await super().run(steps, report)

    def _selected(self, taken: Taken) -> tuple[Taken, Selected]:
        """Not netted, so that what is given again is the same however the log is read."""
        selected = self._selection.apply(taken)
        partitions, offsets = (pa.array(each).cast(pa.string()) for each in taken.locations[selected.rows].T)
        prefix = f"{self._connector.id}-{self._connector.epoch}-{taken.attempt}"
        changes = replace(selected.changes, ids=pc.binary_join_element_wise(prefix, partitions, offsets, "-"))
        if not self._selection.shape.key:
            changes = replace(changes, ops=Op.INSERT)
        return taken, selected._replace(changes=changes)

    async def _write(self, step: Step, taken: Taken, selected: Selected) -> None:
        changes, rows = replace(selected.changes, is_snapshot=step.is_snapshot), selected.rows
        offsets, most = taken.locations[rows, 1], self._sink.plugin.most_rows
        self._suspend(taken, selected.failures)
        cuts = await asyncio.to_thread(self._news, changes, offsets) if len(changes) > most else rows[:0]
        for start, stop in pairwise([0, *cuts[most::most].tolist(), len(changes)] if len(changes) else []):
            part, own = changes.part(start, stop), offsets[start:stop]
            await self._commit_doubts(part, own)
            refused = await self._sink.call(self._hand_over, part, own, bool(taken.attempt))
            self._suspend(taken, {int(rows[start + row]): reason for row, reason in refused.items()})
            if step.place_before and stop < len(changes):
                await self._commit(step.place_before(int(rows[stop])))
        if step.place_before and not step.place:
            await self._commit(None)

    def _news(self, changes: Changes[pa.RecordBatch], offsets: Integers) -> Integers:
        return self._delivered.compare(changes, offsets).news if self._delivered else np.arange(len(changes))

    async def _commit_doubts(self, changes: Changes[pa.RecordBatch], offsets: Integers) -> None:
        """The next commit takes them back, so only a write that is cut off leaves any."""
        if self._delivered and not self._sink.plugin.writes_to_log:
            keys, doubts = await asyncio.to_thread(self._delivered.doubts, changes, offsets)
            if len(keys):
                earlier = await asyncio.to_thread(self._memory.state.get, keys)
                await asyncio.to_thread(self._memory.state.put, keys, doubts)
                await self._commit(None)
                await asyncio.to_thread(self._memory.state.put, keys, earlier)

    def _hand_over(
        self, changes: Changes[pa.RecordBatch], offsets: Integers, is_retry: bool
    ) -> dict[int, str]:
        """On the sink's thread. Each part is compared as it is written, so a refused row is forgotten."""
        sink, delivered, refused = self._sink.plugin, self._delivered, {}

        def write(start: int, stop: int) -> None:
            part = changes.part(start, stop)
            if delivered:
                comparison = delivered.compare(part, offsets[start:stop])
                if not len(comparison.news):
                    return
                sink.write(delivered.news(part, comparison))
                delivered.note(comparison)
            else:
                sink.write(part)
            self._refused = 0

        for row, reason in refusals(sink, write, 0, len(changes)):
            refused[row] = reason
            self._refused += not is_retry
            if sink.most_refusals is not None and self._refused > sink.most_refusals:
                raise ConnectorError(
                    f"The target has refused {self._refused} rows one after another, so it may be at fault. "
                    f"Mend it, or allow more refusals. The last: {reason}"
                )
        return refused

    async def _commit(self, place: Place | None) -> None:
        """What is remembered, suspended and written to the log goes with the place. None is the last one."""
        connector, plugin = self._connector, self._sink.plugin
        if place:
            self._position = place.text(connector)
            await self._sink.call(plugin.commit, self._position)
        progress = Progress(self._position, refused=self._refused).records(connector)
        records = [*self._suspense, *plugin.context.records, progress]
        await self._memory.commit(records, place.positions(connector) if place else None)
        self._suspense, plugin.context.records = [], []
