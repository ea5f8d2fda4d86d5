"""Slips that would quietly spoil data, and what is said about them."""

import logging
import re

import pytest

import rowtide
from rowtide.connectors import Op, Outage, Truncate
from tests.connectors.databases import ITEMS, on, on_each, sink
from tests.connectors.helpers import catch_up, in_state, rows, working
from tests.connectors.scripted import changes, shape, upserts
from tests.connectors.servers import PASSWORD
from tests.support import eventually

SOURCE = "CREATE SOURCE {} WITH (connector = 'scripted', system = 'script'{})"
SHOP = SOURCE.format("shop", "")
SINK = "CREATE SINK copy WITH (connector = 'scripted', system = 'target') AS {}"
LOOP = "sink k would write to item, the very table that the source shop reads"


def source_of(database, monkeypatch, more=""):
    """With another spelling of the sink's URL."""
    if database.kind == "sqlite":
        (link := database.path.with_name("link.db")).symlink_to(database.path)
        url = f"sqlite:///{link}"
    else:
        url = database.server.url(database.name).replace("127.0.0.1", "localhost")
    monkeypatch.setenv("SHOP_URL", url)
    return f"CREATE SOURCE shop WITH (connector = '{database.kind}', url = 'env:SHOP_URL'{more})"


@on_each
async def test_a_sink_may_not_overwrite_its_own_source(db, database, monkeypatch):
    database.run("CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT)")
    source = source_of(database, monkeypatch, ", tables = 'item'")
    await db.execute(f"{source}; CREATE MATERIALIZED VIEW cheap AS FROM item WHERE id < 5")
    for statement in (sink(database), sink(database, "FROM cheap", ", table = 'item'")):
        with pytest.raises(rowtide.ConnectorError, match=LOOP):
            await db.execute(statement)
    assert not database.has("_rowtide_positions")
    await db.execute(sink(database, more=", table = 'beside'"))
    with pytest.raises(rowtide.ConnectorError, match=LOOP):
        await db.execute("ALTER SINK k SET (table = NULL)")
    await db.execute("DROP SOURCE shop; ALTER SINK k SET (table = NULL)")
    with pytest.raises(rowtide.ConnectorError, match=LOOP):
        await db.execute(source)


async def test_a_worker_whose_variable_names_the_source_writes_nothing(db, engine, database, monkeypatch):
    database.run("CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT)", "INSERT INTO item VALUES (1, 'a')")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("COPY_URL", f"sqlite:///{database.path}.other")
        await db.execute(f"{source_of(database, monkeypatch)}; {sink(database, 'FROM item WHERE id > 1')}")
    with pytest.raises(rowtide.ConnectorError, match=LOOP):
        await catch_up(engine)
    assert database.run("SELECT * FROM item") == [(1, "a")]


async def test_a_source_does_not_take_up_a_table_that_a_sink_has_made(db, engine, database, monkeypatch):
    database.run("CREATE TABLE other (id INTEGER PRIMARY KEY)")
    await db.execute(f"{source_of(database, monkeypatch)}; {ITEMS}; {sink(database)}")
    with pytest.raises(rowtide.ConnectorError, match=LOOP):
        await catch_up(engine)


async def test_a_column_that_is_used_does_not_quietly_become_null(db, engine, script, target):
    view = "CREATE OR REPLACE MATERIALIZED VIEW names AS SELECT {} AS n, count(*) AS c FROM item GROUP BY 1"
    await db.execute(f"{SHOP}; {view.format('name')}; {SINK.format('FROM item WHERE name IS NOT NULL')}")
    script.commit(upserts([1]))
    await catch_up(engine)
    complaint = "column name of main.item would be NULL.* the view main.names and the sink copy"
    with pytest.raises(rowtide.ConnectorError, match=complaint):
        await db.execute("ALTER SOURCE shop SET (item.exclude = 'name')")
    script.shapes = [shape(id="BIGINT", title="TEXT")]
    script.commit(Truncate("item"), changes((Op.INSERT, {"id": 1, "title": "a"})))
    with pytest.raises(rowtide.ConnectorError, match=complaint):
        await catch_up(engine)
    with pytest.raises(rowtide.ConnectorError, match=complaint):
        await db.execute("ALTER SOURCE shop RESET")
    assert await rows(db, "FROM item") == [(1, "a", None)]
    assert list(target.rows) == [(1,)]
    await db.execute(f"DROP SINK copy; {view.format('title')}")
    async with working(engine):
        await in_state(db, "shop", "running")
    await catch_up(engine)
    assert await rows(db, "FROM item") == [(1, None, "a")]
    assert await rows(db, "FROM names") == [("a", 1)]


