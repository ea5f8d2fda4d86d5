"""CREATE OR REPLACE, under readers and through crashes."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from rowtide.arrays import binary
from rowtide.errors import Fenced
from rowtide.log import Records
from rowtide.state import scratch_state
from rowtide_agents.steps import Moment
from rowtide_agents.views import cut_over
from rowtide_agents.views.agent import ViewAgent
from rowtide_agents.worker import Worker
from tests.archives.helpers import expire
from tests.engine.helpers import append, avro, records_in, running, table_of, take, work
from tests.support import eventually
from tests.views.keeping import (
    BY_SITE,
    JOBS,
    check,
    move_log_clock,
    on_both_logs,
    refusal,
    rows,
    shown,
    view,
    working,
)

LARGE = "SELECT site, count(*) AS jobs, sum(cpus) AS cpus FROM jobs WHERE cpus NOT IN (1, 4) GROUP BY site"
TOTAL = "SELECT sum(cpus) AS cpus FROM v"


async def is_replaced(engine):
    return engine.catalog.views.of(await table_of(engine, "v")).next is None


@on_both_logs
async def test_readers_see_only_the_rows_that_differ(db, engine):
    async with working(engine) as worker:
        await db.execute(f"{JOBS}; {view('v', BY_SITE)}; {view('total', TOTAL)}")
        async with db.continuous("SELECT site, cpus FROM v") as changes:
            await take(changes, 5)
            old = engine.catalog.views.of(await table_of(engine, "v")).current
            await db.execute(view("v", LARGE, replace=True))
            while not await is_replaced(engine):
                assert await rows(db, "SELECT cpus FROM v WHERE site IS NULL") == [(2,)]
            await db.execute("INSERT INTO jobs VALUES (9, 'NEW', 5)")
            assert {(change.op, *change.row.values()) for change in await take(changes, 3)} == {
                ("delete", "PIC", None),
                ("upsert", "RAL", 8),
                ("upsert", "NEW", 5),
            }
        assert await rows(db, "FROM total") == [(15,)]
        assert len(await rows(db, "FROM history(v) WHERE site IS NULL AND cpus = 2")) == 1
        await worker.keep_house()
    new = engine.catalog.views.of(await table_of(engine, "v")).current
    for spec in (old.topic_spec("changelog"), old.topic_spec("exchange"), new.topic_spec("draft")):
        assert await engine.log.find_topic(spec.name) is None
    assert not engine.cache.path(old.agent_id, "").exists()


async def test_final_rows_stay_through_a_replacement(db, engine, monkeypatch):
    query = "SELECT window_start, count(*) AS n FROM tumble(t, _ts, '1h') GROUP BY ALL"
    options = "partitions = 2, grace = '1m', idle = '200ms', emit = 'final'"
    move_log_clock(monkeypatch, hours=-2)
    await db.execute(f"CREATE TABLE t (n INT); INSERT INTO t VALUES (1); {view('v', query, options)}")
    async with working(engine):
        await rows(db, "FROM v")
        move_log_clock(monkeypatch, hours=0)
        await eventually(lambda: rows(db, "FROM v"))
        await db.execute(view("v", query, options, replace=True))
        await eventually(lambda: is_replaced(engine))
        assert await rows(db, "SELECT n FROM v") == await rows(db, "SELECT n FROM history(v)") == [(1,)]


HOURLY = "SELECT window_start, count(*) AS n FROM tumble(t, ts, '1h') GROUP BY ALL"
TIMED = "CREATE TABLE t (ts TIMESTAMPTZ) WITH (event_time = 'ts')"


@on_both_logs
async def test_a_backfill_is_closed_when_idle_and_before_it_replaces(db, engine):
    """Three of the table's four partitions are empty."""
    options = "partitions = 2, grace = '5m', idle = '1s', emit = 'final'"
    await db.execute(f"{TIMED}; {view('v', HOURLY, options)}")
    await click(engine, *range(100))
    await work(engine)
    assert len(await db.execute("FROM v")) == 98
    await db.execute(view("v", HOURLY, options, replace=True))
    await work(engine)
    assert await is_replaced(engine)
    assert len(await db.execute("FROM v")) == len(await db.execute("FROM history(v)")) == 98


