import json
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest

import rowtide
from rowtide_agents.accounting import Accounting
from rowtide_agents.accounting.periods import period
from rowtide_agents.accounting.reports import usage
from tests.accounting.desk.desk import Desk, day, morning
from tests.accounting.samples import allocation, job


def on(*date):
    return {"started_at": datetime(*date, 10, tzinfo=UTC)}


JOBS = [
    job(1, processors=2000, **on(2023, 12, 31)),
    job(2, user_name="bo", project="lasers", gpus=2, queue="gpu", **on(2024, 1, 1)),
    job(3, user_name="cy", project="biology", machine="m2", processors=8, **on(2024, 3, 31)),
    job(4, user_name="bo", project="ions", wall_seconds=1, **on(2024, 4, 1)),
]
PROJECTS = [{"name": "lasers", "parent": "physics"}, {"name": "ions", "parent": "lasers"}]


def test_with_no_set_up_and_no_flags_it_gives_usage_by_project(desk):
    desk.put(jobs=[*JOBS[:3], job(5, project=None)])
    assert desk.table("report") == [
        "project jobs processor_hours gpu_hours charged percent",
        "physics 1 2,000.00 0.00 2,000.00 99.5",
        "biology 1 8.00 0.00 8.00 0.4",
        "(none) 1 1.00 0.00 1.00 0.0",
        "lasers 1 1.00 2.00 1.00 0.0",
        "(total) 4 2,010.00 2.00 2,010.00 100.0",
    ]
    assert desk.table("balances --project biology")[1] == "(none) biology unallocated 8.00 -8.00 0.00"


def test_it_groups_and_filters(desk):
    desk.put(jobs=JOBS)
    desk("report")
    # What is set up later applies to the usage so far.
    desk.put(projects=PROJECTS, machines=[{"name": "m2", "site": "north"}])
    for options, expected in {
        "--by year --by user": [("2023", "ana", 1), ("2024", "cy", 1), ("2024", "bo", 2)],
        "--by quarter --by QUARTER": [("2023-Q4", 1), ("2024-Q1", 2), ("2024-Q2", 1)],
        "--by machine --by month --from 2024": [
            ("m1", "2024-01", 1),
            ("m1", "2024-04", 1),
            ("m2", "2024-03", 1),
        ],
        "--by day --from 2024-01-01 --to 2024-q1": [("2024-01-01", 1), ("2024-03-31", 1)],
        "--by site": [("", 3), ("north", 1)],
        "--by queue --user bo": [("gpu", 1), ("", 1)],
        "--project physics": [("physics", 1), ("lasers", 1), ("ions", 1)],
        "--project lasers --to 2024-03": [("lasers", 1)],
        "--machine m2": [("biology", 1)],
    }.items():
        rows = desk.rows(f"report {options}")
        assert [tuple(row.values())[: len(expected[0])] for row in rows] == expected, options
    assert desk.refuses("report --project Physics") == "No project Physics is known. Did you mean physics?"
    assert desk.says("report --from 2030") == "No job that you can see matches.\n"
    assert desk.rows("report --from 2030") == []
    assert "before it starts" in desk.refuses("report --from 2025 --to 2024")


def test_files_have_every_digit_and_no_formula(desk):
    rate = {"resource": "cpu", "since": date(2000, 1, 1), "price": "123456789012.000001"}
    desk.put(rates=[rate], jobs=[job(1, project="=cmd|' /C calc'!A0", processors=1001)])
    assert desk("report --format csv").stdout.splitlines() == [
        "project,jobs,processor_hours,gpu_hours,charged,processor_seconds,gpu_seconds,first_day,last_day",
        "\"'=cmd|' /C calc'!A0\",1,1001.00,0.00,123580245801012.001001,3603600,0,2024-03-05,2024-03-05",
    ]
    assert desk.rows("report")[0]["project"].startswith("=cmd")
    assert [json.loads(desk("report --format jsonl").stdout)] == desk.rows("report")
    assert desk.rows("balances", "balance") == [("-123580245801012.001001",)]


def test_balances_say_when_each_allocation_runs_out(desk):
    def given(name, amount, starts=-100, ends=100, **more):
        return allocation(name, amount, project=name, starts_on=day(starts), ends_on=day(ends), **more)

    def spent(name, credits, ago):
        return job(f"{name}{ago}", project=name, processors=credits, started_at=morning(-ago))

    allocations = [given("brisk", 1000), given("idle", 50), given("spent", 5), given("new", 500, starts=-4)]
    allocations += [given("just", 400, ends=10), given("ample", 401, ends=10), given("old", 9, ends=-1)]
    jobs = [spent("brisk", 495, 30), spent("brisk", 200, 29), spent("brisk", 100, 0), spent("spent", 6, 40)]
    desk.put(
        allocations=allocations,
        jobs=[*jobs, spent("new", 100, 1), spent("just", 300, 1), spent("ample", 300, 1)],
    )
    assert desk.rows("balances", "allocation", "burn_per_day", "outlook", "runs_out_on") == [
        ("ample", "10.000000", "lasts", None),
        ("brisk", "10.000000", "runs out", str(day(21))),
        ("idle", "0.000000", "lasts", None),
        ("just", "10.000000", "runs out", str(day(10))),
        ("new", "20.000000", "runs out", str(day(20))),
        ("spent", "0.000000", "used up", None),
        ("old", None, None, None),
    ]
    assert desk.rows("balances --project brisk --days 1", "runs_out_on") == [(str(day(3)),)]
    header, ample, *_, last = desk.table("balances --current")
    assert header == "allocation project ends_on state credits spent balance burn_per_day runs_out"
    assert ample == f"ample ample {day(10)} active 401.00 300.00 101.00 10.00 not before its end"
    assert last.endswith("has run out")
    assert "1 to 3,660 days" in desk.refuses("balances --days 0")


