"""What can be published, brought to one shape: batches of rows that know where they came from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from rowtide.errors import InputError
from rowtide_schemas.errors import suggestion
from rowtide_schemas.schema import RecordSchema


class Unreadable(NamedTuple):
    """A piece of input that could not be made into a row."""

    number: int
    content: bytes
    reason: str
    column: str | None = None
    identity: str | None = None
    """If given, the piece has one entry in suspense however often it comes, and none once that is settled."""


@dataclass(frozen=True)
class InputBatch:
    """Rows that have yet to be checked against a table."""

    rows: pa.RecordBatch | Sequence[Mapping[str, Any]]
    numbers: Sequence[int]
    """What the user would call each row: its line or row number, from 1."""
    place: str = "row"
    """What stands before a number in a message, such as `jobs.csv line`."""
    unreadable: Sequence[Unreadable] = ()
    identities: Callable[[int], str | None] = lambda row: None
    """The `Unreadable.identity` of a row that is refused, by its index."""


@runtime_checkable
class RowSource(Protocol):
    """An input that reads itself, such as a file."""

    def input_batches(self, schema: RecordSchema) -> Iterator[InputBatch]:
        """Yield every row once, in order and in bounded memory, for a table with this schema."""


def require_columns(source: str, names: Iterable[str], schema: RecordSchema) -> None:
    """For an input with no rows, none of which can be refused for a wrong name."""
    for name in names:
        if not schema.find(name):
            raise InputError(
                f"{source} has no rows, and the table has no column {name[:100]}."
                f"{suggestion(name[:100], schema.names)}"
            )
