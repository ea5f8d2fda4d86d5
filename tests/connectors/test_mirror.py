"""Mirrors that go one way, pulled and pushed."""

import asyncio
from collections.abc import Coroutine
from itertools import count

import pytest

import rowtide
from rowtide.access.access import Access
from rowtide_connectors.mirror.inlet import Inlet
from rowtide_connectors.mirror.messages import Cursor, Order, Sender
from rowtide_connectors.mirror.outlet import Outlet
from tests.connectors.databases import faults
from tests.connectors.helpers import in_state, shown, working
from tests.connectors.sites import exchange
from tests.engine.helpers import JOBS, job, table_of
from tests.support import eventually

ITEM = "CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT)"
both_ways = pytest.mark.parametrize("way", ["pulled", "pushed"])


async def mirror(way, sender, receiver, table, more=""):
    """Returns the site whose worker runs it."""
    if way == "pulled":
        await receiver.execute(
            f"CREATE SOURCE {sender.name} WITH ({sender.options}, tables = '{table}'{more})"
        )
        return receiver
    await sender.execute(f"CREATE SINK {sender.name} WITH ({receiver.options}{more}) AS FROM {table}")
    return sender


@both_ways
async def test_times_origins_deletes_and_changes_of_columns_survive(site, way):
    a, b = await site("a"), await site("b")
    await b.execute("CREATE TABLE takes_the_first_schema_ids (x INT)")
    await a.execute(JOBS)
    await a.db.publish(
        "jobs", [job(1, "done", 5), job(1, "late", 1), job(2, "first", 3), job(2, "tie", 3), job(3)]
    )
    runner = await mirror(way, a, b, "jobs")
    await runner.run_mirrors()
    await a.execute("DELETE FROM jobs WHERE job_id = 3")
    await a.execute(
        "ALTER TABLE jobs ADD COLUMN queue TEXT DEFAULT 'short'; ALTER TABLE jobs RENAME site TO place"
    )
    await a.execute("INSERT INTO jobs (job_id, queue) VALUES (4, 'long')")
    await runner.run_mirrors()
    assert await b.rows("jobs", "job_id, state, queue") == [
        (1, "done", "short"),
        (2, "tie", "short"),
        (4, None, "long"),
    ]
    assert await b.rows("jobs") == await a.rows("jobs")
    await b.execute("INSERT INTO jobs (job_id, changed_at) VALUES (3, '2021-01-01')")
    assert await b.rows("jobs") == await a.rows("jobs")


@both_ways
async def test_a_lost_answer_repeats_nothing(site, way, monkeypatch):
    async def land_and_lose_every_other_answer(inlet, parcel):
        await land(inlet, parcel)
        landed.append(len(parcel.tuples))
        if len(landed) in (1, 3):
            raise rowtide.Outage("lost")

    async def has_all():
        return len(await b.rows("log")) >= 300

    a, b, land, landed = await site("a"), await site("b"), Inlet.land, []
    monkeypatch.setattr(Inlet, "land", land_and_lose_every_other_answer)
    for module in ("sink", "parcels"):
        monkeypatch.setattr(f"rowtide_connectors.mirror.{module}.FULL_BYTES", 5000)
    await a.execute("CREATE TABLE log (n INT PRIMARY KEY); INSERT INTO log FROM range(200)")
    if way == "pulled":
        await b.pull(a)
    else:
        await a.execute(f"CREATE SINK a WITH ({b.options}) AS FROM history(log)")
    async with working((b if way == "pulled" else a).engine):
        await eventually(lambda: landed)
        await a.execute("INSERT INTO log FROM range(200, 300)")
        await eventually(has_all)
    assert await b.rows("history(log)") == await a.rows("log")


class CutOff(Coroutine):
    """Work whose task is cancelled at that one of its waits."""

    def __init__(self, work, wait):
        self._work, self._waits_left = work, wait

    def send(self, value):
        awaited = self._work.send(value)
        if self._waits_left == 0:
            asyncio.current_task().cancel()
        self._waits_left -= 1
        return awaited

    def throw(self, error):
        return self._work.throw(error)

    def __await__(self):
        return self._work.__await__()


