"""Holds the batch reader and the batch encoder equal to stock Kafka clients."""

import os
import random
import struct
from unittest.mock import patch

import confluent_kafka
import pyarrow as pa
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka.admin import NewTopic
from fastcrc import crc32
from hypothesis import given, settings
from hypothesis import strategies as st

from rowtide.errors import LogError
from rowtide.log import Records, Topic, open_log
from rowtide.log.interface import UNPACKED_BATCH_BYTES, UNREAD_BATCH
from rowtide.log.kafka.batches import Fetched, decode
from rowtide.log.kafka.encoding import RecordBatch
from tests.log.contract import (
    abort,
    binary,
    commit,
    create,
    end_of,
    keyed,
    mutated,
    numbered,
    read_batches,
    records,
)
from tests.support import compact, eventually

COMPRESSIONS = ["none", "gzip", "snappy", "lz4", "zstd"]
NOWHERE = Topic("nowhere", "id", 1).partitions[0]


@pytest.fixture
def url(kafka_url):
    return kafka_url


@pytest.fixture(params=["codec", "arrays"])
def either_way(request, monkeypatch):
    """Values are taken out of small batches in one way, and out of large ones in another."""
    monkeypatch.setattr("rowtide.log.kafka.batches._MANY_RECORDS", 1 if request.param == "arrays" else 10**9)


async def read_with_rowtide(log, partition, start, until):
    return [
        record
        for batch in await read_batches(log, partition, start, until)
        for record in zip(
            batch.offsets().tolist(),
            batch.append_times.tolist(),
            batch.keys().to_pylist(),
            batch.values.to_pylist(),
            batch.header("note").to_pylist(),
            strict=True,
        )
    ]


async def read_with_stock_consumer(url, partition, end):
    where = TopicPartition(partition.topic.name, partition.number)
    found = []
    async with AIOKafkaConsumer(
        bootstrap_servers=url.removeprefix("kafka://"), isolation_level="read_committed", fetch_max_wait_ms=10
    ) as consumer:
        consumer.assign([where])
        consumer.seek(where, 0)
        while await consumer.position(where) < end:
            found += (await consumer.getmany(timeout_ms=50)).get(where, [])
    return [(r.offset, r.timestamp, r.key, r.value, dict(r.headers).get("note")) for r in found]


async def assert_readers_agree(log, url, partition, count):
    end = await end_of(log, partition)
    expected = await read_with_stock_consumer(url, partition, end)
    assert len(expected) == count
    chance = random.Random(0)
    for start, until in [(0, end), *(sorted(chance.sample(range(end + 1), 2)) for _ in range(20))]:
        within = [record for record in expected if start <= record[0] < until]
        assert await read_with_rowtide(log, partition, start, until) == within
    return expected


def produce_with_librdkafka(url, topic, compression, count):
    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": url.removeprefix("kafka://"),
            "compression.type": compression,
            "batch.num.messages": 40,
        }
    )
    for number in range(count):
        value = None if number % 7 == 0 else b"value %d " % number * 9
        headers = [("note", b"earlier"), ("note", b"%d" % number)] if number % 3 else []
        producer.produce(topic, value, b"key %d" % number, headers=headers, timestamp=1_000 + number % 11)
    assert producer.flush(30) == 0


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_each_compression_reads_as_the_stock_consumer_reads_it(url, compression, either_way):
    log = await open_log(f"{url}?compression={compression}", timeout=30)
    try:
        [partition] = (await create(log, "events")).partitions
        values = numbered(300, size=200)
        notes = binary([None, b"", b"note"] * 100)
        await log.append([Records(partition, binary(values), binary(numbered(300)), {"note": notes})])
        produce_with_librdkafka(url, "events", compression, count=200)
        stored = await assert_readers_agree(log, url, partition, count=500)
        assert [record[3:] for record in stored[:300]] == list(zip(values, notes.to_pylist(), strict=True))
    finally:
        await log.close()


