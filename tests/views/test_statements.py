"""Creating, showing and dropping views, and what is refused."""

import asyncio
from decimal import Decimal

import pytest

import rowtide
from rowtide.catalog.table_subjects import TableSubject
from tests.engine.helpers import table_of, work
from tests.views.keeping import BY_SITE, JOBS, on_both_logs, refusal, rows, view


async def names(db):
    return [row["name"] for row in await db.execute("SHOW ALL TABLES")]


async def test_mistakes_are_refused_by_name(db):
    await db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
    for sql, message in [
        ("CREATE VIEW v AS FROM jobs", "Write CREATE MATERIALIZED VIEW"),
        ("CREATE OR REPLACE VIEW v AS FROM jobs", "Write CREATE MATERIALIZED VIEW"),
        ("CREATE MATERIALIZED VIEW", "Write CREATE [OR REPLACE]"),
        ("CREATE MATERIALIZED VIEW v", "Write CREATE [OR REPLACE]"),
        ("CREATE MATERIALIZED VIEW v AS", "Write CREATE [OR REPLACE]"),
        ("CREATE MATERIALIZED VIEW v AS DELETE FROM jobs", "Write a SELECT"),
        ("CREATE OR REPLACE MATERIALIZED VIEW IF NOT EXISTS v AS FROM jobs", "not both"),
        ("CREATE MATERIALIZED VIEW v (a, b) AS SELECT site FROM jobs", "names 2 columns"),
        ("CREATE MATERIALIZED VIEW v (cpus) AS SELECT site, cpus FROM jobs", "cpus is taken"),
        ("CREATE MATERIALIZED VIEW v (_key) AS SELECT site FROM jobs", "_key is taken"),
        (view('"a-b"', "FROM jobs"), "cannot name a view"),
        (view("by_site", BY_SITE), "View main.by_site already exists"),
        (view("jobs", BY_SITE, replace=True), "is a table, and not a view"),
        (view("v", "FROM nothing"), "no table main.nothing"),
        (view("v", "SELECT count(*) FROM jobs"), "called count(*). Name it with AS"),
        (view("v", "SELECT _ts FROM jobs"), "called _ts. Name it with AS"),
        (view("v", "SELECT to_days(cpus) AS span FROM jobs"), "span: the type INTERVAL is not supported"),
        (view("v", "SELECT now() AS t FROM jobs"), "now()"),
        (view("v", "SELECT current_user AS who FROM jobs"), "current_user"),
        (view("v", "FROM jobs", "grase = '1m'"), "Did you mean grace?"),
        (view("v", "FROM jobs", "grace = 'soon'"), "Option grace"),
        (view("v", "FROM jobs", "grace"), "[WITH (option = value, ...)]"),
        (view("v", "FROM jobs", "emit = 'final'"), "Give a grace period"),
        (view("v", "FROM jobs", "emit = 'all'"), "Option emit"),
        (view("v", "FROM jobs", "partitions = 0"), "Option partitions"),
        ("CREATE TABLE t (_key INT)", "_key is reserved"),
        ("ALTER TABLE jobs ADD COLUMN _KEY INT", "_key is reserved"),
        ("INSERT INTO by_site VALUES ('x', 1, 1)", "is a view"),
        ("DELETE FROM by_site", "is a view"),
        ("ALTER TABLE by_site ADD COLUMN n INT", "CREATE OR REPLACE"),
        ("ALTER VIEW by_site RENAME TO other", "PAUSE | RESUME | SET"),
        ("ALTER VIEW jobs PAUSE", "is a table"),
        ("DROP TABLE by_site", "Write DROP MATERIALIZED VIEW"),
        ("DROP VIEW IF EXISTS jobs", "is a table"),
        ("DROP VIEW nothing", "main.nothing"),
        ("DROP TABLE jobs", "The view main.by_site reads main.jobs"),
        ("ALTER TABLE jobs DROP COLUMN cpus", "The view main.by_site uses the column cpus"),
        ("ALTER TABLE jobs SET (latest_retention = '1h')", "The view main.by_site follows"),
    ]:
        assert message in await refusal(db, sql), sql
    with pytest.raises(rowtide.QueryError, match="no parameters"):
        await db.execute(view("v", "FROM jobs WHERE cpus > ?"), [1])
    with pytest.raises(rowtide.QueryError, match="is a view"):
        await db.publish("by_site", [{"site": "x"}])
    await db.execute("CREATE MATERIALIZED VIEW IF NOT EXISTS by_site AS FROM jobs")
    await db.execute("DROP MATERIALIZED VIEW IF EXISTS v; ALTER VIEW IF EXISTS v PAUSE")
    assert await names(db) == ["by_site", "jobs"]


async def test_the_registry_cannot_give_a_view_a_column(db, engine):
    await db.execute(f"{JOBS}; {view('by_site', BY_SITE)}")
    table = await table_of(engine, "by_site")
    wider = table.definition.schema.text.replace('"name":"jobs"', '"name":"more"')
    with pytest.raises(rowtide.QueryError, match="is a view"):
        await TableSubject(engine.catalog, table, "value").register(wider, lambda *_: None)


