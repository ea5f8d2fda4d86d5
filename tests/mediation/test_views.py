"""Views as copies of ordinary tables."""

from collections import Counter
from random import Random

import duckdb
import pytest

import rowtide
import rowtide.aio
from rowtide.engine import Engine
from rowtide.mediation.views import ViewCopies
from rowtide.settings import Settings
from rowtide_agents.worker import Worker
from tests.mediation.conditions import random_condition, random_value
from tests.mediation.sources import chosen, tuples

JOBS = """
CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT, cpus INT) WITH (partitions = 1);
CREATE MATERIALIZED VIEW big AS SELECT id, cpus AS cores FROM jobs WHERE cpus >= 8;
CREATE MATERIALIZED VIEW totals AS SELECT site, sum(cpus) AS cpus, count(*) AS n FROM jobs GROUP BY site;
INSERT INTO jobs VALUES (1, 'RAL', 4), (2, 'RAL', 8), (3, 'CERN', 16)
"""
TOTALS = "select SITE, sum(cpus) AS cpus,  count(*) as n from jobs group by site"


async def answered_by(db, sql, parameters=None, **options):
    return chosen(await db.execute(f"EXPLAIN {sql}", parameters, **options))


async def test_a_view_answers_only_while_it_is_caught_up_or_near_enough(db, engine):
    await db.execute(JOBS)
    from_the_table = await db.latest(f"{TOTALS} ORDER BY n DESC LIMIT 5")
    assert await answered_by(db, TOTALS) == ["jobs"]
    await Worker(engine).run_until_idle()
    assert await answered_by(db, f"{TOTALS} ORDER BY n DESC LIMIT 5") == ["main.totals"]
    from_the_view = await db.latest(f"{TOTALS} ORDER BY n DESC LIMIT 5")
    assert (from_the_view.to_arrow(), from_the_view.warnings) == (from_the_table.to_arrow(), [])
    for cpus, answerer, ids in ((16, "main.big", [(3,)]), (4, "jobs", [(1,), (2,), (3,)])):
        query = "SELECT id FROM jobs WHERE cpus >= ? ORDER BY id"
        assert await answered_by(db, query, [cpus]) == [answerer]
        assert tuples(await db.latest(query, [cpus])) == ids
    for other in (
        "SELECT site FROM jobs WHERE cpus > 9",
        f"{TOTALS} HAVING n > 1",
        f"{TOTALS} ORDER BY min(id)",
    ):
        assert await answered_by(db, other) == ["jobs"]
    assert await answered_by(db, TOTALS, kind="history") == ["jobs"]

    await db.execute("INSERT INTO jobs VALUES (4, 'RAL', 32)")
    query = "SELECT count(*) FROM jobs WHERE cpus > 8"
    fresh, stale = await db.latest(query), await db.latest(query, max_staleness="1 hour")
    assert (tuples(fresh), fresh.warnings, tuples(stale)) == ([(2,)], [], [(1,)])
    assert "from a view that may be" in stale.warnings[0]


async def test_a_publish_that_comes_while_a_view_is_chosen_sends_the_query_to_the_table(
    tmp_path, monkeypatch
):
    engine = await Engine.open(Settings.load(url=str(tmp_path)))
    standing = ViewCopies.standing

    async def overtaken(*arguments):
        found = await standing(*arguments)
        await db.execute("INSERT INTO jobs VALUES (4, 'RAL', 32)")
        return found

    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute(JOBS)
        await Worker(engine).run_until_idle()
        await engine.close()
        monkeypatch.setattr(ViewCopies, "standing", overtaken)
        assert tuples(await db.latest("SELECT count(*) FROM jobs WHERE cpus > 8")) == [(2,)]


@pytest.mark.parametrize(
    ("change", "query"),
    [
        ("ALTER TABLE t ADD x INT", "SELECT * FROM t WHERE n > 0"),
        ("ALTER TABLE t SET (history_retention = '1 day')", "SELECT * FROM t WHERE n > 0"),
        ("INSERT INTO t VALUES (1, 'x')", "SELECT sum(s::INT) AS total FROM t"),
    ],
)
async def test_a_view_that_could_differ_from_its_select_is_not_used(tmp_path, change, query):
    engine = await Engine.open(Settings.load(url=str(tmp_path)))
    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute(
            f"CREATE TABLE t (n INT, s TEXT) WITH (partitions = 1); CREATE MATERIALIZED VIEW v AS {query}"
        )
        for statement, answerer in (("INSERT INTO t VALUES (1, '1')", "main.v"), (change, "t")):
            await db.execute(statement)
            await Worker(engine).run_until_idle()
            assert await answered_by(db, query) == [answerer]
    await engine.close()


async def test_the_tables_grants_hold_when_a_view_answers(server, tmp_path):
    engine = await Engine.open(Settings.load(url=server.log_url, cache_dir=tmp_path))
    token = server.token_for("ana")
    async with rowtide.aio.connect(server.url) as db, rowtide.aio.connect(server.url, token=token) as ana:
        await db.execute(f"{JOBS}; GRANT SELECT ON jobs TO ana WHERE id < 3")
        await Worker(engine).run_until_idle()
        query = "SELECT id FROM jobs WHERE cpus >= 8"
        assert (await answered_by(ana, query), tuples(await ana.latest(query))) == (["a view"], [(2,)])
        assert tuples(await ana.latest(TOTALS)) == [("RAL", 12, 2)]
        await db.execute("REVOKE SELECT ON jobs FROM ana; GRANT SELECT ON jobs TO ana WHERE site = 'CERN'")
        assert (await answered_by(ana, query), tuples(await ana.latest(query))) == (["jobs"], [(3,)])
    await engine.close()


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
async def test_an_answer_from_random_views_is_that_of_the_table(tmp_path, key):
    random, oracle, used = Random(key), duckdb.connect(), 0
    engine = await Engine.open(Settings.load(url=str(tmp_path)))
    rows = [(random.randrange(60), random_value(random, "n"), random_value(random, "s")) for _ in range(150)]
    held = list({row[0]: row for row in rows}.values()) if key else rows
    oracle.execute("CREATE TABLE t (id BIGINT, n BIGINT, s TEXT)")
    oracle.execute(
        f"INSERT INTO t VALUES {', '.join(['(?, ?, ?)'] * len(held))}", [v for row in held for v in row]
    )

    def condition():
        while True:
            try:
                oracle.sql(f"FROM t WHERE {(where := random_condition(random, 'ns', 1))}").fetchall()
                return where
            except duckdb.BinderException:
                continue

    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute(f"CREATE TABLE t (id BIGINT {key}, n BIGINT, s TEXT) WITH (partitions = 1)")
        await db.publish("t", [dict(zip(("id", "n", "s"), row, strict=True)) for row in rows])
        for number, columns in enumerate(("*", "*", "s, n", "id, n AS s, s AS n", "id, n")):
            await db.execute(
                f"CREATE MATERIALIZED VIEW v{number} AS SELECT {columns} FROM t WHERE {condition()}"
            )
        await Worker(engine).run_until_idle()
        for _ in range(60):
            query = (
                f"SELECT {random.choice(['*', 'n', 'count(*)'])} FROM t WHERE {condition()} AND {condition()}"
            )
            assert Counter(tuples(await db.latest(query))) == Counter(oracle.sql(query).fetchall()), query
            used += await answered_by(db, query) != ["t"]
    await engine.close()
    assert 10 < used < 60
