"""Each value arrives in each database exactly, or its row is refused."""

import json
import math
import sqlite3
import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from rowtide.connectors import Changes, Column, ConnectorError, Shape, with_native_type
from tests.connectors.databases import faults, on, on_each, sink, started
from tests.connectors.helpers import catch_up, rows
from tests.connectors.mysql import MYSQLD
from tests.connectors.scripted import Script

AWKWARD = 'it\'s "a", {b}; \\N %s\r\n\\.\n\té😀 '
WIDE = Decimal("-9999999999999999999999999999.9999999999")
VALUES = {
    "BOOLEAN": [True, False],
    "TINYINT": [-128],
    "UTINYINT": [255],
    "USMALLINT": [65535],
    "UINTEGER": [2**32 - 1],
    "BIGINT": [-(2**63), 2**63 - 1],
    "FLOAT": [0.1, 3.4028234e38, 1e-45, 16777215.0],
    "DOUBLE": [0.1 + 0.2, 1.7976931348623157e308, 5e-324, -0.0],
    "DECIMAL(15,2)": [Decimal("9999999999999.99"), Decimal("7.00")],
    "DECIMAL(38,10)": [WIDE, Decimal("1E-10")],
    "DECIMAL(38,38)": [Decimal("1E-38")],
    "TEXT": [AWKWARD, "", "007", "NULL", "x" * 70_000],
    "ENUM('a', 'B')": ["B"],
    "UUID": [UUID(int=2**127 + 5)],
    "BLOB": [bytes(range(256)), b""],
    "DATE": [date.min, date.max],
    "TIME": [clock.max, clock.min],
    "TIMESTAMP": [datetime(1, 1, 1), datetime.combine(date.max, clock.max), datetime(2030, 3, 10, 2, 30)],
    "TIMESTAMPTZ": [
        datetime(1967, 1, 1, microsecond=1, tzinfo=UTC),
        datetime(2243, 1, 1, tzinfo=UTC),
        *(datetime(2030, 11, 3, hour, 30, tzinfo=UTC) for hour in (8, 9)),
    ],
    "TEXT[]": [[AWKWARD, None, "NULL", ""], []],
    "BLOB[]": [[b"\\\x00", None]],
    "TIMESTAMPTZ[]": [[datetime(1967, 1, 1, tzinfo=UTC)]],
    "DOUBLE[][]": [[[1e300, math.nan, -math.inf], None, []]],
    "MAP(TEXT, DECIMAL(38,10))": [{"zz": WIDE, AWKWARD: None, "a": Decimal(1)}, {}],
    "STRUCT(b BLOB, t TIME, f FLOAT, u BOOLEAN)": [
        {"b": b"\xff", "t": clock.max, "f": 0.1, "u": True},
        {"b": None},
    ],
}


@pytest.fixture
def far_from_utc(monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        yield
    time.tzset()


@on_each
async def test_every_type_arrives_exactly(db, engine, database, far_from_utc):
    names = {sql_type: f"c{number}" for number, sql_type in enumerate(VALUES)}
    await db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'{b} {a}' for a, b in names.items())}) WITH (partitions = 1)"
    )
    given = [{"id": n} | {names[a]: b[n] for a, b in VALUES.items() if n < len(b)} for n in range(6)]
    await db.publish("t", given)
    await db.execute(f"CREATE SINK k WITH ({database.options}) AS FROM t")
    await catch_up(engine)
    assert await rows(db, "SELECT reason FROM suspense(t)") == []
    assert await faults(db) == {"copied": 6}

    def held(sql_type, expression="{}"):
        found = database.run(f"SELECT id, {expression.format(names[sql_type])} FROM t")
        return [value for _, value in found][: len(VALUES[sql_type])]

    for sql_type in ("BIGINT", "DOUBLE", "TEXT", "BLOB"):
        assert held(sql_type) == VALUES[sql_type]
    for sql_type in ("DECIMAL(15,2)", "DECIMAL(38,10)", "DECIMAL(38,38)"):
        assert [Decimal(str(each)) for each in held(sql_type)] == VALUES[sql_type]
    instants = [datetime.fromisoformat(str(each)) for each in held("TIMESTAMPTZ")]
    assert [each.replace(tzinfo=each.tzinfo or UTC) for each in instants] == VALUES["TIMESTAMPTZ"]
    assert [datetime.fromisoformat(str(each)) for each in held("TIMESTAMP")] == VALUES["TIMESTAMP"]
    [mapped, _] = held("MAP(TEXT, DECIMAL(38,10))", "{}::text" if database.kind == "postgres" else "{}")
    assert json.loads(mapped) == {"zz": str(WIDE), AWKWARD: None, "a": "1.0000000000"}


