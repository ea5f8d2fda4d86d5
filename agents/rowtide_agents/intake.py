"""Decides when a task steps, and hands out what it has read."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from functools import cache, cached_property

import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.engine import Engine
from rowtide.errors import OpenTransaction
from rowtide.log import Batch, Partition, Positions, Reader
from rowtide_agents.steps import Hosted, Moment

_BACKLOG_RECORDS = 500
_BACKLOG_BYTES = 256 * 2**10
_ENDS_WAIT_SECONDS = 2


class Intake:
    def __init__(
        self, engine: Engine, reader: Reader, agent: Hosted, task: int, *, rests: bool = True
    ) -> None:
        self.ticked = False
        """Whether the last `wait` ended at a tick."""
        self._engine = engine
        self._reader = reader
        self._task = task
        self._tick_seconds = agent.tick_seconds or math.inf
        self._next_tick = 0.0 if agent.tick_seconds else math.inf
        self._agent = agent
        self._rests = rests
        self._has_worked = False
        self._rested_at = 0.0
        """A task rests only once it has caught up."""
        self._waiting: deque[Batch] = deque()
        self._backlog = False
        self._behind: set[Partition] = set()
        """Those whose last batch was large. A read may lack them only because their broker is slower."""
        self._taken = dict(reader.positions)
        self._now = 0
        self._ends: Positions = {}

    async def wait(self, timeout: float) -> None:
        """Until there is input, or a tick."""
        if not self._waiting:
            await self._read(max(0, min(timeout, self._next_tick - time.monotonic())))
            await self._rest()
        self._now, self._ends = await self._engine.clock.now(), {}
        self.ticked = time.monotonic() >= self._next_tick
        if self.ticked:
            # Behind an open transaction there may be records, so the inputs are not known to be drained.
            with suppress(OpenTransaction, TimeoutError):
                async with asyncio.timeout(_ENDS_WAIT_SECONDS):
                    self._ends = await self._engine.log.ends(list(self._taken)) if self._taken else {}
            self._next_tick = time.monotonic() + self._tick_seconds

    async def take(self, records: int) -> list[Batch]:
        """Up to this many records of one read, without waiting for any that are not in the log yet."""
        if not self._waiting and self._has_more():
            await self._read(0)
        batches = []
        while records > 0 and self._waiting:
            batch = self._waiting.popleft()
            if len(batch.values) > records:
                batch, rest = _split(batch, records)
                self._waiting.appendleft(rest)
            batches.append(batch)
            records -= len(batch.values)
            self._taken[batch.partition] = batch.next_offset
        if batches:
            self._has_worked |= any(len(batch.append_times) for batch in batches)
        elif self._has_worked:
            if self._rests and not self._behind:
                self._rested_at = time.monotonic() + self._agent.rest_seconds
            self._has_worked, self._behind = False, set()
        return batches

    @property
    def moment(self) -> Moment:
        """Of a step that is given all that has been taken."""
        drained = frozenset(each for each, end in self._ends.items() if self._taken[each] >= end)
        return Moment(self._task, self._now, drained)

    async def _rest(self) -> None:
        if (seconds := min(self._rested_at, self._next_tick) - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
            await self._read(0)

    def _has_more(self) -> bool:
        """Looking costs a round trip, which a quiet task's tuples should not wait for."""
        return self._backlog or any(self._taken[each] < end for each, end in self._ends.items())

    async def _read(self, timeout: float) -> None:
        batches = await self._reader.read(timeout)
        self._waiting.extend(batches)
        large = {batch.partition for batch in batches if _is_large(batch)}
        unheard = self._behind.difference(batch.partition for batch in batches) if batches else set()
        self._backlog, self._behind = bool(large), large | unheard


def _is_large(batch: Batch) -> bool:
    return bool(len(batch.values) >= _BACKLOG_RECORDS or batch.values.nbytes >= _BACKLOG_BYTES)


def _split(batch: Batch, count: int) -> tuple[Batch, Batch]:
    if isinstance(batch, _Part):
        whole, start = batch.whole, batch.rows.start
    else:
        whole, start = _Whole(batch), 0
    middle = start + count
    return (
        _Part(whole, slice(start, middle), int(whole.offsets[middle])),
        _Part(whole, slice(middle, None), batch.next_offset),
    )


class _Whole:
    """A batch that makes each of its passes over the records once, however many parts ask."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.append_times = batch.append_times
        self.offsets = batch.offsets()
        self.header = cache(batch.header)

    @cached_property
    def keys(self) -> pa.Array:
        return self.batch.keys()


class _Part:
    def __init__(self, whole: _Whole, rows: slice, next_offset: int) -> None:
        self.whole = whole
        self.rows = rows
        self.partition = whole.batch.partition
        self.values = whole.batch.values[rows]
        self.append_times = whole.append_times[rows]
        self.next_offset = next_offset

    def offsets(self) -> Integers:
        return self.whole.offsets[self.rows]

    def keys(self) -> pa.Array:
        return self.whole.keys[self.rows]

    def header(self, name: str) -> pa.Array:
        return self.whole.header(name)[self.rows]

    def header_names(self) -> list[str]:
        return self.whole.batch.header_names()
