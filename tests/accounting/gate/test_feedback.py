"""Fair-share factors, and the quarantine of failing nodes."""

import json
import random
import shlex
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.directives import for_shares, for_suspects
from rowtide_agents.accounting.fair_share import Share, fair_share
from rowtide_agents.accounting.quarantine import Suspect, quarantine
from tests.accounting.samples import allocation, job

NOW = datetime.now(UTC) - timedelta(hours=2)
WEEK = timedelta(days=7)
HOSTILE = ["a b", "a;reboot", "$(id)", "a\nb", "a\n", "a,b", "n[1-9]", "-x", "a=b", "a]", "a'b", "#a", "é"]
NUMBERS = count()


def ran(ago=timedelta(), **columns):
    return job(next(NUMBERS), started_at=NOW - ago, **columns)


def term(days):
    start = NOW.date() - timedelta(days=40)
    return {"starts_on": start, "ends_on": start + timedelta(days=days - 1)}


async def publish(centre, **tables):
    for table, rows in tables.items():
        await centre.db.publish(f"accounting.{table}", rows)


async def figures(centre, machine=None, half_life=WEEK):
    found = await fair_share(centre, machine, half_life)
    return {each.project: pytest.approx(each[2:]) for each in found.shares}


async def test_shares_are_credits_a_day_and_usage_halves_with_age(centre, command):
    await publish(
        centre,
        projects=[{"name": "optics", "parent": "physics"}],
        allocations=[
            allocation("short", 300, **term(100)),
            allocation("long", 200, project="biology", **term(200)),
            allocation("over", 9000, project="history", **term(10)),
            allocation("elsewhere", 400, project="biology", machine="m2", **term(100)),
        ],
        jobs=[
            ran(processors=10),
            ran(WEEK, processors=20, project="optics"),
            ran(2 * WEEK, processors=80, project="biology"),
            ran(processors=40, project="biology", machine="m2"),
        ],
    )
    physics = (0.75, 0.5, 2 ** (-2 / 3))
    expected = {"physics": physics, "optics": physics, "biology": (0.25, 0.5, 0.25), "history": (0, 0, 0)}
    assert await figures(centre, "m1") == expected
    assert (await figures(centre))["biology"] == (5 / 8, 0.75, 2**-1.2)
    assert (await figures(centre, "m1", 2 * WEEK))["biology"].expected[1] == pytest.approx(
        40 / (50 + 20 * 0.5**0.5)
    )

    def printed(format):
        return command("accounting", "fair-share", "--machine", "m1", "--format", format).stdout.splitlines()

    assert printed("csv")[:2] == ["project,draws_on,share,usage,factor", "biology,,0.25,0.5,0.25"]
    assert printed("slurm") == [
        f"sacctmgr -i modify account where name={name} cluster=m1 set fairshare={share} priority={priority}"
        for name, share, priority in [
            ("biology", 25_000, 250),
            ("history", 0, 0),
            ("optics", "parent", 630),
            ("physics", 75_000, 630),
        ]
    ]
    assert [line.split() for line in printed("pbs")] == [
        ["biology", "100", "root", "25000"],
        ["history", "101", "root", "0"],
        ["physics+", "102", "root", "75000"],
        ["physics", "103", "physics+", "1"],
        ["optics", "104", "physics+", "1"],
    ]
    assert printed("maui")[::2] == [
        "ACCOUNTCFG[biology] FSTARGET=25.000 PRIORITY=250",
        "ACCOUNTCFG[optics] PRIORITY=630",
    ]
    assert "at least 1 day" in command.fails("accounting", "fair-share", "--half-life", "1h")


async def test_with_no_allocations_shares_are_equal_and_a_frozen_one_has_none(centre):
    assert "Nothing has been charged" in (await fair_share(centre, None, WEEK)).warnings[0]
    await publish(centre, jobs=[ran(processors=3), ran(project="biology")])
    assert await figures(centre) == {"physics": (0.5, 0.75, 2**-1.5), "biology": (0.5, 0.25, 2**-0.5)}
    await publish(
        centre, allocations=[allocation("a", 9), allocation("b", 9, project="biology", frozen=True)]
    )
    assert await figures(centre) == {"physics": (1, 0.75, 2**-0.75), "biology": (0, 0.25, 0)}


@pytest.mark.parametrize(("scheduler", "own"), [("slurm", "Root"), ("pbs", "unknown"), ("maui", "DEFAULT")])
def test_no_projects_name_breaks_out_of_a_format(scheduler, own):
    shares = [Share(name, None, 0.1, 0, 1) for name in (*HOSTILE, own, "fine-1.2")]
    lines, left_out = for_shares(scheduler, [*shares, Share("child", own, 0.1, 0, 1)], None)
    assert (["fine-1.2" in line for line in lines], left_out) == ([True], [*HOSTILE, own, "child"])


