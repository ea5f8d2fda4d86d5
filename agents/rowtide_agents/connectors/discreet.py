"""Delivers through a filter to a target that would keep the key of every row that was left out."""

import asyncio
from collections.abc import AsyncGenerator, Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.connectors.events import Op
from rowtide.connectors.running import running_sink
from rowtide.connectors.sinking.selection import Selected
from rowtide.connectors.sinking.supply import Step
from rowtide.connectors.sinking.taken import Taken
from rowtide.connectors.verifying.contents import Contents
from rowtide.coordination.heartbeats import Status
from rowtide_agents.connectors.delivery import Delivery
from rowtide_agents.connectors.memory import Memory, recalled
from rowtide_schemas.arrays import Mask, present

_TOLD = b"told/"


class Discreet(Delivery):
    """A key is deleted only if the target may have been told of it. That is never forgotten."""

    _memory: Memory

    async def run(self, steps: AsyncGenerator[Step], report: Callable[[Status], None]) -> None:
        async with recalled(self._engine, self._connector, self._writer) as self._memory:
            if self._sink.plugin.inherits_rows:
                await self._remember_its_rows()
            await super().run(steps, report)

    async def _write(self, step: Step, taken: Taken, selected: Selected) -> None:
        changes, rows, failures = selected
        keys = await asyncio.to_thread(taken.take(rows).keys, self._selection.table)
        # Before the write, which may reach the target though it is cut off.
        await self._remember(keys.filter(~changes.are(Op.DELETE)))
        # A repair deletes keys that only the target has.
        wanted = np.flatnonzero(await self._are_told(keys) | bool(taken.attempt))
        await super()._write(step, taken, Selected(changes.take(wanted), rows[wanted], failures))

    async def _remember_its_rows(self) -> None:
        """Through another instance, since `read_back` is never called on one that is open."""
        shape = self._selection.shape
        async with running_sink(self._engine, self._connector) as sink:
            copy, contents = await sink.call(sink.plugin.read_back, shape), Contents(shape)
            while (given := await sink.call(next, copy.rows, None)) is not None:
                keys, _ = await asyncio.to_thread(contents.of_copy, given)
                await self._remember(keys.drop_null())

    async def _remember(self, keys: pa.Array) -> None:
        if len(new := keys.filter(~await self._are_told(keys))):
            await asyncio.to_thread(self._memory.state.put, _entries(new), pa.repeat(b"", len(new)))
            await self._finish_noting()
            await self._memory.commit()

    async def _are_told(self, keys: pa.Array) -> Mask:
        return present(await asyncio.to_thread(self._memory.state.get, _entries(keys)))


def _entries(keys: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(keys, 0, 0, _TOLD)
