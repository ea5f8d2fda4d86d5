"""However jobs, rates, members and requests are interleaved, the books come to what the final tables imply."""

import os
import random
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from tests.accounting.books import audit, costs, put, rows
from tests.accounting.samples import STARTED, allocation, job

PROJECTS, USERS, DAYS = ("a", "b"), ("ana", "bo"), [date(2024, 3, day) for day in (5, 6, 7)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROWTIDE_TEST_SEEDS", "3"))))
async def test_the_books_come_to_what_the_final_tables_imply(centre, monkeypatch, seed):
    monkeypatch.setattr("rowtide_agents.accounting.reviews._PAGE", 4)
    chance, jobs, prices = random.Random(seed), {}, {}

    async def publish_jobs():
        for number in chance.sample(range(15), 4):
            jobs[f"m1/{number}"] = row = job(
                number,
                project=chance.choice(PROJECTS),
                user_name=chance.choice(USERS),
                started_at=STARTED + timedelta(days=chance.randrange(3)),
                processors=chance.randrange(5),
                wall_seconds=chance.randrange(10_000),
            )
            await put(centre, "jobs", row)

    async def delete_job():
        jobs.pop(run_id := f"m1/{chance.randrange(15)}", None)
        await centre.db.execute("DELETE FROM accounting.jobs WHERE run_id = ?", [run_id])

    async def set_rate():
        prices[since := chance.choice(DAYS)] = Decimal(chance.randrange(1000)) / 100
        await put(centre, "rates", {"resource": "cpu", "since": since, "price": prices[since]})

    async def allocate():
        project, ends_on = chance.choice(PROJECTS), chance.choice([*DAYS, date.max])
        terms = {"project": project, "ends_on": ends_on, "frozen": chance.random() < 0.2}
        await put(
            centre, "allocations", allocation(project + chance.choice("12"), chance.randrange(99), **terms)
        )

    async def enrol():
        await put(centre, "members", {"project": chance.choice(PROJECTS), "user_name": chance.choice(USERS)})

    async def pause_or_resume():
        pausing = "INSERT INTO accounting.pauses (activity) VALUES ('charging')"
        await centre.db.execute(chance.choice([pausing, "DELETE FROM accounting.pauses"]))

    async def ask():
        project, user = chance.choice(PROJECTS), chance.choice(USERS)
        size = {"processors": 1, "wall_seconds": 9000, "jobs": chance.randint(1, 3)}
        await centre.hold(
            machine="m1", user_name=user, project=project, hold_id=str(chance.randrange(15)), **size
        )
        await centre.transfer(*chance.sample(["a1", "a2", "b1"], 2), chance.randint(1, 9))
        await chance.choice([centre.grant, centre.withdraw])(
            chance.choice(["a1", "b1"]), chance.randint(1, 9)
        )

    steps = [publish_jobs] * 3 + [
        delete_job,
        set_rate,
        allocate,
        enrol,
        pause_or_resume,
        ask,
        centre.catch_up,
    ]
    for _ in range(40):
        await chance.choice(steps)()
    await audit(centre)

    await put(centre, "members", *({"project": p, "user_name": u} for p in PROJECTS for u in USERS))
    await put(centre, "allocations", *(allocation(each, 5, project=each) for each in PROJECTS))
    await centre.db.execute("DELETE FROM accounting.pauses")

    def cost(row):
        begun = [since for since in prices if since <= row["started_at"].date()]
        price = Fraction(prices[max(begun)]) if begun else 1
        return round(Fraction(price * row["processors"] * row["wall_seconds"], 3600), 6)

    found = {
        run_id: Fraction(each) for run_id, each in (await costs(centre)).items() if each or run_id in jobs
    }
    assert found == {run_id: cost(row) for run_id, row in jobs.items()}
    seconds = sum(row["processors"] * row["wall_seconds"] for row in jobs.values())
    totals = (
        "SELECT sum(jobs), sum(processor_seconds) FROM accounting.usage WHERE account LIKE 'allocation:%'"
    )
    assert await rows(centre, totals) == [(len(jobs), seconds)]
    assert await rows(centre, "FROM suspense(accounting.jobs)") == []
    await audit(centre)
