"""Finds the broker that can answer a request, and tries again while the cluster changes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka.protocol.coordination import FindCoordinatorRequest

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import LogUnavailable, TopicGone
from rowtide.log.checks import require_number
from rowtide.log.interface import Partition, Topic
from rowtide.log.kafka.codes import Code, TryAgain, check
from rowtide.log.kafka.connections import Connections
from rowtide.log.kafka.protocol import Metadata
from rowtide.log.kafka.settings import Address, KafkaSettings

T = TypeVar("T")

GROUP, TRANSACTION = 0, 1
"""The kinds of coordinator."""

_MAX_QUICK_REQUESTS = 16
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.2
_VOUCHED_SECONDS = 3.0
"""Kafka replaces a broker only once it has been silent for longer: 9 s by default."""
_WITNESS_SECONDS = 1.0


class Cluster:
    def __init__(self, seeds: Sequence[Address], settings: KafkaSettings, timeout: float) -> None:
        self.settings = settings
        self.security = settings.security_options()
        self.timeout = timeout
        self.patience = timeout / 2
        """How long one broker has to answer. The rest of the deadline is left for trying another."""
        self.id = ""
        self.brokers: dict[int, Address] = {}
        self._seeds = seeds
        self._last_to_answer = seeds[0]
        self._leaders: dict[str, dict[int, Address]] = {}
        """By topic id, then partition number."""
        self._vouched_until: dict[Address, float] = {}
        self._trouble = ""
        self._connections = Connections(self.security)
        # Without a bound, a burst of callers would open a connection each.
        self._quick_requests: dict[Address, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MAX_QUICK_REQUESTS)
        )

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        self._connections.require_open()
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            seeds = ",".join(map(str, self._seeds))
            cause = f": {self._trouble}" if self._trouble else ""
            raise LogUnavailable(
                f"Kafka at {seeds} gave no answer within {self.timeout:g} s{cause}."
            ) from None

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while it raises `TryAgain`, up to the deadline."""
        async with self.deadline():
            pause = _FIRST_PAUSE
            while True:
                try:
                    result = await attempt()
                except TryAgain as trouble:
                    self._trouble = str(trouble)
                    pause = await back_off(pause)
                else:
                    self._trouble = ""
                    return result

    async def ask(self, broker: Address, *requests: Any, patience: float | None = None) -> list[Any]:
        async with self._quick_requests[broker]:
            return await self._connections.exchange(broker, requests, patience or self.patience)

    async def poll(self, broker: Address, request: Any, patience: float) -> Any:
        """Send a request that the broker may hold, on a connection that nothing else waits for."""
        return (await self._connections.exchange(broker, [request], patience))[0]

    async def ask_any(self, request: Any) -> Any:
        candidates = list(dict.fromkeys([self._last_to_answer, *self.brokers.values(), *self._seeds]))
        # Until one has answered, any of the seeds may be the only one that will: each needs a turn.
        patience = None if self.brokers else min(self.patience, self.timeout / len(candidates))
        for broker, following in zip(candidates, [*candidates[1:], None], strict=True):
            try:
                (response,) = await self.ask(broker, request, patience=patience)
            except TryAgain:
                if following is None:
                    raise
                self._last_to_answer = following
            else:
                self._last_to_answer = broker
                break
        return response

    async def ask_leaders(
        self,
        partitions: Collection[Partition],
        ask: Callable[[Address, list[Partition]], Coroutine[Any, Any, dict[Partition, T]]],
    ) -> dict[Partition, T]:
        """Call `ask` for each leader and its partitions, all at once, and merge the answers."""
        try:
            shares = await self.route(partitions)
            answers = await together([ask(leader, share) for leader, share in shares.items()])
        except TryAgain:
            for partition in partitions:
                self.forget(partition.topic)
            raise
        return {partition: value for answer in answers for partition, value in answer.items()}

    async def route(self, partitions: Collection[Partition]) -> dict[Address, list[Partition]]:
        if unplaced := {partition.topic for partition in partitions if not self._leader(partition)}:
            await self.require(unplaced)
        shares = defaultdict(list)
        for partition in partitions:
            require_number(partition)
            if not (leader := self._leader(partition)):
                raise TryAgain(f"{partition} has no leader")
            shares[leader].append(partition)
        return shares

    async def require_in_office(self, leader: Address) -> None:
        """Call it before believing where a leader has just said that a partition ends.

        A broker that wakes from a pause answers for the partitions that have since been given to others.
        """
        now = time.monotonic()
        if now < self._vouched_until.get(leader, 0):
            return
        for witness in dict.fromkeys([self._last_to_answer, *self.brokers.values()]):
            if witness != leader and witness in self.brokers.values():
                if (running := await self._running_brokers(witness)) is None:
                    continue
                self._last_to_answer = witness
                if leader not in running:
                    raise TryAgain(f"{leader} has been replaced as a leader")
                break
        self._vouched_until[leader] = now + _VOUCHED_SECONDS

    async def _running_brokers(self, witness: Address) -> set[Address] | None:
        with suppress(TryAgain, TimeoutError):
            async with asyncio.timeout(_WITNESS_SECONDS):
                (metadata,) = await self.ask(witness, Metadata([]))
            return {Address(host, port) for _, host, port, _ in metadata.brokers}
        return None

    async def coordinator(self, kind: int, name: str) -> Address:
        found = await self.ask_any(FindCoordinatorRequest(name, kind))
        check(found.error_code, f"find the coordinator of {name}")
        return Address(found.host, found.port)

    async def describe(self, names: Iterable[str] | None) -> dict[str, Topic]:
        """Those of the topics that exist, or with None all, as one broker sees it."""
        return self._learn(await self.ask_any(Metadata(names)))

    async def describe_everywhere(self, names: Collection[str]) -> list[dict[str, Topic]]:
        """The view of each broker. Brokers hear of a change at slightly different times."""
        await self.describe([])
        answers = await together([self.ask(broker, Metadata(names)) for broker in self.brokers.values()])
        return [self._learn(metadata) for (metadata,) in answers]

    async def require(self, topics: Collection[Topic]) -> None:
        """Raise `TopicGone` unless every topic still exists."""
        await self.confirm(topics, await self.ask_any(Metadata(topic.name for topic in topics)))

    async def confirm(self, topics: Collection[Topic], metadata: Any) -> None:
        """Like `require`, given a response to `Metadata` for these topics."""
        seen = self._learn(metadata)
        if missing := [topic for topic in topics if not is_listed(topic, seen)]:
            views = await self.describe_everywhere([topic.name for topic in missing])
            for topic in missing:
                if not any(is_listed(topic, view) for view in views):
                    self.forget(topic)
                    raise TopicGone(f"The topic {topic.name} was deleted, or deleted and made again.")
            raise TryAgain(f"its brokers disagree about the topic {missing[0].name}")

    def forget(self, topic: Topic) -> None:
        self._leaders.pop(topic.id, None)

    async def close(self) -> None:
        await self._connections.close()

    def _leader(self, partition: Partition) -> Address | None:
        return self._leaders.get(partition.topic.id, {}).get(partition.number)

    def _learn(self, metadata: Any) -> dict[str, Topic]:
        if not metadata.brokers:
            raise TryAgain("it lists no running broker")
        self.id = metadata.cluster_id
        self.brokers = {node: Address(host, port) for node, host, port, _ in metadata.brokers}
        topics = {}
        for code, name, topic_id, _, partitions, _ in metadata.topics:
            if code in (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.INVALID_TOPIC):
                continue
            check(code, f"describe the topic {name}")
            topics[name] = Topic(name, topic_id, len(partitions))
            self._leaders[topic_id] = {
                number: self.brokers[leader] for _, number, leader, *_ in partitions if leader in self.brokers
            }
        return topics


def is_listed(topic: Topic, view: dict[str, Topic]) -> bool:
    return topic.name in view and view[topic.name].id == topic.id


async def back_off(pause: float = _FIRST_PAUSE) -> float:
    """Sleep, and return how long to sleep next time."""
    await asyncio.sleep(pause)
    return min(pause * 1.5, _LONGEST_PAUSE)


async def together(calls: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the calls at once. The first to fail stops the others, and its error is raised as it is."""
    if len(calls) == 1:
        return [await calls[0]]
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)