@on_each
async def test_a_value_that_a_database_lacks_is_refused_and_never_changed(db, engine, database):
    await db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, x DOUBLE, s TEXT) WITH (partitions = 1)")
    long = "".join(f"{UUID(int=hash((n, n)) ** 2)}" for n in range(400))
    given = {"nan": math.nan, "inf": -math.inf, "a": 1, "A": 2, "a ": 3, "á": 4, "k" * 768: 5, long: 6}
    await db.publish("t", [{"id": key, "x": x} for key, x in given.items()] + [{"id": "nul", "s": "a\0b"}])
    await db.execute(f"CREATE SINK k WITH ({database.options}) AS FROM t")
    await catch_up(engine)
    refused = {"postgres": {"nul", long}, "mysql": {"nan", "inf", long}, "sqlite": set()}[database.kind]
    assert {key.decode() for (key,) in await rows(db, "SELECT key FROM suspense(t)")} == refused
    assert {key for (key,) in database.run("SELECT id FROM t")} == {*given, "nul"} - refused
    await db.execute("DELETE FROM t WHERE id IN ('A', ?)", [long])
    await catch_up(engine)
    assert len(await db.latest("FROM suspense(t)")) == len(refused)
    left = len(refused - {long})
    assert await faults(db) == {"copied": 7 - left} | ({"suspended": left} if left else {})


async def with_natives(db, systems, database, natives, *given):
    """`natives` has each column's own type, and the one that it had at its source."""
    columns = [with_native_type(Column.from_sql(a, b), database.kind, c) for a, (b, c) in natives.items()]
    systems["script"] = Script([Shape("t", [Column.from_sql("id", "INT"), *columns], ["id"])])
    await db.execute("CREATE SOURCE s WITH (connector = 'scripted', system = 'script'); ALTER SOURCE s PAUSE")
    await db.publish("t", [{"id": number, **row} for number, row in enumerate(given)])
    await db.execute(f"CREATE SINK k WITH ({database.options}) AS FROM t")


@on("postgres")
async def test_postgres_has_its_own_types_again(db, engine, systems, database):
    database.run("""CREATE TYPE "Mood %" AS ENUM ('ok'); CREATE DOMAIN code AS varchar(3)""")
    texts = {
        "numeric": "NaN",
        "numeric(50,2)": f"{10**45}.25",
        "timestamp(3) with time zone": "infinity",
        "interval day to second(2)": "-1 days +02:00:00",
        "character(3)": "a  ",
        "character varying(2)[]": "[0:1]={a,NULL}",
        "bit(3)": "101",
        "inet": "10.0.0.1",
        "json": '{"b":  1, "b": 2}',
        '"Mood %"': "ok",
        "code": "abc",
    }
    lacking = ["public.gone", "int; DROP TABLE x", "int DEFAULT 1", "int primary key", "int --", "serial"]
    natives = {f"c{n}": ("TEXT", native) for n, native in enumerate([*texts, *lacking])}
    natives |= {"at": ("TIMESTAMP", "timestamp(0) without time zone"), "v": ("TEXT", "character varying(2)")}
    whole = dict(zip(natives, texts.values(), strict=False))
    await with_natives(db, systems, database, natives, whole, {"at": "2030-01-01 00:00:00.5"}, {"v": "a   "})
    await catch_up(engine)
    described = "SELECT attnum + 100, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attnum > 1"
    types = [each for _, each in database.run(f"{described} AND attrelid = 't'::regclass")]
    assert types[:-2] == [*texts, *["text"] * len(lacking)]
    assert await faults(db) == {"copied": 1, "suspended": 2}


