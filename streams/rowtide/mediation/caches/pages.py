"""Lays rows out as pages of Arrow, in the order of their key, so that a lookup reads just one."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import slices
from rowtide.predicates import Predicate, Values

_PAGE_BYTES = 256 * 1024
_ORDERED = (
    pa.types.is_integer,
    pa.types.is_string,
    pa.types.is_decimal,
    pa.types.is_date,
    pa.types.is_timestamp,
)


def paged(rows: pa.Table, key: Sequence[str]) -> list[bytes]:
    """If there are several, the first has only each other's least and greatest value of each key column."""
    order = [name for name in key if any(test(rows.schema.field(name).type) for test in _ORDERED)]
    if order and rows.nbytes > _PAGE_BYTES:
        # The sort is stable, which matters to a source that repeats a key: its last row wins.
        rows = rows.sort_by([(name, "ascending") for name in order])
    pages = [page for batch in rows.combine_chunks().to_batches() for page in slices(batch, size=_PAGE_BYTES)]
    if len(pages) > 1:
        bounds = {name: pa.array([pc.min_max(page[name]) for page in pages]) for name in order}
        pages.insert(0, pa.record_batch(bounds))
    return [_packed(page) for page in pages]


def unpacked(page: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(page).read_next_batch()


def pages_within(where: Predicate, first: pa.RecordBatch, count: int) -> Sequence[int]:
    """The numbers of those that may have such rows, of `count` with the first."""
    numbers: Sequence[int] = range(1, count)
    for name in where.columns.intersection(first.schema.names):
        values, (lows, highs) = where.values(name), (each.to_pylist() for each in first[name].flatten())
        numbers = [each for each in numbers if _meets(values, lows[each - 1], highs[each - 1])]
    return numbers


def _meets(values: Values, low: Any, high: Any) -> bool:
    if values.has_null or low is None:
        return values.has_null
    cuts_before = bisect_right(values.cuts, (low, False))
    is_low_inside = values.starts_inside != bool(cuts_before % 2)
    return is_low_inside or bisect_left(values.cuts, (high, True)) > cuts_before


def _packed(page: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, page.schema) as writer:
        writer.write_batch(page)
    return bytes(sink.getvalue())
