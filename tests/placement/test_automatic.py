"""What a policy does under `auto`, and what it never does."""

import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

import rowtide
from rowtide.host import Host
from rowtide.settings import Settings
from rowtide_agents import worker
from rowtide_agents.placement.agent import place
from tests.engine.helpers import running, work
from tests.mediation.sources import tuples
from tests.placement.sites import QUICK
from tests.support import eventually

AUTO = f"{QUICK}, mode = 'auto'"
SITES = "SELECT site, count(*) AS jobs FROM jobs GROUP BY site"


def states(advice):
    return [row["state"] for row in advice if row["action"] != "none"]


async def on_trial(site, options=AUTO):
    await site.hospital("hill", "slow")
    await site.policy(options)
    await site.ask()
    [advice] = await site.round()
    assert advice["state"] == "trying"
    return advice


async def with_a_view(site):
    await site.db.execute("CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT) WITH (partitions = 1)")
    await site.policy("response_time = '1 ms', mode = 'auto'", tables="jobs")
    await site.ask(SITES)
    [advice] = await site.round()
    return advice["name"]


async def names(site, what):
    return [row["name"] for row in await site.db.execute(f"SHOW {what}")]


async def test_a_cache_that_helps_is_kept_while_it_is_used_and_no_other_is_ever_dropped(site):
    advice = await on_trial(site, f"{AUTO}, unused_for = '1 hour'")
    await site.db.execute("CREATE CACHE mine FOR patients (id)")
    await site.until_kept()
    [last_use] = await site.db.latest("SELECT max(time) AS time FROM system.queries")
    await place(site.host.session(), last_use["time"] + timedelta(hours=1, milliseconds=-1))
    assert [each.name for each in await site.caches()] == [advice["name"], "mine"]

    [advice] = await site.round(minutes=61)
    assert (advice["state"], [each.name for each in await site.caches()]) == ("dropped", ["mine"])
    assert "answered no query" in advice["reason"]
    assert await site.round(days=8) == []


async def test_a_cache_that_does_not_help_is_dropped_and_not_tried_again_soon(site):
    advice = await on_trial(site)
    await site.ask(values=["CA"] * 4, max_staleness=None)
    assert states(await site.round()) == ["trying"]
    await place(site.host.session(), advice["advised_at"] + timedelta(minutes=15, milliseconds=1))
    assert (states(await site.rows("advice")), await site.caches()) == (["failed"], [])

    await site.ask()
    await site.db.execute("ALTER POLICY p SET (window = '1 day')")
    assert states(await site.round(hours=5)) == ["failed"]
    assert "trying" in states(await site.round(hours=7))


async def test_a_cache_that_is_made_in_an_outage_waits_for_its_producer_and_covers_the_next(site):
    await site.hospital("hill", "down")
    await site.policy("availability = 99, mode = 'auto'")
    await site.ask()
    [advice] = await site.round()
    await site.ask(values=["CA"] * 4)
    await place(site.host.session(), advice["advised_at"] + timedelta(minutes=15, milliseconds=1))
    site.troubles.clear()
    await site.until_kept()
    site.troubles["hill"] = "down"
    assert [*map(tuples, await site.ask())] == [[(20,)], [(20,)]]


async def test_a_copy_that_a_user_has_replaced_is_theirs(site):
    name = (await on_trial(site))["name"]
    await site.db.execute(f"CREATE OR REPLACE CACHE {name} FOR patients")
    [advice] = await site.round(days=5)
    assert "dropped or replaced" in advice["reason"]
    await site.db.execute("DROP POLICY p")
    assert [each.name for each in await site.caches()] == [name]


@pytest.mark.parametrize("drop", ["FOREIGN TABLE patients", "PRODUCER hill FOR patients"])
async def test_a_table_or_a_producer_that_is_made_again_is_judged_afresh_and_at_once(site, drop):
    await on_trial(site)
    await site.db.execute(f"DROP {drop}")
    (site.folder / "hill.db").unlink()
    await site.hospital("hill", "slow")
    assert (states(await site.round()), await site.caches()) == (["dropped"], [])
    await site.ask()
    assert (states(await site.round()), len(await site.caches())) == (["trying"], 1)


async def test_a_cache_that_a_user_has_dropped_is_not_made_again_soon(site):
    await site.db.execute(f"DROP CACHE {(await on_trial(site))['name']} FOR patients")
    await site.ask()
    assert (states(await site.round()), await site.caches()) == (["dropped"], [])


