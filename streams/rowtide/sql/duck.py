"""What Rowtide asks of DuckDB, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from rowtide.errors import QueryError

if TYPE_CHECKING:
    from rowtide.sql.parameters import Bindings
    from rowtide_schemas.schema import Column


class Aborted(QueryError):
    """A query was stopped for a reason that says nothing about its rows."""


class Refused(Aborted):
    """The SQL was not run."""


class Stream(Protocol):
    """Batches that DuckDB may read more than once, from any thread, and may leave unfinished."""

    @property
    def schema(self) -> pa.Schema: ...

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...


class Input(NamedTuple):
    """A table for one query to read."""

    rows: pa.RecordBatch | pa.Table | Stream
    columns: Sequence["Column"] = ()
    """These have their SQL types, and any others the types that Arrow's imply."""


class Answer(NamedTuple):
    names: Sequence[str]
    sql_types: Sequence[str]
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]

    def whole(self) -> pa.RecordBatch:
        batches = list(self.batches) or [pa.RecordBatch.from_pylist([], self.schema)]
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


class Interrupter:
    """Stops a query from another thread. Repeat it until the query ends: one not yet begun does not hear."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._stop: Callable[[], None] | None = None

    def interrupt(self) -> None:
        with self._lock:
            if self._stop:
                self._stop()

    @contextmanager
    def calling(self, stop: Callable[[], None]) -> Iterator[None]:
        self._stop = stop
        try:
            yield
        finally:
            with self._lock:
                self._stop = None


class Query(NamedTuple):
    """The arguments of `Duck.run`."""

    sql: str
    bindings: "Bindings"
    inputs: Mapping[str, Input]
    interrupter: Interrupter
    other_columns: Sequence[str]


class Duck(ABC):
    """DuckDB, locked away from files, extensions and variables. Calls block, and any thread may make them."""

    def run(
        self,
        sql: str,
        bindings: "Bindings | None",
        inputs: Mapping[str, Input],
        *,
        interrupter: Interrupter | None = None,
        other_columns: Sequence[str] = (),
    ) -> AbstractContextManager[Answer]:
        """Run one SELECT, whose batches can be read inside the block.

        An error about an unknown column suggests one of the inputs' columns, or of `other_columns`.
        """
        return self.start(Query(sql, bindings or {}, inputs, interrupter or Interrupter(), other_columns))

    @abstractmethod
    def start(self, query: Query) -> AbstractContextManager[Answer]: ...

    @abstractmethod
    def check_syntax(self, sql: str) -> None:
        """sqlglot accepts more than DuckDB does, and what it makes of the rest may not be what was meant."""

    @abstractmethod
    def close(self) -> None: ...

    def evaluate(
        self,
        sql: str,
        bindings: "Bindings | None" = None,
        *,
        rows: pa.RecordBatch | None = None,
        columns: Sequence["Column"] = (),
    ) -> pa.RecordBatch:
        """Run a small query, in which `rows` is a table whose `columns` have their SQL types."""
        with self.run(sql, bindings, {} if rows is None else {"rows": Input(rows, columns)}) as answer:
            return answer.whole()
