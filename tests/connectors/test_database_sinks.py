"""What the sinks for PostgreSQL, MySQL and SQLite do with their tables."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import rowtide
from rowtide.connectors import Changes, Column, ConnectorError, Op, Shape
from tests.connectors.databases import ITEMS, faults, on, on_each, opened, sink, started, write
from tests.connectors.helpers import catch_up, rows


async def test_shifting_every_key_behind_a_union_loses_no_row(db, engine, database):
    view = "SELECT id + 1 AS id, name FROM item UNION ALL SELECT -id, name FROM item"
    await db.execute(f"{ITEMS}; CREATE MATERIALIZED VIEW v AS {view}; {sink(database, 'FROM v')}")
    await db.publish("item", [{"id": each, "name": "a"} for each in range(1000)])
    await catch_up(engine)
    await db.execute("INSERT INTO item SELECT id + 1, 'b' FROM item")
    await db.execute("DELETE FROM item WHERE id % 3 <> 1")
    await catch_up(engine)
    assert database.run("SELECT id, name FROM v") == await rows(db, "SELECT id, name FROM v")


async def test_a_views_key_may_be_null_and_its_sum_may_outgrow_its_input(db, engine, database):
    await db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, name TEXT, n DECIMAL(4,2)) WITH (partitions = 1);"
        "INSERT INTO t VALUES (1, NULL, 60), (2, NULL, 60), (3, 'a', 1);"
        f"CREATE MATERIALIZED VIEW v AS SELECT name, sum(n) AS n FROM t GROUP BY name; {sink(database, 'FROM v')}"
    )
    await catch_up(engine)
    assert database.run("SELECT name, n FROM v") == [("a", "1.00"), (None, "120.00")]
    assert await faults(db) == {"copied": 2}


@on_each
async def test_a_key_may_be_null_and_names_may_be_odd(db, engine, database):
    names = ["a%s :b", "order", 'N "`?{0}%']
    types = ("TEXT", "BIGINT", "BIGINT")
    columns = [
        replace(Column.from_sql("c", each), name=name) for name, each in zip(names, types, strict=True)
    ]
    shape, held = Shape("My %; t.", columns, names[:2]), {}
    await db.execute(f"{ITEMS}; {sink(database)}")
    async with started(engine) as thread, started(engine) as reader:
        await thread.call(thread.plugin.open, shape, None)
        for given in (
            [(None, 1, 1), (None, None, 1), ("a", 1, 1), ("a", None, 1), ("A", None, 1)],
            [(None, 1, 2), (None, None, 2), ("a", 1, 2), ("a", None, None)],
        ):
            batch = pa.record_batch(list(zip(*given, strict=True)), names)
            ops = np.array([Op.UPSERT if n else Op.DELETE for *_, n in given], np.uint8)
            await thread.call(thread.plugin.write, Changes(shape.name, batch, ops))
            await thread.call(thread.plugin.commit, "")
            held |= {row[:2]: row for row in given}
            wanted = sorted((row for row in held.values() if row[2]), key=repr)
            assert database.run('SELECT * FROM "My %; t."') == wanted
        [copy] = await reader.call(lambda: list(reader.plugin.read_back(shape).rows))
    assert sorted(zip(*map(copy.get, names), strict=True), key=repr) == wanted


@on_each
async def test_a_history_has_times_and_deletes(db, engine, database):
    await db.execute(
        f"{ITEMS}; CREATE TABLE note (n INT NOT NULL) WITH (partitions = 1); INSERT INTO note VALUES (1), (1)"
    )
    await db.execute(f"{sink(database, 'FROM history(item)')}; {sink(database, 'FROM note', name='notes')}")
    await db.execute("INSERT INTO item VALUES (1, 'a'); DELETE FROM item")
    await catch_up(engine)
    held = database.run("SELECT _op, id, name, _ts FROM item")
    assert [row[:3] for row in held] == [("delete", 1, None), ("upsert", 1, "a")]
    [(published,)] = await rows(db, "SELECT _ts FROM history(item)")
    assert f"{published:%M:%S}" in str(held[1][3])
    assert [(n, bool(at)) for n, at in database.run("SELECT * FROM note")] == [(1, True)] * 2


async def test_a_history_that_is_created_again_does_not_repeat_itself(db, engine, database):
    await db.execute(f"{ITEMS}; INSERT INTO item VALUES (1, 'a'); {sink(database, 'FROM history(item)')}")
    await catch_up(engine)
    with pytest.raises(ConnectorError, match="has the history that another sink wrote"):
        await db.execute(f"DROP SINK k; {sink(database, 'FROM history(item)')}")
    await db.execute(sink(database, "FROM history(item)", ", start = 'now'"))
    await db.execute("INSERT INTO item VALUES (2, 'b')")
    await catch_up(engine)
    assert database.run("SELECT id FROM item") == [(1,), (2,)]


@on_each
async def test_it_follows_added_widened_and_renamed_columns(db, engine, database):
    await db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b FLOAT, c DECIMAL(5,2), d TEXT, e INT, f INT[], g INT NOT NULL)"
        " WITH (partitions = 1);"
        r"INSERT INTO t VALUES (1, 1, 0.1, 1.10, '\x41é', 1, [1], 1);" + sink(database, "FROM t")
    )
    await catch_up(engine)
    for change in (
        *("ALTER a TYPE BIGINT", "ALTER b TYPE DOUBLE", "ALTER c TYPE DECIMAL(30,2)", "ALTER d TYPE BLOB"),
        *(
            "ALTER f TYPE BIGINT[]",
            "RENAME e TO h",
            "DROP COLUMN g",
            "ADD COLUMN i TEXT NOT NULL DEFAULT 'it''s %'",
        ),
    ):
        await db.execute(f"ALTER TABLE t {change}")
    await db.publish("t", [{"id": 2, "a": 2**40, "b": 0.1, "c": 10**25 + 1, "d": b"\xff", "f": [2**40]}])
    await catch_up(engine)
    assert await faults(db) == {"copied": 2}
    assert database.run("SELECT id, h, g, i FROM t") == [(1, 1, 1, "it's %"), (2, None, None, "it's %")]


@on_each
async def test_a_column_that_is_dropped_and_added_again_has_no_stale_values(db, engine, database):
    await db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, due DATE) WITH (partitions = 1);"
        f"INSERT INTO t VALUES (1, 1, '2030-01-01'), (2, 2, '2030-01-01'); {sink(database, 'FROM t')}"
    )
    await catch_up(engine)
    await db.execute("ALTER TABLE t DROP COLUMN due; INSERT INTO t VALUES (1, 5)")
    await catch_up(engine)
    await db.execute("ALTER TABLE t ADD COLUMN due DATE")
    assert database.run("SELECT id FROM t WHERE due IS NOT NULL") == [(2,)]
    assert await faults(db) == {"copied": 2}


@on_each
async def test_a_table_that_does_not_fit_is_refused_by_name(db, database):
    await db.execute("CREATE TABLE t (id INT PRIMARY KEY, s TEXT, x DECIMAL(9,3), ts TIMESTAMP)")
    misfits = {
        "id INT": "no primary key",
        "id INT PRIMARY KEY, more INT NOT NULL": "needs a value for more",
        "id INT PRIMARY KEY, s INT": "its s is",
    }
    if database.kind != "sqlite":
        misfits |= {
            "id INT PRIMARY KEY, x DECIMAL(9,2)": "its x is",
            "id INT PRIMARY KEY, ts TIMESTAMP(0)": "its ts",
        }
    for columns, message in misfits.items():
        database.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns})")
        with pytest.raises(ConnectorError, match=message):
            await db.execute(sink(database, "FROM t"))
    database.run("DROP TABLE t", "CREATE TABLE t (id INT PRIMARY KEY)")
    with pytest.raises(ConnectorError, match="a history has many"):
        await db.execute(sink(database, "FROM history(t)"))
    if database.kind == "mysql":
        database.run("ALTER TABLE t ENGINE = MyISAM")
        with pytest.raises(ConnectorError, match="no transactions"):
            await db.execute(sink(database, "FROM t"))
        assert not database.run("SELECT * FROM _rowtide_positions")
    assert not await db.execute("SHOW SINKS")


@on_each
async def test_a_users_table_keeps_its_rows_and_its_rules(db, engine, database):
    deferred = ", FOREIGN KEY (up) REFERENCES item DEFERRABLE INITIALLY DEFERRED" * (
        database.kind == "postgres"
    )
    database.run(
        "CREATE TABLE item (\"ID\" INT PRIMARY KEY, name VARCHAR(9) NOT NULL UNIQUE CHECK (name <> 'bad'), "
        f"note VARCHAR(9) DEFAULT 'new', up INT{deferred})",
        "INSERT INTO item VALUES (1, 'a', 'mine', NULL), (9, 'theirs', 'mine', NULL)",
    )
    await db.execute(
        f"{ITEMS}; {sink(database, 'SELECT *, nullif(id = 6, false)::INT * 77 AS up FROM item')}"
    )
    await db.execute(
        "INSERT INTO item VALUES (1, 'b'), (2, 'c'), (3, 'theirs'), (4, 'bad'), (5, NULL), (6, 'd')"
    )
    await catch_up(engine)
    refused = [b"3", b"4", b"5", *[b"6"] * bool(deferred)]
    assert [key for (key,) in await rows(db, "SELECT key FROM suspense(item)")] == refused
    held = database.run('SELECT "ID", name, note FROM item WHERE "ID" <> 6')
    assert held == [(1, "b", "mine"), (2, "c", "new"), (9, "theirs", "mine")]


@on_each
async def test_two_rows_can_swap_a_unique_value(db, engine, database):
    database.run("CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(9) UNIQUE)")
    await db.execute(f"{ITEMS}; {sink(database)}")
    for given in ([(1, "a"), (2, "b")], [(1, "b"), (2, "a")]):
        await db.publish("item", [{"id": key, "name": name} for key, name in given])
        await catch_up(engine)
        assert database.run("SELECT * FROM item") == given


async def test_a_swap_that_comes_in_parts_is_applied_by_a_retry(db, engine, database):
    database.run("CREATE TABLE item (id INT PRIMARY KEY, name TEXT UNIQUE)")
    await db.execute(f"{ITEMS}; {sink(database)}")
    for given in ("(1, 'a'), (2, 'b')", "(1, 'b')", "(2, 'a')"):
        await db.execute(f"INSERT INTO item VALUES {given}")
        await catch_up(engine)
    assert await db.retry_suspense("item") == (0, 0, 2)
    await catch_up(engine)
    assert database.run("SELECT * FROM item") == [(1, "b"), (2, "a")]


@on("mysql")
async def test_a_collation_never_takes_one_key_for_another(db, engine, database):
    database.run("CREATE TABLE t (id VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT)")
    await db.execute(
        f"CREATE TABLE t (id TEXT PRIMARY KEY, n INT) WITH (partitions = 1); {sink(database, 'FROM t')}"
    )
    for change in (
        "INSERT INTO t VALUES ('a', 1)",
        "INSERT INTO t VALUES ('A', 2)",
        "DELETE FROM t WHERE n = 2",
    ):
        await db.execute(change)
        await catch_up(engine)
        assert database.run("SELECT * FROM t") == [("a", 1)]
    assert await rows(db, "SELECT key FROM suspense(t)") == [(b"A",)]


@on_each
async def test_batches_of_one_transaction_are_applied_once_and_in_order(db, engine, database):
    await db.execute(f"{ITEMS}; {sink(database)}")
    async with started(engine) as thread:
        await opened(engine, thread)
        for name, count in zip("abcde", (3000, 2500, 300, 2, 1), strict=True):
            await write(thread, *((each, name) for each in range(count)))
        await write(thread, *((each, "") for each in range(1000, 2200)), op=Op.DELETE)
        await thread.call(thread.plugin.commit, "1")
    counts = database.run("SELECT name, count(*) FROM item GROUP BY name")
    assert counts == [("a", 500), ("b", 1000), ("c", 298), ("d", 1), ("e", 1)]


@on("postgres", "mysql")
async def test_a_table_and_its_position_may_be_in_another_schema(db, engine, database):
    schema = f"Far%{database.name}"
    database.run(f'CREATE SCHEMA "{schema}"')
    await db.execute(
        f"{ITEMS}; INSERT INTO item VALUES (1, 'a'); " + sink(database, more=f", schema = '{schema}'")
    )
    await catch_up(engine)
    assert database.run(f'SELECT name, sink FROM "{schema}".item, "{schema}"._rowtide_positions') == [
        ("a", "k")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("connector = 'sqlite', url = 'sqlite:///relative.db'", "four slashes"),
        ("connector = 'sqlite', url = 'sqlite:///{folder}/a.db?timeout=9'", "takes no parameters"),
        ("connector = 'sqlite', url = 'sqlite:///{folder}/none/a.db'", "There is no"),
        ("connector = 'sqlite', url = 'sqlite:///{folder}/a.db', schema = 's'", "no schemas"),
        ("connector = 'sqlite', url = 'sqlite:///{folder}/a.db', table = '_rowtide_positions'", "positions"),
        ("connector = 'postgres', url = 'sqlite:///{folder}/a.db'", "write postgresql://"),
        ("connector = 'mysql', url = 'sqlite:///{folder}/a.db'", "as mysql://"),
    ],
)
async def test_wrong_options_are_refused(db, tmp_path, options, message):
    with pytest.raises(rowtide.Error, match=message):
        await db.execute(f"{ITEMS}; CREATE SINK k WITH ({options.format(folder=tmp_path)}) AS FROM item")
