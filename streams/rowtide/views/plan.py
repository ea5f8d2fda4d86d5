"""A compiled view. The catalog keeps it, so that no later compiler can change what the view's state means.

Columns have names such as `price#12`, which are unique in a plan. Times are microseconds.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from rowtide.formats import load_model
from rowtide_schemas.table import HIDDEN_KEY

FORMAT = 1
"""Of a plan, and so of the state and the messages of the view that runs it."""

PARTITION, OFFSET = "rowtide partition", "rowtide offset"
"""What identifies a tuple of a table's history."""

Names = tuple[str, ...]


def as_written(text: str) -> str:
    """A column's name, or SQL, without the numbers that tell columns apart."""
    return re.sub(r'"(\w+)#\d+"|#\d+', lambda found: found[1] or "", text)


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Expression(_Part):
    sql: str
    columns: Names
    lenient: str | None = None
    """For a condition: the same, but with NULL for each side of an AND or OR that fails."""


class Order(_Part):
    column: str
    descending: bool = False
    nulls_first: bool = False


class Expiry(_Part):
    """A row can change no more, and affect no other, once the view is closed up to `column` plus `lag`."""

    column: str
    lag: int
    leading: bool = True
    """Whether the column comes first in the state's keys. If not, it takes an index."""


class Source(_Part):
    table_id: str
    table: str
    reading: Literal["latest", "history", "continuous"]
    """Only a table with a key has latest rows. The last is history from when the query begins."""
    partitions: int
    columns: dict[str, str]
    """The SQL type of each that is used, by its name in the table."""
    retention: int | None = None
    time: str | None = None
    """In a view with a grace period, the column that moves the clock."""
    windows: tuple[tuple[int, int], ...] = ()
    """Slides and sizes. A tuple is late once any such window that holds it has closed."""
    created: int = 0
    """When the table was, since which a partition with no tuple has been silent."""

    @property
    def keyed(self) -> bool:
        return self.reading == "latest"


class _Node(_Part):
    columns: Names
    """Those that it gives."""

    def inputs(self) -> "list[Node]":
        return []


class _Unary(_Node):
    input: "Node"

    def inputs(self) -> "list[Node]":
        return [self.input]


class Scan(_Node):
    kind: Literal["scan"] = "scan"
    source: int
    names: Names
    """What the table calls each column."""


class Project(_Unary):
    kind: Literal["project"] = "project"
    conditions: tuple[Expression, ...] = ()
    computed: dict[str, Expression] = {}
    identity: Names | None = None
    """The key of rows that may be retracted, so that one which fails can leave suspense again."""


class Windows(_Unary):
    kind: Literal["windows"] = "windows"
    time: str
    slide: int
    size: int
    start: str
    end: str


class Exchange(_Unary):
    """Brings rows that agree in `by` to one task."""

    kind: Literal["exchange"] = "exchange"
    by: Names
    identity: Names | None = None


class Accumulator(_Part):
    function: Literal["count", "sum", "exact sum", "deviation", "least", "greatest", "recomputed"]
    output: str
    arguments: Names
    """For least and greatest: what is compared, and then what is given."""
    remembers: bool = False
    """Whether it keeps each distinct set of arguments, with a count."""
    sql: str | None = None


class Summarize(_Unary):
    """Aggregates one batch, so that less is exchanged."""

    kind: Literal["summarize"] = "summarize"
    groups: Names
    accumulators: tuple[Accumulator, ...]


class Aggregate(_Unary):
    kind: Literal["aggregate"] = "aggregate"
    groups: Names
    accumulators: tuple[Accumulator, ...]
    summarized: bool
    expiry: Expiry | None = None


class Side(_Part):
    input: "Node"
    on: Names
    key: Names
    preserved: bool
    """Whether a row with no match is given anyway."""
    retracts: bool
    time: str | None = None
    expiry: Expiry | None = None