async def test_a_landing_that_is_cut_off_at_any_wait_and_repeated_lands_once(site):
    a, b = await site("a"), await site("b")
    await a.execute(f"{ITEM} WITH (partitions = 1)")
    outlet, sender = Outlet(a.engine, Access(a.engine, None), "main"), Sender(id="1" * 32, name="a")
    inlet, position = Inlet.of_push(b.engine, sender, "main"), None
    await inlet.open((await outlet.read(Order(table="item"))).label)
    for wait in count():
        await a.db.publish("item", [{"id": wait}])
        parcel = await outlet.read(Order(table="item", cursor=Cursor.parse(position)))
        parcel.label.after, position = position, parcel.label.position
        [outcome] = await asyncio.gather(CutOff(inlet.land(parcel), wait), return_exceptions=True)
        await inlet.land(parcel)
        if not isinstance(outcome, asyncio.CancelledError):
            break
    assert outcome is None
    assert wait > 5
    assert await b.rows("history(item)") == await a.rows("item")


@both_ways
async def test_a_view_is_a_keyed_table_even_with_null_in_its_key(site, way):
    a, b = await site("a"), await site("b")
    await a.execute(f"{ITEM}; INSERT INTO item VALUES (1, 'x'), (2, 'x'), (3, NULL), (4, 'y')")
    await a.execute("CREATE MATERIALIZED VIEW names AS SELECT name, count(*) AS n FROM item GROUP BY name")
    runner = await mirror(way, a, b, "names")
    for change in ("", "DELETE FROM item WHERE id IN (2, 4)"):
        await a.execute(change)
        await a.catch_up()
        await runner.run_mirrors()
    assert await b.rows("names", "name, n") == [("x", 1), (None, 1)]


async def test_a_view_with_a_hidden_key_is_pushed_and_verified(site):
    a, b = await site("a"), await site("b")
    await a.execute(f"{ITEM}; INSERT INTO item VALUES (1, 'x'), (2, 'x')")
    await a.execute("CREATE MATERIALIZED VIEW names AS SELECT name FROM item")
    await (await mirror("pushed", a, b, "names")).catch_up()
    assert await b.rows("names", "name") == [("x",), ("x",)]
    assert await faults(a.db, "a") == {"copied": 2}


async def test_expired_history_starts_from_latest_rows_and_stops_a_mirror_that_is_behind(site, monkeypatch):
    monkeypatch.setattr("rowtide.latest.store._SCAN_BYTES", 1)
    a, b = await site("a"), await site("b")
    await a.execute(
        f"{ITEM} WITH (history_retention = '1 day'); INSERT INTO item SELECT range, 'x' FROM range(600)"
    )
    await a.trim("item")
    await b.pull(a)
    await b.run_mirrors()
    assert await b.rows("history(item)") == await a.rows("item")
    await a.execute("DELETE FROM item WHERE id > 1; INSERT INTO item VALUES (1, 'y')")
    await a.trim("item")
    assert "Tuples of main.item have expired unread" in await b.failure("a")
    await b.execute("ALTER SOURCE a RESET")
    await b.run_mirrors()
    assert await b.rows("item", "*") == [(0, "x"), (1, "y")]


@both_ways
async def test_a_table_that_was_dropped_and_created_again_stops_it(site, way):
    a, b = await site("a"), await site("b")
    await a.execute(f"{ITEM}; INSERT INTO item VALUES (1, 'x')")
    runner = await mirror(way, a, b, "item")
    await runner.run_mirrors()
    await (a if runner is b else b).execute(f"DROP TABLE item; {ITEM}")
    await a.execute("INSERT INTO item VALUES (2, 'y')")
    assert "main.item was dropped" in await runner.failure("a")
    await runner.execute(f"ALTER {'SOURCE' if runner is b else 'SINK'} a RESET")
    await runner.run_mirrors()
    assert await b.rows("item", "id") == [(1,), (2,)]


