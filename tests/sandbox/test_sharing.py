"""A server's memory and processes are shared out."""

import asyncio

import pytest

from rowtide import capacity
from rowtide.concurrency.tasks import cancel_all
from rowtide.queries.turns import Turns
from rowtide.settings import Limits

GIB = 1024**3


@pytest.mark.parametrize(
    ("machine", "groups", "files", "share"),
    [
        (12, None, {}, 1),
        (1, None, {}, 0.25),
        (512, "0::/", {"memory.max": "max"}, 4),
        (512, "0::/", {"memory.max": 6 * GIB}, 0.5),
        (512, "0::/a/b:c", {"a/memory.max": 6 * GIB, "a/b:c/memory.max": 24 * GIB}, 0.5),
        (512, "2:cpu:/\n1:memory:/docker/1", {"memory/memory.limit_in_bytes": 24 * GIB}, 2),
        (12, "1:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 1),
    ],
)
def test_the_default_memory_fits_the_machine(tmp_path, monkeypatch, machine, groups, files, share):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(capacity, "QUERY_PROCESSES", 4)
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": machine, "SC_PAGE_SIZE": GIB}.get)
    monkeypatch.setattr("rowtide.settings.query_memory", lambda: capacity.query_memory(tmp_path))
    assert Limits.load().max_query_memory == share * GIB


async def test_whoever_has_the_fewest_running_goes_next():
    turns, running, tasks = Turns(4), set(), {}

    async def query(name):
        async with turns.turn(name[0]):
            running.add(name)
            await asyncio.Event().wait()

    async def after(*, starting="", ending=""):
        tasks.update({name: asyncio.create_task(query(name)) for name in starting.split()})
        await cancel_all([tasks[name] for name in ending.split()])
        running.difference_update(ending.split())
        await asyncio.sleep(0)
        return " ".join(sorted(running))

    assert await after(starting="a1 a2 a3 a4 a5") == "a1 a2 a3"
    assert await after(starting="b1 b2 c1 d1") == "a1 a2 a3 b1"
    assert await after(ending="d1 a1") == "a2 a3 b1 c1"
    assert await after(ending="c1") == "a2 a3 b1"
    assert await after(ending="b1") == "a2 a3 b2"
    assert await after(ending="a2 a3") == "a4 a5 b2"
    await cancel_all(tasks.values())
