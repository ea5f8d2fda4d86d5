"""Where partitions start and end, and how far groups have come."""

import asyncio
import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.commit import OffsetFetchRequest

from rowtide.errors import OpenTransaction, PositionLost
from rowtide.log.interface import Partition, Positions
from rowtide.log.kafka.cluster import GROUP, Cluster, back_off
from rowtide.log.kafka.codes import Code, TryAgain, check
from rowtide.log.kafka.protocol import (
    END,
    LATEST_TIMESTAMP,
    READ_COMMITTED,
    READ_UNCOMMITTED,
    START,
    Fetch,
    ListOffsets,
    Metadata,
    by_partition,
    by_topic,
)
from rowtide.log.kafka.settings import Address


class _Question(NamedTuple):
    time: int
    isolation: int = READ_UNCOMMITTED


class _Answer(NamedTuple):
    """All are -1 when there is no such record."""

    time: int
    offset: int
    leader_epoch: int


_START = _Question(START)
_HIGH_WATERMARK = _Question(END)
_STABLE_OFFSET = _Question(END, READ_COMMITTED)
_LATEST_RECORD = _Question(LATEST_TIMESTAMP)
_REMEMBERED_ENDS = 10_000


async def starts(cluster: Cluster, partitions: Collection[Partition], since: int | None) -> Positions:
    if since is None or since <= 0:
        answers = await _look_up(cluster, partitions, _START)
        return {partition: start.offset for partition, (start,) in answers.items()}
    # The end is asked for first, so a record that arrives during the search lies beyond it.
    answers = await _look_up(cluster, partitions, _HIGH_WATERMARK, _LATEST_RECORD, _Question(since), _START)
    return {partition: _first_since(since, *found) for partition, found in answers.items()}


def _first_since(since: int, end: _Answer, latest: _Answer, match: _Answer, start: _Answer) -> int:
    if match.offset >= 0:
        return max(match.offset, start.offset)
    # Kafka searches only the first segment that was ever late enough, and its match may have been removed.
    return start.offset if latest.time >= since else max(end.offset, start.offset)


class Ends:
    """Where partitions end. For those that seldom move, as the catalog does, that takes one small request."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last: dict[Partition, _Answer] = {}
        self._resting: dict[Partition, _Answer] = {}
        """Those that were found in the same place twice running."""

    async def of(self, partitions: Collection[Partition]) -> Positions:
        known = {each: self._resting[each] for each in partitions if each in self._resting}
        if len(known) < len(partitions) or not await _are_unmoved(self._cluster, known):
            for partition in known:
                self._resting.pop(partition, None)
            known = await _stable_ends(self._cluster, partitions)
            self._remember(known)
        return {partition: end.offset for partition, end in known.items()}

    def _remember(self, ends: Mapping[Partition, _Answer]) -> None:
        if len(self._last) > _REMEMBERED_ENDS:
            self._last, self._resting = {}, {}
        for partition, end in ends.items():
            if end == self._last.get(partition) and end.leader_epoch >= 0:
                self._resting[partition] = end
        self._last |= ends


async def _are_unmoved(cluster: Cluster, ends: Mapping[Partition, _Answer]) -> bool:
    """A fetch names its topic by id. It insists on the same leader, since a new one's watermark may lag."""
    epochs = {partition: end.leader_epoch for partition, end in ends.items()}

    async def ask(leader: Address, share: list[Partition]) -> dict[Partition, bool]:
        offsets = {partition: ends[partition].offset for partition in share}
        fetch = Fetch(offsets, wait=0, partition_bytes=1, total_bytes=1, leader_epochs=epochs)
        (response,) = await cluster.ask(leader, fetch, patience=cluster.patience / 4)
        await cluster.require_in_office(leader)
        if response.code:
            return dict.fromkeys(share, False)
        return {
            partition: not code and high_watermark == offsets[partition]
            for partition, (code, high_watermark, *_) in by_partition(response.topics, share)
        }

    try:
        # Many callers may be queueing for a silent broker.
        async with asyncio.timeout(cluster.patience / 2):
            return all((await cluster.ask_leaders(ends, ask)).values())
    except (TryAgain, TimeoutError):
        return False


