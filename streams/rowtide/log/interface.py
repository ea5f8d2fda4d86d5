"""What every log does. The contract suite in tests/log holds both logs to it.

Times are milliseconds since the epoch. Offsets rise but have gaps, so progress is judged by position:
the offset from which reading goes on. Any call given a `Topic` that has since been deleted, even if
another now has its name, raises `TopicGone`.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MAX_RECORD_BYTES = 4 * 1024 * 1024
"""The most that one record's key, value and headers may hold together."""

RESTORED_HEADER, RESTORED_HEADER_BYTES = "rowtide.restored", 32
"""The log's own, which does not count towards that."""

UNPACKED_BATCH_BYTES = 64 * 1024 * 1024
UNREAD_BATCH = b"A Kafka batch that is too large to unpack: "
"""Another client's batch past that size is read as one record, whose value is this and the batch's bytes."""


class TopicSpec(NamedTuple):
    """A topic to create. Its records stay until trimmed or, if `compacted`, superseded: those need keys."""

    name: str
    partitions: int
    compacted: bool = False
    keeps_tombstones: bool = False
    """Otherwise compaction removes one after a day."""


class Topic(NamedTuple):
    """One incarnation of a topic: deleting it and creating it again gives another `id`."""

    name: str
    id: str
    partition_count: int

    @property
    def partitions(self) -> list["Partition"]:
        return [Partition(self, number) for number in range(self.partition_count)]


class Partition(NamedTuple):
    topic: Topic
    number: int

    def __str__(self) -> str:
        return f"{self.topic.name}[{self.number}]"


Positions = Mapping[Partition, int]


@dataclass(frozen=True)
class Records:
    """Records to append to one partition, as binary arrays of one length. A null value is a tombstone."""

    partition: Partition
    values: pa.Array
    keys: pa.Array | None = None
    headers: Mapping[str, bytes | pa.Array] = field(default_factory=dict)
    """Bytes go on every record. An array has a value for each, and null leaves the header off."""


class Batch(Protocol):
    """Consecutive committed records of one partition. It may be empty, when only the position moved.

    The methods cost a pass over the records, and may be called from any thread.
    """

    @property
    def partition(self) -> Partition: ...

    @property
    def values(self) -> pa.Array:
        """Binary, and null for a tombstone."""

    @property
    def append_times(self) -> NDArray[np.int64]:
        """When the log took each record, by the log's clock, which may step back."""

    @property
    def next_offset(self) -> int:
        """The position after this batch."""

    def offsets(self) -> NDArray[np.int64]: ...

    def keys(self) -> pa.Array: ...

    def header(self, name: str) -> pa.Array:
        """Each record's last header of this name, or null."""

    def header_names(self) -> list[str]:
        """It may give some that no record of the batch has."""


class Reader(Protocol):
    """Reads committed records in order. One task uses it at a time."""

    @property
    def positions(self) -> Positions:
        """Where each partition stands, after the batches returned so far."""

    @property
    def finished(self) -> bool:
        """Whether every position has reached `until`. Without `until`, never."""

    async def read(self, timeout: float | None = None) -> list[Batch]:
        """Return at most one batch for each partition, of a few megabytes, as soon as any position can move.

        The list is empty when `timeout` seconds pass first, or when the reader has finished. What is
        already in the log is returned even with a timeout of 0. Cancelling loses nothing.
        Raises `PositionLost` rather than skip records that were trimmed.
        """


class Transaction(Protocol):
    @property
    def appended_at(self) -> int | None:
        """Once it has committed, the earliest append time that its records were given."""

    async def append(self, writes: Sequence[Records]) -> None:
        """Add records, which readers see only after the commit."""

    async def advance(self, group: str, positions: Positions) -> None:
        """Make these the group's committed positions, if the transaction commits."""


class Writer(Protocol):
    """The one holder of a name. After any error from the log it is spent, and must be opened again."""

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Commit on leaving the block, or abort on an exception. Raises `Fenced` if the name was taken.

        Transactions do not nest.
        """


class Membership(Protocol):
    """A place in a group whose members share out the partitions of the topics that they ask for.

    Two members can briefly believe that they hold one partition: only fencing makes that safe.
    """

    @property
    def assigned(self) -> frozenset[Partition]:
        """The share from the last completed rebalance. It follows members joining, leaving and dying."""

    async def subscribe(self, topics: Collection[Topic]) -> None:
        """Replace the topics asked for, which may be none. `assigned` follows soon after."""

    async def rejoin(self) -> None:
        """Return once the group has confirmed `assigned` afresh."""


class Log(Protocol):
    @property
    def cache_folder(self) -> Path:
        """Where this machine keeps, by default, what it can rebuild from this log."""

    @property
    def home_folder(self) -> Path:
        """Where it keeps, by default, what goes with this log and cannot be rebuilt from it."""

    async def create_topics(self, specs: Sequence[TopicSpec]) -> list[Topic]:
        """Create those that are missing, and return all of them ready for use. Safe to race."""

    async def find_topic(self, name: str) -> Topic | None: ...

    async def find_topics(self, prefix: str) -> list[Topic]:
        """Those whose names start so, in order."""

    async def is_compacted(self, topic: Topic) -> bool: ...

    async def delete_topics(self, topics: Collection[Topic]) -> None:
        """Delete those that still exist. A newer topic of the same name is left alone."""

    async def append(self, writes: Sequence[Records], *, atomic: bool = True) -> int:
        """Append durably and once, and return the earliest append time given. Tasks may call it at once.

        With `atomic`, readers see all of the records or none. Without it no transaction is used.
        """

    async def starts(self, partitions: Collection[Partition], *, since: int | None = None) -> Positions:
        """The first positions that can be read; with `since`, past the records appended before that time."""

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        """Positions after every acknowledged record, with no transaction still open below them.

        Waits for such transactions to end, and raises `OpenTransaction` at the deadline. The positions may
        cut through a transaction that commits during the call.
        """

    def leaps(self, partition: Partition) -> Sequence[range]:
        """The offsets that restores from backups have skipped, in order. See rowtide.log.leaps."""

    def reader(self, start: Positions, until: Positions | None = None) -> AbstractAsyncContextManager[Reader]:
        """Read from `start`, and return no record, and no position, beyond `until`, waiting to reach it."""

    def writer(self, name: str) -> AbstractAsyncContextManager[Writer]:
        """Take the name: its earlier holder is fenced, and any transaction that it left open is ended."""

    def join(self, group: str) -> AbstractAsyncContextManager[Membership]: ...

    async def committed(self, group: str, partitions: Collection[Partition]) -> Positions:
        """The group's committed positions, or 0. They may show a little before or after their records do."""

    async def trim(self, before: Positions) -> None:
        """Remove the records below these positions, except in compacted topics.

        Raises `PositionLost` for a position past the end.
        """

    async def tidy(self) -> None:
        """Compact topics and give freed space back, where the log does not do so by itself."""

    async def close(self) -> None: ...
