"""Hands out the questions that wait for the producers that call on this process.

Any number of instances may try to take a question. The one whose attempt comes first in the log has it.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.errors import LogUnavailable
from rowtide.mediation.on_demand.messages import LONGEST_SECONDS, Question
from rowtide.mediation.on_demand.topics import Topics, parse
from rowtide.producers.presence import Instance

_ANY_PRODUCER = ""


@dataclass(slots=True)
class _Standing:
    producer_id: str
    asked_at: int
    taker: str | None = None


class Desk:
    def __init__(self, engine: Engine, topics: Topics) -> None:
        self._engine = engine
        self._topics = topics
        self._standing = OrderedDict[str, _Standing]()
        self._untaken: dict[str, dict[str, Question]] = {}
        """By producer."""
        self._news = WeakValueDictionary[str, asyncio.Event]()
        self._position = 0
        self._following: asyncio.Task[None] | None = None

    async def take(self, instance: Instance, most: int, wait: float) -> list[Question]:
        def untaken() -> Mapping[str, Question]:
            return self._untaken.get(instance.producer_id, {})

        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await self._until(untaken, instance.producer_id)
        if wanted := dict(islice(untaken().items(), most)):
            await self._topics.note(instance.producer_id, list(wanted), {"taken": instance.id})
            await self._until(lambda: untaken().keys().isdisjoint(wanted), instance.producer_id)
        return [question for id, question in wanted.items() if self._is_with(instance, id)]

    async def has_taken(self, instance: Instance, question_id: str) -> bool:
        """Whether the question is its own to answer, and still stands."""
        if not self._is_with(instance, question_id):
            # It may have been taken through another server.
            async with self._topics.using() as found:
                [end] = (await self._engine.log.ends([found.questions])).values()
            await self._until(lambda: self._position >= end, _ANY_PRODUCER)
        return self._is_with(instance, question_id)

    async def close(self) -> None:
        await cancel_all(filter(None, [self._following]))

    def _is_with(self, instance: Instance, question_id: str) -> bool:
        standing = self._standing.get(question_id)
        return standing is not None and (standing.producer_id, standing.taker) == instance

    async def _until(self, is_so: Callable[[], object], producer_id: str) -> None:
        if not self._following or self._following.done():
            self._following = asyncio.create_task(self._follow())
            self._following.add_done_callback(self._on_stopping)
        following = self._following
        while not is_so():
            if following.cancelled():
                raise LogUnavailable("The connection to the log is closing.")
            if following.done():
                following.result()
            await self._news.setdefault(producer_id, asyncio.Event()).wait()

    async def _follow(self) -> None:
        log, since = self._engine.log, await self._engine.presence.now() - LONGEST_SECONDS * 1000
        async with self._topics.using() as found:
            start = await log.starts([found.questions], since=since)
            async with log.reader(start) as reader:
                while True:
                    self._position = reader.positions[found.questions]
                    self._wake(_ANY_PRODUCER)
                    for batch in await reader.read():
                        keys, values = batch.keys().to_pylist(), batch.values.to_pylist()
                        for key, value, at in zip(keys, values, batch.append_times.tolist(), strict=True):
                            producer_id, question_id = key.decode().split("/")
                            self._hear(producer_id, question_id, parse(value), at)

    def _hear(self, producer_id: str, id: str, event: Mapping[str, Any], at: int) -> None:
        if "asked" in event:
            self._standing[id] = _Standing(producer_id, at)
            self._untaken.setdefault(producer_id, {})[id] = Question.model_validate(event["asked"])
            self._wake(producer_id)
            while at - self._standing[oldest := next(iter(self._standing))].asked_at > LONGEST_SECONDS * 1000:
                self._settle(self._standing.pop(oldest).producer_id, oldest)
        elif standing := self._standing.get(id):
            standing.taker = standing.taker or event.get("taken")
            if "withdrawn" in event:
                del self._standing[id]
            self._settle(standing.producer_id, id)

    def _settle(self, producer_id: str, id: str) -> None:
        if self._untaken.get(producer_id, {}).pop(id, None):
            if not self._untaken[producer_id]:
                del self._untaken[producer_id]
            self._wake(producer_id)

    def _wake(self, producer_id: str) -> None:
        if news := self._news.pop(producer_id, None):
            news.set()

    def _on_stopping(self, following: asyncio.Task[None]) -> None:
        """Those who wait raise its error, and whoever comes next starts afresh."""
        if not following.cancelled():
            following.exception()
        self._standing, self._untaken, self._position = OrderedDict(), {}, 0
        for producer_id in list(self._news):
            self._wake(producer_id)
