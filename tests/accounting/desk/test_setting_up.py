import json
import subprocess
import sys

import pytest

import rowtide
from rowtide_app.cli.accounting import editing
from rowtide_app.cli.accounting.kinds import ALLOCATION
from tests.accounting.desk.desk import Desk, day
from tests.accounting.samples import allocation, job
from tests.cli.commands import Rowtide


def status(desk):
    return json.loads(desk("status --format json").stdout)


def test_changing_one_field_keeps_the_others(desk):
    desk("site add north --title 'North campus'")
    desk("machine add cray --site north --timezone europe/oslo --format PBS --map nodes=Resource_List.nodect")
    said = desk.says("machine set cray --map processors=Resource_List.mppwidth")
    assert said.startswith("Changed the machine cray: mapping")
    desk("machine set cray --site '' --map nodes=")
    assert desk.rows("machine list", "name", "site", "timezone", "log_format", "mapping") == [
        ("cray", None, "Europe/Oslo", "pbs", {"processors": "Resource_List.mppwidth"})
    ]
    assert desk.says("machine set cray --format pbs") == "The machine cray is unchanged.\n"

    desk("user add ana --role auditor --email ana@example.org")
    desk("user set ana --inactive")
    assert desk.table("user list") == ["name email role active", "ana ana@example.org auditor no"]
    desk("user set ana --role ''")
    assert desk.rows("user list", "role", "active") == [("user", False)]
    assert desk.refuses("user add ana") == "The user ana exists. Change it with user set."
    assert desk.refuses("user remove Ana") == "There is no user Ana. Did you mean ana?"
    desk("user remove ana")
    assert "There are no users" in desk.says("user list")


def test_the_first_member_begins_enforcement_and_the_last_ends_it(desk):
    desk.put(jobs=[job(1, user_name="cy")])
    said = desk.says("project add physics --pi ana")
    assert "Membership is now enforced" in said
    assert "0 jobs wait in suspense." in said

    desk.put(jobs=[job(2, user_name="bo"), job(3, user_name="bo"), job(4, user_name="cy"), job(5)])
    assert status(desk)["reasons"] == [
        {"jobs": 2, "reason": "bo is not a member of physics", "example": "m1/2"},
        {"jobs": 1, "reason": "cy is not a member of physics", "example": "m1/4"},
    ]
    assert "Warning: 3 records wait in suspense" in desk.says("report")
    said = desk.says("member add physics bo di --machine m1")
    assert "enforced" not in said
    assert "1 job waits in suspense (3 before)." in said

    desk("project set physics --pi bo")
    members = [("ana", "*", "pi"), ("bo", "m1", "pi"), ("di", "m1", "member")]
    assert desk.rows("member list", "user_name", "machine", "role") == members
    assert "Did you mean physics bo --machine m1?" in desk.refuses("member remove physics bo")
    desk("member remove physics bo di --machine m1")
    assert "no longer enforced" in desk.says("member remove physics ana")
    assert desk.rows("report", "jobs") == [(5,)]


def test_likely_typos_are_pointed_out(desk):
    desk.put(jobs=[job(1, queue="long", user_name="user12")])
    assert "Note" not in desk.says("project add lasers --parent physics")
    assert "No project phisics is known. Did you mean physics?" in desk.says(
        "project add ions --parent phisics"
    )
    assert "No site north is known." in desk.says("machine add m1 --site north")
    assert "Did you mean long?" in desk.says("rate set cpu 2 --queue Long")
    said = desk.says("member add lasers usre12 user21")
    assert "No user usre12 is known. Did you mean user12?" in said
    assert "No user user21" not in said
    assert "still the project of 2 members" in desk.says("project remove lasers")
    assert "ions in phisics" in desk.refuses("project set phisics --parent ions")


