"""Broken connections, silence and restarts, on brokers of this module's own."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.protocol.transaction import EndTxnRequest

from deploy.kafka.broker import HOST, free_port
from rowtide.errors import LogUnavailable, TopicGone
from rowtide.log import open_log
from tests.kafka_broker import QUICK_FAILOVER, Admin, listen_behind, quick_broker, quick_cluster
from tests.log.contract import commit, create, numbered, read_values, records, take
from tests.proxies import END_TRANSACTION, PRODUCE, KafkaProxy, kind_of
from tests.support import eventually


@pytest.fixture(scope="module")
def broker(kafka_programs, tmp_path_factory):
    """It would create any topic that a client asked about."""
    broker = quick_broker(tmp_path_factory.mktemp("faults"), {"auto.create.topics.enable": "true"})
    yield broker
    broker.kill()


@pytest.fixture(scope="module")
def ports(broker):
    """The proxy's, and the one behind it."""
    outer = free_port()
    inner = listen_behind(broker, outer)
    broker.start()
    return outer, inner


@pytest.fixture
async def proxy(ports):
    outer, inner = ports
    async with KafkaProxy([inner], outer) as proxy:
        yield proxy


@pytest.fixture
def url(proxy):
    return f"kafka://{HOST}:{proxy.port}"


@pytest.fixture
async def partition(log, name):
    return (await create(log, name)).partitions[0]


async def test_asking_about_a_topic_never_creates_it(log, broker, partition, name):
    assert await log.find_topic("misspelt") is None
    await log.append([records(partition, b"first")])
    await log.delete_topics([partition.topic])
    for call in (log.append([records(partition, b"late")]), log.ends([partition])):
        with pytest.raises(TopicGone):
            await call
    [other] = (await create(log, f"{name}-other")).partitions
    await log.append([records(other, b"makes the producer ask about its topics")])
    assert not Admin(broker.address).topics() & {"misspelt", name}


async def test_a_lost_acknowledgement_repeats_nothing(log, proxy, partition):
    proxy.lose_response = PRODUCE
    appended_at = await log.append([records(partition, b"once")])
    assert proxy.lose_response is None
    assert await read_values(log, partition) == [b"once"]
    assert await log.starts([partition], since=appended_at) == {partition: 0}


async def test_a_delayed_commit_cannot_end_the_next_transaction(log, proxy, partition, name):
    proxy.lose_request = lambda request: kind_of(request) == END_TRANSACTION
    async with log.writer(name) as writer:
        await commit(writer, records(partition, b"whole"))
        with pytest.raises(LogUnavailable):
            await commit(writer, records(partition, b"unsafe"))
    async with log.writer(name) as writer:
        with suppress(ZeroDivisionError):
            async with writer.transaction() as transaction:
                await transaction.append([records(partition, b"half")])
                await proxy.deliver_lost_request()
                raise ZeroDivisionError
    assert await read_values(log, partition) == [b"whole"]


async def test_every_call_gives_up_on_a_silent_broker_and_the_log_recovers(url, proxy, partition, name):
    log = await open_log(url, timeout=3)
    await log.append([records(partition, b"before")])
    for _ in range(2):  # An end that stands still is asked for in another way.
        await log.ends([partition])

    async def use(context):
        async with context:
            pass

    async with log.writer(name) as writer, log.reader({partition: 1}) as reader:
        proxy.silent = True
        calls = [
            open_log(url, timeout=3),
            create(log, "other"),
            log.find_topic(name),
            log.append([records(partition, b"lost")]),
            *(asyncio.wait_for(log.ends([partition]), 9) for _ in range(500)),
            log.committed(name, [partition]),
            log.trim({partition: 0}),
            reader.read(0),
            commit(writer, records(partition, b"lost")),
            use(log.writer(f"{name}-other")),
            use(log.join(name)),
        ]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [LogUnavailable] * len(calls)
        proxy.silent = False
        await log.append([records(partition, b"after")])
        assert await take(reader, 1) == [b"after"]
    await log.close()


async def test_a_writer_does_not_hammer_a_broker_that_is_down(log, proxy, partition, caplog):
    def goes_down(request):
        if kind_of(request) == PRODUCE:
            proxy.refusing = True
            asyncio.get_running_loop().call_later(1, setattr, proxy, "refusing", False)
        return proxy.refusing

    proxy.lose_request = goes_down
    await log.append([records(partition, b"once")])
    assert await read_values(log, partition) == [b"once"]
    assert 0 < caplog.text.count("Unable connect") < 10


async def test_nothing_listening_is_unavailable():
    with pytest.raises(LogUnavailable, match="nothing listens"):
        await open_log(f"kafka://{HOST}:{free_port()}", timeout=0.5)


