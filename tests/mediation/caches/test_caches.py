"""Loading, the budget and the folder."""

import asyncio
import re
import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

import rowtide
import rowtide.aio
from rowtide.mediation.caches.options import CacheOptions
from rowtide.mediation.caches.pages import paged, pages_within, unpacked
from rowtide.predicates import Predicate, Values
from tests.manual import PAGES
from tests.mediation.caches.helpers import ROWS, Hospital, ask, verdict
from tests.mediation.sources import chosen, tuples
from tests.support import eventually


async def test_a_declared_cache_answers_what_it_holds_to_those_who_allow_its_age(
    db, hospital, scans, insider
):
    await db.execute("CREATE CACHE c FOR t (id, state) WHERE state IN ('CA', 'OR')")
    query = "SELECT id FROM t WHERE state = 'CA'"
    assert await verdict(db, query) is True
    assert not scans
    assert await insider.status() == ("empty", 0, 0, None, None)
    assert await ask(db, query) == [(1,), (3,)]
    hospital("DELETE FROM t WHERE id = 1")
    cached = await db.static(query, max_staleness="1 hour")
    assert (tuples(cached), len(scans)) == ([(1,), (3,)], 1)
    assert "its copy c, which may be" in cached.warnings[0]
    assert await ask(db, "SELECT count(*) FROM (FROM t WHERE state = 'CA' LIMIT 1)") == [(1,)]
    assert await ask(db, query, None) == [(3,)]
    assert "max_staleness is 0 s" in await verdict(db, query, None)
    assert "only some rows" in await verdict(db, "SELECT id FROM t")
    assert "lacks the column name" in await verdict(db, "FROM t WHERE state = 'CA'")
    status = await insider.status()
    assert (status.state, status.rows) == ("ready", 2)
    assert status.size > 0 < status.staleness


async def test_a_predicate_that_is_not_understood_still_bounds_what_is_held(db, hospital, insider):
    await db.execute("CREATE CACHE c FOR t WHERE length(name) = 3")
    assert await ask(db, "SELECT id FROM t WHERE length(name) = 3") == [(1,), (2,)]
    assert (await insider.status()).rows == 2


async def test_old_rows_are_loaded_again_unless_the_source_is_down(db, hospital, move_clock):
    await db.execute("CREATE CACHE c FOR t WITH (ttl = '10 minutes')")
    await ask(db)
    for minutes, staleness, left in [(2, "1 minute", 3), (13, "1 hour", 2)]:
        hospital("DELETE FROM t WHERE id > ?", left)
        assert len(await ask(db)) == left + 1
        move_clock(minutes=minutes)
        assert await ask(db, staleness=staleness) == ROWS[:left]
    hospital.go_down()
    move_clock(minutes=43)
    for _ in range(2):
        result = await db.static("FROM t", max_staleness="1 hour")
        assert (tuples(result), "30 minutes behind" in result.warnings[0]) == (ROWS[:2], True)
    with pytest.raises(rowtide.MissingSource):
        await ask(db, staleness="20 minutes")


async def test_age_counts_from_before_a_load_and_a_clock_set_back_is_a_miss(db, hospital, scans, move_clock):
    await db.execute("CREATE CACHE c FOR t WITH (ttl = '1 day')")
    scans.gate.clear()
    first = asyncio.create_task(ask(db))
    await eventually(lambda: scans.held)
    move_clock(minutes=10)
    scans.gate.set()
    await first
    assert "10 minutes behind" in (await db.static("FROM t", max_staleness="1 hour")).warnings[0]
    hospital("DELETE FROM t")
    move_clock(minutes=-10)
    assert await ask(db) == []


async def test_misses_share_a_load_that_outlives_the_first_of_them(db, hospital, scans):
    await db.execute("CREATE CACHE c FOR t")
    scans.gate.clear()
    first, *others = [asyncio.create_task(ask(db)) for _ in range(6)]
    await eventually(lambda: scans.held)
    first.cancel()
    scans.gate.set()
    assert (await asyncio.gather(*others), len(scans)) == ([ROWS] * 5, 1)


