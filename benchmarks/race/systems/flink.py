"""Flink SQL, in one process. Its program, settings and queries are in peers/flink."""

import asyncio
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from benchmarks.race.cluster import COMPRESSION
from benchmarks.race.inputs import Input
from benchmarks.race.meter import POLL_SECONDS, Meter, Sample
from benchmarks.race.processes import Processes
from benchmarks.race.systems.installing import PEERS
from benchmarks.race.systems.peer import Peer, java, java_version, plain
from rowtide_schemas.schema import Column

_QUERIES: dict[str, str] = tomllib.loads((PEERS / "flink/queries.toml").read_text())
_TYPES = {"VARCHAR": "STRING", "TEXT": "STRING"}
_FORMAT = "framed-avro"


class Flink(Peer):
    title = "Flink SQL"
    lengths: ClassVar = {
        "filter": 48_000_000,
        "aggregate": 24_000_000,
        "window": 24_000_000,
        "latest": 12_000_000,
        "join": 6_000_000,
    }

    @classmethod
    def install(cls) -> str:
        return java_version("flink")

    def commands(self) -> Sequence[Sequence[str]]:
        *views, query = _QUERIES[self.job.name].split(";")
        statements = [*map(self._source, self.inputs), self._sink(), *views, f"INSERT INTO answer {query}"]
        return [[*java("flink", heap="8g" if self.job.is_nexmark else "2g"), *statements]]

    async def finish(self, processes: Processes, meter: Meter, total: int) -> Sample:
        """It ends by itself, once its last windows are closed and committed."""
        while not processes.have_ended():  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        # The commit of the last positions comes with that of the last output, but it may not have been seen.
        return meter.commits[-1] if meter.tuples == total else meter.sample(total)

    def _source(self, source: Input) -> str:
        columns = self.used_columns(source)
        parts = _declared(columns)
        if source.time in (column.name for column in columns):
            lag = f"INTERVAL '{self.job.grace_seconds or 0}' SECOND"
            parts.append(f"WATERMARK FOR `{source.time}` AS `{source.time}` - {lag}")
        options = {
            "connector": "kafka",
            "topic": source.topic,
            "properties.group.id": self.id,
            "properties.isolation.level": "read_committed",
            "properties.max.poll.records": "10000",
            "properties.max.partition.fetch.bytes": str(4 * 2**20),
            "scan.startup.mode": "earliest-offset",
            "scan.bounded.mode": "unbounded" if self.is_live else "latest-offset",
            "format": _FORMAT,
            f"{_FORMAT}.writer-schema": plain(source.schema),
        }
        return self._table(source.name, parts, options)

    def _sink(self) -> str:
        parts = _declared(self.answer_schema.columns)
        options = {
            "connector": "kafka",
            "topic": self.output_topic,
            "sink.delivery-guarantee": "exactly-once",
            "sink.transactional-id-prefix": self.id,
            "sink.transaction-naming-strategy": "POOLING",
            "properties.transaction.timeout.ms": "600000",
            "properties.compression.type": COMPRESSION,
            "properties.batch.size": str(512 * 1024),
            "properties.linger.ms": "100",
            "value.format": _FORMAT,
        }
        if self.job.key:
            parts.append(f"PRIMARY KEY ({', '.join(f'`{name}`' for name in self.job.key)}) NOT ENFORCED")
            options |= {"connector": "upsert-kafka", "key.format": _FORMAT}
        return self._table("answer", parts, options)

    def _table(self, name: str, parts: Sequence[str], options: Mapping[str, str]) -> str:
        options = {**options, "properties.bootstrap.servers": self.cluster.address}
        pairs = ", ".join(f"'{option}' = '{value}'" for option, value in options.items())
        return f"CREATE TABLE {name} ({', '.join(parts)}) WITH ({pairs})"


def _declared(columns: Iterable[Column]) -> list[str]:
    def type_of(column: Column) -> str:
        sql_type = column.sql_type
        return "TIMESTAMP(3)" if sql_type.startswith("TIMESTAMP") else _TYPES.get(sql_type, sql_type)

    return [
        f"`{column.name}` {type_of(column)}{'' if column.nullable else ' NOT NULL'}" for column in columns
    ]
