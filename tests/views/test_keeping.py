"""Views in a log, kept by workers."""

import io
import json
import re
from datetime import UTC, datetime, timedelta

import fastavro
import pytest
from confluent_kafka import Consumer, TopicPartition

import rowtide
from rowtide.coordination.heartbeats import WORKERS, Heartbeat, TaskName
from rowtide.log import TopicSpec
from rowtide_agents.retention import trim_table
from rowtide_agents.worker import Worker
from tests.cli.commands import Rowtide
from tests.engine.helpers import append, avro, records_in, table_of, take, work
from tests.metrics.helpers import surveyed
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
    until_state,
    view,
    working,
)

TOTAL = "SELECT count(*) AS sites, max(cpus) AS most FROM by_site WHERE cpus > 1"


@on_both_logs
async def test_queries_of_views_on_views_read_their_writes(db, engine):
    await db.execute(JOBS)
    async with working(engine) as worker:
        await db.execute(f"{view('by_site', BY_SITE)}; {view('total', TOTAL)}")
        assert await rows(db, "FROM total") == [(2, 12)]
        assert await rows(db, "FROM by_site") == [("PIC", 1, 1), ("RAL", 2, 12), (None, 1, 2)]
        for change, total in [
            ("INSERT INTO jobs VALUES (2, 'PIC', 30), (5, NULL, 1)", (3, 31)),
            ("DELETE FROM jobs WHERE site IS NULL", (2, 31)),
            ("DELETE FROM jobs", (0, None)),
        ]:
            await db.execute(change)
            assert await rows(db, "FROM total") == [total]
            await check(db, "by_site", BY_SITE)

        # A foreign producer may put a key in any partition.
        jobs = await table_of(engine)
        for partition in range(3):
            await append(engine, jobs.tuples, partition, [avro(jobs, {"job_id": 9, "site": "X", "cpus": 7})])
        assert await rows(db, "SELECT jobs FROM by_site WHERE site = 'X'") == [(1,)]

        await worker.keep_house()
        assert {"view(main.by_site)", "view(main.total)"} <= (
            await surveyed(engine, "rowtide_agent_lag_offsets")
        ).keys()
        exchange = engine.catalog.views.of(await table_of(engine, "by_site")).current.exchange
        assert any((await engine.log.starts(exchange.partitions)).values())
        assert await records_in(engine, exchange) == []


@on_both_logs
async def test_a_worker_that_runs_until_idle_finishes_a_chain(db, engine):
    """Each view's name sorts before that of what it reads."""
    await db.execute("CREATE TABLE z (n INT) WITH (partitions = 1)")
    await db.execute(view("c", "SELECT count(*) AS n FROM z", "partitions = 1"))
    await db.execute(view("b", "SELECT n, count(*) AS times FROM c GROUP BY n"))
    await db.execute(view("a", "SELECT sum(n) AS n FROM b"))
    await work(engine)
    assert await rows(db, "FROM a") == [(0,)]
    await db.execute("INSERT INTO z FROM range(5)")
    await work(engine)
    assert await rows(db, "FROM a") == [(5,)]


async def test_a_hidden_key_is_a_pseudo_column_that_tells_nothing(db, engine):
    await db.execute("CREATE TABLE people (name TEXT PRIMARY KEY, age INT)")
    await db.execute("INSERT INTO people VALUES ('ana-secret', 30), ('bob-secret', 30)")
    await db.execute(
        view("ages", "SELECT age FROM people") + ";" + view("older", "SELECT age + 1 AS age FROM ages")
    )
    await work(engine)
    for table in (
        "ages",
        "history(ages)",
        "(SELECT * EXCLUDE (window_start, window_end) FROM tumble(ages, _ts, '1h'))",
        "ages NATURAL JOIN (SELECT 30 AS age)",
    ):
        assert await rows(db, f"SELECT * FROM {table}") == [(30,), (30,)]
    keyed = await rows(db, "SELECT *, _key FROM ages")
    assert [len(row) for row in keyed] == [2, 2]
    assert len({key for _, key in keyed if b"secret" not in key}) == 2
    assert [row["name"] for row in await db.execute("DESCRIBE ages")] == ["age"]
    assert "_key" not in repr([*await db.execute("SHOW TABLES"), *await db.execute("SHOW CREATE TABLE ages")])

    await db.execute("DELETE FROM people WHERE name = 'ana-secret'")
    await work(engine)
    assert await rows(db, "FROM older") == [(31,)]