async def test_filters_and_new_tables_are_followed(site):
    a, b = await site("a"), await site("b")
    await a.execute(JOBS)
    await a.db.publish("jobs", [job(1), job(2), job(3, site="PIC")])
    await b.pull(a, "jobs.where = 'site = ''RAL''', jobs.exclude = 'cpus', jobs.name = 'ours'")
    await a.db.publish("jobs", [job(2, site="PIC")])
    await a.execute(f"{ITEM}; INSERT INTO item VALUES (1, 'new')")
    assert (await shown(b.db, "a"))["lag"] > 0
    await b.run_mirrors()
    assert await b.rows("ours", "* EXCLUDE changed_at") == [(1, "RAL", "queued")]
    assert await b.rows("item") == await a.rows("item")
    await b.execute("ALTER SOURCE a SET (jobs.where = 'site = ''PIC''')")
    await b.run_mirrors()
    assert await b.rows("ours", "job_id") == [(2,), (3,)]
    await b.execute("ALTER SOURCE a SET (exclude_tables = 'item')")
    await b.execute(f"CREATE SOURCE another WITH ({a.options}, tables = 'item')")


async def test_a_pull_has_only_what_its_token_is_granted(site, served):
    hub, b = await site("hub"), await site("b")
    await hub.execute(
        f"{JOBS}; {ITEM}; GRANT SELECT (job_id, site, changed_at) ON jobs TO ana WHERE site = 'RAL'"
    )
    await hub.db.publish("jobs", [job(1), job(2), job(3), job(77, site="PIC", seconds=9)])
    with pytest.raises(rowtide.Error, match="no table item"):
        await b.execute(f"CREATE SOURCE hub WITH ({served}, tables = 'item')")
    await b.execute(f"CREATE SOURCE hub WITH ({served})")
    await b.run_mirrors()
    await hub.db.publish("jobs", [job(2, site="PIC", seconds=1), job(77, "lost to a hidden row")])
    await hub.execute("DELETE FROM jobs WHERE job_id IN (3, 77)")
    await b.run_mirrors()
    assert await b.rows("jobs", "* EXCLUDE changed_at, _origin") == [(1, "RAL", None)]
    async with b.engine.latest.snapshot(await table_of(b.engine)) as store:
        assert set(store.holders([b"1", b"2", b"3", b"77"])) == {b"1", b"2", b"3"}
    await hub.execute("REVOKE SELECT ON jobs FROM ana")
    assert "jobs was dropped at the other site, or is no longer granted" in await b.failure("hub")


async def test_a_cell_that_only_some_rows_show_is_null_in_the_others(site, served):
    hub, b = await site("hub"), await site("b")
    await hub.execute(
        "CREATE TABLE pay (id INT PRIMARY KEY, pence INT NOT NULL); INSERT INTO pay VALUES (1, 5), (2, 6)"
    )
    await hub.execute("GRANT SELECT (id) ON pay TO ana; GRANT SELECT ON pay TO ana WHERE id = 2")
    await b.execute(f"CREATE SOURCE hub WITH ({served})")
    await b.run_mirrors()
    assert await b.rows("pay", "*") == [(1, None), (2, 6)]
    await hub.execute("GRANT SELECT ON pay TO ana")
    await b.run_mirrors()
    assert await b.rows("pay", "*") == [(1, 5), (2, 6)]


async def test_a_standby_keeps_no_rule_that_would_refuse_its_primarys_rows(site):
    a, b = await site("a"), await site("b")
    await a.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, CONSTRAINT small CHECK (id < 9))")
    await a.execute("INSERT INTO t VALUES (0, 0); ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0)")
    await b.pull(a, "standby = true")
    await a.execute("ALTER TABLE t DROP CONSTRAINT small; ALTER TABLE t ALTER n DROP NOT NULL")
    await a.execute("INSERT INTO t VALUES (10, NULL)")
    await b.run_mirrors()
    assert await b.rows("t", "*") == [(0, 0), (10, None)]


@both_ways
async def test_sites_that_fill_one_table_cannot_clash(site, way):
    hub, a, b = await site("hub"), await site("a"), await site("b")
    for each in (a, b):
        await each.execute(f"{ITEM}; INSERT INTO item VALUES (1, '{each.name}'), (2, 'both')")
    runners = [await mirror(way, a, hub, "item", ", site = 'a'")]
    for more, reason in (("", r"its key is \(_site, id\)"), (", site = 'a'", "a already fills main.item")):
        with pytest.raises(rowtide.Error, match=reason):
            await mirror(way, b, hub, "item", more)
    runners.append(await mirror(way, b, hub, "item", ", site = 'b'"))
    await b.execute("DELETE FROM item WHERE id = 2")
    for runner in dict.fromkeys(runners):
        await runner.run_mirrors()
    assert await hub.rows("item", "*") == [("a", 1, "a"), ("a", 2, "both"), ("b", 1, "b")]


