import asyncio
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import faust
import pytest

import rowtide
from rowtide.errors import LogUnavailable, PositionLost
from rowtide_agents.faust import App
from rowtide_agents.faust.home import Home
from rowtide_agents.worker import Worker
from tests.support import compact, eventually

folder_only = pytest.mark.parametrize("url", ["embedded"], indirect=True)

JOBS = "CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT)"


class Job(faust.Record):
    id: int
    site: str


def jobs(ids):
    return [{"id": id, "site": f"s{id % 7}"} for id in ids]


async def rows(db, sql):
    return [tuple(row.values()) for row in await db.execute(sql)]


def counting(broken=(), seen=None):
    app = App("count-jobs")
    source = app.table_topic("jobs", value_type=Job)
    totals = app.table_topic("totals", create="CREATE TABLE totals (site TEXT PRIMARY KEY, n INT)")
    counts = app.Table("counts", default=int)

    @app.agent(source, name="count")
    async def count(stream):
        async for job in stream.group_by(Job.site):
            if job.id in broken:
                raise ValueError(f"job {job.id}")
            counts[job.site] += 1
            await totals.send(value={"site": job.site, "n": counts[job.site]})

    @app.agent(source, name="watch")
    async def watch(stream):
        async for job in stream:
            if seen is not None:
                seen.append(job.id)

    return app


async def totals_are(db, ids):
    return dict(await rows(db, "SELECT * FROM totals")) == Counter(job["site"] for job in jobs(ids))


async def test_failures_past_a_group_by_wait_in_suspense_and_a_retry_reaches_only_their_agent(db, workers):
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(300)))
    broken, seen = {19, 20, 150}, []
    await workers.until_idle(counting(broken, seen))
    assert await totals_are(db, set(range(300)) - broken)
    entries = list(await db.execute("SELECT * FROM suspense(jobs) ORDER BY reason"))
    assert [entry["reason"] for entry in entries] == [f"ValueError: job {id}" for id in (150, 19, 20)]
    async with workers.host() as host:
        topic = await host.engine.log.find_topic("main.jobs")
        for entry in entries:
            assert entry["source"] == "main.jobs"
            async with host.engine.log.reader(
                {topic.partitions[entry["partition"]]: entry["position"]}
            ) as reader:
                assert (await reader.read())[0].values[0].as_py() == entry["value"]
        # Recovery now meets gaps, and on Kafka a changelog that ends in no record.
        [changelog] = [
            each for each in host.engine.catalog.tables("faust")[0].topics.values() if "counts" in each.name
        ]
    await compact(workers.url, changelog.name)

    assert await db.retry_suspense("jobs") == (0, 0, 3)
    await workers.until_idle(counting({20}, seen))
    assert await totals_are(db, set(range(300)) - {20})
    assert await rows(db, "SELECT reason FROM suspense(jobs)") == [("ValueError: job 20",)]
    assert await rows(db, "SELECT count(*) FROM history(jobs)") == [(300,)]
    assert sorted(seen) == list(range(300))


async def test_workers_share_lanes_and_take_over_each_others_tables(db, workers):
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(100)))
    await workers.until_idle(counting())
    first, second = counting(seen=(by_first := [])), counting(seen=(by_second := []))
    async with workers.running(first):
        async with workers.running(second):
            await eventually(lambda: len(first.topics.lanes) == len(second.topics.lanes) == 2)
            assert first.is_leader() != second.is_leader()
            await db.publish("jobs", jobs(range(100, 200)))
            await eventually(lambda: totals_are(db, range(200)))
            await eventually(lambda: len(by_first + by_second) >= 100)
            assert set(by_first) - set(by_second)
            assert set(by_second) - set(by_first)
        await db.publish("jobs", jobs(range(200, 300)))
        await eventually(lambda: totals_are(db, range(300)))


@folder_only
async def test_a_worker_that_was_fenced_unawares_repeats_nothing(db, workers):
    await db.execute(JOBS)
    async with workers.running(app := counting()) as host:
        await eventually(lambda: app.topics.lanes)
        async with host.engine.log.writer(f"{app.producer.home.id}.3"):
            pass
        await db.publish("jobs", jobs(range(50)))
        await eventually(lambda: totals_are(db, range(50)))
    await workers.until_idle(counting())
    assert await rows(db, "SELECT count(*) FROM history(totals)") == [(50,)]


@folder_only
async def test_no_position_is_committed_while_its_output_is_not_durable(db, workers, monkeypatch):
    await db.execute(JOBS)
    app, refused = App("copy"), []
    copies = app.table_topic("copies", create=JOBS.replace("jobs", "copies"))

    @app.agent(app.table_topic("jobs"))
    async def copy(stream):
        async for event in stream.events():
            await event.forward(copies)

    async with workers.running(app) as host:
        await eventually(lambda: app.topics.lanes)
        log, append = host.engine.log, host.engine.log.append

        async def failing(writes, **options):
            if writes[0].partition.topic.name == "main.copies":
                refused.append(writes)
                raise LogUnavailable("The disk is full.")
            return await append(writes, **options)

        with monkeypatch.context() as patch:
            patch.setattr(log, "append", failing)
            await db.publish("jobs", jobs(range(20)))
            await eventually(lambda: len(refused) >= 2)
            partitions = (await log.find_topic("main.jobs")).partitions
            assert not any((await log.committed(app.producer.home.id, partitions)).values())

        async def all_copied():
            return await rows(db, "SELECT count(*) FROM copies") == [(20,)]

        await eventually(all_copied)


