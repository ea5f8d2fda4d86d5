import asyncio
from types import SimpleNamespace

import pyarrow as pa
import pytest

import rowtide
from rowtide.coordination.heartbeats import Heartbeat, TaskName
from rowtide.engine import Engine
from rowtide.log import Records, TopicSpec
from rowtide.settings import Settings
from rowtide_agents.holds import hold
from rowtide_agents.latest import LatestAgent
from rowtide_agents.retention import trim_table
from rowtide_agents.worker import Worker
from tests.engine.helpers import (
    JOBS,
    job,
    records_in,
    running,
    states,
    table_of,
    value,
    with_empty_cache,
    work,
)
from tests.metrics.helpers import surveyed
from tests.support import compact, eventually

pytestmark = pytest.mark.direct


async def winners_written(engine, count, name="jobs"):
    async def written():
        return len(await records_in(engine, (await table_of(engine, name)).latest)) >= count

    await eventually(written)
    return await records_in(engine, (await table_of(engine, name)).latest)


async def test_workers_share_the_work_and_follow_new_and_dropped_tables(db, engine, url):
    other = await Engine.open(Settings.load(url=url))
    first, second = Worker(engine), Worker(other)
    async with running(first.run()) as still_first:
        async with running(second.run()):
            await db.publish("jobs", map(job, range(100)), create=JOBS)
            await eventually(lambda: len(first._tasks) == len(second._tasks) == 2)
            assert len(await winners_written(engine, 100)) == 100
            await db.execute(f"DROP TABLE jobs; {JOBS}")
        await db.publish("jobs", map(job, range(50)))
        assert len(await winners_written(engine, 50)) == 50
        assert not still_first.done()
    await other.close()


async def test_only_winners_are_written_to_the_compacted_topic(jobs, engine, monkeypatch):
    monkeypatch.setattr(engine.log, "tidy", lambda: asyncio.sleep(0))
    for seconds in (20, 10, 30):
        await jobs.publish("jobs", [job(1, seconds=seconds)])
        await work(engine)
    await jobs.execute("DELETE FROM jobs")
    await work(engine)
    written = await records_in(engine, (await table_of(engine)).latest)
    assert [(key, content is None) for _, key, content in written] == [
        (b"1", False),
        (b"1", False),
        (b"1", True),
    ]


async def kept_offsets(engine, topic):
    starts, ends = await engine.log.starts(topic.partitions), await engine.log.ends(topic.partitions)
    return sum(ends[partition] - starts[partition] for partition in topic.partitions)


def samples(worker, name):
    return {
        s.labels["agent"]: s.value
        for family in worker.metrics.collect()
        for s in family.samples
        if s.name == name
    }


async def test_history_is_trimmed_only_below_the_agents_checkpoint(db, engine, url):
    await db.execute(JOBS.replace("WITH (", "WITH (history_retention = '1 ms', "))
    await db.publish("jobs", map(job, range(100)))
    table, worker = await table_of(engine), Worker(engine)
    published = await kept_offsets(engine, table.tuples)

    async def held_back():
        await worker.keep_house()
        return samples(worker, "rowtide_retention_held_offsets").get("latest(main.jobs)", 0) >= 100

    await eventually(held_back)
    assert await kept_offsets(engine, table.tuples) == published
    assert await surveyed(engine, "rowtide_agent_lag_offsets") == {"latest(main.jobs)": published}

    await worker.run_until_idle()
    assert await records_in(engine, table.tuples) == []
    assert samples(worker, "rowtide_retention_held_offsets") == {"latest(main.jobs)": 0}
    assert len(await with_empty_cache(url, states)) == 100


async def test_nothing_expires_unless_it_is_asked_to_or_because_a_workers_clock_is_fast(
    jobs, engine, move_clock
):
    await jobs.execute(
        "CREATE TABLE lines (n INT) WITH (history_retention = '1 hour'); INSERT INTO lines VALUES (1)"
    )
    await jobs.publish("jobs", [job(1)])
    move_clock(days=4000)
    await work(engine)
    move_clock(days=0)
    assert await value(jobs.history("SELECT count(*) FROM jobs, lines")) == 1


async def test_a_topic_made_again_under_an_agent_is_a_named_error_and_stops_no_other(jobs, engine, caplog):
    await jobs.execute("CREATE TABLE other (n INT PRIMARY KEY)")
    await jobs.publish("jobs", [job(1)])
    table, worker = await table_of(engine), Worker(engine)
    async with running(worker.run()):
        await winners_written(engine, 1)
        assert samples(worker, "rowtide_agent_failures_total")["latest(main.jobs)"] == 0
        await engine.log.delete_topics([table.tuples])
        [impostor] = await engine.log.create_topics([TopicSpec(table.tuples.name, 4)])
        await engine.log.append([Records(each, pa.array([b"x"] * 50)) for each in impostor.partitions])
        await eventually(lambda: samples(worker, "rowtide_agent_failures_total")["latest(main.jobs)"])
        await jobs.publish("other", [{"n": 1}])
        await winners_written(engine, 1, "other")
    assert "latest(main.jobs)" in caplog.text
    for attempt in (work(engine), states(jobs), jobs.publish("jobs", [job(2)])):
        with pytest.raises(rowtide.TopicGone, match=r"main\.jobs"):
            await attempt


async def test_tuples_removed_before_the_agent_read_them_are_a_named_error(jobs, engine):
    await jobs.publish("jobs", [job(1)])
    await engine.log.trim(await engine.log.ends((await table_of(engine)).tuples.partitions))
    with pytest.raises(rowtide.PositionLost):
        await work(engine)


