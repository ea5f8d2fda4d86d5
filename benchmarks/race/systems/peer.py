"""What the peers have in common: the race makes their output topic, and instructs them by environment."""

import json
import re
import subprocess
from abc import abstractmethod
from collections.abc import Sequence

from benchmarks.race.checks import Output
from benchmarks.race.cluster import COMPRESSION
from benchmarks.race.inputs import Input
from benchmarks.race.systems.entrant import Entrant, Launch
from benchmarks.race.systems.installing import PEERS, class_path
from rowtide_schemas.schema import Column, RecordSchema

PARALLELISM = 2
"""Threads or processes: one for each core."""
COMMIT_MS = 1000
LIVE_COMMIT_MS = 100
"""Kafka Streams' default under exactly-once, which it chose for latency."""


class Peer(Entrant):
    @abstractmethod
    def commands(self) -> Sequence[Sequence[str]]: ...

    async def prepare(self) -> Launch:
        topic = await self.cluster.create(self.output_topic, compacted=bool(self.job.key))
        settings = {
            "JOB": self.job.name,
            "ID": self.id,
            "BROKER": self.cluster.address,
            "PARALLELISM": PARALLELISM,
            "FOLDER": self.folder,
            "COMMIT_MS": LIVE_COMMIT_MS if self.is_live else COMMIT_MS,
            "COMPRESSION": COMPRESSION,
            "GRACE_SECONDS": self.job.grace_seconds or 0,
            "OUTPUT_TOPIC": topic.name,
            "OUTPUT_SCHEMA": plain(self.output_schema),
        }
        for each in self.inputs:
            name = each.name.upper()
            settings[f"{name}_TOPIC"] = each.topic
            settings[f"{name}_SCHEMA"] = plain(each.schema)
            settings[f"{name}_USED_SCHEMA"] = plain(each.schema.with_columns(self.used_columns(each)))
        environment = {f"RACE_{name}": str(value) for name, value in settings.items()}
        output = Output(topic, self.output_schema, bool(self.job.key))
        return Launch(self.commands(), {**environment, "PYTHONPATH": ""}, [self.id], output)

    @property
    def output_topic(self) -> str:
        return f"{self.id}-output"

    @property
    def output_schema(self) -> RecordSchema:
        return self.answer_schema

    def used_columns(self, source: Input) -> list[Column]:
        """A reader's schema of only these spares Java's Avro decoding the others."""
        used = {*re.findall(r"\w+", self.job.sql), *(column.name for column in self.answer_schema.columns)}
        return [column for column in source.schema.columns if column.name in used]


def plain(schema: RecordSchema) -> str:
    """The same bytes with no logical types, so that no peer spends time on making dates."""
    fields = []
    for column in schema.columns:
        avro = column.avro["type"] if isinstance(column.avro, dict) else column.avro
        fields.append({"name": column.name, "type": ["null", avro] if column.nullable else avro})
    return json.dumps({"type": "record", "name": "row", "fields": fields})


def java(peer: str, heap: str) -> list[str]:
    """The parallel collector has the best throughput. A larger heap would only be filled."""
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", "-XX:+UseParallelGC", f"-Xmx{heap}", quiet, "-cp", class_path(peer), "Race"]


def java_version(peer: str) -> str:
    class_path(peer)
    [version] = re.findall(r"<peer.version>(.+)</", (PEERS / peer / "pom.xml").read_text())
    runtime = subprocess.run(["java", "--version"], capture_output=True, text=True, check=True).stdout
    return f"{version} (Java {runtime.split()[1]})"
