from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import rowtide
from rowtide_agents.accounting.charges import Charges
from tests.accounting.books import audit, balances, costs, entries, put, reasons, rows
from tests.accounting.samples import STARTED, allocation, job


def rate(resource, price, since="2000-01-01", **scope):
    return {"resource": resource, "price": price, "since": since, **scope}


async def test_with_no_set_up_each_job_is_charged_once_to_its_project(centre):
    jobs = [job(1, processors=4), job(2, project=None, user_name=None), job(3, wall_seconds=0)]
    await put(centre, "jobs", *jobs, jobs[0])
    assert await balances(centre) == {"project:physics": -4, "project:": -1}
    await put(centre, "jobs", *jobs)
    assert await entries(centre, "project:physics") == [("charge", -4), ("charge", 0)]
    usage = (
        "SELECT project, user_name, day, jobs, processor_seconds, charged FROM accounting.usage ORDER BY 1"
    )
    day = date(2024, 3, 5)
    assert await rows(centre, usage) == [("", "", day, 1, 3600, 1), ("physics", "ana", day, 2, 14400, 4)]
    await audit(centre)


async def test_the_narrowest_rate_in_force_when_a_job_started_applies(centre):
    await put(
        centre,
        "rates",
        rate("cpu", 2),
        rate("cpu", 3, queue="fast"),
        rate("cpu", 5, machine="m2"),
        rate("cpu", 7, machine="m2", queue="long"),
        rate("cpu", 11, "2024-03-06", machine="m2"),
        rate("gpu", 100),
        rate("memory", "0.5"),
        rate("disk", "0.001"),
    )
    late = datetime(2024, 3, 5, 23, 30, tzinfo=UTC)
    await put(
        centre,
        "jobs",
        job(1),
        job(2, queue="fast"),
        job(3, machine="m2", queue="fast", started_at=late),
        job(4, machine="m2", queue="long"),
        job(5, machine="m2", started_at=datetime(2024, 3, 6, tzinfo=UTC)),
        job(6, gpus=2, memory_bytes=3 * 2**30, disk_bytes=2**40),
        job(7, wall_seconds=1),
    )
    assert await costs(centre) == {
        "m1/1": 2,
        "m1/2": 3,
        "m2/3": 5,
        "m2/4": 7,
        "m2/5": 11,
        "m1/6": Decimal("204.524"),
        "m1/7": Decimal("0.000556"),
    }


async def test_corrections_and_new_rates_post_adjustments(centre):
    await put(centre, "allocations", allocation("p", 100), allocation("c", 100, project="chemistry"))
    for change in (job(1), job(1, processors=3), job(1, processors=3, job_name="renamed")):
        await put(centre, "jobs", change)
        await centre.catch_up()
    await put(centre, "rates", rate("cpu", 2, "2024-03-05"), rate("cpu", 9, "2024-03-06"))
    await centre.catch_up()
    await put(centre, "jobs", job(1, processors=3, project="chemistry"))
    assert await balances(centre) == {"p": 100, "c": 94}
    await audit(centre)
    await centre.db.execute("DELETE FROM accounting.jobs")
    adjustments = [("adjustment", amount) for amount in (-2, -3, 6)]
    assert await entries(centre, "allocation:p") == [("grant", 100), ("charge", -1), *adjustments]
    assert await entries(centre, "allocation:c") == [("grant", 100), ("adjustment", -6), ("adjustment", 6)]
    assert await rows(centre, "FROM accounting.usage") == []


async def test_an_allocation_takes_over_the_earlier_jobs_that_it_covers(centre):
    await put(centre, "jobs", job(1), job(2, started_at=datetime(2023, 1, 1, tzinfo=UTC)))
    await centre.catch_up()
    await put(centre, "allocations", allocation("p", 10, starts_on="2024-01-01"))
    assert await balances(centre) == {"p": 9, "project:physics": -1}
    await audit(centre)


async def test_with_two_allocations_each_job_debits_exactly_one(centre):
    await put(
        centre,
        "allocations",
        allocation("urgent", 10, qos="high"),
        allocation("sooner", 2, ends_on="2900-01-01"),
        allocation("later", 1),
        allocation("elsewhere", 50, machine="m2"),
    )
    await put(centre, "jobs", job(1, qos="high"), *(job(number) for number in range(2, 7)))
    assert await balances(centre) == {"urgent": 9, "sooner": -2, "later": 0, "elsewhere": 50}
    assert await costs(centre) == {f"m1/{number}": 1 for number in range(1, 7)}