@on("mysql")
@pytest.mark.skipif(bool(MYSQLD), reason="MySQL has other types")
async def test_mariadb_has_its_own_types_again(db, engine, systems, database):
    latin = " character set latin1 collate latin1_swedish_ci"
    kept = {
        "decimal(65,30)": ("TEXT", f"{10**34}.{10**29}"),
        "date": ("TEXT", "0000-00-00"),
        "time(2)": ("TEXT", "-838:59:59.00"),
        "enum('it''s','50%','a\\\\b')": ("TEXT", "a\\b"),
        "set('a','b')": ("TEXT", "a,b"),
        f"varchar(2){latin}": ("TEXT", "é"),
        "bit(64)": ("DECIMAL(20,0)", 2**64 - 1),
        "bit(1)": ("BOOLEAN", True),
        "int(5) unsigned zerofill": ("UINTEGER", 7),
        "year(4)": ("SMALLINT", 2030),
        "binary(2)": ("BLOB", b"a\0"),
        "timestamp": ("TIMESTAMPTZ", "2030-01-01 01:00+01:00"),
        "uuid": ("UUID", "123e4567-e89b-12d3-a456-426614174000"),
    }
    lacking = ["vector(3)", "int; DROP TABLE x", "int, y int", "enum('\\'), y int -- ')", "serial"]
    natives = {f"c{n}": (own, native) for n, (native, (own, _)) in enumerate(kept.items())}
    whole = dict(zip(natives, (value for _, value in kept.values()), strict=True))
    natives |= {f"x{n}": ("TEXT", native) for n, native in enumerate(lacking)}
    await with_natives(db, systems, database, natives, whole, {"c5": "😀"}, {"c5": "a   "}, {"c3": "no"})
    await catch_up(engine)
    types = {name: native for name, native, *_ in database.run("SHOW COLUMNS FROM t")}
    assert [types[name] for name in natives] == [each.removesuffix(latin) for each in kept] + ["longtext"] * 5
    assert await faults(db) == {"copied": 1, "suspended": 3}
    assert database.run("SELECT c2 FROM t") == [(-timedelta(hours=838, minutes=59, seconds=59),)]


ROUNDING = {
    "postgres": {
        "money": ("TEXT", "$1,000.23", "1.234"),
        "numeric(50,2)": ("TEXT", "1.23", "1.234"),
        "numeric(40,1)": ("TEXT", "0.1", "1e-2"),
        "numeric(5,2)[]": ("TEXT", "{1.23}", "{1.23,1.234}"),
        "interval(0)": ("TEXT", "00:00:01", "00:00:01.5"),
        "time(1) with time zone": ("TEXT", "00:00:01.5+01", "00:00:01.55+01"),
    },
    "mysql": {
        "double(10,2)": ("DOUBLE", 1.25, 1.255),
        "float(7,2)": ("FLOAT", 1000.1, 0.001),
        "time": ("TEXT", "100:00:01", "100:00:01.5"),
        "datetime(1)": ("TEXT", "2030-01-01 00:00:00.5", "2030-01-01 00:00:00.55"),
    },
}


@on("postgres", "mysql")
async def test_a_value_that_its_sources_type_would_round_is_refused(db, engine, systems, database):
    cases = {f"c{number}": each for number, each in enumerate(ROUNDING[database.kind].items())}
    natives = {name: (own, native) for name, (native, (own, _, _)) in cases.items()}
    kept = {name: value for name, (_, (_, value, _)) in cases.items()}
    rounded = [{name: value} for name, (_, (_, _, value)) in cases.items()]
    await with_natives(db, systems, database, natives, kept, *rounded)
    await catch_up(engine)
    assert await faults(db) == {"copied": 1, "suspended": len(rounded)}