@folder_only
async def test_types_keys_checks_deletes_batches_and_plain_topics(db, workers):
    @dataclass
    class Note:
        id: int
        tag: uuid.UUID
        seen: datetime

    columns = "id INT PRIMARY KEY CHECK (id < {}), tag UUID, seen TIMESTAMPTZ"
    await db.execute(f"CREATE TABLE notes ({columns.format(9)}); CREATE TABLE copies ({columns.format(3)})")
    notes = [Note(id, uuid.uuid4(), datetime(2020, 1, id, tzinfo=UTC)) for id in (1, 2, 3)]
    await db.publish("notes", notes)
    await db.execute("DELETE FROM notes WHERE id = 1")
    app, got, numbers_seen = App("kinds"), [], []
    copies, numbers = app.table_topic("copies"), app.topic("numbers")

    @app.agent(app.table_topic("notes", value_type=Note, deletes=True))
    async def copy(stream):
        async for key, note in stream.items():
            got.append(note)
            await copies.send(key=key, value=note)
            await numbers.send(value=key, headers={"by": b"copy"})

    @app.agent(app.table_topic("notes"))
    async def in_batches(stream):
        async for batch in stream.take(3, within=60):
            raise KeyError(len(batch))

    @app.agent(numbers)
    async def divide(stream):
        async for event in stream.events():
            numbers_seen.append((2 // (event.value - 2), event.headers["by"]))

    await workers.until_idle(app)
    assert sorted(filter(None, got), key=lambda note: note.id) == notes
    assert [Note(**row) for row in await db.execute("SELECT * FROM copies")] == [notes[1]]
    assert await rows(db, "SELECT stage FROM suspense(copies)") == [("publish",)]
    assert await rows(db, "SELECT reason FROM suspense(notes)") == [("KeyError: 3",)] * 3
    assert sorted(numbers_seen) == [(-2, b"copy"), (-2, b"copy"), (2, b"copy")]
    assert await rows(db, "SELECT source, value FROM suspense(faust.kinds)") == [("numbers", b"2")]


@folder_only
async def test_a_key_that_raises_is_suspended_and_retried_even_from_a_view(db, workers):
    await db.execute(f"{JOBS}; CREATE MATERIALIZED VIEW mirror AS SELECT * FROM jobs")
    await db.publish("jobs", [{"id": 1, "site": "a"}, {"id": 2, "site": None}])
    async with workers.host() as host:
        await Worker(host.engine).run_until_idle()

    async def run(key):
        app = App("keys")
        sites = app.GlobalTable("sites")

        @app.agent(app.table_topic("mirror"))
        async def note(stream):
            async for job in stream.group_by(lambda job: key(job["site"]), name="site").through("hop"):
                sites[job["id"]] = job["site"] or "none"

        await workers.until_idle(app)
        return dict(sites)

    assert await run(str.upper) == {1: "a"}
    assert await db.retry_suspense("mirror") == (0, 0, 1)
    assert await run(str) == {1: "a", 2: "none"}


@folder_only
async def test_timers_send_and_expired_windows_are_not_restored(db, workers):
    await db.execute("CREATE TABLE hits (page TEXT, t TIMESTAMPTZ) WITH (event_time = 't')")
    await db.execute("INSERT INTO hits VALUES ('old', '2020-01-01'), ('new', now())")

    def build():
        app = App("windows", table_cleanup_interval=0.05)
        ticks = app.table_topic("ticks", create="CREATE TABLE ticks (n INT)")
        hits = app.Table("hits", default=int).tumbling(60, expires=3600)

        @app.agent(app.table_topic("hits"))
        async def count(stream):
            async for hit in stream:
                hits[hit["page"]] += 1

        @app.timer(0.05, on_leader=True)
        async def tick():
            await (await ticks.send(value={"n": 1}))
            ticked.set()

        return app, lambda: {page for page, _ in hits.table.data}

    ticked = asyncio.Event()
    app, pages = build()
    async with workers.running(app):
        await eventually(lambda: ticked.is_set() and pages() == {"new"})
    assert await rows(db, "SELECT DISTINCT n FROM ticks") == [(1,)]
    app, pages = build()
    restored = []

    @app.tables["hits"].on_recover
    async def note():
        restored.append(pages())

    await workers.until_idle(app)
    assert restored == [{"new"}]


@folder_only
async def test_retention_waits_for_an_app_until_its_table_is_dropped(db, workers):
    await db.execute(f"{JOBS} WITH (history_retention = '1 second', partitions = 1)")
    await db.publish("jobs", jobs([0]))
    await workers.until_idle(counting())
    async with workers.host() as host:
        log, worker = host.engine.log, Worker(host.engine)
        [partition] = (await log.find_topic("main.jobs")).partitions
        read = await log.ends([partition])
        await db.publish("jobs", jobs(range(1, 10)))
        await worker.run_until_idle()

        async def is_held():
            await worker.keep_house()
            return worker.metrics.held["faust.count_jobs"] >= 9

        await eventually(is_held)
        assert await log.starts([partition]) == read

        await log.trim({partition: read[partition] + 1})
        with pytest.raises(PositionLost, match=r"faust.count_jobs had yet to read.*main.jobs\[0\]"):
            await workers.until_idle(counting())

        await db.execute("DROP TABLE faust.count_jobs")
        await worker.keep_house()
        assert await log.starts([partition]) == await log.ends([partition])


@folder_only
async def test_mistakes_are_named(db, workers):
    with pytest.raises(rowtide.SettingsError, match="at-least-once"):
        App("a", processing_guarantee="exactly_once")
    with pytest.raises(rowtide.NotFound, match=r"no table main\.jobs"):
        await workers.until_idle(counting())
    await db.execute(JOBS)
    for topic, message in (
        ("main.jobs", "Use app.table_topic"),
        ("fine", "before it had an event. KeyError"),
    ):
        app = App("a")

        @app.agent(app.topic(topic))
        async def agent(stream):
            if "fine" in stream.channel.topics:
                raise KeyError("setting")
            await anext(aiter(stream))

        with pytest.raises(rowtide.Error, match=message):
            await workers.until_idle(app)


@folder_only
async def test_a_failure_while_a_grouping_key_is_awaited_strands_no_event(db, workers, caplog):
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(60)))
    app, seen = App("slow-keys"), set()

    async def site_of(job):
        await asyncio.sleep(0.01)
        return job["site"]

    @app.agent(app.table_topic("jobs"))
    async def fussy(stream):
        async for job in stream.group_by(site_of, name="site"):
            seen.add(job["id"])
            if len(seen) == 1:
                raise ValueError

    await workers.until_idle(app)
    assert seen == set(range(60))
    assert await rows(db, "SELECT count(*) FROM suspense(jobs)") == [(1,)]
    assert [record.levelname for record in caplog.records if record.exc_info] == ["WARNING"]


