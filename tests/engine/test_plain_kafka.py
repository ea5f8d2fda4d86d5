"""A client that shares no code with Rowtide writes and reads a table."""

import io
import json

import fastavro
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

import rowtide
from tests.cli.commands import Rowtide
from tests.engine.helpers import JOBS, framed, job, tuples


def test_librdkafka_writes_a_table_and_reads_its_winners(kafka_url, kafka_broker):
    with rowtide.connect(kafka_url) as db:
        db.publish("jobs", [job(number, "ours", 10) for number in range(20)], create=JOBS)
        [subject] = db.execute("SHOW SCHEMAS FROM jobs")
        producer = Producer({"bootstrap.servers": kafka_broker, "compression.type": "zstd"})
        for number in range(20):
            value = framed(subject["id"], subject["schema"], job(number, "theirs", 5 + 10 * (number % 2)))
            producer.produce("main.jobs", value, key=str(number), timestamp=1)
        producer.produce("main.jobs", None, key="0")
        assert producer.flush(30) == 0
        expected = {number: "theirs" if number % 2 else "ours" for number in range(1, 20)}
        assert dict(tuples(db.latest("SELECT job_id, state FROM jobs"))) == expected

    Rowtide(kafka_url)("worker", "--until-idle")
    consumer = Consumer(
        {"bootstrap.servers": kafka_broker, "group.id": "plain", "enable.partition.eof": True}
    )
    consumer.assign([TopicPartition("main.jobs-latest", number, 0) for number in range(4)])
    copy, ends = {}, 0
    while ends < 4:
        record = consumer.poll(30)
        if record.error():
            ends += 1
        elif record.value():
            row = fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), json.loads(subject["schema"]))
            copy[int(record.key())] = row["state"]
        else:
            copy.pop(int(record.key()), None)
    consumer.close()
    assert copy == expected


def test_a_batch_that_unpacks_past_the_limit_goes_to_suspense(kafka_url, kafka_broker, monkeypatch):
    monkeypatch.setattr("rowtide.log.kafka.fields.UNPACKED_BATCH_BYTES", 100_000)
    with rowtide.connect(kafka_url) as db:
        db.publish("jobs", job(1), create=JOBS.replace("WITH (", "WITH (partitions = 1, "))
        producer = Producer({"bootstrap.servers": kafka_broker, "compression.type": "zstd"})
        producer.produce("main.jobs", bytes(200_000))
        assert producer.flush(30) == 0
        db.publish("jobs", job(2))
        assert tuples(db.latest("SELECT job_id FROM jobs ORDER BY 1")) == [(1,), (2,)]
        [entry] = db.latest("FROM suspense(jobs)")
        assert (entry["position"], entry["stage"]) == (1, "decode")
        assert "unpacks to more than 64 MiB" in entry["reason"]


def test_a_catalog_topic_that_would_expire_is_refused(kafka_url, kafka_admin):
    kafka_admin.client.create_topics([NewTopic("_rowtide.catalog", 1)])["_rowtide.catalog"].result(30)
    with pytest.raises(rowtide.LogError, match=r"_rowtide\.catalog exists.*retention\.ms=-1"):
        rowtide.connect(kafka_url)


def test_a_topic_of_named_subscriptions_that_would_expire_is_refused(kafka_url, kafka_admin):
    name = "_rowtide.subscriptions"
    kafka_admin.client.create_topics([NewTopic(name, 1)])[name].result(30)
    with rowtide.connect(kafka_url) as db:
        db.execute("CREATE TABLE t (n INT)")
        with pytest.raises(rowtide.LogError, match=f"{name} exists"), db.continuous("FROM t", name="watch"):
            pass
