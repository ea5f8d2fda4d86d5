import asyncio
import json
import random
import shutil
import socket
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest

import rowtide
from rowtide.coordination.changelog import Checkpoint
from rowtide.engine import Engine
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.log import Partition, Records
from rowtide.settings import Settings
from rowtide_agents.latest import LatestAgent
from rowtide_agents.runner import Task
from tests.engine.helpers import (
    JOBS,
    append,
    at,
    avro,
    framed,
    job,
    records_in,
    states,
    table_of,
    tuples,
    value,
    with_empty_cache,
    work,
)
from tests.support import compact, eventually


async def assert_everywhere(expected, db, engine, url):
    """With no worker, with one, and from the compacted topic once the table's own topic is gone."""
    assert await states(db) == expected
    assert await with_empty_cache(url, states) == expected
    await work(engine)
    table = await table_of(engine)
    await asyncio.gather(
        *(compact(engine.settings.url, each.name) for each in (table.latest, table.changelog))
    )
    await engine.log.trim(await engine.log.ends(table.tuples.partitions))
    assert await with_empty_cache(url, states) == expected
    assert await states(db) == expected
    kept = {int(key) for _, key, content in await records_in(engine, table.latest) if content}
    assert kept == set(expected)


async def test_an_older_tuple_never_overwrites_a_newer(jobs, engine, url):
    await jobs.publish("jobs", [job(1, "B", 20), job(2, "first", 5), job(3, "early", -(10**9))])
    await work(engine)
    await jobs.publish("jobs", [job(1, "A", 10), job(2, "tie", 5), job(3, "earlier", -2 * 10**9)])
    await assert_everywhere({1: "B", 2: "tie", 3: "early"}, jobs, engine, url)


async def test_an_older_tuple_never_undoes_a_delete(jobs, engine, url):
    await jobs.publish("jobs", [job(1, "B", 20), job(2), job(3)])
    assert await value(jobs.execute("DELETE FROM jobs WHERE job_id IN (1, 2, 99)")) == 2
    await assert_everywhere({3: "queued"}, jobs, engine, url)

    shutil.rmtree(engine.settings.cache_dir)
    await jobs.publish("jobs", [job(1, "late", 25), job(2, "back", changed_at=datetime.now(UTC))])
    await assert_everywhere({2: "back", 3: "queued"}, jobs, engine, url)


async def test_delete_removes_a_row_dated_in_the_future(jobs):
    await jobs.publish("jobs", [job(1, changed_at=datetime.now(UTC) + timedelta(minutes=30))])
    await jobs.execute("DELETE FROM jobs")
    assert await states(jobs) == {}
    assert await value(jobs.history("SELECT count(*) FROM jobs")) == 1


async def test_with_no_event_time_arrival_decides_whatever_the_clock_says(db, engine, url, move_clock):
    await db.execute("CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, state TEXT)")
    await db.execute("INSERT INTO jobs VALUES (1, 'a'), (1, 'b'), (2, 'a'), (3, 'a')")
    move_clock(minutes=10)
    await db.execute("DELETE FROM jobs WHERE job_id > 1; INSERT INTO jobs VALUES (2, 'again')")
    await assert_everywhere({1: "b", 2: "again"}, db, engine, url)


async def test_a_tuple_with_no_event_time_of_its_own_is_dated_on_arrival(jobs):
    await jobs.publish("jobs", [job(1, "undated", changed_at=None), job(1, "old", 0)])
    [(state, time)] = tuples(await jobs.latest("SELECT state, _ts FROM jobs"))
    assert state == "undated"
    assert abs(time - datetime.now(UTC)) < timedelta(minutes=1)


async def test_keys_go_where_javas_partitioner_puts_them(db, engine):
    keys = {"354afe16-939a-4ea8-8e17-8bb0840b6886": 4, "f562ac3b-2224-4e25-a0ab-56094e10c239": 5}
    await db.execute("CREATE TABLE t (id TEXT PRIMARY KEY) WITH (partitions = 10)")
    await db.publish("t", [{"id": key} for key in keys])
    written = await records_in(engine, (await table_of(engine, "t")).tuples)
    assert {key.decode(): partition for partition, key, _ in written} == keys


