"""Lets a backup ask every process to stop writing for a moment, so that no transaction is half in it.

A pause is only a request. The backup checks for itself that the log stood still.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from rowtide.catalog.journal import Journal
from rowtide.log import Log, Records, Transaction, Writer

LONGEST_SECONDS = 5
"""Writers then go on, whatever has become of the backup."""
_KEY = "pause"
_HEAR_WITHIN_SECONDS = 1
_LOOK_EVERY_SECONDS = 0.05


@asynccontextmanager
async def paused(journal: Journal) -> AsyncIterator[None]:
    await journal.change(lambda draft: draft.set(_KEY, True))
    try:
        yield
    finally:
        await journal.change(lambda draft: draft.set(_KEY, None))


def heeding_pauses(log: Log, journal: Journal) -> Log:
    """Its writes wait out any pause."""
    return cast(Log, _HeedingLog(log, _Heed(journal)))


class _Heed:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._version = 0
        self._over_at = 0.0

    async def wait(self) -> None:
        # Most writers have just looked anyway.
        if self._journal.age > _HEAR_WITHIN_SECONDS:
            await self._journal.refresh()
        # Another backup's pause may follow on this one.
        deadline = time.monotonic() + LONGEST_SECONDS
        while self._is_paused() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            if self._journal.age > _LOOK_EVERY_SECONDS:
                await self._journal.refresh()

    def _is_paused(self) -> bool:
        if not (revisions := self._journal.revisions(_KEY)):
            return False
        if self._version != (version := self._journal.version(_KEY)):
            age = max(0, time.time() - revisions[-1].time / 1000)
            self._version, self._over_at = version, time.monotonic() + LONGEST_SECONDS - age
        return time.monotonic() < self._over_at


class _HeedingLog:
    def __init__(self, log: Log, heed: _Heed) -> None:
        self._log = log
        self._heed = heed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    async def append(self, writes: Sequence[Records], *, atomic: bool = True) -> int:
        await self._heed.wait()
        return await self._log.append(writes, atomic=atomic)

    @asynccontextmanager
    async def writer(self, name: str) -> AsyncIterator[Writer]:
        async with self._log.writer(name) as writer:
            yield _HeedingWriter(writer, self._heed)


class _HeedingWriter:
    def __init__(self, writer: Writer, heed: _Heed) -> None:
        self._writer = writer
        self._heed = heed

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        await self._heed.wait()
        async with self._writer.transaction() as transaction:
            yield transaction
