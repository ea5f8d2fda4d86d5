"""Decoded rows for subscribers to be matched against, whether they come from the log or from a store."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers, pick
from rowtide.catalog import Table
from rowtide.latest.winners import Winners
from rowtide.queries.visibility import decode_winners, with_pseudo_columns
from rowtide.tuples.decoding import TupleReader
from rowtide_schemas.arrays import Mask


class View(Enum):
    """What a subscriber is shown of a table's tuples."""

    TUPLES = auto()
    """Each of them. A delete has only its key."""
    GUARDED = auto()
    """The same, but a delete has the row that it removed, for a row grant to judge."""
    LATEST = auto()
    """For each one that wins: the row that it replaced, marked as deleted, and then its own."""


@dataclass(frozen=True, eq=False)
class Entries:
    """What costs a pass over the records is worked out only if it is called for."""

    rows: pa.RecordBatch
    deleted: Mask
    times: Callable[[], Integers]
    origins: Callable[[], pa.Array]
    locations: Callable[[], Integers] | None = None
    """The partition and offset of the tuple that caused each entry."""

    @classmethod
    def of_winners(cls, tuples: TupleReader, table: Table, winners: Winners, *, deleted: bool) -> Self:
        rows, times = decode_winners(tuples, table, winners)
        return cls(rows, np.full(len(rows), deleted), lambda: times, lambda: winners.origins)

    @classmethod
    def gather(cls, parts: Sequence["Entries"], order: Integers) -> Self:
        """The entries at `order`, counting through the parts in turn."""
        locations = [part.locations for part in parts if part.locations]
        return cls(
            pa.concat_batches([part.rows for part in parts]).take(order),
            np.concatenate([part.deleted for part in parts])[order],
            cache(lambda: np.concatenate([part.times() for part in parts])[order]),
            cache(lambda: pa.concat_arrays([part.origins() for part in parts]).take(order)),
            cache(lambda: np.concatenate([each() for each in locations])[order]) if locations else None,
        )

    def columns(self, indexes: Integers, pseudo_columns: Sequence[str]) -> pa.RecordBatch:
        """The rows at these rising indexes."""
        return with_pseudo_columns(
            pick(self.rows, indexes),
            pseudo_columns,
            lambda: self.times()[indexes],
            lambda: pick(self.origins(), indexes),
        )


def blank(rows: pa.RecordBatch, which: Mask, *, but: Collection[str]) -> pa.RecordBatch:
    """Make these rows NULL, but for some columns."""
    if not which.any():
        return rows
    indexes = pa.array(np.arange(len(rows)), mask=which)
    columns = [rows[name] if name in but else rows[name].take(indexes) for name in rows.schema.names]
    return pa.record_batch(columns, schema=rows.schema)
