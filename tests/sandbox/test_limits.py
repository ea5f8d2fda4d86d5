import asyncio
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

import rowtide
from rowtide.settings import Limits
from rowtide.sql.duck import Input
from rowtide.sql.opening import open_duck
from tests.engine.helpers import value
from tests.sandbox.helpers import DEAF, ENDLESS, Counting, ask, children, server
from tests.support import eventually, require

LARGE_SORT = "SELECT count(DISTINCT left(text, 1)) FROM (SELECT repeat(md5(range::TEXT), 16) AS text FROM range({}) ORDER BY 1 OFFSET 1)"


@pytest.fixture
def small_memory():
    require(sys.platform == "linux", "Linux, which can limit a process's memory")
    return {"max_query_memory": "256MiB"}


async def test_a_long_query_is_interrupted_and_a_deaf_one_killed(tmp_path):
    async with server(tmp_path, max_query_seconds=0.5) as host:
        await ask(host, "SELECT 1")
        [first] = children()
        for sql in (ENDLESS, DEAF):
            with pytest.raises(
                rowtide.LimitExceeded, match=r"time limit of 0\.5 s.*ROWTIDE_MAX_QUERY_SECONDS"
            ):
                await ask(host, sql)
            assert await value(ask(host, "SELECT 7")) == 7
        assert not first.is_running()


async def test_long_queries_queue_within_their_time_limit(tmp_path):
    async with server(tmp_path, max_query_seconds=1) as host:
        asked = asyncio.gather(
            *(ask(host, "SELECT sleep_ms(600_000)") for _ in range(40)), return_exceptions=True
        )
        while not asked.done():
            assert len(children()) <= 8
            await asyncio.wait([asked], timeout=0.1)
        assert {type(error) for error in asked.result()} == {rowtide.LimitExceeded}
        assert await value(ask(host, "SELECT 7")) == 7


async def test_a_query_cannot_pass_the_memory_limit(tmp_path, small_memory):
    async with server(tmp_path, **small_memory) as host:
        for sql in (
            "SELECT length(repeat('x', 2_000_000_000 + range)) FROM range(4)",
            "SELECT len(list(range)) FROM range(200_000_000)",
        ):
            with pytest.raises(
                rowtide.LimitExceeded, match=r"memory limit of 256 MiB.*ROWTIDE_MAX_QUERY_MEMORY"
            ):
                await ask(host, sql)
        assert await value(ask(host, "SELECT 7")) == 7


async def test_a_sort_larger_than_memory_spills_as_far_as_it_is_allowed(
    tmp_path, small_memory, scratch, monkeypatch
):
    async with server(tmp_path / "data", **small_memory) as host:
        assert await value(ask(host, LARGE_SORT.format(700_000))) == 16
    monkeypatch.setattr("rowtide.sql.sandbox.allowance._SPILL_FOR_EACH_BYTE", 0)
    async with server(tmp_path / "data", **small_memory) as host:
        with pytest.raises(rowtide.LimitExceeded, match=r"of disk.*ROWTIDE_MAX_QUERY_MEMORY"):
            await ask(host, LARGE_SORT.format(700_000))
    assert not list(scratch.iterdir())


async def test_what_a_killed_query_spilled_is_removed(tmp_path, small_memory, scratch):
    async with server(tmp_path / "data", **small_memory) as host:
        sort_then_wait = LARGE_SORT.replace("DISTINCT left(text, 1)", "sleep_ms(600_000 + length(text))")
        asked = asyncio.create_task(ask(host, sort_then_wait.format(700_000)))
        [spilled, *_] = await eventually(lambda: list(scratch.glob("*/spill/*")))
        [child] = children()
        child.kill()
        with pytest.raises(rowtide.QueryError, match="ended unexpectedly"):
            await asked
        assert not spilled.parent.exists()
        assert await value(ask(host, "SELECT 7")) == 7


