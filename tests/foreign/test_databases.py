import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import rowtide
from rowtide.connectors import Column, Request
from rowtide.connectors.finding import find
from tests.connectors.databases import on, on_each
from tests.connectors.servers import PASSWORD
from tests.mediation.sources import tuples
from tests.support import eventually


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "log")


def foreign(database, table="t", columns="", more=""):
    return f"CREATE FOREIGN TABLE f {columns} WITH ({database.options}, table = '{table}'{more})"


def opened(database, table="t"):
    kind = find(database.kind, "foreign")
    return closing(kind(kind.Options.of({"url": "env:COPY_URL", "table": table}, "It")))


def at_work(database):
    """Rowtide's sessions that have a statement or a transaction open."""
    if database.kind == "postgres":
        return database.run(
            "SELECT query FROM pg_stat_activity WHERE application_name = 'rowtide' AND state <> 'idle'"
        )
    others = "FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
    return database.run(f"SELECT info {others} AND command = 'Query'")


@on_each
async def test_types_come_out_as_they_were_declared(database, db):
    kind = database.kind
    instant, local = {"mysql": ("timestamp", "datetime")}.get(kind, ("timestamptz", "timestamp"))
    flag, blob = {"postgres": ("boolean", "bytea"), "mysql": ("bit(1)", "blob")}.get(
        kind, ("boolean", "blob")
    )
    database.run(
        *["SET time_zone = '+00:00'"] * (kind == "mysql"),
        f'CREATE TABLE "100% odd" (n bigint, "a %s?" text, m decimal(6,2), d date, t {instant}, l {local}, b {flag}, y {blob})',
        "INSERT INTO \"100% odd\" VALUES (7, 'é', 1.5, '2026-01-02', '2026-01-02 03:04:05', '2026-01-02 03:04:05', true, 'ab')",
    )
    await db.execute(foreign(database, "100% odd"))
    moment = datetime(2026, 1, 2, 3, 4, 5)
    expected = (7, "é", Decimal("1.50"), date(2026, 1, 2), moment.replace(tzinfo=UTC), moment, True, b"ab")
    [row] = tuples(await db.static("FROM f WHERE n = 7"))
    assert (row, list(map(type, row))) == (expected, list(map(type, expected)))


async def test_sqlite_types_are_believed_only_where_the_values_fit(database, db):
    database.run(
        "CREATE TABLE t (day DATE, moment DATE, epoch TIMESTAMP, price DECIMAL(4,1), flag BOOL, free)",
        "INSERT INTO t VALUES ('2026-01-02', '2026-01-02 10:00', 1700000000, 0.25, 2, '007')",
        "CREATE VIEW v AS SELECT *, count(*) AS n FROM t",
    )
    await db.execute(foreign(database, "v"))
    assert tuples(await db.static("FROM f")) == [
        (date(2026, 1, 2), datetime(2026, 1, 2, 10), 1700000000, 0.25, 2, "007", 1)
    ]


@on("mysql")
async def test_a_zero_date_is_an_error_and_never_null(database, db):
    database.run(
        "SET sql_mode = ''", "CREATE TABLE t (d date NOT NULL, y year)", "INSERT INTO t VALUES (0, 2026)"
    )
    await db.execute(foreign(database))
    with pytest.raises(rowtide.QueryError, match="whose d does not fit"):
        await db.static("FROM f")
    await db.execute(f"DROP TABLE f; {foreign(database, columns='(d TEXT, y INT)')}")
    assert tuples(await db.static("FROM f WHERE d IS NOT NULL AND y <> 26")) == [("0000-00-00", 2026)]


@on_each
def test_discovery_lists_tables_and_views_with_keys_that_are_truly_unique(database):
    database.run(
        "CREATE TABLE pair (a int, b varchar(9), PRIMARY KEY (b, a))",
        "CREATE TABLE firm (a int NOT NULL UNIQUE)",
        "CREATE TABLE loose (a int UNIQUE)",
        "CREATE VIEW seen AS SELECT * FROM pair",
    )
    expected = {"pair": ["b", "a"], "firm": ["a"], "loose": [], "seen": []}
    if database.kind == "postgres":
        database.run(
            "CREATE SCHEMA s; CREATE TABLE s.parent (a int PRIMARY KEY); CREATE TABLE s.child () INHERITS (s.parent)"
        )
        expected |= {"s.parent": [], "s.child": []}
    if database.kind == "sqlite":
        database.run("CREATE TABLE nulls (a TEXT PRIMARY KEY)", "INSERT INTO nulls VALUES (NULL), (NULL)")
        expected |= {"nulls": []}
    found = list(find(database.kind, "foreign").discover("env:COPY_URL"))
    assert {each.shape.name: each.shape.key for each in found} == expected
    assert all(
        ".".join(reversed(each.options.values())) == each.shape.name and not each.problem for each in found
    )
    with opened(database, "pair") as table:
        # '1' and '01' are one number.
        assert not table.describe([Column.from_sql(name, "INT") for name in "ab"]).key


