"""A source's `where`. A row on which it fails is neither in nor out, and so goes to suspense."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.connectors.sourcing.typed import as_json
from rowtide.errors import Refusal
from rowtide.sql.conditions import Condition, failures, satisfied, verdict
from rowtide.sql.duck import Duck
from rowtide_schemas.arrays import Mask
from rowtide_schemas.errors import Fault
from rowtide_schemas.schema import RecordSchema


def filtered(
    duck: Duck, condition: Condition, rows: pa.RecordBatch, schema: RecordSchema
) -> tuple[Mask, list[Fault]]:
    passes, fault = verdict(duck, condition, rows, schema)
    if not fault:
        return passes, []
    [is_out] = satisfied(duck, [condition._replace(test=f"NOT ({condition.test})")], rows, schema)
    failed = np.flatnonzero(~passes & ~is_out)
    faults = failures(duck, [condition], rows.take(failed), schema)
    return (passes, [replace(each, row=int(failed[each.row])) for each in faults])


def refusals_of(faults: list[Fault], rows: pa.RecordBatch, place: str, numbers: Integers) -> list[Refusal]:
    return [
        Refusal(
            place,
            int(numbers[each.row]),
            each.column,
            each.reason,
            as_json(rows[each.row : each.row + 1].to_pylist()[0]),
        )
        for each in faults
    ]