@on_both_logs
async def test_a_subscriber_sees_only_net_changes(db, engine):
    """Adding one to every id deletes one key and adds one. No delete overtakes an insert."""
    await db.execute("CREATE TABLE t (k INT PRIMARY KEY, id INT, v INT)")
    await db.execute("INSERT INTO t SELECT n, n, 5 FROM range(1000) r(n)")
    shifted = "SELECT id, sum(v) AS v FROM t GROUP BY id"
    both = "SELECT k, v FROM t WHERE v < 6 UNION ALL SELECT k, v FROM t WHERE v >= 6"
    async with working(engine):
        await db.execute(f"{view('shifted', shifted)}; {view('either', both)}")
        async with db.continuous("SELECT id, v FROM latest(shifted) WHERE id = 500") as changes:
            assert changes.warnings == []
            assert [change.op for change in await take(changes, 3)] == ["reset", "upsert", "snapshot_end"]
            await db.execute("INSERT INTO t VALUES (500, 500, 7)")
            assert [(change.op, change.row) for change in await take(changes, 1)] == [
                ("upsert", {"id": 500, "v": 7})
            ]
        await db.execute("INSERT INTO t SELECT k, id + 1, v + k % 2 FROM t")
        await check(db, "shifted", shifted)
        await check(db, "either", both)


def test_a_kafka_client_reads_a_view(kafka_url, kafka_broker):
    with rowtide.connect(kafka_url) as db:
        db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
        [subject] = db.execute("SHOW SCHEMAS FROM by_site")
    Rowtide(kafka_url)("worker", "--until-idle")
    consumer = Consumer(
        {"bootstrap.servers": kafka_broker, "group.id": "views", "enable.partition.eof": True}
    )
    consumer.assign([TopicPartition("main.by_site-latest", number, 0) for number in range(2)])
    copy, ends = {}, 0
    while ends < 2:
        if (record := consumer.poll(30)).error():
            ends += 1
        else:
            row = fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), json.loads(subject["schema"]))
            copy[record.key()] = row["cpus"]
    consumer.close()
    assert copy == {b"RAL": 12, b"PIC": 1, b"\xff": 2}


async def test_a_view_that_is_not_kept_up_says_why(db, engine, monkeypatch):
    async def warnings(sql="FROM total"):
        return " ".join((await db.execute(sql)).warnings)

    await db.execute(
        f"{JOBS}; {view('by_site', BY_SITE)}; {view('total', TOTAL)}; CREATE TABLE copy (a INT, b INT)"
    )
    assert "no worker keeps it up. Start one with rowtide worker" in await warnings()
    assert "Nothing was written" in await refusal(db, "INSERT INTO copy FROM total")
    unkept = await shown(db, "by_site")
    assert (unkept["state"], unkept["state_bytes"], unkept["error"]) == ("no worker", None, None)
    assert unkept["lag"] >= 4
    await work(engine)
    assert await warnings() == ""
    async with db.continuous("SELECT sites FROM total") as changes:
        assert "no worker" in changes.warnings[0]
    async with db.continuous("SELECT count(*) FROM tumble(total, _ts, '1h') GROUP BY window_end") as changes:
        assert "no worker" in changes.warnings[0]

    async with working(engine):
        running = await until_state(db, "by_site", "running")
        assert running["lag"] == 0
        assert await eventually(lambda: _state_bytes(db)) > 0
        await db.execute("ALTER VIEW by_site PAUSE; DELETE FROM jobs WHERE site = 'RAL'")
        assert "main.total may be out of date: the view main.by_site is paused" in await warnings()
        paused = await shown(db, "by_site")
        assert (paused["state"], paused["lag"] >= 2) == ("paused", True)
        assert len(await db.execute("FROM by_site")) == 3
        await db.execute("ALTER MATERIALIZED VIEW by_site RESUME")
        assert await rows(db, "FROM total") == [(1, 2)]

    # A worker that says that it is there, and does nothing.
    await engine.heartbeats.publish({TaskName(WORKERS, 0): Heartbeat("stalled")})
    monkeypatch.setattr("rowtide.views.freshness.WAIT_SECONDS", 0.1)
    await db.execute(f"DELETE FROM jobs; {view('later', BY_SITE)}")
    assert re.search(r"the agent latest\(main.jobs\) is still \d offsets behind", await warnings())
    assert (await shown(db, "later"))["state"] == "backfilling"


