"""Reads partitions with a fetch to each leader, and fetches ahead while the caller works."""

import asyncio
import math
import random
import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import PositionLost
from rowtide.log.interface import Batch, Partition, Positions
from rowtide.log.kafka.batches import Fetched, KafkaBatch, decode
from rowtide.log.kafka.cluster import Cluster
from rowtide.log.kafka.codes import Code, check
from rowtide.log.kafka.protocol import Fetch, by_partition
from rowtide.log.kafka.settings import Address
from rowtide.log.progress import Progress

_PARTITION_BYTES = 4 * 1024 * 1024
_FETCH_BYTES = 16 * 1024 * 1024
_READ_BYTES = 64 * 1024 * 1024
"""Once this much is unpacked, the other partitions wait for the next read."""
_LONGEST_POLL = 2.0

_FetchTask = asyncio.Task[dict[Partition, Fetched]]


class _Pending(NamedTuple):
    partitions: list[Partition]
    sent: float
    held_until: float


class KafkaReader(Progress):
    def __init__(self, cluster: Cluster, start: Positions, until: Positions | None) -> None:
        super().__init__(start, until)
        self._cluster = cluster
        self._fetched: dict[Partition, Fetched] = {}
        self._pending: dict[_FetchTask, _Pending] = {}

    async def read(self, timeout: float | None = None) -> list[Batch]:
        began = time.monotonic()
        deadline = math.inf if timeout is None else began + timeout
        # A fetch from an earlier call must not outlast this one, nor report a failure that is long past.
        oldest = began - self._cluster.patience
        await self._abandon(
            [task for task, poll in self._pending.items() if poll.held_until > deadline or poll.sent < oldest]
        )
        unheard = set(self._unfinished())
        while not self.finished:
            if batches := await self._take_fetched():
                return batches
            remaining = deadline - time.monotonic()
            if remaining <= 0 and not unheard:
                break
            await self._fetch_idle(self._unfinished() if remaining > 0 else unheard, max(remaining, 0))
            for answered in await self._collect(remaining):
                if answered.sent >= began:
                    unheard.difference_update(answered.partitions)
        return []

    async def close(self) -> None:
        await self._abandon(list(self._pending))

    async def _take_fetched(self) -> list[Batch]:
        decoded, size = list[tuple[KafkaBatch, bool]](), 0
        for partition, fetched in self._fetched.items():
            if decoded:
                await asyncio.sleep(0)
            decoded.append(decode(partition, fetched, self._positions[partition], self._end(partition)))
            if (size := size + decoded[-1][0].unpacked_bytes) > _READ_BYTES:
                break
        # Nothing is awaited from here on, so a cancelled call has moved no position.
        batches: list[Batch] = []
        behind = []
        for batch, left_over in decoded:
            partition = batch.partition
            if batch.next_offset > self._positions[partition]:
                self._positions[partition] = batch.next_offset
                batches.append(batch)
            if left_over:
                continue
            stable_offset = self._fetched.pop(partition).stable_offset
            if batch.next_offset < min(stable_offset, self._end(partition)):
                behind.append(partition)
        if behind and batches:
            self._start_fetch(behind, wait=0)
        return batches

    async def _fetch_idle(self, partitions: Iterable[Partition], wait: float) -> None:
        busy = {partition for poll in self._pending.values() for partition in poll.partitions}
        if idle := [partition for partition in partitions if partition not in busy]:
            # One task for each leader, so that a quiet broker's poll does not hold up a busy one's records.
            for share in (await self._cluster.persist(partial(self._cluster.route, idle))).values():
                self._start_fetch(share, min(wait, _LONGEST_POLL, self._cluster.patience / 2))

    def _start_fetch(self, partitions: list[Partition], wait: float) -> None:
        positions = {partition: self._positions[partition] for partition in partitions}
        now = time.monotonic()
        task = asyncio.create_task(self._fetch(positions, wait))
        self._pending[task] = _Pending(partitions, now, now + wait)

    async def _fetch(self, positions: Positions, wait: float) -> dict[Partition, Fetched]:
        ask = partial(_fetch_from, self._cluster, positions, wait)
        return await self._cluster.persist(partial(self._cluster.ask_leaders, positions, ask))

    async def _collect(self, remaining: float) -> list[_Pending]:
        if not self._pending:
            # A reader of no partitions only waits.
            await asyncio.sleep(min(remaining, _LONGEST_POLL))
            return []
        done, _ = await asyncio.wait(self._pending, return_when=asyncio.FIRST_COMPLETED)
        answered = []
        for task in done:
            answered.append(self._pending.pop(task))
            self._fetched |= task.result()
        return answered

    async def _abandon(self, tasks: list[_FetchTask]) -> None:
        for task in tasks:
            del self._pending[task]
        await cancel_all(tasks)


async def _fetch_from(
    cluster: Cluster, positions: Positions, wait: float, leader: Address, partitions: list[Partition]
) -> dict[Partition, Fetched]:
    # The broker fills its answer in the order asked, so a fixed order could starve the last partitions.
    shuffled = {partition: positions[partition] for partition in random.sample(partitions, len(partitions))}
    request = Fetch(shuffled, wait=wait, partition_bytes=_PARTITION_BYTES, total_bytes=_FETCH_BYTES)
    response = await cluster.poll(leader, request, cluster.patience)
    check(response.code, "fetch records")
    fetched = {}
    for partition, (code, _, stable_offset, _, aborted, _, data) in by_partition(response.topics, partitions):
        if code == Code.OFFSET_OUT_OF_RANGE:
            await cluster.require_in_office(leader)
            raise PositionLost(
                f"Position {positions[partition]} of {partition} was trimmed, or lies after the end."
            )
        check(code, f"read {partition}")
        if data:
            fetched[partition] = Fetched(data, aborted or (), stable_offset)
    return fetched