async def test_a_tighter_staleness_goal_ends_a_cache_and_advising_ends_none(site):
    await on_trial(site)
    await site.db.execute("ALTER POLICY p SET (mode = 'advise', budget = 0)")
    assert states(await site.round(days=5)) == ["trying"]
    await site.db.execute(
        f"CREATE OR REPLACE POLICY p FOR patients WITH (staleness = '1m', {AUTO}, min_queries = 2)"
    )
    await site.round()
    assert [each.options["ttl"] for each in await site.caches()] == ["30 seconds"]


async def test_the_budget_goes_to_the_first_policy_and_within_one_to_the_first_goal(site):
    await site.hospital("hill", "slow")
    await site.hospital("lake", "down")
    await site.policy(f"availability = 99, {AUTO}, budget = '1 MiB'")
    await site.ask()
    await site.round()
    sizes = {each.original: each.options["max_size"] for each in await site.caches()}
    assert sizes == {"lake": "512 KiB", "hill": "256 KiB"}

    await site.db.execute("ALTER POLICY p SET (budget = '600 KiB')")
    await site.round()
    assert [each.original for each in await site.caches()] == ["lake"]
    await site.policy("staleness = '1 hour', budget = '1 KiB', priority = 101", name="after")
    await site.round()
    assert len(await site.caches()) == 1
    await site.db.execute("ALTER POLICY after SET (priority = 1)")
    assert ["no room" in row["reason"] for row in await site.round()] == [True, True]
    assert await site.caches() == []


@pytest.mark.parametrize(
    ("ending", "outcome", "left"), [("", "Dropped.", 0), ("KEEP COPIES", "Kept, and is now yours.", 1)]
)
async def test_dropping_a_policy_says_what_became_of_its_copies(site, private_cache, ending, outcome, left):
    advice = await on_trial(site)
    await site.ask()
    assert tuples(await site.db.execute(f"DROP POLICY p {ending}")) == [(advice["name"], "cache", outcome)]
    assert len(list(private_cache.rglob("pieces-1.sqlite"))) == left
    assert await site.round(days=5) == []
    assert len(await site.caches()) == left


async def test_a_view_is_dropped_only_once_nothing_depends_on_it(site):
    name = await with_a_view(site)
    await site.db.execute("CREATE USER ana")
    for depend, stop, reason in (
        (f"CREATE MATERIALIZED VIEW mine AS FROM {name}", "DROP VIEW mine", "view main.mine depends"),
        (f"GRANT SELECT ON {name} TO ana", f"REVOKE SELECT ON {name} FROM ana", "granted"),
    ):
        await site.db.execute(depend)
        [advice] = await site.round(days=5)
        assert (advice["state"], reason in advice["reason"]) == ("kept", True)
        await site.db.execute(stop)
    assert (states(await site.round(days=5)), await names(site, "VIEWS")) == (["dropped"], [])


async def test_a_view_that_answers_within_the_goal_is_kept(site, engine):
    await with_a_view(site)
    await work(engine)
    await site.db.execute("ALTER POLICY p SET (response_time = '1 minute')")
    assert states(await site.round()) == ["trying"]
    await site.ask(SITES)
    assert states(await site.round()) == ["kept"]


async def test_a_view_that_a_user_has_replaced_is_theirs(site):
    name = await with_a_view(site)
    await site.db.execute(f"CREATE OR REPLACE MATERIALIZED VIEW {name} AS {SITES} HAVING count(*) > 1")
    await site.db.execute("DROP POLICY p")
    assert await names(site, "VIEWS") == [name]


async def test_an_archive_is_made_only_where_nothing_expires_and_never_outlasts_a_retention(site, engine):
    await site.db.execute("""CREATE TABLE lasting (a INT); CREATE TABLE changed (a INT);
        CREATE TABLE brief (a INT) WITH (history_retention = '1 day'); INSERT INTO lasting VALUES (1)""")
    options = f"response_time = '1 ms', mode = 'auto', archive_url = '{site.folder}/cold'"
    await site.policy(options, tables="brief, changed, lasting")
    for table in ("brief", "changed", "lasting"):
        await site.ask(f"FROM {table} WHERE a = ?", [1, 2], kind="history")
    await work(engine)
    brief, changed, _ = advice = await site.rows("advice")
    assert states(advice) == ["advised", "trying", "trying"]
    assert "past their retention" in brief["reason"]

    expire, drop = (
        "ALTER TABLE changed SET (history_retention = '1 day')",
        f"DROP ARCHIVE {changed['name']} PURGE",
    )
    with pytest.raises(rowtide.QueryError, match=f"past their retention.*{drop}"):
        await site.db.execute(expire)
    await site.db.execute(f"ALTER TABLE changed ADD COLUMN b INT; {drop}; {expire}; DROP POLICY p")
    assert await names(site, "ARCHIVES") == list((site.folder / "cold").iterdir()) == []


