"""Holds, by the command line and over HTTP."""

import asyncio
import json
from collections import Counter
from decimal import Decimal

import httpx
import pytest

import rowtide
from rowtide_agents.accounting.spellings import memory_bytes, wall_seconds
from tests.accounting.samples import allocation, job
from tests.cli.commands import Rowtide
from tests.serving import Served

HOLDS, QUOTES, RELEASES = (f"/v1/accounting/{each}" for each in ("holds", "quotes", "releases"))
HOLD = ["accounting", "hold", "--machine", "m1", "--user", "ana", "--project", "physics"]


def submission(project, **fields):
    return {
        "machine": "m1",
        "user_name": "ana",
        "project": project,
        "processors": 1,
        "wall_seconds": 3600,
    } | fields


@pytest.fixture
def scheduler(site):
    with site.server.client(site.token) as client:
        yield client


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("02:30:00", 9000),
        ("146:21:10", 526_870),
        ("30:15", 1815),
        ("1-12", 129_600),
        ("1-12:30", 131_400),
        ("2-00:00:01", 172_801),
        ("1:00:00:00", 86_400),
        (" 90m ", 5400),
        ("1 hour", 3600),
    ],
)
def test_walltimes_are_read_as_schedulers_spell_them(text, seconds):
    assert wall_seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [("4000M", 4000 << 20), ("16gb", 16 << 30), ("62.50G", 125 << 29), ("1TiB", 1 << 40), ("30b", 30)],
)
def test_memory_is_read_as_schedulers_spell_it(text, size):
    assert memory_bytes(text) == size


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (wall_seconds, "90", "90m or 90s"),
        *(
            (wall_seconds, text, "a limit")
            for text in ("", "N:N", "1:N", "UNLIMITED", "0:00", "-1:00", "9" * 5000)
        ),
        (memory_bytes, "4000", "4000M or 4000b"),
        *((memory_bytes, text, "whole job") for text in ("3000Mc", "-1G", "lots")),
    ],
)
def test_what_could_mean_two_things_or_nothing_is_refused(read, text, message):
    with pytest.raises(rowtide.InputError, match=message):
        read(text)


async def test_the_commands_hold_quote_list_and_release(centre, command):
    unlimited = command(*HOLD, "--processors", 4, "--walltime", "1h")
    assert (unlimited.stdout, "no allocations" in unlimited.stderr) == ("", True)

    await centre.db.publish("accounting.allocations", [allocation("year", 100)])
    prices = [
        {"resource": name, "since": "2000-01-01", "price": n} for name, n in (("gpu", 10), ("memory", 1))
    ]
    await centre.db.publish("accounting.rates", prices)
    large = [
        *HOLD,
        "--processors",
        4,
        "--gpus",
        1,
        "--memory",
        "2G",
        "--walltime",
        "02:30:00",
        "--array-size",
        2,
    ]
    assert command(*large, "--dry-run").stdout == "80\n"
    [hold_id] = command(*large).stdout.split()

    refused = command.attempt(*large)
    assert (refused.returncode, refused.stdout) == (3, "")
    assert refused.stderr == "Refused: it may cost 80, and year has 20 available.\n"
    [held] = map(
        json.loads, command("accounting", "holds", "--user", "ana", "--format", "jsonl").stdout.splitlines()
    )
    assert (held["hold_id"], Decimal(held["amount"]), held["jobs"]) == (hold_id, 80, 2)

    command("accounting", "release", "--machine", "m1", hold_id)
    assert command.attempt("accounting", "release", "--machine", "m1", hold_id).returncode == 3
    assert command(*large, "--id", "17.server").stdout == "17.server\n"
    assert "processors" in command.fails(*HOLD, "--processors", 10**30, "--walltime", "1h")


async def test_holds_of_jobs_that_the_scheduler_no_longer_has_are_freed(centre, command):
    await centre.db.publish("accounting.allocations", [allocation("year", 100)])
    for machine, hold_id in [
        ("m1", "queued"),
        ("m1", "folded"),
        ("m1", "7[].pbs"),
        ("m1", "gone"),
        ("m2", "other"),
    ]:
        await centre.ask("hold", **submission("physics", machine=machine, hold_id=hold_id))
    listing = (
        "AdminComment=rowtide-hold=queued\nJob Id: 7[].pbs\n    Resource_List.rowtide_hold = fol\r\n\tded\n"
    )
    sweep = ["accounting", "release", "--machine", "m1", "--absent-from", "-"]

    assert command(*sweep, input=listing).stdout == ""
    assert "plain text" in command.fails(*sweep, "--older-than", "0s", input="\0".join(listing))
    assert "is empty" in command.fails(*sweep, "--older-than", "0s", input="\n")
    assert command(*sweep, "--older-than", "0s", input=listing).stdout == "gone\n"
    left = await centre.query("SELECT hold_id FROM accounting.holds")
    assert {row["hold_id"] for row in left} == {"queued", "folded", "7[].pbs", "other"}


def test_the_command_is_undecided_when_no_server_answers(tmp_path, monkeypatch):
    with Served(tmp_path) as server:
        monkeypatch.setenv("ROWTIDE_TOKEN", server.token)
    monkeypatch.setenv("ROWTIDE_TIMEOUT", "0.2")
    done = Rowtide(server.url).attempt(*HOLD, "--processors", 1, "--walltime", "1h", "--id", "17")
    assert (done.returncode, done.stdout) == (4, "")
    assert "--id 17" in done.stderr


