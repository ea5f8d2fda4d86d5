"""SHOW ACTIVITY, SHOW LINEAGE and SHOW WORKERS, and what /metrics makes of the same figures."""

import asyncio
import sqlite3
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import get_args

import pyarrow as pa
import pytest

import rowtide
from rowtide.connectors.protocol import Backlog
from rowtide.coordination.heartbeats import WORKERS, Heartbeat, TaskName
from rowtide.errors import LogError
from rowtide.log import Partition, Records
from rowtide.settings import Settings
from rowtide.survey.agents import Kind
from rowtide.survey.survey import Survey
from rowtide_agents.backup.restoring import restore
from rowtide_agents.backup.taking import back_up
from rowtide_agents.pulse import Pulse
from rowtide_agents.roster import built_in_agents
from rowtide_agents.worker import Worker
from rowtide_connectors.sqlite import SQLiteSource
from rowtide_schemas.table import TableName
from tests.engine.helpers import append, avro, table_of, work
from tests.metrics.helpers import by, check_with_promtool, samples, scrape, surveyed
from tests.support import eventually
from tests.views.keeping import BY_SITE, JOBS, move_log_clock, on_both_logs, view, working


async def activity(db):
    return by(await db.execute("SHOW ACTIVITY"), "name")


async def lineage(db):
    return by(await db.execute("SHOW LINEAGE"), "id")


async def offsets_of_jobs(engine):
    return sum((await engine.log.ends((await table_of(engine)).tuples.partitions)).values())