async def test_a_lookup_does_not_wait_for_a_long_load_and_one_cut_off_leaves_nothing(
    url, hospital, scans, insider
):
    scans.gate.clear()
    scans.holds = lambda request: request.where.is_everything
    async with rowtide.aio.connect(url) as db:
        await db.execute("CREATE CACHE c FOR t")
        assert await ask(db, "FROM t WHERE id = 2") == [ROWS[1]]
        assert await verdict(db, "FROM t WHERE id = 2") == "is still being loaded"
    assert (await insider.status())[:3] == ("empty", 0, 0)


async def test_each_producer_is_held_apart_and_a_new_one_has_nothing_yet(db, tmp_path, insider):
    hill, lake, moved = (Hospital(tmp_path / f"{n}.db", ROWS[:n]) for n in (1, 2, 3))
    await db.execute(
        "CREATE FOREIGN TABLE t (site TEXT, id BIGINT); CREATE CACHE c FOR t;"
        f"CREATE PRODUCER hill FOR t WITH ({hill.options}) WHERE site = 'hill'"
    )
    query = "SELECT site, count(*) FROM t GROUP BY site"
    assert await ask(db, query) == [("hill", 1)]
    hill("DELETE FROM t")
    await db.execute(f"CREATE PRODUCER lake FOR t WITH ({lake.options}) WHERE site = 'lake'")
    assert (await insider.status()).state == "partial"
    assert await ask(db, query) == [("hill", 1), ("lake", 2)]
    await db.execute(f"CREATE OR REPLACE PRODUCER hill FOR t WITH ({moved.options}) WHERE site = 'hill'")
    assert await ask(db, query) == [("hill", 3), ("lake", 2)]


async def test_on_demand_loads_only_the_groups_that_are_missing(db, hospital, scans):
    await db.execute("CREATE CACHE c FOR t WITH (load = 'on demand', by = 'state')")
    assert await ask(db, "SELECT id FROM t WHERE state IN ('CA', 'TX') AND id > 1") == [(3,)]
    assert await ask(db, "SELECT id FROM t WHERE state IN ('CA', 'NV', 'TX')") == [(1,), (2,), (3,)]
    assert await ask(db, "SELECT id FROM t WHERE state IS NULL OR state = 'TX'") == [(4,)]
    assert await ask(db, "SELECT id FROM t WHERE state IN ('CA', 'NV')") == [(1,), (2,), (3,)]
    loads = ["CA", "TX"], ["CA", "NV", "TX"], [None, "TX"]
    assert [each.where.values("state") for each in scans] == [*map(Values.of, loads)]
    assert "does not pin" in await verdict(db, "FROM t WHERE state > 'A'")


async def test_a_row_that_moves_between_groups_is_never_in_both_or_in_neither(db, hospital):
    await db.execute("CREATE CACHE c FOR t WITH (load = 'on demand', by = 'state')")
    await ask(db, "FROM t WHERE state = 'CA'")
    hospital("UPDATE t SET state = CASE id WHEN 1 THEN 'NV' ELSE 'CA' END WHERE id < 3")
    await ask(db, "FROM t WHERE state = 'NV'")
    assert await ask(db, "SELECT id FROM t WHERE state IN ('CA', 'NV')") == [(1,), (2,), (3,)]


async def test_a_result_answers_the_queries_that_imply_it(db, hospital, scans):
    await db.execute("CREATE CACHE c FOR t WITH (load = 'results')")
    for query, count, is_hit in [
        ("SELECT name FROM t WHERE id > 1", 3, False),
        ("SELECT id FROM t WHERE id IN (2, 3) AND name < 'C'", 1, True),
        ("SELECT name FROM t WHERE id > 0 LIMIT 2", 2, False),
        ("SELECT name FROM t WHERE id > 0 LIMIT 1", 1, True),
        ("SELECT name FROM t WHERE id > 0 LIMIT 3", 3, False),
        ("SELECT name FROM t WHERE id = 1", 1, False),
        ("SELECT state FROM t WHERE id > 1 LIMIT 9", 3, False),
        ("SELECT state FROM t WHERE id > 2", 2, True),
        ("SELECT 1 FROM t", 4, False),
    ]:
        scans.clear()
        assert (len(await ask(db, query)), not scans) == (count, is_hit), query