class _Binary(_Node):
    left: Side
    right: Side
    key: Names

    def inputs(self) -> "list[Node]":
        return [self.left.input, self.right.input]


class Join(_Binary):
    kind: Literal["join"] = "join"
    conditions: tuple[Expression, ...]
    interval: tuple[int, int] | None = None
    """The least and the most by which the right's time can follow the left's."""
    retracts: bool


class AsofJoin(_Binary):
    kind: Literal["asof"] = "asof"
    comparison: Literal[">=", ">", "<=", "<"]
    """Of the left's time with the right's."""


class Shortlist(_Unary):
    """Drops the rows that cannot win because of others in their own batch, so that less is exchanged."""

    kind: Literal["shortlist"] = "shortlist"
    partition: Names
    order: tuple[Order, ...]
    limit: int


class Top(_Unary):
    kind: Literal["top"] = "top"
    partition: Names
    order: tuple[Order, ...]
    """It ends with the input's key, so there are no ties."""
    skip: int
    limit: int
    rank: str | None
    key: Names
    keeps_losers: bool
    """They are needed only if a winner can be retracted."""
    expiry: Expiry | None = None


class Sessions(_Part):
    time: str
    gap: int

    @property
    def columns(self) -> Names:
        return (self.time,)


class Recompute(_Unary):
    """Works out `added` again for each partition that a batch touches."""

    kind: Literal["recompute"] = "recompute"
    partition: Names
    key: Names
    added: Names
    query: Expression | Sessions
    """SQL gives `added` and then `n`, from the table `typed`. Sessions add their starts and ends."""
    expiry: Expiry | None = None


class Branch(_Part):
    input: "Node"
    names: Names
    key: Names


class Union(_Node):
    kind: Literal["union"] = "union"
    branches: tuple[Branch, ...]
    identity: str | None
    """The last column, which is made of a branch's number and its key."""

    def inputs(self) -> "list[Node]":
        return [branch.input for branch in self.branches]


class Hold(_Unary):
    """Keeps rows back until they are final."""

    kind: Literal["hold"] = "hold"
    key: Names
    expiry: Expiry


Node = Annotated[
    Scan
    | Project
    | Windows
    | Exchange
    | Summarize
    | Aggregate
    | Join
    | AsofJoin
    | Shortlist
    | Top
    | Recompute
    | Union
    | Hold,
    Field(discriminator="kind"),
]


class Timing(_Part):
    grace: int
    idle: int
    reach: int
    """Once the view is closed this far past its newest tuple, nothing is open."""


class Plan(_Part):
    format: int = FORMAT
    root: Node
    sources: tuple[Source, ...]
    types: dict[str, str]
    outputs: dict[str, str]
    """The root's column for each of the result's."""
    identity: Names
    """The root's columns that tell its rows apart."""
    key: Names
    """The result's columns that do, which may be `HIDDEN_KEY` alone."""
    retracts: bool
    timing: Timing | None = None

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        return load_model("A view's plan", cls, stored, FORMAT)

    @property
    def result_types(self) -> dict[str, str]:
        hidden = {HIDDEN_KEY: "BLOB"} if HIDDEN_KEY in self.key else {}
        return {name: self.types[column] for name, column in self.outputs.items()} | hidden

    @property
    def groups(self) -> bool:
        return any(node.kind in ("summarize", "aggregate", "top") for node, _ in walk(self.root))

    @property
    def needs_ticks(self) -> bool:
        """Whether the passing of time alone can change it."""
        return self.timing is not None or any(source.retention for source in self.sources)

    @property
    def hops(self) -> int:
        """The most exchanges that a change passes through."""
        return _hops(self.root)


def walk(node: Node, depth: int = 0) -> Iterator[tuple[Node, int]]:
    yield node, depth
    for each in node.inputs():
        yield from walk(each, depth + 1)


def _hops(node: Node) -> int:
    return isinstance(node, Exchange) + max(map(_hops, node.inputs()), default=0)
