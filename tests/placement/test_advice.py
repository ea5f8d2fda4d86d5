"""What a policy that only advises reports and says."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.engine.helpers import work
from tests.mediation.sources import chosen, tuples
from tests.metrics.helpers import surveyed
from tests.placement.sites import IN_STATE, QUICK

SITES = "SELECT site, count(*) AS jobs FROM jobs GROUP BY site"


async def test_compliance_is_a_table_and_metrics_and_counts_only_the_window_and_the_hours(site, engine):
    await site.hospital("hill", "slow")
    await site.policy(f"availability = 99, {QUICK}, staleness = '1m'")
    await site.round()
    unknown = dict.fromkeys(("availability", "response_time", "staleness"), (None, 0))
    assert await site.compliance() == unknown
    assert await surveyed(engine, "rowtide_policy_met") == {}

    await site.ask()
    await site.round()
    assert await site.compliance() == {
        "availability": (True, 2),
        "response_time": (False, 2),
        "staleness": (True, 2),
    }
    assert [(row["priority"], row["target"]) for row in await site.rows("compliance")] == [
        (1, 99),
        (2, 0.25),
        (3, 60),
    ]
    assert await surveyed(engine, "rowtide_policy_met") == {
        "availability p": 1,
        "response_time p": 0,
        "staleness p": 1,
    }

    assert len(await site.round(minutes=16)) == 1
    assert await site.compliance() == unknown
    opens, closes = (datetime.now(UTC) + timedelta(hours=hours) for hours in (1, 2))
    await site.db.execute(
        f"ALTER POLICY p SET (hours = '{opens:%H:%M}-{closes:%H:%M} UTC', staleness = NULL)"
    )
    await site.round()
    assert await site.compliance() == {"availability": (None, 0), "response_time": (None, 0)}
    await site.db.execute("DROP POLICY p")
    assert await site.rows("compliance") + await site.rows("advice") == []


async def test_a_cache_is_advised_for_the_slow_producer_with_what_the_queries_use(site):
    await site.hospital("hill", "slow")
    await site.hospital("lake")
    await site.policy(f"staleness = '4 minutes', {QUICK}, budget = '2 MiB'")
    await site.ask(values=["CA", "NV"] * 2)
    [advice] = [row for row in await site.round() if "hill" in row["name"]]
    assert advice["statement"] == (
        f"""CREATE CACHE "{advice["name"]}" FOR "main"."patients" ("name", "state") """
        """WITH (producer = 'hill', ttl = '2 minutes', max_size = '1024 KiB') WHERE "state" IN ('CA', 'NV')"""
    )
    assert (advice["action"], advice["state"], await site.caches()) == ("cache", "advised", [])

    await site.db.execute(advice["statement"])
    await site.ask(values=["CA"])
    explained = await site.db.execute(f"EXPLAIN {IN_STATE}", ["CA"], max_staleness="10 minutes")
    assert chosen(explained) == ["lake", advice["name"]]
    assert [row for row in await site.round() if "hill" in row["name"]] == []


@pytest.mark.parametrize(
    ("answer", "minutes"),
    [
        ("{}", 16),
        ("CREATE CACHE mine FOR patients", 0),
        ("DROP FOREIGN TABLE patients", 0),
        ("DROP FOREIGN TABLE patients", 16),
    ],
)
async def test_advice_goes_once_it_is_taken_or_overtaken_though_no_query_has_come_since(
    site, answer, minutes
):
    await site.hospital("hill", "slow")
    await site.policy()
    await site.ask()
    [advice] = await site.round()
    await site.db.execute(answer.format(advice["statement"]))
    assert await site.round(minutes=minutes) == []


async def test_little_staleness_calls_for_a_replica_or_a_trade_and_none_for_no_copy(site):
    async def advised(options):
        await site.db.execute(f"CREATE OR REPLACE POLICY p FOR patients WITH ({options}, min_queries = 2)")
        [advice] = await site.round()
        return advice

    await site.hospital("hill", "slow")
    await site.policy(f"{QUICK}, mode = 'auto'")
    await site.ask(max_staleness=None)
    [advice] = await site.round()
    assert (advice["action"], advice["statement"]) == ("none", None)
    assert "allow no staleness" in advice["reason"]

    await site.ask()
    traded = await advised(f"{QUICK}, staleness = '1s'")
    assert "ttl = '5 minutes'" in traded["statement"]
    assert "gives up the staleness goal" in traded["reason"]
    assert "no room" in (await advised(f"{QUICK}, budget = 0"))["reason"]

    replica = await advised(f"staleness = '1s', {QUICK}, mode = 'auto'")
    assert (replica["action"], replica["state"]) == ("replica", "advised")
    assert len(await site.db.execute("SHOW SOURCES")) == len(await site.caches()) == 0
    await site.db.execute(replica["statement"])
    assert [each.options["keep"] for each in await site.caches()] == ["replication"]


async def test_a_stale_copy_is_named(site):
    await site.hospital("hill")
    await site.db.execute(f"""CREATE REPLICA nightly FOR patients
        WITH (connector = 'sqlite', url = 'sqlite:///{site.folder}/hill.db', table = 'hill', staleness = '5m')""")
    await site.policy("staleness = '1m'")
    await site.ask()
    [advice] = await site.round()
    assert "up to 5 minutes behind, by nightly" in advice["reason"]


async def test_a_view_is_advised_for_a_repeated_query_and_an_archive_for_scans_of_history(site, engine):
    db = site.db
    await db.execute("""CREATE DATABASE grid; USE grid; CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT);
        INSERT INTO jobs VALUES (1, 'RAL'), (2, 'RAL'), (3, 'PIC')""")
    await site.policy("response_time = '1 ms'", tables="jobs")
    await site.ask(f"{SITES} ORDER BY jobs DESC LIMIT 1")
    await site.ask("SELECT count(*) FROM jobs WHERE site = ?", kind="history")
    assert sorted(row["action"] for row in await site.round()) == ["none", "view"]

    await db.execute(f"ALTER POLICY p SET (archive_url = '{site.folder}/cold'); USE main")
    advice = {row["action"]: row for row in await site.round()}
    assert advice["view"]["statement"].endswith(f" AS {SITES}")
    await db.execute(f"{advice['archive']['statement']}; {advice['view']['statement']}")
    await work(engine)
    assert chosen(await db.execute(f"EXPLAIN {SITES} ORDER BY jobs DESC LIMIT 1")) == [
        f"grid.{advice['view']['name']}"
    ]
    assert tuples(await db.latest(f"{SITES} ORDER BY jobs DESC LIMIT 1")) == [("RAL", 2)]
    assert await site.round() == []


async def test_no_view_is_advised_that_would_cross_databases_or_cannot_be_kept_or_would_never_answer(site):
    await site.db.execute("""CREATE TABLE jobs (id INT PRIMARY KEY); CREATE DATABASE hr;
        CREATE TABLE hr.pay (id INT PRIMARY KEY, amount INT)""")
    await site.policy("response_time = '1 ms', mode = 'auto'", tables="jobs, hr.pay")
    for sql in (
        "FROM hr.pay ORDER BY amount LIMIT 3",
        "SELECT id AS job FROM jobs",
        "SELECT sum(id) AS total FROM jobs WHERE id = 7",
        "SELECT max(_ts) AS last FROM jobs",
        "SELECT id % 2 AS parity FROM jobs GROUP BY 1 ORDER BY count(*)",
    ):
        await site.ask(sql)
    await site.ask("SELECT id, amount FROM jobs JOIN hr.pay USING (id)")
    await site.ask("SELECT id, random() AS luck FROM jobs")
    [advice] = await site.round()
    assert "no copy would help" in advice["reason"]
