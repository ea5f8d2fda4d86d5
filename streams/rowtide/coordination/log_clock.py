"""The log's time, for what must not depend on the clock of the machine that happens to do it."""

import asyncio
import math
import time

from rowtide.arrays import binary
from rowtide.log import Log, Partition, Records, TopicSpec, open_topic

_TOPIC = TopicSpec("_rowtide.clock", 1, compacted=True)
_MEASURE_EVERY_MS = 60_000


async def log_time(log: Log) -> int:
    """In milliseconds. It costs an append."""
    topic = await open_topic(log, _TOPIC)
    return await log.append([Records(Partition(topic, 0), binary([b""]), binary([b"now"]))], atomic=False)


class LogClock:
    """Measures the log's time now and then, and counts on from there."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._measuring = asyncio.Lock()
        self._measured_at = -math.inf
        self._measured = self._told = 0

    async def now(self) -> int:
        """In milliseconds. It lags the log by up to a round trip, and never steps back."""
        async with self._measuring:
            if _ticks() - self._measured_at > _MEASURE_EVERY_MS:
                self._measured = await log_time(self._log)
                self._measured_at = _ticks()
        self._told = max(self._told, self._measured + int(_ticks() - self._measured_at))
        return self._told


def _ticks() -> float:
    return time.monotonic() * 1000
