"""A history aggregate over an unmerged archive and the live tail."""

import asyncio
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

import rowtide
from benchmarks import workload
from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.settings import Settings
from rowtide_agents.archives.agent import ArchiveAgent
from rowtide_agents.runner import Task

BY_TEXT = "SELECT site, count(*) AS n, sum(cpus) AS cpus FROM events GROUP BY 1 ORDER BY 1"
_REPEATS = 7


def load(url: str, folder: Path, count: int) -> int:
    """Archive each batch as it is published, but leave the last in the log. Returns the number of files."""
    return asyncio.run(_load(url, folder, count))


async def _load(url: str, folder: Path, count: int) -> int:
    engine = await Engine.open(Settings.load(url=url))
    async with rowtide.aio.connect(url) as db:
        await db.execute(f"DROP TABLE IF EXISTS events CASCADE; {workload.TABLE}")
        await db.execute(
            "CREATE ARCHIVE cold WITH (url = ?, merge = false) AS SELECT * FROM events", [str(folder)]
        )
        await engine.catalog.refresh()
        agent = ArchiveAgent(engine, engine.catalog.archives.get("cold"), hurried=True)
        tasks = [
            asyncio.create_task(Task(engine, agent, n).run()) for n in range(agent.changelog.partition_count)
        ]
        for number, batch in enumerate(workload.batches(count), 1):
            is_tail = number * workload.BATCH_ROWS >= count
            if is_tail:
                await cancel_all(tasks)
            await db.publish("events", batch)
            while not is_tail and await _shown(db, "tuples") < number * workload.BATCH_ROWS:
                done, _ = await asyncio.wait(tasks, timeout=0.03)
                for task in done:
                    task.result()
        files = await _shown(db, "files")
    await engine.close()
    return files


async def _shown(db: rowtide.aio.Connection, column: str) -> int:
    [shown] = await db.execute("SHOW ARCHIVES")
    return int(shown[column])


def ours(url: str, sql: str, count: int) -> float:
    with rowtide.connect(url) as db:
        return _median_seconds(lambda: list(db.history(sql)), count)


def peer(path: Path, sql: str, count: int) -> float:
    database = duckdb.connect()
    database.read_parquet(str(path)).create_view("events")
    return _median_seconds(lambda: database.sql(sql).to_arrow_table().to_pylist(), count)


def drop(url: str) -> None:
    with rowtide.connect(url) as db:
        db.execute("DROP ARCHIVE cold PURGE; DROP TABLE events")


def _median_seconds(ask: Callable[[], list[dict[str, int]]], count: int) -> float:
    seconds = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        rows = ask()
        seconds.append(time.perf_counter() - started)
        workload.check_aggregate(count, rows)
    return statistics.median(seconds)
