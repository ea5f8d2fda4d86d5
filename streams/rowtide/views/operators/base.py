"""What every operator is, and what it is given."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from rowtide.errors import LimitExceeded, QueryError
from rowtide.output.forms import to_dicts
from rowtide.output.spelling import plain_json
from rowtide.settings import shown_size
from rowtide.sql.dialect import quote
from rowtide.sql.duck import Duck
from rowtide.state import State
from rowtide.views.changes import SIGN
from rowtide.views.plan import as_written

DAWN, NEVER = -(2**62), 2**62
"""Before and after every time, with room to add a period to either."""
_INDEX_BYTES = 16
_COPIES_IN_A_STEP = 8
"""Roughly how many times over a step holds the rows that it makes."""


class Flow(NamedTuple):
    changes: pa.RecordBatch
    closed: int
    """Whatever the tuples of windows that end by this time will ever cause has now been given."""


class Failure(NamedTuple):
    """A row for the view's suspense, or else the retraction of one."""

    id: str
    stage: str
    reason: str
    source: str
    position: int
    row: bytes | None
    """As JSON. None takes the entry with this id out of suspense."""


class Message(NamedTuple):
    task: int
    """Who is to receive it, or else who sent it."""
    operator: int
    content: memoryview | bytes


@dataclass
class Turn:
    """One step of one task."""

    state: State
    inbox: Mapping[int, Sequence[Message]]
    """By operator."""
    sources: list[Flow] = field(default_factory=list)
    outbox: list[Message] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    due_at: int = NEVER
    """The log's time from which a step would give rows, with no input and the clocks as they are."""


class Site(NamedTuple):
    """An operator's place in a running plan."""

    number: int
    task: int
    tasks: int
    duck: Duck
    sql_types: Mapping[str, str]
    arrow_types: Mapping[str, pa.DataType]
    memory: int | None
    """The most bytes that an operator may use in one step."""

    def require_room(self, count: int, *like: pa.RecordBatch) -> None:
        """Before making so many rows, each as wide as one of each of these together."""
        width = sum(_INDEX_BYTES + rows.nbytes // max(1, len(rows)) for rows in like)
        if self.memory and count * width * _COPIES_IN_A_STEP > self.memory:
            raise LimitExceeded(
                f"One batch of tuples makes {count:,} rows in a join or a window, which is past the memory "
                f"limit of {shown_size(self.memory)}. Narrow the query, or raise ROWTIDE_MAX_QUERY_MEMORY "
                "for the server or the worker that runs it."
            )

    def entry_id(self, key: bytes) -> str:
        """For an entry in suspense that must be found again."""
        return hashlib.sha256(b"%d %b" % (self.number, key)).hexdigest()[:16]

    def schema(self, columns: Iterable[str]) -> pa.Schema:
        return pa.schema([(name, self.arrow_types[name]) for name in columns])

    def typed(self, columns: Iterable[str]) -> str:
        """SQL for the table `rows`, with `n` and these columns in the types that Arrow does not tell."""
        casts = (f", CAST({quote(name)} AS {self.sql_types[name]}) AS {quote(name)}" for name in columns)
        return f"WITH typed AS NOT MATERIALIZED (SELECT n{''.join(casts)} FROM rows)"


class Operator(ABC):
    schema: pa.Schema
    """Of its rows, without their sign."""

    @abstractmethod
    def step(self, turn: Turn) -> Flow:
        """Take a step of each input, and give what follows from it."""


def with_sign(schema: pa.Schema) -> pa.Schema:
    return schema.append(pa.field(SIGN, pa.int8()))


def as_json(rows: pa.RecordBatch) -> list[bytes]:
    """For an entry in suspense."""
    rows = rows.select([name for name in rows.schema.names if " " not in name])
    try:
        named = to_dicts(rows) if rows.num_columns else [{}] * len(rows)
    except QueryError:
        named = [{} for _ in range(len(rows))]
    return [json.dumps(plain_json({as_written(k): v for k, v in row.items()})).encode() for row in named]
