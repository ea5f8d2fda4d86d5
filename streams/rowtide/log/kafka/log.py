"""The `Log` protocol, assembled from this package's parts."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path, user_data_path

from rowtide.log.interface import Membership, Partition, Positions, Reader, Records, Topic, TopicSpec, Writer
from rowtide.log.kafka import positions
from rowtide.log.kafka.cluster import GROUP, Cluster
from rowtide.log.kafka.membership import KafkaMembership
from rowtide.log.kafka.reader import KafkaReader
from rowtide.log.kafka.settings import parse_url
from rowtide.log.kafka.topics import create_topics, delete_topics, is_compacted
from rowtide.log.kafka.writing import Producers


class KafkaLog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producers = Producers(cluster)
        self._ends = positions.Ends(cluster)
        self._memberships: set[KafkaMembership] = set()

    @classmethod
    async def open(cls, url: str, *, timeout: float) -> Self:
        cluster = Cluster(*parse_url(url), timeout)
        try:
            await cluster.persist(partial(cluster.describe, []))
        except BaseException:
            await cluster.close()
            raise
        return cls(cluster)

    @property
    def cache_folder(self) -> Path:
        return user_cache_path("rowtide", appauthor=False) / self._cluster.id

    @property
    def home_folder(self) -> Path:
        return user_data_path("rowtide", appauthor=False) / self._cluster.id

    async def create_topics(self, specs: Sequence[TopicSpec]) -> list[Topic]:
        return await create_topics(self._cluster, specs)

    async def find_topic(self, name: str) -> Topic | None:
        return (await self._cluster.persist(partial(self._cluster.describe, [name]))).get(name)

    async def find_topics(self, prefix: str) -> list[Topic]:
        topics = await self._cluster.persist(partial(self._cluster.describe, None))
        return sorted(topic for name, topic in topics.items() if name.startswith(prefix))

    async def is_compacted(self, topic: Topic) -> bool:
        return await is_compacted(self._cluster, topic)

    async def delete_topics(self, topics: Collection[Topic]) -> None:
        await delete_topics(self._cluster, topics)

    async def append(self, writes: Sequence[Records], *, atomic: bool = True) -> int:
        return await self._producers.append(writes, atomic=atomic)

    async def starts(self, partitions: Collection[Partition], *, since: int | None = None) -> Positions:
        return await positions.starts(self._cluster, partitions, since)

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        return await self._ends.of(partitions)

    def leaps(self, partition: Partition) -> Sequence[range]:
        return ()

    @asynccontextmanager
    async def reader(self, start: Positions, until: Positions | None = None) -> AsyncIterator[Reader]:
        reader = KafkaReader(self._cluster, start, until)
        if start and reader.finished:  # Otherwise the first fetch finds out.
            await self._cluster.persist(
                partial(self._cluster.require, {partition.topic for partition in start})
            )
        try:
            yield reader
        finally:
            await reader.close()

    def writer(self, name: str) -> AbstractAsyncContextManager[Writer]:
        return self._producers.writer(name)

    @asynccontextmanager
    async def join(self, group: str) -> AsyncIterator[Membership]:
        await self._cluster.persist(partial(self._cluster.coordinator, GROUP, group))
        membership = KafkaMembership(self._cluster, group)
        self._memberships.add(membership)
        try:
            yield membership
        finally:
            self._memberships.discard(membership)
            await membership.leave()

    async def committed(self, group: str, partitions: Collection[Partition]) -> Positions:
        return await positions.committed(self._cluster, group, partitions)

    async def trim(self, before: Positions) -> None:
        await positions.trim(self._cluster, before)

    async def tidy(self) -> None:
        """Kafka compacts topics and frees space by itself."""

    async def close(self) -> None:
        try:
            await self._producers.close()
            for membership in list(self._memberships):
                await membership.leave()
        finally:
            await self._cluster.close()
