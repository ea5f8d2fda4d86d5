import asyncio
import json
import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

import rowtide
from tests.engine.helpers import (
    append,
    at,
    avro,
    framed,
    job,
    records_in,
    states,
    table_of,
    take,
    tuples,
    value,
    with_empty_cache,
    work,
)
from tests.support import compact, eventually

ENTRIES = "SELECT stage, reason, position, value FROM suspense(jobs) ORDER BY position"


async def test_bad_records_stop_no_reader_and_are_suspended_once(jobs, engine, url):
    await jobs.execute("ALTER TABLE jobs ADD CHECK (100 // (cpus - 7) < 1000)")
    table = await table_of(engine)
    good = [avro(table, job(number)) for number in range(3)]
    bad = [b"\x01" + good[0][1:], good[0][:-3], b"\0\0\0\x03\xe7" + good[0][5:], avro(table, job(9, cpus=7))]
    async with jobs.continuous("SELECT job_id FROM jobs") as subscription:
        await append(engine, table.tuples, 0, [good[0], *bad[:2], good[1], *bad[2:], good[2]])
        assert [change.row["job_id"] for change in await take(subscription, 3)] == [0, 1, 2]

    before_any_worker = tuples(await jobs.latest(ENTRIES))
    assert [(stage, position, content) for stage, _, position, content in before_any_worker] == list(
        zip(["decode", "decode", "decode", "check"], [1, 2, 4, 5], bad, strict=True)
    )
    assert "no schema has the id 999" in before_any_worker[2][1]
    assert "fails on cpus = 7" in before_any_worker[3][1]
    for _ in range(2):
        await work(engine)
        shutil.rmtree(engine.settings.cache_dir, ignore_errors=True)
    assert len(await records_in(engine, table.suspense)) == 4
    assert tuples(await jobs.latest(ENTRIES)) == before_any_worker
    assert await with_empty_cache(url, states) == dict.fromkeys(range(3), "queued")
    assert await value(jobs.history("SELECT count(*) FROM jobs")) == 3


@pytest.mark.direct
async def test_an_outage_of_the_catalog_suspends_nothing(jobs, engine, monkeypatch):
    await jobs.execute("ALTER TABLE jobs ADD COLUMN queue TEXT")
    await jobs.publish("jobs", map(job, range(20)))
    refresh, outages = engine.catalog.refresh, []

    async def unreliable():
        in_a_task = "_keep_running" in asyncio.current_task().get_coro().__qualname__
        if in_a_task and len(outages) < 6:
            outages.append(1)
            raise rowtide.LogUnavailable("No answer.")
        await refresh()

    monkeypatch.setattr(engine.catalog, "refresh", unreliable)
    await work(engine)
    table = await table_of(engine)
    assert len(outages) == 6
    assert await records_in(engine, table.suspense) == []
    assert len(await records_in(engine, table.latest)) == 20


async def test_odd_records_and_headers_are_survived(jobs, engine):
    table = await table_of(engine)
    other = {"type": "record", "name": "Other", "fields": [{"name": "job_id", "type": "string"}]}
    misfit = framed(await engine.catalog.registry.register(json.dumps(other)), other, {"job_id": "x"})
    primitive = framed(await engine.catalog.registry.register('"string"'), '"string"', "x")
    future = avro(table, job(2, changed_at=datetime.now(UTC) + timedelta(days=1)))
    huge = avro(table, job(3, site=os.urandom(1_800_000).hex()))
    values = [b"", misfit, primitive, future, huge, None, avro(table, job(1, changed_at=None))]
    await append(engine, table.tuples, 0, values, ts=b"\xff9" * 30, origin=b"\xff")
    await append(engine, table.tuples, 0, [None], [b"1"], ts=b"9" * 17)
    await work(engine)

    assert tuples(await jobs.latest("SELECT job_id, _origin FROM jobs")) == [(1, "\ufffd")]
    reasons = [row["reason"] for row in await jobs.latest(ENTRIES)]
    causes = [
        "not Confluent",
        "does not fit",
        "does not fit",
        "max_future",
        "larger than 1 MB",
        "key",
        "max_future",
    ]
    assert [cause for cause, reason in zip(causes, reasons, strict=True) if cause not in reason] == []
    assert await jobs.retry_suspense("jobs") == (0, 7, 0)