@folder_only
async def test_a_batch_that_was_cut_short_is_not_stranded(db, workers):
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(4)))
    app, seen = App("impatient"), []

    @app.agent(app.table_topic("jobs"))
    async def gather(stream):
        while stream.events_total < 4:
            with suppress(TimeoutError):
                await asyncio.wait_for(anext(stream.take(10, within=None)), 0.05)
        async for batch in stream.take(4, within=0.05):
            seen.extend(job["id"] for job in batch)

    await workers.until_idle(app)
    assert sorted(seen) == [0, 1, 2, 3]


@folder_only
async def test_through_a_channel_in_memory_is_refused(db, workers):
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(600)))
    app = App("hop")

    @app.agent(app.table_topic("jobs"))
    async def hop(stream):
        async for _ in stream.through(app.channel()):
            await asyncio.sleep(0.1)
            raise ValueError

    with pytest.raises(rowtide.Error, match="through needs a topic"):
        await workers.until_idle(app)


@folder_only
async def test_an_app_whose_positions_kafka_has_forgotten_counts_nothing_twice(db, workers, monkeypatch):
    def in_a_new_group(home, *arguments):
        opened(home, *arguments)
        home.id += "-forgotten"

    opened = Home.__init__
    await db.execute(JOBS)
    await db.publish("jobs", jobs(range(20)))
    await workers.until_idle(counting())
    await db.publish("jobs", jobs(range(20, 30)))
    monkeypatch.setattr(Home, "__init__", in_a_new_group)
    await workers.until_idle(counting(seen=(seen := [])))
    assert sorted(seen) == [*range(20, 30)]
    assert await totals_are(db, range(30))

    monkeypatch.setattr("rowtide_agents.faust.positions.FORMAT", 0)
    with pytest.raises(rowtide.FormatTooNew, match=r"app faust\.count_jobs has format 1"):
        await workers.until_idle(counting())


@folder_only
async def test_an_app_whose_positions_were_set_back_reads_from_there(db, workers, monkeypatch):
    def noted(home, *arguments):
        opened(home, *arguments)
        homes.append(home)

    opened, homes = Home.__init__, []
    monkeypatch.setattr(Home, "__init__", noted)
    await db.execute(JOBS)
    await db.publish("jobs", jobs([7] * 5))
    await workers.until_idle(counting())
    async with workers.host() as host, host.engine.log.writer("operator") as writer:
        ends = await host.engine.log.ends(homes[0].table("jobs").tuples.partitions)
        async with writer.transaction() as transaction:
            await transaction.advance(homes[0].id, {each: 3 for each, end in ends.items() if end})
    await workers.until_idle(counting(seen=(seen := [])))
    assert seen == [7, 7]