def test_a_pi_and_a_member_need_no_grant_and_see_only_their_own(served):
    members = [("physics", "ana", "pi"), ("lasers", "bo", "member"), ("biology", "cy", "pi")]
    Desk(served.url, served.token).put(
        projects=PROJECTS,
        machines=[{"name": "m1", "site": "north"}],
        members=[dict(zip(("project", "user_name", "role"), each, strict=True)) for each in members],
        allocations=[allocation(name, 9000, project=name) for name in ("physics", "lasers", "biology")],
        jobs=[*JOBS, job(5, project="lasers", processors=30, started_at=morning(-1))],
    )
    ana, bo, nobody = (Desk(served.url, served.token_for(name)) for name in ("ana", "bo", "nobody"))
    assert ana.rows("report", "project", "jobs") == [("physics", 1), ("lasers", 2), ("ions", 1)]
    assert ana.rows("report --project lasers --by site", "site", "jobs") == [("north", 3)]
    assert ana.rows("balances --project physics", "allocation", "burn_per_day") == [
        ("lasers", "1.000000"),
        ("physics", "0.000000"),
    ]
    assert ana.refuses("report --project biology") == "No project biology is known."
    assert bo.rows("report --by user", "user_name", "jobs") == [("bo", 2)]
    assert bo.rows("balances", "allocation", "burn_per_day", "outlook") == [("lasers", None, "unknown")]
    assert nobody.rows("report") == nobody.rows("balances") == []
    for line in ("status", "statement physics"):
        assert "use report or balances" in ana.refuses(line)
    ana.refuses("allocation grant physics 1")

    with served.client(served.token_for("cy")) as cy:
        asked = cy.get("/v1/accounting/reports/usage?by=year&by=user&to=2024", headers={"Accept": "text/csv"})
        assert [line.split(",")[:3] for line in asked.text.splitlines()[1:]] == [["2024", "cy", "1"]]
        assert cy.get("/v1/accounting/reports/balances").json()["balance"] == "8992.000000"
        for query in ("usage?by=viewers", "usage?from=soon", "balances?days=-1"):
            assert cy.get(f"/v1/accounting/reports/{query}").status_code == 400

    assert "SELECT on accounting.jobs and accounting.run_parts and accounting.projects," in ana.refuses(
        "export --project physics"
    )


def test_everyone_is_told_that_jobs_wait_but_not_whose(served, tmp_path):
    admin, pi = Desk(served.url, served.token), Desk(served.url, served.token_for("di"))
    admin.put(members=[{"project": "optics", "user_name": "di", "role": "pi"}])
    assert "suspense" not in pi.says("report")
    log = tmp_path / "jobs.swf"
    lines = (f"{n} {n} 0 60 1 -1 -1 1 60 -1 1 7 8 -1 1 -1 -1 -1\n" for n in (1, 2, 3))
    log.write_text("; UnixStartTime: 1700000000\n" + "".join(lines))
    assert "3 jobs wait in suspense" in admin.says("ingest --machine far", str(log))
    assert "wait in suspense, uncounted" in admin.says("report --machine far")
    assert admin.refuses("report --machine near") == "No machine near is known."
    assert "jobs that wait in suspense may have it" in pi.refuses("report --machine far")

    with pi.connect() as db, served.client(served.token_for("ed")) as http:
        [warning] = Accounting(db).usage().warnings
        assert warning.startswith("Some of the centre's jobs wait in suspense")
        assert Accounting(db).balances().warnings == [warning]
        for line in ("report", "balances", "report --format csv"):
            assert pi.says(line).count(warning) == 1
        for name in ("usage", "balances"):
            assert warning in http.get(f"/v1/accounting/reports/{name}").headers["Rowtide-Warnings"]

    with admin.connect() as db:
        db.execute("DELETE FROM accounting.jobs WHERE machine = 'far' AND job_id = '1'")
        assert "suspense" in pi.says("report")
        db.discard_suspense("accounting.jobs")
    assert "suspense" not in pi.says("report")


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2024", (1, 1), (12, 31)),
        ("2024q2", (4, 1), (6, 30)),
        ("2024-2", (2, 1), (2, 29)),
        (" 2024/03/05", (3, 5), (3, 5)),
    ],
)
def test_a_period_is_a_year_a_quarter_a_month_or_a_day(text, first, last):
    assert period(text) == (date(2024, *first), date(2024, *last))


@pytest.mark.parametrize(
    "text", ["", "0000", "2023-02-29", "2024-00", "2024-13", "2024-Q5", "03/05/2024", "24"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(rowtide.InputError, match="is not a date"):
        period(text)


async def test_a_job_that_has_just_been_suspended_does_not_make_a_report_seem_stale(centre):
    await centre.db.publish("accounting.allocations", [allocation("main", 1)])
    for number in range(15):
        await centre.db.publish("accounting.jobs", [job(number, project="unfunded")])
        [warning] = (await usage(centre)).warnings
        assert "in suspense, uncounted" in warning


def test_a_report_does_not_load_the_plans_of_views(desk):
    desk.put(jobs=[job(1)])
    words = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "rowtide_app",
        "--url",
        desk.url,
        "accounting",
        "report",
    ]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "rowtide.views.freshness" in imported
    assert "rowtide.views.plan" not in imported
