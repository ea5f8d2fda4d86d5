"""Creating, finding and deleting topics, and where their partitions stand."""

import sqlite3
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rowtide.errors import LogError, TopicGone
from rowtide.log.checks import require_number, require_partitions
from rowtide.log.interface import Partition, Topic, TopicSpec

KEEPS_TOMBSTONES = 2
"""What a partition's `compacted` may be, besides 0 and 1."""


class PartitionState(NamedTuple):
    id: int
    compacted: int
    start: int
    end: int
    peak_time: int


def find(connection: sqlite3.Connection, name: str) -> Topic | None:
    row = connection.execute(
        "SELECT name, id, partition_count FROM topics WHERE name = ?", (name,)
    ).fetchone()
    return Topic(*row) if row else None


def topics(connection: sqlite3.Connection) -> list[Topic]:
    return list(
        map(Topic._make, connection.execute("SELECT name, id, partition_count FROM topics ORDER BY 1"))
    )


def find_matching(connection: sqlite3.Connection, spec: TopicSpec) -> Topic | None:
    """Refuse a topic of the other kind: it would lose records that the caller counts on."""
    topic = find(connection, spec.name)
    if topic and bool(states_of(connection, topic)[0].compacted) != spec.compacted:
        raise LogError(f"The topic {spec.name} exists, but is {'not ' if spec.compacted else ''}compacted.")
    return topic


def create(connection: sqlite3.Connection, specs: Sequence[TopicSpec]) -> list[Topic]:
    return [find_matching(connection, spec) or _insert(connection, spec) for spec in specs]


def delete(connection: sqlite3.Connection, topics: Collection[Topic]) -> None:
    """Forget the topics, and leave their chunks to be swept."""
    for statement in (
        "INSERT OR REPLACE INTO garbage SELECT id, end_offset FROM partitions WHERE topic_id = ?",
        "DELETE FROM positions WHERE partition_id IN (SELECT id FROM partitions WHERE topic_id = ?)",
        "DELETE FROM partitions WHERE topic_id = ?",
        "DELETE FROM topics WHERE id = ?",
    ):
        connection.executemany(statement, [(topic.id,) for topic in topics])


def states_of(connection: sqlite3.Connection, topic: Topic) -> list[PartitionState]:
    """Return the topic's partitions by number, or none if it is gone."""
    rows = connection.execute(
        "SELECT id, compacted, start_offset, end_offset, peak_time FROM partitions"
        " WHERE topic_id = ? ORDER BY number",
        (topic.id,),
    )
    return list(map(PartitionState._make, rows))


def states(
    connection: sqlite3.Connection, partitions: Iterable[Partition]
) -> dict[Partition, PartitionState]:
    by_topic: dict[Topic, list[PartitionState]] = {}
    found = {}
    for partition in partitions:
        topic, number = partition
        if topic not in by_topic:
            by_topic[topic] = states_of(connection, topic)
        if not by_topic[topic]:
            raise TopicGone(f"The topic {topic.name} was deleted.")
        require_number(partition)
        found[partition] = by_topic[topic][number]
    return found


def _insert(connection: sqlite3.Connection, spec: TopicSpec) -> Topic:
    require_partitions(spec)
    topic = Topic(spec.name, uuid.uuid4().hex, spec.partitions)
    connection.execute("INSERT INTO topics (name, id, partition_count) VALUES (?, ?, ?)", topic)
    compacted = KEEPS_TOMBSTONES if spec.compacted and spec.keeps_tombstones else spec.compacted
    connection.executemany(
        "INSERT INTO partitions (topic_id, number, compacted) VALUES (?, ?, ?)",
        [(topic.id, number, compacted) for number in range(spec.partitions)],
    )
    return topic
