import asyncio
import random
import sys
import uuid
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import rowtide
from tests.engine.helpers import JOBS, at, job, table_of, tuples, value, work
from tests.support import eventually

QUERIES = """
SELECT * FROM jobs ORDER BY ALL
FROM JOBS SELECT SITE, count(*) GROUP BY ALL ORDER BY ALL
SELECT site, sum(cpus), median(cpus), arg_max(job_id, (changed_at, job_id)) FROM jobs GROUP BY 1 ORDER BY 1
SELECT j.job_id, s.tier FROM jobs j LEFT JOIN sites s USING (site) WHERE j.job_id = 3 ORDER BY ALL
SELECT * FROM jobs FULL JOIN sites ON jobs.site = sites.site WHERE sites.site = 'CERN' ORDER BY ALL
SELECT count(*) FROM jobs a, jobs b WHERE a.cpus < b.cpus AND a.job_id IN (1, 2, 3)
SELECT a.job_id, b.job_id FROM jobs a ASOF JOIN jobs b ON a.job_id > b.job_id WHERE b.job_id = 5 ORDER BY ALL
SELECT site FROM sites ANTI JOIN jobs USING (site) ORDER BY 1
SELECT job_id, rank() OVER (PARTITION BY site ORDER BY cpus DESC) r FROM jobs QUALIFY r < 3 ORDER BY ALL
WITH jobs AS (SELECT * FROM jobs WHERE cpus > 4), sites AS (FROM jobs) SELECT count(*) FROM sites, jobs
WITH a AS (FROM sites), sites AS (SELECT 1 AS one) SELECT count(*), sum(one) FROM a, sites
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n, sites WHERE i < 4 AND tier = 0) FROM n ORDER BY 1
SELECT site, (SELECT max(cpus) FROM jobs WHERE jobs.site = sites.site) FROM sites ORDER BY 1
SELECT site FROM jobs UNION SELECT site FROM sites EXCEPT SELECT 'RAL' ORDER BY 1
SELECT * FROM (PIVOT (SELECT site, state FROM jobs) ON state IN ('done', 'failed') USING count(*)) ORDER BY 1
SELECT date_trunc('hour', changed_at), strftime(min(changed_at), '%d %b %H:%M'), count(*) FROM jobs GROUP BY 1 ORDER BY 1
SELECT time_bucket(INTERVAL 15 MINUTE, changed_at) + INTERVAL '1 day', count(*) FROM jobs GROUP BY 1 ORDER BY 1
SELECT list_transform(list(cpus ORDER BY cpus)[1:3], lambda x: x * 2), string_agg(DISTINCT site, '|' ORDER BY site) FROM jobs
SELECT len(site), site[1], site ILIKE 'r%', regexp_replace(site, '[AE]', '_', 'g'), log(100), 7 // 2, 7 / 2 FROM sites ORDER BY ALL
SELECT {'a': tier, 'b': [site]}.b, MAP {'k': tier}['k'], tier::TEXT || '?', CASE WHEN tier > 0 THEN 'x' END FROM sites ORDER BY ALL
SELECT * EXCLUDE (tier) REPLACE (lower(site) AS site) FROM sites ORDER BY 1
SELECT max(COLUMNS('_id|cpus')) FROM jobs
SELECT DISTINCT ON (site) site, cpus FROM jobs ORDER BY site, cpus DESC LIMIT 2 OFFSET 1
SELECT site, state, count(*) FILTER (cpus > 2) FROM jobs GROUP BY ROLLUP (site, state) ORDER BY ALL
SELECT n, site FROM sites, unnest([1, 2]) AS t(n), range(1) ORDER BY ALL
SELECT count(*) FROM (jobs JOIN sites USING (site))
SELECT * FROM (VALUES (1, 'a')) v(n, s) WHERE EXISTS (FROM jobs WHERE job_id = v.n)
SELECT epoch(changed_at), extract(year FROM changed_at), date_diff('minute', changed_at, '2020-01-02'::TIMESTAMPTZ) FROM jobs ORDER BY ALL
SELECT job_id, lag(state IGNORE NULLS) OVER (ORDER BY job_id, changed_at), 0x1F FROM jobs ORDER BY ALL
SELECT tier NOT IN (1) = NULL IS NULL, site ~ 'A', percentile_cont(0.3) WITHIN GROUP (ORDER BY tier DESC) FROM sites GROUP BY ALL ORDER BY ALL
SELECT arg_max(DISTINCT site, tier), main.sites.tier /* sites */ FROM"sites"GROUP BY 2 ORDER BY 2 -- FROM jobs
SELECT column_name, min, max, count FROM (SUMMARIZE sites)
SELECT * FROM (PIVOT sites ON tier USING count(*)) ORDER BY 1
SELECT s.* FROM s: sites UNION ALL (TABLE sites) ORDER BY 1
SELECT '{"a": {"b": 1}}'::JSON ->> '$.a.b', substring('abcdef' FROM 2 FOR 3), trim(BOTH 'x' FROM 'xax'), 2 ** 3
""".strip().splitlines()