@on_both_logs
async def test_the_rate_is_of_committed_tuples_however_they_came(db, engine):
    await db.execute("CREATE TABLE t (n INT) WITH (partitions = 1); CREATE TABLE empty (n INT)")
    table = await table_of(engine, "t")
    await db.execute("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
    await append(engine, table.tuples, 0, [avro(table, {"n": 3})])
    async with engine.log.writer("aborting") as writer:
        with suppress(ZeroDivisionError):
            async with writer.transaction() as transaction:
                await transaction.append([Records(Partition(table.tuples, 0), pa.array([b"x"] * 50))])
                raise ZeroDivisionError
    shown = await activity(db)
    assert abs(shown["main.t"].pop("last_published") - datetime.now(UTC)) < timedelta(minutes=1)
    assert shown == {
        "main.empty": {"kind": "table", "tuples_per_second": 0, "last_published": None, "suspended": 0},
        "main.t": {"kind": "table", "tuples_per_second": 0.3, "suspended": 0},
    }
    await db.publish("t", [{"n": n} for n in range(7)])
    assert (await activity(db))["main.t"]["tuples_per_second"] == 1


async def test_tuples_leave_the_rate_and_stay_in_the_total(db, engine, monkeypatch):
    move_log_clock(monkeypatch)
    await db.execute("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
    table, survey = await table_of(engine, "t"), Survey(engine)
    assert (await survey.flows())[table.id].tuples == 0
    await db.execute("INSERT INTO t VALUES (2), (3)")
    published = (await activity(db))["main.t"]["last_published"]
    move_log_clock(monkeypatch, minutes=1)

    async def is_quiet():
        return (await activity(db))["main.t"]["tuples_per_second"] == 0

    await eventually(is_quiet)
    assert (await activity(db))["main.t"]["last_published"] == published
    assert (await survey.flows())[table.id][::2] == (0, 2)


async def test_little_of_a_fast_table_is_read(db, engine, monkeypatch):
    await db.execute("CREATE TABLE t (n BIGINT) WITH (partitions = 1)")
    table, survey, spans, reader = await table_of(engine, "t"), Survey(engine), [], engine.log.reader
    await survey.flows()
    await db.publish("t", pa.table({"n": range(100_000)}))

    def noting(start, until):
        spans.extend(until[each] - start[each] for each in start if each.topic == table.tuples)
        return reader(start, until)

    monkeypatch.setattr(engine.log, "reader", noting)
    for _ in range(2):
        assert (await survey.flows())[table.id][::2] == pytest.approx((10_000, 100_000), rel=0.001)
    assert spans == [2000]


async def test_the_offsets_that_a_restore_skips_are_neither_tuples_nor_lag(db, engine, tmp_path):
    await db.execute("CREATE TABLE t (n BIGINT) WITH (partitions = 1); INSERT INTO t VALUES (1)")
    await back_up(engine, tmp_path / "backup")
    await restore(Settings.load(url=str(tmp_path / "restored")), tmp_path / "backup")
    async with rowtide.aio.connect(tmp_path / "restored") as restored:
        assert (await activity(restored))["main.t"]["last_published"]
        await restored.publish("t", pa.table({"n": range(5000)}))
    async with rowtide.aio.connect(tmp_path / "restored") as restored:
        assert (await activity(restored))["main.t"]["tuples_per_second"] == pytest.approx(500, rel=0.01)
        assert (await lineage(restored))["table:main.t"]["lag"] == pytest.approx(5000, rel=0.01)


async def test_callers_share_one_look_until_the_catalog_changes(db, engine, monkeypatch):
    monkeypatch.setattr("rowtide.survey.survey.SHARED_SECONDS", 3600)
    survey = Survey(engine)
    first, second = await asyncio.gather(survey.flows(), survey.flows())
    assert first is second is await survey.flows()
    assert await survey.agents() is await survey.agents() is not await survey.agents(fresh=True)
    await db.execute("CREATE TABLE t (n INT)")
    assert (await table_of(engine, "t")).id in await survey.flows()


@pytest.mark.parametrize("log_url", ["kafka"], indirect=True)
async def test_an_open_transaction_hides_only_its_own_table(db, engine, monkeypatch):
    monkeypatch.setattr("rowtide.survey.ends._PATIENCE_SECONDS", 1.2)
    await db.execute("CREATE TABLE held (n INT) WITH (partitions = 1)")
    await db.execute("CREATE TABLE free (n INT) WITH (partitions = 1)")
    table = await table_of(engine, "held")
    async with engine.log.writer("stuck") as writer, writer.transaction() as transaction:
        await transaction.append([Records(Partition(table.tuples, 0), pa.array([avro(table, {"n": 1})]))])
        rates = {name: row["tuples_per_second"] for name, row in (await activity(db)).items()}
    assert rates == {"main.free": 0, "main.held": None}


async def test_suspended_is_what_suspense_holds(db, engine):
    async def check(**expected):
        await work(engine)
        shown = await activity(db)
        for name, count in expected.items():
            assert (
                shown[f"main.{name}"]["suspended"] == count == len(await db.latest(f"FROM suspense({name})"))
            )

    await db.execute("CREATE TABLE t (k INT PRIMARY KEY, s TEXT) WITH (partitions = 1)")
    await db.execute(view("v", "SELECT k, s::INT AS n FROM t", "partitions = 1"))
    await db.publish("t", [{"k": 1, "s": "a"}, {"k": 2, "s": "b"}, {"k": "bad"}], on_error="suspend")
    await append(engine, (await table_of(engine, "t")).tuples, 0, [b"junk"])
    await db.discard_suspense("t")
    await db.publish("t", [{"k": "worse"}], on_error="suspend")
    await check(t=1, v=2)
    await db.execute("INSERT INTO t VALUES (1, '1')")
    await check(t=1, v=1)


async def test_suspense_that_cannot_be_counted_has_no_count_rather_than_an_old_one(db, engine, monkeypatch):
    await db.execute("CREATE TABLE t (n INT); CREATE TABLE clean (n INT)")

    async def after_a_bad_row():
        await db.publish("t", [{"n": "bad"}], on_error="suspend")
        return {name: row["suspended"] for name, row in (await activity(db)).items()}

    assert await after_a_bad_row() == {"main.clean": 0, "main.t": 1}
    for limit in ("_PATIENCE_SECONDS", "_MOST_OFFSETS"):
        with monkeypatch.context() as patch:
            patch.setattr(f"rowtide.survey.suspended.{limit}", 0)
            assert await after_a_bad_row() == {"main.clean": 0, "main.t": None}
    assert await after_a_bad_row() == {"main.clean": 0, "main.t": 4}


async def test_a_scrape_says_that_it_is_incomplete_while_the_log_is_down(db, engine, monkeypatch):
    async def down(_):
        raise LogError("The log does not answer.")

    await db.execute(JOBS)
    await engine.catalog.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(engine.log, "ends", down)
        assert await surveyed(engine, "rowtide_survey_complete") == {"": 0}
        assert await surveyed(engine, "rowtide_agent_lag_offsets") == {}
    assert await surveyed(engine, "rowtide_survey_complete") == {"": 1}


async def test_a_connectors_error_is_valid_text_and_never_goes_to_prometheus(db, engine, tmp_path):
    await db.execute(f"""{JOBS};
        CREATE SINK copy WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/copy.db') AS FROM jobs""")
    await engine.catalog.refresh()
    task = TaskName(engine.catalog.connectors.find("copy").agent_id, 0)
    await engine.heartbeats.publish({task: Heartbeat("w", "failing", error="caf\udce9")})
    assert (await lineage(db))["sink:copy"]["error"] == r"caf\udce9"
    assert await surveyed(engine, "rowtide_connector_state") == {"copy sink failed": 1}


async def test_lineage_agrees_with_each_kinds_own_listing(db, engine, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE item (id INTEGER PRIMARY KEY, price INTEGER)")
    await db.execute(f"""{JOBS}; {view("by_site", BY_SITE)};
        CREATE SOURCE shop WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/shop.db', tables = 'item');
        CREATE SINK copy WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/copy.db') AS SELECT * FROM jobs;
        CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs;
        CREATE METRIC load AS FROM by_site""")

    async def check():
        nodes = await lineage(db)
        for kind, name in {
            "view": "main.by_site",
            "source": "shop",
            "sink": "copy",
            "archive": "cold",
        }.items():
            [own], node = await db.execute(f"SHOW {kind}s"), nodes[f"{kind}:{name}"]
            assert (node["state"], node["lag"]) == (own["state"], own["lag"]), kind
        return nodes

    nodes = await check()
    assert {id: node["reads"] for id, node in nodes.items()} == {
        "source:shop": [],
        "table:main.item": ["source:shop"],
        "table:main.jobs": [],
        "view:main.by_site": ["table:main.jobs"],
        "sink:copy": ["table:main.jobs"],
        "archive:cold": ["table:main.jobs"],
        "metric:load": ["view:main.by_site"],
    }
    assert [nodes["view:main.by_site"][each] for each in ("state", "lag", "lag_unit")] == [
        "no worker",
        await offsets_of_jobs(engine),
        "offsets",
    ]
    assert "no worker keeps it up" in nodes["metric:load"]["error"]
    await engine.heartbeats.publish({TaskName(WORKERS, 0): Heartbeat("idle")})
    assert (await check())["view:main.by_site"]["state"] == "backfilling"
    await db.execute("DROP SOURCE shop; DROP SINK copy; DROP ARCHIVE cold FORCE")
    await work(engine)
    await db.execute("ALTER VIEW by_site PAUSE")
    assert [(await lineage(db))["view:main.by_site"][each] for each in ("state", "lag")] == ["paused", 0]


async def test_the_survey_knows_just_the_agents_that_a_worker_runs(tmp_path):
    sqlite = f"connector = 'sqlite', url = 'sqlite:///{tmp_path}/shop.db'"
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE item (id INTEGER PRIMARY KEY)")
    async with rowtide.aio.connect(tmp_path / "log") as db:
        await db.execute(f"""{JOBS}; {view("by_site", BY_SITE)};
            CREATE OR REPLACE MATERIALIZED VIEW by_site AS {BY_SITE} HAVING count(*) > 1;
            CREATE SOURCE shop WITH ({sqlite}); CREATE SINK copy WITH ({sqlite}) AS FROM jobs;
            CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs;
            CREATE APPLICATION accounting; CREATE APPLICATION data""")
        engine = db.backend.engine
        surveyed = (await Survey(engine).agents()).items()
        assert {(id, each.duty.name, each.duty.tasks) for id, each in surveyed} == {
            (agent.id, agent.name, agent.changelog.partition_count) for agent in built_in_agents(engine)
        }
        assert {each.duty.kind for _, each in surveyed} == set(get_args(Kind))


async def test_a_source_that_hangs_holds_nobody_up(db, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE item (id INTEGER PRIMARY KEY)")
    await db.execute(f"CREATE SOURCE shop WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/shop.db')")
    answering = threading.Event()
    monkeypatch.setattr("rowtide.survey.backlogs._PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr("rowtide.connectors.status.PATIENCE_SECONDS", 3600)
    monkeypatch.setattr(SQLiteSource, "backlog", lambda *_: answering.wait(30) and Backlog(7))

    async def lag():
        node = (await lineage(db))["source:shop"]
        return node["lag"] and (node["lag"], node["lag_unit"])

    assert await lag() is None
    answering.set()
    assert await eventually(lag) == (7, "changes")


async def test_workers_are_listed_while_they_live(db, engine):
    await db.execute(JOBS)
    assert list(await db.execute("SHOW WORKERS")) == []

    async def has_its_tasks():
        return [(row["tasks"], row["failing"]) for row in await db.execute("SHOW WORKERS")] == [(3, 0)]

    async with working(engine):
        await eventually(has_its_tasks)
    assert list(await db.execute("SHOW WORKERS")) == []


async def test_every_idle_worker_is_listed_and_is_forgotten_once_it_has_gone(db, engine):
    async def are_both_idle():
        return [row["tasks"] for row in await db.execute("SHOW WORKERS")] == [0, 0]

    async with Pulse(engine.heartbeats).beating():
        async with Pulse(engine.heartbeats).beating():
            await eventually(are_both_idle)
        await Worker(engine).keep_house()
        assert [each.attended for each in (await engine.heartbeats.all()).values()] == [True]


def say(server, heartbeats):
    server.call(server.host.engine.heartbeats.publish(heartbeats))


def test_an_account_is_shown_only_what_its_grants_show(server, admin, ana):
    admin.execute(f"""{JOBS}; {view("by_site", BY_SITE)}; CREATE METRIC secret_metric AS FROM jobs;
        CREATE TABLE secret (n INT); CREATE TABLE part (n INT); INSERT INTO part VALUES (1), (2);
        GRANT SELECT ON by_site TO ana; GRANT SELECT ON part TO ana WHERE n = 1""")
    catalog = server.host.engine.catalog
    task = TaskName(catalog.views.of(catalog.table(TableName("main", "by_site"))).current.agent_id, 0)
    say(server, {task: Heartbeat("secret-host", "failing", error="secret value")})
    try:
        unknown = dict.fromkeys(("tuples_per_second", "last_published", "suspended"))
        assert by(ana.execute("SHOW ACTIVITY"), "name") == {
            "main.by_site": unknown | {"kind": "view", "tuples_per_second": 0},
            "main.part": unknown | {"kind": "table"},
        }
        unknown = dict.fromkeys(("state", "lag", "lag_unit", "error")) | {"reads": []}
        assert by(ana.execute("SHOW LINEAGE"), "id") == {
            "view:main.by_site": unknown | {"name": "main.by_site", "kind": "view", "state": "failed"},
            "table:main.part": unknown | {"name": "main.part", "kind": "table"},
        }
        assert list(ana.execute("SHOW VIEWS")) == [
            dict.fromkeys(("lag", "state_bytes", "suspended", "error"))
            | {"database": "main", "name": "by_site", "state": "failed"}
        ]
        [hers], [his] = ana.execute("SHOW WORKERS"), admin.execute("SHOW WORKERS")
        assert [name for name, value in hers.items() if value is not None] == ["last_seen"]
        assert (his["worker"], his["tasks"], his["failing"]) == ("secret-host", 1, 1)

        admin.execute("GRANT SELECT ON jobs TO ana")
        lag = server.call(offsets_of_jobs(server.host.engine))
        node = by(ana.execute("SHOW LINEAGE"), "id")["view:main.by_site"]
        assert (node["reads"], node["lag"], node["error"]) == (["table:main.jobs"], lag, "secret value")
    finally:
        say(server, {task: None})


def test_a_server_with_no_worker_tells_prometheus_of_every_agent(server, admin):
    admin.execute(f"{JOBS}; {view('kept', BY_SITE)}; {view('resting', BY_SITE)}; ALTER VIEW resting PAUSE")
    before, lag = scrape(server, "/metrics"), server.call(offsets_of_jobs(server.host.engine))
    assert samples(before, "rowtide_workers") == {"": 0}
    assert samples(before, "rowtide_agent_lag_offsets")["latest(main.jobs)"] == lag
    states = samples(before, "rowtide_agent_state")
    assert states["view(main.kept) view no worker"] == states["view(main.resting) view paused"] == 1

    jobs = server.host.engine.catalog.table(TableName("main", "jobs"))
    tasks = {TaskName(jobs.agent_id, n): Heartbeat("w", "running", state_bytes=10) for n in range(3)}
    admin.execute("INSERT INTO jobs VALUES (5, 'RAL', 1), (6, 'RAL', 1)")
    try:
        say(server, tasks)
        after = scrape(server, "/metrics")
        say(server, {TaskName(jobs.agent_id, 1): Heartbeat("w", "stopped")})
        assert samples(scrape(server, "/metrics"), "rowtide_agent_state")["latest(main.jobs) table no worker"]
    finally:
        say(server, dict.fromkeys(tasks))
    assert samples(after, "rowtide_agent_state")["latest(main.jobs) table running"] == 1
    # The server's audit table outlives each test, and another's worker may have spoken for it.
    sizes = samples(after, "rowtide_agent_state_bytes")
    assert {agent: size for agent, size in sizes.items() if "(main." in agent} == {"latest(main.jobs)": 30}
    assert samples(after, "rowtide_table_tuples_total")["main.jobs"] == 2
    assert samples(after, "rowtide_survey_complete") == samples(after, "rowtide_workers") == {"": 1}
    check_with_promtool(after)