async def _stable_ends(cluster: Cluster, partitions: Collection[Partition]) -> dict[Partition, _Answer]:
    deadline = time.monotonic() + cluster.timeout
    answers = await _look_up(cluster, partitions, _HIGH_WATERMARK, _STABLE_OFFSET)
    acknowledged = {partition: high.offset for partition, (high, _) in answers.items()}
    pause = 0.001
    while True:
        stable = {partition: found[-1] for partition, found in answers.items()}
        held = [partition for partition, end in stable.items() if end.offset < acknowledged[partition]]
        if not held:
            return stable
        if time.monotonic() + pause > deadline:
            raise OpenTransaction(
                f"An unfinished transaction has hidden the end of {held[0]} for {cluster.timeout:g} s. "
                "Kafka ends it once its writer has timed out."
            )
        pause = await back_off(pause)
        answers = await _look_up(cluster, partitions, _STABLE_OFFSET)


async def _look_up(
    cluster: Cluster, partitions: Collection[Partition], *questions: _Question
) -> dict[Partition, list[_Answer]]:
    """Answer the questions for each partition, in order and in one round trip."""

    async def ask(leader: Address, share: list[Partition]) -> dict[Partition, list[_Answer]]:
        topics = {partition.topic for partition in share}
        lookups = [ListOffsets(share, *question) for question in questions]
        # Offsets are asked for by name. A topic that still has its id afterwards was the one that answered.
        *responses, metadata = await cluster.ask(leader, *lookups, Metadata(topic.name for topic in topics))
        await cluster.require_in_office(leader)
        await cluster.confirm(topics, metadata)
        answers: dict[Partition, list[_Answer]] = {partition: [] for partition in share}
        for response in responses:
            for partition, (code, *answer) in by_partition(response.topics, share):
                check(code, f"list the offsets of {partition}")
                answers[partition].append(_Answer(*answer))
        return answers

    return await cluster.persist(partial(cluster.ask_leaders, dict.fromkeys(partitions), ask))


async def committed(cluster: Cluster, group: str, partitions: Collection[Partition]) -> Positions:
    topics = by_topic(dict.fromkeys(partitions, ()))
    numbers = [(topic.name, [number for (number,) in rows]) for topic, rows in topics.items()]

    async def attempt() -> Positions:
        coordinator = await cluster.coordinator(GROUP, group)
        response, metadata = await cluster.ask(
            coordinator, OffsetFetchRequest(group, numbers), Metadata(topic.name for topic in topics)
        )
        await cluster.confirm(topics, metadata)
        check(response.error_code, f"give the positions of the group {group}")
        positions = {}
        for partition, (offset, topic_id, code) in by_partition(response.topics, partitions):
            check(code, f"give the position of the group {group} in {partition}")
            # Kafka keeps positions by topic name, so writers note the id beside each.
            of_this_topic = not topic_id or topic_id == partition.topic.id
            positions[partition] = max(offset, 0) if of_this_topic else 0
        return positions

    return await cluster.persist(attempt) if partitions else {}


async def trim(cluster: Cluster, before: Positions) -> None:
    async def ask(leader: Address, share: list[Partition]) -> dict[Partition, None]:
        # To Kafka, -1 would mean every record.
        topics = by_topic({partition: (max(before[partition], 0),) for partition in share})
        await cluster.require(topics)
        rows = [(topic.name, offsets) for topic, offsets in topics.items()]
        (response,) = await cluster.ask(leader, DeleteRecordsRequest(rows, round(cluster.patience * 1000)))
        for partition, (_, code) in by_partition(response.topics, share):
            if code == Code.OFFSET_OUT_OF_RANGE:
                raise PositionLost(f"Position {before[partition]} lies after the end of {partition}.")
            if code != Code.POLICY_VIOLATION:  # The topic is compacted.
                check(code, f"trim {partition}")
        return {}

    await cluster.persist(partial(cluster.ask_leaders, before, ask))