async def test_every_query_gets_the_answer_that_duckdb_gives(db):
    chance = random.Random(0)
    events = [
        job(
            chance.randrange(40),
            chance.choice(["done", "failed", None]),
            seconds,
            site=chance.choice(["RAL", "CERN", "PIC", None]),
            cpus=chance.randint(1, 9),
        )
        for seconds in chance.sample(range(20_000), 200)
    ]
    sites = pa.table({"site": ["RAL", "CERN", "DESY"], "tier": pa.array([1, 0, 2], pa.int32())})
    await db.execute(f"{JOBS}; CREATE TABLE sites (site TEXT PRIMARY KEY, tier INT)")
    await db.publish("jobs", events)
    await db.publish("sites", sites)

    oracle = duckdb.connect().execute("SET TimeZone = 'UTC'")
    oracle.register(
        "events", pa.Table.from_pylist(events).select(["job_id", "site", "state", "cpus", "changed_at"])
    )
    oracle.from_arrow(sites).create("sites")
    newest = "QUALIFY row_number() OVER (PARTITION BY job_id ORDER BY changed_at DESC) = 1"
    for ask, meaning in ((db.history, ""), (db.latest, newest)):
        oracle.execute(f"CREATE OR REPLACE TABLE jobs AS FROM events {meaning}")
        for sql in QUERIES:
            expected = oracle.sql(sql).to_arrow_table()
            assert len(expected), sql
            assert tuples(await ask(sql)) == list(
                zip(*(c.to_pylist() for c in expected.columns), strict=True)
            ), sql


@pytest.fixture
async def two_jobs(local):
    await local.publish("jobs", [job(1, "queued", 0), job(1, "done", 10), job(2, "queued", 5)], create=JOBS)
    return local


async def test_latest_and_history_override_the_kind(two_jobs):
    counts = "SELECT (SELECT count(*) FROM latest(jobs)), (SELECT count(*) FROM history(main.jobs)), count(*) FROM jobs"
    assert tuples(await two_jobs.latest(counts)) == [(2, 3, 2)]
    assert tuples(await two_jobs.history(counts)) == [(2, 3, 3)]


async def test_pseudo_columns_can_be_selected_and_are_not_in_star(two_jobs, local_url):
    async with rowtide.aio.connect(local_url, origin="node-7") as other:
        await other.publish("jobs", [job(3, seconds=7)])
    names = ["job_id", "site", "state", "cpus", "changed_at"]
    for ask in (two_jobs.latest, two_jobs.history):
        assert tuples(await ask("SELECT _ts, _origin FROM jobs WHERE job_id = 3")) == [(at(7), "node-7")]
        assert (await ask("SELECT * FROM jobs ORDER BY _TS")).columns == names
        assert (await ask("FROM jobs WHERE _ts < now()")).columns == names
        assert (await ask("SELECT * EXCLUDE site FROM jobs WHERE _ts < now()")).columns == names[:1] + names[
            2:
        ]
        assert (await ask("SELECT * EXCLUDE (_ts) REPLACE (_ts AS site) FROM jobs")).columns == names
        assert (await ask("SELECT * LIKE '%s' FROM jobs WHERE _ts < now()")).columns == ["cpus"]
        assert (await ask("SELECT j.*, _origin FROM jobs j")).columns == [*names, "_origin"]
        assert (await ask("SELECT COLUMNS(*) FROM jobs WHERE _origin > ''")).columns == names
        joined = await ask(
            "SELECT * EXCLUDE (a.site) FROM jobs a JOIN jobs b USING (job_id) WHERE a._ts = b._ts"
        )
        assert not {"_ts", "_ts_1"} & set(joined.columns)
        assert (await ask("SELECT * FROM (SELECT job_id, _ts FROM jobs)")).columns == ["job_id", "_ts"]


