"""Tells every machine of the writes that Rowtide makes to a source, so that no cache hides one."""

import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from rowtide.catalog.producers import Producer
from rowtide.coordination.soft_state import SoftState
from rowtide.engine import Engine
from rowtide.errors import Error, LogError


class Writes(SoftState):
    """A producer has a token that each write changes, and a mark for each write that has not ended."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.log, engine.clock, "_rowtide.writes")
        self._catalog = engine.catalog
        self._tokens: dict[str, str] = {}
        self._deadlines = defaultdict[str, dict[str, int]](dict)

    async def token(self, producer: Producer) -> str | None:
        """The same for as long as nothing is written. None while a write may be under way."""
        await self._catch_up()
        key = _key(producer)
        token, deadlines = self._tokens.get(key, ""), self._deadlines[key]
        if deadlines and max(deadlines.values()) > await self.now():
            return None
        return token

    @asynccontextmanager
    async def marked(self, producer: Producer, is_cached: Callable[[], bool]) -> AsyncIterator[None]:
        """A writer that dies, or never hears how it went, leaves its mark to lapse."""
        key = _key(producer)
        mark = f"{key}/{uuid.uuid4().hex}"

        async def announce(lease: dict[str, float] | None) -> None:
            # They may be read apart, and this order then errs on the safe side.
            token = {key: {"token": uuid.uuid4().hex}}
            await self._write({mark: lease, **token} if lease else {**token, mark: None})

        if is_marked := is_cached():
            await announce({"seconds": 2 * producer.timeout})
        began = time.monotonic()
        try:
            yield
        except Error as error:
            if is_marked and not error.transient and time.monotonic() - began < producer.timeout:
                with suppress(LogError):
                    await announce(None)
            raise
        if is_marked:
            # The rows are written, so their writer must not be told to try again. The mark will lapse.
            with suppress(LogError):
                await announce(None)
            return
        # A cache that was created meanwhile may have been loaded before the write took effect.
        await self._catalog.refresh()
        if is_cached():
            await announce(None)

    def _hear(self, key: str, heartbeat: dict[str, Any] | None, at: int) -> None:
        producer, _, write = key.partition("/")
        if heartbeat is None:
            self._deadlines[producer].pop(write, None)
        elif write:
            self._deadlines[producer][write] = at + round(1000 * heartbeat["seconds"])
        else:
            self._tokens[producer] = heartbeat["token"]

    def _forget_all(self) -> None:
        self._tokens.clear()
        self._deadlines.clear()


def _key(producer: Producer) -> str:
    """By name, since it may be replaced while it is written to."""
    return f"{producer.table_id}.{producer.name.lower()}"