def test_a_scheduler_needs_one_grant_and_gets_no_more(site, scheduler, project, monkeypatch):
    site.fund(project, 10)
    quoted = scheduler.post(QUOTES, json=submission(project, processors=4)).json()
    assert (quoted["outcome"], Decimal(quoted["amount"]), site.holds(project)) == ("granted", 4, [])
    held = scheduler.post(HOLDS, json=submission(project, processors=4)).json()
    assert (held["outcome"], held["allocation"], Decimal(held["available"])) == ("granted", project, 6)
    refused = scheduler.post(HOLDS, json=submission(project, processors=7))
    assert (refused.status_code, refused.json()["outcome"]) == (200, "refused")
    with site.server.client() as admin:
        assert admin.get(HOLDS, params={"project": project}).json()["hold_id"] == held["hold_id"]

    assert scheduler.post(HOLDS, json=submission(project, machine="m2")).status_code == 403
    assert scheduler.post(RELEASES, json={"machine": "m2", "hold_id": "1"}).status_code == 403
    assert scheduler.get(HOLDS).status_code == 403
    for kind in ("transfer", "refund"):
        request = {
            "request_id": kind,
            "kind": kind,
            "machine": "m1",
            "source": project,
            "target": "x",
            "amount": 1,
        }
        assert scheduler.post("/v1/tables/accounting.requests/tuples", json=request).status_code == 403

    assert (
        scheduler.post(RELEASES, json={"machine": "m1", "hold_id": held["hold_id"]}).json()["outcome"]
        == "granted"
    )
    monkeypatch.setenv("ROWTIDE_TOKEN", site.token)
    through_server = Rowtide(site.server.url)
    assert through_server(*HOLD[:-1], project, "--processors", 10, "--walltime", "1h", "--id", project).stdout
    site.db.publish("accounting.jobs", [job(project, project=project, processors=3)])
    assert (site.balance(project)["available"], site.holds(project)) == (7, [])

    site.db.execute("GRANT SELECT ON accounting.holds TO m1_scheduler WHERE machine = 'm1'")
    scheduler.post(HOLDS, json=submission(project, hold_id="deleted"))
    swept = through_server(
        "accounting",
        "release",
        "--machine=m1",
        "--absent-from=-",
        "--older-than=0s",
        input="No jobs in the system\n",
    )
    assert ("deleted" in swept.stdout.split(), site.holds(project)) == (True, [])


def test_an_idempotency_key_holds_once_and_is_its_accounts_own(site, scheduler, project):
    site.fund(project, 10)
    request = {"json": submission(project), "headers": {"Idempotency-Key": "job 1"}}
    first, again = (scheduler.post(HOLDS, **request).json() for _ in range(2))
    assert (first["outcome"], again, len(site.holds(project))) == ("granted", first, 1)
    assert scheduler.post(HOLDS, **request | {"json": submission(project, processors=99)}).status_code == 409
    with site.server.client() as admin:
        assert admin.post(HOLDS, **request).json()["hold_id"] != first["hold_id"]
    assert site.balance(project)["held"] == 2


async def test_a_hundred_simultaneous_holds_never_exceed_a_balance(site, project):
    site.fund(project, 112)
    options = {"headers": {"Authorization": f"Bearer {site.token}"}, "timeout": 120, "verify": False}
    async with httpx.AsyncClient(base_url=site.server.url, params={"wait": 60}, **options) as client:
        asked = (client.post(HOLDS, json=submission(project, processors=3)) for _ in range(100))
        answers = [each.raise_for_status().json() for each in await asyncio.gather(*asked)]
    assert Counter(each["outcome"] for each in answers) == {"granted": 37, "refused": 63}
    granted = [each for each in answers if each["outcome"] == "granted"]
    assert sorted(Decimal(each["available"]) for each in granted) == list(range(1, 112, 3))
    assert {row["hold_id"] for row in site.holds(project)} == {each["hold_id"] for each in granted}
    assert site.balance(project)["held"] == 111


def test_an_undecided_hold_is_named_and_decided_later(stalled_site, project):
    stalled_site.fund(project, 10)
    request = {"json": submission(project), "headers": {"Idempotency-Key": "job 1"}, "params": {"wait": 0}}
    with stalled_site.server.client(stalled_site.token) as scheduler:
        waiting = scheduler.post(HOLDS, **request)
        assert (waiting.status_code, waiting.json()["outcome"]) == (202, "undecided")
        Rowtide(stalled_site.server.log_url)("worker", "--until-idle")
        decided = scheduler.post(HOLDS, **request).json()
    assert (decided["outcome"], decided["hold_id"]) == ("granted", waiting.json()["hold_id"])


@pytest.mark.parametrize(
    "fields",
    [{"wall_seconds": 0}, {"processors": -1}, {"jobs": 2**31}, {"qos": "q" * 201}, {"kind": "refund"}],
)
def test_a_bad_field_is_named(scheduler, fields):
    answer = scheduler.post(HOLDS, json=submission("physics") | fields)
    assert (answer.status_code, answer.json()["message"].partition(":")[0]) == (400, f"Field {min(fields)}")