UNTIDY_PROGRAM = """
import asyncio, contextlib, gc, sys
from rowtide.errors import LogError
from rowtide.log import open_log
from tests.log.contract import commit, create, records

async def main():
    asyncio.get_running_loop().slow_callback_duration = 600
    log = await open_log(sys.argv[1], timeout=30)
    first, second = (await create(log, "untidy", 2)).partitions
    [keyed] = (await create(log, "untidy-keyed", compacted=True)).partitions
    await log.append([records(first, b"its acknowledgement is lost")])
    for turns in range(0, 400, 10):
        append = asyncio.create_task(log.append([records(first, b"a"), records(second, b"b")]))
        for _ in range(turns):
            await asyncio.sleep(0)
        append.cancel()
        await asyncio.wait([append])
    async with log.writer("untidy") as older, log.writer("untidy"), log.join("untidy") as member:
        await member.subscribe([first.topic])
        for failing in (commit(older, records(first, b"fenced")), log.append([records(keyed, b"no key")])):
            with contextlib.suppress(LogError):
                await failing
    async with log.reader(await log.ends([first])) as reader:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reader.read(), 0.05)
    await log.close()
    print(len(asyncio.all_tasks()))

asyncio.run(main())
gc.collect()
"""


async def test_failures_print_nothing_and_leave_nothing_open(url, proxy, pytestconfig):
    proxy.lose_response = PRODUCE
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-X", "dev", "-c", UNTIDY_PROGRAM, url]
    program = await asyncio.create_subprocess_exec(
        *command, cwd=pytestconfig.rootpath, stdout=pipe, stderr=pipe
    )
    tasks_left, complaints = await program.communicate()
    assert (complaints.decode(), tasks_left) == ("", b"1\n")


async def assert_rides_through(log, topic, name, fault):
    """Readers, writers and members that began before the fault go on after it, and repeat nothing."""
    async with (
        log.reader(dict.fromkeys(topic.partitions, 0)) as reader,
        log.writer(name) as writer,
        log.join(name) as member,
    ):
        await member.subscribe([topic])
        await commit(writer, *(records(partition, b"before") for partition in topic.partitions))
        await log.append([records(topic.partitions[0], b"before")])
        assert set(await take(reader, topic.partition_count + 1)) == {b"before"}
        values = numbered(2 * topic.partition_count)
        writes = [records(*pair) for pair in zip(topic.partitions * 2, values, strict=True)]

        async def write():
            await log.append(writes[: topic.partition_count], atomic=False)
            await commit(writer, *writes[topic.partition_count :])

        _, _, read = await asyncio.gather(fault(), write(), take(reader, len(values)))
        assert sorted(read) == sorted(values)
        await member.rejoin()
        assert member.assigned == set(topic.partitions)
    stored = [value for partition in topic.partitions for value in await read_values(log, partition)]
    assert len(stored) == len(values) + topic.partition_count + 1


async def test_a_restart_is_ridden_through(broker, ports, name):
    async def restart():
        broker.stop()
        await asyncio.to_thread(broker.start)

    log = await open_log(f"kafka://{broker.address}", timeout=90)
    await assert_rides_through(log, await create(log, name, 2), name, restart)
    await log.close()


@pytest.fixture
def three_brokers(kafka_programs, tmp_path):
    brokers = quick_cluster(tmp_path, QUICK_FAILOVER)
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda broker: broker.start(), brokers))
        yield brokers
    finally:
        for broker in brokers:
            broker.kill()


async def test_the_death_of_one_broker_in_three_is_ridden_through(three_brokers, name):
    survivor, victim, _ = three_brokers
    admin = Admin(survivor.address)
    await eventually(lambda: len(admin.client.list_topics().brokers) == 3)
    log = await open_log(f"kafka://{victim.address},{survivor.address}", timeout=60)
    await log.delete_topics([await create(log, name, 6)])
    topic = await create(log, name, 6)
    assert admin.topic_config(name)["min.insync.replicas"] == "2"
    placed = admin.client.list_topics().topics[name].partitions.values()
    assert {len(partition.replicas) for partition in placed} == {3}
    assert victim.settings["node.id"] in {partition.leader for partition in placed}

    async def kill():
        victim.kill()

    await assert_rides_through(log, topic, name, kill)
    await eventually(lambda: len(admin.client.list_topics().brokers) == 2)
    await create(log, "made-in-the-outage")
    assert admin.topic_config("made-in-the-outage")["min.insync.replicas"] == "2"
    assert len(admin.client.list_topics().topics["made-in-the-outage"].partitions[0].replicas) == 3
    await log.close()


async def test_a_commit_that_the_coordinator_fails_on_is_sent_again(log, partition, name, monkeypatch):
    send, failures = AIOKafkaClient.send, [SimpleNamespace(error_code=-1)]

    async def failing_once(client, node, request, **options):
        if isinstance(request, EndTxnRequest) and failures:
            return failures.pop()
        return await send(client, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", failing_once)
    async with log.writer(name) as writer:
        await commit(writer, records(partition, b"kept"))
    assert (await read_values(log, partition), failures) == ([b"kept"], [])