@pytest.mark.parametrize(
    ("way_out", "count"),
    [
        (SHOP, 1),
        (f"DELETE FROM main.item WHERE _origin = 'source:shop'; {SOURCE.format('other', '')}", 1),
        (SOURCE.format("other", ", keep_rows_of = 'shop'"), 2),
    ],
)
async def test_a_dropped_sources_rows_are_not_quietly_doubled(db, engine, script, way_out, count):
    script.shapes = [shape(key=())]
    script.commit(Truncate("item"), upserts([1], op=Op.INSERT))
    await db.execute(SHOP)
    await catch_up(engine)
    await db.execute(f"{SOURCE.format('second', '')}; DROP SOURCE second; DROP SOURCE shop")
    with pytest.raises(rowtide.ConnectorError, match=r"call this source shop.*DELETE.*keep_rows_of"):
        await db.execute(SOURCE.format("other", ""))
    await db.execute(way_out)
    await catch_up(engine)
    assert await rows(db, "SELECT id FROM item") == [(1,)] * count


async def test_readers_of_a_table_that_is_left_behind_are_named(db, script, target):
    await db.execute(f"{SHOP}; CREATE MATERIALIZED VIEW v AS FROM item; {SINK.format('FROM item')}")
    assert not (await db.execute("ALTER SOURCE shop RESET")).warnings
    [warning] = (await db.execute("ALTER SOURCE shop SET (item.name = 'item2')")).warnings
    assert re.search("no longer fills main.item.* the view main.v and the sink copy", warning)


async def test_a_corrected_connector_starts_at_once(db, engine, script, systems, caplog):
    caplog.set_level(logging.INFO, "rowtide.worker")
    await db.execute(SHOP)
    systems["mended"], script.error = type(script)(), Outage("Come back in an hour.", 3600)
    async with working(engine):
        await in_state(db, "shop", "retrying")
        await db.execute("ALTER SOURCE shop SET (system = 'mended')")
        assert (await in_state(db, "shop", "running"))["error"] is None
        await db.execute("ALTER SOURCE shop PAUSE; DROP SOURCE shop")
    assert "taken over" not in caplog.text


@on("mysql", "postgres")
async def test_dropping_a_running_sink_logs_nothing(db, engine, database, caplog):
    caplog.set_level(logging.INFO, "rowtide.worker")
    await db.execute(f"{ITEMS}; INSERT INTO item VALUES (1, 'a'); {sink(database)}")
    async with working(engine):
        await eventually(lambda: database.run("SELECT * FROM item"))
        await db.execute("DROP SINK k")
    assert not caplog.text


@on("mysql", "postgres")
async def test_a_sink_says_which_privileges_it_needs(db, engine, database, monkeypatch):
    user, url = f"u_{database.name}", database.server.url(database.name)
    monkeypatch.setenv("COPY_URL", re.sub(r"//\w+:", f"//{user}:", url))
    if database.kind == "mysql":
        database.run(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'", f"GRANT SELECT ON * TO {user}")
        grant = f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON * TO {user}"
    else:
        database.run(
            f"CREATE USER {user} PASSWORD '{PASSWORD}'", "REVOKE CREATE ON SCHEMA public FROM public"
        )
        grant = f"GRANT USAGE, CREATE ON SCHEMA public TO {user}"
    with pytest.raises(
        rowtide.ConnectorError, match=r"lacks a privilege. Run GRANT .*CREATE.* TO .*denied[^^]*$"
    ):
        await db.execute(f"{ITEMS}; INSERT INTO item VALUES (1, 'a'); {sink(database)}")
    database.run(grant)
    await db.execute(sink(database))
    await catch_up(engine)
    await db.execute("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (2, 'b')")
    await catch_up(engine)
    assert database.run("SELECT * FROM item") == [(2, "b")]


async def test_verifying_spells_keys_and_warns_of_a_source_that_is_not_running(db, engine, script, database):
    script.shapes = [shape(key=("id", "day", "tag"), id="BIGINT", day="DATE", tag="BLOB")]
    script.commit(changes((Op.INSERT, {"id": 5, "day": "2026-12-30", "tag": b"\xaa"})))
    await db.execute(f"{SHOP}; {sink(database)}")
    async with working(engine):
        await in_state(db, "shop", "running")
        assert not (await db.execute("VERIFY SINK k")).warnings
        await db.execute("ALTER SOURCE shop PAUSE")
        database.run("DELETE FROM item")
        result = await db.execute("VERIFY SINK k")
    assert [row["keys"] for row in result if row["keys"]] == [r"(5, 2026-12-30, \xAA)"]
    assert "source shop is 'paused'" in result.warnings[0]


async def test_a_password_that_is_not_escaped_gets_a_hint(db, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "postgresql://ann:a%zz@/shop")
    with pytest.raises(rowtide.ConnectorError, match="%-escape"):
        await db.execute("CREATE SOURCE shop WITH (connector = 'postgres', url = 'env:SHOP_URL')")
