"""Kafka Streams. Its program is in peers/kafka_streams."""

from collections.abc import Sequence
from typing import ClassVar

from benchmarks.race.systems.peer import Peer, java, java_version
from rowtide_schemas.schema import RecordSchema


class KafkaStreams(Peer):
    title = "Kafka Streams"
    lengths: ClassVar = {
        "filter": 48_000_000,
        "aggregate": 12_000_000,
        "window": 12_000_000,
        "latest": 12_000_000,
        "join": 6_000_000,
    }

    @classmethod
    def install(cls) -> str:
        return java_version("kafka_streams")

    @property
    def output_schema(self) -> RecordSchema:
        return self.inputs[0].schema if self.job.name == "latest" else self.answer_schema

    def commands(self) -> Sequence[Sequence[str]]:
        return [java("kafka_streams", heap="2g")]
