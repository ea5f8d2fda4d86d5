"""Which files count: each partition's chain of segments, kept as the state of the archive's agent.

A segment holds the tuples of a span of offsets, and is stored under the first of them. Following the chain
from the archive's start skips whatever a merge has replaced, so part of a commit never gives an overlap.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from rowtide.catalog.archives import Archive
from rowtide.coordination.changelog import StateChanges
from rowtide.errors import NotFound, TopicGone
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Log, read_span

FORMAT = 1
_PREFIX = b"segment/"


class File(NamedTuple):
    path: str
    size: int
    rows: int
    deletes: int
    first_time: int
    last_time: int
    """The least and the greatest `_ts`."""


class Segment(NamedTuple):
    start: int
    end: int
    version: int
    """The version of the table whose columns the files have."""
    memory: int
    """The bytes that its tuples take as Arrow."""
    files: Sequence[File]
    repetitive: Sequence[str] = ()
    """The columns that the files hold as dictionaries."""
    widest: int = 0
    """How much of `memory` its largest column takes."""

    def encode(self) -> bytes:
        return dump_versioned(self._asdict(), FORMAT)

    @classmethod
    def decode(cls, content: bytes) -> Self:
        stored = load_versioned("An archive's list of files", content, FORMAT)
        stored["files"] = [File(*file) for file in stored["files"]]
        return cls(*(stored[field] for field in cls._fields))


class Chain(NamedTuple):
    """One partition's segments, which leave no gap from `start` to `end`."""

    start: int
    segments: Sequence[Segment]

    @classmethod
    def follow(cls, start: int, find: Callable[[bytes], Segment | None]) -> Self:
        segments, position = [], start
        while segment := find(segment_key(position)):
            segments.append(segment)
            position = segment.end
        return cls(start, segments)

    @property
    def end(self) -> int:
        return self.segments[-1].end if self.segments else self.start

    def files(self) -> Iterator[File]:
        return (file for segment in self.segments for file in segment.files)


def segment_key(start: int) -> bytes:
    return b"%s%020d" % (_PREFIX, start)


class Manifest:
    """This process's copy of an archive's chains. Only what is new is read."""

    def __init__(self, log: Log, archive: Archive) -> None:
        self._log = log
        self._archive = archive
        self._reading = asyncio.Lock()
        self._chains: Sequence[Chain] = ()
        self._forget()

    async def chains(self) -> Sequence[Chain]:
        """By partition, with every commit acknowledged before this call."""
        async with self._reading:
            try:
                await self._catch_up()
            except TopicGone:
                raise NotFound(f"The archive {self._archive.name} has been dropped.") from None
            self._chains = self._chains or [
                Chain.follow(start, segments.get)
                for start, segments in zip(self._archive.starts, self._segments, strict=True)
            ]
            return self._chains

    def _forget(self) -> None:
        self._positions = dict.fromkeys(self._archive.changelog.partitions, 0)
        self._segments: list[dict[bytes, Segment]] = [{} for _ in self._positions]
        self._chains = ()

    async def _catch_up(self) -> None:
        ends = await self._log.ends(list(self._positions))
        if ends == self._positions:
            return
        if any(ends[partition] < position for partition, position in self._positions.items()):
            self._forget()
        self._chains = ()
        async with read_span(self._log, dict(self._positions), ends) as batches:
            async for batch in batches:
                changes, segments = StateChanges.read(batch), self._segments[batch.partition.number]
                netted = dict(zip(changes.keys.to_pylist(), changes.values.to_pylist(), strict=True))
                for key, content in netted.items():
                    if content is None:
                        segments.pop(key, None)
                    elif key.startswith(_PREFIX):
                        segments[key] = Segment.decode(content)
                self._positions[batch.partition] = batch.next_offset