def test_a_rate_leaves_past_jobs_alone_unless_it_is_dated_earlier(desk):
    desk.put(jobs=[job(1)])
    assert "An earlier --from would reprice" in desk.says("rate set cpu 3")
    assert desk.rows("rate list", "since", "price") == [(str(day(0)), "3.000000")]
    assert desk.rows("report", "charged") == [("1.000000",)]
    assert "reprices past jobs that started from 2024-01-01" in desk.says("rate set cpu 0.000125 --from 2024")
    assert desk.rows("report", "charged") == [("0.000125",)]
    assert f"set from 2024-01-01, {day(0)}. Give one as --from" in desk.refuses("rate remove cpu")
    assert "repriced" in desk.says("rate remove cpu --from 2024-01-01")
    assert desk.rows("report --period 2024", "charged") == [("1.000000",)]

    desk.put(rates=[{"machine": "M1", "resource": "cpu", "since": "2020-01-01", "price": 2}])
    assert "A rate is for the machine M1, which has no jobs. Did you mean m1?" in desk.says("status")
    assert desk.says("machine list") == "In the logs, and not set up: m1.\n"
    assert "no rate cpu --machine m1." in desk.refuses("rate remove cpu --machine m1")
    assert "Removed the rate cpu --machine M1 --from 2020-01-01" in desk.says("rate remove cpu --machine M1")


def test_an_allocation_is_added_frozen_extended_and_granted_more(desk):
    desk.put(jobs=[job(1)])
    said = desk.says("allocation add p --project physics --amount 10 --period 2024-Q1 --overdraft 2")
    assert "Allocations are now enforced" in said
    assert desk.rows("balances", "state", "spent", "expired") == [("expired", "1.000000", "9.000000")]
    assert "already ends on 2024-03-31" in desk.refuses("allocation extend p 2024-02")
    desk("allocation extend p 2999")
    assert desk.says("allocation grant p 2") == "Granted 2 credits to p.\n"
    assert "only 2 beyond its amount" in desk.refuses("allocation withdraw p 3")
    desk("allocation withdraw p 1.5")
    assert desk.refuses("allocation grant P 1") == "No allocation P is known. Did you mean p?"
    desk("allocation freeze p")
    desk.put(jobs=[job(2)])
    assert "0 jobs wait in suspense (1 before)" in desk.says("allocation thaw p")
    assert desk.rows("allocation list", "starts_on", "ends_on", "amount", "overdraft") == [
        ("2024-01-01", "2999-12-31", "10.000000", "2.000000")
    ]
    assert desk.rows("balances", "state", "balance") == [("active", "8.500000")]
    assert "no longer covers" in desk.says("allocation set p --from 2025")
    assert desk.refuses("allocation freeze q").startswith("There is no allocation q.")


async def test_of_one_accounts_two_changes_at_once_one_is_refused(centre):
    await centre.db.publish("accounting.allocations", [allocation("p", 10)])
    [before] = await centre.db.latest("SELECT *, _ts FROM accounting.allocations")
    await editing._publish(centre, ALLOCATION, before, before | {"amount": 15})
    for amount in (15, 17):
        with pytest.raises(rowtide.AlreadyExists, match="Another command has just changed"):
            await editing._publish(centre, ALLOCATION, before, before | {"amount": amount})
    assert [row["granted"] for row in await centre.query("FROM accounting.balances")] == [15]


async def test_a_change_that_replaces_another_accounts_says_so(centre, monkeypatch):
    async def overtaken(*_):
        await centre.db.publish("accounting.allocations", [allocation("p", 10, frozen=True)])
        return []

    await centre.db.publish("accounting.allocations", [allocation("p", 10)])
    monkeypatch.setattr(editing.names, "doubts", overtaken)
    with pytest.raises(rowtide.AlreadyExists, match="only the later change stands"):
        await editing.write(centre, ALLOCATION, [{"name": "p"}], lambda _: {"overdraft": 5})