async def test_a_mirror_that_is_created_again_repeats_no_tuple(site, served):
    a, b = await site("a"), await site("hub")
    await b.execute("GRANT CREATE ON DATABASE main TO ana")
    await a.execute("CREATE TABLE log (n INT); INSERT INTO log VALUES (1)")
    push = f"CREATE SINK up WITH ({served}, table = 'pushed'{{}}) AS FROM log"
    await a.execute(push.format(""))
    await b.pull(a)
    await asyncio.gather(a.run_mirrors(), b.run_mirrors())
    with pytest.raises(rowtide.Error, match="would repeat them"):
        await a.execute(f"DROP SINK up; {push.format('')}")
    await b.execute("DROP SOURCE a")
    with pytest.raises(rowtide.Error, match="would repeat them"):
        await b.pull(a, "log.where = 'n > 0'")
    await a.execute(push.format(", start = 'now'") + "; INSERT INTO log VALUES (2)")
    await b.pull(a)
    await asyncio.gather(a.run_mirrors(), b.run_mirrors())
    assert await b.rows("log", "n") == await b.rows("pushed", "n") == [(1,), (2,)]
    with pytest.raises(rowtide.Error, match="option site cannot change"):
        await b.execute("ALTER SOURCE a SET (site = 'other')")


async def test_a_pushed_replica_is_verified_and_repaired(site):
    hub, a = await site("hub"), await site("a")
    await a.execute(f"{ITEM}; INSERT INTO item SELECT range, 'x' FROM range(4)")
    await (await mirror("pushed", a, hub, "item", ", site = 'a'")).catch_up()
    await hub.execute("INSERT INTO item VALUES ('a', 1, 'changed'), ('a', 9, 'extra'), ('b', 8, 'theirs')")
    await hub.execute("DELETE FROM item WHERE id = 2")
    async with working(a.engine):
        await in_state(a.db, "a", "running")
        found = {
            row["outcome"]: row["keys"] for row in await a.execute("VERIFY SINK a REPAIR") if row["keys"]
        }
    assert found == {"different": "1", "extra": "9", "missing": "2"}
    assert await hub.rows("item WHERE _site = 'a'", "id, name, _ts, _origin") == await a.rows("item")
    assert await hub.rows("item WHERE _site = 'b'", "id") == [(8,)]


async def test_a_rebuilt_site_takes_over_from_its_old_push(site):
    hub, old, new = await site("hub"), await site("old"), await site("new")
    for each in (old, new):
        await each.execute(f"{ITEM}; INSERT INTO item VALUES (1, '{each.name}')")
    await (await mirror("pushed", old, hub, "item")).catch_up()
    await (await mirror("pushed", new, hub, "item", ", take_over = true")).catch_up()
    assert "new already fills main.item" in await old.failure("old")
    assert await hub.rows("item", "name") == [("new",)]


async def test_plain_mirrors_in_a_circle_do_not_loop(site):
    a, b, c = [await site(name) for name in "abc"]
    for each in (a, b, c):
        await each.execute(f"CREATE TABLE log (name TEXT); INSERT INTO log VALUES ('{each.name}')")
    await b.pull(a)
    await b.pull(c)
    await mirror("pushed", b, c, "log")
    await exchange(a, b, c)
    assert await b.rows("log", "name") == await c.rows("log", "name") == [("a",), ("b",), ("c",)]


