"""One system filters a steady trickle, and each tuple is timed from its publish to a reader of the output."""

import asyncio
import time
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from benchmarks.race.backlog import beside, start
from benchmarks.race.checks import Output
from benchmarks.race.cluster import records_of
from benchmarks.race.meter import POLL_SECONDS
from benchmarks.race.processes import Crashed, Processes
from benchmarks.race.results import Result
from benchmarks.race.systems.entrant import Entrant
from rowtide.log import Log, Records
from rowtide_schemas import codec

PER_SECOND = 1000
TUPLES_IN_A_PUBLISH = 10
"""The filter keeps the first of them."""
WARM_UP_SECONDS = 6
_LONGEST_START_SECONDS = 45

_APART = TUPLES_IN_A_PUBLISH / PER_SECOND


def needed_for(timed: int) -> int:
    """How many tuples a run may publish in all."""
    return timed + PER_SECOND * (_LONGEST_START_SECONDS + WARM_UP_SECONDS)


async def trickle(entrant: Entrant, result: Result) -> None:
    """Fills in the result."""
    log, events = entrant.cluster.log, entrant.dataset.inputs["events"]
    topic = await entrant.cluster.create(events.topic)
    publishes = [
        records_of(entrant.dataset, events.name, topic, batch.slice(first, TUPLES_IN_A_PUBLISH))
        for batch in events.batches()
        for first in range(0, len(batch), TUPLES_IN_A_PUBLISH)
    ]
    launch, sent_at = await entrant.prepare(), list[float]()
    with start(entrant, launch) as processes:
        receiving = _delays(log, launch.output, sent_at, result.run.tuples // TUPLES_IN_A_PUBLISH)
        try:
            delays = await beside(beside(receiving, _publish(log, publishes, sent_at)), _watch(processes))
            result.median_ms, result.p99_ms = np.percentile(delays, [50, 99]) * 1000
        except TimeoutError:
            result.failure = "did not keep up, or lost a tuple"
        except Crashed as error:
            result.failure = f"failed: {error}"


async def _publish(log: Log, publishes: Sequence[Sequence[Records]], sent_at: list[float]) -> NoReturn:
    """Whatever falls due during a slow append goes in the next, so the rate holds."""
    began = time.monotonic()
    while (sent := len(sent_at)) < len(publishes):
        await asyncio.sleep(began + sent * _APART - time.monotonic())
        now = time.monotonic()
        due = publishes[sent : max(sent, int((now - began) / _APART)) + 1]
        sent_at += [now] * len(due)
        await log.append([write for writes in due for write in writes], atomic=False)
    raise TimeoutError


async def _delays(log: Log, output: Output, sent_at: Sequence[float], count: int) -> list[float]:
    """Of so many consecutive publishes, which begin once the system has been giving output for a while."""
    delays, timed = dict[int, float](), range(0)
    async with log.reader(dict.fromkeys(output.topic.partitions, 0)) as reader:
        while not timed or len(delays) < count:
            batches, now = await reader.read(), time.monotonic()
            for batch in (batch for batch in batches if len(batch.values)):
                if not timed:
                    first = len(sent_at) + round(WARM_UP_SECONDS / _APART)
                    timed = range(first, first + count)
                ids = codec.decode(batch.values, output.schema)[0]["event_id"].to_pylist()
                for number in (id // TUPLES_IN_A_PUBLISH for id in ids):
                    if number in timed:
                        delays.setdefault(number, now - sent_at[number])
    return list(delays.values())


async def _watch(processes: Processes) -> NoReturn:
    while not processes.have_ended():  # noqa: ASYNC110
        await asyncio.sleep(10 * POLL_SECONDS)
    raise Crashed("it ended")
