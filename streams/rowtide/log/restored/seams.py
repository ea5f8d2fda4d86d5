"""What a restore leaves in the log, to say how its topics stand for the original's."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rowtide.formats import dump_versioned, load_versioned
from rowtide.log.interface import Log, Partition, Records, Topic
from rowtide.log.spans import read_span

TOPIC = "_rowtide.restored"
FORMAT = 1


class Seam(NamedTuple):
    """Where a partition's restored records meet those appended since."""

    start: int
    """The original's first position."""
    tail: int
    """The position just after the last restored record."""
    joint: int
    """How the log underneath counts that position."""
    peak_time: int
    leaps: Sequence[tuple[int, int]]
    """Those that the original had, and last the one from the backup's end to the first new record."""

    @property
    def end(self) -> int:
        return self.leaps[-1][0]

    @property
    def shift(self) -> int:
        """What a new record's offset is shown to be more than it is."""
        return self.leaps[-1][1] - self.joint

    def shown(self, stored: int) -> int:
        """For a position from the joint on."""
        return stored + self.shift if stored > self.joint else self.end


class RestoredTopic(NamedTuple):
    shown: Topic
    stored: Topic
    seams: Sequence[Seam]


class Account(NamedTuple):
    """All that a restore has written about itself."""

    attempts: list[str]
    """Of restores that began together, only the first goes on."""
    claimed: list[str]
    """The names that it found free, before it made any topic."""
    topics: list[RestoredTopic]
    is_finished: bool

    @classmethod
    async def read(cls, log: Log, topic: Topic) -> Self:
        notes: list[dict[str, Any]] = []
        async with read_span(log, {}, await log.ends(topic.partitions)) as batches:
            async for batch in batches:
                notes += (load_versioned("A restore's record", each.as_py(), FORMAT) for each in batch.values)
        return cls(
            [note["attempt"] for note in notes if "attempt" in note],
            [note["claimed"] for note in notes if "claimed" in note],
            [_restored_topic(*note["topic"]) for note in notes if "topic" in note],
            any("finished" in note for note in notes),
        )


async def note(log: Log, topic: Topic, kind: str, values: Sequence[object]) -> None:
    notes = [dump_versioned({kind: value}, FORMAT) for value in values]
    await log.append([Records(Partition(topic, 0), pa.array(notes, pa.binary()))])


def _restored_topic(shown: list[Any], stored: list[Any], seams: list[list[Any]]) -> RestoredTopic:
    return RestoredTopic(Topic(*shown), Topic(*stored), [Seam(*each) for each in seams])