@on("postgres")
async def test_a_schema_is_chosen_and_a_mistake_names_no_password(database, db, monkeypatch):
    database.run("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS n")
    with pytest.raises(rowtide.ConnectorError, match="There is no table or view t"):
        await db.execute(foreign(database))
    await db.execute(foreign(database, more=", schema = 's'"))
    assert tuples(await db.static("FROM f")) == [(1,)]
    monkeypatch.setenv("COPY_URL", database.server.url(f"no-{PASSWORD}"))
    with pytest.raises(rowtide.ConnectorError, match=r"no-\*\*\*"):
        list(find("postgres", "foreign").discover("env:COPY_URL"))


@on_each
async def test_a_source_that_is_altered_gives_the_right_answer_or_none(database, db):
    database.run("CREATE TABLE t (id int PRIMARY KEY, n int, s text)", "INSERT INTO t VALUES (1, 10, 'a')")
    await db.execute(foreign(database, columns="(id INT PRIMARY KEY, n INT, s TEXT)"))
    assert tuples(await db.static("SELECT id FROM f WHERE n > 9")) == [(1,)]
    # Each of these would wait for ever on a transaction that was left open.
    database.run(
        "DROP TABLE t", "CREATE TABLE t (n text, id int PRIMARY KEY)", "INSERT INTO t VALUES ('010', 2)"
    )
    assert tuples(await db.static("SELECT id FROM f WHERE n > 9")) == [(2,)]
    with pytest.raises(rowtide.MissingSource, match="no longer has the column s"):
        await db.static("FROM f")
    database.run(
        "DROP TABLE t", "CREATE TABLE t (id int, n int, s text)", "INSERT INTO t (id) VALUES (1), (1)"
    )
    with pytest.raises(rowtide.MissingSource, match=r"no longer keeps \(id\) unique"):
        await db.static("SELECT count(*) FROM f")
    with pytest.raises(rowtide.ConnectorError, match=r"no longer keeps \(id\) unique"):
        await db.execute("INSERT INTO f VALUES (1, 1, 'a')")


@on_each
async def test_rows_are_streamed_and_a_scan_that_is_left_stops_at_the_source(database):
    digits = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(10))
    joined = ", ".join(f"digits d{n}" for n in range(10))
    database.run(f"CREATE TABLE digits AS {digits}", f"CREATE VIEW t AS SELECT d0.n FROM {joined}")
    request = Request([Column.from_sql("n", "BIGINT")])
    with opened(database) as table:
        with closing(table.scan(request)) as batches:
            assert all(len(next(batches)) < 100_000 for _ in range(3))
        if database.kind == "sqlite":
            database.run("INSERT INTO digits VALUES (10)")
        else:
            await eventually(lambda: not at_work(database))
        assert [len(batch) for batch in table.scan(request._replace(limit=5))] == [5]


@on("postgres", "mysql")
async def test_a_slow_query_times_out_and_is_cancelled_at_the_server(database, db):
    sleep = "pg_sleep(600)::text" if database.kind == "postgres" else "sleep(600)"
    database.run("CREATE TABLE one AS SELECT 1 AS n", f"CREATE VIEW t AS SELECT {sleep} AS n FROM one")
    await db.execute(foreign(database, more=", timeout = '2s'"))
    with pytest.raises(rowtide.MissingSource, match="timed out after 2 s"):
        await db.static("FROM f")
    await eventually(lambda: not at_work(database))


@on("postgres")
async def test_a_read_cannot_write_and_outlives_its_connection(database, db):
    database.run("CREATE SEQUENCE s; CREATE VIEW t AS SELECT 1 AS n, nextval('s') AS next")
    await db.execute(foreign(database))
    database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'rowtide'")
    assert len(await db.static("FROM f WHERE n = 2")) == 0
    with pytest.raises(rowtide.MissingSource, match="read-only transaction"):
        await db.static("FROM f")


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_the_version_of_a_sqlite_table_changes_with_every_write_and_no_read(database, mode):
    database.run(
        f"PRAGMA journal_mode = {mode}", "CREATE TABLE t AS SELECT 0 AS n", "CREATE VIEW v AS SELECT random()"
    )
    with opened(database) as table, closing(sqlite3.connect(database.path, isolation_level=None)) as writer:
        seen = set()
        for _ in range(10):
            writer.execute("UPDATE t SET n = n + 1")
            seen |= {table.version(), table.version()}
        assert len(seen) == 10
    with opened(database, "v") as view:
        assert view.version() is None
