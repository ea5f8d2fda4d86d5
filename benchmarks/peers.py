"""What one would write without Rowtide, tuned in good faith. Each function runs in a process of its own."""

import asyncio
import gc
import io
import random
import sqlite3
import time
from pathlib import Path

import duckdb
import fastavro
import pyarrow.parquet as pq
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from benchmarks import workload
from benchmarks.measuring import Cost, cost_of, latencies

_SCHEMA = fastavro.parse_schema(workload.AVRO)
_FRAME = b"\0\0\0\0\1"


def loop_rates(address: str, topic: str, count: int) -> tuple[float, float]:
    """Tuples a second, published and then filtered, by a plain aiokafka and fastavro loop."""
    rows = [
        row for batch in workload.batches(count) for row in workload.with_numeric_times(batch).to_pylist()
    ]
    gc.freeze()
    gc.set_threshold(50_000)
    return asyncio.run(_publish(address, topic, rows)), asyncio.run(_filter(address, topic, count))


async def _publish(address: str, topic: str, rows: list[dict[str, object]]) -> float:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic(topic, 4, 1)])
    await admin.close()
    async with AIOKafkaProducer(
        bootstrap_servers=address,
        enable_idempotence=True,
        compression_type="lz4",
        linger_ms=20,
        max_batch_size=512 * 1024,
    ) as producer:
        await producer.partitions_for(topic)
        started = time.perf_counter()
        for row in rows:
            value = io.BytesIO()
            value.write(_FRAME)
            fastavro.schemaless_writer(value, _SCHEMA, row)
            await producer.send(topic, value.getvalue(), b"%d" % row["account"])
        await producer.flush()
        return len(rows) / (time.perf_counter() - started)


async def _filter(address: str, topic: str, count: int) -> float:
    async with AIOKafkaConsumer(
        bootstrap_servers=address,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=4 * 1024 * 1024,
    ) as consumer:
        started = time.perf_counter()
        consumer.assign([TopicPartition(topic, number) for number in range(4)])
        seen = matches = id_sum = 0
        while seen < count:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                seen += len(records)
                for record in records:
                    row = fastavro.schemaless_reader(io.BytesIO(record.value[5:]), _SCHEMA)
                    if row["kind"] == "refund":
                        matches, id_sum = matches + 1, id_sum + row["event_id"]
        seconds = time.perf_counter() - started
    workload.check_filter(count, matches, id_sum)
    return count / seconds


def sqlite_lookup(folder: Path, keys: int) -> tuple[float, float]:
    """The same rows in a bare SQLite table: the floor for a lookup on disk."""
    database = sqlite3.connect(folder / f"peer-{keys}.sqlite")
    database.execute("CREATE TABLE events (account INTEGER PRIMARY KEY, a, b, c, d, e, f, g)")
    with database:
        for batch in workload.batches(keys, accounts=None):
            columns = [column.to_pylist() for column in workload.with_numeric_times(batch).columns]
            database.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", zip(*columns, strict=True)
            )
    chance = random.Random(0)
    return latencies(
        lambda: database.execute(
            "SELECT * FROM events WHERE account = ?", [chance.randrange(keys)]
        ).fetchall()
    )


def write_parquet(path: Path, count: int) -> None:
    with pq.ParquetWriter(path, next(workload.batches(1)).schema) as writer:
        for batch in workload.batches(count):
            writer.write_batch(batch)


def parquet_aggregate(path: Path, count: int) -> Cost:
    database = duckdb.connect()
    database.read_parquet(str(path)).create_view("events")
    rows, cost = cost_of(lambda: database.sql(workload.AGGREGATE).to_arrow_table().to_pylist())
    workload.check_aggregate(count, rows)
    return cost
