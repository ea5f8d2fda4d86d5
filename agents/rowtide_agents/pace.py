"""How large a task's steps are, and how many of a worker's run at once."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_WORK_SECONDS = 0.7
_OVERRUN = 3
_COMMIT_SECONDS = 2.5
_FIRST_RECORDS = 16_000
_FEW_RECORDS = 100
_FACTOR = 4
_MOST_AT_ONCE = 3
_TURN_SECONDS = 5

_step_threads = ThreadPoolExecutor(32, "rowtide-step")


class Pace:
    """Large steps net more and commit less, but Kafka gives up on a transaction after 10 seconds."""

    def __init__(self) -> None:
        self.records = _FIRST_RECORDS
        """The most that the next commit may cover."""
        self._allowed = self._taken = 0
        self._began = self._computed_at = 0.0

    def begin(self) -> None:
        self._allowed, self._taken, self._began = self.records, 0, time.monotonic()

    @property
    def room(self) -> int:
        """How many more records may be taken before the commit. They may be far slower than the last were."""
        is_overdue = self._taken and time.monotonic() - self._began > _OVERRUN * _WORK_SECONDS
        return 0 if is_overdue else self._allowed - self._taken

    def took(self, records: int) -> None:
        self._taken += records
        if self._taken:
            # This stands if there is no commit.
            self.records = max(1, self._taken // _FACTOR)

    def computed(self) -> None:
        """Only the commit is left."""
        self._computed_at = time.monotonic()

    def end(self) -> None:
        records = self._taken
        strain = (self._computed_at - self._began) / _WORK_SECONDS
        if records > _FEW_RECORDS:
            # Steps smaller than that are no cure for a slow log.
            strain = max(strain, (time.monotonic() - self._computed_at) / _COMMIT_SECONDS)
        fitting = int(records / max(strain, 1e-6))
        if fitting < records:
            self.records = max(1, fitting)
        else:
            self.records = max(self._allowed, min(fitting, _FACTOR * records))


class Turns:
    """A step holds its input in many forms, so bounding the steps bounds a worker's memory."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(min(os.cpu_count() or 1, _MOST_AT_ONCE))

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """A turn runs out, so that tasks which hang do not stop the others."""
        await self._free.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                self._free.release()

        expiry = asyncio.get_running_loop().call_later(_TURN_SECONDS, release)
        try:
            yield
        finally:
            expiry.cancel()
            release()


async def on_step_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Allocators keep what a thread has freed, so steps use only as many threads as run at once."""
    return await asyncio.get_running_loop().run_in_executor(_step_threads, work, *arguments)