@on("postgres")
async def test_a_numeric_that_rounds_to_hundreds_is_not_given_others(db, engine, systems, database):
    if database.run("SHOW server_version_num") < [("150000",)]:
        pytest.skip("A negative scale came with PostgreSQL 15")
    natives = {"n": ("TEXT", "numeric(5,-2)")}
    await with_natives(
        db, systems, database, natives, {"n": "1200"}, {"n": "0"}, {"n": "150"}, {"n": "100.5"}
    )
    await catch_up(engine)
    assert await faults(db) == {"copied": 2, "suspended": 2}
    database.run("CREATE TABLE item (id INT PRIMARY KEY, n numeric(5,-2))")
    with pytest.raises(ConnectorError, match="would not keep every INTEGER"):
        await db.execute("CREATE TABLE item (id INT PRIMARY KEY, n INT);" + sink(database, name="other"))


@on("sqlite")
async def test_sqlite_has_its_own_types_again(db, engine, systems, database):
    natives = {"a": "VARCHAR(10)", "b": "", "c": "INT UNIQUE", "d": "INT); DROP TABLE x; --"}
    await with_natives(db, systems, database, {a: ("TEXT", b) for a, b in natives.items()}, {"b": "007"})
    await catch_up(engine)
    types = database.run("SELECT name, type FROM pragma_table_info('t') WHERE NOT pk")
    assert types == [("a", "VARCHAR(10)"), ("b", ""), ("c", "TEXT"), ("d", "TEXT")]
    assert await faults(db) == {"copied": 1}


@pytest.mark.parametrize(
    ("database", "natives", "values", "last"),
    [
        ("postgres", ["varchar(1)", "varchar(3)", "varchar(2)"], ["a", "abc", "ab"], "character varying"),
        ("postgres", ["json", "jsonb", "inet"], ["1", "[]", "10.0.0.1"], "text"),
        ("mysql", ["enum('a')", "enum('a','b')", "int"], ["a", "b", "7"], "longtext"),
        ("mysql", ["varchar(1) character set latin1", "varchar(1)"], ["é", "😀"], "varchar"),
    ],
    indirect=["database"],
)
async def test_a_sources_new_type_is_followed_and_old_values_stay(
    engine, db, database, natives, values, last
):
    await db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY); CREATE SINK k WITH ({database.options}) AS FROM t"
    )
    for number, (native, value) in enumerate(zip(natives, values, strict=True)):
        column = with_native_type(Column.from_sql("c", "TEXT"), database.kind, native)
        shape = Shape("t", [Column.from_sql("id", "INTEGER", nullable=False), column], ["id"])
        async with started(engine) as sink:
            await sink.call(sink.plugin.open, shape, None)
            await sink.call(sink.plugin.write, Changes("t", pa.record_batch({"id": [number], "c": [value]})))
            await sink.call(sink.plugin.commit, "")
    assert [str(each) for _, each in database.run("SELECT id, c FROM t")] == values
    own = "current_schema" if database.kind == "postgres" else "database()"
    described = (
        f"SELECT data_type FROM information_schema.columns WHERE table_schema = {own} AND column_name = 'c'"
    )
    assert database.run(described) == [(last,)]


async def test_a_sqlite_column_of_mixed_values_has_them_again(db, engine, database, tmp_path):
    values = [1, 1.5, "1", "'1'", b"1", None]
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v)")
        shop.executemany("INSERT INTO t VALUES (?, ?)", enumerate(values))
    await db.execute(f"CREATE SOURCE s WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/shop.db')")
    await db.execute(f"CREATE SINK k WITH ({database.options}) AS FROM t")
    await catch_up(engine)
    assert database.run("SELECT * FROM t") == list(enumerate(values))
    assert await faults(db) == {"copied": 6}