async def test_a_foreign_partitioner_changes_no_answer(jobs, engine, url):
    table = await table_of(engine)
    await jobs.publish("jobs", [job(number, "ours", 10) for number in range(40)])
    for partition in range(4):
        theirs = [number for number in range(40) if zlib.crc32(str(number).encode()) % 4 == partition]
        values = [avro(table, job(number, "theirs", 5 + 10 * (number % 2))) for number in theirs]
        await append(engine, table.tuples, partition, values)

    await jobs.execute("CREATE TABLE ours (job_id INT PRIMARY KEY); INSERT INTO ours FROM range(40)")
    assert await value(jobs.latest("SELECT count(*) FROM jobs JOIN ours USING (job_id)")) == 40
    await assert_everywhere({n: "theirs" if n % 2 else "ours" for n in range(40)}, jobs, engine, url)
    homes = {
        key: partition
        for partition, key, _ in await records_in(engine, (await table_of(engine, "ours")).tuples)
    }
    assert {key: partition for partition, key, _ in await records_in(engine, table.latest)} == homes


async def test_a_winner_on_its_way_between_partitions_is_seen(jobs, engine, url):
    table = await table_of(engine)
    await append(engine, table.tuples, 0, [avro(table, job(number)) for number in range(20)])
    agent = LatestAgent(engine, table)
    only_task = asyncio.create_task(Task(engine, agent, 0).run())
    await eventually(lambda: records_in(engine, table.moves))
    only_task.cancel()
    await asyncio.gather(only_task, return_exceptions=True)
    assert len(await records_in(engine, table.latest)) < 20
    assert len(await with_empty_cache(url, states)) == 20


async def test_the_schema_id_of_a_foreign_key_does_not_matter(jobs, engine, url):
    table, keys = await table_of(engine), []
    for name in ("JobKey", "OtherKey"):
        schema = {"type": "record", "name": name, "fields": [{"name": "job_id", "type": "long"}]}
        keys.append(framed(await engine.catalog.registry.register(json.dumps(schema)), schema, {"job_id": 7}))
    await append(engine, table.tuples, 0, [avro(table, job(7, "a", 1))], keys[:1])
    await append(engine, table.tuples, 1, [avro(table, job(7, "b", 2)), avro(table, job(8))], [keys[1], b"?"])
    await jobs.publish("jobs", [job(9)])
    assert await states(jobs) == {7: "b", 8: "queued", 9: "queued"}

    await append(engine, table.tuples, 2, [None, None, None], [keys[0], b"8", b"nine"])
    assert tuples(await jobs.latest("SELECT key, stage FROM suspense(jobs)")) == [(b"nine", "decode")]
    await assert_everywhere({9: "queued"}, jobs, engine, url)


@dataclass
class SteppedBack:
    """A batch from a broker whose clock was put back."""

    partition: Partition
    values: pa.Array
    append_times: np.ndarray
    next_offset: int = 2

    def offsets(self):
        return np.arange(2)

    def header(self, name):
        return pa.nulls(2, pa.binary())


async def test_a_later_arrival_wins_though_the_logs_clock_steps_back(db, engine):
    await db.execute("CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, state TEXT)")
    table = await table_of(engine)
    values = [avro(table, {"job_id": 1, "state": state}) for state in ("first", "second")]
    created = table.versions[0].since
    batch = SteppedBack(table.tuples.partitions[0], pa.array(values), np.array([created + 9000, created]))
    winners = Winners.of_tuples(engine.tuples.read(table, batch), Checkpoint().arrivals(batch))
    assert winners.values.to_pylist() == values[1:]
    assert Checkpoint().after(batch) == (2, created + 9000)


@pytest.mark.parametrize("seed", range(2))
async def test_latest_equals_a_simple_model(jobs, engine, url, private_cache, seed, request):
    # Each way to the log has stories of its own.
    chance, table = random.Random(request.node.callspec.id), await table_of(engine)
    model = {}

    def apply(key, seconds, state):
        if seconds >= model.get(key, (-1, None))[0]:
            model[key] = seconds, state

    def expected():
        return {key: state for key, (_, state) in model.items() if state}

    # Times that foreign clients use are all different, since a tie between partitions has no model.
    foreign_times = iter(chance.sample([n + 0.5 for n in range(2000)], 2000))
    for step in range(60):
        keys = [chance.randrange(25) for _ in range(chance.randint(1, 12))]
        match chance.choices(["publish", "foreign", "tombstone", "work", "forget"], [9, 4, 4, 1, 1])[0]:
            case "publish":
                rows = [(key, 100 * chance.randrange(20), f"{step}.{n}") for n, key in enumerate(keys)]
                await jobs.publish("jobs", [job(key, state, seconds) for key, seconds, state in rows])
            case "foreign":
                rows = [(key, next(foreign_times), f"{step}.{n}") for n, key in enumerate(keys)]
                values = [avro(table, job(key, state, seconds)) for key, seconds, state in rows]
                await append(engine, table.tuples, chance.randrange(4), values)
            case "tombstone":
                rows = [(keys[0], next(foreign_times), None)]
                time = str(int(at(rows[0][1]).timestamp() * 1e6)).encode()
                await append(
                    engine, table.tuples, chance.randrange(4), [None], [str(keys[0]).encode()], ts=time
                )
            case "work":
                rows = []
                await work(engine)
                await engine.log.trim(await engine.log.ends(table.tuples.partitions))
            case "forget":
                rows = []
                shutil.rmtree(private_cache, ignore_errors=True)
                assert await with_empty_cache(url, states) == expected()
        for row in rows:
            apply(*row)
        if chance.random() < 0.4:
            assert await states(jobs) == expected()
    await assert_everywhere(expected(), jobs, engine, url)