async def test_who_may_charge_what_where(centre):
    await put(centre, "users", {"name": "root", "role": "staff"})
    await put(centre, "projects", *({"name": name, "parent": "physics"} for name in ("open", "own")))
    await put(centre, "allocations", allocation("p", 100), allocation("o", 100, project="own", machine="m2"))
    await put(
        centre,
        "members",
        {"project": "physics", "user_name": "ana", "machine": "m1"},
        {"project": "physics", "user_name": "pia", "role": "pi"},
        {"project": "own", "user_name": "bo"},
    )
    cases = [
        ("ana", "physics", "m1"),
        ("ana", "open", "m1"),
        ("pia", "own", "m1"),
        ("bo", "own", "m2"),
        ("root", "physics", "m1"),
        ("ana", "physics", "m2"),
        ("ana", "own", "m1"),
        ("bo", "physics", "m1"),
        ("root", "art", "m1"),
        ("ana", None, "m1"),
    ]
    await put(
        centre, "jobs", *(job(n, user_name=u, project=p, machine=m) for n, (u, p, m) in enumerate(cases))
    )
    assert await balances(centre) == {"p": 96, "o": 99}
    assert await reasons(centre) == [
        "job 5: ana may not charge physics on m2",
        "job 6: ana is not a member of own",
        "job 7: bo is not a member of physics",
        "job 8: art has no allocation on m1 for 2024-03-05",
        "job 9: it names no project",
    ]


async def test_a_suspended_job_is_charged_once_it_or_the_set_up_is_mended_unless_discarded(centre):
    await put(centre, "allocations", allocation("p", 100, frozen=True))
    await put(centre, "jobs", job(1), job(2, project="fizzics", source_file="day.log", source_line=7), job(3))
    sql = "SELECT id, stage, source, position FROM suspense(accounting.jobs) ORDER BY id"
    first, second, third = await rows(centre, sql)
    assert second[1:] == ("accounting", "day.log", 7)
    assert (await reasons(centre))[0] == "job 1: the allocation p is frozen"
    await centre.db.discard_suspense("accounting.jobs", [third[0]])
    await put(centre, "allocations", allocation("p", 100))
    assert (await costs(centre), await rows(centre, sql)) == ({"m1/1": 1}, [second])
    await put(centre, "jobs", job(2))
    assert (await costs(centre), await reasons(centre)) == ({"m1/1": 1, "m1/2": 1}, [])

    await put(centre, "jobs", job(1, project="art"))
    [again] = await rows(centre, sql)
    assert again[0] != first[0]
    assert await balances(centre) == {"p": 98}


async def test_what_is_left_expires_and_a_late_job_or_an_extension_takes_it_back(centre):
    await put(centre, "allocations", allocation("p", 10, ends_on="2024-12-31"))
    assert await balances(centre, "state") == {"p": "expired"}
    await put(centre, "jobs", job(1))
    assert await balances(centre, "expired") == {"p": 9}
    await put(centre, "allocations", allocation("p", 15))
    assert await balances(centre) == {"p": 14}
    await centre.db.execute("DELETE FROM accounting.allocations")
    assert await balances(centre, "state") == {"p": "closed"}
    assert await entries(centre, "expired") == [("expiry", amount) for amount in (10, -1, -9, 14)]
    await audit(centre)


async def test_paused_charging_loses_nothing_and_still_admits(centre, monkeypatch):
    monkeypatch.setattr("rowtide_agents.accounting.reviews._PAGE", 3)
    await put(centre, "allocations", allocation("p", 100))
    await put(centre, "jobs", job(0))
    await centre.catch_up()
    await put(centre, "pauses", {"activity": "charging"})
    await put(centre, "jobs", *map(job, range(1, 11)))
    await centre.db.execute("DELETE FROM accounting.jobs WHERE job_id IN ('0', '1')")
    paused = await centre.query("SELECT spent FROM accounting.balances")
    assert ([*paused], paused.warnings) == (
        [{"spent": 1}],
        ["Charging is paused, so newer jobs are not counted."],
    )
    assert (
        await centre.hold(machine="m1", user_name="ana", project="physics", processors=1, wall_seconds=1)
    )[0]
    await centre.db.execute("DELETE FROM accounting.pauses")
    assert await costs(centre) == {"m1/0": 0} | {f"m1/{number}": 1 for number in range(2, 11)}
    await audit(centre)


@pytest.mark.parametrize("bad", [{"processors": -1}, {"wall_seconds": 10**9 + 1}, {"project": "p" * 201}])
async def test_a_job_past_a_limit_is_refused_to_its_sender(centre, bad):
    with pytest.raises(rowtide.PublishRefused, match="breaks CHECK"):
        await put(centre, "jobs", job(1) | bad)


async def test_a_site_that_would_not_fit_in_a_row_of_usage_is_refused(centre):
    with pytest.raises(rowtide.PublishRefused, match="breaks CHECK"):
        await put(centre, "machines", {"name": "m1", "site": "s" * 201})


async def test_the_largest_job_and_price_stop_nothing(centre):
    await put(centre, "rates", rate("gpu", "999999999999.999999"))
    largest = {"processors": 10**8, "wall_seconds": 10**9, "memory_bytes": 2**63 - 1}
    await put(centre, "jobs", job(1) | largest, job(2) | largest | {"gpus": 10**8})
    assert await costs(centre) == {"m1/1": Decimal("27777777777777.777778")}
    assert await reasons(centre) == ["job 2: it would cost over 1,000,000,000,000,000 credits"]


