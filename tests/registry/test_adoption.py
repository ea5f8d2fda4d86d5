"""Tables on topics that others own. Another Rowtide's server stands for an outside registry."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions, NewTopic

import rowtide
from rowtide.engine import Engine
from rowtide.log import Partition, TopicSpec
from rowtide.settings import Settings
from rowtide_schemas.schema import normalize_schema
from tests.engine.helpers import append, at, framed, records_in, take, with_empty_cache, work
from tests.registry.helpers import MILLIS, code, optional, record, rows, schema
from tests.support import eventually

ORDER = record("shop.Order", id="long", item="string", placed=MILLIS)
NOTED = record("shop.Order", id="long", note=optional("string"), item="string", placed=MILLIS)
ADOPT = "CREATE TABLE orders (PRIMARY KEY (id)) WITH (topic = 'shop.orders')"
ADOPT_OUTSIDE = ADOPT.replace("')", "', registry = 'env:SHOP_REGISTRY')")
ITEMS = "SELECT id, item FROM orders"


def order(schema_id, number, item, avro=ORDER, **others):
    return framed(schema_id, avro, {"id": number, "item": item, "placed": at(number), **others})


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
async def ours(url):
    async with rowtide.aio.connect(url) as connection:
        yield connection


@pytest.fixture
async def topic(engine):
    [created] = await engine.log.create_topics([TopicSpec("shop.orders", 3)])
    return created


@pytest.fixture
async def order_id(engine):
    return await register(engine, ORDER)


@pytest.fixture
def outside(server, registry, monkeypatch):
    """Registers a schema in the outside registry."""
    monkeypatch.setenv("SHOP_REGISTRY", server.url.replace("://", f"://admin:{server.token}@") + "/registry")
    return lambda avro, subject="shop.orders-value": registry.register_schema(subject, schema(avro))


async def register(engine, avro, subject="shop.orders-value"):
    return (await engine.catalog.subjects.register(subject, normalize_schema(json.dumps(avro)))).schema_id


async def test_a_topic_is_read_whole_and_left_as_it_was(ours, engine, topic, url):
    await append(engine, topic, 2, [order(1, 1, "older than its schema"), order(1, 2, "pen")])
    assert await register(engine, ORDER) == 1
    await ours.execute(ADOPT.replace("')", "', history_retention = '1 millisecond')"))
    await append(engine, topic, 0, [order(1, 2, "ink"), b"junk"])
    await asyncio.sleep(0.005)
    await work(engine)
    expected = [(1, "older than its schema"), (2, "ink")]
    assert rows(await with_empty_cache(url, lambda db: db.latest(ITEMS))) == expected

    for write in (
        ours.publish("orders", [{"id": 3, "item": "x", "placed": at(0)}]),
        ours.execute("INSERT INTO orders VALUES (3, 'x', now())"),
        ours.execute("DELETE FROM orders"),
        ours.retry_suspense("orders"),
    ):
        with pytest.raises(rowtide.QueryError, match="only reads"):
            await write

    [shown] = await ours.execute("SHOW CREATE TABLE orders")
    await ours.execute("DROP TABLE orders")
    assert len(await records_in(engine, topic)) == 4
    await ours.execute(shown["sql"])
    assert list(await ours.execute("SHOW CREATE TABLE orders")) == [shown]
    assert rows(await ours.latest(ITEMS)) == expected


async def test_what_cannot_be_adopted_is_refused(ours, engine, topic, order_id):
    await ours.execute("CREATE TABLE jobs (id BIGINT PRIMARY KEY)")
    for definition, words in [
        ("WITH (topic = 'absent')", "no topic absent"),
        ("WITH (topic = '_rowtide.catalog')", "Rowtide's or Kafka's own"),
        ("WITH (topic = 'main.jobs')", "belongs to the table main.jobs"),
        ("WITH (topic = 'main.jobs-latest')", "belongs to the table main.jobs"),
        ("WITH (topic = 'shop.orders', subject = 'other')", "no subject other"),
        ("WITH (topic = 'shop.orders', partitions = 4)", "has 3 partitions"),
        ("WITH (topic = 'shop.orders', registry = 'http://ana:secret@127.0.0.1')", "env: or file:"),
        (
            "WITH (topic = 'shop.orders', registry = 'env:ROWTIDE_TEST_UNSET')",
            "registry takes a setting from",
        ),
        ("(item INT) WITH (topic = 'shop.orders')", "item was written as VARCHAR"),
        ("(id BIGINT) WITH (subject = 'shop.orders-value')", "Give topic too"),
    ]:
        with pytest.raises(rowtide.Error, match=words) as raised:
            await ours.execute(f"CREATE TABLE t {definition}")
        assert "ana:" not in str(raised.value)

    racing = (ours.execute(ADOPT.replace("TABLE orders", f"TABLE t{number}")) for number in range(4))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert ["belongs to the table" in str(outcome) for outcome in outcomes].count(True) == 3


async def test_an_added_column_shows_what_old_records_hold(ours, engine, topic, order_id):
    await ours.execute(ADOPT)
    await append(
        engine,
        topic,
        0,
        [order(order_id, 1, "pen"), order(await register(engine, NOTED), 2, "ink", NOTED, note="blue")],
    )
    assert rows(await ours.latest(ITEMS)) == [(1, "pen"), (2, "ink")]
    await ours.execute("ALTER TABLE orders ADD COLUMN note TEXT DEFAULT 'none'")
    for ask in (ours.latest, ours.history):
        assert rows(await ask("SELECT id, note FROM orders")) == [(1, "none"), (2, "blue")]
    for change in ("ADD CHECK (id > 1)", "DROP COLUMN item", "SET (topic = 'other')"):
        with pytest.raises(rowtide.SchemaError, match=r"adopt the topic again|cannot change"):
            await ours.execute(f"ALTER TABLE orders {change}")


async def test_what_the_topics_retention_removes_is_never_missed_in_silence(
    ours, engine, topic, order_id, url
):
    async def write_and_lose(*values):
        await append(engine, topic, 0, list(values))
        await engine.log.trim(await engine.log.ends([Partition(topic, 0)]))

    await write_and_lose(order(order_id, 1, "before the table"))
    await append(engine, topic, 0, [order(order_id, 2, "folded")])
    await ours.execute(ADOPT)
    await work(engine)
    await engine.log.trim(await engine.log.ends(topic.partitions))
    latest, history = await ours.latest(ITEMS), await ours.history(ITEMS)
    assert (rows(latest), latest.warnings) == ([(2, "folded")], [])
    assert (rows(history), "removed its oldest" in history.warnings[0]) == ([], True)

    await write_and_lose(order(order_id, 3, "never read"))
    await append(engine, topic, 0, [order(order_id, 4, "kept")])
    await work(engine)
    for latest in (await ours.latest(ITEMS), await with_empty_cache(url, lambda db: db.latest(ITEMS))):
        assert rows(latest) == [(2, "folded"), (4, "kept")]
        assert "may be missing" in latest.warnings[0]


async def test_an_outside_registrys_ids_are_its_own(ours, engine, topic, outside, server, url):
    outside("int", "unrelated")
    first = outside(ORDER)
    for size in range(1, first + 3):
        await register(engine, {"type": "fixed", "name": "F", "size": size}, f"unrelated{size}")
    await ours.execute(ADOPT_OUTSIDE)
    await append(
        engine,
        topic,
        0,
        [order(first, 1, "pen"), order(first, 2, "ink"), order(first + 1, 3, "guessed", NOTED)],
    )
    assert rows(await ours.latest(ITEMS)) == [(1, "pen"), (2, "ink")]

    async with ours.continuous(ITEMS) as following:
        noted, key = outside(NOTED), outside("long", "shop.orders-key")
        assert noted == first + 1
        await append(
            engine, topic, 0, [order(noted, 4, "nib", NOTED), None], keys=[None, framed(key, '"long"', 1)]
        )
        assert [(change.op, change.row["id"]) for change in await take(following, 2)] == [
            ("upsert", 4),
            ("delete", 1),
        ]

    server.stop()
    await work(engine)
    assert rows(await with_empty_cache(url, lambda db: db.latest(ITEMS))) == [(2, "ink"), (4, "nib")]
    assert rows(await ours.latest("SELECT item FROM orders WHERE id = 4")) == [("nib",)]
    assert rows(await ours.latest("SELECT reason FROM suspense(orders)")) == [
        (f"no schema has the id {noted}",)
    ]
    catalog = await records_in(engine, await engine.log.find_topic("_rowtide.catalog"))
    assert not any(server.token.encode() in value for _, _, value in catalog)


async def test_an_outage_of_the_registry_suspends_nothing(ours, engine, topic, outside, server, tmp_path):
    first, address = outside(ORDER), tmp_path / "address"
    working = server.url.replace("://", f"://admin:{server.token}@") + "/registry"
    address.write_text(working + "\n")
    await ours.execute(ADOPT_OUTSIDE.replace("env:SHOP_REGISTRY", f"file:{address}"))
    await append(engine, topic, 1, [order(first, 1, "pen")])

    async def fails():
        for sql in (ITEMS, "FROM suspense(orders)"):
            with pytest.raises(rowtide.ServerUnavailable) as raised:
                await ours.latest(sql)
            assert server.token not in str(raised.value)

    for broken in (f"{server.url}/registry", f"{working}/elsewhere"):
        address.write_text(broken)
        await fails()
    address.write_text(working)
    assert rows(await ours.latest(ITEMS)) == [(1, "pen")]
    assert len(await ours.latest("FROM suspense(orders)")) == 0

    await append(engine, topic, 1, [order(outside(NOTED), 2, "ink", NOTED)])
    server.stop()
    await fails()


def test_only_an_admin_adopts_and_the_subject_then_stays(server, db, registry):
    server.call(server.host.engine.log.create_topics([TopicSpec("shop.orders", 1)]))
    registry.register_schema("shop.orders-value", schema(ORDER))
    token = server.token_for("ana")
    db.execute("GRANT CREATE ON DATABASE main TO ana")
    with rowtide.connect(server.url, token=token) as ana:
        with pytest.raises(rowtide.Forbidden, match="adopt a topic"):
            ana.execute(ADOPT)
        ana.execute("CREATE TABLE mine (id BIGINT)")
        with pytest.raises(rowtide.Forbidden, match="registry"):
            ana.execute("ALTER TABLE mine SET (registry = 'env:SHOP_REGISTRY')")
    db.execute(ADOPT)
    assert code(registry.delete_subject, "shop.orders-value") == 42206
    db.execute("DROP TABLE orders")
    assert registry.delete_subject("shop.orders-value") == [1]


async def test_a_compacted_kafka_topic_with_its_producers_times(
    kafka_url, kafka_broker, kafka_admin, outside
):
    created = kafka_admin.client.create_topics(
        [NewTopic("shop.orders", 5, config={"cleanup.policy": "compact"})]
    )
    created["shop.orders"].result(30)
    first, producer = outside(ORDER), Producer({"bootstrap.servers": kafka_broker})
    for number, item, year in [(1, "pen", 2003), (2, "ink", 2001), (1, "nib", 2002)]:
        sent = int(datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1000)
        producer.produce("shop.orders", order(first, number, item), str(number), timestamp=sent)
    assert producer.flush(30) == 0

    async with rowtide.aio.connect(kafka_url) as db:
        await db.execute(ADOPT_OUTSIDE)
        assert rows(await db.latest(ITEMS)) == [(1, "nib"), (2, "ink")]
        history = await db.history(
            "SELECT item, year(_ts) FROM orders", since=datetime(2001, 6, 1, tzinfo=UTC)
        )
        assert rows(history) == [("nib", 2002), ("pen", 2003)]
        assert "is compacted" in history.warnings[0]
        engine = await Engine.open(Settings.load(url=kafka_url))
        await work(engine)
        await engine.close()
        assert rows(await with_empty_cache(kafka_url, lambda db: db.latest(ITEMS))) == [
            (1, "nib"),
            (2, "ink"),
        ]

        kafka_admin.client.create_partitions([NewPartitions("shop.orders", 6)])["shop.orders"].result(30)
        await eventually(
            lambda: len(kafka_admin.client.list_topics("shop.orders").topics["shop.orders"].partitions) == 6
        )
        with pytest.raises(rowtide.QueryError, match="gained partitions"):
            await db.latest(ITEMS)
        async with rowtide.aio.connect(kafka_url) as other:
            with pytest.raises(rowtide.QueryError, match="gained partitions"):
                async with other.continuous("FROM orders", since="2000-01-01") as changes:
                    await take(changes, 1)
        await db.execute("DROP TABLE orders")
    assert "shop.orders" in kafka_admin.topics()
