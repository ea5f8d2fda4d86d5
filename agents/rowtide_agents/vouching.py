"""Spares a table's agent from reading what a view on the same worker has just read and found valid.

With no key, all that the agent does is to look for invalid records, and every reader finds the same ones.
It may lag for that, since a query of suspense judges the rest of the log itself.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import numpy as np

from rowtide.log import Batch, Log, Partition, Reader
from rowtide.log.bare import BareBatch
from rowtide.log.leaps import offsets_between

_VERDICTS_KEPT = 1024
_NEAR_OFFSETS = 2_000_000
"""A view that is further behind than this is not worth waiting for."""
_PATIENCE_SECONDS = 3.0


class _Verdict(NamedTuple):
    start: int
    end: int
    is_valid: bool
    arrival: int
    """The greatest append time among its records."""
    given_at: float


class Vouchers:
    def __init__(self) -> None:
        self._readers: dict[Partition, _Trailing] = {}

    def note(self, start: int, batch: Batch, is_valid: bool) -> None:
        """The batch was read from that position. Any thread may call this."""
        if reader := self._readers.get(batch.partition):
            arrival = int(batch.append_times.max())
            reader.hear(_Verdict(start, batch.next_offset, is_valid, arrival, time.monotonic()))

    @asynccontextmanager
    async def reader(self, log: Log, partition: Partition, position: int) -> AsyncIterator[Reader]:
        """Like the log's, but it may pass over valid records."""
        async with AsyncExitStack() as stack:
            self._readers[partition] = _Trailing(log, partition, position, stack)
            try:
                yield self._readers[partition]
            finally:
                del self._readers[partition]


class _Trailing:
    finished = False

    def __init__(self, log: Log, partition: Partition, position: int, stack: AsyncExitStack) -> None:
        self.positions = {partition: position}
        self._log = log
        self._partition = partition
        self._stack = stack
        self._own: Reader | None = None
        self._verdicts = deque[_Verdict](maxlen=_VERDICTS_KEPT)
        self._heard = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def hear(self, verdict: _Verdict) -> None:
        self._verdicts.append(verdict)
        self._loop.call_soon_threadsafe(self._heard.set)

    async def read(self, timeout: float | None = None) -> list[Batch]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not (vouched := self._vouched()):
            patience, remaining = self._patience(), max(0, deadline - time.monotonic())
            if patience <= 0:
                return await self._read_itself(None if timeout is None else remaining)
            if not remaining:
                return []
            self._heard.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(patience, remaining)):
                    await self._heard.wait()
        self._own = None
        await self._stack.aclose()
        self.positions = {self._partition: vouched.next_offset}
        return [vouched]

    def _vouched(self) -> Batch | None:
        """It has no records, and moves the task's position and clock as if it had."""
        end, arrival = self.positions[self._partition], 0
        for verdict in self._verdicts.copy():
            if verdict.is_valid and verdict.start <= end < verdict.end:
                end, arrival = verdict.end, max(arrival, verdict.arrival)
        if end == self.positions[self._partition]:
            return None
        return BareBatch(self._partition, end, append_times=np.array([arrival]))

    def _patience(self) -> float:
        """How long to wait for a view that has just been reading up to here, and not past."""
        position, recent = self.positions[self._partition], self._verdicts.copy()
        if any(each.start <= position < each.end for each in recent):
            return 0
        near = (e for e in recent if e.end <= position and offsets_between(e.end, position) < _NEAR_OFFSETS)
        return max((each.given_at for each in near), default=-math.inf) + _PATIENCE_SECONDS - time.monotonic()

    async def _read_itself(self, timeout: float | None) -> list[Batch]:
        self._own = self._own or await self._stack.enter_async_context(self._log.reader(self.positions))
        batches = await self._own.read(timeout)
        self.positions = dict(self._own.positions)
        return batches
