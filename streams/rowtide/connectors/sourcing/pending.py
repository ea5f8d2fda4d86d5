"""A source's tuples that are not in the log yet, and which of them may go there now."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.catalog import Table
from rowtide.connectors.marks import has_one_order, marks
from rowtide.connectors.progress import Progress
from rowtide.log import Records
from rowtide.publishing.outgoing import Outgoing
from rowtide.tuples import headers

_WORTH_A_COMMIT_BYTES = 4 * 2**20
_FULL_BYTES = 16 * 2**20
_MOST_HELD_BYTES = 32 * 2**20
"""Past this, nothing waits. A table that is left with no mark of the end has `Progress.is_whole` instead."""


@dataclass
class Part:
    outside: str
    table: Table
    tuples: Outgoing
    origins: bytes | pa.Array
    suspended: Outgoing | None = None
    counted: int = 0
    """How many of the source's rows need not be taken again once this is in the log."""
    indexes: Integers | None = None
    """Each tuple's place among the rows that were given."""
    is_ending: bool = False
    notes: Mapping[str, str | None] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return int(self.tuples.batch.nbytes) + (self.suspended.batch.nbytes if self.suspended else 0)

    def records(self, source_id: str) -> Iterator[Records]:
        if self.suspended:
            yield from self.suspended.records(self.table, b"", lane=0)
        for records in self.tuples.records(self.table, self.origins, lane=int(source_id[:8], 16)):
            if has_one_order(self.table.definition):
                mark = marks(source_id, len(records.values), ending=self.is_ending)
                records = replace(records, headers={**records.headers, headers.TRANSACTION: mark})
            yield records


class Load(NamedTuple):
    """What goes into one transaction of the log's."""

    parts: list[Part]
    progress: Progress


class Pending:
    """A large transaction goes in several loads. Each table's last tuples wait, to be marked as its end."""

    def __init__(self, progress: Progress) -> None:
        self._taken = progress
        self._closed = progress.position
        self._ahead = Counter(progress.ahead)
        self._in_flight: list[Part] = []
        self._whole: list[Part] = []
        self._open: list[Part] = []
        self._has_caught_up = self._is_cut = False

    @property
    def has_tuples(self) -> bool:
        """Whether there is more to commit than a position."""
        return bool(self._whole) or sum(part.size for part in self._spare()) >= _WORTH_A_COMMIT_BYTES

    @property
    def has_news(self) -> bool:
        """Whether there is something to commit, even with no tuples."""
        return self._progress() != self._taken

    @property
    def is_full(self) -> bool:
        return sum(part.size for part in (*self._whole, *self._spare())) >= _FULL_BYTES

    def parts_of(self, outside: str) -> list[Part]:
        """In order. Those of the last load may be in the log by now."""
        return [part for part in (*self._in_flight, *self._whole, *self._open) if part.outside == outside]

    def add(self, part: Part) -> None:
        self._open.append(part)

    def close(self, position: str, ahead: Mapping[str, int], *, caught_up: bool = False) -> None:
        self._has_caught_up |= caught_up
        for part in {part.outside: part for part in self._open if len(part.tuples.batch)}.values():
            part.is_ending = True
        self._whole, self._open = self._whole + self._open, []
        self._closed, self._ahead, self._is_cut = position, Counter(ahead), False

    def take(self) -> Load:
        """Call it only once the last load is in the log."""
        spare = self._spare()
        for part in spare:
            self._ahead[part.outside] += part.counted
        taken = set(map(id, spare))
        self._in_flight, self._whole = self._whole + spare, []
        self._open = [part for part in self._open if id(part) not in taken]
        self._is_cut |= bool(spare)
        self._taken = self._progress()
        return Load(self._in_flight, self._taken)

    def _progress(self) -> Progress:
        return Progress(self._closed, dict(+self._ahead), self._has_caught_up and not self._is_cut)

    def _spare(self) -> list[Part]:
        if sum(part.size for part in self._open) >= _MOST_HELD_BYTES:
            return self._open
        lasts = {part.outside: index for index, part in enumerate(self._open) if len(part.tuples.batch)}
        return [part for index, part in enumerate(self._open) if index < lasts.get(part.outside, index + 1)]
