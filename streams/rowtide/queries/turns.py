"""Shares a server's query processes among those who want them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    """The party with the fewest queries running goes next. The last process is for one that has none."""

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._running = Counter[str]()
        self._waiting: dict[str, list[asyncio.Event]] = {}
        """Parties that are level go in this order, and one that has had a turn moves to the end."""

    @asynccontextmanager
    async def turn(self, party: str) -> AsyncIterator[None]:
        self._waiting.setdefault(party, []).append(called := asyncio.Event())
        try:
            self._call_next()
            await called.wait()
            yield
        finally:
            if called.is_set():
                self._running -= Counter([party])
            else:
                self._waiting[party].remove(called)
                if not self._waiting[party]:
                    del self._waiting[party]
            self._call_next()

    def _call_next(self) -> None:
        while self._waiting:
            party = min(self._waiting, key=self._running.__getitem__)
            if self._processes - self._running.total() <= (1 if self._running[party] else 0):
                return
            first, *rest = self._waiting.pop(party)
            if rest:
                self._waiting[party] = rest
            self._running[party] += 1
            first.set()