@pytest.mark.parametrize("worker_first", [False, True])
async def test_a_retry_publishes_what_now_passes_exactly_once(jobs, engine, worker_first):
    table = await table_of(engine)
    await append(engine, table.tuples, 0, [avro(table, job(1, cpus=0)), b"garbage"], origin=b"node-7")
    assert await jobs.publish("jobs", [job(2, cpus=-1), job(3), job(4, queue="x")], on_error="suspend") == (
        1,
        2,
    )
    if worker_first:
        await work(engine)
    assert await jobs.retry_suspense("jobs") == (0, 4, 0)

    await jobs.execute("ALTER TABLE jobs DROP CONSTRAINT cpus_check; ALTER TABLE jobs ADD COLUMN queue TEXT")
    assert await states(jobs) == {3: "queued"}
    assert await jobs.retry_suspense("jobs") == (3, 1, 0)
    await work(engine)
    assert await jobs.retry_suspense("jobs") == (0, 1, 0)
    assert tuples(
        await jobs.history("SELECT job_id, cpus, queue, _origin = 'node-7' FROM jobs ORDER BY 1")
    ) == [
        (1, 0, None, True),
        (2, -1, None, False),
        (3, 1, None, False),
        (4, 1, "x", False),
    ]
    assert await value(jobs.latest("SELECT value FROM suspense(jobs)")) == b"garbage"


async def test_a_retried_tuple_keeps_its_time_and_loses_to_later_ones(db):
    await db.execute("CREATE TABLE jobs (job_id INT PRIMARY KEY, state TEXT CHECK (state <> 'old'))")
    await db.publish("jobs", [{"job_id": 1, "state": "old"}], on_error="suspend")
    first_published = await value(db.latest("SELECT published_at FROM suspense(jobs)"))
    await db.execute("ALTER TABLE jobs DROP CONSTRAINT state_check; INSERT INTO jobs VALUES (1, 'new')")
    assert await db.retry_suspense("jobs") == (1, 0, 0)
    assert await states(db) == {1: "new"}
    assert await value(db.history("SELECT _ts FROM jobs WHERE state = 'old'")) == first_published


async def test_a_delete_from_the_future_applies_once_its_time_has_come(jobs, engine):
    await jobs.execute("ALTER TABLE jobs SET (max_future = '0s')")
    await jobs.publish("jobs", [job(1)])
    soon = str(int((datetime.now(UTC).timestamp() + 2) * 1e6)).encode()
    await append(engine, (await table_of(engine)).tuples, 0, [None], [b"1"], ts=soon)
    assert await states(jobs) == {1: "queued"}

    async def retried():
        return (await jobs.retry_suspense("jobs")).published

    await eventually(retried)
    assert await states(jobs) == {}


async def test_racing_retries_publish_an_entry_once(jobs, url):
    await jobs.publish("jobs", [job(number, cpus=0) for number in range(50)], on_error="suspend")
    await jobs.execute("ALTER TABLE jobs DROP CONSTRAINT cpus_check")
    async with rowtide.aio.connect(url) as other:
        outcomes = await asyncio.gather(
            *(db.retry_suspense("jobs") for db in (jobs, other)), return_exceptions=True
        )
    assert all(isinstance(outcome, rowtide.Retried | rowtide.Fenced) for outcome in outcomes)
    await jobs.retry_suspense("jobs")
    assert await value(jobs.history("SELECT count(*) FROM jobs")) == 50


async def test_entries_are_chosen_by_id(jobs):
    async with jobs.producer("jobs", on_error="suspend") as producer:
        for number in range(3):
            await producer.send(job(number, cpus=0))
    await jobs.execute("ALTER TABLE jobs DROP CONSTRAINT cpus_check")
    ids = [row["id"] for row in await jobs.latest("SELECT id FROM suspense(jobs) ORDER BY position")]
    assert await jobs.discard_suspense("jobs", ids[:1]) == 1
    with pytest.raises(rowtide.NotFound, match=ids[0]):
        await jobs.retry_suspense("jobs", ids[:2])
    assert await jobs.retry_suspense("jobs", ids[1:2]) == (1, 0, 0)
    assert await states(jobs) == {1: "queued"}
    assert await value(jobs.latest("SELECT id FROM suspense(jobs)")) == ids[2]


async def test_a_row_that_broke_its_producers_predicate_is_never_retried_into_the_table(jobs):
    producer = await jobs.producer("jobs", where="site = 'RAL'", on_error="suspend")
    await producer.send(job(1, site="CERN"))
    with pytest.raises(rowtide.PublishRefused, match="predicate"):
        await producer.close()
    assert await jobs.retry_suspense("jobs") == (0, 0, 0)


async def test_a_check_that_fails_past_try_stops_nothing(local):
    await local.execute(
        "CREATE TABLE t (zone TEXT CHECK (zone <> 'Mars/Y') CHECK (hour(timezone(zone, TIMESTAMPTZ '2020-01-01')) < 24))"
    )
    zones = ["UTC", "Mars/X", "Asia/Tokyo", "Mars/Y", "UTC"]
    assert await local.publish("t", [{"zone": zone} for zone in zones], on_error="suspend") == (3, 2)
    first, second = [row["reason"] for row in await local.latest("FROM suspense(t) ORDER BY position")]
    assert "fails on zone = 'Mars/X'" in first
    assert "zone = 'Mars/Y' breaks" in second


