import asyncio
from contextlib import AsyncExitStack

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from tests.accounting.books import audit, balances, costs, entries, put, rows
from tests.accounting.samples import allocation, job
from tests.serving import Served
from tests.support import eventually


def hold(centre, hours, **more):
    asked = {"machine": "m1", "user_name": "ana", "project": "physics", "processors": 1} | more
    return centre.hold(wall_seconds=3600 * hours, **asked)


async def test_a_hundred_holds_at_once_never_exceed_the_balance(url):
    async with AsyncExitStack() as stack:
        centres = [Centre(await stack.enter_async_context(rowtide.aio.connect(url))) for _ in range(4)]
        await asyncio.gather(*(each.install() for each in centres))
        await put(centres[0], "allocations", allocation("p", 100, overdraft=12))
        decisions = await asyncio.gather(*(hold(centres[number % 4], 3) for number in range(100)))
        assert sorted(each.available for each in decisions if each.granted) == list(range(1, 112, 3))
        assert {each.reason for each in decisions} == {None, "it may cost 3, and p has 1 available"}
        assert await balances(centres[0], "held") == {"p": 111}
        await audit(centres[0])


async def test_a_hold_is_freed_by_its_own_job_by_a_release_or_by_time(centre):
    await put(centre, "allocations", allocation("p", 100))
    await hold(centre, 10, hold_id="1")
    await hold(centre, 5, hold_id="array", jobs=3)
    released = await hold(centre, 20)
    assert await balances(centre, "available") == {"p": 55}
    await put(centre, "jobs", job(1), job(2, hold_id="array"), job(3, hold_id="array", user_name="bo"))
    assert (await centre.release("m1", released.hold_id)).granted
    assert not (await centre.release("m2", "array")).granted
    assert await balances(centre, "held") == {"p": 10}
    assert (await hold(centre, 1, lasts_seconds=1)).granted

    async def has_lapsed():
        return await balances(centre, "available") == {"p": 87}

    await eventually(has_lapsed, every=0.2)
    await audit(centre)


async def test_a_request_that_is_sent_again_is_decided_once_and_a_hold_can_be_resized(centre):
    await put(centre, "allocations", allocation("p", 10))
    assert await hold(centre, 4, request_id="once") == await hold(centre, 4, request_id="once")
    assert [(await hold(centre, hours, hold_id="once")).granted for hours in (10, 11)] == [True, False]
    assert await balances(centre, "held") == {"p": 10}


async def test_what_admission_refuses(centre):
    assert await hold(centre, 7) == (True, None, None, None, 7, None)
    await put(centre, "users", {"name": "bo", "active": False})
    await put(centre, "projects", {"name": "old", "active": False}, {"name": "sub", "parent": "old"})
    await put(centre, "allocations", allocation("p", 10, frozen=True), allocation("o", 10, project="old"))
    refusals = [
        await hold(centre, 1),
        await hold(centre, 1, user_name="bo"),
        await hold(centre, 1, project="sub"),
        await centre.ask("hold", machine="m1"),
    ]
    assert [each.reason for each in refusals if not each.granted] == [
        "the allocation p is frozen",
        "the user bo is not active",
        "the project old is not active",
        "a hold needs user_name and processors and wall_seconds",
    ]


async def test_transfers_and_refunds(centre):
    await put(
        centre, "allocations", allocation("p", 10, overdraft=50), allocation("c", 0, project="chemistry")
    )
    await put(centre, "jobs", job(1, processors=4))
    assert (await centre.refund("m1/1", 1)).granted
    await hold(centre, 2)
    assert (await centre.transfer("p", "c", 6)).reason == "p has only 5 that is neither spent nor held"
    assert (await centre.transfer("p", "c", 5, "for the spring")).granted
    assert (await centre.transfer("p", "nobody", 1)).reason == "there is no allocation nobody"
    assert (await centre.refund("m1/1", 4)).reason == "the run m1/1 has 3 left to refund"
    assert [(await centre.refund("m1/1")).granted for _ in range(2)] == [True, False]
    await put(centre, "jobs", job(1, processors=8))
    assert await costs(centre) == {"m1/1": 0}
    kinds = [("grant", 10), ("charge", -4), ("refund", 1), ("transfer", -5), ("refund", 3)]
    assert await entries(centre, "allocation:p") == kinds
    assert await rows(centre, "SELECT processor_seconds FROM accounting.usage") == [(8 * 3600,)]
    await audit(centre)


async def test_grants_by_several_accounts_at_once_all_count_and_outlast_other_changes(tmp_path):
    with Served(tmp_path / "log", worker=True) as server:
        async with AsyncExitStack() as stack:
            tokens = [server.token, server.token_for("ana"), server.token_for("bo")]
            opening = (rowtide.aio.connect(server.url, token=token) for token in tokens)
            centres = admin, *_ = [Centre(await stack.enter_async_context(each)) for each in opening]
            await admin.install()
            await admin.db.execute("GRANT INSERT ON accounting.requests TO public WHERE kind = 'grant'")
            await put(admin, "allocations", allocation("p", 10))
            changing = put(admin, "allocations", allocation("p", 100))
            await asyncio.gather(changing, *(each.grant("p", 2) for each in centres * 4))
            assert await balances(admin, "granted") == {"p": 124}
            await hold(admin, 110)
            assert (await admin.withdraw("p", 15)).reason == "p has only 14 that is neither spent nor held"
            assert (await admin.withdraw("p", 14)).granted
            assert (await admin.grant("q", 1)).reason == "there is no allocation q"
            assert await balances(admin) == {"p": 110}
            await audit(admin)


async def test_a_passing_low_rate_neither_enlarges_a_refund_nor_undoes_one(centre):
    await put(centre, "jobs", job(1, processors=10), job(2, processors=10))
    await centre.refund("m1/1", 4)
    await centre.refund("m1/2")
    for price, owed in (("0.1", 0), (0, 0), (1, 6)):
        await put(centre, "rates", {"resource": "cpu", "since": "2000-01-01", "price": price})
        assert await costs(centre) == {"m1/1": owed, "m1/2": 0}
    await audit(centre)


async def test_a_transfer_cannot_move_what_earlier_jobs_have_spent(centre, monkeypatch):
    monkeypatch.setattr("rowtide_agents.accounting.reviews._PAGE", 2)
    await put(centre, "jobs", *map(job, range(10)))
    await centre.catch_up()
    await put(centre, "allocations", allocation("p", 10), allocation("c", 0, project="chemistry"))
    assert not (await centre.transfer("p", "c", 1)).granted
