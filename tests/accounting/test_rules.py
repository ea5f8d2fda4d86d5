import pytest

import rowtide.aio
from rowtide_agents.accounting import plugins, trial
from rowtide_agents.accounting.centre import Centre
from tests.accounting.books import costs, put, reasons
from tests.accounting.samples import job
from tests.serving import Served


async def test_sql_rules_see_the_job_and_the_set_up_and_change_with_no_restart(centre):
    await put(centre, "projects", {"name": "physics"})
    await put(
        centre,
        "rules",
        {
            "name": "known",
            "condition": "project IN (SELECT name FROM projects)",
            "message": "no such project",
        },
        {"name": "narrow", "condition": "processors <= 8 -- for now"},
    )
    await put(centre, "jobs", job(1), job(2, project="art"), job(3, processors=9), job(4, project=None))
    assert await reasons(centre) == [
        "job 2: rule known: no such project",
        "job 3: rule narrow: it breaks processors <= 8 -- for now",
    ]
    await put(centre, "projects", {"name": "art"})
    await put(centre, "rules", {"name": "narrow", "condition": "processors <= 16"})
    assert await costs(centre) == {"m1/1": 1, "m1/2": 1, "m1/3": 9, "m1/4": 1}
    assert await reasons(centre) == []


async def test_a_rule_that_raises_an_error_holds_back_only_the_jobs_that_it_raises_on(centre):
    await put(centre, "rules", {"name": "numbered", "condition": "CAST(queue AS INT) > 0"})
    await put(centre, "jobs", *(job(number, queue="x" if number == 5 else "1") for number in range(20)))
    [reason] = await reasons(centre)
    assert reason.startswith("job 5: rule numbered: it cannot be worked out:")
    assert len(await costs(centre)) == 19

    await put(centre, "rules", {"name": "numbered", "condition": "EXISTS (FROM read_csv('/etc/passwd'))"})
    await put(centre, "jobs", job(21))
    assert len(await reasons(centre)) == 2


async def test_a_waiting_job_has_the_columns_that_were_added_meanwhile(centre):
    await put(centre, "rules", {"name": "r", "condition": "false"})
    await put(centre, "jobs", job(1))
    await centre.catch_up()
    await centre.db.execute("ALTER TABLE accounting.jobs ADD COLUMN approved BOOLEAN DEFAULT true")
    await put(centre, "rules", {"name": "r", "condition": "approved IS TRUE"})
    await put(centre, "jobs", job(2, approved=False))
    assert await costs(centre) == {"m1/1": 1}


async def test_a_plug_in_is_read_again_when_its_file_changes(centre, tmp_path, monkeypatch):
    await put(centre, "rules", {"name": "site", "plugin": "site_checks:check"})
    await put(centre, "jobs", job(1), job(2, user_name="bo"), job(3, user_name=None), job(4, user_name="cy"))
    assert (await reasons(centre))[0] == "job 1: rule site: ROWTIDE_PLUGINS must name the folder of plug-ins"

    monkeypatch.setenv("ROWTIDE_PLUGINS", str(tmp_path))
    for code, expected in [
        ("def check(job:", ["job 1: rule site: site_checks:check cannot be loaded: SyntaxError"]),
        (
            "def check(job): return {'BO': 'not bo', 'CY': False}.get(job['user_name'].upper())",
            [
                "job 2: rule site: not bo",
                "job 3: rule site: site_checks:check raised AttributeError",
                "job 4: rule site: site_checks:check refuses it",
            ],
        ),
    ]:
        (tmp_path / "site_checks.py").write_text(code)
        await centre.catch_up(afresh=True)
        found = await reasons(centre)
        assert [each[: len(start)] for each, start in zip(found, expected, strict=False)] == expected
    (tmp_path / "site_checks.py").write_text("def check(job): return True")
    await centre.catch_up(afresh=True)
    assert await costs(centre) == {f"m1/{number}": 1 for number in range(1, 5)}


HANGING = """
import os, re, time
def check(job):
    print("judging", job["job_id"])
    if job["queue"] == "sleeps": time.sleep(600)
    if job["queue"] == "spins": re.match("(a+)+b", "a" * 99)
    if job["queue"] == "dies": os._exit(1)
"""