def test_no_nodes_name_breaks_out_of_a_command():
    suspects = [Suspect("m1", name, 9, 5, 5, 3, 0.5, 0.01) for name in (*HOSTILE, "ALL", "n1")]
    why = "Rowtide: 5 of 9 jobs failed for 3 users"
    [line], left_out = for_suspects("slurm", suspects)
    assert shlex.split(line) == ["scontrol", "update", "nodename=n1", "state=drain", f"reason={why}"]
    assert left_out == [*HOSTILE, "ALL"]
    assert shlex.split(for_suspects("pbs", suspects).lines[-1]) == ["pbsnodes", "-o", "-C", why, "n1"]
    assert shlex.split(for_suspects("torque", suspects).lines[-1]) == ["pbsnodes", "-o", "-N", why, "n1"]


def ordinary_jobs(machine="m1", nodes=40, failing=0.1):
    """Thirty to a node, of which a tenth fail through nobody's fault."""
    chance = random.Random(1)
    return [
        ran(
            machine=machine,
            user_name=f"u{chance.randrange(12)}",
            hosts=[f"n{node}"],
            state="failed" if chance.random() < failing else "completed",
        )
        for node in range(nodes)
        for _ in range(30)
    ]


def ended(state, hosts, users, each=1, **columns):
    return [
        ran(state=state, hosts=hosts, user_name=f"u{n}", **columns) for n in range(users) for _ in range(each)
    ]


async def suspects(centre, since="3d"):
    found = await quarantine(centre, None, since, min_failures=3, min_users=3)
    return [(each.machine, each.node) for each in found.suspects]


async def test_only_nodes_that_fail_many_users_jobs_are_suspect(centre, command):
    wide = [f"n{number}" for number in range(10, 40)]
    innocent = [
        *ordinary_jobs(),
        *ordinary_jobs("m2", failing=0.9),
        *ended("failed", ["n3"], users=1, each=300),
        *ended("node_fail", wide, users=9),
        *ended("cancelled", ["n4"], users=9, each=9),
        *ended(None, ["n4"], users=9, each=9),
        *ended("node_fail", ["n5"], users=9, ago=WEEK),
        *ended("failed", ["n6"], users=9),
        *ended("node_fail", None, users=9),
        *ended("node_fail", [], users=9),
    ]
    await publish(centre, jobs=innocent)
    assert await suspects(centre) == []
    assert await suspects(centre, "8d") == [("m1", "n5")]

    broken = ended("node_fail", ["n1", "n1"], users=9)
    await publish(centre, jobs=broken + ended("failed", ["n2"], users=6, each=15))
    assert await suspects(centre) == [("m1", "n1"), ("m1", "n2")]
    done = command("accounting", "quarantine", "--format", "jsonl")
    first = json.loads(done.stdout.splitlines()[0])
    assert (first["jobs"], first["node_failures"], done.stderr) == (39, 9, "Suspect: 2 of 80 nodes.\n")

    await publish(centre, jobs=[each | {"state": "completed"} for each in broken])
    [line] = command("accounting", "quarantine", "--machine", "m1", "--format", "slurm").stdout.splitlines()
    assert line.startswith("scontrol update nodename=n2 state=drain ")
    assert "needs --machine" in command.fails("accounting", "quarantine", "--format", "pbs")


async def test_a_job_that_is_published_again_fails_once(centre):
    failures = ended("node_fail", ["n1"], users=3)
    await publish(centre, jobs=ordinary_jobs())
    for _ in range(5):
        await publish(centre, jobs=failures)
    assert await suspects(centre) == []


async def test_a_job_that_was_deleted_blames_no_node(centre):
    failures = ended("node_fail", ["n1"], users=9)
    await publish(centre, jobs=ordinary_jobs() + failures)
    await centre.db.execute("DELETE FROM accounting.jobs WHERE state = 'node_fail'")
    assert await suspects(centre) == []
    await publish(centre, jobs=failures)
    assert await suspects(centre) == [("m1", "n1")]


async def test_both_work_through_a_server_for_an_account_that_may_read(site):
    site.fund("physics", 10**6)
    site.db.publish("accounting.jobs", ordinary_jobs(nodes=10) + ended("node_fail", ["n1"], users=9))
    async with rowtide.aio.connect(site.server.url, token=site.token) as db:
        with pytest.raises(rowtide.Forbidden):
            await figures(Centre(db))
        for table in ("projects", "balances", "usage", "jobs", "run_parts"):
            site.db.execute(f"GRANT SELECT ON accounting.{table} TO m1_scheduler")
        assert await figures(Centre(db), "m1") == {"physics": (1, 1, 0.5)}
        assert await suspects(Centre(db)) == [("m1", "n1")]