async def _state_bytes(db):
    return (await shown(db, "by_site"))["state_bytes"]


async def test_a_failing_view_is_named_and_stops_no_other(db, engine, monkeypatch):
    evaluate = engine.view_duck.run

    def limited(sql, *arguments, **options):
        if "1234" in sql:
            raise rowtide.LimitExceeded("It ran past the time limit.")
        return evaluate(sql, *arguments, **options)

    await db.execute(
        f"{JOBS}; {view('slow', 'SELECT job_id, cpus * 1234 AS n FROM jobs')}; {view('by_site', BY_SITE)}"
    )
    with monkeypatch.context() as patch:
        patch.setattr(engine.view_duck, "run", limited)
        with pytest.raises(rowtide.LimitExceeded):
            await work(engine)
        await check(db, "by_site", BY_SITE)
        async with working(engine):
            assert (await until_state(db, "slow", "failed"))["error"] == "It ran past the time limit."
            assert "it has failed. It ran past" in (await db.execute("FROM slow")).warnings[0]
            patch.undo()
            await until_state(db, "slow", "running")
    await work(engine)
    assert len(await rows(db, "FROM slow")) == 4
    assert await rows(db, "FROM suspense(slow)") == []


async def test_a_step_too_large_for_memory_is_shrunk_and_one_row_too_large_is_named(db, engine, monkeypatch):
    # With this, the memory is enough for 8 tuples' windows, and not for 10.
    monkeypatch.setenv("ROWTIDE_MAX_QUERY_MEMORY", "4GiB")
    monkeypatch.setattr("rowtide.views.operators.base._COPIES_IN_A_STEP", 20_000)
    counts = "SELECT count(*) AS n FROM hop(ticks, ts, '1s', '1000s')"
    pairs = "SELECT count(*) AS n FROM hop(hop(ticks, ts, '1s', '1000s'), ts, '1s', '1000s')"
    await db.execute(
        "CREATE TABLE ticks (ts TIMESTAMPTZ) WITH (partitions = 1);"
        "INSERT INTO ticks SELECT to_timestamp(range) FROM range(10);"
        f"{view('fits', counts)}; {view('never', pairs)}"
    )

    async def counted():
        return list(await db.execute("FROM fits")) == [{"n": 10_000}]

    async with working(engine):
        error = (await until_state(db, "never", "failed"))["error"]
        assert "past the memory limit of 4 GiB" in error
        await eventually(counted)


async def test_a_view_that_was_away_longer_than_tombstones_last_misses_no_delete(db, engine, monkeypatch):
    await db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
    await work(engine)
    await db.execute("ALTER VIEW by_site PAUSE; DELETE FROM jobs WHERE site = 'RAL'")
    await work(engine)
    for days in (2, 4):
        move_log_clock(monkeypatch, days=days)
        await engine.log.tidy()
    assert len(await records_in(engine, (await table_of(engine)).latest)) == 2
    await db.execute("ALTER VIEW by_site RESUME")
    await work(engine)
    assert await rows(db, "FROM by_site") == [("PIC", 1, 1), (None, 1, 2)]


async def test_history_is_read_from_what_is_visible_and_is_kept_until_it_has_been(db, engine, monkeypatch):
    await db.execute("CREATE TABLE t (n INT) WITH (history_retention = '1 hour')")
    move_log_clock(monkeypatch, hours=-2)
    await db.execute("INSERT INTO t VALUES (100)")
    move_log_clock(monkeypatch, hours=0)
    await db.execute(
        f"INSERT INTO t VALUES (1), (2); {view('v', 'SELECT sum(n) AS n FROM t')}; ALTER VIEW v PAUSE"
    )
    move_log_clock(monkeypatch, hours=2)
    assert await trim_table(engine, await table_of(engine, "t"), []) == {}
    await (worker := Worker(engine)).run_until_idle()
    assert worker.metrics.held["view(main.v)"] >= 3
    await db.execute("ALTER VIEW v RESUME")
    await work(engine)
    assert await rows(db, "FROM v") == [(3,)]
    assert await records_in(engine, (await table_of(engine, "t")).tuples) == []


