import asyncio
import random
import threading
import time
from contextlib import asynccontextmanager

import pytest

import rowtide
from rowtide.archives import layout, reading
from rowtide.archives.folder import Folder
from rowtide.archives.manifest import Segment
from rowtide.concurrency.tasks import cancel_all
from rowtide.engine import Engine
from rowtide.settings import Settings
from rowtide_agents.archives.agent import ArchiveAgent
from rowtide_agents.archives.merging import next_merge
from rowtide_agents.runner import Task
from rowtide_agents.worker import Worker
from tests.archives.helpers import EVENTS, archiving, events, expire, files_in, numbers, plain
from tests.engine.helpers import at, table_of, work
from tests.forking import Forked
from tests.support import eventually

ONE_PARTITION = EVENTS.replace("= 2", "= 1")
QUICK = ", flush_every = '1 millisecond'"
KILLED_AT = """
import os, sys
from rowtide.archives.folder import Folder
from rowtide_agents.archives.agent import ArchiveExport
from rowtide_app.cli import main

def then_die(*arguments, write=Folder.write):
    write(*arguments)
    os.kill(os.getpid(), 9)

committed = ArchiveExport.committed
if sys.argv.pop() == "written":
    Folder.write = then_die
else:
    ArchiveExport.committed = lambda export: export._replaced and os.kill(os.getpid(), 9) or committed(export)
main()
"""


@asynccontextmanager
async def owning(engine):
    await engine.catalog.refresh()
    task = asyncio.create_task(
        Task(engine, ArchiveAgent(engine, engine.catalog.archives.get("cold")), 0).run()
    )
    try:
        yield task
    finally:
        await cancel_all([task])


async def publish_singly(db, wanted):
    async def caught_up():
        return not next(iter(await db.execute("SHOW ARCHIVES")))["lag"]

    for n in wanted:
        await db.publish("events", events([n]))
        await eventually(caught_up)


async def test_a_worker_killed_before_a_commit_or_after_a_merge_repeats_nothing(db, engine, url, folder):
    await db.execute(f"{ONE_PARTITION}; {archiving(folder, QUICK)}")
    async with owning(engine):
        await publish_singly(db, range(7))
    await db.publish("events", events([7]))
    for moment in ("written", "merged"):
        before = files_in(folder)
        worker = Forked(KILLED_AT, "--url", url, "worker", "--until-idle", moment)
        assert await asyncio.to_thread(worker.wait) == -9
        assert files_in(folder) != before
        assert await numbers(db) == list(range(8))
    async with owning(engine):
        await eventually(lambda: len(files_in(folder)) == 1)
    await expire(db, engine)
    assert await numbers(db) == [n for (n,) in plain(folder, "SELECT n FROM files")] == list(range(8))


@pytest.mark.direct
async def test_a_paused_owner_can_neither_commit_nor_delete(address, folder, tmp_path, monkeypatch):
    paused, resumed, write = threading.Event(), threading.Event(), Folder.write

    def pausing(*arguments):
        if not paused.is_set():
            paused.set()
            resumed.wait(60)
        write(*arguments)

    old, new = [await Engine.open(Settings.load(url=address.url, cache_dir=tmp_path / name)) for name in "ab"]
    try:
        async with rowtide.aio.connect(address.url) as db:
            await db.execute(f"{ONE_PARTITION}; {archiving(folder, QUICK)}")
            monkeypatch.setattr(Folder, "write", pausing)
            await db.publish("events", events([0]))
            async with owning(old) as stale:
                await eventually(paused.is_set)
                async with owning(new):
                    await publish_singly(db, [1])
                resumed.set()
                with pytest.raises(rowtide.Fenced):
                    await stale
            assert plain(folder, "SELECT n FROM files ORDER BY n") == [(0,), (0,), (1,)]
            assert await numbers(db) == [0, 1]
            async with owning(new):
                await publish_singly(db, [2])
            assert plain(folder, "SELECT n FROM files ORDER BY n") == [(0,), (1,), (2,)]
    finally:
        resumed.set()
        for engine in (old, new):
            await engine.close()


async def test_a_worker_that_stops_after_a_merge_first_deletes_the_replaced_files(
    db, engine, folder, monkeypatch
):
    delete = Folder.delete
    await db.execute(f"{ONE_PARTITION}; {archiving(folder, QUICK)}")
    async with owning(engine):
        await publish_singly(db, range(7))
    monkeypatch.setattr(Folder, "delete", lambda *arguments: time.sleep(0.5) or delete(*arguments))
    await db.publish("events", events([7]))
    await Worker(engine).run_until_idle()
    assert len(files_in(folder)) == 1


async def test_a_running_query_outlives_a_merge_and_a_trim(db, engine, folder, monkeypatch):
    paused, resumed, read = threading.Event(), threading.Event(), layout.read_files

    def pausing(folder, files, *rest):
        if files[0].first_time == at(3).timestamp() * 10**6 and not paused.is_set():
            paused.set()
            resumed.wait(60)
        return read(folder, files, *rest)

    await db.execute(f"{ONE_PARTITION}; {archiving(folder, QUICK)}")
    async with owning(engine):
        await publish_singly(db, range(7))
    await db.publish("events", events([7]))
    monkeypatch.setattr(layout, "read_files", pausing)
    monkeypatch.setattr(reading, "_PIECE_BYTES", 1)
    query = asyncio.create_task(numbers(db))
    try:
        await eventually(paused.is_set)
        await db.publish("events", events([8]))
        await expire(db, engine)
        await eventually(lambda: len(files_in(folder)) == 1)
    finally:
        resumed.set()
    assert await query == list(range(8))


async def test_a_failing_archive_says_why_and_holds_the_log_back(db, engine, folder):
    async def error():
        [shown] = await db.execute("SHOW ARCHIVES")
        return shown["state"] == "failed" and shown["error"]

    await db.execute(f"{ONE_PARTITION}; {archiving(folder)}")
    await db.execute("ALTER TABLE events SET (history_retention = '1 millisecond')")
    await db.publish("events", events(range(3)))
    unmounted = folder.rename(folder.with_name("unmounted"))
    running = asyncio.create_task((worker := Worker(engine)).run())
    try:
        assert "must see the same folder" in await eventually(error)
        await worker.keep_house()
    finally:
        await cancel_all([running])
    [partition] = (await table_of(engine, "events")).tuples.partitions
    assert await engine.log.ends([partition]) == {partition: worker.metrics.held["archive(cold)"]}
    assert await engine.log.starts([partition]) == {partition: 0}
    assert not folder.exists()
    unmounted.rename(folder)
    await work(engine)
    assert await numbers(db) == [0, 1, 2]


def test_merging_keeps_few_segments_and_writes_a_tuple_a_few_times():
    chance, segments, given, written = random.Random(0), [], 0, 0
    for start in range(5000):
        segments.append(Segment(start, start + 1, 0, chance.randrange(20_000), ()))
        given += segments[-1].memory
        while run := next_merge(segments, ()):
            merged = Segment(run[0].start, run[-1].end, 0, sum(each.memory for each in run), ())
            segments = sorted([*(each for each in segments if each not in run), merged])
            written += merged.memory
        assert len(segments) < 25
    assert written < 10 * given
