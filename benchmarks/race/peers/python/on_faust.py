"""The five workloads in Faust."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.serializers import codecs
from shared import HOUR_SECONDS, Row, decoder, encoder, setting

PARTITIONS = 4


class Avro(codecs.Codec):
    def __init__(self, table: str) -> None:
        super().__init__()
        self._loads, self._dumps = decoder(table), encoder(table)


app = faust.App(
    setting("ID"),
    broker=f"kafka://{setting('BROKER')}",
    store="memory://",
    datadir=Path(setting("FOLDER"), str(os.getpid())),
    topic_partitions=PARTITIONS,
    topic_disable_leader=True,
    table_standby_replicas=0,
    broker_commit_interval=int(setting("COMMIT_MS")) / 1000,
    broker_heartbeat_interval=0.2,
    broker_max_poll_records=1000,
    producer_compression_type=setting("COMPRESSION"),
    producer_max_batch_size=64 * 1024,
    producer_linger=int(setting("COMMIT_MS")) / 20_000,
    # So that both workers have joined before either begins.
    stream_recovery_delay=1,
    web_enabled=False,
)


def topic(table: str) -> faust.TopicT:
    return app.topic(setting(f"{table}_TOPIC"), key_serializer="raw", value_serializer=Avro(table))


async def accounts() -> dict[bytes, Row]:
    """Recovered as a Faust table, they left some of the events' partitions never committed."""
    partitions = [TopicPartition(setting("ACCOUNTS_TOPIC"), number) for number in range(PARTITIONS)]
    rows, decode = {}, decoder("ACCOUNTS")
    async with AIOKafkaConsumer(
        bootstrap_servers=setting("BROKER"), auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign(partitions)
        count = sum((await consumer.end_offsets(partitions)).values())
        while len(rows) < count:
            record = await consumer.getone()
            rows[record.key] = decode(record.value)
    return rows


job, output = setting("JOB"), topic("OUTPUT")
if job == "join":
    with ThreadPoolExecutor() as apart_from_fausts_loop:
        table = apart_from_fausts_loop.submit(asyncio.run, accounts()).result()
elif job == "window":
    windowed = app.Table("hours", default=lambda: (0, 0))
    lasting = HOUR_SECONDS + int(setting("GRACE_SECONDS"))
    table = windowed.tumbling(HOUR_SECONDS, lasting).relative_to(lambda e: e.value["happened_at"] / 1e6)
elif job != "filter":
    table = app.Table(job)


def refund(key: bytes, event: Row) -> Row | None:
    return event if event["kind"] == "refund" else None


def plus(totals: tuple[int, int], event: Row) -> tuple[int, int]:
    return totals[0] + 1, totals[1] + event["cpus"]


def totals(key: bytes, event: Row) -> Row:
    account = event["account"]
    n, cpus = table[account] = plus(table.get(account, (0, 0)), event)
    return {"account": account, "n": n, "cpus": cpus}


def hour(key: bytes, event: Row) -> Row:
    account, time = event["account"], event["happened_at"]
    n, cpus = table[account].apply(plus, event).value()
    return {"account": account, "window_start": time - time % (HOUR_SECONDS * 10**6), "n": n, "cpus": cpus}


def latest(key: bytes, event: Row) -> Row | None:
    if event["happened_at"] < table.get(event["account"], 0):
        return None
    table[event["account"]] = event["happened_at"]
    return event


def enriched(key: bytes, event: Row) -> Row:
    return event | table[key]


step = {"filter": refund, "aggregate": totals, "window": hour, "latest": latest, "join": enriched}[job]


@app.agent(topic("EVENTS"))
async def work(events: faust.StreamT) -> None:
    async for key, event in events.items():
        if row := step(key, event):
            await output.send(
                key=b"%b|%d" % (key, row["window_start"]) if job == "window" else key, value=row
            )


if __name__ == "__main__":
    app.main()