@on_both_logs
async def test_history_is_read_from_the_archive_and_then_from_the_log(db, engine, tmp_path):
    await db.execute(
        """CREATE TABLE t (k INT PRIMARY KEY, n INT) WITH (partitions = 2, history_retention = '1ms')"""
    )
    await db.execute(f"CREATE ARCHIVE cold WITH (url = '{tmp_path}') AS SELECT * FROM t")
    await db.execute("INSERT INTO t SELECT n % 1000, n FROM range(40000) r(n); DELETE FROM t WHERE k < 10")
    await work(engine)
    assert await records_in(engine, (await table_of(engine, "t")).tuples) == []
    await db.execute("INSERT INTO t VALUES (1, -1), (2, -2), (3, -3)")
    queries = {
        "sums": "SELECT k % 3 AS g, count(*) AS n, sum(n) AS total, max(_ts) AS last FROM history(t) GROUP BY 1",
        "some": "SELECT n, _origin AS origin FROM history(t) WHERE k = 1",
    }
    await db.execute(";".join(view(name + "_kept", query) for name, query in queries.items()))
    await work(engine)
    assert await rows(db, "SELECT sum(n) FROM sums_kept") == [(40003,)]
    for name, query in queries.items():
        await check(db, name + "_kept", query)


async def test_an_archive_with_a_predicate_is_read_when_the_query_would_read_it(db, engine, tmp_path):
    await db.execute(
        f"""CREATE TABLE t (n INT) WITH (partitions = 1, history_retention = '1ms');
        CREATE ARCHIVE large WITH (url = '{tmp_path}') AS SELECT * FROM t WHERE n > 2;
        INSERT INTO t FROM range(5)"""
    )
    await work(engine)
    large, every = "SELECT n FROM t WHERE n > 2", "SELECT n FROM t"
    await db.execute(f"{view('large', large)}; {view('every', every)}")
    await work(engine)
    assert await rows(db, "FROM large") == await rows(db, large) == [(3,), (4,)]
    assert await rows(db, "FROM every") == []
    assert "the archive large" in await refusal(db, view("mixed", f"{large} UNION ALL {every}"))


async def test_an_adopted_topic_is_read_as_history_and_as_latest_rows(db, engine):
    await db.execute("CREATE TABLE model (k INT NOT NULL, n INT)")
    model = await table_of(engine, "model")
    [topic] = await engine.log.create_topics([TopicSpec("theirs", 1)])
    await append(engine, topic, 0, [avro(model, {"k": 1, "n": n}) for n in (100, 1, 2)] + [b"not Avro"])
    await engine.log.trim({topic.partitions[0]: 1})
    await engine.catalog.subjects.register("theirs-value", model.definition.schema.text)
    await db.execute("CREATE TABLE t (PRIMARY KEY (k)) WITH (topic = 'theirs')")
    await db.execute(view("v", "SELECT sum(past.n * now.n) AS n FROM history(t) past JOIN t now USING (k)"))
    await work(engine)
    assert await rows(db, "FROM v") == [(6,)]


async def test_rows_expire_with_no_tuple_to_say_so(db, engine, monkeypatch):
    await db.execute("""CREATE TABLE t (k INT PRIMARY KEY, seen TIMESTAMPTZ)
                        WITH (event_time = 'seen', latest_retention = '1 hour', partitions = 1)""")
    now = datetime.now(UTC)
    await db.publish(
        "t", [{"k": minutes, "seen": now - timedelta(minutes=minutes)} for minutes in (1, 50, 70)]
    )
    await db.execute(view("v", "SELECT count(*) AS n FROM t", "partitions = 1"))
    for minutes, expected in ((0, 2), (20, 1)):
        move_log_clock(monkeypatch, minutes=minutes)
        await work(engine)
        answer = await db.execute("FROM v")
        assert list(answer) == [{"n": expected}]
        assert "no worker" in answer.warnings[0]


async def test_what_time_has_changed_is_never_silently_missing(db, engine, monkeypatch):
    await db.execute(
        f"""CREATE TABLE t (k INT PRIMARY KEY) WITH (latest_retention = '1 hour', partitions = 1);
        INSERT INTO t VALUES (1); {view("v", "FROM t", "partitions = 1")};
        {view("total", "SELECT count(*) AS n FROM v", "partitions = 1")}"""
    )
    async with working(engine):
        assert await rows(db, "FROM total") == [(1,)]
        await db.execute("ALTER VIEW total PAUSE")

    move_log_clock(monkeypatch, hours=2)
    # A worker that has yet to restore the view's state.
    await engine.heartbeats.publish({TaskName(WORKERS, 0): Heartbeat("slow")})
    with monkeypatch.context() as patch:
        patch.setattr("rowtide.views.freshness.WAIT_SECONDS", 0.1)
        behind = (await db.execute("FROM v")).warnings
    async with working(engine):
        await eventually(lambda: _is_empty(db, "v"))
        paused = (await db.execute("FROM total")).warnings
    assert (behind, len(paused)) == (["main.v may be out of date: it is still behind."], 1)


