import random
from datetime import UTC, datetime, timedelta

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from rowtide_app.demo import books
from rowtide_app.demo.grid import Grid, Job


async def test_jobs_do_not_pile_up_in_suspense_once_the_first_allocations_end(tmp_path):
    began, sites = datetime.now(UTC) - timedelta(200), Grid(random.Random(1)).sites
    kept, job = books.Books(random.Random(1)), Job(1, "climate", sites[0], 1, 60, 60)
    async with rowtide.aio.connect(tmp_path / "data") as db:
        await kept.set_up(db, sites, began)
        days = [began + timedelta(day) for day in range(200)]
        await db.publish(books.ALLOCATIONS, [row for now in days for row in kept.renewals(now)])
        await db.publish(books.JOBS, [kept.job(job, now) for now in days])
        waiting = await Centre(db).query("SELECT reason FROM suspense(accounting.jobs)")
        assert {row["reason"].partition(": ")[2] for row in waiting} == {"visitor is not a member of climate"}
