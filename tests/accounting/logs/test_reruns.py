"""A run is charged once however it was exported, and each true rerun is charged too."""

import gzip
import re
from datetime import datetime, timedelta

import pytest

from rowtide_agents.accounting import oversight
from tests.accounting.logs.helpers import (
    charged,
    ingest,
    listing,
    outcome,
    sacct,
    shared,
    step,
    suspended,
)

HOUR = 3600


def moved(text, **by):
    def move(found):
        return (datetime.fromisoformat(found[0]) + timedelta(**by)).isoformat()

    return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", move, text)


def run(hour, state="REQUEUED", **columns):
    start, end = (f"2024-03-05T{each:02}:00:00" for each in (hour, hour + 1))
    return {"State": state, "Submit": start, "Start": start, "End": end} | columns


REQUEUED = sacct(run(1), run(2), run(3, "COMPLETED"))


@pytest.mark.parametrize("lacking", ["Submit", "Start", "State", "Elapsed"])
async def test_an_export_with_other_columns_is_a_repeat(centre, write, lacking):
    texts = [REQUEUED, sacct(run(1) | {lacking: None}, run(2), run(3, "COMPLETED"))]
    for machine, (first, second) in {"a": texts, "b": texts[::-1]}.items():
        assert await ingest(centre, write(first), machine=machine) == (3, 0, 1, 0)
        assert await ingest(centre, write(second), machine=machine) == (0, 3, 1, 0)
    assert await charged(centre) == (6, 48 * HOUR)


@pytest.mark.parametrize(("hours", "zone"), [(5.75, "Asia/Kathmandu"), (-8, "America/Los_Angeles")])
async def test_an_export_in_another_zone_conflicts_until_the_zone_is_given(centre, write, hours, zone):
    await ingest(centre, write(REQUEUED))
    other = write(moved(REQUEUED, hours=hours))
    await ingest(centre, other)
    assert await outcome(centre) == (3, 24 * HOUR, 3)
    assert all("with --timezone and --replace" in each["reason"] for each in await suspended(centre.db))
    assert [each["jobs"] for each in await oversight.waiting(centre)] == [3]
    await ingest(centre, other, timezone=zone, replace=True)
    assert await outcome(centre) == (3, 24 * HOUR, 0)


@pytest.mark.parametrize(("hours", "zone"), [(1, "Europe/Paris"), (9, "Asia/Tokyo")])
async def test_the_zone_of_a_job_s_reruns_can_be_put_right(centre, write, hours, zone):
    await ingest(centre, path := write(moved(REQUEUED, hours=hours)))
    assert await ingest(centre, path, timezone=zone, replace=True) == (3, 0, 1, 0)
    assert await outcome(centre) == (3, 24 * HOUR, 0)
    await ingest(centre, write(REQUEUED))
    assert await charged(centre) == (3, 24 * HOUR)


async def test_one_file_may_have_exports_in_two_zones(centre, write):
    await ingest(centre, write(REQUEUED + moved(REQUEUED, hours=9)))
    assert await outcome(centre) == (3, 24 * HOUR, 3)


@pytest.mark.parametrize(
    ("utc", "paris"),
    [
        (("00:10", "02:10", "03:10"), ("01:10", "04:10", "05:10")),
        (("00:10", "00:20", "01:20"), ("01:10", "01:20", "03:20")),
    ],
)
async def test_the_clocks_may_have_changed_in_one_of_the_zones(centre, write, utc, paris):
    for times in (utc, paris):
        row = {
            name: f"2024-03-31T{at}:00" for name, at in zip(("Submit", "Start", "End"), times, strict=True)
        }
        await ingest(centre, write(sacct(row)))
    assert (await charged(centre), len(await suspended(centre.db))) == ((1, 8 * HOUR), 1)


@pytest.mark.parametrize("is_charged_first", [False, True])
async def test_a_corrected_run_is_known_in_another_zone(centre, write, is_charged_first):
    await ingest(centre, write(sacct({})))
    if is_charged_first:
        await centre.settle()
    [job] = await centre.db.latest("FROM accounting.jobs")
    await centre.db.publish("accounting.jobs", [job | {"user_name": "bo", "wall_seconds": 1}])
    await ingest(centre, write(moved(sacct({}), hours=2)))
    assert await outcome(centre) == (1, 8, 1)


async def test_reruns_and_wrapped_ids_are_charged_though_each_comes_alone(centre, write):
    first = sacct(run(1))
    texts = [first, sacct(run(2, "COMPLETED")), sacct(run(3, User="bo"))]
    texts += [moved(first, seconds=HOUR + 1), *(moved(first, days=days) for days in range(1, 9))]
    for wanted in ((1, 0, 1, 0), (0, 1, 1, 0)):
        for text in texts:
            assert await ingest(centre, write(text)) == wanted
    assert await charged(centre) == (12, 96 * HOUR)


async def test_a_rerun_that_looks_like_another_zone_is_charged_from_an_export_with_both(centre, write):
    await ingest(centre, write(sacct(run(2))))
    await ingest(centre, write(sacct(run(1))))
    assert await outcome(centre) == (1, 8 * HOUR, 1)
    assert await ingest(centre, write(REQUEUED)) == (1, 2, 1, 0)
    assert await outcome(centre) == (3, 24 * HOUR, 0)


async def test_deleting_one_run_does_not_hide_the_others(centre, write):
    await ingest(centre, write(REQUEUED))
    await centre.db.execute("DELETE FROM accounting.jobs WHERE hour(started_at) = 1")
    assert await ingest(centre, write(sacct(run(3, "COMPLETED")))) == (0, 1, 1, 0)
    assert await ingest(centre, write(REQUEUED)) == (1, 2, 1, 0)
    assert await outcome(centre) == (3, 24 * HOUR, 0)


async def test_a_real_export_is_not_charged_again_in_another_zone(centre, write):
    lines = gzip.decompress(shared("sacct/xdmod-pozidriv.log.gz").read_bytes()).decode().splitlines(True)
    text = "".join(lines[:1000])
    assert await ingest(centre, write(text)) == (1000, 0, 0, 0)
    before = await charged(centre)
    await ingest(centre, write(moved(text, hours=5)))
    assert await outcome(centre) == (*before, 1000)


async def test_a_loadleveler_step_is_one_run_in_both_listings_and_any_zone(centre, write):
    queued = listing(step()).replace("Start Time", "Dispatch Time")
    summary = queued.replace("Dispatch Time", "Start Time: Tue Jul 24 10:00:02 CDT 2007\nDispatch Time")
    in_utc = re.sub(r"(\d\d)(:\d\d:\d\d) CDT", lambda found: f"{int(found[1]) + 5}{found[2]} UTC", queued)
    for text in (queued, summary, in_utc):
        await ingest(centre, write(text))
    assert await outcome(centre) == (1, 16 * HOUR, 2)
