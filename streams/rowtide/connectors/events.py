"""What a source tells Rowtide, and what Rowtide hands a sink."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowtide.arrays import Integers, pick
from rowtide.publishing.inputs import InputBatch
from rowtide_schemas.arrays import Mask
from rowtide_schemas.schema import Column

Rows = TypeVar("Rows", bound=pa.RecordBatch | Sequence[Mapping[str, Any]], covariant=True)


@dataclass(frozen=True)
class Shape:
    """A table, in its own system's names. A source gives it again whenever it changes."""

    name: str
    columns: Sequence[Column]
    key: Sequence[str] = ()
    is_history: bool = False
    """Whether rows are events, which add up. Otherwise each is a row's new state."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of CREATE TABLE, such as `event_time`."""


class Op(IntEnum):
    INSERT = 0
    """A row whose key is known to be new, as in a snapshot."""
    UPSERT = 1
    DELETE = 2
    """Only its key counts. With no key, it is the whole of the row to remove."""


class Kept(NamedTuple):
    """Values that a source was not told, since an update left them as they were."""

    row: int
    columns: Collection[str]
    key_at: int
    """The row that has its former key: itself, or the delete that comes before it."""


@dataclass(frozen=True)
class Changes(Generic[Rows]):
    """Rows of one table, in order. A source gives anything that `publish` takes, text included."""

    table: str
    rows: Rows
    ops: Op | NDArray[np.uint8] = Op.INSERT
    """One for them all, or one for each."""
    kept: Sequence[Kept] = ()
    times: pa.Array | None = None
    """Each one's `_ts`, in microseconds. A source may leave that, and `origins`, to Rowtide."""
    origins: pa.Array | None = None
    ids: pa.Array | None = None
    """For a sink with no transactions: text for each change, which is the same if it is given again."""
    before: pa.RecordBatch | None = None
    """For a sink that remembers: the row that each one replaces, or else NULL in every column."""
    is_snapshot: bool = False
    """For a sink with no transactions: whether these were there when it began, or was reset."""
    stamps: pa.Array | None = None
    """Not public. What ranks each one in the table that a sink reads."""

    def __len__(self) -> int:
        return len(self.rows)

    def are(self, op: Op) -> Mask:
        return np.broadcast_to(np.equal(self.ops, op), len(self))

    def part(self, start: int, stop: int | None = None) -> "Changes[Rows]":
        span = slice(start, stop)
        inside = range(len(self))[span]
        kept = [Kept(row - start, names, at - start) for row, names, at in self.kept if row in inside]
        return replace(self._mapped(lambda values: values[span]), kept=kept)

    def take(self, rows: Integers) -> "Changes[Rows]":
        """For a sink's. The indexes rise."""
        return self._mapped(lambda values: pick(values, rows))

    def _mapped(self, choose: Callable[[Any], Any]) -> "Changes[Rows]":
        given = {
            name: getattr(self, name)
            for name in ("rows", "ops", "times", "origins", "ids", "before", "stamps")
        }
        return replace(
            self, **{name: choose(each) for name, each in given.items() if not isinstance(each, Op | None)}
        )


class Truncate(NamedTuple):
    """At the next commit, the source's rows that it has not given again are deleted.

    So it also begins a snapshot, which may then be repeated or cut off at any point.
    """

    table: str


class Present(NamedTuple):
    """All the chosen tables that the other system has now. Give it at the start, and when they change."""

    tables: Collection[str]


class Commit(NamedTuple):
    """Ends one or more whole transactions. After a restart, `read` is given the last that was kept."""

    position: str
    caught_up: bool = False
    """Whether everything that was there when `read` began has now been given."""


class Input(NamedTuple):
    """Rows to take as `publish` would, in Rowtide's names, and the commit that follows them.

    Each bad row, and each piece that could not be read, goes to suspense with its place and number.
    """

    table: str
    batch: InputBatch
    position: str
    notes: Mapping[str, str | None] = {}
    """Changes to `context.notes()`, kept with the position. None removes one."""


Event: TypeAlias = Shape | Changes[Any] | Truncate | Present | Commit | Input
