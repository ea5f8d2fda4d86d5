"""An agent's changelog: a compacted topic of each task's state, and the checkpoint that it goes with."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, binary
from rowtide.errors import PositionLost
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Batch, Log, Partition, Records, read_span
from rowtide.log.leaps import rewound
from rowtide_schemas.arrays import flags

FORMAT = 1
BEGUN = 1
"""A task commits this as its position in its own changelog, which tells others that it has taken a step."""
_CHECKPOINT_KEY = b"checkpoint"
_STATE_PREFIX = b"s:"
_FIRST_LOOK_BACK = 256


class Checkpoint(NamedTuple):
    """How far one input partition has been read."""

    position: int = 0
    arrival: int = 0
    """The greatest append time before that position."""

    def arrivals(self, batch: Batch) -> Integers:
        """The running maximum of append time over the next batch: a clock that never steps back."""
        return np.maximum.accumulate(np.maximum(batch.append_times, self.arrival))

    def after(self, batch: Batch) -> "Checkpoint":
        return Checkpoint(batch.next_offset, int(batch.append_times.max(initial=self.arrival)))


def checkpoint_name(partition: Partition, task: int) -> str:
    """What a task's changelog calls one of its inputs."""
    return partition.topic.id if partition.number == task else f"{partition.topic.id}/{partition.number}"


async def diverged(log: Log, checkpoints: Mapping[Partition, Checkpoint]) -> bool:
    """Whether these checkpoints come from records that the log lacks, as after a restore from a backup."""
    ends = await log.ends(list(checkpoints))

    async def differs(partition: Partition, checkpoint: Checkpoint) -> bool:
        if checkpoint.position > ends[partition]:
            return True
        # Whatever has been written in place of lost records is later than any of them.
        later = await log.starts([partition], since=checkpoint.arrival + 1)
        with suppress(PositionLost):
            async with read_span(log, later, {partition: checkpoint.position}) as batches:
                async for batch in batches:
                    if checkpoint.after(batch).arrival > checkpoint.arrival:
                        return True
        return False

    return any(await asyncio.gather(*(differs(*each) for each in checkpoints.items() if each[1].position)))


class StateChanges(NamedTuple):
    keys: pa.Array
    values: pa.Array
    """Null removes the key."""
    checkpoints: Mapping[str, Checkpoint] | None
    """By `checkpoint_name`."""

    def records(self, partition: Partition) -> Records:
        checkpoint = dump_versioned({"inputs": self.checkpoints}, FORMAT)
        keys = pc.binary_replace_slice(self.keys, 0, 0, _STATE_PREFIX)
        return Records(
            partition,
            pa.concat_arrays([self.values, binary([checkpoint])]),
            pa.concat_arrays([keys, binary([_CHECKPOINT_KEY])]),
        )

    @classmethod
    def read(cls, batch: Batch) -> "StateChanges":
        """A batch's changes in order, and the last checkpoint in it."""
        keys = batch.keys()
        is_state = flags(pc.starts_with(keys, _STATE_PREFIX))
        marks = batch.values.filter(pc.equal(keys, _CHECKPOINT_KEY))
        return cls(
            pc.binary_replace_slice(keys.filter(is_state), 0, len(_STATE_PREFIX), b""),
            batch.values.filter(is_state),
            _parse_checkpoints(marks[-1].as_py()) if len(marks) else None,
        )


class StateEntry:
    """One entry of a task's state, read from as near the end of its changelog as will find it."""

    def __init__(self, log: Log, partition: Partition, key: bytes) -> None:
        self._log = log
        self._partition = partition
        self._key = _STATE_PREFIX + key
        self._value: bytes | None = None
        self._position = 0

    async def value(self) -> bytes | None:
        partition = self._partition
        end = before = (await self._log.ends([partition]))[partition]
        span, found = _FIRST_LOOK_BACK, list[bytes | None]()
        while not found and before > self._position:
            start = max(self._position, rewound(self._log, partition, before, span))
            async with read_span(self._log, {partition: start}, {partition: before}) as batches:
                async for batch in batches:
                    found += batch.values.filter(pc.equal(batch.keys(), self._key)).to_pylist()
            before, span = start, 8 * span
        self._value, self._position = found[-1] if found else self._value, end
        return self._value


def _parse_checkpoints(content: bytes) -> dict[str, Checkpoint]:
    stored = load_versioned("A changelog", content, FORMAT)
    return {name: Checkpoint(*checkpoint) for name, checkpoint in stored["inputs"].items()}