async def test_a_standby_takes_no_writes_until_it_is_promoted(site, tmp_path):
    primary, standby = await site("main_site"), await site("standby")
    await primary.execute(
        "CREATE TABLE item (id INT PRIMARY KEY CHECK (id > 0), name TEXT DEFAULT 'unnamed')"
    )
    await primary.execute("INSERT INTO item VALUES (1, 'x')")
    await standby.pull(primary, "standby = true")
    await standby.run_mirrors()
    for write in ("INSERT INTO item VALUES (2, 'y')", "DELETE FROM item"):
        with pytest.raises(rowtide.QueryError, match="ALTER SOURCE main_site PROMOTE"):
            await standby.execute(write)
    await primary.execute("INSERT INTO item VALUES (1, 'unsent'), (3, 'unsent')")
    await standby.execute(f"ALTER SOURCE main_site SET (url = '{tmp_path / 'dead'}')")
    async with working(standby.engine):
        await in_state(standby.db, "main_site", "retrying")
        [advice] = (await standby.execute("ALTER SOURCE main_site PROMOTE")).warnings
        assert "ALTER SOURCE main_site RESUME" in advice
    await standby.execute("INSERT INTO item (id) VALUES (1), (2)")
    with pytest.raises(rowtide.PublishRefused):
        await standby.execute("INSERT INTO item (id) VALUES (0)")

    await standby.execute(
        f"ALTER SOURCE main_site SET (url = '{primary.url}'); ALTER SOURCE main_site RESUME"
    )
    await standby.run_mirrors()
    await primary.pull(standby, "standby = true")
    await primary.run_mirrors()
    assert await standby.rows("item", "*") == [(1, "unnamed"), (2, "unnamed"), (3, "unsent")]
    assert await primary.rows("history(item)") == await standby.rows("history(item)")


async def test_a_pull_that_is_pointed_at_a_promoted_standby_repeats_nothing(site):
    primary, standby, reader = await site("main_site"), await site("standby"), await site("reader")

    async def write(at, n):
        await at.execute(f"INSERT INTO log VALUES ({n}); INSERT INTO item VALUES ({n}, 'x')")

    await primary.execute(f"{ITEM}; CREATE TABLE log (n INT)")
    await write(primary, 1)
    await reader.pull(primary)
    await reader.run_mirrors()
    await write(primary, 2)
    await standby.pull(primary, "standby = true")
    await standby.run_mirrors()
    await standby.execute("ALTER SOURCE main_site PROMOTE")
    await write(standby, 3)
    await reader.execute(f"ALTER SOURCE main_site SET (url = '{standby.url}'); ALTER SOURCE main_site RESET")
    await reader.run_mirrors()
    assert await reader.rows("log", "n") == await reader.rows("history(item)", "id") == [(1,), (2,), (3,)]


async def test_a_sender_whose_clock_is_far_ahead_must_wait(site, monkeypatch):
    async def a_minute_slow():
        return await now() - 60_000

    a, b = await site("a"), await site("b")
    await a.execute(f"{ITEM}; INSERT INTO item VALUES (1, 'x')")
    await b.pull(a)
    now = b.engine.clock.now
    monkeypatch.setattr(b.engine.clock, "now", a_minute_slow)
    with pytest.raises(rowtide.Outage, match="Set both sites' clocks"):
        await b.run_mirrors()
    assert not await b.rows("item")


async def test_mistakes_are_refused_by_name(site):
    a, b = await site("a"), await site("b")
    await a.execute(JOBS.partition("WITH")[0])
    await b.execute(f"{ITEM}; {JOBS}; CREATE TABLE log (n INT)")
    for options, reason in {
        f"url = '{a.url}'": "a mirror of itself",
        f"url = '{a.url}-missing'": "no site in the folder",
        "url = 'data'": "whole path",
        "url = 'https://ral.example.org'": "give token",
        f"url = '{b.url}', token = 'rt_secret'": "keeps no secret",
        f"url = '{b.url}', master = true": "peer = true too",
        f"url = '{b.url}', peer = true, standby = true": "only one of",
        f"url = '{b.url}', peer = true": "log has none",
        f"url = '{b.url}', standby = true, item.exclude = 'name'": "whole tables",
        f"url = '{b.url}', site = 'b', site_column = 'name'": "another site_column",
        f"url = '{b.url}', tables = 'jobs'": "must have the event_time changed_at",
    }.items():
        with pytest.raises(rowtide.Error, match=reason):
            await a.execute(f"CREATE SOURCE s WITH (connector = 'rowtide', {options})")
    assert not await a.execute("SHOW SOURCES")
    await a.pull(b, "tables = 'log'")
    with pytest.raises(rowtide.QueryError, match="is no standby"):
        await a.execute("ALTER SOURCE b PROMOTE")
