"""A worker that runs until idle leaves no view behind, in whatever order its tasks get their turns."""

import asyncio
import time

import pytest

import rowtide
from rowtide_agents.idleness import Idleness, lag_of
from rowtide_agents.roster import built_in_agents
from rowtide_agents.runner import Task
from tests.engine.helpers import running, work
from tests.support import eventually
from tests.views.keeping import BY_SITE, JOBS, check, move_log_clock, on_both_logs, rows, view


def agent_named(engine, name):
    return next(agent for agent in built_in_agents(engine) if agent.name == name)


async def commit_once(engine, agent):
    """Each of its tasks, as when a worker takes them up."""
    for partition in agent.changelog.partitions:
        commits = []
        async with running(Task(engine, agent, partition.number, on_commit=commits.append).run()):
            await eventually(commits.copy)


@on_both_logs
async def test_a_task_that_starts_again_with_nothing_to_do_puts_no_view_behind(db, engine):
    await db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
    await db.execute(view("total", "SELECT sum(cpus) AS n FROM by_site"))
    await work(engine)
    for agent in built_in_agents(engine):
        await commit_once(engine, agent)
        assert [each.name for each in built_in_agents(engine) if await lag_of(engine.log, each)] == []
    await check(db, "by_site", BY_SITE)
    assert await rows(db, "FROM total") == [(15,)]


async def test_nor_does_one_that_has_never_had_anything_to_do(db, engine, monkeypatch):
    run = Task.run

    async def too_late(task):
        await (asyncio.Event().wait() if task._agent.name == "latest(main.jobs)" else run(task))

    await db.execute(
        f"CREATE TABLE jobs (id INT PRIMARY KEY); {view('total', 'SELECT count(*) AS n FROM jobs')}"
    )
    with monkeypatch.context() as patch:
        patch.setattr(Task, "run", too_late)
        await work(engine)
    await commit_once(engine, agent_named(engine, "latest(main.jobs)"))
    assert await rows(db, "FROM total") == [(0,)]


async def test_what_follows_a_view_that_recovers_at_the_last_moment_catches_up_too(db, engine, monkeypatch):
    evaluate, wait = engine.view_duck.run, Idleness.wait
    failing = True

    def faulty(sql, *arguments, **options):
        if "1234" in sql and failing:
            raise rowtide.LimitExceeded("It ran past the time limit.")
        if "4321" in sql:
            time.sleep(0.3)
        return evaluate(sql, *arguments, **options)

    async def has_caught_up():
        return not await lag_of(engine.log, agent_named(engine, "view(main.first)"))

    async def wait_and_recover(idleness):
        nonlocal failing
        await wait(idleness)
        failing = False
        await eventually(has_caught_up)

    await db.execute(JOBS)
    await db.execute(view("first", "SELECT job_id, cpus * 1234 AS n FROM jobs", "partitions = 1"))
    await db.execute(view("second", "SELECT job_id, n + 4321 AS n FROM first", "partitions = 1"))
    monkeypatch.setattr(engine.view_duck, "run", faulty)
    monkeypatch.setattr(Idleness, "wait", wait_and_recover)
    await work(engine)
    assert len(await rows(db, "FROM second")) == 4


@pytest.mark.parametrize(
    ("table", "query", "options", "count"),
    [
        ("(n INT PRIMARY KEY, ts TIMESTAMPTZ) WITH (latest_retention = '1h',", "FROM t", "", 0),
        (
            "(n INT, ts TIMESTAMPTZ) WITH (",
            "SELECT window_end, n, count(*) AS c FROM tumble(t, ts, '1m') GROUP BY ALL",
            ", grace = '1s', idle = '100ms', emit = 'final'",
            24,
        ),
    ],
    ids=["expiry", "final rows"],
)
async def test_what_takes_many_ticks_to_give_is_waited_for(
    db, engine, monkeypatch, table, query, options, count
):
    monkeypatch.setattr("rowtide.views.operators.shelf._EXPIRING_AT_ONCE", 1)
    monkeypatch.setattr("rowtide_agents.views.agent._TICK_SECONDS", 0.05)
    move_log_clock(monkeypatch, seconds=0)
    await db.execute(f"""CREATE TABLE t {table} event_time = 'ts', partitions = 1);
        INSERT INTO t SELECT range, now() FROM range(24); {view("v", query, f"partitions = 2{options}")}""")
    await work(engine)
    move_log_clock(monkeypatch, hours=2)
    await work(engine)
    assert len(await db.execute("FROM v")) == count
