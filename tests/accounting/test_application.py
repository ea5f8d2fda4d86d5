"""Accounting as a part of the platform: its statement, its worker, its grants and its backup."""

import re

import pytest

import rowtide
from rowtide.arrays import binary
from rowtide.engine import Engine
from rowtide.log import Partition, Records
from rowtide.settings import Settings
from rowtide.suspense.reading import SuspenseSnapshot
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.worker import Worker
from rowtide_schemas.table import TableName
from tests.accounting.books import audit, balances, put, rows
from tests.accounting.samples import allocation, job
from tests.forking import COMMAND, Forked
from tests.manual import PAGES
from tests.serving import Served
from tests.support import eventually


async def work_until_idle(folder):
    engine = await Engine.open(Settings.load(url=str(folder)))
    await Worker(engine).run_until_idle()
    await engine.close()


async def test_a_query_warns_until_a_worker_has_taken_every_step(centre, tmp_path, monkeypatch):
    monkeypatch.setattr("rowtide_agents.accounting.reviews._PAGE", 2)
    await put(centre, "jobs", *map(job, range(30)))
    await centre.catch_up()
    await put(centre, "rates", {"resource": "cpu", "since": "2000-01-01", "price": 2})
    behind = await centre.db.latest("SELECT spent FROM accounting.balances")
    assert [*behind] == [{"spent": 30}]
    assert behind.warnings[0].startswith("accounting.balances may be out of date: no worker")

    await work_until_idle(tmp_path / "books")
    current = await centre.db.latest("SELECT spent FROM accounting.balances")
    assert ([*current], current.warnings) == ([{"spent": 60}], [])
    [node] = (row for row in await centre.db.execute("SHOW LINEAGE") if row["kind"] == "application")
    assert (node["lag"], "table:accounting.jobs" in node["reads"]) == (0, True)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            "INSERT INTO accounting.ledger VALUES (1, 'grant', 'me', 5, now(), '', '', '')",
            "Only the accounting",
        ),
        ("DELETE FROM accounting.balances", "Only the accounting agent writes"),
        ("ALTER TABLE accounting.ledger SET (history_retention = '1s')", "cannot be altered"),
        ("ALTER TABLE accounting.jobs DROP COLUMN qos", "needs the column qos"),
        ("ALTER TABLE accounting.jobs ALTER processors TYPE DOUBLE", "needs the column processors"),
        ("ALTER TABLE accounting.jobs DROP CONSTRAINT short_project", "needs the constraint short_project"),
        ("ALTER TABLE accounting.members SET (latest_retention = '1 day')", "none can expire"),
        ("DROP TABLE accounting.rates CASCADE", "part of an application"),
        ("CREATE APPLICATION accounting", "already exists"),
        ("CREATE APPLICATION acounting", "There are: accounting"),
        ("DROP APPLICATION accounting", "DROP DATABASE"),
    ],
)
def test_what_would_break_the_books_is_refused(installed, statement, message):
    with pytest.raises(rowtide.Error, match=message):
        installed.execute(statement)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with rowtide.connect(tmp_path_factory.mktemp("books")) as db:
        db.execute("CREATE APPLICATION accounting")
        yield db


async def test_dropping_the_database_removes_it_all_and_no_other_tables_are_taken_over(centre):
    await put(centre, "jobs", job(1))
    await centre.catch_up()
    await centre.db.execute("DROP DATABASE accounting CASCADE; CREATE DATABASE accounting")
    await centre.db.execute("CREATE TABLE accounting.ledger (mine INT)")
    with pytest.raises(rowtide.QueryError, match=r"which has accounting\.ledger"):
        await centre.install()
    await centre.db.execute("DROP TABLE accounting.ledger")
    await centre.install()
    await put(centre, "jobs", job(1, processors=2))
    assert await balances(centre) == {"project:physics": -2}
    await audit(centre)