async def _is_empty(db, name):
    return not await rows(db, f"FROM {name}")


async def test_changes_to_a_table_flow_through(db, engine):
    await db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
    await db.execute("""ALTER TABLE jobs ADD COLUMN queue TEXT; ALTER TABLE jobs RENAME site TO place;
                        ALTER TABLE jobs ALTER cpus TYPE BIGINT; INSERT INTO jobs VALUES (5, 'PIC', 5, 'q')""")
    await work(engine)
    assert await rows(db, "FROM by_site") == [("PIC", 2, 6), ("RAL", 2, 12), (None, 1, 2)]
    with pytest.raises(rowtide.SchemaError, match=r"main\.by_site uses the column site"):
        await db.execute("ALTER TABLE jobs DROP COLUMN place")


async def test_what_fails_waits_in_suspense_until_it_changes(db, engine):
    async def suspended():
        return await rows(db, "SELECT stage, partition, decode(value) FROM suspense(v)")

    query = "SELECT k, sum(n // CAST(d AS INT)) AS n, repeat('x', max(size)) AS text FROM t GROUP BY k"
    await db.execute("CREATE TABLE t (id INT PRIMARY KEY, k TEXT, n BIGINT, d TEXT, size INT)")
    await db.execute(view("v", query))
    most = 2**63 - 1
    async with working(engine):
        for _ in range(2):
            await db.execute(f"INSERT INTO t VALUES (1, 'a', {most}, '1', 0), (2, 'b', 1, 'one', 0)")
            assert await rows(db, "SELECT k, n FROM v") == [("a", most)]
            [(stage, partition, row)] = await suspended()
            assert (stage, partition, json.loads(row)["d"]) == ("view", None, "one")
            await db.execute("INSERT INTO t VALUES (2, 'a', 1, '1', 0)")
            assert await rows(db, "FROM v") == []
            assert [json.loads(row)["k"] for *_, row in await suspended()] == ["a"]
            await db.execute("DELETE FROM t WHERE id = 2")
            assert await suspended() == []

        await db.execute(
            "INSERT INTO t VALUES (1, 'a', 1, '1', 2000000), (2, chr(0), 1, '1', 0), (3, 'c', 1, '1', 1)"
        )
        assert await rows(db, "FROM v") == [("c", 1, "x")]
        [(key,), (size,)] = await rows(db, "SELECT reason FROM suspense(v)")
        assert "NUL" in key
        assert "1 MB" in size
    with pytest.raises(rowtide.QueryError, match="CREATE OR REPLACE"):
        await db.retry_suspense("v")
    assert await db.discard_suspense("v") == 2
    assert await suspended() == []


async def test_nothing_is_written_on_the_word_of_a_view_that_is_behind(db):
    await db.execute(f"{JOBS}; {view('wanted', 'SELECT job_id FROM jobs')}")
    purge = "DELETE FROM jobs WHERE job_id NOT IN (FROM wanted)"
    for sql in (purge, "INSERT INTO jobs VALUES (9, 'all', (SELECT count(*) FROM wanted))"):
        assert "main.wanted may be out of date: no worker" in await refusal(db, sql)
    assert await rows(db, "SELECT count(*) FROM jobs") == [(4,)]
    allowed = await db.execute(purge, allow_partial=True)
    assert (list(allowed), len(allowed.warnings)) == ([{"count": 4}], 1)


async def test_a_query_waits_for_rows_that_take_many_steps_to_expire(db, engine, monkeypatch):
    monkeypatch.setattr("rowtide.views.operators.shelf._EXPIRING_AT_ONCE", 1)
    monkeypatch.setattr("rowtide_agents.views.agent._TICK_SECONDS", 0.05)
    await db.execute(f"""CREATE TABLE t (k INT PRIMARY KEY) WITH (latest_retention = '1 hour', partitions = 1);
        INSERT INTO t FROM range(12); {view("v", "FROM t", "partitions = 1")}""")
    await work(engine)
    move_log_clock(monkeypatch, hours=2)
    async with working(engine):
        assert await rows(db, "FROM v") == []
