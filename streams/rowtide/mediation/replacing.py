"""The rows that a write to a foreign table would replace, as its sources have them now."""

from collections.abc import Sequence
from contextlib import aclosing
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from rowtide.arrays import keep
from rowtide.mediation.roster import Member
from rowtide.mediation.suppliers import Supplier
from rowtide.predicates import Predicate, Values
from rowtide.sql.needs import Need
from rowtide_schemas.arrays import Mask

_KEYS_A_QUERY = 2000


def whole_source(producer: Member) -> Member:
    """With the rows that its predicate leaves out, since their keys are taken too."""
    fixed = producer.pinned.keys() - producer.entry.columns.keys()
    return Member(producer.entry.model_copy(update={"where": None}), producer.predicate.only(fixed))


async def stored_rows(supplier: Supplier, names: Sequence[str], keys: pa.RecordBatch) -> pa.RecordBatch:
    """Those with any of these keys, in the named columns."""
    key, schema = keys.schema.names, supplier.table.definition.schema.arrow
    found = [pa.RecordBatch.from_pylist([], schema).select(names)]
    for start in range(0, len(keys), _KEYS_A_QUERY):
        some = keys[start : start + _KEYS_A_QUERY]
        where = reduce(
            Predicate.__and__, (Predicate.on(name, Values.of(some[name].to_pylist())) for name in key)
        )
        async with aclosing(supplier.rows(Need(names, where))) as batches:
            found += [keep(batch, among(batch, some)).select(names) async for batch in batches]
    return pa.concat_batches(found)


def among(rows: pa.RecordBatch, keys: pa.RecordBatch) -> Mask:
    """Which rows have one of these keys."""
    wanted = set(_tuples(keys))
    return np.array([key in wanted for key in _tuples(rows.select(keys.schema.names))], bool)


def latest(stored: pa.RecordBatch, rows: pa.RecordBatch, key: Sequence[str], time: str | None) -> Mask:
    """The rows that neither a later one nor a stored one outranks."""
    both = pa.concat_batches([stored, rows])
    times = both[time].to_pylist() if time else [None] * len(both)
    best: dict[tuple[Any, ...], tuple[bool, Any, int]] = {}
    for row, (own, moment) in enumerate(zip(_tuples(both.select(key)), times, strict=True)):
        rank = moment is not None, moment, row
        best[own] = max(best.get(own, rank), rank)
    has_won = np.zeros(len(both), bool)
    has_won[[row for _, _, row in best.values()]] = True
    return has_won[len(stored) :]


def _tuples(rows: pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))
