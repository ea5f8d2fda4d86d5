import json
from decimal import Decimal

import pytest
from confluent_kafka import Consumer, TopicPartition, murmur2
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

import rowtide
from rowtide.log import TopicSpec
from tests.connectors.helpers import catch_up, in_state, rows, working
from tests.connectors.systems.debezium import messages
from tests.registry.helpers import client_of
from tests.serving import Served

ITEMS = "CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT) WITH (partitions = 1)"
UUID = "0f0e0d0c-0b0a-4908-8706-050403020100"
TYPES = {
    "id INT PRIMARY KEY": ("1", 1),
    "yes BOOLEAN": ("true", True),
    "small TINYINT": ("-3", -3),
    "big UINTEGER": ("4000000000", 4_000_000_000),
    "single FLOAT": ("0.1", 0.1),
    "odd DOUBLE": ("'-inf'", "-Infinity"),
    "price DECIMAL(10,2)": ("-1.50", "-1.50"),
    "mood ENUM('up', 'down')": ("'down'", "down"),
    "u UUID": (f"'{UUID}'", UUID),
    "raw BLOB": ("'\\xFF\\x00'", "/wA="),
    "born DATE": ("'1969-12-31'", -1),
    "alarm TIME": ("'00:00:01.5'", 1_500_000),
    "wall TIMESTAMP": ("'2018-06-20 15:13:16.945104'", 1_529_507_596_945_104),
    "instant TIMESTAMPTZ": ("'0001-06-20 15:13:16.945104+02'", "0001-06-20T13:13:16.945104Z"),
    "days MAP(TEXT, DATE[])": ("MAP {'é': ['1970-01-03', NULL]}", {"é": [2, None]}),
    "place STRUCT(x SMALLINT, t TIME)": ("{x: 1, t: '00:00:02'}", {"x": 1, "t": 2_000_000}),
}
TYPED = (
    f"CREATE TABLE typed ({', '.join(TYPES)}); INSERT INTO typed (id) VALUES (2);"
    f"INSERT INTO typed VALUES ({', '.join(literal for literal, _ in TYPES.values())})"
)
SPELT = {column.split()[0]: value for column, (_, value) in TYPES.items()}
EMPTY = dict.fromkeys(SPELT) | {"id": 2}


def sink(select, options="", topic="out", name="k"):
    return f"CREATE SINK {name} WITH (connector = 'debezium', topic = '{topic}'{options}) AS {select}"


def told(found):
    return [(key, value and (value["op"], value["before"], value["after"])) for key, value in found]


