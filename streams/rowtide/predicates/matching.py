"""Finds the rows of a batch that a plain predicate holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.predicates.predicate import Predicate
from rowtide.predicates.values import Range, Values
from rowtide_schemas.arrays import Mask, flags


def matching(predicate: Predicate, rows: pa.RecordBatch) -> Mask:
    found = np.zeros(len(rows), bool)
    for case in predicate.cases:
        inside = np.ones(len(rows), bool)
        for name, values in case.items():
            inside &= _among(rows[name], values)
        found |= inside
    return found


def _among(column: pa.Array, values: Values) -> Mask:
    if (~values).points is not None and values.points is None:
        return ~_among(column, ~values)
    if pa.types.is_floating(column.type):
        # This makes zero of minus zero, which is_in would tell apart.
        column = pc.add(column, pa.scalar(0, column.type))
    points = [each.low for each in values.ranges if each.is_point]
    found = flags(column.is_null()) & values.has_null
    if points:
        found |= flags(pc.is_in(column, pa.array(points, column.type)))
    for each in values.ranges:
        if not each.is_point:
            found |= _within(column, each)
    return found


def _within(column: pa.Array, bounds: Range) -> Mask:
    inside = flags(column.is_valid()).copy()
    if bounds.low is not None:
        # Not being below is not the same as being above, for NaN.
        below = pc.less if bounds.includes_low else pc.less_equal
        inside &= ~flags(below(column, pa.scalar(bounds.low, column.type)))
    if bounds.high is not None:
        below = pc.less_equal if bounds.includes_high else pc.less
        inside &= flags(below(column, pa.scalar(bounds.high, column.type)))
    return inside
