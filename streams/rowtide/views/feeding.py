"""Turns a table's tuples into a dataflow's arrivals: within the grants, and in the columns as planned."""

import uuid

import numpy as np
import pyarrow as pa

from rowtide.access.sight import Sight
from rowtide.arrays import Integers, keep, pick
from rowtide.catalog import Table
from rowtide.errors import SchemaError
from rowtide.latest.winners import Winners
from rowtide.queries.visibility import decode_winners, with_pseudo_columns
from rowtide.sql.plan import PSEUDO_COLUMNS
from rowtide.tuples.decoding import TupleReader, Tuples
from rowtide.views.operators.base import Failure, as_json
from rowtide.views.operators.sources import Appended, Contended
from rowtide.views.plan import OFFSET, PARTITION, Plan
from rowtide.views.types import canonical
from rowtide_schemas.arrays import Mask, present
from rowtide_schemas.conform import conform_column
from rowtide_schemas.schema import Column


class Feeder:
    """For one source, and the table as it is now. Rows that no longer fit the plan gather in `failures`."""

    def __init__(self, plan: Plan, number: int, table: Table, sight: Sight | None) -> None:
        self.failures: list[Failure] = []
        self._number = number
        self._source = plan.sources[number]
        self._table = table
        self._sight = sight
        self._pseudo_columns = [name for name in PSEUDO_COLUMNS if name in self._source.columns]

    def of_tuples(self, tuples: Tuples, wanted: Mask | None = None) -> Appended:
        batch, kept = tuples.batch, ~tuples.deleted if wanted is None else wanted & ~tuples.deleted
        return self.of_rows(
            batch.partition.number,
            with_pseudo_columns(tuples.rows, self._pseudo_columns, tuples.times, tuples.origins),
            kept,
            pick(batch.offsets(), tuples.records),
            int(batch.append_times.max(initial=0)) * 1000,
        )

    def of_rows(
        self,
        partition: int,
        rows: pa.RecordBatch,
        wanted: Mask,
        offsets: Integers,
        arrival: int,
    ) -> Appended:
        """`rows` has the table's columns, and any pseudo-columns that the source uses."""
        rows, usable = self._as_planned(rows, wanted)
        return Appended(self._number, partition, keep(rows, usable), offsets[usable], arrival)

    def of_winners(self, reader: TupleReader, winners: Winners) -> Contended:
        living = present(winners.values).copy()
        alive = winners.keep(living)
        rows, times = decode_winners(reader, self._table, alive)
        rows = with_pseudo_columns(rows, self._pseudo_columns, lambda: times, lambda: alive.origins)
        rows, usable = self._as_planned(rows, np.ones(len(rows), bool))
        living[living] = usable
        every_time = winners.times_and_arrivals()[0]
        return Contended(self._number, winners.keys, winners.stamps, every_time, living, keep(rows, usable))

    def _as_planned(self, rows: pa.RecordBatch, wanted: Mask) -> tuple[pa.RecordBatch, Mask]:
        if self._sight:
            rows, visible = self._sight.apply(rows)
            wanted = wanted & visible
        given, usable = dict(zip(rows.schema.names, rows.columns, strict=True)), wanted.copy()
        for name, sql_type in self._source.columns.items():
            if name in (*PSEUDO_COLUMNS, PARTITION, OFFSET):
                continue
            column = planned_column(self._table, name)
            given[name] = given.pop(column.name)
            if canonical(column.sql_type) != sql_type:
                given[name], faults = conform_column(given[name], Column.from_sql(name, sql_type))
                for fault in (fault for fault in faults if usable[fault.row]):
                    usable[fault.row] = False
                    reason = (
                        f"{fault}, which it was when the view was made. "
                        "Replace the view, or drop and create it."
                    )
                    [row] = as_json(rows.slice(fault.row, 1))
                    self.failures.append(
                        Failure(uuid.uuid4().hex[:16], "view", reason, self._source.table, 0, row)
                    )
        rows = pa.record_batch(given)
        if self._source.time:  # A late tuple goes to suspense whole.
            return rows, usable
        # Decoded columns are freed only all together, so those in use are copied.
        used = rows.select([name for name in given if name in self._source.columns])
        return pa.concat_batches([used]), usable


def planned_column(table: Table, name: str) -> Column:
    """The column that had this name, which may since have been renamed."""
    for column in table.definition.schema.columns:
        if name in (column.name, *column.aliases):
            return column
    raise SchemaError(f"{table.name} no longer has the column {name}.")
