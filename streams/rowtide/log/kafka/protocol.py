"""Requests newer than aiokafka's: only these versions carry topic ids, or ask for the latest timestamp."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import SEEK_CUR, BytesIO
from typing import Any, ClassVar, Self, TypeVar

from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    UnsignedVarInt32,
)

from rowtide.errors import LogError
from rowtide.log.checks import require_number
from rowtide.log.interface import Partition, Positions, Topic

T = TypeVar("T")

READ_UNCOMMITTED, READ_COMMITTED = 0, 1
END, START, LATEST_TIMESTAMP = -1, -2, -3
"""What `ListOffsets` finds when given these in place of a time."""

_UNSET = -1
_NO_TOPIC_ID = "A" * 22
_TEXT = CompactString()


class _TopicId:
    """Sixteen bytes, spelled as Kafka's own tools spell them."""

    @staticmethod
    def encode(text: str) -> bytes:
        return base64.urlsafe_b64decode(f"{text}==")

    @staticmethod
    def decode(data: BytesIO) -> str:
        return base64.urlsafe_b64encode(data.read(16)).decode().rstrip("=")

    repr = staticmethod(str)


class _Records:
    """Fetched bytes, left where they are in the response."""

    @staticmethod
    def decode(data: BytesIO) -> memoryview:
        size = max(0, UnsignedVarInt32.decode(data) - 1)
        end = data.seek(size, SEEK_CUR)
        return memoryview(data.getvalue())[end - size : end]

    repr = staticmethod(repr)


def _struct(**fields: object) -> Any:
    return Schema(*fields.items(), tagged_fields=())


def _list(**fields: object) -> Any:
    return CompactArray(_struct(**fields))


def _response(**fields: object) -> type:
    return type("Response", (Response,), {"API_KEY": None, "API_VERSION": None, "SCHEMA": _struct(**fields)})


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY: ClassVar[int] = _UNSET
    API_VERSION: ClassVar[int] = _UNSET
    RESPONSE_TYPE: ClassVar[type] = Response

    def prepare(self, versions: Mapping[int, tuple[int, int]]) -> Self:
        oldest, newest = versions.get(self.API_KEY, (0, 0))
        if not oldest <= self.API_VERSION <= newest:
            raise LogError(
                f"The broker does not speak {type(self).__name__} version {self.API_VERSION}. "
                "Rowtide needs Kafka 3.1 or later."
            )
        return self


class Metadata(_Request):
    API_KEY, API_VERSION = 3, 12
    SCHEMA = _struct(topics=_list(id=_TopicId, name=_TEXT), create_missing=Boolean, list_operations=Boolean)
    RESPONSE_TYPE = _response(
        throttle_ms=Int32,
        brokers=_list(node=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller=Int32,
        topics=_list(
            code=Int16,
            name=_TEXT,
            id=_TopicId,
            internal=Boolean,
            partitions=_list(
                code=Int16,
                number=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=CompactArray(Int32),
                in_sync=CompactArray(Int32),
                offline=CompactArray(Int32),
            ),
            operations=Int32,
        ),
    )

    def __init__(self, names: Iterable[str] | None) -> None:
        topics = None if names is None else [(_NO_TOPIC_ID, name) for name in set(names)]
        super().__init__(topics=topics, create_missing=False, list_operations=False)


class Fetch(_Request):
    API_KEY, API_VERSION = 1, 13
    SCHEMA = _struct(
        replica=Int32,
        wait_ms=Int32,
        min_bytes=Int32,
        max_bytes=Int32,
        isolation=Int8,
        session=Int32,
        session_epoch=Int32,
        topics=_list(
            id=_TopicId,
            partitions=_list(
                number=Int32, leader_epoch=Int32, offset=Int64, last_epoch=Int32, start=Int64, max_bytes=Int32
            ),
        ),
        forgotten=_list(id=_TopicId, partitions=CompactArray(Int32)),
        rack=_TEXT,
    )
    RESPONSE_TYPE = _response(
        throttle_ms=Int32,
        code=Int16,
        session=Int32,
        topics=_list(
            id=_TopicId,
            partitions=_list(
                number=Int32,
                code=Int16,
                high_watermark=Int64,
                stable_offset=Int64,
                start=Int64,
                aborted=_list(producer=Int64, first_offset=Int64),
                preferred_replica=Int32,
                records=_Records,
            ),
        ),
    )

    def __init__(
        self,
        positions: Positions,
        *,
        wait: float,
        partition_bytes: int,
        total_bytes: int,
        leader_epochs: Mapping[Partition, int] | None = None,
    ) -> None:
        """With `leader_epochs`, a leader that has been elected since then refuses."""
        topics = by_topic(
            {
                partition: (
                    leader_epochs[partition] if leader_epochs else _UNSET,
                    offset,
                    _UNSET,
                    _UNSET,
                    partition_bytes,
                )
                for partition, offset in positions.items()
            }
        )
        super().__init__(
            replica=_UNSET,
            wait_ms=round(wait * 1000),
            min_bytes=1,
            max_bytes=total_bytes,
            isolation=READ_COMMITTED,
            session=0,
            session_epoch=_UNSET,
            topics=[(topic.id, rows) for topic, rows in topics.items()],
            forgotten=[],
            rack="",
        )


class ListOffsets(_Request):
    API_KEY, API_VERSION = 2, 7
    SCHEMA = _struct(
        replica=Int32,
        isolation=Int8,
        topics=_list(name=_TEXT, partitions=_list(number=Int32, leader_epoch=Int32, time=Int64)),
    )
    RESPONSE_TYPE = _response(
        throttle_ms=Int32,
        topics=_list(
            name=_TEXT,
            partitions=_list(number=Int32, code=Int16, time=Int64, offset=Int64, leader_epoch=Int32),
        ),
    )

    def __init__(self, partitions: Iterable[Partition], time: int, isolation: int = READ_UNCOMMITTED) -> None:
        topics = by_topic(dict.fromkeys(partitions, (_UNSET, time)))
        super().__init__(_UNSET, isolation, [(topic.name, rows) for topic, rows in topics.items()])


class DeleteTopics(_Request):
    API_KEY, API_VERSION = 20, 6
    SCHEMA = _struct(topics=_list(name=_TEXT, id=_TopicId), timeout_ms=Int32)
    RESPONSE_TYPE = _response(
        throttle_ms=Int32, topics=_list(name=_TEXT, id=_TopicId, code=Int16, detail=_TEXT)
    )

    def __init__(self, topics: Iterable[Topic], timeout_ms: int) -> None:
        super().__init__([(None, topic.id) for topic in topics], timeout_ms)


def by_topic(fields: Mapping[Partition, tuple[T, ...]]) -> dict[Topic, list[tuple[int | T, ...]]]:
    """Nest each partition's number and fields under its topic, as requests do."""
    topics: dict[Topic, list[tuple[int | T, ...]]] = defaultdict(list)
    for partition, values in fields.items():
        require_number(partition)
        topics[partition.topic].append((partition.number, *values))
    return topics


def by_partition(
    topics: Iterable[tuple[str, Sequence[Sequence[Any]]]], asked: Iterable[Partition]
) -> Iterator[tuple[Partition, Sequence[Any]]]:
    """Pair the partitions asked about with their fields in a response, which has topics by name or by id."""
    rows = {(topic, row[0]): row[1:] for topic, partitions in topics for row in partitions}
    for partition in asked:
        topic, number = partition
        yield partition, rows.get((topic.id, number)) or rows[topic.name, number]