async def test_through_a_server_each_account_sees_only_what_its_roles_give_it(tmp_path):
    async def seen_by(name):
        async with rowtide.aio.connect(server.url, token=tokens[name]) as db:
            await Centre(db).install()
            usage = await rows(Centre(db), "SELECT project, user_name FROM accounting.usage ORDER BY ALL")
            with pytest.raises(rowtide.Forbidden):
                await db.latest("FROM accounting.jobs")
            return usage, sorted(await balances(Centre(db)))

    with Served(tmp_path / "log", worker=True) as server:
        tokens = {name: server.token_for(name) for name in ("Pia", "ana", "bo", "cy", "audit")}
        async with rowtide.aio.connect(server.url, token=tokens["cy"]) as db:
            with pytest.raises(rowtide.Forbidden):
                await Centre(db).install()
        async with rowtide.aio.connect(server.url, token=server.token) as db:
            await (centre := Centre(db)).install()
            await put(centre, "jobs", job(1), job(2, user_name="bo", project="lasers"), job(3, project="art"))
            assert len(await balances(centre)) == 3
            assert await seen_by("ana") == ([], [])
            await put(centre, "projects", {"name": "lasers", "parent": "physics"})
            await put(centre, "users", {"name": "audit", "role": "auditor"})
            await put(centre, "allocations", allocation("p", 10))
            pia = {"project": "physics", "user_name": "pia", "role": "pi"}
            await put(centre, "members", pia, {"project": "physics", "user_name": "ana"})
            assert await seen_by("Pia") == ([("lasers", "bo"), ("physics", "ana")], ["p"])
            assert await seen_by("ana") == ([("physics", "ana")], ["p"])
            assert await seen_by("bo") == await seen_by("cy") == ([], [])
            assert (await seen_by("audit"))[1] == ["p", "project:art"]
            await db.execute("DELETE FROM accounting.members WHERE user_name = 'pia'")
            assert await seen_by("Pia") == ([], [])


async def test_the_books_go_on_after_a_backup_and_a_restore(centre, tmp_path):
    await put(centre, "allocations", allocation("p", 10))
    await put(centre, "jobs", job(1), job(2, project="art"))
    await centre.catch_up()
    await put(centre, "jobs", job(3))
    for folder, command in (("books", "backup"), ("copy", "restore")):
        assert Forked(COMMAND, "--url", tmp_path / folder, command, tmp_path / "saved").wait() == 0
    async with rowtide.aio.connect(tmp_path / "copy") as db:
        await put(copy := Centre(db), "allocations", allocation("a", 10, project="art"))
        await put(copy, "jobs", job(1))
        assert await balances(copy) == {"p": 8, "a": 9}
        await audit(copy)


async def test_the_manuals_statements_run(centre):
    page = PAGES["accounting"].read_text()
    await put(centre, "jobs", job(1, processors=2))
    for block in re.findall(r"^```sql\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        await centre.catch_up()
        answer = await centre.db.execute(block)
    assert [*answer] == [{"total": 0}]
    await audit(centre)


async def test_a_query_warns_when_only_time_has_outdated_it(centre):
    await put(centre, "allocations", allocation("p", 10))
    await centre.hold(
        machine="m1", user_name="ana", project="physics", processors=1, wall_seconds=1, lasts_seconds=1
    )

    async def warns():
        return (await centre.db.latest("FROM accounting.balances")).warnings

    await eventually(warns, every=0.2)
    current = await centre.query("SELECT held FROM accounting.balances")
    assert ([*current], current.warnings) == ([{"held": 0}], [])


async def test_a_view_of_an_output_warns_when_the_output_is_behind(centre, tmp_path):
    await centre.db.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(jobs) AS n FROM accounting.usage")
    await work_until_idle(tmp_path / "books")
    assert (await centre.db.latest("FROM total")).warnings == []
    await put(centre, "jobs", job(1))
    [warning] = (await centre.db.latest("FROM total")).warnings
    assert warning.startswith("accounting.usage may be out of date")


async def test_suspense_has_an_invalid_record_once_without_reading_the_jobs_again(
    centre, tmp_path, monkeypatch
):
    engine = centre.db.backend.engine
    topic = engine.catalog.table(TableName("accounting", "jobs")).tuples
    await engine.log.append([Records(Partition(topic, 0), binary([b"not Avro"]))])
    await put(centre, "jobs", job(1))
    stages = "SELECT stage FROM suspense(accounting.jobs)"
    assert [*await centre.db.latest(stages)] == [{"stage": "decode"}]
    monkeypatch.setattr(SuspenseSnapshot, "_unjudged", lambda *_: pytest.fail("read again"))
    assert await rows(centre, stages) == [("decode",)]
    await work_until_idle(tmp_path / "books")
    assert await rows(centre, stages) == [("decode",)]
    activity = await centre.db.execute("SHOW ACTIVITY")
    assert [row["suspended"] for row in activity if row["name"] == "accounting.jobs"] == [1]
