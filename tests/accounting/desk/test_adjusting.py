import json
from datetime import timedelta

from rowtide.catalog.applications import ApplicationEntries
from tests.accounting.samples import STARTED, allocation, job


def test_transfers_refunds_and_corrections_are_on_the_statement(desk):
    desk.put(allocations=[allocation("main", 100), allocation("spare", 5, project="chemistry")])
    desk.put(jobs=[job(1, processors=10), job(2)])
    assert desk.says("transfer main spare 20 --comment loan") == "Moved 20 credits from main to spare.\n"
    assert "only 69 that is neither spent nor held" in desk.refuses("transfer main spare 70")
    assert "Did you mean spare?" in desk.refuses("transfer main sprae 1")
    assert desk.says("refund m1/1 --amount 2.5") == "Refunded 2.5 credits to main.\n"
    assert "7.5 left to refund" in desk.refuses("refund m1/1 --amount 8")
    assert desk.refuses("refund 2") == "There is no run 2. Did you mean m1/2?"
    assert "It is charged" in desk.says("correct m1/2 --set processors=3 --set Queue=long")

    assert desk.rows("statement main", "kind", "amount", "balance", "run_id", "other_allocation") == [
        ("grant", "100.000000", "100.000000", None, None),
        ("charge", "-10.000000", "90.000000", "m1/1", None),
        ("charge", "-1.000000", "89.000000", "m1/2", None),
        ("transfer", "-20.000000", "69.000000", None, "spare"),
        ("refund", "2.500000", "71.500000", "m1/1", None),
        ("adjustment", "-2.000000", "69.500000", "m1/2", None),
    ]
    [(balance, note)] = desk.rows("statement spare --last 1", "balance", "note")
    assert (balance, note.rpartition(": ")[2]) == ("25.000000", "loan")
    assert "no entries in that period" in desk.says("statement main --to 2020")
    assert "Did you mean main?" in desk.refuses("statement mian")


def test_a_job_that_waits_is_charged_once_it_is_corrected(desk):
    later = STARTED + timedelta(days=1)
    jobs = [job(1, project="phsyics", hosts=["a"]), job(2, project="phsyics", started_at=later)]
    desk.put(allocations=[allocation("main", 100)], jobs=jobs)
    lines = [" ".join(line.split()) for line in desk("status").stdout.splitlines()]
    assert {"Charged 0 jobs, 0 credits", "Waiting 2 jobs", "Ledger sums to zero"} < set(lines)
    assert lines[-1] == "2 phsyics has no allocation on m1 m1/1"

    assert "Did you mean project?" in desk.refuses("correct m1/1 --set porject=physics")
    assert "cannot be changed" in desk.refuses("correct m1/1 --set run_id=x")
    assert "processors" in desk.refuses("correct m1/1 --set processors=many")
    assert "it names no project" in desk.says("correct m1/1 --set project=")
    desk("correct m1/1 --set project=physics")
    assert desk.rows("report", "project", "jobs") == [("physics", 1)]
    with desk.connect() as db:
        assert list(db.latest("SELECT hosts FROM accounting.jobs WHERE job_id = '1'")) == [{"hosts": ["a"]}]


def test_charging_pauses_after_the_jobs_so_far_and_resumes_with_none_lost(desk):
    desk.put(jobs=[job(1)])
    desk("pause charging")
    desk("pause collection")
    assert "already paused" in desk.says("pause charging")
    desk.put(jobs=[job(2)])
    assert "Charging is paused" in desk.says("report")
    desk("resume collection")
    facts = json.loads(desk("status --format json").stdout)
    assert (facts["jobs"], list(facts["paused"])) == (1, ["charging"])
    desk("resume charging")
    assert desk.rows("report", "jobs") == [(2,)]


def test_status_fails_if_the_books_disagree(desk, monkeypatch):
    desk.put(jobs=[job(1), job(2, user_name="bo", processors=4)])
    desk("status")
    monkeypatch.setattr(ApplicationEntries, "refuse_writing", lambda *_: None)
    with desk.connect() as db:
        db.execute("DELETE FROM accounting.usage WHERE user_name = 'bo'")
    assert "sum to -4 credits" in desk.refuses("status")