async def test_a_replacement_waits_for_the_windows_that_an_earlier_silence_closed(db, engine, monkeypatch):
    options = "partitions = 2, grace = '5m', idle = '200ms', emit = 'final'"
    move_log_clock(monkeypatch, hours=-4)
    await db.execute(TIMED)
    await click(engine, 0)
    move_log_clock(monkeypatch, hours=-2)
    await db.execute(view("v", HOURLY, options))
    async with working(engine):
        assert await rows(db, "SELECT n FROM v") == [(1,)]
    await click(engine, 0)
    await db.execute(view("v", HOURLY, options, replace=True))
    await work(engine)
    assert not await is_replaced(engine)
    move_log_clock(monkeypatch, hours=0)
    async with working(engine):
        await eventually(lambda: is_replaced(engine))
        assert await rows(db, "SELECT n FROM history(v)") == [(1,), (2,)]


async def click(engine, *hours):
    table, start = await table_of(engine, "t"), datetime(2020, 1, 1, tzinfo=UTC)
    await append(engine, table.tuples, 1, [avro(table, {"ts": start + timedelta(hours=n)}) for n in hours])


async def test_columns_change_and_a_hidden_key_stays_hidden(db, engine):
    await db.execute(f"{JOBS}; {view('v', 'SELECT cpus, CAST(site AS INT) AS n FROM jobs')}")
    await work(engine)
    assert len(await rows(db, "FROM suspense(v)")) == (await shown(db, "v"))["suspended"] == 3
    await db.execute(view("v", "SELECT 1 AS never FROM jobs", replace=True))
    wider = "SELECT job_id, CAST(cpus AS BIGINT) AS cpus FROM jobs"
    await db.execute(f"CREATE OR REPLACE MATERIALIZED VIEW v AS {wider}")
    assert "has no column n" in await refusal(db, view("w", "SELECT n FROM v"))
    assert "job_id once its pending replacement" in await refusal(db, "SELECT job_id FROM v")
    assert await rows(db, "FROM v") == [(2, None)]
    await work(engine)
    await check(db, "v", wider)
    assert (await rows(db, "FROM suspense(v)"), (await shown(db, "v"))["suspended"]) == ([], 0)
    assert len(await rows(db, "SELECT DISTINCT _key FROM history(v)")) == 4


async def test_what_readers_could_not_follow_is_refused(db):
    await db.execute(f"{JOBS}; {view('v', BY_SITE)}; {view('total', TOTAL)}")
    for query, options, message in [
        (
            "SELECT cpus FROM jobs GROUP BY cpus",
            "partitions = 2",
            "this query's is (cpus INTEGER). Drop the view",
        ),
        ("SELECT sum(cpus) AS cpus FROM jobs", "partitions = 2", "not among its columns"),
        (
            BY_SITE.replace("count(*)", "'many'"),
            "partitions = 2",
            "cannot be read as VARCHAR. Cast as before",
        ),
        (BY_SITE, "partitions = 3", "partitions cannot change"),
        ("SELECT site FROM jobs GROUP BY site", "partitions = 2", "The view main.total uses the column cpus"),
        ("FROM v", "partitions = 2", "built on itself"),
        (
            "SELECT 'x' || cpus AS site, count(*) AS cpus FROM total GROUP BY 1",
            "partitions = 2",
            "built on itself",
        ),
    ]:
        assert message in await refusal(db, view("v", query, options, replace=True))


async def test_what_expired_tuples_added_is_not_lost_to_a_replacement(db, engine, tmp_path):
    total = "SELECT count(*) AS n FROM t"
    await db.execute(f"""CREATE TABLE t (n INT); {view("v", total)}; INSERT INTO t VALUES (1), (2);
        CREATE ARCHIVE ones WITH (url = '{tmp_path}') AS SELECT * FROM t WHERE n = 1""")
    await expire(db, engine, "t")
    assert "expired from main.t" in await refusal(db, view("v", total, replace=True))
    [warning] = (await db.execute(view("late", total))).warnings
    assert "leaves them out. It would read ones" in warning
    assert not (await db.execute(view("v", f"{total} WHERE n = 1", replace=True))).warnings
    assert "being replaced" in await refusal(db, "ALTER VIEW v SET (history_retention = NULL)")


async def test_history_retention_changes_with_the_state_kept(db, engine):
    await db.execute(f"{JOBS}; {view('v', BY_SITE)}")
    await work(engine)
    await db.execute("ALTER VIEW v SET (history_retention = '7d'); INSERT INTO jobs VALUES (5, 'RAL', 1)")
    assert "history_retention = '7 days'" in (await rows(db, "SHOW CREATE VIEW v"))[0][0]
    assert "only history_retention" in await refusal(db, "ALTER VIEW v SET (grace = '1m')")
    await work(engine)
    await check(db, "v", BY_SITE)
    assert engine.catalog.views.of(await table_of(engine, "v")).current.number == 1


