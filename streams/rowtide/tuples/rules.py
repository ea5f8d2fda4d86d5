"""What a row of the right types must also satisfy. Publishers and readers apply the same rules."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.clock import micros
from rowtide.sql.conditions import Condition, failures
from rowtide.sql.duck import Duck
from rowtide_schemas.arrays import flags
from rowtide_schemas.durations import format_duration
from rowtide_schemas.errors import Fault
from rowtide_schemas.table import TableDefinition, TableOptions


class Rules:
    def __init__(self, definition: TableDefinition, duck: Duck) -> None:
        self._definition = definition
        self._duck = duck
        self._conditions = [Condition.of_check(check) for check in definition.checks]

    def faults(self, rows: pa.RecordBatch, arrivals: Integers | int) -> list[Fault]:
        """One fault for each bad row, in order. `arrivals` are in microseconds."""
        definition = self._definition
        faults = failures(self._duck, self._conditions, rows, definition.schema)
        if definition.options.event_time:
            faults += future_faults(event_times(rows, definition), arrivals, definition.options)
        if definition.key and pa.types.is_string((first := rows[definition.key[0]]).type):
            # A key that starts with a zero byte would be taken for Confluent Avro.
            for row in np.flatnonzero(flags(pc.starts_with(first, "\0"))).tolist():
                faults.append(Fault(row, definition.key[0], "a key cannot start with the character NUL"))
        return sorted({fault.row: fault for fault in reversed(faults)}.values(), key=lambda fault: fault.row)


def event_times(rows: pa.RecordBatch, definition: TableDefinition) -> pa.Array:
    """Microseconds, or null for a row that has none."""
    if not definition.options.event_time:
        return pa.nulls(len(rows), pa.int64())
    column = rows[definition.options.event_time]
    return (column.cast(pa.timestamp("us")) if pa.types.is_date(column.type) else column).view(pa.int64())


def future_faults(times: pa.Array, arrivals: Integers | int, options: TableOptions) -> list[Fault]:
    too_far_ahead = flags(pc.greater(times, arrivals + micros(options.max_future)))
    return [
        Fault(
            row,
            options.event_time,
            f"{np.datetime64(times[row].as_py(), 'us').astype('datetime64[s]')}Z is more than "
            f"{format_duration(options.max_future)} in the future (the table's max_future)",
        )
        for row in np.flatnonzero(too_far_ahead).tolist()
    ]
