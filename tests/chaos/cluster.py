"""Kafka brokers, each of which Rowtide reaches only through a proxy."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from confluent_kafka import KafkaException

from deploy.kafka.broker import HOST
from tests.chaos.checker import Violation
from tests.kafka_broker import Admin, listen_behind, quick_cluster
from tests.proxies import KafkaProxy
from tests.support import eventually

_SETTINGS = {
    # So that every broker coordinates some transactions, and one that comes back soon leads again.
    "transaction.state.log.num.partitions": 3,
    "offsets.topic.num.partitions": 3,
    "leader.imbalance.check.interval.seconds": 10,
    "request.timeout.ms": 30_000,
    "num.network.threads": 1,
    "num.io.threads": 2,
}
_START_SECONDS = 120


class Cluster:
    def __init__(self, brokers, proxies):
        self.brokers = brokers
        self.proxies = proxies
        self.url = "kafka://" + ",".join(f"{HOST}:{proxy.port}" for proxy in proxies)
        self._admin = Admin(",".join(broker.address for broker in brokers))

    async def partitions_led(self, broker):
        """Waits until every copy is in sync, since two in three is all that a cluster promises to survive."""

        async def in_sync():
            partitions = [each for topic in await self._topics() for each in topic.partitions.values()]
            return all(len(each.isrs) == len(self.brokers) for each in partitions) and partitions

        partitions = await eventually(in_sync, _START_SECONDS, every=0.25)
        return sum(each.leader == broker.settings["node.id"] for each in partitions)

    async def check_replication(self):
        violations, size = [], len(self.brokers)
        for topic in await eventually(self._topics):
            if not topic.topic.startswith("__"):
                copies = {len(each.replicas) for each in topic.partitions.values()}
                config = await asyncio.to_thread(self._admin.topic_config, topic.topic)
                if (copies, needed := config["min.insync.replicas"]) != ({size}, str(size // 2 + 1)):
                    detail = f"{topic.topic} has {copies} copies, of which {needed} must be in sync"
                    violations.append(Violation("weak replication", detail))
        return violations

    async def is_up(self):
        metadata = all(broker.is_ready() for broker in self.brokers) and await self._metadata()
        return metadata and len(metadata.brokers) == len(self.brokers)

    async def _topics(self):
        metadata = await self._metadata()
        return list(metadata.topics.values()) if metadata else []

    async def _metadata(self):
        try:
            return await asyncio.to_thread(self._admin.client.list_topics, timeout=2)
        except KafkaException:
            return None


@asynccontextmanager
async def running_cluster(folder, size, settings):
    brokers, proxies = quick_cluster(folder, _SETTINGS | settings, size), []
    async with AsyncExitStack() as stack:
        for broker in brokers:
            proxy = await stack.enter_async_context(KafkaProxy([]))
            proxy.targets.append(listen_behind(broker, proxy.port))
            proxies.append(proxy)
            stack.callback(broker.kill)
        launches = [asyncio.create_task(asyncio.to_thread(broker.launch)) for broker in brokers]
        # A broker that was launched after the clean-up would be left running.
        stack.push_async_callback(asyncio.wait, launches)
        await asyncio.shield(asyncio.gather(*launches))
        cluster = Cluster(brokers, proxies)
        await eventually(cluster.is_up, _START_SECONDS, every=0.1)
        yield cluster