async def test_a_view_is_described_and_can_be_made_again_from_that(db, engine):
    query = (
        "SELECT site, sum(cpus), hash(site) >> 64 AS h, to_json(site) AS j -- kept\nFROM jobs GROUP BY site"
    )
    await db.execute(f"{JOBS}; CREATE DATABASE other; CREATE MATERIALIZED VIEW other.v (place, n) AS {query}")
    assert await rows(db, "DESCRIBE other.v") == [
        ("h", "DECIMAL(20,0)", True, False, None, None),
        ("j", "VARCHAR", True, False, None, None),
        ("n", "BIGINT", True, False, None, None),
        ("place", "VARCHAR", True, True, None, None),
    ]
    assert list(await db.execute("SHOW VIEWS")) == []
    assert [row["name"] for row in await db.execute("SHOW MATERIALIZED VIEWS FROM other")] == ["v"]
    plan = list(await db.execute("EXPLAIN MATERIALIZED VIEW other.v"))
    assert "aggregate" in [step["step"].strip() for step in plan]
    assert list(await db.execute(f"EXPLAIN CREATE MATERIALIZED VIEW w (place, n) AS {query}")) == plan

    [created] = await db.execute("USE other; SHOW CREATE MATERIALIZED VIEW v")
    assert "history_retention = '1 day', partitions = 4" in created["sql"]
    await db.execute(f"DROP VIEW v; {created['sql']}; USE other")
    assert list(await db.execute("SHOW CREATE TABLE v")) == [created]
    await work(engine)
    assert await rows(db, "FROM v WHERE place = 'RAL'") == [("RAL", 12, Decimal(0), '"RAL"')]


@on_both_logs
async def test_cascade_drops_every_view_that_is_built_on_it_with_its_topics(db, engine):
    await db.execute(f"{JOBS}; CREATE DATABASE a; CREATE DATABASE b")
    await db.execute(f"{view('a.v', BY_SITE)}; {view('b.w', 'FROM a.v')}; {view('x', 'FROM b.w')}")
    await engine.catalog.refresh()
    views = [engine.catalog.views.of(table) for table in engine.catalog.tables() if table.is_view]
    topics = [
        topic for each in views for topic in (*each.table.topics.values(), *each.current.topics.values())
    ]
    assert "The view b.w reads a.v" in await refusal(db, "DROP VIEW a.v")
    assert "CASCADE" in await refusal(db, "DROP DATABASE a")
    await db.execute("DROP DATABASE a CASCADE")
    assert await names(db) == ["jobs"]
    assert [await engine.log.find_topic(topic.name) for topic in topics] == [None] * len(topics)
    await db.execute("DROP TABLE jobs")


@pytest.mark.parametrize("rival", ["DROP TABLE jobs", "ALTER TABLE jobs DROP COLUMN cpus"])
@pytest.mark.parametrize("creates_first", [True, False])
async def test_of_a_create_and_what_would_break_it_only_the_first_to_the_catalog_wins(
    db, log_url, monkeypatch, rival, creates_first
):
    await db.execute(JOBS)
    winner, loser = (view("v", BY_SITE), rival)[:: 1 if creates_first else -1]
    async with rowtide.aio.connect(log_url) as other:
        journal = other._inner.engine.catalog.journal
        propose = journal._propose

        async def overtaken(draft):
            monkeypatch.undo()
            await db.execute(winner)
            return await propose(draft)

        monkeypatch.setattr(journal, "_propose", overtaken)
        assert ("main.v" in await refusal(other, loser)) == creates_first
    assert ("v" in await names(db)) == creates_first


@pytest.mark.parametrize("calls", range(3))
@pytest.mark.parametrize("method", ["create_topics", "delete_topics"])
async def test_a_statement_that_is_cut_short_is_finished_by_a_worker(db, engine, monkeypatch, method, calls):
    log = db._inner.engine.catalog._log
    made, real, left = [], getattr(log, method), iter(range(calls))

    async def dying(topics):
        made.extend(topic.name for topic in topics)
        if next(left, None) is None:
            raise asyncio.CancelledError
        return await real(topics)

    await db.execute(JOBS)
    create = f"{view('v', BY_SITE)}; {view('w', 'FROM v')}"
    if method == "delete_topics":
        await db.execute(create)
    monkeypatch.setattr(log, method, dying)
    with pytest.raises(asyncio.CancelledError):
        await db.execute(create if method == "create_topics" else "DROP TABLE jobs CASCADE")
    monkeypatch.undo()
    await work(engine)
    if method == "create_topics":
        assert len(await rows(db, "FROM v")) == 3
    else:
        assert await names(db) == []
        assert [await engine.log.find_topic(name) for name in made] == [None] * len(made)
        assert list(engine.catalog.journal.items("generation/")) == []


async def test_other_systems_forms_are_told_rowtides(db):
    await db.execute("CREATE TABLE t (site TEXT, ts TIMESTAMPTZ)")
    for query, hint in [
        ("SELECT count(*) AS n FROM t GROUP BY site, TUMBLE(ts, INTERVAL '1' HOUR)", "FROM tumble(t,"),
        ("SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))", "FROM tumble(t,"),
        ("SELECT count(*) AS n FROM t WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY site", "FROM tumble(t,"),
        ("SELECT * FROM t EMIT CHANGES", "SUBSCRIBE SELECT"),
        ("SELECT site, latest_by_offset(ts) AS ts FROM t GROUP BY site", "arg_max(value, _ts)"),
    ]:
        assert hint in await refusal(db, query)
        assert hint in await refusal(db, view("v", query))
    assert "Workers keep" in await refusal(db, "REFRESH MATERIALIZED VIEW v")


async def test_wide_integers_are_stored_within_nested_types(db, engine):
    query = "SELECT histogram(site) AS sites, [sum(cpus)] AS sums, {'n': sum(cpus)} AS total FROM jobs"
    await db.execute(f"{JOBS}; {view('v', query)}")
    await work(engine)
    assert await rows(db, "FROM v") == [({"PIC": 1, "RAL": 2}, [15], {"n": 15})]
