"""What Rowtide does for any sink."""

import asyncio

import pytest

import rowtide
from rowtide.connectors import Sink
from rowtide_agents.connectors.delivery import Delivery
from tests.connectors.helpers import catch_up, in_state, on_both_logs, rows, shown, working
from tests.engine.helpers import JOBS, job, records_in, table_of
from tests.metrics.helpers import surveyed
from tests.support import compact, eventually

SINK = "CREATE SINK copy WITH (connector = 'scripted', system = 'target') AS "
ITEMS = "CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT) WITH (partitions = {})"
SOURCE = "CREATE SOURCE shop WITH (connector = 'scripted', system = 'script')"


def copied(target):
    return sorted((tuple(row.values()) for row in target.rows.values()), key=repr)


@on_both_logs
async def test_a_replica_equals_its_select(db, engine, target):
    select = "SELECT job_id AS id, upper(state) AS state FROM jobs WHERE state <> 'done'"
    await db.execute(f"{JOBS}; {SINK} {select}")
    await db.publish("jobs", [job(each, "running", 10) for each in range(6)])
    await catch_up(engine)
    await db.publish("jobs", [job(1, "done", 11), job(2, "late", 5), job(3, "held", 12)])
    await db.execute("DELETE FROM jobs WHERE job_id = 4")
    await catch_up(engine)
    assert (
        copied(target)
        == await rows(db, select)
        == [(0, "RUNNING"), (2, "RUNNING"), (3, "HELD"), (5, "RUNNING")]
    )
    assert (await shown(db, "copy"))["lag"] == 0


async def test_shifting_every_key_behind_a_view_loses_no_row(db, engine, target):
    view = "SELECT id + 1 AS id, name FROM item UNION ALL SELECT -id, name FROM item"
    await db.execute(f"{ITEMS.format(4)}; CREATE MATERIALIZED VIEW v AS {view}; {SINK} FROM v")
    await db.publish("item", [{"id": each, "name": "a"} for each in range(1000)])
    await catch_up(engine)
    await db.execute("INSERT INTO item SELECT id + 1, 'b' FROM item; DELETE FROM item WHERE id = 0")
    await catch_up(engine)
    assert len(target.rows) == 2000
    assert copied(target) == await rows(db, "SELECT *, _key FROM v")


async def test_a_history_has_every_tuple_once_and_may_start_now(db, engine, target):
    await db.execute(f"{JOBS}; INSERT INTO jobs (job_id, cpus) VALUES (9, 1)")
    await db.execute(
        SINK.replace("'target'", "'target', start = 'now'") + "SELECT job_id, cpus FROM history(jobs)"
    )
    for cpus in (1, 2):
        await db.publish("jobs", [job(1, cpus=cpus)])
        await catch_up(engine)
    await db.execute("DELETE FROM jobs WHERE job_id = 1")
    await catch_up(engine)
    assert [(is_delete, row["cpus"]) for is_delete, row in target.history] == [
        (False, 1),
        (False, 2),
        (True, None),
    ]
    with pytest.raises(rowtide.QueryError, match="repeat"):
        await db.execute("ALTER SINK copy RESET")


@pytest.mark.parametrize("source", ["item", "history(item)"])
async def test_bad_rows_go_to_suspense_and_an_outage_does_not(db, engine, target, source):
    await db.execute(f"{ITEMS.format(1)}; {SINK} SELECT id, name::INT AS n FROM {source}")
    target.refuses, target.error = lambda row: row["n"] == 3, ConnectionError("down")
    await db.publish("item", [{"id": each, "name": "x" if each == 5 else str(each)} for each in range(8)])
    async with working(engine):
        await in_state(db, "copy", "retrying")
        assert not await db.latest("FROM suspense(item)")
        target.error = None
        await in_state(db, "copy", "running")
    assert [key for (key,) in sorted(target.rows)] == [0, 1, 2, 4, 6, 7]
    [(stage, failed), (_, refused)] = await rows(db, "SELECT stage, reason FROM suspense(item)")
    assert (stage, "'x'" in failed, refused) == ("sink copy", True, "not wanted here")
    target.refuses = lambda row: False
    assert await db.retry_suspense("item") == (0, 0, 2)
    await catch_up(engine)
    assert (len(target.history), target.rows[3,]) == (7, {"id": 3, "n": 3})
    assert len(await db.latest("FROM suspense(item)")) == 1


async def test_a_retried_tuple_that_loses_is_not_applied(db, engine, target):
    await db.execute(f"{ITEMS.format(1)}; ALTER TABLE item ADD CHECK (name <> 'old'); {SINK} FROM item")
    await db.publish("item", [{"id": 1, "name": "old"}, {"id": 2, "name": "old"}], on_error="suspend")
    await db.execute("INSERT INTO item VALUES (1, 'new'); ALTER TABLE item DROP CONSTRAINT name_check")
    await db.retry_suspense("item")
    await catch_up(engine)
    assert copied(target) == await rows(db, "FROM item") == [(1, "new"), (2, "old")]


@pytest.mark.parametrize("partitions", [1, 4])
async def test_a_target_that_is_far_behind_is_given_what_the_log_has_forgotten(
    db, engine, url, target, partitions
):
    await db.execute(
        f"{ITEMS.format(partitions)}; {SINK} FROM item; INSERT INTO item VALUES (1, 'a'), (2, 'a')"
    )
    await catch_up(engine)
    backup = dict(target.rows), target.position
    await db.execute("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (3, 'b')")
    await catch_up(engine)
    table = await table_of(engine, "item")
    await engine.log.trim(await engine.log.ends(table.tuples.partitions))
    await compact(url, table.latest.name)
    target.rows, target.position = backup
    await catch_up(engine)
    assert copied(target) == [(2, "a"), (3, "b")]
    target.rows = {(1,): {"id": 1, "name": "a"}}
    await db.execute("ALTER SINK copy RESET")
    async with working(engine):
        await eventually(lambda: copied(target) == [(2, "a"), (3, "b")])


