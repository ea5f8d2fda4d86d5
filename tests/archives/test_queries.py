import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest

import rowtide
from rowtide.archives import reading
from rowtide.engine import Engine
from rowtide.settings import Settings
from rowtide_agents.worker import Worker
from tests.archives.helpers import DAY, EVENTS, archiving, events, expire, files_in, numbers, plain
from tests.engine.helpers import JOBS, at, job, table_of, take, tuples, value, work

QUERIES = [
    "SELECT *, _ts, _origin FROM events ORDER BY n",
    "SELECT count(*) FROM events",
    "SELECT site, sum(n) FROM events GROUP BY ALL ORDER BY ALL",
    "SELECT n, typeof(site) FROM events WHERE site IN ('CERN', 'DESY') OR site IS NULL ORDER BY n",
    "SELECT count(*) FROM events WHERE site > 'CERN' AND site LIKE 'R%'",
    "SELECT count(*) FROM events JOIN (VALUES ('RAL')) wanted(site) USING (site)",
    "SELECT events FROM events ORDER BY n",
    "SELECT e.to_json() FROM events e ORDER BY n",
    "SELECT #3 FROM events ORDER BY 1",
    "SELECT max(COLUMNS('s.*')) FROM events",
    "SELECT count(*) FROM events a NATURAL JOIN events b",
    "SELECT max(c) FROM events e(a, b, c)",
    "FROM events ORDER BY n LIMIT 2",
    "SELECT max(secret) FROM (FROM events)",
    "SELECT count(*) FROM (SELECT DISTINCT e.* FROM events e)",
    "SELECT count(*) FROM events WHERE happened_at < '2020-01-02' OR n = 3",
    "SELECT count(*) FROM events WHERE NOT happened_at < '2020-01-02'",
    "SELECT count(*) FROM events WHERE happened_at NOT BETWEEN '2020-01-02' AND '2020-01-03'",
    "SELECT count(*) FROM events WHERE '2020-01-02 03:00+05' <= _ts AND _ts <= DATE '2020-01-03'",
    "SELECT count(*) FROM events a, events b WHERE a.happened_at < '2020-01-02' AND b._ts > '2020-01-03'",
    "SELECT count(*) FROM events a ASOF JOIN events b ON a._ts >= b._ts WHERE b._ts < '2020-01-02'",
]


async def test_answers_are_the_same_from_the_log_from_both_and_from_the_archive(address, folder, tmp_path):
    async def answers():
        return [tuples(await db.history(sql)) for sql in QUERIES] + [await numbers(db, since=at(DAY))]

    engine = await Engine.open(Settings.load(url=address.log_url, cache_dir=tmp_path / "worker"))
    try:
        async with rowtide.aio.connect(address.url) as db:
            await db.execute(f"{EVENTS}; {archiving(folder)}")
            await db.publish("events", events(range(0, 80, 2), step=3600))
            await work(engine)
            await db.publish("events", events(range(1, 80, 2), step=3600))
            joined = await answers()
            await db.execute("DROP ARCHIVE cold PURGE")
            assert not list(folder.iterdir())
            assert joined == await answers()
            await db.execute(archiving(folder))
            await expire(db, engine)
            assert joined == await answers()
            assert await value(db.latest("SELECT count(*) FROM events")) == 80
            assert not (await db.history("FROM events", since=at(0))).warnings
            assert "archive cold (n)" in tuples(await db.execute("EXPLAIN SELECT sum(n) FROM events"))[0][2]
    finally:
        await engine.close()


async def test_the_files_are_plain_parquet_in_folders_by_time(db, engine, folder):
    await db.execute(f"{JOBS}; {archiving(folder, table='jobs')}")
    await db.publish("jobs", [job(1), job(1, "done", DAY)])
    await db.execute("DELETE FROM jobs")
    await expire(db, engine, "jobs")
    assert [path.parts[-4:-1] for path in files_in(folder)[:2]] == [
        ("2020", "01", "01"),
        ("2020", "01", "02"),
    ]
    found = plain(folder, "SELECT job_id, state, _op, _origin IS NOT NULL FROM files ORDER BY _offset")
    assert found == [(1, "queued", "upsert", True), (1, "done", "upsert", True), (1, None, "delete", True)]
    assert len(pd.read_parquet(next(folder.iterdir()))) == 3
    assert tuples(await db.history("SELECT state FROM jobs ORDER BY _ts")) == [("queued",), ("done",)]


