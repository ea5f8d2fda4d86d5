"""Each of PostgreSQL's common types arrives exactly, by snapshot and by stream, under unhelpful settings."""

import subprocess
import time
from datetime import UTC, date, datetime
from datetime import time as clock
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from tests.connectors.helpers import catch_up, rows
from tests.engine.helpers import tuples
from tests.support import require

DIGITS = "1234567890123456789012345678.0123456789"
ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TYPED = {
    "boolean": {"t": True, "f": False},
    "smallint": {"-32768": -32768},
    "integer": {"2147483647": 2**31 - 1},
    "bigint": {"-9223372036854775808": -(2**63)},
    "real": {"16777216": 2.0**24, "1e-45": 2.0**-149, "-Infinity": float("-inf")},
    "float8": {"0.30000000000000004": 0.1 + 0.2, "5e-324": 5e-324, "-0": -0.0, "NaN": float("nan")},
    "numeric(38,10)": {DIGITS: Decimal(DIGITS), "-0.0000000001": Decimal("-1e-10")},
    "positive": {"1.50": Decimal("1.50")},
    "uuid": {ID: UUID(ID)},
    "bytea": {r"\x00ff5c": b"\0\xff\\", "": b""},
    "date": {"0001-01-01": date.min, "9999-12-31": date.max},
    "time": {"23:59:59.999999": clock.max},
    "timestamp(3)": {"1967-02-03 04:05:06.789": datetime(1967, 2, 3, 4, 5, 6, 789000)},
    "timestamptz": {
        "2021-11-07 01:30-07": datetime(2021, 11, 7, 8, 30, tzinfo=UTC),
        "2021-11-07 01:30-08": datetime(2021, 11, 7, 9, 30, tzinfo=UTC),
        "2243-01-01 00:00:00.000001+00": datetime(2243, 1, 1, microsecond=1, tzinfo=UTC),
        "1850-01-01 00:00+00": datetime(1850, 1, 1, tzinfo=UTC),
    },
}
TEXTS = {
    "text": ["\ufeffa", "", 'a,"b"\r\n\\N\t\\.😀', "NULL"],
    "varchar(5)": ["é"],
    "char(3)": ["a  "],
    "numeric": ["NaN", "Infinity", f"{DIGITS}{'0' * 20}1", "1.10"],
    "numeric(50,2)": [f"{'9' * 48}.99"],
    "json": ['{"b": 1,  "b": 2}'],
    "jsonb": ['{"a": [1.10, null]}', "null"],
    "interval": ["1 year 2 mons -3 days +04:05:06.7"],
    "timetz": ["01:02:03+05:30"],
    "money": ["$1,234.56"],
    "inet": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "bit(3)": ["101"],
    "point": ["(0.1,2)"],
    "tstzrange": ['["2020-01-01 00:00:00+00",)'],
    "integer[]": ["{1,NULL}", "{}", "[0:1][1:1]={{1},{2}}"],
    "text[]": ['{"a b","\\"",NULL,"NULL"}'],
    "mood": ["so so"],
}
EVERY = TYPED | {native: {each: each for each in texts} for native, texts in TEXTS.items()}
ROWS = 5
COPY = "CREATE SINK copy WITH (connector = 'postgres', url = 'env:COPY_URL') AS FROM item"
USER_TYPES = "CREATE TYPE mood AS ENUM ('so so'); CREATE DOMAIN positive AS numeric(4,2) CHECK (VALUE > 0)"


@pytest.fixture(autouse=True)
def unhelpful_settings(pg, monkeypatch):
    settings = ("TimeZone = 'Asia/Kathmandu'", "DateStyle = 'SQL, DMY'", "IntervalStyle = 'iso_8601'")
    for setting in (*settings, "extra_float_digits = -3", "bytea_output = 'escape'"):
        pg(f"ALTER DATABASE {pg.database} SET {setting}")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        yield
    time.tzset()


def padded(values):
    return [*values, *[None] * ROWS][:ROWS]


async def snapshot_and_stream(db, engine, pg, columns, options=""):
    """The rows below `ROWS` come by snapshot, and the same again by stream."""
    definitions = ", ".join(f"c{at} {native}" for at, native in enumerate(columns))
    pg(f"{USER_TYPES}; CREATE TABLE item (id int PRIMARY KEY, {definitions})")
    for row in zip(range(ROWS), *map(padded, columns.values()), strict=True):
        pg(f"INSERT INTO item VALUES ({', '.join(['%s'] * len(row))})", row)
    await db.execute(pg.source(options))
    await catch_up(engine)
    names = ", ".join(f"c{at}" for at in range(len(columns)))
    pg(f"INSERT INTO item SELECT id + {ROWS}, {names} FROM item")
    await catch_up(engine)