async def test_interleaved_aborts_and_compaction_read_as_the_stock_consumer_reads_them(
    log, url, name, either_way
):
    [partition] = (await create(log, "state", compacted=True)).partitions

    def write(label, numbers):
        return keyed(partition, *((b"%d" % number, label * 50) for number in numbers))

    async with log.writer(f"{name}-a") as first, log.writer(f"{name}-b") as second:
        async with first.transaction() as transaction:
            await transaction.append([write(b"a", range(60))])
            await abort(second, write(b"x", range(60)))
            await transaction.append([write(b"b", range(0, 60, 3))])
            await commit(second, write(b"c", range(0, 60, 4)))
        await abort(first, write(b"x", range(10)))
        await log.append([write(b"d", range(55, 60))])
        await abort(second, write(b"x", range(10)))
    await assert_readers_agree(log, url, partition, count=100)
    await compact(url, "state")
    await assert_readers_agree(log, url, partition, count=60)


async def test_a_foreign_topic_gives_its_producers_times(log, url, kafka_admin):
    kafka_admin.client.create_topics([NewTopic("foreign", 1, config={"retention.ms": "-1"})])[
        "foreign"
    ].result()
    [partition] = (await eventually(lambda: log.find_topic("foreign"))).partitions
    produce_with_librdkafka(url, "foreign", "lz4", count=100)
    stored = await assert_readers_agree(log, url, partition, count=100)
    assert {record[1] for record in stored} == set(range(1_000, 1_011))


async def test_many_small_appends_come_back_as_one_batch(log, partition):
    for value in numbered(50):
        await log.append([records(partition, value)])
    [batch] = await read_batches(log, partition)
    assert batch.values.to_pylist() == numbered(50)


async def test_batches_stay_small_however_well_they_compress(log, partition):
    await log.append([records(partition, *[bytes(100_000)] * 400)])
    batches = await read_batches(log, partition)
    assert sum(len(batch.values) for batch in batches) == 400
    assert max(batch.values.nbytes for batch in batches) < 10_000_000


def build_with_stock_builder(rows, time):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**30)
    for offset, (key, value, note) in enumerate(rows):
        builder.append(offset, time, key, value, [("é", b"all"), *([] if note is None else [("note", note)])])
    return bytes(builder.build())


FIELDS = st.none() | st.binary(max_size=70) | st.integers(8_100, 8_300).map(bytes)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.lists(st.tuples(FIELDS, FIELDS, FIELDS), min_size=1, max_size=40), min_size=1, max_size=3))
def test_the_encoder_writes_the_bytes_that_the_stock_builder_writes(writes):
    columns = [map(binary, zip(*rows, strict=True)) for rows in writes]
    batch = [Records(NOWHERE, values, keys, {"é": b"all", "note": notes}) for keys, values, notes in columns]
    encoded = RecordBatch(batch, "none", transactional=False)._build()
    (time,) = struct.unpack_from(">q", encoded, 27)
    assert encoded == build_with_stock_builder([row for rows in writes for row in rows], time)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.lists(st.tuples(FIELDS, FIELDS, FIELDS), min_size=1, max_size=40), min_size=1, max_size=3))
def test_fields_come_out_of_what_the_stock_builder_writes(runs):
    data, rows = b"", []
    for run in runs:
        data += struct.pack(">q", len(rows)) + build_with_stock_builder(run, time=7)[8:]
        rows += run
    with patch("rowtide.log.kafka.batches._MANY_RECORDS", 1):
        batch, _ = decode(NOWHERE, Fetched(data, (), len(rows)), 0, len(rows))
    assert batch.offsets().tolist() == list(range(len(rows)))
    assert batch.append_times.tolist() == [7] * len(rows)
    columns = batch.keys(), batch.values, batch.header("note"), batch.header("é"), batch.header("none")
    for column in columns:
        column.validate(full=True)
    assert list(zip(*(each.to_pylist() for each in columns), strict=True)) == [
        (*row, b"all", None) for row in rows
    ]


def test_a_record_with_very_many_headers_is_read_too(either_way):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**30)
    builder.append(0, 1, None, b"", [(f"h{number}", b"%d" % number) for number in range(100)])
    batch, _ = decode(NOWHERE, Fetched(bytes(builder.build()), (), 1), 0, 1)
    assert batch.header("h99").to_pylist() == [b"99"]


