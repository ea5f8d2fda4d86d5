"""What running processes keep saying of themselves in a compacted topic, and what is read back of it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from rowtide.arrays import binary
from rowtide.concurrency.looks import Looks
from rowtide.coordination.log_clock import LogClock
from rowtide.errors import LogError, PositionLost, TopicGone
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Log, Partition, Records, TopicSpec, read_span

FORMAT = 1

_CLOCK_WAIT_SECONDS = 2


class SoftState(ABC):
    """A heartbeat is a JSON object under a key. Only what is new is read."""

    def __init__(self, log: Log, clock: LogClock, topic_name: str) -> None:
        self._log = log
        self._clock = clock
        self._topic = TopicSpec(topic_name, 1, compacted=True)
        self._looks = Looks(self._look)
        self._partition: Partition | None = None
        self._position = 0
        self._gaps = 0
        """Rises whenever compaction may have removed a heartbeat before it was read."""

    async def now(self) -> int:
        """The log's time in milliseconds, or failing that the machine's."""
        try:
            async with asyncio.timeout(_CLOCK_WAIT_SECONDS):
                return await self._clock.now()
        except (LogError, TimeoutError):
            # Measuring the log's time takes a write, and a reader must get by on a full disk.
            return int(time.time() * 1000)

    @abstractmethod
    def _hear(self, key: str, heartbeat: dict[str, Any] | None, at: int) -> None:
        """Called in the log's order. None forgets the key."""

    @abstractmethod
    def _forget_all(self) -> None:
        """The topic is about to be read from its start."""

    async def _write(self, heartbeats: Mapping[str, Mapping[str, Any] | None]) -> None:
        keys = binary([key.encode() for key in heartbeats])
        values = binary([dump_versioned(each, FORMAT) if each else None for each in heartbeats.values()])
        partition = await self._find() or Partition((await self._log.create_topics([self._topic]))[0], 0)
        try:
            await self._log.append([Records(partition, values, keys)], atomic=False)
        except TopicGone:
            self._start_again(None)
            raise

    async def _catch_up(self) -> None:
        await self._looks.fresh()

    async def _find(self) -> Partition | None:
        if not self._partition and (topic := await self._log.find_topic(self._topic.name)):
            self._start_again(Partition(topic, 0))
        return self._partition

    def _start_again(self, partition: Partition | None) -> None:
        """A reader and a writer may both have found the topic, and the later must not undo the reading."""
        if partition != self._partition:
            self._partition, self._position = partition, 0
            self._forget_all()

    async def _look(self) -> None:
        try:
            await self._read()
        except (TopicGone, PositionLost):
            self._start_again(None)
            await self._read()

    async def _read(self) -> None:
        if not (partition := await self._find()):
            return
        ends = await self._log.ends([partition])
        if ends[partition] < self._position:
            raise PositionLost(f"{partition} is shorter than it was.")
        if ends[partition] > self._position:
            async with read_span(self._log, {partition: self._position}, ends) as batches:
                async for batch in batches:
                    self._gaps += len(batch.values) < batch.next_offset - self._position
                    self._take_in(batch.keys(), batch.values, batch.append_times.tolist())
                    self._position = batch.next_offset

    def _take_in(self, keys: pa.Array, values: pa.Array, times: list[int]) -> None:
        records = zip(keys.to_pylist(), values.to_pylist(), strict=True)
        # Most heartbeats repeat an earlier one, and only the last of those matters.
        rows = dict(zip(records, range(len(keys)), strict=True))
        for (key, content), row in sorted(rows.items(), key=lambda each: each[1]):
            heartbeat = None if content is None else load_versioned("A heartbeat", content, FORMAT)
            self._hear(key.decode(), heartbeat, times[row])
