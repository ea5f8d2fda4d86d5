"""The Kafka that every system shares. Inputs stay in it, and whatever else a run makes is deleted."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress

import psutil
import pyarrow as pa
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from benchmarks.race.inputs import PARTITIONS, Dataset
from rowtide.log import Log, Partition, Records, Topic, TopicSpec, open_log
from rowtide.log.kafka.settings import KafkaSettings
from rowtide.tuples.routing import by_key
from rowtide_schemas import codec
from rowtide_schemas.keys import encode_keys

COMPRESSION = KafkaSettings.model_fields["compression"].default
"""Of every input and every system's output."""

_MARK = "race.mark"
"""A topic that says that the cluster is the race's to wipe."""
_LOADED = "race.loaded."
"""Starts the name of a topic that says that the topic named by the rest is a whole input."""


class NotOurs(Exception):
    pass


class Cluster:
    def __init__(self, address: str, log: Log, admin: AIOKafkaAdminClient) -> None:
        self.address = address
        self.url = f"kafka://{address}"
        self.log = log
        self.process = _listening_on(int(address.rpartition(":")[2]))
        """The broker's, if it is on this machine."""
        self._admin = admin

    async def claim(self) -> None:
        names = [topic.name for topic in await self.log.find_topics("") if not topic.name.startswith("__")]
        if names and _MARK not in names:
            raise NotOurs(
                f"The race deletes topics, and {self.address} holds some that it did not make, "
                f"such as {names[0]}. Give it an empty cluster."
            )
        [mark] = await self.log.create_topics([TopicSpec(_MARK, 1)])
        # Kafka makes its own topics on their first use, which no system's start should wait for.
        async with self.log.writer(_MARK) as writer, writer.transaction() as transaction:
            await transaction.advance(_MARK, {mark.partitions[0]: 0})

    async def load(self, dataset: Dataset, tables: Collection[str]) -> None:
        """Those of the tables that are not there already."""
        for name, each in dataset.inputs.items():
            if name not in tables or await self.log.find_topic(_LOADED + each.topic):
                continue
            topic = await self.create(each.topic)
            pending = (records_of(dataset, name, topic, batch) for batch in each.batches())
            writes = next(pending)
            while writes:
                appending = self.log.append(writes, atomic=False)
                _, writes = await asyncio.gather(appending, asyncio.to_thread(next, pending, []))
            await self.log.create_topics([TopicSpec(_LOADED + each.topic, 1)])

    async def create(self, name: str, *, compacted: bool = False) -> Topic:
        [topic] = await self.log.create_topics([TopicSpec(name, PARTITIONS, compacted)])
        return topic

    async def wipe(self) -> None:
        """Rowtide's catalog goes too, so that no agent of one run is left for the next."""
        topics = {topic.name: topic for topic in await self.log.find_topics("")}
        kept = {
            name for name in topics if name.startswith((_MARK, _LOADED, "__")) or _LOADED + name in topics
        }
        await self.log.delete_topics([topics[name] for name in topics.keys() - kept])

    async def furthest(self, groups: Sequence[str], partitions: Collection[Partition]) -> int:
        """The sum, over the partitions, of the furthest position that any of the groups has committed."""
        places = [TopicPartition(each.topic.name, each.number) for each in partitions]
        while True:
            with suppress(KafkaError):
                found = [await self._admin.list_consumer_group_offsets(g, partitions=places) for g in groups]
                return sum(max(0, *(offsets[place].offset for offsets in found)) for place in places)
            await asyncio.sleep(0.05)


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Cluster]:
    log = await open_log(f"kafka://{address}", timeout=60)
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    try:
        await admin.start()
        cluster = Cluster(address, log, admin)
        await cluster.claim()
        yield cluster
    finally:
        await admin.close()
        await log.close()


def records_of(dataset: Dataset, name: str, topic: Topic, batch: pa.RecordBatch) -> list[Records]:
    schema, key = dataset.inputs[name].schema, dataset.inputs[name].key
    keys = encode_keys(batch, [column for column in schema.columns if column.name == key])
    return by_key(topic, keys, codec.encode(batch, schema, dataset.schema_id(name)), {})


def _listening_on(port: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return psutil.Process(each.pid)
    return None