async def test_the_least_recently_used_go_first_and_what_cannot_fit_is_tried_once(
    db, tmp_path, scans, insider
):
    source = Hospital(
        tmp_path / "wide.db", [(n, "x" * (90_000 if n == 9 else 9000), "CA") for n in range(10)]
    )
    await db.execute(
        f"CREATE FOREIGN TABLE t WITH ({source.options});"
        "CREATE CACHE c FOR t WITH (load = 'on demand', max_size = '32 KB')"
    )
    for key in (1, 2, 3, 1, 4, 1, 3, 4, 2, 9, 9, 4):
        assert await ask(db, f"SELECT id FROM t WHERE id = {key}") == [(key,)]
        assert (await insider.status()).size <= 32_000
    loads = [each.where.pinned()["id"] for each in scans if len(each.columns) == 3]
    assert loads == [1, 2, 3, 4, 2, 9]
    assert "within its max_size" in await verdict(db, "FROM t WHERE id IN (5, 9)")
    listed = await db.static("SELECT rows, bytes > 27000, error FROM system.producers WHERE name = 'c'")
    assert tuples(listed) == [(3, True, "It cannot hold these rows within its max_size.")]


async def test_a_bad_row_fails_only_the_queries_that_want_it(db, tmp_path):
    source = Hospital(tmp_path / "bad.db", [(1, 10), (2, "ten")], "id INTEGER PRIMARY KEY, age INTEGER")
    await db.execute(f"CREATE FOREIGN TABLE t WITH ({source.options}); CREATE CACHE c FOR t")
    assert await ask(db, "FROM t WHERE id = 1") == [(1, 10)]
    with pytest.raises(rowtide.QueryError, match="age does not fit"):
        await ask(db)
    assert "a row does not fit" in await verdict(db)


@pytest.mark.parametrize("load", ["declared", "on demand"])
async def test_a_load_that_the_source_refuses_fails_no_query_that_the_source_can_answer(db, hospital, load):
    await db.execute(f"CREATE CACHE c FOR t WITH (load = '{load}')")
    hospital("ALTER TABLE t DROP COLUMN name")
    query = "SELECT state FROM t WHERE id = 2"
    assert chosen(await db.execute(f"EXPLAIN {query}", max_staleness="1 hour")) == ["t"]
    assert await ask(db, query) == [("NV",)]
    with pytest.raises(rowtide.MissingSource, match="name"):
        await ask(db, "FROM t WHERE id = 2")


def flip_a_byte(path):
    with closing(sqlite3.connect(path)) as database, database:
        [(content,)] = database.execute("SELECT content FROM pages")
        database.execute("UPDATE pages SET content = ?", [content.replace(b"Ada", b"Ava")])


@pytest.mark.parametrize(
    "harm",
    [flip_a_byte, lambda path: path.write_bytes(b"junk" * 9000), lambda path: shutil.rmtree(path.parents[1])],
)
async def test_the_folder_is_private_and_shared_and_damage_is_a_miss(
    url, hospital, scans, private_cache, harm
):
    async with rowtide.aio.connect(url) as db:
        await db.execute("CREATE CACHE c FOR t")
        await ask(db)
    async with rowtide.aio.connect(url) as db:
        assert (await ask(db), len(scans)) == (ROWS, 1)
    [path] = private_cache.rglob("pieces-1.sqlite")
    assert path.parents[1].stat().st_mode & 0o077 == 0
    harm(path)
    async with rowtide.aio.connect(url) as db:
        assert [await ask(db), await ask(db)] == [ROWS, ROWS]
        shutil.rmtree(path.parent)
        assert await ask(db) == ROWS
        hospital.go_down()
        assert await ask(db) == ROWS
        await db.execute("DROP CACHE c FOR t")
        assert not path.parent.exists()


def test_a_lookup_by_key_reads_one_page():
    ids = [(7919 * n) % 100_000 for n in range(100_000)]
    pages = paged(pa.table({"id": [*ids, None], "name": [*map(str, ids), "none"]}), ["id"])
    assert len(pages) > 5
    for values in (Values.of([0]), Values.of([54_321]), Values.above(99_990, inclusive=False)):
        [number] = pages_within(Predicate.on("id", values), unpacked(pages[0]), len(pages))
        assert values & Values.of(unpacked(pages[number])["id"].to_pylist())
    assert len(pages) - 1 in pages_within(
        Predicate.on("id", Values.of([None])), unpacked(pages[0]), len(pages)
    )


