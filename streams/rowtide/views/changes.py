"""What flows between operators: a batch of rows, each added or retracted.

Every stream has a key, and one task alone gives any one key's changes. They come in order, and alternate:
a row is retracted, exactly as it was added, before another is added under its key.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.views.groups import Groups
from rowtide.views.packing import pack
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask, Numbers

SIGN = "rowtide sign"
"""The last column: 1 or -1. No column of a table has a space in its name."""


def signed(rows: pa.RecordBatch, sign: int | Numbers) -> pa.RecordBatch:
    return rows.append_column(SIGN, arrays.from_numbers(np.broadcast_to(sign, len(rows)), pa.int8()))


def signs(changes: pa.RecordBatch) -> Numbers:
    return arrays.numbers(changes[SIGN])


def only_adds(changes: pa.RecordBatch) -> bool:
    return bool((signs(changes) > 0).all())


def batch_of(columns: Sequence[pa.Array], schema: pa.Schema, count: int) -> pa.RecordBatch:
    """Even with no columns, it has so many rows."""
    if not columns:
        return pa.record_batch([pa.nulls(count)], ["nothing"]).select([])
    return pa.record_batch(columns, schema=schema)


def nulls(schema: pa.Schema, count: int = 0) -> pa.RecordBatch:
    return batch_of([pa.nulls(count, field.type) for field in schema], schema, count)


def concat(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    filled = [part for part in parts if len(part)] or parts[:1]
    return filled[0] if len(filled) == 1 else pa.concat_batches(filled)


def beside(*parts: pa.RecordBatch) -> pa.RecordBatch:
    schema = pa.schema([field for part in parts for field in part.schema])
    return batch_of([column for part in parts for column in part.columns], schema, len(parts[0]))


def packed(rows: pa.RecordBatch) -> pa.Array:
    return pack([rows[name] for name in rows.schema.names if name != SIGN], len(rows))


def differ(rows: pa.RecordBatch, others: pa.RecordBatch) -> Mask:
    return arrays.flags(pc.not_equal(packed(rows), packed(others)))


def retractions_first(changes: pa.RecordBatch) -> pa.RecordBatch:
    return changes.take(np.argsort(signs(changes), kind="stable"))


class Net(NamedTuple):
    """What some changes come to."""

    retracted: Integers
    added: Integers
    removed: Integers
    """The retractions with nothing added in their place."""

    @classmethod
    def of(cls, changes: pa.RecordBatch, key: Sequence[str]) -> Self:
        groups, sign = Groups.by(changes, key), signs(changes)
        first, last = groups.firsts(), groups.lasts()
        was, is_now = sign[first] < 0, sign[last] > 0
        changed = np.ones(len(first), bool)
        if (both := was & is_now).any():
            changed[both] = differ(changes.take(first[both]), changes.take(last[both]))
        return cls(first[was & changed], last[is_now & changed], first[was & ~is_now])


def net(changes: pa.RecordBatch, key: Sequence[str]) -> pa.RecordBatch:
    """At most one retraction and one addition for each key, with all the retractions first."""
    if only_adds(changes):
        return changes
    retracted, added, _ = Net.of(changes, key)
    return changes.take(np.concatenate([retracted, added]))


def complete(rows: pa.RecordBatch, columns: Sequence[str]) -> Mask:
    """The rows with no NULL in these columns."""
    mask = np.ones(len(rows), bool)
    for name in columns:
        mask &= ~arrays.flags(rows[name].is_null()) if rows[name].null_count else True
    return mask


def expand(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """Every number in each of these ranges, beside the index of its range."""
    counts = np.maximum(ends - starts, 0)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]
