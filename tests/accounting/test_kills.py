"""Ingests and workers are killed in mid-flow, and every file is read at least twice."""

import random
import subprocess

import rowtide.aio
from rowtide_agents.accounting.centre import Centre
from tests.accounting.books import audit, put, rows
from tests.accounting.samples import allocation
from tests.forking import COMMAND, Forked
from tests.support import eventually

FILES, JOBS_A_FILE, KILLS = 15, 1000, 3
IN_SMALL_STEPS = (
    "import rowtide_connectors.schedulers.readings as readings; readings._CHUNK_PIECES = 1;"
    "import rowtide_agents.pace as pace; pace._FIRST_RECORDS, pace._FACTOR = 100, 1;"
    "import rowtide.log.embedded.membership as embedded; embedded.LEASE_SECONDS = 2;"
    "import rowtide.log.kafka.membership as kafka; kafka._SESSION_MS = 6000;"
    "import rowtide.coordination.heartbeats as beats; beats._SILENCE_SECONDS = 7;" + COMMAND
)


def write_log(path, numbers):
    """Each job has one processor for `number` seconds."""
    lines = (f"{number} {number} 0 {number} 1 -1 -1 1 -1 -1 1 7 3 -1 1 1 -1 -1\n" for number in numbers)
    path.write_text("; UnixStartTime: 1700000000\n" + "".join(lines))
    return path


async def reach(subscription, goal):
    async for change in subscription:
        if change.row["n"] >= goal:
            return


async def test_each_job_is_charged_once_and_the_ledger_sums_to_zero(url, tmp_path):
    chance, count = random.Random(1), (FILES + 1) * JOBS_A_FILE // 2
    starts = range(1, count - JOBS_A_FILE + 2, JOBS_A_FILE // 2)
    files = [write_log(tmp_path / f"{start}.swf", range(start, start + JOBS_A_FILE)) for start in starts]

    def start(*arguments):
        return Forked(
            IN_SMALL_STEPS, "--url", url, *arguments, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    async with rowtide.aio.connect(url) as db:
        await (centre := Centre(db)).install()
        await put(centre, "allocations", allocation("all", 10**6, project="3"))
        await put(centre, "machines", {"name": "m"})
        read = await db.continuous("SELECT wall_seconds AS n FROM accounting.jobs")
        charged = await db.continuous("SELECT entry AS n FROM accounting.ledger")
        counts = (
            "SELECT (SELECT count(*) FROM accounting.jobs), (SELECT count(*) // 2 FROM accounting.ledger)"
        )
        workers_cut = entries = 0
        for turn in range(KILLS):
            # Standard input stays open, so it cannot finish however slow this process is.
            with start("accounting", "ingest", "--machine", "m", *files[: 4 * turn + 4], "-") as ingest:
                await reach(read, starts[4 * turn] + JOBS_A_FILE - 1)
                ingest.kill()
            with start("worker") as worker:
                await reach(charged, entries + chance.randint(2, 100))
                worker.kill()
            jobs, entries = next(iter(await db.history(counts))).values()
            workers_cut += entries < jobs
        assert workers_cut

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