async def test_a_plug_in_that_hangs_or_dies_holds_back_only_those_jobs(centre, tmp_path, monkeypatch, capfd):
    (tmp_path / "slow.py").write_text(HANGING)
    monkeypatch.setenv("ROWTIDE_PLUGINS", str(tmp_path))
    monkeypatch.setattr(plugins, "_JOB_SECONDS", 1)
    await put(centre, "rules", {"name": "r", "plugin": "slow:check"})
    queues = "sleeps", "fine", "spins", "dies", "fine"
    await put(centre, "jobs", *(job(number, queue=queue) for number, queue in enumerate(queues)))
    failed = [
        "job 0: rule r: slow:check did not answer within 1 s",
        "job 2: rule r: slow:check did not answer within 1 s",
        "job 3: rule r: slow:check ended its process",
    ]
    *found, spared = await reasons(centre)
    assert (found, "tried in a few minutes" in spared, await costs(centre)) == (failed, True, {"m1/1": 1})

    plugins.load("slow:check")._rests_until = 0
    await centre.catch_up(afresh=True)
    assert (await reasons(centre), await costs(centre)) == (failed, {"m1/1": 1, "m1/4": 1})
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("judging")) == ("", len(queues))


async def test_a_rule_cannot_name_a_file_outside_the_folder(centre, tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "other.py").write_text("def check(job): return True")
    monkeypatch.setenv("ROWTIDE_PLUGINS", str(tmp_path / "plugins"))
    await put(centre, "rules", {"name": "r", "plugin": "../other:check"})
    await put(centre, "jobs", job(1))
    assert await reasons(centre) == ["job 1: rule r: a plug-in is named as module:function"]


async def test_a_verdict_cannot_depend_on_which_jobs_arrive_together(centre):
    await put(
        centre, "rules", {"name": "r", "condition": "jobs.processors >= (SELECT max(processors) FROM jobs)"}
    )
    await put(centre, "jobs", job(1), job(2, processors=2))
    assert ["cannot be worked out" in each for each in await reasons(centre)] == [True, True]


async def test_a_long_rule_is_not_kept_whole_for_each_job_that_breaks_it(centre):
    await put(centre, "rules", {"name": "r", "condition": f"user_name = '{'x' * 100_000}'"})
    await put(centre, "jobs", job(1))
    assert [len(each) for each in await reasons(centre)] == [len("job 1: ") + 1000]


@pytest.mark.parametrize(
    "rule",
    [{"condition": "procesors < 8"}, {"condition": "1 IN (FROM nowhere)"}, {"condition": ""}, {"plugin": ""}],
)
async def test_a_rule_that_makes_no_sense_holds_back_jobs_and_does_not_stop_the_agent(centre, rule):
    await put(centre, "rules", {"name": "r", **rule})
    await put(centre, "jobs", job(1))
    assert len(await reasons(centre)) == 1
    await centre.db.execute("DELETE FROM accounting.rules")
    assert await costs(centre) == {"m1/1": 1}


async def test_a_rule_that_a_server_will_not_run_does_not_stop_its_agent(tmp_path):
    with Served(tmp_path / "log", worker=True) as server:
        async with rowtide.aio.connect(server.url, token=server.token) as db:
            await (centre := Centre(db)).install()
            await put(centre, "rules", {"name": "r", "condition": "EXISTS (FROM duckdb_settings())"})
            await put(centre, "jobs", job(1))
            assert await centre.settle() == []
            [reason] = await reasons(centre)
            assert "is not available" in reason


ENDLESS = "(WITH RECURSIVE t AS (SELECT 1 AS n UNION ALL FROM t) SELECT count(*) FROM t) > 0"


async def test_a_rule_that_never_ends_is_stopped_with_no_server_too(centre, monkeypatch):
    monkeypatch.setenv("ROWTIDE_MAX_QUERY_SECONDS", "0.5")
    await put(centre, "rules", {"name": "r", "condition": ENDLESS})
    await put(centre, "jobs", job(1))
    [reason] = await reasons(centre)
    assert "cannot be worked out: An expression ran past the time limit of 0.5 s" in reason


async def test_a_rule_that_is_tried_may_make_rows_of_its_own(centre):
    await put(centre, "jobs", job(1), job(2, processors=9))
    assert await trial.try_condition(centre, "processors IN (FROM generate_series(1, 8))") == (2, 1)


async def test_a_rule_that_never_ends_is_refused_when_it_is_tried(centre, monkeypatch):
    monkeypatch.setattr(trial, "_SECONDS", 0.5)
    await put(centre, "jobs", job(1))
    with pytest.raises(rowtide.InputError, match=r"refused. It gave no verdict within 0\.5 s"):
        await trial.try_condition(centre, ENDLESS)