async def test_a_verdict_never_changes(jobs, engine, url):
    table = await table_of(engine)
    wider = json.loads(table.definition.schema.text)
    wider["fields"].append({"name": "x", "type": ["null", "int"], "default": None})
    next_id = 1 + await engine.catalog.registry.register('{"type": "fixed", "name": "Newest", "size": 1}')
    guessed = framed(next_id, wider, job(1))
    await append(engine, table.tuples, 0, [guessed])
    await jobs.execute("ALTER TABLE jobs SET (latest_retention = '100000 days')")
    schema_id = await engine.catalog.registry.register(json.dumps(wider))
    assert schema_id == next_id
    await append(engine, table.tuples, 0, [framed(schema_id, wider, job(2, x=-1))])
    await jobs.execute("ALTER TABLE jobs ADD COLUMN x INT CHECK (x > 0)")

    assert tuples(await jobs.history("SELECT job_id FROM jobs")) == [(2,)]
    assert await value(jobs.latest("SELECT value FROM suspense(jobs)")) == guessed


async def test_huge_keys_and_headers_do_not_stop_the_worker(db, engine):
    await db.execute("CREATE TABLE t (name TEXT PRIMARY KEY)")
    table = await table_of(engine, "t")
    await append(engine, table.tuples, 0, [avro(table, {"name": "k" * 900_000})], origin=b"o" * 2_500_000)
    await append(engine, table.tuples, 0, [None], [b"k" * (4 * 1024 * 1024 - 10)])
    await work(engine)
    assert tuples(await db.latest("SELECT length(name), length(_origin) FROM t")) == [(900_000, 1024)]
    assert "too large" in await value(db.latest("SELECT reason FROM suspense(t)"))


async def test_a_retry_invents_no_value(jobs, engine):
    await jobs.publish("jobs", [job(1, site=object()), job(2, site=b"\xff")], on_error="suspend")
    table = await table_of(engine)
    await append(engine, table.tuples, 0, [avro(table, job(3, cpus=0, site="secret"))])
    for change in ("DROP COLUMN site", "ADD COLUMN site TEXT", "DROP CONSTRAINT cpus_check"):
        await jobs.execute(f"ALTER TABLE jobs {change}")
    assert await jobs.retry_suspense("jobs") == (1, 2, 0)
    assert tuples(await jobs.latest("SELECT job_id, site FROM jobs")) == [(3, None)]


async def test_a_record_of_something_else_is_not_read_as_defaults(db, engine):
    await db.execute(
        "CREATE TABLE notes (text TEXT); CREATE TABLE jobs (id INT DEFAULT 0 PRIMARY KEY, n INT)"
    )
    other = {"type": "record", "name": "Other", "fields": [{"name": "n", "type": "int"}]}
    record = framed(await engine.catalog.registry.register(json.dumps(other)), other, {"n": 1})
    for name, reason in [("notes", "none of the table's columns"), ("jobs", "key column id is not written")]:
        await append(engine, (await table_of(engine, name)).tuples, 0, [record])
        assert tuples(await db.history(f"FROM {name}")) == []
        assert reason in await value(db.latest(f"SELECT reason FROM suspense({name})"))


@pytest.mark.direct
async def test_a_settled_entry_frees_its_bytes_and_stays_settled(jobs, engine):
    table = await table_of(engine)
    await jobs.publish("jobs", [job(1, cpus=0, site="discarded")], on_error="suspend")
    await append(engine, table.tuples, 0, [avro(table, job(2, cpus=0, site="judged late"))])
    assert await jobs.discard_suspense("jobs") == 2
    await jobs.publish("jobs", [job(3, cpus=0, site="waiting")], on_error="suspend")
    await work(engine)
    await compact(engine.settings.url, table.suspense.name)

    kept = b"".join(content or b"" for _, _, content in await records_in(engine, table.suspense))
    assert (b"discarded" in kept, b"waiting" in kept) == (False, True)
    assert b"waiting" in await value(jobs.latest("SELECT value FROM suspense(jobs)"))


async def test_a_retried_row_has_the_defaults_of_its_first_publish(local):
    await local.execute("CREATE TABLE t (n INT CHECK (n > 0), seen TIMESTAMPTZ DEFAULT now())")
    await local.publish("t", [{"n": 0}, {"n": -1, "SEEN": at(0)}], on_error="suspend")
    between = datetime.now(UTC)
    await local.execute("ALTER TABLE t DROP CONSTRAINT n_check")
    assert await local.retry_suspense("t") == (2, 0, 0)
    [given, filled] = [row["seen"] for row in await local.history("FROM t ORDER BY n")]
    assert at(0) == given < filled < between


async def test_what_python_cannot_print_or_utf8_hold_is_suspended_too(local):
    await local.execute("CREATE TABLE t (n INT)")
    assert await local.publish("t", [{"n": 10**5000}, {"\ud800": 1}], on_error="suspend") == (0, 2)
    huge, unknown = (row["reason"] for row in await local.latest("FROM suspense(t) ORDER BY position"))
    assert "out of range" in huge
    assert unknown.startswith("column \\ud800: does not exist")
