"""What the log does on Kafka beyond the contract that it shares with the embedded log."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack, ExitStack, suppress

import pytest
from aiokafka import TopicPartition
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic

from rowtide.errors import Fenced, LogError, OpenTransaction, TopicGone
from rowtide.log import MAX_RECORD_BYTES, TopicSpec, open_log
from rowtide.log.kafka import topics
from tests.log.contract import commit, create, end_of, keyed, numbered, read_stored, read_values, records
from tests.support import compact, eventually


@pytest.fixture
def url(kafka_url):
    return kafka_url


async def test_topics_keep_everything_and_carry_kafkas_own_id(log, kafka_admin):
    topic = await create(log, "events")
    config = kafka_admin.topic_config("events")
    assert config["message.timestamp.type"] == "LogAppendTime"
    assert (config["retention.ms"], config["retention.bytes"]) == ("-1", "-1")
    assert int(config["max.message.bytes"]) > MAX_RECORD_BYTES
    described = kafka_admin.client.describe_topics(TopicCollection(["events"]))["events"].result()
    assert topic.id == str(described.topic_id).replace("+", "-").replace("/", "_")
    assert log.cache_folder.name == kafka_admin.client.list_topics().cluster_id


async def test_many_topics_are_asked_for_a_few_at_a_time(log, monkeypatch):
    asked, create_them = [], topics._create

    async def noted(cluster, specs, *copies):
        asked.append(len(specs))
        await create_them(cluster, specs, *copies)

    monkeypatch.setattr(topics, "_PARTITIONS_AT_ONCE", 2)
    monkeypatch.setattr(topics, "_create", noted)
    made = await log.create_topics([TopicSpec(name, 1) for name in "cab"])
    assert ([each.name for each in made], max(asked)) == (list("cab"), 2)
    await log.delete_topics(made)
    assert await log.find_topics("") == await log.find_topics("__")


async def test_an_existing_topic_that_would_expire_records_is_refused(log, kafka_admin):
    kafka_admin.client.create_topics([NewTopic("events", 1)])["events"].result()
    with pytest.raises(LogError, match=r"retention\.ms=-1"):
        await create(log, "events")


async def test_kafkas_reason_for_refusing_a_topic_is_passed_on(log, url):
    await create(log, "a.b")
    with pytest.raises(LogError, match="collides"):
        await create(log, "a_b")
    assert await log.find_topic("no spaces") is None
    demanding = await open_log(f"{url}?replication_factor=99", timeout=30)
    with pytest.raises(LogError, match="replication factor"):
        await create(demanding, "events")
    await demanding.close()


async def test_an_end_that_has_long_stood_still_is_seen_to_move_or_go(log):
    async def settled_end():
        [end] = {await end_of(log, partition) for _ in range(4)}
        return end

    [partition] = (await create(log, "events", 1)).partitions
    assert await settled_end() == 0
    await log.append([records(partition, b"a")])
    assert await settled_end() == 1
    async with log.writer("w") as writer, writer.transaction() as transaction:
        await transaction.append([records(partition, b"b")])
        ending = asyncio.create_task(end_of(log, partition))
        assert not (await asyncio.wait([ending], timeout=0.1))[0]
    assert await ending == await settled_end() == 3
    await log.delete_topics([partition.topic])
    [successor] = (await create(log, "events", 1)).partitions
    await log.append([records(successor, b"a", b"b", b"c")])
    with pytest.raises(TopicGone):
        await end_of(log, partition)


async def test_a_topic_can_be_made_again_straight_after_it_is_deleted(log):
    for value in numbered(10):
        topic = await create(log, "events", 2)
        await log.append([records(partition, value) for partition in topic.partitions])
        await log.append([records(topic.partitions[0], value)])
        assert await read_values(log, topic.partitions[0]) == [value, value]
        await log.delete_topics([topic])


@pytest.mark.parametrize("atomic", [False, True])
async def test_appends_under_way_learn_that_their_topic_is_gone(log, other_log, atomic):
    topic = await create(log, "events", 2)

    async def append_for_ever():
        while True:
            await log.append([records(partition, b"v") for partition in topic.partitions], atomic=atomic)

    appending = asyncio.gather(*(append_for_ever() for _ in range(8)), return_exceptions=True)
    await eventually(lambda: end_of(other_log, topic.partitions[0]))
    await other_log.delete_topics([topic])
    assert {type(outcome) for outcome in await appending} == {TopicGone}


async def test_one_batch_needs_no_transaction(log, partition):
    await log.append([records(partition, *numbered(1000)), records(partition, b"last")], atomic=True)
    assert await end_of(log, partition) == 1001, "a commit marker would take an offset"


async def test_32_megabytes_are_appended_atomically(log):
    topic = await create(log, "events", 4)
    values = [os.urandom(8192) for _ in range(1024)]
    await log.append([records(partition, *values) for partition in topic.partitions])
    for partition in topic.partitions:
        assert await read_values(log, partition) == values


async def test_a_batch_that_the_broker_refuses_fails_its_whole_transaction(log, partition, name):
    [compacted] = (await create(log, "state", compacted=True)).partitions
    async with log.writer(name) as writer:
        with pytest.raises(LogError, match="INVALID_RECORD"):  # noqa: PT012
            async with writer.transaction() as transaction:
                await transaction.append([records(partition, b"half")])
                with suppress(LogError):
                    await transaction.append([records(compacted, b"no key")])
    assert await read_values(log, partition) == []


async def test_one_appends_failure_is_no_others(log, partition):
    [compacted] = (await create(log, "state", compacted=True)).partitions
    appends = [
        log.append([records(where, value)]) for value in numbered(20) for where in (partition, compacted)
    ]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [int, LogError] * 20
    assert sorted(await read_values(log, partition)) == sorted(numbered(20))


async def test_a_writer_goes_on_when_its_sequence_numbers_wrap(log, partition, name):
    async with log.writer(name) as writer:
        # Two billion records would take too long, so start the count near its end.
        producer = writer._producer
        await producer._admit([partition])
        producer._state.increment_sequence_number(TopicPartition(partition.topic.name, 0), 2**31 - 4)
        for _ in range(3):
            await commit(writer, records(partition, *numbered(3)))
    assert await read_values(log, partition) == numbered(3) * 3


async def test_one_transaction_advances_two_groups(log, partition, name):
    async with log.writer(name) as writer, writer.transaction() as transaction:
        await transaction.advance(f"{name}-a", {partition: 3})
        await transaction.advance(f"{name}-b", {partition: 5})

    async def both_show():
        return [(await log.committed(f"{name}-{group}", [partition]))[partition] for group in "ab"] == [3, 5]

    await eventually(both_show)


async def test_an_empty_transaction_finds_out_that_it_is_fenced(log, name):
    async with log.writer(name) as older:
        async with older.transaction():
            pass
        async with log.writer(name):
            with pytest.raises(Fenced):
                async with older.transaction():
                    pass


async def test_ends_names_a_transaction_that_outlasts_the_deadline(log, url, partition, name):
    impatient = await open_log(url, timeout=2)
    async with log.writer(name) as writer, writer.transaction() as transaction:
        await transaction.append([records(partition, b"open")])
        with pytest.raises(OpenTransaction, match=r"events\[0\]"):
            await impatient.ends([partition])
    await impatient.close()


async def test_starts_since_skips_nothing_in_a_compacted_topic(log, url):
    [partition] = (await create(log, "state", compacted=True)).partitions
    times = [await log.append([keyed(partition, (b"%d" % (number % 3), b"v"))]) for number in range(9)]
    await compact(url, "state")
    times.append(await log.append([keyed(partition, (b"last", b"v"))]))
    stored = await read_stored(log, partition)
    for since in [*times, *(time + 1 for time in times)]:
        start = (await log.starts([partition], since=since))[partition]
        assert all(record.offset >= start for record in stored if record.time >= since)


async def test_waiting_readers_hold_up_nothing_else(log, partition):
    async with AsyncExitStack() as stack:
        readers = [await stack.enter_async_context(log.reader({partition: 0})) for _ in range(40)]
        reads = [asyncio.create_task(reader.read()) for reader in readers]
        assert await end_of(log, partition) == 0
        assert not any(read.done() for read in reads)
        await log.append([records(partition, b"news")])
        assert [batch.values.to_pylist() for [batch] in await asyncio.gather(*reads)] == [[b"news"]] * 40


async def test_a_member_lets_go_of_a_deleted_topic(log, name):
    kept, deleted = await create(log, "kept", 2), await create(log, "deleted", 2)
    async with log.join(name) as member:
        await member.subscribe([kept, deleted])
        await eventually(lambda: len(member.assigned) == 4)
        await log.delete_topics([deleted])
        await eventually(lambda: member.assigned == set(kept.partitions))


async def test_a_closed_log_says_so(log, partition):
    await log.close()
    for call in (log.ends([partition]), log.append([records(partition, b"late")])):
        with pytest.raises(LogError, match="closed"):
            await call


async def test_one_broker_that_answers_is_enough_behind_silent_ones(kafka_broker):
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        seeds = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in silent)
        log = await open_log(f"kafka://{seeds},{kafka_broker}", timeout=6)
        assert await log.find_topic("missing") is None
        await log.close()


async def test_a_topic_may_keep_its_tombstones(log, kafka_admin):
    await log.create_topics([TopicSpec("marks", 1, compacted=True, keeps_tombstones=True)])
    assert int(kafka_admin.topic_config("marks")["delete.retention.ms"]) > 1000 * 365 * 86_400_000