async def test_a_snapshot_is_followed_by_each_change(db, engine):
    await db.execute(f"{ITEMS}; INSERT INTO item VALUES (1, 'a'); {sink('FROM item', ', partitions = 1')}")
    await catch_up(engine)
    await db.execute("INSERT INTO item VALUES (2, 'a'), (2, 'b'); DELETE FROM item WHERE id = 1")
    await catch_up(engine)
    one, two, found = {"id": 1}, {"id": 2}, await messages(engine)
    assert told(found) == [
        (one, ("r", None, one | {"name": "a"})),
        (two, ("c", None, two | {"name": "a"})),
        (two, ("u", two | {"name": "a"}, two | {"name": "b"})),
        (one, ("d", one | {"name": "a"}, None)),
        (one, None),
    ]
    [(micros,)] = await rows(db, "SELECT epoch_us(_ts) FROM item")
    source, written = found[2][1]["source"], found[2][1]["ts_ms"]
    assert [source[name] for name in ("name", "db", "table", "snapshot")] == ["k", "main", "item", "false"]
    assert (source["ts_us"], source["ts_ms"]) == (micros, micros // 1000)
    assert abs(written - source["ts_ms"]) < 60_000


async def test_types_are_spelt_as_debezium_spells_them(db, engine):
    described = sink("SELECT id, price, price * 2 FROM typed WHERE id = 1", ", schemas = true", "full", "f")
    await db.execute(f"{TYPED}; {sink('FROM typed', ', partitions = 1')}; {described}")
    await catch_up(engine)
    assert [value["after"] for _, value in await messages(engine)] == [SPELT, EMPTY]
    [(key, value)] = await messages(engine, "full")
    fields = [{"type": "int32", "optional": False, "field": "id"}]
    schema = {"type": "struct", "fields": fields, "optional": False, "name": "full.Key"}
    assert key == {"schema": schema, "payload": {"id": 1}}
    assert value["payload"]["after"] == {"id": 1, "price": "/2o=", "price_2": "/tQ="}
    assert value["schema"]["fields"][1]["fields"][1]["parameters"]["scale"] == "2"


async def test_a_table_with_no_key_gives_creations_in_order(db, engine):
    await db.execute(f"CREATE TABLE t (n INT); {sink('FROM t')}; INSERT INTO t FROM range(12_000)")
    await catch_up(engine)
    assert told(await messages(engine)) == [(None, ("c", None, {"n": each})) for each in range(12_000)]


async def test_a_row_that_is_too_large_goes_to_suspense(db, engine):
    select = "SELECT id, repeat(name, 1_000_000) AS name FROM item"
    await db.execute(f"{ITEMS}; {sink(select)}; INSERT INTO item VALUES (1, 'large'), (2, ''), (3, '\"\"\"')")
    await catch_up(engine)
    assert [key for key, _ in await messages(engine)] == [{"id": 2}]
    assert len(await db.latest("FROM suspense(item)")) == 2


async def test_it_keeps_out_of_topics_that_are_not_free(db, engine):
    await db.execute(f"{ITEMS}; CREATE TABLE t (n INT)")
    for topic in (
        "main.item",
        "main.item-latest",
        "main.t-suspense",
        "_rowtide.catalog",
        "__consumer_offsets",
    ):
        with pytest.raises(rowtide.ConnectorError, match=r"belongs to the table|internal"):
            await db.execute(sink("FROM item", ", format = 'avro'", topic))
    await engine.log.create_topics([TopicSpec("out", 1, compacted=True)])
    with pytest.raises(rowtide.ConnectorError, match="must select a key"):
        await db.execute(sink("FROM t"))
    await engine.catalog.refresh()
    assert (len(await db.execute("SHOW SINKS")), engine.catalog.subjects.all()) == (0, [])


async def test_it_stops_when_a_table_adopts_its_topic(db, engine):
    await db.execute(f"{ITEMS}; " + sink("FROM item", ", format = 'avro'"))
    async with working(engine):
        await in_state(db, "k", "running")
        await db.execute("CREATE TABLE back WITH (topic = 'out'); INSERT INTO item VALUES (1, 'a')")
        assert "belongs to the table" in (await in_state(db, "k", "failed"))["error"]
    assert not await messages(engine)


@pytest.mark.parametrize("url", ["kafka"], indirect=True)
async def test_confluents_consumer_reads_its_avro(db, engine, url, kafka_broker):
    topic, avro = "shop-1.typed", ", format = 'avro'"
    await db.execute(f"{TYPED}; {sink('FROM typed', avro, topic)}")
    await catch_up(engine)
    await db.execute("ALTER TABLE typed ADD COLUMN note TEXT; DELETE FROM typed WHERE id = 1")
    await db.execute("INSERT INTO typed (id, note) SELECT range, 'new' FROM range(2, 20)")
    await catch_up(engine)
    consumer = Consumer({"bootstrap.servers": kafka_broker, "group.id": "g", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, number, 0) for number in range(4)])
    records, ended = [], set()
    while len(ended) < 4:
        found = consumer.poll(30)
        ended.add(found.partition()) if found.error() else records.append(found)
    consumer.close()
    assert [each.partition() for each in records] == [murmur2(each.key(), 4) for each in records]
    with Served(url) as server:
        registry = client_of(server)
        read = AvroDeserializer(registry)
        key, value = (SerializationContext(topic, part) for part in (MessageField.KEY, MessageField.VALUE))
        changes = told((read(each.key(), key)["id"], read(each.value(), value)) for each in records)
        assert [registry.get_versions(f"{topic}-{part}") for part in ("key", "value")] == [[1], [1, 2]]
        schema = json.loads(registry.get_latest_version(f"{topic}-value").schema.schema_str)
    row = SPELT | {
        "single": pytest.approx(0.1),
        "odd": float("-inf"),
        "price": Decimal("-1.50"),
        "raw": b"\xff\0",
    }
    assert len(changes) == 22
    assert sorted((each for each in changes if each[0] < 4), key=lambda each: each[0]) == [
        (1, ("r", None, row)),
        (1, ("d", row | {"note": None}, None)),
        (1, None),
        (2, ("r", None, EMPTY)),
        (2, ("u", EMPTY | {"note": None}, EMPTY | {"note": "new"})),
        (3, ("c", None, EMPTY | {"id": 3, "note": "new"})),
    ]
    fields = {each["name"]: each["type"] for each in schema["fields"][0]["type"][1]["fields"]}
    assert (schema["name"], schema["namespace"]) == ("Envelope", "shop_1.typed")
    assert fields["wall"][1]["connect.name"] == "io.debezium.time.MicroTimestamp"
