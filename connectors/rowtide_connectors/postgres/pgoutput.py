"""The messages of version 1 of pgoutput's protocol, read a batch at a time."""

import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rowtide.arrays import Integers
from rowtide_schemas.arrays import Numbers

BEGIN, COMMIT, RELATION, TRUNCATE, INSERT, UPDATE, DELETE, KEEPALIVE = b"BCRTIUDk"
_WAL_HEADER_BYTES = 25
_PADDING = bytes(32)


class Relation(NamedTuple):
    """A table or a partition, as it was when the rows that follow were written."""

    oid: int
    columns: tuple[tuple[str, int, int], ...]
    """The name, type and modifier of each."""
    is_full: bool
    identity: frozenset[str]


class Messages(NamedTuple):
    content: bytearray
    data: Numbers
    """The same bytes."""
    kinds: Numbers
    bodies: Integers
    """Where each goes on after its kind."""

    @classmethod
    def of(cls, content: bytearray, ends: Sequence[int]) -> Self:
        data = np.frombuffer(content := content + _PADDING, np.uint8)
        starts = np.concatenate([[0], np.array(ends, np.int64)])[:-1]
        starts += _WAL_HEADER_BYTES * (data[starts] != KEEPALIVE)
        return cls(content, data, data[starts], starts + 1)

    def part(self, start: int, stop: int) -> Self:
        return self._replace(kinds=self.kinds[start:stop], bodies=self.bodies[start:stop])

    def where(self, *kinds: int) -> Integers:
        return np.flatnonzero(np.logical_or.reduce([self.kinds == kind for kind in kinds]))

    def numbers(self, places: Integers, dtype: str) -> Integers:
        """The integers that start at those bytes."""
        every = np.ndarray((len(self.data) - 8,), dtype, self.data, strides=(1,))
        return every[places].astype(np.int64)

    def last_boundary(self, is_in_transaction: bool) -> tuple[int, int | None]:
        """How many come before the last point between transactions, and its LSN if there is one.

        Outside a transaction, a keepalive says that nothing before its LSN is left to send.
        """
        depths = (
            np.cumsum((self.kinds == BEGIN).astype(np.int64) - (self.kinds == COMMIT)) + is_in_transaction
        )
        ends = self.where(COMMIT, KEEPALIVE)
        if not len(ends := ends[depths[ends] == 0]):
            return 0, None
        lsns = self.numbers(self.bodies[ends] + 9 * (self.kinds[ends] == COMMIT), ">u8")
        return int(ends[-1]) + 1, int(lsns.max())

    def transactions(self, first: tuple[int, int]) -> Integers:
        """The commit's LSN and the id of the transaction of each, given those of one that is under way."""
        begins = self.bodies[self.where(BEGIN)]
        begun = np.column_stack([self.numbers(begins, ">u8"), self.numbers(begins + 16, ">u4")])
        return np.take(np.vstack([first, begun]), np.cumsum(self.kinds == BEGIN), axis=0)

    def relation(self, index: int) -> Relation:
        content, at = self.content, int(self.bodies[index])
        [oid] = struct.unpack_from(">I", content, at)
        at = content.index(0, content.index(0, at + 4) + 1) + 1
        setting, count = struct.unpack_from(">cH", content, at)
        at, columns, identity = at + 3, [], set()
        for _ in range(count):
            end = content.index(0, at + 1)
            name = content[at + 1 : end].decode()
            type_id, modifier = struct.unpack_from(">Ii", content, end + 1)
            columns.append((name, type_id, modifier))
            identity |= {name} if content[at] else set()
            at = end + 9
        return Relation(oid, tuple(columns), setting == b"f", frozenset(identity))

    def truncated(self, index: int) -> list[int]:
        [count] = struct.unpack_from(">I", self.content, at := int(self.bodies[index]))
        return list(struct.unpack_from(f">{count}I", self.content, at + 5))
