"""Which sources have a transaction open in a sink's table, and whether they will ever end it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from rowtide.connectors.marks import MORE
from rowtide.connectors.progress import Progress
from rowtide.engine import Engine
from rowtide.errors import TopicGone
from rowtide.log import Batch, Partition, Positions
from rowtide.tuples import headers

STALL_SECONDS = 5.0
"""A target's transaction holds locks, so it is not left open for a source that has stopped halfway."""


@dataclass
class _Silence:
    """Since a source's last mark. The sink may only be slow, so it counts once the sink has read to `end`."""

    began: float = field(default_factory=time.monotonic)
    end: int | None = None
    is_for_good: bool = False


class OpenTransactions:
    """Follows a partition from a point at which none is open."""

    def __init__(self, engine: Engine, partition: Partition) -> None:
        self._engine = engine
        self._partition = partition
        self._open: dict[str, _Silence] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def read(self, batch: Batch) -> int | None:
        """How many of its records come before the last point at which none is open, if there is one."""
        whole = None if self._open else 0
        header = batch.header(headers.TRANSACTION)
        if header.null_count == len(header):
            return None if self._open else len(header)
        encoded = header.fill_null(b"").dictionary_encode()
        codes, distinct = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        for end in (*(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)):
            mark = distinct[codes[end - 1]]
            source = mark[1:].decode(errors="replace")
            if mark.startswith(MORE):
                self._open[source] = _Silence()
            else:
                self._open.pop(source, None)
            whole = whole if self._open else end
        return whole

    async def has_stalled(self, positions: Positions) -> bool:
        """Whether one is waiting for its source. Those that their sources have given up are forgotten."""
        has_stalled = False
        for source, silence in list(self._open.items()):
            if silence.end is None and time.monotonic() - silence.began > STALL_SECONDS:
                # In this order, whatever the source wrote before it finished is below the end.
                silence.is_for_good = await self._has_finished(source)
                silence.end = (await self._engine.log.ends([self._partition]))[self._partition]
            if silence.end is not None and positions[self._partition] >= silence.end:
                if silence.is_for_good:
                    del self._open[source]
                else:
                    self._open[source], has_stalled = _Silence(), True
        return has_stalled

    async def _has_finished(self, source_id: str) -> bool:
        await self._engine.catalog.refresh()
        for source in self._engine.catalog.connectors.all():
            if source.id == source_id and source.state == "ready":
                with suppress(TopicGone):
                    return (await Progress.load(self._engine.log, source)).is_whole
        return True
