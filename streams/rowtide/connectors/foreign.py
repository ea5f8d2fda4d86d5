"""Tables that stay in another system, which is asked when they are queried."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from rowtide.connectors.events import Changes, Shape
from rowtide.connectors.protocol import Driver
from rowtide.errors import ConnectorError
from rowtide.predicates import EVERYTHING, Predicate
from rowtide.publishing.inputs import InputBatch
from rowtide_schemas.schema import Column

Given: TypeAlias = pa.RecordBatch | Sequence[Mapping[str, Any]] | InputBatch
"""Values are any that `publish` takes, text included. An `InputBatch` lets an error name a row's line."""


class Request(NamedTuple):
    columns: Sequence[Column]
    """At least one, and all that `where` names. They have the source's names and the table's types."""
    where: Predicate = EVERYTHING
    """Rowtide filters again, so a source may give more rows than these, but never fewer."""
    limit: int | None = None
    """Only a source that applies all of `where`, with just its meaning, may stop after so many."""
    key: Sequence[str] = ()
    """Columns that are relied on to be unique. If they have ceased to be, it must fail."""


def no_longer_unique(table: str, key: Iterable[str]) -> ConnectorError:
    return ConnectorError(
        f"{table} no longer keeps ({', '.join(key)}) unique. Make it again, with CREATE OR REPLACE."
    )


class Found(NamedTuple):
    """A table that `discover` has found."""

    shape: Shape
    options: Mapping[str, Any]
    """Those that reach it, but for the one that was given."""
    problem: str | None = None
    """Why it cannot be a foreign table as it is."""


class Foreign(Driver, ABC):
    """An instance has a thread to itself, and is kept for later queries until a call fails."""

    @abstractmethod
    def describe(self, expected: Sequence[Column]) -> Shape:
        """Its columns, and a key if no two rows can share one.

        `expected` has any that were declared. A source with no schema of its own may take them on trust.
        """

    @abstractmethod
    def scan(self, request: Request) -> Generator[Given]:
        """A few MB at a time. Closing it early must leave the instance fit for another call."""

    def explain(self, request: Request) -> str:
        """What `scan` would ask of the other system."""
        return "reads all its rows"

    def interrupt(self) -> None:
        """Called from another thread, to end a call that nobody waits for. The instance is then closed."""

    def version(self) -> str | None:
        """Text that differs whenever its rows do, if that can be told cheaply."""
        return None

    def write(self, shape: Shape, changes: Changes[pa.RecordBatch]) -> None:
        """All or none of them, durably. They are in the source's names, and no two have one key."""
        raise ConnectorError("It can only be read.")

    @classmethod
    def discover(cls, location: str) -> Iterator[Found]:
        """The tables at a URL or a path, which may be given by reference."""
        raise ConnectorError("This connector cannot list tables.")