async def test_parameters(two_jobs):
    assert tuples(await two_jobs.latest("FROM (SELECT ? AS a) SELECT a, ?::INT, '?'", ["x", "2"])) == [
        ("x", 2, "?")
    ]
    assert await value(two_jobs.latest("SELECT $b - $A FROM jobs WHERE job_id = $a", {"a": 1, "B": 5})) == 4
    assert await value(two_jobs.history("SELECT count(*) FROM jobs WHERE state IN ?", [["done", "x"]])) == 1
    assert (
        await value(
            two_jobs.history("SELECT count(*) FROM jobs WHERE changed_at > ?", [datetime(2020, 1, 1)])
        )
        == 2
    )
    assert len(await two_jobs.latest("SELECT * FROM jobs WHERE state = ?", ["' OR ''='"])) == 0
    for parameters in ([], [1, 2], "1", {"other": 1}, [object()]):
        with pytest.raises(rowtide.QueryError):
            await two_jobs.latest("SELECT * FROM jobs WHERE job_id = ?", parameters)


async def test_since_filters_on_the_tuples_time(jobs):
    now = datetime.now(UTC)
    ages = {1: timedelta(hours=3), 2: timedelta(minutes=30), 3: -timedelta(minutes=50)}
    await jobs.publish("jobs", [job(number, changed_at=now - age) for number, age in ages.items()])
    for ask in (jobs.latest, jobs.history):
        for since in (
            "1 hour",
            "60m",
            timedelta(hours=1),
            now - timedelta(hours=1),
            f"{now - timedelta(hours=1)}",
        ):
            assert tuples(await ask("SELECT job_id FROM jobs ORDER BY 1", since=since)) == [(2,), (3,)]
        assert tuples(await ask("SELECT job_id FROM jobs", since=now + timedelta(minutes=40))) == [(3,)]
        assert len(await ask("SELECT * FROM jobs WHERE job_id = 1", since="1h")) == 0
    with pytest.raises(rowtide.QueryError, match="since"):
        await jobs.history("FROM jobs", since="yesterday")


async def test_history_retention_runs_from_arrival_and_spares_latest_state(db, move_clock):
    await db.execute(JOBS.replace("WITH (", "WITH (history_retention = '1 hour', "))
    await db.execute(
        "CREATE TABLE lines (n INT) WITH (history_retention = '1 hour'); INSERT INTO lines VALUES (1)"
    )
    await db.publish("jobs", [job(1)])
    counts = "SELECT (SELECT count(*) FROM history(jobs)), (SELECT count(*) FROM lines), count(*) FROM jobs"
    assert tuples(await db.latest(counts)) == [(1, 1, 1)]
    assert (await db.history("FROM lines", since="1 hour")).warnings == []
    [warning] = (await db.history("FROM lines", since="1 day")).warnings
    assert "history_retention of 1 hour" in warning

    move_clock(minutes=61)
    assert tuples(await db.latest(counts)) == [(0, 0, 1)]


async def test_history_that_someone_else_deleted_is_an_error(jobs, engine):
    await jobs.publish("jobs", [job(1)])
    await engine.log.trim(await engine.log.ends((await table_of(engine)).tuples.partitions))
    for ask in (jobs.history, jobs.latest):
        with pytest.raises(rowtide.PositionLost):
            await ask("SELECT count(*) FROM jobs")


async def test_a_result_is_dicts_arrow_or_pandas(two_jobs):
    result = await two_jobs.latest(
        "SELECT sum(cpus) AS n, 1 AS a, 2 AS a, [sum(cpus)] AS l, MAP {'k': uuid()} m FROM jobs"
    )
    [row] = result
    assert list(result) == [row]
    assert (row["n"], type(row["n"]), row["a"], row["a_1"], type(row["l"][0])) == (2, int, 1, 2, int)
    assert isinstance(row["m"]["k"], uuid.UUID)
    assert result.to_arrow().column_names == result.columns == pl.DataFrame(result).columns
    assert result.to_pandas()["n"].dtype == "int64"
    assert (await two_jobs.latest("FROM jobs WHERE false")).to_arrow().shape == (0, 5)
    with pytest.raises(rowtide.QueryError, match="Python cannot hold"):
        list(await two_jobs.latest("SELECT 'infinity'::TIMESTAMPTZ"))