async def test_a_backlog_of_years_makes_few_files(db, engine, folder):
    await db.execute(f"{EVENTS}; {archiving(folder)}")
    await db.publish("events", events(range(-1000, 0), step=DAY))
    await expire(db, engine)
    assert len(files_in(folder)) <= 8
    assert await numbers(db) == list(range(-1000, 0))


async def test_only_the_files_that_a_query_needs_are_read_and_a_bad_one_is_named(db, engine, folder):
    await db.execute(f"{EVENTS}; {archiving(folder)}")
    await db.publish("events", events(range(3), step=DAY))
    await expire(db, engine)
    first, _, last = files_in(folder)
    content = first.read_bytes()
    for spoilt in (content[:-1], content[:30] + bytes([content[30] ^ 1]) + content[31:], bytes(len(content))):
        first.write_bytes(spoilt)
        with pytest.raises(rowtide.ArchiveDamaged, match=f"{first.name} of the archive cold is damaged"):
            await numbers(db)
    assert await numbers(db, since=at(1)) == [1, 2]
    assert await numbers(db, "WHERE happened_at > ?", [at(1)]) == [1, 2]
    assert await numbers(db, "WHERE _ts > now() - INTERVAL 1 DAY") == []
    last.unlink()
    assert await numbers(db, "WHERE _ts BETWEEN '2020-01-02' AND DATE '2020-01-02' + INTERVAL 1 HOUR") == [1]
    with pytest.raises(rowtide.ArchiveDamaged, match=f"{last.name} of the archive cold is missing"):
        await numbers(db, since=at(1))


async def test_every_type_comes_back_and_follows_schema_changes(db, engine, folder):
    await db.execute(f"""
        CREATE TABLE events (n INT, old TEXT, gone TEXT, _offset UUID, mood ENUM('up', 'down'), price DECIMAL(30, 2),
          tags TEXT[], counts MAP(TEXT, INT), place STRUCT(x DOUBLE, ys INT[]), raw BLOB, day DATE, clock TIME,
          naive TIMESTAMP, small UTINYINT) WITH (partitions = 1);
        {archiving(folder)}""")
    row = {
        "n": 1,
        "old": "kept",
        "gone": "lost",
        "_offset": "00000000-0000-0000-0000-000000000007",
        "mood": "down",
    }
    row |= {"price": Decimal("1.25"), "tags": ["a", None], "counts": {"k": 1}, "place": {"x": 0.5, "ys": [1]}}
    row |= {
        "raw": b"\0",
        "day": date(1, 1, 1),
        "clock": "01:02:03",
        "naive": datetime(9999, 1, 1),
        "small": 255,
    }
    await db.publish("events", [row, {"n": 2}])
    await work(engine)
    for change in (
        "RENAME old TO new",
        "DROP COLUMN gone",
        "ADD COLUMN gone TEXT DEFAULT 'fresh'",
        "ALTER COLUMN n TYPE BIGINT",
    ):
        await db.execute(f"ALTER TABLE events {change}")
    await db.publish("events", [{"n": 2**40, "new": "later"}])
    await expire(db, engine)
    asked = (
        "SELECT * FROM events ORDER BY n",
        "SELECT new, gone FROM events ORDER BY n",
        "SELECT count(*) FROM events",
    )
    everything, some, count = [list(await db.history(sql)) for sql in asked]
    assert [tuple(each.values()) for each in some] == [("kept", "fresh"), (None, "fresh"), ("later", "fresh")]
    assert [*count[0].values()] == [3]
    same = row.keys() - {"old", "gone", "clock", "_offset"}
    assert {name: everything[0][name] for name in same} == {name: row[name] for name in same}
    assert (str(everything[0]["_offset"]), str(everything[0]["clock"])) == (row["_offset"], row["clock"])