async def test_each_type_arrives_exactly(db, engine, pg):
    await snapshot_and_stream(db, engine, pg, EVERY)
    arrived = zip(*tuples(await db.latest("SELECT * EXCLUDE (id) FROM item ORDER BY id")), strict=True)
    for (native, expected), column in zip(EVERY.items(), arrived, strict=True):
        assert list(map(str, column)) == list(map(str, padded(expected.values()) * 2)), native


@pytest.fixture
def copy(pg, postgres, monkeypatch):
    """Runs SQL in a second database, which a sink may have as `COPY`."""
    database = postgres.new_database()
    monkeypatch.setenv("COPY_URL", postgres.url(database))
    return lambda sql: postgres.execute(sql, database=database)


def contents(run):
    columns = "FROM pg_attribute WHERE attrelid = 'item'::regclass AND attnum > 0 ORDER BY attnum"
    texts = run("SELECT item::text FROM item ORDER BY id")
    return run(f"SELECT attname, format_type(atttypid, atttypmod) {columns}"), texts


async def test_each_type_round_trips_to_another_database(db, engine, pg, copy):
    columns = {native: values for native, values in EVERY.items() if native != "positive"}
    specials = {f"{native} NULL": values for native, values in SPECIAL.items()}
    as_text = ", ".join(f"item.c{len(columns) + at}" for at in range(len(specials)))
    await snapshot_and_stream(db, engine, pg, columns | specials, f"as_text = '{as_text}'")
    copy(USER_TYPES)
    await db.execute(COPY)
    await catch_up(engine)
    pg(f"ALTER DATABASE {pg.database} RESET ALL")
    assert contents(copy) == contents(pg)


async def test_a_copy_follows_a_type_that_grows(db, engine, pg, copy):
    pg("CREATE TABLE item (id varchar(1) PRIMARY KEY, name varchar(1), price numeric(2,1))")
    await db.execute(f"{pg.source()}; {COPY}")
    await catch_up(engine)
    pg("ALTER TABLE item ALTER id TYPE varchar(3), ALTER name TYPE text, ALTER price TYPE numeric(4,1)")
    pg("INSERT INTO item VALUES ('abc', 'long', 123.4)")
    await catch_up(engine)
    assert contents(copy) == contents(pg)


async def test_money_with_no_cents_keeps_its_amount(db, engine, pg):
    require(Path("/usr/share/i18n/charmaps").exists(), "the package locales")
    yen = 'LC_MONETARY\ncurrency_symbol "Y"\nmon_thousands_sep ","\nfrac_digits 0\np_cs_precedes 1\nEND LC_MONETARY'
    # It complains of all that is missing, and makes the locale.
    subprocess.run(["localedef", "-c", pg.server.folder / "yen"], input=yen + "\n", text=True, check=False)
    pg(f"ALTER DATABASE {pg.database} SET lc_monetary = yen; SET lc_monetary = yen")
    pg("CREATE TABLE item (id int PRIMARY KEY, price money); INSERT INTO item VALUES (1, 1234)")
    await db.execute(pg.source())
    await catch_up(engine)
    pg("INSERT INTO item VALUES (2, 5)")
    await catch_up(engine)
    assert await rows(db, "SELECT price FROM item ORDER BY id") == [("Y1,234",), ("Y5",)]


async def test_text_in_another_encoding_arrives(db, engine, pg, postgres):
    postgres.drop_database(pg.database)
    postgres.execute(f"CREATE DATABASE {pg.database} TEMPLATE template0 ENCODING LATIN1")
    pg("CREATE TABLE item (größe text PRIMARY KEY); INSERT INTO item VALUES ('é')")
    await db.execute(pg.source())
    await catch_up(engine)
    pg("INSERT INTO item VALUES ('ü')")
    await catch_up(engine)
    assert await rows(db, "SELECT grosse FROM history(item)") == [("é",), ("ü",)]


SPECIAL = {
    "numeric(4,2)": ["NaN", "1.50", "1.50", "1.50", "1.50"],
    "timestamptz": [None, "infinity", None, None, "2020-01-01 00:00:00+00"],
    "date": [None, None, "0044-03-15 BC"],
    "time": [None, None, None, "24:00:00"],
}


async def test_a_value_that_its_type_cannot_hold_is_suspended(db, engine, pg):
    await snapshot_and_stream(db, engine, pg, SPECIAL)
    usual = (Decimal("1.50"), datetime(2020, 1, 1, tzinfo=UTC), None, None)
    assert await rows(db, "FROM item") == [(4, *usual), (9, *usual)]
    assert len(await rows(db, "SELECT reason FROM suspense(item)")) == 8


async def test_as_text_keeps_such_values(db, engine, pg):
    await snapshot_and_stream(db, engine, pg, SPECIAL, "as_text = 'item.c*'")
    expected = list(zip(*map(padded, SPECIAL.values()), strict=True))
    assert tuples(await db.latest("SELECT * EXCLUDE (id) FROM item ORDER BY id")) == expected * 2
