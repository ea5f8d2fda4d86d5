"""Checks and encodes small publishes together, since a batch of one row costs nearly what a hundred do."""

import asyncio
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowtide.concurrency.tasks import cancel_all
from rowtide.publishing.encoder import Encoded, Encoder
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing

_FEW_ROWS = 64
_GROUP_ROWS = 500


class _Share(NamedTuple):
    given: InputBatch
    outcome: asyncio.Future[Encoded | None]


class Pool:
    """Nobody waits for company: a group is whatever has arrived when its turn comes."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[_Share]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def encode(self, encoder: Encoder, given: InputBatch) -> Encoded | None:
        """None if the rows must be encoded by themselves, because they are many or one of them is bad."""
        if given.unreadable or not 0 < len(given.rows) <= _FEW_ROWS:
            return None
        kind = encoder.kind, given.rows.schema if isinstance(given.rows, pa.RecordBatch) else None
        if kind not in self._waiting:
            self._waiting[kind] = []
            self._tasks.add(task := asyncio.create_task(self._work(kind, encoder)))
            task.add_done_callback(self._tasks.discard)
        self._waiting[kind].append(share := _Share(given, asyncio.get_running_loop().create_future()))
        return await share.outcome

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def _work(self, kind: Hashable, encoder: Encoder) -> None:
        waiting = self._waiting[kind]
        try:
            while waiting:
                sizes = accumulate(len(share.given.rows) for share in waiting[:_GROUP_ROWS])
                group = waiting[: sum(size <= _GROUP_ROWS for size in sizes)]
                outcomes = await _outcomes(encoder, [share.given for share in group])
                del waiting[: len(group)]
                for share, outcome in zip(group, outcomes, strict=True):
                    if not share.outcome.done():
                        share.outcome.set_result(outcome)
                await asyncio.sleep(0)
        finally:
            for share in self._waiting.pop(kind):
                share.outcome.cancel()


async def _outcomes(encoder: Encoder, batches: Sequence[InputBatch]) -> Sequence[Encoded | None]:
    try:
        if encoder.runs_sql:
            return await asyncio.to_thread(_encode_together, encoder, batches)
        return _encode_together(encoder, batches)
    except Exception:
        # Whoever caused it will meet it again, alone.
        return [None] * len(batches)


def _encode_together(encoder: Encoder, batches: Sequence[InputBatch]) -> list[Encoded | None]:
    parts = [batch.rows for batch in batches]
    is_arrow = isinstance(parts[0], pa.RecordBatch)
    rows = pa.concat_batches(parts) if is_arrow else [row for part in parts for row in part]
    whole = encoder.encode(InputBatch(rows, range(len(rows))))
    bounds = np.searchsorted(whole.rows, [0, *accumulate(map(len, parts))]).tolist()
    return [
        Encoded(
            Outgoing(whole.tuples.batch[start:stop]), np.arange(len(part)), iter(()), whole.times[start:stop]
        )
        if stop - start == len(part)
        else None
        for part, start, stop in zip(parts, bounds, bounds[1:], strict=False)
    ]
