"""Passes over the row groups of a Parquet file whose statistics prove that they have no wanted row."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rowtide.predicates import Predicate, Values
from rowtide.predicates.values import ANY, NULL
from rowtide_schemas.datatypes import Kind
from rowtide_schemas.schema import Column


def groups_that_may_match(
    file: Any, columns: Mapping[str, Column], where: Predicate
) -> Iterator[tuple[int, int]]:
    """Each one's index, and the number of its first row. `columns` are by the file's names."""
    judged = {
        column.name: position
        for position, leaf in enumerate(file.schema)
        if leaf.name == leaf.path
        and (column := columns.get(leaf.name))
        and column.name in where.columns
        and _ranks_alike(file.schema_arrow.field(leaf.name).type, column)
    }
    first = 1
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        held = {name: _possible(group.column(at).statistics, group.num_rows) for name, at in judged.items()}
        if where.overlaps(Predicate((held,))):
            yield index, first
        first += group.num_rows


def _ranks_alike(stored: pa.DataType, column: Column) -> bool:
    """Whether values stay as they are in the column. Text that is read as a number or a UUID does not."""
    types, wanted = pa.types, column.arrow_type
    if types.is_dictionary(stored):
        return _ranks_alike(stored.value_type, column)
    if types.is_timestamp(stored) and types.is_timestamp(wanted):
        return bool(stored.unit != "ns" and bool(stored.tz) == bool(wanted.tz))
    if types.is_integer(stored):
        return column.field.type.kind is Kind.INTEGER
    if stored in (pa.string(), pa.large_string()):
        return column.field.type.kind is Kind.TEXT
    return bool(stored == wanted)


def _possible(statistics: Any, row_count: int) -> Values:
    if statistics is None:
        return ANY
    nulls = statistics.null_count if statistics.has_null_count else None
    if nulls == row_count:
        return NULL
    # Long text may be cut in the middle of a character, and a date may be beyond Python's.
    with suppress(ValueError, OverflowError):
        if statistics.has_min_max and (least := statistics.min) <= (greatest := statistics.max):
            values = Values.above(least, inclusive=True) & Values.below(greatest, inclusive=True)
            if isinstance(least, float):
                # Statistics leave out NaN, which is above every other number.
                values |= Values.above(math.inf, inclusive=True)
            return values if nulls == 0 else values | NULL
    return ANY