async def test_a_replacement_that_names_no_retention_expires_no_history(db, engine):
    await db.execute(f"{JOBS}; {view('v', BY_SITE, 'partitions = 1, history_retention = NULL')}")
    await db.execute(f"CREATE OR REPLACE MATERIALIZED VIEW v AS {LARGE}")
    await work(engine)
    [(sql,)] = await rows(db, "SHOW CREATE VIEW v")
    assert sql.endswith(f"(history_retention = NULL, partitions = 1) AS\n{LARGE}")


async def test_a_replacement_waits_for_a_paused_view_that_it_reads(db, engine):
    await db.execute(f"{JOBS}; {view('v', BY_SITE)}; {view('copy', 'FROM jobs')}; ALTER VIEW copy PAUSE")
    await db.execute(view("v", LARGE.replace("FROM jobs", "FROM copy"), replace=True))
    await work(engine)
    await check(db, "v", BY_SITE)
    async with working(engine):
        assert (await shown(db, "v"))["state"] == "replacing"
        await db.execute("ALTER VIEW copy RESUME")
        await eventually(lambda: is_replaced(engine))
        await check(db, "v", LARGE)


async def test_a_paused_view_is_not_cut_over_though_its_replacement_has_caught_up(db, engine, monkeypatch):
    await db.execute(f"{JOBS}; {view('v', BY_SITE)}; {view('v', LARGE, replace=True)}")
    with monkeypatch.context() as patch:
        patch.setattr(engine.catalog, "begin_cut_over", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await work(engine)
    await db.execute("ALTER VIEW v PAUSE")
    async with working(engine):
        await db.execute(view("other", BY_SITE))
        await check(db, "other", BY_SITE)
        assert not await is_replaced(engine)
        await db.execute("ALTER VIEW v RESUME")
        await eventually(lambda: is_replaced(engine))


async def test_a_task_that_sleeps_through_a_cut_over_writes_nothing_afterwards(db, engine, monkeypatch):
    await db.execute(f"{JOBS}; {view('v', BY_SITE)}; {view('v', LARGE, replace=True)}")
    table = await table_of(engine, "v")
    before = engine.catalog.views.of(table)
    with monkeypatch.context() as patch:
        patch.setattr("rowtide_agents.worker.replace_when_ready", lambda *_: asyncio.Event().wait())
        async with working(engine):
            await cut_over._catch_up(engine, before, before.next)
    old = ViewAgent(engine, before, before.current)
    async with (
        engine.log.writer(f"{before.current.agent_id}.1") as old_writer,
        engine.log.writer(f"{before.next.agent_id}.1") as new_writer,
    ):
        await cut_over.replace_when_ready(engine, table, before.next)
        for writer in (old_writer, new_writer):
            with pytest.raises(Fenced):
                async with writer.transaction() as transaction:
                    await transaction.append(
                        [Records(table.tuples.partitions[0], binary([None]), binary([b"RAL"]))]
                    )
    with pytest.raises(Fenced), scratch_state() as state:
        list(old.step(old.gathering(), state, Moment(0, 0, frozenset())))


@pytest.mark.parametrize("written", [0, 1, "all"])
async def test_another_worker_finishes_a_cut_over_and_the_first_does_no_harm(
    db, engine, monkeypatch, written
):
    """The first is paused after some of its transactions, and wakes when the view has moved on."""
    write, halfway, waking = cut_over._write, asyncio.Event(), asyncio.Event()

    async def pausing(writer, table, differences):
        pages = [page for page in differences if len(page.keys)]
        await write(writer, table, iter(pages if written == "all" else pages[:written]))
        halfway.set()
        await waking.wait()
        await write(writer, table, iter(pages))

    await db.execute(f"{JOBS}; {view('v', BY_SITE)}")
    await work(engine)
    await db.execute(view("v", LARGE, replace=True))
    table = await table_of(engine, "v")
    generation = engine.catalog.views.of(table).next
    with monkeypatch.context() as patch:
        patch.setattr(cut_over, "_write", pausing)
        patch.setattr("rowtide_agents.worker.replace_when_ready", lambda *_: waking.wait())
        first = asyncio.create_task(cut_over.replace_when_ready(engine, table, generation))
        async with running(Worker(engine).run()):
            await halfway.wait()
    assert "no worker" in (await db.execute("FROM v")).warnings[0]
    assert "Try again" in await refusal(db, view("v", BY_SITE, replace=True))

    await db.execute("INSERT INTO jobs VALUES (2, 'RAL', 80)")
    await work(engine)
    before = await records_in(engine, table.tuples)
    waking.set()
    with pytest.raises(Fenced):
        await first
    await cut_over.cut_over(engine, table, generation)
    assert await records_in(engine, table.tuples) == before
    await check(db, "v", LARGE)
