"""A member of a Kafka consumer group that takes a share of partitions, and fetches nothing."""

import asyncio
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocol
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest
from pydantic import TypeAdapter

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error
from rowtide.log.assignment import Claim, assign
from rowtide.log.interface import Partition, Topic
from rowtide.log.kafka.cluster import GROUP, Cluster, back_off, is_listed
from rowtide.log.kafka.codes import Code, TryAgain, check
from rowtide.log.kafka.protocol import by_topic
from rowtide.log.kafka.settings import Address

_SESSION_MS = 8_000
_REBALANCE_MS = 10_000
_REBALANCE_PATIENCE = _REBALANCE_MS / 1000 + 5
# Members learn of a rebalance only from their heartbeats.
_HEARTBEAT_SECONDS = 0.25
_TOPIC_CHECK_SECONDS = 2.0
_LEAVE_SECONDS = 2.0
_ASSIGNOR = "rowtide-1"

# Topic ids travel as user data, inside the standard messages that Kafka's tools can show.
_CLAIM = TypeAdapter(Claim)
_SHARE = TypeAdapter(frozenset[Partition])


class KafkaMembership:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster = cluster
        self._group = group
        self._topics: frozenset[Topic] = frozenset()
        self._assigned: frozenset[Partition] = frozenset()
        self._member_id = ""
        self._generation = -1
        self._must_join = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []
        self._task = asyncio.create_task(self._take_part())

    @property
    def assigned(self) -> frozenset[Partition]:
        self._raise_failure()
        return self._assigned

    async def subscribe(self, topics: Collection[Topic]) -> None:
        self._raise_failure()
        await self._cluster.persist(partial(self._cluster.require, topics))
        self._ask_for(topics)

    async def rejoin(self) -> None:
        confirmed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(confirmed)
        self._must_join.set()
        try:
            async with self._cluster.deadline():
                await asyncio.wait([confirmed, self._task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiting.remove(confirmed)
        self._raise_failure()

    async def leave(self) -> None:
        await cancel_all([self._task])
        self._assigned = frozenset()
        if self._member_id:
            # If this fails, the session's timeout frees the share instead.
            with suppress(TryAgain, Error, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    coordinator = await self._cluster.coordinator(GROUP, self._group)
                    await self._cluster.ask(coordinator, LeaveGroupRequest(self._group, self._member_id))
            self._member_id = ""

    def _raise_failure(self) -> None:
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    def _ask_for(self, topics: Iterable[Topic]) -> None:
        if (wanted := frozenset(topics)) != self._topics:
            self._topics = wanted
            self._must_join.set()

    async def _take_part(self) -> None:
        pause = 0.01
        while True:
            try:
                coordinator = await self._cluster.coordinator(GROUP, self._group)
                while True:
                    if await self._join(coordinator):
                        pause = 0.01
                        await self._keep_alive(coordinator)
            except TryAgain:
                pause = await back_off(pause)

    async def _join(self, coordinator: Address) -> bool:
        """Go through one rebalance, and say whether it completed."""
        self._must_join.clear()
        waiting = list(self._waiting)
        protocols = [(_ASSIGNOR, _encode_claim(Claim(self._topics, self._assigned)))]
        join = JoinGroupRequest(
            self._group,
            _SESSION_MS,
            _REBALANCE_MS,
            self._member_id,
            None,
            ConsumerProtocol.PROTOCOL_TYPE,
            protocols,
        )
        joined = await self._cluster.poll(coordinator, join, _REBALANCE_PATIENCE)
        self._member_id = joined.member_id or self._member_id
        if not self._in_good_standing(joined.error_code):
            return False
        self._generation = joined.generation_id
        # Only the leader is sent the members.
        claims = {member: _decode_claim(claim) for member, *_, claim in sorted(joined.members)}
        shares = assign(claims, sorted({topic for claim in claims.values() for topic in claim.topics}))
        encoded = [(member, _encode_share(share)) for member, share in shares.items()]
        sync = SyncGroupRequest(self._group, self._generation, self._member_id, None, encoded)
        synced = await self._cluster.poll(coordinator, sync, _REBALANCE_PATIENCE)
        if not self._in_good_standing(synced.error_code):
            return False
        self._assigned = _decode_share(synced.member_assignment)
        for confirmed in waiting:
            if not confirmed.done():
                confirmed.set_result(None)
        return True

    async def _keep_alive(self, coordinator: Address) -> None:
        """Send heartbeats until it is time to join again."""
        topics_checked = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._must_join.wait()
                return
            heartbeat = HeartbeatRequest(self._group, self._generation, self._member_id)
            response = await self._cluster.poll(coordinator, heartbeat, _SESSION_MS / 1000)
            if not self._in_good_standing(response.error_code):
                return
            if time.monotonic() - topics_checked > _TOPIC_CHECK_SECONDS:
                topics_checked = time.monotonic()
                await self._drop_deleted_topics()

    async def _drop_deleted_topics(self) -> None:
        with suppress(TryAgain, TimeoutError):
            async with asyncio.timeout(_TOPIC_CHECK_SECONDS):
                topics = self._topics
                views = await self._cluster.describe_everywhere([topic.name for topic in topics])
                deleted = {topic for topic in topics if not any(is_listed(topic, view) for view in views)}
                self._ask_for(self._topics - deleted)

    def _in_good_standing(self, code: int) -> bool:
        if code == Code.UNKNOWN_MEMBER_ID:
            self._member_id = ""
        elif code not in (Code.MEMBER_ID_REQUIRED, Code.REBALANCE_IN_PROGRESS, Code.ILLEGAL_GENERATION):
            check(code, f"admit a member to the group {self._group}")
        return code == Code.NONE


def _encode_claim(claim: Claim) -> Any:
    names = sorted(topic.name for topic in claim.topics)
    return ConsumerProtocol.METADATA(0, names, _CLAIM.dump_json(claim)).encode()


def _decode_claim(data: bytes) -> Claim:
    return _CLAIM.validate_json(ConsumerProtocol.METADATA.decode(data).user_data)


def _encode_share(share: Collection[Partition]) -> Any:
    topics = by_topic(dict.fromkeys(sorted(share), ()))
    numbers = [(topic.name, [number for (number,) in rows]) for topic, rows in topics.items()]
    return ConsumerProtocol.ASSIGNMENT(0, numbers, _SHARE.dump_json(frozenset(share))).encode()


def _decode_share(data: bytes) -> frozenset[Partition]:
    return _SHARE.validate_json(ConsumerProtocol.ASSIGNMENT.decode(data).user_data)
