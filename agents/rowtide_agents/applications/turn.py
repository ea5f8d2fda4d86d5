"""What an application's step is given, and what it can do. All of that is committed together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from rowtide.applications.databases import prompt
from rowtide.applications.finding import Blueprint
from rowtide.applications.progress import DUE
from rowtide.arrays import Integers, binary, pick
from rowtide.catalog import Table
from rowtide.catalog.applications import Installed
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.log import Records, Topic
from rowtide.publishing.outgoing import Outgoing
from rowtide.sql.duck import Input
from rowtide.state import State
from rowtide.suspense import entries
from rowtide.tuples import headers
from rowtide_agents.applications.outputs import Rows, deletes, upserts
from rowtide_agents.applications.store import Store
from rowtide_agents.steps import Delivery
from rowtide_schemas.arrays import Mask, present

T = TypeVar("T")

_TIME_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class Application(Blueprint):
    step: Callable[["Turn"], None]
    """It runs when there is input, and once a second. It may be run again, so it has no other effects."""


@dataclass(frozen=True, eq=False)
class Reference:
    """The same object comes again for as long as the table is unchanged."""

    rows: pa.Table
    digest: str


class Arrivals(NamedTuple):
    """Tuples of a stream, in order. A delete has its key, and NULL in the other columns."""

    rows: pa.RecordBatch
    deleted: Mask
    origins: pa.Array
    values: pa.Array
    times: Integers

    def take(self, rows: Sequence[int]) -> Self:
        chosen = np.array(rows, np.int64)
        parts = self.rows.take(chosen), self.deleted[chosen], self.origins.take(chosen)
        return type(self)(*parts, self.values.take(chosen), self.times[chosen])

    def frozen(self, row: int) -> bytes:
        """A row to keep for later. `Turn.thaw` gives it the columns that its table has then."""
        return int(self.times[row]).to_bytes(_TIME_BYTES) + bytes(self.values[row].as_py())


class Suspension(NamedTuple):
    id: str
    """Never one that has left suspense before."""
    reason: str
    source: str
    position: int
    frozen: bytes


class Turn:
    def __init__(
        self,
        engine: Engine,
        application: Installed,
        deliveries: Sequence[Delivery],
        references: Mapping[str, Reference],
        state: State,
        now: int,
    ) -> None:
        self.now = datetime.fromtimestamp(now / 1000, UTC)
        """By the log's clock."""
        self.references = references
        self.due: datetime | None = None
        """Set it to when time alone will next call for a step."""
        self._engine = engine
        self._application = application
        self._deliveries = defaultdict[Topic, list[Delivery]](list)
        for each in deliveries:
            self._deliveries[each.batch.partition.topic].append(each)
        self._state = state
        self._stores: list[Store[Any]] = []
        self._records: list[Records] = []
        self._arrivals = {name: list(self._read(table)) for name, table in application.streams.items()}

    def store(self, name: str, kind: type[T]) -> Store[T]:
        self._stores.append(store := Store(self._state, name, kind))
        return store

    def arrivals(self, stream: str) -> list[Arrivals]:
        return self._arrivals[stream]

    def _read(self, table: Table) -> Iterator[Arrivals]:
        """It suspends invalid records as the table's own agent will, so that no query need look for them."""
        for batch, times, _ in self._deliveries[table.tuples]:
            tuples = self._engine.tuples.read(table, batch)
            if tuples.rejected:
                self._enter(table, entries.of_rejected(tuples))
            origins, values = headers.origin_text(tuples.origins()), pick(batch.values, tuples.records)
            yield Arrivals(tuples.rows, tuples.deleted, origins, values, times[tuples.records])

    def thaw(self, stream: str, frozen: Sequence[bytes]) -> Arrivals:
        table, values = self._application.streams[stream], binary([each[_TIME_BYTES:] for each in frozen])
        times = np.array([int.from_bytes(each[:_TIME_BYTES]) for each in frozen], np.int64)
        rows, _, rejected = self._engine.tuples.decode(table, values, times)
        if rejected:
            raise Error(f"A waiting row of {table.name} cannot be read: {rejected[0].reason}.")
        return Arrivals(rows, np.zeros(len(rows), bool), pa.nulls(len(rows), pa.string()), values, times)

    def settled(self, stream: str) -> Iterator[str]:
        """The ids that have left the stream's suspense, whether by `release` or by being discarded."""
        for batch, *_ in self._deliveries[self._application.streams[stream].suspense]:
            if batch.values.null_count:
                for key in entries.ids_in(batch).filter(~present(batch.values)).drop_null().to_pylist():
                    yield key.decode(errors="replace")

    def query(self, sql: str, **tables: pa.RecordBatch) -> pa.RecordBatch:
        """Run a user's SQL on these rows and the references, in a sandbox."""
        given = {name: each.rows for name, each in self.references.items()} | tables
        inputs = {name: Input(rows) for name, rows in given.items()}
        with self._engine.bounded_duck.run(sql, None, inputs) as answer:
            return answer.whole()

    def publish(self, output: str, rows: Rows) -> None:
        if len(rows):
            table = self._application.outputs[output]
            self._write(table, upserts(self._engine, table, rows))

    def delete(self, output: str, keys: Sequence[Mapping[str, Any]]) -> None:
        if keys:
            table = self._application.outputs[output]
            columns = table.definition.key_columns
            rows = pa.RecordBatch.from_pylist(keys, pa.schema({c.name: c.arrow_type for c in columns}))
            self._write(table, deletes(table, rows))

    def _write(self, table: Table, tuples: Outgoing) -> None:
        self._records += tuples.records(table, self._application.agent_name.encode(), lane=0)

    def suspend(self, stream: str, suspensions: Sequence[Suspension]) -> None:
        """Show these in the stream's suspense, at the stage that has the application's name."""
        if suspensions:
            rows = [
                {
                    "id": each.id,
                    "stage": self._application.name,
                    "reason": each.reason[: entries.MAX_REASON],
                    "source": each.source,
                    "position": each.position,
                    "value": each.frozen[_TIME_BYTES:],
                    "published_at": 1000 * int.from_bytes(each.frozen[:_TIME_BYTES]),
                }
                for each in suspensions
            ]
            self._enter(
                self._application.streams[stream], pa.RecordBatch.from_pylist(rows, entries.ENTRY.arrow)
            )

    def _enter(self, table: Table, suspended: pa.RecordBatch) -> None:
        self._records.append(
            entries.records(table, *entries.encode(suspended, self._engine.catalog.registry))
        )

    def release(self, stream: str, ids: Sequence[str]) -> None:
        if ids:
            self._records.append(entries.tombstones(self._application.streams[stream], ids))

    def again(self) -> None:
        """Ask for another step at once. Queries of the outputs wait for that too."""
        self._records.append(prompt(self._application))

    def finish(self) -> list[Records]:
        """Not for the step to call."""
        for store in self._stores:
            store.flush()
        key, due = binary([DUE]), self.due.isoformat().encode() if self.due else b""
        if self._records or self._state.get(key)[0].as_py() != due:
            self._state.put(key, binary([due]))
        return self._records