async def test_a_lookup_reads_no_other_key(local, monkeypatch):
    await local.execute(
        """CREATE TABLE t (site TEXT, day DATE, n BIGINT, v INT, PRIMARY KEY (site, day, n));
           INSERT INTO t SELECT 's|' || range % 3, DATE '2020-01-01' + (range % 2)::INT, range, -range FROM range(50);
           CREATE TABLE u (n INT PRIMARY KEY, w INT); INSERT INTO u SELECT range, range FROM range(50)"""
    )
    monkeypatch.delattr(LatestStore, "scan")
    for sql, parameters, expected in [
        ("SELECT v FROM t WHERE n = 7 AND day = '2020-01-02' AND site = 's|1'", [], [(-7,)]),
        (
            "SELECT v FROM t WHERE (site = ? AND day = ?) AND n IN (?, 13, 8) ORDER BY 1",
            ["s|1", at(86400).date(), 7],
            [(-13,), (-7,)],
        ),
        ("SELECT w FROM u WHERE 7 = n AND w > 100", [], []),
        ("SELECT w + 1 FROM u WHERE n = ?", ["7"], [(8,)]),
        ("FROM main.u SELECT w WHERE n = 7.0", [], [(7,)]),
        ("SELECT w FROM u WHERE n = 7.4", [], []),
        ("SELECT w FROM u WHERE n = ?", [None], []),
        ("SELECT w FROM u WHERE n = ?", [2**40], []),
        ("SELECT w FROM u WHERE n = ?", [np.int64(7)], [(7,)]),
        ("SELECT w FROM u WHERE n IN (7, 7)", [], [(7,)]),
        ("SELECT a.w, b.w FROM u a JOIN u b ON a.n < b.n WHERE a.n = 1 AND b.n = 2", [], [(1, 2)]),
    ]:
        assert tuples(await local.latest(sql, parameters)) == expected, sql


async def test_expired_rows_are_gone_from_lookups_scans_and_joins(db, move_clock):
    await db.execute(JOBS.replace("WITH (", "WITH (latest_retention = '1 hour', "))
    now = datetime.now(UTC)
    await db.publish("jobs", [job(1, changed_at=now - timedelta(minutes=50)), job(2, changed_at=now), job(3)])
    assert await states(db) == {1: "queued", 2: "queued"}

    move_clock(minutes=20)
    assert await states(db) == {2: "queued"}
    assert len(await db.latest("SELECT * FROM jobs WHERE job_id = 1")) == 0
    assert tuples(await db.history("SELECT job_id FROM jobs JOIN latest(jobs) USING (job_id)")) == [(2,)]
    assert await value(db.history("SELECT count(*) FROM jobs")) == 3


async def test_a_query_waits_for_an_open_transaction_to_see_later_publishes(kafka_url):
    engine = await Engine.open(Settings.load(url=kafka_url))
    async with rowtide.aio.connect(kafka_url) as db, rowtide.aio.connect(kafka_url, timeout=2) as impatient:
        await db.execute(JOBS.replace("WITH (", "WITH (partitions = 1, "))
        table = await table_of(engine)
        async with engine.log.writer("slow") as writer, writer.transaction() as transaction:
            await transaction.append([Records(table.tuples.partitions[0], pa.array([avro(table, job(1))]))])
            await db.publish("jobs", [job(2)])
            patient = asyncio.create_task(states(db))
            with pytest.raises(rowtide.OpenTransaction):
                await states(impatient)
            assert not patient.done()
        assert await patient == {1: "queued", 2: "queued"}
    await engine.close()


@pytest.mark.parametrize("published_since", [0, 1, 3])
async def test_a_log_put_back_from_a_backup_is_believed_over_the_caches(tmp_path, published_since):
    folder, backup = tmp_path / "log", tmp_path / "backup"

    async def publish_and_work(*rows):
        engine = await Engine.open(Settings.load(url=str(folder)))
        async with rowtide.aio.connect(folder) as db:
            for row in rows:
                await db.publish("jobs", row, create=JOBS.replace("WITH (", "WITH (partitions = 1, "))
            await work(engine)
            winners = {int(key) for _, key, _ in await records_in(engine, (await table_of(engine)).latest)}
            await engine.close()
            return set(await states(db)), winners

    await publish_and_work(job(0))
    shutil.copytree(folder, backup)
    assert await publish_and_work(job(100, seconds=9)) == ({0, 100}, {0, 100})
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)
    again = range(100, 100 + published_since)
    assert await publish_and_work(*map(job, again)) == ({0, *again}, {0, *again})