async def test_an_archive_with_a_predicate_answers_only_what_it_has_whole(db, engine, folder):
    await db.execute(f"""{EVENTS}; {archiving(folder, where="WHERE site = 'CERN' AND n > 0")}""")
    await db.publish("events", events(range(10)))
    await expire(db, engine)
    assert plain(folder, "SELECT n FROM files ORDER BY n") == [(3,), (6,), (9,)]
    assert await numbers(db, "e WHERE n < 9 AND (e.n > 0) AND SITE = 'CERN'") == [3, 6]
    assert await numbers(db, "WHERE n BETWEEN 4 AND 9 AND site IN ('CERN')") == [6, 9]
    for where in (
        "",
        "WHERE site = 'CERN'",
        "WHERE site = 'cern' AND n > 0",
        "WHERE site = 'CERN' AND n > 0 OR true",
    ):
        result = await db.history(f"SELECT n FROM events {where}")
        assert not len(result)
        assert "whose WHERE implies site = 'CERN' AND n > 0" in result.warnings[-1]
    for change in ("DROP COLUMN site", "RENAME site TO place"):
        with pytest.raises(rowtide.SchemaError, match="archive cold chooses tuples by site"):
            await db.execute(f"ALTER TABLE events {change}")


async def test_what_an_archive_cannot_give_is_warned_of(db, engine, folder):
    await db.execute(EVENTS)
    await db.publish("events", events([1]))
    await db.execute("ALTER TABLE events SET (history_retention = '1 millisecond')")
    await asyncio.sleep(0.01)
    await db.execute(archiving(folder))
    await db.publish("events", events([2]))
    await expire(db, engine)
    assert await numbers(db) == [2]
    assert "had expired before cold" in (await db.history("FROM events", since=at(0))).warnings[0]
    assert not (await db.history("FROM events", since=datetime.now(UTC))).warnings
    async with db.continuous("FROM events", since=at(0)) as subscription:
        assert "had expired before cold" in subscription.warnings[-1]


async def test_grants_bind_archived_tuples_and_only_admins_manage_archives(server, folder, tmp_path):
    engine = await Engine.open(Settings.load(url=server.log_url, cache_dir=tmp_path / "worker"))
    try:
        async with rowtide.aio.connect(server.url) as db:
            await db.execute(f"{EVENTS}; {archiving(folder)}; CREATE USER ana")
            await db.execute("GRANT SELECT (n, secret) ON events TO ana WHERE site = 'CERN'")
            await db.execute("GRANT SELECT (n) ON events TO ana WHERE n < 2; GRANT DROP ON events TO ana")
            await db.publish("events", events(range(5)))
            await expire(db, engine)
            await db.publish("events", events([5, 6]))
            [created] = await db.execute("CREATE TOKEN FOR ana")
        async with rowtide.aio.connect(server.url, token=created["token"]) as ana:
            assert tuples(await ana.history("FROM events ORDER BY n")) == [
                (0, "s0"),
                (1, None),
                (3, "s3"),
                (6, "s6"),
            ]
            assert await value(ana.history("SELECT count(*) FROM events")) == 4
            for sql in (
                archiving(folder, name="mine"),
                "DROP ARCHIVE cold",
                "SHOW ARCHIVES",
                "DROP TABLE events CASCADE",
            ):
                with pytest.raises(rowtide.Forbidden, match="Only an admin"):
                    await ana.execute(sql)
    finally:
        await engine.close()