async def test_a_large_result_waits_on_disk(local, monkeypatch):
    monkeypatch.setattr("rowtide.local.spool._MEMORY_BYTES", 1_000_000)
    result = await local.latest("SELECT range AS n, ['a'::ENUM('a')] AS nested FROM range(500000)")
    assert result.to_arrow()["n"].to_pylist() == list(range(500_000))
    assert sum(map(len, result.batches())) == len(result) == 500_000


async def test_limit_stops_reading(local):
    assert len(await local.execute("FROM range(1000000000000)", limit=3)) == 3
    assert len(await local.execute("FROM range(5)", limit=0)) == 0


async def test_many_queries_run_at_once_and_one_can_be_cancelled(jobs):
    await jobs.publish("jobs", map(job, range(100)))
    endless = asyncio.create_task(
        jobs.history("SELECT count(*) FROM jobs, range(1000000000000) WHERE range % 7 = cpus")
    )
    asks = [jobs.latest, jobs.history] * 25
    assert await asyncio.gather(*(value(ask("SELECT count(*) FROM jobs")) for ask in asks)) == [100] * 50
    endless.cancel()
    with pytest.raises(asyncio.CancelledError):
        await endless
    assert await value(jobs.latest("SELECT count(*) FROM jobs")) == 100


async def test_explain_says_how_each_table_is_read(two_jobs):
    plan = await two_jobs.execute("EXPLAIN SELECT * FROM jobs j, history(jobs) h WHERE j.job_id = 1")
    assert [row["how"] for row in plan] == ["lookup by key in the local store", "scan of the log"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM jbos", "Did you mean jobs"),
        ("SELECT * FROM mian.jobs", "Did you mean main"),
        ("SELECT stat FROM jobs", "no column stat. Did you mean state"),
        ("SELECT j.stat FROM jobs j WHERE job_id = 1", "no column stat. Did you mean state"),
        ("SELECT cuont(*) FROM jobs", "count"),
        ("SELECT * FROM jobs WHERE", "Syntax error"),
        ("SELCT 1", "Did you mean SELECT"),
        ("SELECT _ts FROM (FROM jobs)", "must select it by name"),
        ("SELECT 'open", "never closed"),
        ("SELECT state::INT FROM jobs", "Could not convert"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("", "one statement"),
        ("DROP TABLE jobs", "must be a SELECT"),
        ("WITH gone AS (DELETE FROM jobs RETURNING *) SELECT * FROM gone", "DELETE"),
        ("SELECT * FROM 'jobs.csv'", "rowtide publish"),
        ("SELECT * FROM read_csv('jobs.csv')", "not available"),
        ("SELECT * FROM query('SELECT 1')", "not available"),
        ("SELECT * FROM sql", "no table main.sql"),
        ("SELECT * FROM history(1, 2)", "one table"),
        ("SELECT _ts FROM jobs NATURAL JOIN history(jobs) h", "NATURAL JOIN cannot"),
        ("SELECT COLUMNS('.*') FROM jobs ORDER BY _ts", "COLUMNS with a pattern cannot"),
        ("PIVOT jobs ON state USING max(_ts)", "PIVOT cannot"),
    ],
)
async def test_mistakes_get_one_line_that_names_the_cause(two_jobs, sql, message):
    with pytest.raises(rowtide.Error, match=message) as mistake:
        await two_jobs.latest(sql)
    assert "\n" not in str(mistake.value)
    assert "rowtide_scan" not in str(mistake.value)
    assert len(await two_jobs.latest("FROM jobs")) == 2


async def test_sql_limits_hold_from_both_sides(local):
    def nested(depth, opening="(", closing=")"):
        return f"SELECT {opening * depth}1{closing * depth}"

    assert await value(local.latest(nested(200))) == 1
    assert await value(local.latest(nested(200, "abs("))) == 1
    assert await value(local.latest(nested(60, "(SELECT "))) == 1
    too_deep = [
        nested(201),
        nested(201, "[", "]"),
        nested(201, "CASE WHEN true THEN ", " END"),
        nested(400_000),
    ]
    for sql in (*too_deep, nested(50_000, "NOT ", "")):
        with pytest.raises(rowtide.QueryError, match="nested more than 200"):
            await local.latest(sql)

    def of_length(length):
        return f"SELECT length('{'x' * (length - 17)}')"

    assert await value(local.latest(of_length(2**20))) == 2**20 - 17
    with pytest.raises(rowtide.QueryError, match="longer than 1 MB"):
        await local.latest(of_length(2**20 + 1))


