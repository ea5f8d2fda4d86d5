"""Sources and sinks. Their methods may block: each instance has a thread to itself.

Rowtide retries, keeps positions and fills suspense. After any error it closes the instance and makes another.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from rowtide.connectors.context import Context
from rowtide.connectors.events import Changes, Event, Shape
from rowtide.connectors.options import Options
from rowtide.errors import ConnectorError


class RowRefused(ConnectorError):
    """A sink's target will not take some row of a write. None of that write has been applied."""


class Backlog(NamedTuple):
    lag: int | None = None
    """What is yet to be read, in the source's `lag_unit`."""
    retained_bytes: int | None = None
    """What the other system keeps only for this source."""


class Copy(NamedTuple):
    rows: Iterator[pa.RecordBatch | Mapping[str, Sequence[Any]]]
    """A few MB at a time, by column, and in any order. Values are any that `publish` takes, text included."""
    is_shared: bool = False
    """Whether some may be another sink's, so that none can be called extra."""


class Driver:
    """What every kind of connector has."""

    Options: ClassVar[type[Options]] = Options

    def __init__(self, options: Any) -> None:
        """Connect later: an instance may be made for any one of its methods."""
        self.options = options

    def is_outage(self, error: Exception) -> bool:
        """Whether the error may pass by itself."""
        return isinstance(error, ConnectionError | TimeoutError)

    def advice(self, error: Exception) -> str | None:
        """What to do about a driver's error, which is then shown after this."""
        return None

    def close(self) -> None:
        """Let go of its connections, and undo what it has not committed."""


class Plugin(Driver):
    """A source or a sink."""

    fixed_options: ClassVar[Sequence[str]] = ()
    """Those that ALTER refuses, since what has been written so far would not follow."""

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options)
        self.context = context

    def locate(self, table: str) -> str | None:
        """Text that is the same for a source and a sink of one table, however their URLs are spelt.

        `table` is the name of a shape. This is called on an instance of its own, and changes nothing.
        """
        return None

    def detach(self) -> None:
        """On DROP, remove whatever it has left in the other system, which may be nothing."""


class Source(Plugin, ABC):
    application: ClassVar[str | None] = None
    """If set, CREATE SOURCE installs this application, and the tables are in its database."""
    is_database: ClassVar[bool] = False
    """Whether it has transactions, and begins with a snapshot of each table, and so can begin again."""
    can_reset: ClassVar[bool] = False
    """Whether it can begin again though it is no database."""
    lag_unit: ClassVar[str | None] = None
    """What the lag of its `backlog` counts, in the plural."""

    @abstractmethod
    def discover(self) -> Sequence[Shape]:
        """Check the other system's settings, and describe the tables that `context.wants`. Change nothing."""

    def warnings(self, shapes: Sequence[Shape]) -> Iterable[str]:
        """What whoever creates it should know of what `discover` has found."""
        return ()

    def attach(self, shapes: Sequence[Shape]) -> None:
        """On CREATE and ALTER, make whatever has the other system keep its changes. It may exist."""

    def clearing_by_hand(self) -> str | None:
        """How to undo `attach`. If it says, a change of `url` that `locate` sees also calls `detach`."""
        return None

    @abstractmethod
    def read(self, position: str | None) -> Iterator[Event]:
        """Every change after the position, for ever, and each table's shape before its rows.

        Give an event at least every second, if only the last commit again. After a restart, give the rows
        of each table in the same order as before, or else begin with `Truncate`.
        """

    def backlog(self, position: str | None) -> Backlog:
        return Backlog()


class Sink(Plugin, ABC):
    keeps_position: ClassVar[bool] = False
    """Whether `open` gives the target's own position. Its writes then need not wait for Rowtide's note."""
    has_transactions: ClassVar[bool] = True
    """If not, each write is committed at once, changes are not netted, and a replica gets a snapshot."""
    remembers: ClassVar[bool] = False
    """With no transactions: have Rowtide keep each key's last row, and give only what differs from it."""
    writes_to_log: ClassVar[bool] = False
    """Not public. All that it does is in `context.records`, so a write that is not committed never shows."""
    stores_deletes: ClassVar[bool] = False
    """Not public. Its target keeps the key of each delete, as a history does, even with no such row."""
    inherits_rows = False
    """Not public. `open` sets it if a target that keeps deletes may have a dropped sink's rows."""
    most_rows = 10_000
    """With no transactions: how many changes a write may have."""
    most_refusals: int | None = None
    """With no transactions: it fails rather than refuse more rows than this one after another."""

    @abstractmethod
    def open(self, shape: Shape, position: str | None) -> str | None:
        """Make the target fit the shape, and say where to go on from. None is the beginning.

        A target that keeps the position gives its own, and so has each change exactly once. Any other
        gives back `position`, which Rowtide notes after each commit.
        """

    @abstractmethod
    def write(self, changes: Changes[pa.RecordBatch]) -> None:
        """To a replica with transactions, no key comes twice in one write.

        Raise `RowRefused` for a bad row. Rowtide then writes smaller parts until it has found it.
        """

    def commit(self, position: str) -> None:
        """Make the writes since the last commit visible and durable, together with the position."""

    def read_back(self, shape: Shape) -> Copy:
        """A replica's rows, if it can be verified. This is called in place of `open`, and changes nothing."""
        raise NotImplementedError
