"""Exports of sacct that show one run in different ways charge it once and in full, in any order."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

import rowtide
from rowtide_agents.accounting import collecting
from rowtide_agents.accounting.exporting import jobs_to_export
from rowtide_connectors.schedulers.exporting import usage_records
from tests.accounting.books import audit, put
from tests.accounting.logs.helpers import ingest, outcome, sacct, suspended, table
from tests.accounting.samples import job
from tests.cli.commands import Rowtide

HOUR = 3600
MIDNIGHT = datetime(2024, 3, 5, tzinfo=UTC)


def at(hours):
    return f"{MIDNIGHT + timedelta(seconds=round(hours * HOUR)):%Y-%m-%dT%H:%M:%S}"


def row(start, end, paused=0, **columns):
    """Of one processor. Its times are in hours."""
    times = {"Submit": at(-1), "Start": at(start), "End": at(end)}
    return times | {"Elapsed": str(round((end - start - paused) * HOUR)), "AllocCPUS": "1"} | columns


async def in_every_order(centre, write, *exports):
    """The jobs, hours and entries in suspense that the orders give. Each order has a machine."""
    orders = list(permutations(exports))
    await put(centre, "machines", *({"name": str(number)} for number in range(len(orders))))
    for turn in range(len(exports)):
        for number, order in enumerate(orders):
            await ingest(centre, write(order[turn], f"{number}/jobs.log"), machine=str(number))
        await centre.settle()
    totals = (
        "SELECT machine, sum(jobs), sum(processor_seconds), sum(charged) FROM accounting.usage GROUP BY 1"
    )
    found, entries = await table(centre, totals), await suspended(centre.db)
    assert len(found) == len(orders)
    assert all(abs(seconds / HOUR - credits) < 1e-5 for _, _, seconds, credits in found)
    return {
        (jobs, int(seconds) / HOUR, sum(each["id"].startswith(f"{machine}/") for each in entries))
        for machine, jobs, seconds, _ in found
    }


RUNNING, REQUEUED, NO_SUBMIT = {"State": "RUNNING"}, {"State": "REQUEUED"}, {"Submit": None}
TRUNCATED = {
    "beside the whole": [row(2, 30), row(2, 24), row(24, 30)],
    "windows that overlap": [row(2, 12), row(8, 18), row(14, 30)],
    "still running in the first windows": [row(2, 12, **RUNNING), row(12, 24, **RUNNING), row(24, 30)],
    "a window that ends at 23:59:59": [row(2, 24 - 1 / HOUR), row(24, 30)],
    "no Submit": [row(2, 11, **NO_SUBMIT), row(11, 24, **NO_SUBMIT), row(20, 30, **NO_SUBMIT)],
    "a window in which it was pending": [row(0, 0), row(2, 30)],
    "suspended in one window": [row(2, 24, paused=5), row(20, 35)],
    "windows that are weeks apart": [row(2, 24, **RUNNING), row(1000, 1006)],
}


@pytest.mark.parametrize("name", TRUNCATED)
async def test_a_truncated_run(centre, write, name):
    assert await in_every_order(centre, write, *map(sacct, TRUNCATED[name])) == {(1, 28, 0)}


async def test_a_truncated_run_is_kept_apart_from_its_rerun(centre, write):
    again = {"Submit": at(10)}
    whole = sacct(row(2, 10, **REQUEUED), row(10, 30, **again))
    windows = sacct(row(5, 10, **REQUEUED), row(10, 24, **again)), sacct(row(24, 30, **again))
    assert await in_every_order(centre, write, whole, *windows) == {(2, 28, 0)}


async def test_a_run_is_not_charged_or_exported_until_it_has_ended(centre, write):
    await ingest(centre, write(sacct(row(2, 24, **RUNNING))))
    assert (await outcome(centre), len(await jobs_to_export(centre))) == ((0, 0, 0), 0)


@pytest.mark.parametrize("columns", [{}, NO_SUBMIT])
async def test_a_suspended_job_with_no_start(centre, write, columns):
    whole = row(2, 30, paused=7.3, **columns)
    exports = sacct(whole), sacct(whole | {"Start": None}), sacct(row(2, 6, **columns))
    assert await in_every_order(centre, write, *exports) == {(1, 20.7, 0)}


async def test_parts_with_neither_start_nor_submit_are_not_added(centre, write):
    await ingest(centre, write(sacct(row(2, 6, Start=None, Submit=None), row(2, 30, paused=8))))
    assert await outcome(centre) == (1, 4 * HOUR, 1)


@pytest.mark.parametrize(
    ("unclear", "cause"),
    [(row(2, 30, paused=8, Start=None), "with no Start"), (row(4, 30, paused=8), "whether it was suspended")],
)
async def test_parts_that_cannot_be_added_wait_for_the_whole(centre, write, unclear, cause):
    await ingest(centre, write(sacct(row(2, 8, paused=1))))
    await ingest(centre, write(sacct(unclear)))
    assert await outcome(centre) == (1, 5 * HOUR, 1)
    [entry] = await suspended(centre.db)
    assert cause in entry["reason"]
    assert "without --truncate" in entry["reason"]
    await ingest(centre, write(sacct(row(2, 30, paused=8))))
    assert await outcome(centre) == (1, 20 * HOUR, 0)


def by_ids(ids, **columns):
    """Exports with JobID, with JobIDRaw, and with both."""
    rows = [row(2, 5, JobID=listed, JobIDRaw=raw, **columns) for listed, raw in ids.items()]
    return [sacct(rows[0] | lacking, *rows[1:]) for lacking in ({"JobIDRaw": None}, {"JobID": None}, {})]


@pytest.mark.parametrize("ids", [{"12_0": "13", "12_1": "12", "20": "20"}, {"12+0": "12", "12+1": "13"}])
async def test_an_export_with_both_ids_links_those_that_have_one(centre, write, ids):
    assert await in_every_order(centre, write, *by_ids(ids)) == {(len(ids), 3 * len(ids), 0)}


@pytest.mark.parametrize("columns", [{}, NO_SUBMIT, {"User": None}])
async def test_ids_that_nothing_links_wait(centre, write, columns):
    exports = by_ids({"12_0": "13", "12_1": "12"}, **columns)[:2]
    assert await in_every_order(centre, write, *exports) == {(2, 6, 2)}
    assert all("--format JobID,JobIDRaw" in each["reason"] for each in await suspended(centre.db))


async def test_raw_ids_of_other_jobs_do_not_wait(centre, write):
    others = {"User": "bo"}, {"Submit": at(0.1)}, row(7, 10)
    raw = sacct(*(row(2, 5, JobID=None, JobIDRaw=str(20 + n)) | each for n, each in enumerate(others)))
    assert await in_every_order(centre, write, sacct(row(2, 5, JobID="12_0")), raw) == {(4, 12, 0)}


def test_the_command_says_that_jobs_wait(tmp_path, write):
    command, (listed, raw, _) = Rowtide(str(tmp_path / "books")), by_ids({"12_0": "13"})
    assert "wait" not in command("accounting", "ingest", "--machine", "m", write(listed)).stderr
    assert "1 job waits in suspense" in command("accounting", "ingest", "--machine", "m", write(raw)).stderr


async def test_ingests_that_see_nothing_of_each_other(centre, write, monkeypatch):
    """Both runs start on the hour."""
    exports = [row(2, 3, **REQUEUED), row(5, 7, Submit=at(3)), row(6, 7, Submit=at(3)), row(2, 3, **REQUEUED)]
    barrier, look_up = asyncio.Barrier(len(exports)), collecting.stored_jobs

    async def together(*arguments):
        found = await look_up(*arguments)
        await barrier.wait()
        return found

    monkeypatch.setattr(collecting, "stored_jobs", together)
    await asyncio.gather(*(ingest(centre, write(sacct(each), str(n))) for n, each in enumerate(exports)))
    assert await outcome(centre) == (2, 3 * HOUR, 0)


async def test_a_part_that_contradicts_its_run_waits_until_the_other_is_deleted(centre, write):
    await ingest(centre, write(sacct(row(2, 8), row(2, 30, Account="art"))))
    assert await outcome(centre) == (1, 6 * HOUR, 1)
    assert "project art, not physics" in (await suspended(centre.db))[0]["reason"]
    await centre.db.execute("DELETE FROM accounting.jobs WHERE project = 'physics'")
    assert await outcome(centre) == (1, 28 * HOUR, 0)


async def test_a_run_of_several_rows_is_exported_corrected_refunded_and_deleted(centre, write):
    await ingest(centre, path := write(sacct(row(2, 24, **RUNNING), row(24, 30))))
    [whole] = exported = await jobs_to_export(centre)
    assert (whole["started_at"].hour, whole["wall_seconds"], whole["state"]) == (2, 28 * HOUR, "completed")
    first, last = await centre.db.latest("FROM accounting.jobs ORDER BY ended_at")
    await centre.db.publish("accounting.jobs", [last | {"project": "art"}])
    assert (await centre.refund(last["run_id"], 2)).granted
    await ingest(centre, path, write("".join(usage_records(exported)), "usage.xml"))
    usage = "SELECT project, jobs, charged FROM accounting.usage"
    assert (await table(centre, usage), await suspended(centre.db)) == ([("art", 1, 26)], [])

    for gone, left in ((whole, [("art", 1, 26)]), (first, [("art", 1, 4)]), (last, [])):
        await centre.db.execute("DELETE FROM accounting.jobs WHERE run_id = ?", [gone["run_id"]])
        assert await table(centre, usage) == left
    assert await table(centre, "FROM accounting.run_parts") == []
    assert await table(
        centre, "SELECT sum(amount), sum(amount) FILTER (account = 'machine:m') FROM accounting.ledger"
    ) == [(0, 0)]


@pytest.mark.parametrize(("refunds", "left"), [((1, 2), 25), ((0, 2), 26), ((1, None), 0)])
async def test_runs_that_turn_out_to_be_one_keep_their_refunds(centre, write, refunds, left):
    await ingest(centre, write(sacct(row(2, 6, **NO_SUBMIT), row(24, 30))))
    for part, amount in zip(
        await centre.db.latest("FROM accounting.jobs ORDER BY ended_at"), refunds, strict=True
    ):
        assert amount == 0 or (await centre.refund(part["run_id"], amount)).granted
    await ingest(centre, write(sacct(row(2, 30))))
    assert await table(centre, "SELECT jobs, charged FROM accounting.usage") == [(1, left)]
    await audit(centre)


async def test_a_run_keeps_its_refund_while_it_is_not_charged_and_until_it_is_deleted(centre, write):
    usage = "SELECT jobs, charged FROM accounting.usage"
    await ingest(centre, path := write(sacct(row(2, 24, **RUNNING), row(24, 30))))
    [last] = await centre.db.latest("FROM accounting.jobs WHERE state = 'completed'")
    assert (await centre.refund(last["run_id"], 2)).granted
    for deleted, left in (("state = 'completed'", 26), ("true", 28)):
        await centre.db.execute(f"DELETE FROM accounting.jobs WHERE {deleted}")
        assert await table(centre, usage) == []
        await ingest(centre, path)
        assert await table(centre, usage) == [(1, left)]


async def test_a_row_that_is_given_the_ids_of_a_run_is_no_longer_charged_apart(centre, write):
    await ingest(centre, write(sacct(row(2, 5))))
    [read] = await centre.db.latest("FROM accounting.jobs")
    for ids, jobs in (({"listed_id": None, "raw_id": None}, 2), ({}, 1)):
        await centre.db.publish("accounting.jobs", [read | {"run_id": "by hand"} | ids])
        assert await outcome(centre) == (jobs, jobs * 3 * HOUR, 0)


async def test_a_slip_in_a_machines_name_does_not_charge_its_jobs_again(centre, write):
    await ingest(centre, path := write(sacct(row(2, 5))), machine="alpha")
    await centre.settle()
    await ingest(centre, write(sacct(row(2, 5, Account="art")), "other.log"), machine="beta")
    with pytest.raises(rowtide.InputError, match=r"charged on the machine alpha.*machine add alpah"):
        await ingest(centre, path, machine="alpah")
    assert await outcome(centre) == (2, 6 * HOUR, 0)
    await put(centre, "machines", {"name": "alpah"})
    assert await ingest(centre, path, machine="alpah") == (1, 0, 1, 0)


async def test_a_repeat_fills_in_its_row_and_leaves_a_correction(centre, write):
    await ingest(centre, write(sacct(row(2, 5, Start=None))))
    await centre.db.execute("INSERT INTO accounting.jobs SELECT * REPLACE (2 AS gpus) FROM accounting.jobs")
    assert await ingest(centre, write(sacct(row(2, 5)))) == (0, 1, 1, 0)
    assert await table(centre, "SELECT hour(started_at), gpus FROM accounting.jobs") == [(2, 2)]


async def test_rows_that_are_published_by_hand_are_never_joined(centre):
    await centre.db.publish("accounting.jobs", [job(number, job_id="disk") for number in range(3)])
    assert await outcome(centre) == (3, 3 * HOUR, 0)


@pytest.mark.parametrize("seed", range(2))
async def test_random_windows_of_random_jobs(centre, write, seed):
    chance, runs = random.Random(seed), []
    for number in range(60):
        submitted = chance.randrange(48 * HOUR)
        for state in [*["REQUEUED"] * chance.randrange(3), "COMPLETED"]:
            start = submitted + chance.randrange(HOUR)
            runs.append(
                (number, submitted, start, submitted := start + chance.randrange(1, 20 * HOUR), state)
            )

    def export(first, last):
        return sacct(
            row(0, 0, JobID="1.batch"),
            *(
                row(max(start / HOUR, first), min(end / HOUR, last), JobID=f"9_{number}")
                | {
                    "Submit": at(submitted / HOUR),
                    "State": "RUNNING" if seed and end > last * HOUR else state,
                }
                for number, submitted, start, end, state in runs
                if start < last * HOUR and end > first * HOUR
            ),
        )

    windows = [(hour, hour + chance.choice([12, 12, 20, 40])) for hour in range(0, 120, 12)]
    for window in chance.sample(windows, len(windows)):
        await ingest(centre, write(export(*window)))
        await centre.settle()
    assert await outcome(centre) == (len(runs), sum(end - start for _, _, start, end, _ in runs), 0)