@pytest.mark.parametrize("others", [0, 100])
def test_a_header_whose_name_is_not_text_does_not_stop_a_reader(either_way, others):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**30)
    builder.append(0, 1, None, b"value", [("name", b"odd"), *[("null", None)] * others, ("note", b"kept")])
    data = builder.build().replace(b"name", b"\xff" * 4)
    struct.pack_into(">I", data, 17, crc32.iscsi(bytes(data[21:])))
    batch, _ = decode(NOWHERE, Fetched(bytes(data), (), 1), 0, 1)
    columns = batch.values, batch.header("note"), batch.header("null")
    assert [each.to_pylist() for each in columns] == [[b"value"], [b"kept"], [None]]
    assert "note" in batch.header_names()


def test_a_damaged_batch_is_an_error():
    data = build_with_stock_builder([(b"key", b"value", None)], time=1)
    with pytest.raises(LogError, match="checksum"):
        decode(NOWHERE, Fetched(data.replace(b"value", b"vague"), (), 1), 0, 1)


def checksummed(data):
    data = bytearray(data)
    struct.pack_into(">i", data, 8, len(data) - 12)
    struct.pack_into(">I", data, 17, crc32.iscsi(bytes(data[21:])))
    return bytes(data)


def packed_zeros(compression, size):
    """A batch of one record, which takes exactly `size` bytes once it is unpacked."""
    framing = 4 + 3 + 1 + 4 + 1
    return RecordBatch([records(NOWHERE, bytes(size - framing))], compression, transactional=False)._build()


@pytest.mark.parametrize("compression", COMPRESSIONS[1:])
def test_a_batch_is_unpacked_up_to_a_limit_and_otherwise_has_a_stand_in(compression, monkeypatch):
    monkeypatch.setattr("rowtide.log.kafka.fields.UNPACKED_BATCH_BYTES", limit := 3_000_000)
    fitting, too_large = (packed_zeros(compression, size) for size in (limit, limit + 1))
    too_large = struct.pack(">q", 1) + too_large[8:]
    batch, _ = decode(NOWHERE, Fetched(fitting + too_large, (), 2), 0, 2)
    assert batch.values.to_pylist() == [bytes(limit - 13), UNREAD_BATCH + too_large]
    assert batch.offsets().tolist() == [0, 1]
    assert batch.append_times[1] == struct.unpack_from(">q", too_large, 27)[0]


def test_unpacking_stops_at_the_limit():
    head, frame = packed_zeros("zstd", 10_000)[:61], pa.compress(bytes(2**24), "zstd", asbytes=True)
    frames = frame * (2 + UNPACKED_BATCH_BYTES // 2**24) + b"an error, were it reached"
    batch, _ = decode(NOWHERE, Fetched(checksummed(head + frames), (), 1), 0, 1)
    assert batch.values[0].as_py().startswith(UNREAD_BATCH)


async def test_one_read_of_many_partitions_is_bounded_too(log, monkeypatch):
    monkeypatch.setattr("rowtide.log.kafka.reader._READ_BYTES", 1_000_000)
    partitions = (await create(log, "wide", 6)).partitions
    await log.append([records(each, bytes(600_000)) for each in partitions], atomic=False)
    counts = []
    async with log.reader(dict.fromkeys(partitions, 0), await log.ends(partitions)) as reader:
        while not reader.finished:
            counts.append(len(await reader.read()))
    assert counts == [2, 2, 2]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_malformed_batch_gives_sound_arrays_or_an_error(compression, either_way):
    values, chance = binary(numbered(40, size=40)), random.Random(0)
    whole = RecordBatch(
        [Records(NOWHERE, values, values, {"note": values})], compression, transactional=False
    )
    outcomes = set()
    for _ in range(int(os.environ.get("ROWTIDE_TEST_SEEDS", 1)) * 150):
        data = checksummed(whole._build()[:21] + mutated(whole._build()[21:], chance))
        try:
            batch, _ = decode(NOWHERE, Fetched(data, (), 40), 0, 2**40)
        except LogError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for column in (batch.values, batch.keys(), batch.header("note")):
            column.validate(full=True)
            assert len(column) == len(batch.offsets()) == len(batch.append_times)
    assert outcomes == {"refused", "read"}