async def test_a_copy_of_a_folder_does_not_share_its_cache(tmp_path):
    async with rowtide.aio.connect(tmp_path / "a") as db:
        await db.publish("jobs", [job(0)], create=JOBS)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    async with rowtide.aio.connect(tmp_path / "a") as first, rowtide.aio.connect(tmp_path / "b") as second:
        await second.publish("jobs", [job(0, "second")])
        await first.publish("jobs", [job(0, "first")])
        assert (await states(first), await states(second)) == ({0: "first"}, {0: "second"})


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM jobs JOIN range(1) ON range = job_id",
        "DELETE FROM jobs, range(0)",
        "DELETE FROM jobs USING range(0)",
        "DELETE FROM jobs TABLESAMPLE 0%",
        "DELETE FROM jobs LIMIT 1",
        "INSERT INTO jobs (job_id) VALUES (3), (4) (5)",
        "INSERT INTO jobs (job_id) VALUES (3), (4) LIMIT 1",
        "ALTER TABLE jobs DROP COLUMN",
        "DROP TABLE",
    ],
)
async def test_a_statement_that_is_not_understood_whole_does_nothing(local, sql):
    await local.publish("jobs", [job(1), job(2)], create=JOBS)
    with pytest.raises(rowtide.QueryError):
        await local.execute(sql)
    assert await states(local) == {1: "queued", 2: "queued"}


async def test_delete_does_what_its_count_says(local):
    soon = datetime.now(UTC) + timedelta(minutes=30)
    await local.publish("jobs", [job(1), job(2, changed_at=soon)], create=JOBS)
    assert await value(local.execute("DELETE FROM main.jobs WHERE main.jobs.job_id = 1", since="10m")) == 1
    await local.execute("ALTER TABLE jobs SET (max_future = '1m')")
    with pytest.raises(rowtide.QueryError, match="cannot be deleted yet"):
        await local.execute("DELETE FROM jobs")
    assert await states(local) == {2: "queued"}


@pytest.mark.parametrize(
    ("condition", "parameters"),
    [("n = 'x'", []), ("n IN (?)", [[1, 2]]), ("day = '1/1/2020'", []), ("day = 5", [])],
)
async def test_a_key_of_the_wrong_type_is_an_error_as_in_any_query(local, condition, parameters):
    key = condition.split()[0]
    await local.execute(
        f"CREATE TABLE t (n INT, day DATE, PRIMARY KEY ({key})); INSERT INTO t VALUES (1, '2020-01-01')"
    )
    for ask in (local.history, local.latest):
        with pytest.raises(rowtide.QueryError):
            await ask(f"SELECT * FROM t WHERE {condition}", parameters)


async def test_delete_reaches_rows_that_have_expired(local):
    await local.publish(
        "jobs", [job(1), job(2)], create=JOBS.replace("WITH (", "WITH (latest_retention = '1d', ")
    )
    assert await value(local.execute("DELETE FROM jobs WHERE job_id = 1 AND NOT EXISTS (FROM jobs)")) == 1
    await local.execute("ALTER TABLE jobs SET (latest_retention = NULL)")
    assert await states(local) == {2: "queued"}


async def test_a_row_dated_today_can_follow_todays_delete(local):
    await local.execute(
        """CREATE TABLE jobs (job_id INT PRIMARY KEY, state TEXT, day DATE) WITH (event_time = 'day');
           INSERT INTO jobs VALUES (1, 'a', current_date), (2, 'a', current_date - 5);
           DELETE FROM jobs;
           INSERT INTO jobs VALUES (1, 'again', current_date), (2, 'older', current_date - 2)"""
    )
    assert await states(local) == {1: "again"}


async def test_machines_that_share_a_home_folder_have_caches_of_their_own(tmp_path, monkeypatch):
    listed = [SimpleNamespace(mountpoint=f"{tmp_path}/home", fstype="lustre")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    for machine in ("node1", "node2"):
        monkeypatch.setattr(socket, "gethostname", lambda machine=machine: machine)
        async with rowtide.aio.connect(tmp_path / "log", cache_dir=tmp_path / "home") as db:
            await db.publish("jobs", job(1), create=JOBS)
            assert await states(db) == {1: "queued"}
    assert len(list(tmp_path.glob("home/*/*/latest-1.sqlite"))) == 2