async def test_a_backfill_gives_a_partition_in_order_and_meets_the_log(db, engine, folder):
    await db.execute(f"{EVENTS.replace('= 2', '= 1')}; {archiving(folder)}")
    order = [2, 0, 1, 0, 2]
    await db.publish("events", events(order, step=DAY))
    await expire(db, engine)
    await db.execute("ALTER TABLE events ADD extra INT DEFAULT 7")
    table = await table_of(engine, "events")
    backfill = await engine.archives.backfill(table, 0, 1)
    [found] = [batch async for batch in backfill.batches()]
    assert backfill.complete
    assert [backfill.until] == [*(await engine.log.starts(table.tuples.partitions)).values()]
    assert found.rows.select(["n", "extra"]).to_pydict() == {"n": order[1:], "extra": [7] * 4}
    assert found.offsets.tolist() == [1, 2, 3, 4]
    assert found.times.tolist() == [at(n * DAY).timestamp() * 10**6 for n in order[1:]]
    assert found.origins.to_pylist() == [engine.settings.origin] * 4
    assert table.versions[0].since <= found.append_times[0] <= table.versions[1].since
    await db.execute("DROP ARCHIVE cold FORCE")
    assert not (await engine.archives.backfill(await table_of(engine, "events"), 0)).complete


@pytest.mark.parametrize("source", ["history(events)", "events"])
async def test_a_stateful_subscription_reads_the_archive_and_the_log(db, engine, folder, source):
    await db.execute(f"{EVENTS}; {archiving(folder)}")
    await db.publish("events", events(range(10)))
    await expire(db, engine)
    await db.publish("events", events([100]))
    sql = f"SELECT sum(n) AS total, count(_origin) AS n FROM {source}"
    async with db.continuous(sql, since=at(5)) as total:
        _, answer = [(await anext(total)).row for _ in range(2)]
        assert (answer["total"], answer["n"]) == (135, 6)
        assert not total.warnings


@pytest.mark.direct
async def test_a_subscription_replays_and_resumes_from_the_archive(address, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_PIECE_BYTES", 1)
    engine = await Engine.open(Settings.load(url=address.url, cache_dir=tmp_path / "worker"))
    sql = "SELECT n, _origin, _ts FROM events WHERE site = 'RAL'"
    async with AsyncExitStack() as stack, rowtide.aio.connect(address.url) as db:
        stack.push_async_callback(engine.close)
        await db.execute(f"{EVENTS.replace('BIGINT', 'BIGINT PRIMARY KEY')}; {archiving(folder)}")
        for first in (0, 10, 20):
            await db.publish("events", events(range(first, first + 10)))
            await work(engine)
        await expire(db, engine)
        await db.publish("events", events([31]))
        expected = tuples(await db.history(f"{sql} ORDER BY n", since=at(14)))
        async with db.continuous(sql, since=at(14)) as replay:
            changes = await take(replay, len(expected))
            assert sorted(tuple(change.row.values()) for change in changes) == expected
            assert not replay.warnings
            await db.publish("events", events([32]))
            assert (await anext(replay)).row["n"] == 32
        async with db.continuous(sql, resume=changes[1].token) as resumed:
            rest = [change.row["n"] for change in await take(resumed, len(expected) - 1)]
            assert sorted(rest) == [*sorted(change.row["n"] for change in changes[2:]), 32]
        await db.execute("DROP ARCHIVE cold FORCE")
        with pytest.raises(rowtide.TokenExpired):
            async with db.continuous(sql, resume=changes[1].token):
                pass


async def test_a_view_is_archived_through_a_replacement(db, engine, folder):
    view = "MATERIALIZED VIEW sizes {} AS SELECT count(*) AS n {} FROM events GROUP BY site"
    await db.execute(f"{EVENTS}; CREATE {view.format('', '')}; {archiving(folder, table='sizes')}")
    await db.publish("events", events([0, 3]))
    await work(engine)
    brief = "WITH (history_retention = '1 millisecond')"
    await db.execute(f"CREATE OR REPLACE {view.format(brief, ', max(n) AS top')}")
    await work(engine)
    await Worker(engine).run_until_idle()
    partitions = (await table_of(engine, "sizes")).tuples.partitions
    assert await engine.log.starts(partitions) == await engine.log.ends(partitions)
    assert tuples(await db.history("FROM sizes ORDER BY ALL"))[-2:] == [(2, 3), (2, None)]
    with pytest.raises(rowtide.QueryError, match=r"archive cold reads main\.sizes"):
        await db.execute("DROP MATERIALIZED VIEW sizes")
