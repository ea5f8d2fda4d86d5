"""What a continuous query delivers, and the token that goes with each part of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowtide.arrays import Integers
from rowtide.errors import QueryError
from rowtide.output.forms import Row
from rowtide.subscriptions.tokens import Place, Token

Op = Literal["upsert", "delete", "reset", "snapshot_end"]

OPS: tuple[Op, ...] = get_args(Op)
UPSERT, DELETE, RESET, SNAPSHOT_END = range(len(OPS))


def refuse_reserved(names: Iterable[str]) -> None:
    if "_op" in map(str.lower, names):
        raise QueryError("The name _op is reserved for each change's operation. Choose another.")


class Matches:
    """Rows that a query has given. One subscriber's are next to each other, and in order."""

    key: Sequence[str] | None = None
    """On a reset: the key of the rows that follow, which may not be that of those before."""

    def __init__(
        self, rows: pa.RecordBatch, ops: NDArray[np.int8], locate: Callable[[], Integers] | None = None
    ) -> None:
        self.rows = rows
        self.ops = ops
        """Indexes into `OPS`."""
        self.row_size = 1 + rows.nbytes // max(1, len(rows))
        self._locate = locate

    @classmethod
    def all(cls, op: int, rows: pa.RecordBatch) -> Self:
        return cls(rows, np.full(len(rows), op, np.int8))

    @classmethod
    def mark(cls, op: int, schema: pa.Schema) -> Self:
        return cls.all(op, pa.RecordBatch.from_pylist([{}], schema))

    @classmethod
    def reset(cls, schema: pa.Schema, key: Sequence[str]) -> Self:
        mark = cls.mark(RESET, schema)
        mark.key = key
        return mark

    @cached_property
    def locations(self) -> Integers | None:
        """Each row's partition and offset, unless the rows stand for many tuples, as in a snapshot.

        Offsets cost a pass over the records, so they wait until a token in mid-batch is wanted.
        """
        return self._locate() if self._locate else None


_NO_MATCHES = Matches.all(UPSERT, pa.record_batch({}))


class Changes(NamedTuple):
    """A run of `matches`, which leads from one token to another. With no rows, it is a progress mark."""

    before: Token
    after: Token
    matches: Matches = _NO_MATCHES
    start: int = 0
    stop: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> pa.RecordBatch:
        return self.matches.rows.slice(self.start, self.size)

    @property
    def ops(self) -> NDArray[np.int8]:
        return self.matches.ops[self.start : self.stop]

    @property
    def locations(self) -> Integers | None:
        every = self.matches.locations
        return None if every is None else every[self.start : self.stop]

    def split(self, limit: int) -> "tuple[Changes, Changes | None]":
        """About the first `limit` bytes, and whatever is left."""
        count = limit // self.matches.row_size or 1
        if count >= self.stop - self.start:
            return self, None
        between, cut = self.token(count), self.start + count
        return self._replace(after=between, stop=cut), self._replace(before=between, start=cut)

    def token(self, taken: int) -> Token:
        """The one that resumes after the first `taken` rows."""
        if taken in (0, self.size):
            return self.after if taken == self.size else self.before
        if (locations := self.locations) is None:
            return self.before.torn()
        offsets, horizon = np.array(self.before.place.offsets), self.before.place.horizon
        np.maximum.at(offsets, locations[:taken, 0], locations[:taken, 1] + 1)
        return self.before.at(Place(tuple(offsets.tolist()), horizon))

    def tokens(self) -> Iterator[Token]:
        """The one after each row in turn."""
        if self.size > 1 and (locations := self.locations) is not None:
            offsets, horizon = list(self.before.place.offsets), self.before.place.horizon
            for partition, offset in locations[:-1].tolist():
                offsets[partition] = offset + 1
                yield self.before.at(Place(tuple(offsets), horizon))
        elif self.size > 1:
            yield from [self.before.torn()] * (self.size - 1)
        yield self.after


class Change:
    """One step of a continuous query. The `row` of a reset or a snapshot_end is empty."""

    __slots__ = ("_changes", "_taken", "op", "row")

    def __init__(self, op: Op, row: Row, changes: Changes, taken: int) -> None:
        self.op = op
        self.row = row
        self._changes = changes
        self._taken = taken

    @property
    def token(self) -> str:
        """Pass it as `resume=` to go on with the change after this one."""
        return self._changes.token(self._taken).encode()

    def __repr__(self) -> str:
        return f"Change(op={self.op!r}, row={self.row!r})"