def test_a_server_loads_ahead_and_grants_bind_what_it_holds(server, tmp_path):
    source = Hospital(tmp_path / "hospital.db")
    with rowtide.connect(server.url) as db, rowtide.connect(server.url, token=server.token_for("ana")) as ana:
        db.execute(
            f"CREATE FOREIGN TABLE t WITH ({source.options}); CREATE CACHE c FOR t WITH (ttl = '1s');"
            "GRANT SELECT ON t TO ana WHERE state = 'CA'"
        )
        catalog = server.host.engine.catalog
        [table] = [each for each in catalog.tables("main", foreign=True) if each.is_foreign]

        async def holds(count):
            return (
                await server.host.mediator.caches.status(table, catalog.producers.find(table, "c"))
            ).rows == count

        server.call(eventually(lambda: holds(4)))
        source("DELETE FROM t WHERE id = 3")
        server.call(eventually(lambda: holds(3)))
        source.go_down()
        assert tuples(ana.static("FROM t", max_staleness="1 hour")) == [ROWS[0]]
        assert len(db.static("FROM t", max_staleness="1 hour")) == 3


def test_a_cache_tells_nothing_of_rows_and_columns_that_are_not_granted(server, tmp_path):
    source = Hospital(tmp_path / "hospital.db")
    with rowtide.connect(server.url) as db, rowtide.connect(server.url, token=server.token_for("ana")) as ana:
        db.execute(
            f"CREATE FOREIGN TABLE t WITH ({source.options}); GRANT SELECT (id) ON t TO ana WHERE id < 3;"
            "CREATE CACHE c FOR t WITH (load = 'on demand', by = 'state')"
        )
        db.static("FROM t WHERE state = 'CA'", max_staleness="1 hour")
        explained = str(list(ana.execute("EXPLAIN SELECT id FROM t", max_staleness="1 hour")))
        assert ("does not pin" in explained, "state" in explained) == (True, False)
        listing = "SELECT rows, bytes > 0 FROM system.producers WHERE name = 'c'"
        assert [tuples(each.static(listing)) for each in (db, ana)] == [[(2, True)], [(None, None)]]


async def test_mistakes_are_refused_by_name(db, hospital):
    for rest, message in [
        ("WITH (tll = '1m')", "no option tll"),
        ("WITH (ttl = '0s')", "Option ttl"),
        ("WITH (max_size = 'lots')", "Option max_size"),
        ("WITH (load = 'lazy')", "'on demand'"),
        ("WITH (by = 'state')", "goes with load"),
        ("WITH (load = 'on demand', by = 'stat')", "stat"),
        ("(name) WITH (load = 'on demand')", "list that among its columns"),
        ("WITH (keep = 'invalidation', ttl = '1m')", "has no ttl"),
        ("WITH (changes = 'x')", "goes with keep"),
        ("WITH (keep = 'replication')", "changes = "),
        ("WITH (keep = 'replication', changes = 'x', load = 'results')", "no rows of its own"),
        ("WITH (keep = 'replication', changes = 'x')", "does not exist"),
        ("WITH (keep = 'replication', changes = 't')", "no one source fills"),
    ]:
        with pytest.raises(rowtide.Error, match=message):
            await db.execute(f"CREATE CACHE c FOR t {rest}")


def test_the_page_on_caches_runs(url, tmp_path, monkeypatch):
    page = PAGES["cache-a-foreign-table"].read_text()
    (source := Hospital(tmp_path / "hospital.db"))("ALTER TABLE t RENAME TO patient")
    monkeypatch.setenv("HOSPITAL_URL", f"sqlite:///{source.path}")
    with rowtide.connect(url) as db:
        explained, _ = map(db.execute, re.findall(r"^```sql\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    assert chosen(explained) == ["lookups"]
    assert [name for name in CacheOptions.model_fields if f"| `{name}` |" not in page] == []