async def test_a_view_never_outlasts_a_retention(site):
    name, expire = await with_a_view(site), "ALTER TABLE jobs SET (latest_retention = '1 day')"
    with pytest.raises(rowtide.QueryError, match=f"past their retention.*DROP VIEW {name}"):
        await site.db.execute(expire)
    await site.db.execute(f"DROP VIEW {name}; {expire}")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", ["cache", "view"])
async def test_being_killed_after_any_change_of_the_catalog_loses_and_doubles_nothing(
    site, monkeypatch, kind
):
    async def finished(action):
        deaths = 0
        while True:
            try:
                return await action(), deaths
            except Killed:
                deaths += 1

    async def fatally(draft):
        await propose(draft)
        raise Killed

    async def copies():
        return await site.caches() if kind == "cache" else await names(site, "VIEWS")

    await site.hospital("hill", "slow")
    await site.db.execute("CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT) WITH (partitions = 1)")
    await site.policy("response_time = '1 ms', mode = 'auto'", tables="patients, jobs")
    await site.round()
    await (site.ask() if kind == "cache" else site.ask(SITES))
    propose = site.host.engine.catalog.journal._propose
    monkeypatch.setattr(site.host.engine.catalog.journal, "_propose", fatally)

    advice, deaths = await finished(site.round)
    assert (states(advice), len(await copies()), deaths >= 3) == (["trying"], 1, True)
    advice, deaths = await finished(lambda: site.round(days=5))
    assert (states(advice), await copies(), deaths >= 2) == (["dropped"], [], True)


async def test_the_agent_finishes_a_drop_that_was_cut_short(site, monkeypatch):
    async def die(*_):
        raise Killed

    await on_trial(site)
    monkeypatch.setattr("rowtide.statements.policies.disband", die)
    with pytest.raises(Killed):
        await site.db.execute("DROP POLICY p")
    assert await site.round() == await site.caches() == await site.rows("compliance") == []


async def test_two_agents_that_both_believe_that_they_are_alone_make_one_copy(site, engine):
    await site.db.execute("CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT) WITH (partitions = 1)")
    await site.policy("response_time = '1 ms', mode = 'auto'", tables="jobs")
    await site.ask(SITES)
    async with Host.borrowing(engine) as other:
        await asyncio.gather(site.round(), place(other.session()))
    assert (states(await site.round()), len(await names(site, "VIEWS"))) == (["trying"], 1)


@pytest.mark.parametrize("url", ["embedded", "kafka"], indirect=True)
async def test_one_worker_at_a_time_has_the_agent_and_another_takes_over(site, url, monkeypatch):
    async def noted(engine):
        placing.append(engine)
        try:
            await keep_placing(engine)
        finally:
            placing.remove(engine)

    async def is_settled():
        return len(await site.db.execute("SHOW WORKERS")) == 2 and len(placing) == 1

    placing, keep_placing, tasks = [], worker.keep_placing, {}
    monkeypatch.setattr(worker, "keep_placing", noted)
    await site.hospital("hill", "slow")
    await site.policy(AUTO)
    async with AsyncExitStack() as stack:
        for name in ("first", "second"):
            host = await Host.open(Settings.load(url=url, cache_dir=site.folder / name))
            stack.push_async_callback(host.close)
            tasks[host.engine] = await stack.enter_async_context(running(worker.Worker(host.engine).run()))
        await eventually(is_settled)
        await eventually(site.compliance)
        tasks.pop((await eventually(lambda: placing))[0]).cancel()
        await eventually(lambda: placing == [*tasks])
        await site.ask()
        await site.db.execute("ALTER POLICY p SET (window = '1 minute')")
        await eventually(site.caches)
