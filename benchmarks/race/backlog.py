"""One system works through a loaded input."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from benchmarks.race.checks import Answer, WrongOutput, check
from benchmarks.race.meter import Meter, closing_span, speed_up, steady_span
from benchmarks.race.processes import Crashed, Processes
from benchmarks.race.results import Result
from benchmarks.race.systems.entrant import Entrant, Launch
from rowtide.concurrency.tasks import cancel_all
from rowtide.log import Log, Topic

T = TypeVar("T")


async def work_through(entrant: Entrant, answer: Answer, limit_seconds: float, result: Result) -> None:
    """Fills in the result."""
    cluster = entrant.cluster
    counted = [await cluster.create(each.topic) for each in entrant.inputs if not each.is_reference]
    ends = await cluster.log.ends([partition for topic in counted for partition in topic.partitions])
    total, launch = sum(ends.values()), await entrant.prepare()
    with start(entrant, launch) as processes:
        meter = Meter(processes, cluster.process, partial(cluster.furthest, launch.groups, list(ends)))

        async def time_start_up() -> None:
            await _first_record(cluster.log, launch.output.topic)
            result.start_up_seconds = meter.sample(0).seconds

        start_up = asyncio.create_task(time_start_up())
        try:
            async with asyncio.timeout(limit_seconds):
                result.end = await beside(entrant.finish(processes, meter, total), meter.follow())
            result.shares = await entrant.shares()
        except TimeoutError:
            result.failure = f"not finished in {limit_seconds:g} s"
        except Crashed as error:
            result.failure = f"failed: {error}"
        finally:
            await cancel_all([start_up])
    result.commits, result.peak_megabytes = meter.commits, processes.peak_bytes / 1e6
    if not result.end:
        return
    # Nexmark's queries may leave work for the end, as Rowtide's agents may for each other.
    if entrant.warm_up and not entrant.job.is_nexmark:
        result.span = steady_span(meter.commits, total, entrant.warm_up)
        result.was_too_short = not result.span
        result.speed_up = speed_up(meter.commits, total, entrant.warm_up)
    result.span = result.span or closing_span(meter.commits, result.end, entrant.warm_up)
    result.was_too_short |= result.span == result.end
    try:
        may_repeat = not entrant.is_exactly_once
        result.repeated = await check(cluster.log, launch.output, answer, may_repeat=may_repeat)
    except WrongOutput as error:
        result.failure = f"wrong output: {error}"


def start(entrant: Entrant, launch: Launch) -> Processes:
    return Processes(launch.commands, launch.environment, entrant.folder / "log.txt", entrant.stop_signal)


async def beside(work: Coroutine[Any, Any, T], watch: Coroutine[Any, Any, Any]) -> T:
    """The work's outcome, unless the watch raises first."""
    working, watching = asyncio.create_task(work), asyncio.create_task(watch)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if watching.done():
            watching.result()
        return await working
    finally:
        await cancel_all([working, watching])


async def _first_record(log: Log, topic: Topic) -> None:
    async with log.reader(dict.fromkeys(topic.partitions, 0)) as reader:
        while not any(len(batch.values) for batch in await reader.read()):
            pass