async def test_it_follows_new_columns_and_guards_those_that_it_names(db, engine, target):
    await db.execute(f"{ITEMS.format(1)}; {SINK} FROM item WHERE name <> ''")
    async with working(engine):
        await in_state(db, "copy", "running")
        await db.execute("ALTER TABLE item ADD COLUMN n INT; INSERT INTO item VALUES (1, 'a', 7)")
        await eventually(lambda: copied(target) == [(1, "a", 7)])
    for statement in ("ALTER TABLE item DROP COLUMN name", "DROP TABLE item CASCADE"):
        with pytest.raises(rowtide.Error, match="sink copy"):
            await db.execute(statement)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("SELECT name FROM item", "select id unchanged"),
        ("SELECT id + 1 AS id FROM item", "select id unchanged"),
        ("SELECT count(*) FROM item", "materialized view"),
        ("SELECT id FROM item JOIN item AS other USING (id)", "materialized view"),
        ("SELECT id, now() AS at FROM item", "cannot use"),
        ("SELECT id, INTERVAL 1 DAY AS i FROM item", "CAST"),
        ("SELECT id, name AS ID FROM item", "two columns"),
        ("FROM suspense(item)", "suspense"),
        ("FROM brief", "expire"),
    ],
)
async def test_what_a_sink_cannot_keep_is_refused(db, target, select, message):
    await db.execute(
        f"{ITEMS.format(1)}; CREATE TABLE brief (id INT PRIMARY KEY) WITH (latest_retention = '1h')"
    )
    with pytest.raises(rowtide.QueryError, match=message):
        await db.execute(SINK + select)


async def test_state_and_lag_are_metrics(db, engine, target):
    await db.execute(
        f"{ITEMS.format(1)}; {SINK} FROM item; ALTER SINK copy PAUSE; INSERT INTO item VALUES (1, 'a')"
    )
    assert await surveyed(engine, "rowtide_connector_state") == {"copy sink paused": 1}
    assert (await surveyed(engine, "rowtide_connector_lag"))["copy sink"] > 0


async def test_only_admins_manage_connectors(server, systems):
    async with rowtide.aio.connect(server.url) as admin:
        await admin.execute("CREATE USER ana")
        [made] = await admin.execute("CREATE TOKEN FOR ana")
    async with rowtide.aio.connect(server.url, token=made["token"]) as ana:
        for statement in (SOURCE, "SHOW SINKS", "DROP SINK IF EXISTS copy"):
            with pytest.raises(rowtide.Forbidden):
                await ana.execute(statement)


async def test_a_target_that_keeps_its_position_does_not_wait_for_the_log(db, engine, target, monkeypatch):
    note, freed = Delivery._note, asyncio.Event()

    async def note_later(delivery, place):
        await freed.wait()
        await note(delivery, place)

    async def has_no_lag():
        return (await shown(db, "k"))["lag"] == 0

    monkeypatch.setattr(Delivery, "_note", note_later)
    monkeypatch.setattr(Sink, "keeps_position", True)
    await db.execute("CREATE TABLE n (id BIGINT PRIMARY KEY)")
    await db.execute("CREATE SINK k WITH (connector = 'scripted', system = 'target') AS FROM n")
    async with working(engine):
        for key in (1, 2):
            await db.execute("INSERT INTO n VALUES (?)", [key])
            await eventually(lambda key=key: (key,) in target.rows)
        assert not await has_no_lag()
        freed.set()
        await eventually(has_no_lag)


@pytest.mark.parametrize("has_transactions", [True, False])
async def test_a_history_begins_with_the_archive(db, engine, target, tmp_path, monkeypatch, has_transactions):
    monkeypatch.setattr(Sink, "has_transactions", has_transactions)
    await db.execute(f"""{ITEMS.format("2, history_retention = '1ms'")};
        CREATE ARCHIVE cold WITH (url = '{tmp_path / "cold"}') AS SELECT * FROM item;
        INSERT INTO item SELECT n, 'old' FROM range(6) r(n); DELETE FROM item WHERE id = 1""")
    await catch_up(engine)
    assert await records_in(engine, (await table_of(engine, "item")).tuples) == []
    target.refuses = lambda row: row["id"] == 3
    made = await db.execute(f"INSERT INTO item VALUES (2, 'new'); {SINK} FROM history(item)")
    await catch_up(engine)
    target.refuses = lambda row: False
    await db.retry_suspense("item")
    await catch_up(engine)
    assert (len(target.history), made.warnings) == (8, [])
    assert copied(target) == await rows(db, "FROM item")


async def test_a_sink_whose_creation_was_cut_off_hinders_nothing(db, engine, target):
    await db.execute(f"{ITEMS.format(4)}; {SINK} FROM item; INSERT INTO item VALUES (1, 'a')")
    await engine.catalog.refresh()
    await engine.catalog.connectors.update(engine.catalog.connectors.get("copy"), state="creating", topics={})
    await catch_up(engine)
    assert (await shown(db, "copy"))["state"] == "creating"
    await db.execute("DROP SINK copy; DROP TABLE item")