@pytest.mark.parametrize("through_a_server", [False, True])
def test_an_sql_rule_is_tried_first(desk, request, through_a_server):
    if through_a_server:
        desk = Desk((server := request.getfixturevalue("served")).url, server.token)
    desk.put(jobs=[job(1), job(2, processors=9)], projects=[{"name": "physics"}])
    for condition, cause in {
        "procesors < 8": "procesors",
        "processors <": "Syntax error",
        "project": "true or false",
        "user <> 'bo'": "user_name",
        "current_user <> 'bo'": "user_name",
        "project::INT > 0": "physics",
        "sum(processors) < 8": "ggregate",
        "project IN (SELECT name FROM accounting.projects)": "bare names",
        "project IN (SELECT project FROM usage)": "bare names",
        "(SELECT count(*) FROM jobs) < 5": "cannot read jobs",
    }.items():
        refusal = desk.refuses("rule add r --sql", condition)
        assert refusal.startswith("The rule is refused.")
        assert cause in refusal
    assert desk.rows("rule list") == []

    condition = "processors < 8 AND project IN (SELECT name FROM projects) -- small"
    assert "Of 2 earlier jobs that it was tried on, 1 would" in desk.says("rule add r --sql", condition)
    desk("rule set r --message 'too wide'")
    desk.put(jobs=[job(3), job(4, processors=9)])
    assert status(desk)["reasons"] == [{"jobs": 1, "reason": "rule r: too wide", "example": "m1/4"}]
    assert "0 jobs wait in suspense (1 before)" in desk.says("rule remove r")


def test_a_python_rule_is_loaded_first_where_it_can_be(desk, tmp_path, monkeypatch):
    monkeypatch.delenv("ROWTIDE_PLUGINS", raising=False)
    assert "was not tried" in desk.says("rule add r --python checks:small")
    monkeypatch.setenv("ROWTIDE_PLUGINS", str(tmp_path))
    (tmp_path / "checks.py").write_text("def small(job): return job['processors'] < 8 or 'too wide'")
    assert "cannot be loaded" in desk.refuses("rule set r --python checks:smal")
    desk.put(jobs=[job(1), job(2, processors=9)])
    assert [each["reason"] for each in status(desk)["reasons"]] == ["rule r: too wide"]
    desk("rule set r --sql true")
    assert desk.rows("rule list", "condition", "plugin") == [("true", None)]


def test_a_python_rule_may_use_pandas(desk, tmp_path, monkeypatch):
    (tmp_path / "checks.py").write_text("import pandas\ndef check(job): return True")
    arguments = ["--url", desk.url, "accounting", "rule", "add", "r", "--python", "checks:check"]
    monkeypatch.setenv("ROWTIDE_PLUGINS", str(tmp_path))
    subprocess.run([sys.executable, "-m", "rowtide_app", *arguments], check=True)


def test_a_mistake_names_its_cause_and_changes_nothing(desk):
    add = "allocation add a --project p"
    for line, cause in {
        f"{add} --amount 1,000 --period 2027": "--amount: '1,000' is not a number of credits",
        f"{add} --amount 0.0000001 --period 2027": "6 decimals",
        f"{add} --amount 1 --to 31/12/2027": "--to: '31/12/2027' is not a date",
        f"{add} --amount 1 --from 2027-03 --to 2027-02": "end on 2027-02-28, before it starts on 2027-03-01",
        f"{add} --amount 1 --period 2027 --to 2028": "not both",
        add: "needs --amount and --period",
        "rate set tape 1": "not one of cpu, gpu, memory, disk",
        "rate set cpu nan": "not a number",
        "machine add m --timezone Europe/Olso": "Did you mean Europe/Oslo?",
        "machine add m --map processors": "needs a name, then =",
        "machine add m --map procesors=size": "Did you mean processors?",
        "machine add m --map 'processors=size +'": "cannot be read",
        "machine add m --format slurm": "There are: pbs, sacct",
        "machine add m/1": "no / or *",
        "project add p --parent p": "a part of itself",
        "project add ''": "1 to 200",
        f"project add {'p' * 201}": "1 to 200",
        "rule add r": "either --sql or --python",
        "rule add r --sql true --python a:b": "either --sql or --python",
        "rule add r --python ../a.py": "module:function",
    }.items():
        assert cause in desk.refuses(line), line
    assert [desk.rows(f"{kind} list") for kind in ("allocation", "machine", "project", "rule")] == [[]] * 4


def test_the_real_command_reads_nothing_into_being_and_keeps_names_as_text(desk):
    command = Rowtide(desk.url)
    assert "no accounts here yet" in command.fails("accounting", "report")
    command("accounting", "site", "add", "x'); DROP TABLE sites; --", "--title", "=1+1\x1b[2J")
    assert "\x1b" not in command("accounting", "site", "list").stdout
    assert (
        desk("site list --format csv").stdout.splitlines()[1] == "\"x'); DROP TABLE sites; --\",'=1+1\x1b[2J"
    )