async def test_hidden_columns_stay_out_of_whole_rows_and_names(two_jobs):
    await two_jobs.execute("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
    async with two_jobs.continuous("SELECT t, to_json(t) AS text FROM t") as subscription:
        await two_jobs.execute("INSERT INTO t VALUES (1)")
        assert [change.row for change in await subscription.poll(30)] == [{"t": {"n": 1}, "text": '{"n":1}'}]
    assert tuples(await two_jobs.history("SELECT count(DISTINCT t), max(_origin) > '' FROM t")) == [(1, True)]
    assert tuples(await two_jobs.latest("SELECT n FROM t AS n WHERE _origin > ''")) == [(1,), (1,)]
    assert len(await two_jobs.latest("SELECT *, (SELECT max(_ts) FROM jobs) FROM (SUMMARIZE t)")) == 1
    assert (await two_jobs.latest("SELECT (SELECT max(n) FROM t)")).columns == ["(SELECT max(n) FROM t)"]


async def test_history_that_expired_under_an_earlier_retention_is_warned_of(db, engine):
    await db.execute("CREATE TABLE t (n INT) WITH (history_retention = '1 ms'); INSERT INTO t VALUES (1)")
    await work(engine)
    await db.execute("ALTER TABLE t SET (history_retention = '30 days')")
    for since in (None, "1 day"):
        [warning] = (await db.history("FROM t", since=since)).warnings
        assert "shorter history_retention" in warning
    assert (await db.history("FROM t", since=datetime.now(UTC))).warnings == []


@pytest.mark.direct
async def test_closing_the_connection_ends_a_query_by_name(local):
    endless = asyncio.create_task(
        local.latest("SELECT count(*) FROM range(1000000000000) WHERE range % 7 = 1")
    )
    await eventually(lambda: local._inner.host.queries._running)
    await local.close()
    with pytest.raises(rowtide.Error, match="closed while the query ran"):
        await endless


async def test_arguments_of_the_wrong_type_are_rowtide_errors(two_jobs):
    limit = sys.getrecursionlimit()
    for call in (
        two_jobs.publish(None, []),
        two_jobs.publish("jobs", None),
        two_jobs.publish("jobs", [], on_error="ignore"),
        two_jobs.execute(None),
        two_jobs.execute("SELECT 1", limit="1"),
        two_jobs.execute("SELECT 1", kind="continuous"),
        two_jobs.history("FROM jobs", since=5),
        two_jobs.latest(f"SELECT {'(' * 150}x{')' * 150}"),
    ):
        with pytest.raises(rowtide.Error):
            await call
    assert sys.getrecursionlimit() == limit


async def test_intervals_and_integers_beside_nulls_keep_their_values(local):
    result = await local.latest(
        """SELECT * FROM (VALUES (9007199254740993, INTERVAL '1 month 90 minutes', [1, NULL], [INTERVAL 1 DAY]),
                                 (NULL, NULL, NULL, NULL)) t(n, took, l, spans)"""
    )
    first = {
        "n": 2**53 + 1,
        "took": timedelta(days=30, minutes=90),
        "l": [1, None],
        "spans": [timedelta(days=1)],
    }
    assert list(result) == [first, dict.fromkeys(first)]
    assert result.to_pandas().iloc[0].to_dict() == first
    for unreadable in ("'101'::BIT", "~0::UHUGEINT", "[{'a': 1::BIGNUM, 'b': 1}]", "MAP {1::UHUGEINT: 1}"):
        with pytest.raises(rowtide.QueryError, match="Cast it to TEXT"):
            await local.latest(f"SELECT {unreadable}")
    assert len(await local.latest("SELECT {'BIT': 1, 'BIT, x': 2}, 'BIT'::ENUM('BIT')")) == 1


async def test_describe_takes_a_query(two_jobs):
    described = await two_jobs.execute("DESCRIBE SELECT job_id, _ts FROM jobs")
    assert [row[:2] for row in tuples(described)] == [
        ("job_id", "BIGINT"),
        ("_ts", "TIMESTAMP WITH TIME ZONE"),
    ]
