"""Sends the heartbeats of one connection's producers, together and in the background."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error
from rowtide.producers.presence import EVERY_SECONDS
from rowtide.producers.registry import MOST_BADGES, Badge, ProducerRegistry

_GATHERING_SECONDS = 0.05
_ATTEMPT_SECONDS = 10
_RETRY_SECONDS = 2
_FAREWELL_SECONDS = 1

logger = logging.getLogger("rowtide.producers")


@dataclass
class _Open:
    badge: Badge
    due: float = 0
    may_be_known: bool = False


class Announcer:
    """Nothing here raises: a producer that is not heard from just lapses."""

    def __init__(self, registry: ProducerRegistry) -> None:
        self._registry = registry
        self._open: dict[str, _Open] = {}
        self._gone: list[Badge] = []
        self._news = asyncio.Event()
        self._have_left = asyncio.Event()
        self._have_left.set()
        self._beating: asyncio.Task[None] | None = None
        self._is_failing = False

    def add(self, badge: Badge) -> None:
        """Announce it soon, even if it has been before."""
        self._open[badge.instance] = _Open(badge, may_be_known=badge.since is not None)
        self._beating = self._beating or asyncio.create_task(self._keep_beating())
        self._news.set()

    def remove(self, badge: Badge) -> None:
        if (closed := self._open.pop(badge.instance, None)) and closed.may_be_known:
            self._gone.append(closed.badge)
            self._have_left.clear()
            self._news.set()

    async def farewells(self) -> None:
        """Wait a moment for those that were removed to have left, unless the other end is not listening."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._is_failing else _FAREWELL_SECONDS):
                await self._have_left.wait()

    async def close(self) -> None:
        await self.farewells()
        await cancel_all(filter(None, [self._beating]))

    async def _keep_beating(self) -> None:
        while True:
            due = min((each.due for each in self._open.values()), default=None)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else due - time.monotonic()):
                    await self._news.wait()
            await asyncio.sleep(0 if self._gone else _GATHERING_SECONDS)
            self._news.clear()
            await self._beat()
            if not self._gone:
                self._have_left.set()

    async def _beat(self) -> None:
        now, gone, self._gone = time.monotonic(), self._gone, []
        # Those that are nearly due go too, so that they come to share a beat.
        due = [each for each in self._open.values() if each.due < now + _interval(each) / 2]
        for start in range(0, max(len(due), len(gone)), MOST_BADGES):
            some = slice(start, start + MOST_BADGES)
            await self._announce(
                [each for each in due[some] if each.badge.instance in self._open], gone[some]
            )

    async def _announce(self, present: list[_Open], gone: list[Badge]) -> None:
        for each in present:
            each.may_be_known, each.due = True, time.monotonic() + _interval(each)
        try:
            async with asyncio.timeout(_ATTEMPT_SECONDS):
                now = await self._registry.announce([each.badge for each in present], gone)
        except Exception as error:
            self._is_failing = True
            logger.debug("Cannot send producers' heartbeats: %r", error)
            for each in present if not isinstance(error, Error) or error.transient else ():
                each.due = min(each.due, time.monotonic() + _RETRY_SECONDS)
        else:
            self._is_failing = False
            for each in (each for each in present if each.badge.since is None):
                each.badge = each.badge.model_copy(update={"since": now})


def _interval(producer: _Open) -> float:
    return EVERY_SECONDS[producer.badge.kind]
