"""Ingests and workers are killed in mid-flow, and every file is read at least twice."""

import random
import subprocess

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from tests.accounting.books import audit, put, rows
from tests.accounting.samples import allocation
from tests.forking import COMMAND, Forked
from tests.support import eventually

FILES, JOBS_A_FILE = 5, 3000
IN_SMALL_STEPS = (
    "import rowtide_agents.pace as pace; pace._FIRST_RECORDS, pace._FACTOR = 300, 1;"
    "import rowtide.heartbeats as beats; beats._SILENCE_SECONDS = 7;" + COMMAND
)


def write_log(path, numbers):
    """Each job has one processor for `number` seconds."""
    lines = (f"{number} {number} 0 {number} 1 -1 -1 1 -1 -1 1 7 3 -1 1 1 -1 -1\n" for number in numbers)
    path.write_text("; UnixStartTime: 1700000000\n" + "".join(lines))
    return path


async def test_each_job_is_charged_once_and_the_ledger_sums_to_zero(url, tmp_path):
    chance, count = random.Random(1), (FILES + 1) * JOBS_A_FILE // 2
    starts = range(1, count - JOBS_A_FILE + 2, JOBS_A_FILE // 2)
    files = [write_log(tmp_path / f"{start}.swf", range(start, start + JOBS_A_FILE)) for start in starts]

    def start(*arguments):
        return Forked(IN_SMALL_STEPS, "--url", url, *arguments, stderr=subprocess.DEVNULL)

    async with rowtide.aio.connect(url) as db:
        await (centre := Centre(db)).install()
        await put(centre, "allocations", allocation("all", 10**6, project="3"))
        entries, cut_short = await db.continuous("SELECT entry FROM accounting.ledger"), 0
        for number, file in enumerate(files):
            with start("accounting", "ingest", "--machine", "m", file) as ingest, start("worker") as worker:
                goal = number * JOBS_A_FILE // 2 + chance.randint(2, 500)
                async for change in entries:
                    if change.row["entry"] >= goal:
                        break
                for process in (worker, ingest):
                    cut_short += process.poll() is None
                    process.kill()
        assert cut_short > FILES

        with start("worker") as worker:
            with start("accounting", "ingest", "--machine", "m", *files, *files) as ingest:
                assert await eventually(lambda: ingest.poll() is not None and [ingest.poll()], 90) == [0]

            async def has_caught_up():
                return not (await db.latest("SELECT count(*) FROM accounting.balances")).warnings

            await eventually(has_caught_up, 90)
            charges = """SELECT kind, count(*), count(DISTINCT run_id) FROM accounting.ledger
                WHERE account = 'machine:m' GROUP BY kind"""
            assert await rows(centre, charges) == [("charge", count, count)]
            totals = "SELECT sum(jobs), sum(processor_seconds) FROM accounting.usage"
            assert await rows(centre, totals) == [(count, count * (count + 1) // 2)]
            await audit(centre)
            worker.kill()
