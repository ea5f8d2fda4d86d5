"""The five workloads in Quix Streams."""

import os
from datetime import timedelta
from pathlib import Path

from quixstreams import Application, State
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.dataframe.windows import Count, Sum
from quixstreams.models import Deserializer, Serializer
from shared import HOUR_SECONDS, Row, decoder, encoder, setting


class FromAvro(Deserializer):
    def __init__(self, table: str) -> None:
        super().__init__()
        self._decode = decoder(table)

    def __call__(self, value: bytes, ctx: object) -> Row:
        return self._decode(value)


class ToAvro(Serializer):
    def __init__(self) -> None:
        self._encode = encoder("OUTPUT")

    def __call__(self, value: Row, ctx: object) -> bytes:
        return self._encode(value)


app = Application(
    setting("BROKER"),
    consumer_group=setting("ID"),
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=int(setting("COMMIT_MS")) / 1000,
    consumer_poll_timeout=int(setting("COMMIT_MS")) / 1000,
    # The second process's joining is noticed at a heartbeat.
    consumer_extra_config={"heartbeat.interval.ms": 200, "fetch.queue.backoff.ms": 10},
    producer_extra_config={"compression.type": setting("COMPRESSION"), "linger.ms": 100},
    state_dir=Path(setting("FOLDER"), str(os.getpid())),
    loglevel="WARNING",
)


def stream(table: str, time: str) -> StreamingDataFrame:
    topic = app.topic(
        setting(f"{table}_TOPIC"),
        value_deserializer=FromAvro(table),
        timestamp_extractor=lambda row, *_: row[time] // 1000,
    )
    return app.dataframe(topic)


def add_up(event: Row, state: State) -> Row:
    n, cpus = state.get("totals", (0, 0))
    n, cpus = n + 1, cpus + event["cpus"]
    state.set("totals", (n, cpus))
    return {"account": event["account"], "n": n, "cpus": cpus}


def as_hour(window: Row, key: bytes, *_: object) -> Row:
    return {**window, "account": int(key), "window_start": window["start"] * 1000}


def is_latest(event: Row, state: State) -> bool:
    if is_later := event["happened_at"] >= state.get("time", 0):
        state.set("time", event["happened_at"])
    return is_later


events = stream("EVENTS", "happened_at")
output = app.topic(setting("OUTPUT_TOPIC"), value_serializer=ToAvro())
match setting("JOB"):
    case "filter":
        events.filter(lambda event: event["kind"] == "refund").to_topic(output)
    case "aggregate":
        events.apply(add_up, stateful=True).to_topic(output)
    case "window":
        grace = timedelta(seconds=int(setting("GRACE_SECONDS")))
        hours = events.tumbling_window(timedelta(seconds=HOUR_SECONDS), grace).agg(
            n=Count(), cpus=Sum("cpus")
        )
        rows = hours.current().apply(as_hour, metadata=True)
        rows.to_topic(output, key=lambda row: b"%d|%d" % (row["account"], row["window_start"]))
    case "latest":
        events.filter(is_latest, stateful=True).to_topic(output)
    case "join":
        events.join_asof(stream("ACCOUNTS", "changed_at"), on_merge="keep-left").to_topic(output)
app.run()