async def test_a_task_that_fails_on_another_worker_ends_the_wait_for_idleness(db, engine, url, monkeypatch):
    monkeypatch.setattr("rowtide_agents.pulse.EVERY_SECONDS", 0.2)
    other, step = await Engine.open(Settings.load(url=url)), LatestAgent.step
    monkeypatch.setattr(
        LatestAgent, "step", lambda me, *rest: 1 / 0 if me._engine is other else step(me, *rest)
    )
    await db.publish("jobs", map(job, range(100)), create=JOBS)
    async with running((failing := Worker(other)).run()):
        await eventually(lambda: failing.metrics.failures.total())
        with pytest.raises(rowtide.Error, match=r"latest\(main.jobs\) is failing on .*division by zero"):
            await asyncio.wait_for(work(engine), 8)
    await other.close()


@pytest.mark.parametrize(
    ("error", "longest"),
    [(rowtide.LogError, 4), (rowtide.CacheError, 4), (rowtide.Fenced, 4), (KeyError, 15)],
)
async def test_a_task_is_tried_again_soon_however_long_it_has_failed(tmp_path, monkeypatch, error, longest):
    async def fail(_):
        raise error("It goes on and on.")

    async def sleep(seconds):
        pauses.append(seconds)
        await asyncio.sleep(0.001)

    pauses = []
    monkeypatch.setattr("rowtide_agents.worker.Task.run", fail)
    monkeypatch.setattr("rowtide_agents.worker._HOUSEKEEPING_SECONDS", 0)
    monkeypatch.setattr("rowtide_agents.worker.asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute("CREATE TABLE t (n INT) WITH (partitions = 1)")
    engine = await Engine.open(Settings.load(url=str(tmp_path)))
    async with running(Worker(engine).run()):
        await eventually(lambda: sum(pause >= longest for pause in pauses) > 3)
    await engine.close()
    assert max(pauses) == longest


async def test_housekeeping_reports_a_failure_and_goes_on(engine, monkeypatch, caplog):
    monkeypatch.setattr("rowtide_agents.worker._HOUSEKEEPING_SECONDS", 0.01)
    attempts = []

    async def full_disk():
        attempts.append(1)
        raise rowtide.LogError("The disk is full.")

    monkeypatch.setattr(engine.log, "tidy", full_disk)
    async with running(Worker(engine).run()):
        await eventually(lambda: len(attempts) > 1)
    assert "The disk is full." in caplog.text


@pytest.mark.direct
async def test_heartbeats_follow_a_task_from_its_start_to_its_tables_end(jobs, engine, url, monkeypatch):
    asker, agent_id = await Engine.open(Settings.load(url=url)), (await table_of(engine)).agent_id

    async def heard(*statuses):
        async def said():
            tasks = await asker.heartbeats.of(agent_id)
            return sorted(each.heartbeat.status for each in tasks.values()) == list(statuses) and tasks

        return list((await eventually(said)).values())

    assert await asker.heartbeats.of(agent_id) == {}
    async with running(Worker(engine).run()):
        assert all(each.attended for each in await heard(*["running"] * 4))
        with monkeypatch.context() as patch:
            patch.setattr(LatestAgent, "step", lambda *_: 1 / 0)
            await jobs.publish("jobs", [job(1)])
            errors = {each.heartbeat.error for each in await heard("failing", *["running"] * 3)}
        assert errors == {None, "ZeroDivisionError: division by zero"}
        recovered = await heard(*["running"] * 4)
        assert sum(each.heartbeat.state_bytes > 0 for each in recovered) == 1
        assert not any(each.heartbeat.error for each in recovered)

        later = await asker.clock.now() + 60_000
        with monkeypatch.context() as patch:
            patch.setattr(asker.clock, "now", lambda: asyncio.sleep(0, later))
            assert not any(each.attended for each in await heard(*["running"] * 4))
    assert not any(each.attended for each in await heard(*["stopped"] * 4))

    await jobs.execute("DROP TABLE jobs")
    await Worker(engine).keep_house()
    assert await asker.heartbeats.of(agent_id) == {}
    await asker.close()


@pytest.mark.direct
async def test_the_last_owners_farewell_does_not_hide_the_next(engine):
    task = TaskName("agent", 0)
    for worker, status in [("a", "running"), ("b", "running"), ("a", "stopped")]:
        await engine.heartbeats.publish({task: Heartbeat(worker, status)})
    assert (await engine.heartbeats.of("agent"))[0].heartbeat == Heartbeat("b", "running")


@pytest.mark.direct
async def test_a_farewell_that_was_compacted_away_unread_leaves_no_worker_standing(engine, log_url):
    task = TaskName("agent", 0)
    await engine.heartbeats.publish({task: Heartbeat("a", "running")})
    assert await engine.heartbeats.any_worker()
    for worker, status in [("a", "stopped"), ("b", "running"), ("b", "stopped")]:
        await engine.heartbeats.publish({task: Heartbeat(worker, status)})
    await compact(log_url, "_rowtide.tasks")
    assert (await engine.heartbeats.of("agent"))[0].heartbeat == Heartbeat("b", "stopped")
    assert not await engine.heartbeats.any_worker()


@pytest.mark.parametrize("meanwhile", ["a longer retention", "an app"])
async def test_trimming_heeds_what_came_after_its_round_began(tmp_path, meanwhile):
    engine = await Engine.open(Settings.load(url=str(tmp_path)))
    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute("CREATE TABLE t (n INT) WITH (history_retention = '1 ms'); INSERT INTO t VALUES (1)")
        table = await table_of(engine, "t")
        if meanwhile == "an app":
            await hold(engine.catalog, table, "app", [table.tuples])
        else:
            await db.execute("ALTER TABLE t SET (history_retention = '1 day')")
    await trim_table(engine, table, [])
    assert len(await records_in(engine, table.tuples)) == 1
    await engine.close()
