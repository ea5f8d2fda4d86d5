"""Creates and deletes topics, and returns only once every broker has heard."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from rowtide.errors import LogError, TopicGone
from rowtide.log.checks import require_partitions
from rowtide.log.interface import MAX_RECORD_BYTES, Partition, Topic, TopicSpec
from rowtide.log.kafka.cluster import Cluster, is_listed
from rowtide.log.kafka.codes import Code, TryAgain, check
from rowtide.log.kafka.protocol import DeleteTopics, Fetch, by_partition
from rowtide.log.kafka.settings import Address

T = TypeVar("T")

_MIB = 1024 * 1024
_HOUR_MS = 3_600_000
_TOPIC_RESOURCE = 2
_COPIES = 3
_PARTITIONS_AT_ONCE = 200
"""Kafka refuses a request for thousands, and each must be done within the timeout."""

# Kafka removes data, and compacts it, only a whole closed segment at a time.
_COMMON_CONFIG = {
    "message.timestamp.type": "LogAppendTime",
    "retention.ms": -1,
    "retention.bytes": -1,
    "max.message.bytes": MAX_RECORD_BYTES + _MIB,
    "segment.bytes": 256 * _MIB,
    "unclean.leader.election.enable": "false",
}
_PLAIN_CONFIG = {"cleanup.policy": "delete"}
_COMPACTED_CONFIG = {
    "cleanup.policy": "compact",
    "segment.ms": _HOUR_MS,
    "delete.retention.ms": 24 * _HOUR_MS,
}
# Kafka adds this to the time, so the greatest long would overflow.
_KEEPING_CONFIG = {**_COMPACTED_CONFIG, "delete.retention.ms": 2**62}
_ESSENTIAL = ["message.timestamp.type", "retention.ms", "retention.bytes", "cleanup.policy"]


async def create_topics(cluster: Cluster, specs: Sequence[TopicSpec]) -> list[Topic]:
    parts = _parts(specs, lambda spec: spec.partitions)
    return [topic for part in parts for topic in await _create_some(cluster, part)]


async def delete_topics(cluster: Cluster, topics: Collection[Topic]) -> None:
    for part in _parts(topics, lambda topic: topic.partition_count):
        await _delete_some(cluster, part)


def _parts(topics: Iterable[T], partitions_of: Callable[[T], int]) -> Iterator[list[T]]:
    part, count = list[T](), 0
    for topic in topics:
        part.append(topic)
        if (count := count + partitions_of(topic)) >= _PARTITIONS_AT_ONCE:
            yield part
            part, count = [], 0
    if part:
        yield part


async def _create_some(cluster: Cluster, specs: Sequence[TopicSpec]) -> list[Topic]:
    wanted = {spec.name: spec for spec in specs}

    async def attempt() -> list[Topic]:
        views = await cluster.describe_everywhere(wanted)
        if missing := [spec for name, spec in wanted.items() if not any(name in view for view in views)]:
            await _create(cluster, missing)
        if missing or any(view != views[0] for view in views):
            raise TryAgain("its brokers have not all heard of a new topic")
        topics = [views[0][spec.name] for spec in specs]
        await _require_leaders_serving(cluster, set(topics))
        await _require_essential_config(cluster, wanted)
        return topics

    return await cluster.persist(attempt)


async def _delete_some(cluster: Cluster, topics: Collection[Topic]) -> None:
    async def attempt() -> None:
        views = await cluster.describe_everywhere([topic.name for topic in topics])
        if remaining := {topic for topic in topics if any(is_listed(topic, view) for view in views)}:
            response = await cluster.ask_any(DeleteTopics(remaining, round(cluster.patience * 1000)))
            for name, topic_id, code, detail in response.topics:
                check(code, f"delete the topic {name or topic_id}", detail)
            raise TryAgain("its brokers have not all heard that a topic is deleted")

    await cluster.persist(attempt)
    for topic in topics:
        cluster.forget(topic)


async def is_compacted(cluster: Cluster, topic: Topic) -> bool:
    async def attempt() -> bool:
        await cluster.require([topic])
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic.name, ["cleanup.policy"])])
        [(code, detail, _, _, entries)] = (await cluster.ask_any(request)).resources
        check(code, f"describe the topic {topic.name}", detail)
        return any("compact" in value for _, value, *_ in entries)

    return await cluster.persist(attempt)


def _config(spec: TopicSpec) -> dict[str, object]:
    compacting = _KEEPING_CONFIG if spec.keeps_tombstones else _COMPACTED_CONFIG
    return {**_COMMON_CONFIG, **(compacting if spec.compacted else _PLAIN_CONFIG)}


async def _create(cluster: Cluster, specs: Sequence[TopicSpec], copies: int = _COPIES) -> None:
    """Kafka lists only the brokers that are running. Asked for copies, it counts the others too."""
    copies = cluster.settings.replication_factor or copies
    requests = []
    for spec in specs:
        require_partitions(spec)
        # Half the copies, rounded up: writing goes on with one broker down.
        config = {**_config(spec), "min.insync.replicas": (copies + 1) // 2}
        assignments: list[object] = []
        requests.append((spec.name, spec.partitions, copies, assignments, list(config.items())))
    request = CreateTopicsRequest(requests, timeout=round(cluster.patience * 1000), validate_only=False)
    may_have_fewer = not cluster.settings.replication_factor and copies > len(cluster.brokers)
    for name, code, detail in (await cluster.ask_any(request)).topic_errors:
        if code == Code.INVALID_REPLICATION_FACTOR and may_have_fewer:
            await _create(cluster, specs, copies - 1)
            return
        if code != Code.TOPIC_ALREADY_EXISTS:
            check(code, f"create the topic {name}", detail)


async def _require_leaders_serving(cluster: Cluster, topics: Collection[Topic]) -> None:
    """A broker lists a topic before it has opened the partitions. A fetch by topic id shows that it has."""

    async def probe(leader: Address, partitions: list[Partition]) -> dict[Partition, None]:
        request = Fetch(dict.fromkeys(partitions, 0), wait=0, partition_bytes=0, total_bytes=0)
        (response,) = await cluster.ask(leader, request)
        for partition, (code, *_) in by_partition(response.topics, partitions):
            if code not in (Code.OFFSET_OUT_OF_RANGE, Code.TOPIC_AUTHORIZATION_FAILED):
                check(code, f"open {partition}")
        return {}

    try:
        await cluster.ask_leaders([partition for topic in topics for partition in topic.partitions], probe)
    except TopicGone as gone:
        raise TryAgain("a topic was deleted as it was being created") from gone


async def _require_essential_config(cluster: Cluster, specs: Mapping[str, TopicSpec]) -> None:
    """Refuse a topic that someone else made, if it would drop records: by default Kafka does after a week."""
    request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, _ESSENTIAL) for name in specs])
    for code, detail, _, name, entries in (await cluster.ask_any(request)).resources:
        if code != Code.TOPIC_AUTHORIZATION_FAILED:
            check(code, f"describe the topic {name}", detail)
        config = _config(specs[name])
        if wrong := sorted(key for key, value, *_ in entries if value != str(config[key])):
            needed = ", ".join(f"{key}={config[key]}" for key in wrong)
            raise LogError(
                f"The topic {name} exists, but Rowtide needs it to have {needed}. Alter or delete it."
            )
