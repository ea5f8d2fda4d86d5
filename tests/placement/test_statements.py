from datetime import UTC, datetime

import pytest

import rowtide
from rowtide.placement.hours import Hours
from tests.manual import examples, page
from tests.serving import Served


async def test_a_policy_is_shown_altered_replaced_and_dropped(db):
    async def shown(column):
        return [row[column] for row in await db.execute("SHOW POLICIES")]

    await db.execute("""CREATE TABLE t (a INT); CREATE DATABASE Lab; CREATE TABLE lab.u (a INT);
        CREATE POLICY Care FOR t, LAB.u WITH (staleness = '5m', response_time = '500ms', percentile = 99.5,
            hours = 'Mon-Fri 08:00-18:00 Europe/London', budget = '2 GiB');
        CREATE POLICY urgent FOR t WITH (availability = '99.9%', priority = 1, mode = 'auto')""")
    urgent, care = await db.execute("SHOW POLICIES")
    statement = care.pop("statement")
    assert (urgent["name"], urgent["mode"]) == ("urgent", "auto")
    assert care == {
        "name": "Care",
        "tables": "main.t, Lab.u",
        "priority": 100,
        "goals": "answers at most 5 minutes behind; 99.5% of queries within 500 milliseconds",
        "hours": "Mon-Fri 08:00-18:00 Europe/London",
        "budget": "2 GiB",
        "mode": "advise",
    }
    for table in ("queries", "compliance", "advice"):
        assert len(await db.latest(f"FROM system.{table}")) == 0

    await db.execute("DROP POLICY urgent; ALTER POLICY care SET (availability = 99, staleness = NULL)")
    assert await shown("goals") == [
        "99.5% of queries within 500 milliseconds; 99% of queries answered in full"
    ]
    await db.execute(statement.replace("CREATE", "CREATE OR REPLACE"))
    await db.execute("CREATE POLICY IF NOT EXISTS care FOR t WITH (staleness = '1s')")
    assert await shown("statement") == [statement]
    await db.execute(
        "DROP POLICY care; DROP POLICY IF EXISTS care; ALTER POLICY IF EXISTS care SET (priority = 1)"
    )
    assert await shown("name") == []


async def test_mistakes_are_refused_by_name(db):
    await db.execute("CREATE TABLE t (a INT); CREATE POLICY p FOR t WITH (staleness = '1m')")
    create = "CREATE POLICY q FOR t WITH (staleness = '1m', {})".format
    for sql, message in {
        "CREATE POLICY p FOR t WITH (staleness = '1m')": "already exists",
        "CREATE POLICY q WITH (staleness = '1m')": "Write CREATE",
        "CREATE POLICY q FOR t, WITH (staleness = '1m')": "Write CREATE",
        "CREATE POLICY q FOR t": "Write CREATE",
        "CREATE POLICY q FOR u WITH (staleness = '1m')": "no table main.u",
        "CREATE POLICY q FOR system.queries WITH (staleness = '1m')": "Rowtide's own",
        "CREATE POLICY q FOR t WITH (mode = 'auto')": "at least one of these goals",
        create("availability = 0.999"): "availability",
        create("percentile = 99"): "belongs with response_time",
        create("response_tim = '1s'"): "response_time",
        create("hours = 'Mon-Fri 08:00-18:00'"): "time zone",
        create("hours = '08:00-18:00 Europe/Atlantis'"): "no time zone Europe/Atlantis",
        create("mode = 'yes'"): "'advise' or 'auto'",
        create("window = '2 days'"): r"or equal to 1 day\.",
        create("response_time = '0s'"): r"greater than zero\.",
        create(
            "archive_url = 's3://key:secret@bucket'"
        ): "^Option archive_url: write an absolute path(?!.*secret)",
        "ALTER POLICY p SET (staleness = NULL)": "at least one of these goals",
        "ALTER POLICY p SET (stalenes = NULL)": "no option stalenes",
        "ALTER POLICY pp SET (priority = 1)": "no policy pp",
        "DROP POLICY p CASCADE": "KEEP COPIES",
    }.items():
        with pytest.raises(rowtide.Error, match=message):
            await db.execute(sql)
    assert len(await db.execute("SHOW POLICIES")) == 1


async def test_a_policy_of_a_newer_format_is_refused_and_fails_no_query(db, engine):
    await db.execute("CREATE TABLE t (a INT)")
    await engine.catalog.journal.change(lambda draft: draft.set("policy/p", {"format": 2}))
    with pytest.raises(rowtide.FormatTooNew, match="A policy has format 2"):
        await db.execute("SHOW POLICIES")
    assert len(await db.latest("FROM t")) == 0


def test_policies_and_their_tables_are_for_admins(tmp_path):
    with Served(tmp_path) as server, rowtide.connect(server.url, token=server.token) as admin:
        token = server.token_for("ana")
        admin.execute(
            "CREATE TABLE t (a INT); GRANT ALL ON t TO ana; CREATE POLICY p FOR t WITH (staleness = '1m')"
        )
        with rowtide.connect(server.url, token=token) as ana:
            ana.latest("FROM t")
            for sql in (
                "CREATE POLICY q FOR t WITH (staleness = '1m')",
                "ALTER POLICY p SET (mode = 'auto')",
                "DROP POLICY IF EXISTS p",
                "SHOW POLICIES",
                "FROM system.queries",
                "FROM system.advice",
            ):
                with pytest.raises(rowtide.Forbidden):
                    ana.execute(sql)
    with rowtide.connect(tmp_path) as db:
        assert list(db.latest("SELECT account, query FROM system.queries")) == [
            {"account": "ana", "query": "FROM t"}
        ]


@pytest.mark.parametrize(
    ("hours", "spans"),
    [
        # Summer time began on Sunday the 29th.
        ("Mon-Fri 08:00-18:00 Europe/London", ["Fri 12-Fri 18", "Mon 07-Mon 12"]),
        ("sat 22:00-06:00 Europe/London", ["Sat 22-Sun 05"]),
        ("Sun-Mon, Thu 00:00-24:00 UTC", ["Sun 00-Mon 00", "Mon 00-Mon 12"]),
        ("Thu 20:00-09:00 America/New_York", ["Fri 12-Fri 13"]),
    ],
)
def test_service_hours_go_by_the_clock_on_the_wall(hours, spans):
    found = Hours.parse(hours).spans(
        datetime(2026, 3, 27, 12, tzinfo=UTC), datetime(2026, 3, 30, 12, tzinfo=UTC)
    )
    assert [f"{opens:%a %H}-{closes:%a %H}" for opens, closes in found] == spans


async def test_the_manuals_example_runs_and_the_manual_names_every_option(site):
    await site.hospital("hill")
    await site.db.execute(examples("meet-a-policy", "sql"))
    await site.host.engine.catalog.refresh()
    [policy] = site.host.engine.catalog.policies.all()
    manual = page("meet-a-policy")
    assert [name for name in policy.options.model_dump() if f"`{name}`" not in manual] == []