@pytest.mark.parametrize(
    "mended", [{"project": "chemistry"}, {"machine": "m2"}, {"qos": "high"}, {"starts_on": "2025-01-01"}]
)
async def test_an_allocation_that_is_mended_gives_up_the_jobs_that_it_no_longer_covers(centre, mended):
    await put(centre, "jobs", job(1))
    await put(centre, "allocations", allocation("p", 10))
    assert await balances(centre) == {"p": 9}
    await put(centre, "allocations", allocation("p", 10, **mended))
    assert await balances(centre) == {"p": 10, "project:physics": -1}
    await put(centre, "allocations", allocation("right", 5))
    assert await balances(centre) == {"p": 10, "right": 4}
    await audit(centre)


async def test_a_subproject_that_is_removed_leaves_its_jobs_with_the_parent_that_paid(centre):
    await put(centre, "projects", {"name": "lasers", "parent": "physics"})
    await put(centre, "allocations", allocation("p", 10))
    await put(centre, "jobs", job(1, project="lasers"))
    await centre.catch_up()
    await centre.db.execute("DELETE FROM accounting.projects")
    await put(centre, "rates", rate("cpu", 2))
    assert await balances(centre) == {"p": 8}


async def test_only_a_change_that_covers_an_unallocated_job_goes_through_the_charges(centre, monkeypatch):
    await put(centre, "jobs", job(1), job(2, project="art"))
    await centre.catch_up()
    await put(centre, "allocations", allocation("p", 10))
    await centre.catch_up()
    pages, review = [], Charges.review
    monkeypatch.setattr(Charges, "review", lambda *given: pages.append(given) or review(*given))
    await put(centre, "projects", {"name": "lasers"})
    await put(centre, "allocations", allocation("p", 20), allocation("a", 5, project="art", frozen=True))
    assert (await balances(centre), pages) == ({"p": 19, "a": 5, "project:art": -1}, [])
    await put(centre, "allocations", allocation("a", 5, project="art"))
    assert await balances(centre) == {"p": 19, "a": 4}


async def test_a_project_with_more_members_than_a_row_can_name_stops_nothing(centre):
    members = ({"project": "physics", "user_name": f"{number:0200}"} for number in range(5500))
    await put(centre, "members", *members, {"project": "physics", "user_name": "ana", "role": "pi"})
    await put(centre, "jobs", job(1))
    sql = "SELECT spent, list_contains(viewers, 'ana') FROM accounting.balances"
    assert await rows(centre, sql) == [(1, True)]


async def test_a_subproject_with_no_members_shows_its_balance_to_its_parents(centre):
    await put(centre, "projects", {"name": "lasers", "parent": "physics"})
    await put(centre, "members", {"project": "physics", "user_name": "ana"})
    await put(centre, "allocations", allocation("l", 10, project="lasers"))
    assert await balances(centre, "viewers") == {"l": ["ana"]}


async def test_a_waiting_job_that_is_corrected_in_a_pause_has_its_entry_renewed(centre):
    await put(centre, "rules", {"name": "r", "condition": "false"})
    await put(centre, "jobs", job(1, source_line=1))
    await centre.catch_up()
    await put(centre, "pauses", {"activity": "charging"})
    await put(centre, "jobs", job(1, source_line=2))
    await centre.catch_up()
    await centre.db.execute("DELETE FROM accounting.pauses")
    assert await rows(centre, "SELECT position FROM suspense(accounting.jobs)") == [(2,)]


async def test_a_past_allocation_expires_only_once_it_has_taken_over_its_jobs(centre, monkeypatch):
    monkeypatch.setattr("rowtide_agents.accounting.reviews._PAGE", 2)
    await put(centre, "jobs", *map(job, range(4)))
    await centre.settle()
    await put(centre, "allocations", allocation("past", 10, ends_on=STARTED.date()))
    assert await entries(centre, "allocation:past") == [
        ("grant", 10),
        *[("adjustment", -1)] * 4,
        ("expiry", -6),
    ]
    await audit(centre)


async def test_the_users_of_waiting_jobs_can_be_made_members_at_once(centre):
    await put(centre, "members", {"project": "physics", "user_name": "ana", "role": "pi"})
    await put(centre, "jobs", job(1), job(2, project="art", user_name="bo"))
    assert len(await reasons(centre)) == 1
    await centre.db.execute("""INSERT INTO accounting.members (project, user_name)
        SELECT project, user_name FROM accounting.jobs WHERE project IS NOT NULL AND user_name IS NOT NULL
        EXCEPT SELECT project, user_name FROM accounting.members""")
    roles = await rows(centre, "SELECT user_name, role FROM accounting.members ORDER BY 1")
    assert (await reasons(centre), roles) == ([], [("ana", "pi"), ("bo", "member")])