def test_an_input_larger_than_memory_streams(small_memory):
    with (
        closing(open_duck(Limits.load(**small_memory))) as duck,
        duck.run("SELECT count(n) FROM t", None, {"t": Input(Counting(5_000))}) as answer,
    ):
        assert answer.whole()[0].to_pylist() == [50_000_000]


async def test_a_large_result_is_refused_before_it_is_read(tmp_path):
    async with server(tmp_path, max_result_size="1MiB") as host:
        assert len(await ask(host, "FROM range(100_000)")) == 100_000
        assert len(await ask(host, "SELECT repeat('x', 100) FROM range(100_000)", limit=3)) == 3
        tracemalloc.start()
        try:
            for sql in ("FROM range(1_000_000_000_000)", "SELECT repeat('x', 50_000_000)"):
                with pytest.raises(
                    rowtide.LimitExceeded, match=r"size limit of 1 MiB.*ROWTIDE_MAX_RESULT_SIZE"
                ):
                    await ask(host, sql)
            assert tracemalloc.get_traced_memory()[1] < 25_000_000
        finally:
            tracemalloc.stop()
        assert await value(ask(host, "SELECT 7")) == 7


async def test_a_result_counts_for_what_the_server_would_make_of_it(tmp_path):
    label = "'{0}'::ENUM('{0}')".format("x" * 10_000)
    async with server(tmp_path, max_result_size="80MiB") as host:
        for sql, cause in (
            (f"SELECT {label} FROM range(10_000)", "size limit of 80 MiB"),
            (f"SELECT [{label}] FROM range(10_000)", "size limit of 80 MiB"),
            ("SELECT repeat('x', 70_000_000)", "One row comes to more than 64 MiB"),
            ("SELECT list(true) FROM range(9_000_000)", "One row comes to more than 64 MiB"),
        ):
            with pytest.raises(rowtide.LimitExceeded, match=cause):
                await ask(host, sql)
        answer = await ask(host, f"SELECT range AS n, {label} FROM range(2000)")
        assert answer.to_arrow()["n"].to_pylist() == list(range(2000))


async def test_a_check_that_meets_a_limit_does_not_blame_the_row(tmp_path, small_memory):
    conditions = {
        "memory": "length(repeat('x', n * 100_000)) > 0",
        "time": "levenshtein(repeat('a', n * 20), repeat('b', n * 20)) > 0",
    }
    async with server(tmp_path, max_query_seconds=1, **small_memory) as host:
        for limit, condition in conditions.items():
            await ask(host, f"CREATE TABLE t_{limit} (n BIGINT CHECK ({condition}))")
            with pytest.raises(rowtide.LimitExceeded, match=f"{limit} limit"):
                await ask(host, f"INSERT INTO t_{limit} VALUES (1), (20_000)")
            await ask(host, f"INSERT INTO t_{limit} VALUES (1)")
            assert await value(ask(host, f"SELECT count(*) FROM t_{limit}")) == 1


def test_slow_expressions_give_way_to_work_that_is_waiting(monkeypatch):
    monkeypatch.setattr("rowtide.sql.sandbox.allowance._BATCH_SECONDS", 600)
    running = threading.Semaphore(0)

    class Announcing(Counting):
        def __iter__(self):
            running.release()
            return super().__iter__()

    def slow():
        with duck.run("SELECT sleep_ms(600_000 + n) FROM t", None, {"t": Input(Announcing(1))}) as answer:
            answer.whole()

    with ThreadPoolExecutor() as threads, closing(open_duck(Limits.load(), per_batch=True)) as duck:
        hogs = []
        for _ in range(3):
            hogs.append(threads.submit(slow))
            assert running.acquire(timeout=60)
        rows = pa.record_batch({"n": [1, 2]})
        assert duck.evaluate("SELECT n > 1 FROM rows", rows=rows)[0].to_pylist() == [False, True]
        with pytest.raises(rowtide.LimitExceeded, match="while others were waiting"):
            hogs[0].result()
        assert len(children()) <= 3
