"""A broker that wakes from a pause answers as the leader that it no longer is.

A real one does so for a moment only, so these brokers are scripts.
"""

from types import SimpleNamespace

import pytest

from rowtide.errors import PositionLost
from rowtide.log import Partition, Topic
from rowtide.log.kafka import cluster as cluster_module
from rowtide.log.kafka.cluster import Cluster
from rowtide.log.kafka.codes import Code
from rowtide.log.kafka.log import KafkaLog
from rowtide.log.kafka.protocol import Fetch, ListOffsets, Metadata
from rowtide.log.kafka.settings import parse_url

PARTITION = Partition(Topic("events", "0" * 32, 1), 0)
OLD, NEW = 1, 2
"""Each broker's id, and its port."""


class Brokers:
    def __init__(self):
        self.leader_according_to = {OLD: OLD, NEW: OLD}
        self.ends = {OLD: 10, NEW: 10}
        self.position = 10
        """Where fetches are from."""

    def fail_over(self):
        self.leader_according_to[NEW], self.ends[NEW] = NEW, 20

    async def exchange(self, address, requests, timeout):
        return [self._answer(address.port, request) for request in requests]

    def _answer(self, node, request):
        leader, end, topic = self.leader_according_to[node], self.ends[node], PARTITION.topic
        match request:
            case Metadata():
                brokers = [(each, "127.0.0.1", each, None) for each in range(leader, NEW + 1)]
                topics = [(0, topic.name, topic.id, False, [(0, 0, leader)], 0)]
                return SimpleNamespace(cluster_id="scripted", brokers=brokers, topics=topics)
            case ListOffsets():
                return SimpleNamespace(topics=[(topic.name, [(0, 0, -1, end, leader)])])
            case Fetch():
                code = Code.OFFSET_OUT_OF_RANGE if self.position > end else Code.NONE
                return SimpleNamespace(code=0, topics=[(topic.id, [(0, code, end, end, 0, [], -1, b"")])])


@pytest.fixture
async def scripted(monkeypatch):
    monkeypatch.setattr(cluster_module, "_VOUCHED_SECONDS", 0)
    cluster, brokers = Cluster(*parse_url(f"kafka://127.0.0.1:{OLD}"), 5), Brokers()
    monkeypatch.setattr(cluster._connections, "exchange", brokers.exchange)
    return KafkaLog(cluster), brokers


@pytest.mark.parametrize("looks", [1, 2], ids=["moving", "resting"])
async def test_its_ends_are_not_believed(scripted, looks):
    log, brokers = scripted
    for _ in range(looks):
        assert await log.ends([PARTITION]) == {PARTITION: 10}
    brokers.fail_over()
    assert await log.ends([PARTITION]) == {PARTITION: 20}


async def test_a_position_is_not_lost_for_lying_after_its_end(scripted):
    log, brokers = scripted
    await log.ends([PARTITION])
    brokers.fail_over()
    brokers.position = 20
    async with log.reader({PARTITION: 20}) as reader:
        assert await reader.read(0) == []
    brokers.position = 21
    async with log.reader({PARTITION: 21}) as reader:
        with pytest.raises(PositionLost):
            await reader.read(0)
