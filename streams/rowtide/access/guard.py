"""Holds a publish to the row and column grants of its account."""

import asyncio

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.access.sight import Sight
from rowtide.clock import now_micros
from rowtide.engine import Engine
from rowtide.errors import Refusal, RowsForbidden
from rowtide.latest.winners import Winners
from rowtide.publishing.outgoing import Outgoing
from rowtide_schemas.arrays import Mask, flags

_MOST_REFUSALS = 2000


async def require_granted(engine: Engine, sight: Sight, tuples: Outgoing, user: str) -> None:
    """A tuple replaces its key's whole row, so that row must be within the grants too."""
    table = sight.table
    values = tuples.batch["value"]
    now = max(now_micros() // 1000, table.versions[-1].since + 1)
    outside = await asyncio.to_thread(_outside, engine, sight, values, np.full(len(values), now))
    replacing = np.zeros(len(values), bool)
    if table.definition.key:
        keys = tuples.batch["key"]
        async with engine.latest.snapshot(table) as store:
            replaced = Winners.of(await asyncio.to_thread(store.lookup, keys.unique().to_pylist()))
        if len(replaced.keys):
            arrivals = replaced.times_and_arrivals()[1]
            others = await asyncio.to_thread(_outside, engine, sight, replaced.values, arrivals)
            replacing = flags(pc.is_in(keys, replaced.keys.filter(others)))
    refuse_outside(sight, outside, replacing, user)


def refuse_outside(sight: Sight, outside: Mask, replacing: Mask, user: str) -> None:
    if rows := np.flatnonzero(outside | replacing)[:_MOST_REFUSALS].tolist():
        limit = f"outside what {user} may publish to {sight.table.name}: {_granted(sight)}"
        reasons = {True: f"it is {limit}", False: f"it would replace one that is {limit}"}
        refusals = [Refusal("row", row + 1, None, reasons[bool(outside[row])], b"") for row in rows]
        raise RowsForbidden(refusals, "Nothing was published.")


def _outside(engine: Engine, sight: Sight, values: pa.Array, arrivals: np.ndarray) -> Mask:
    rows, readable, _ = engine.tuples.decode(sight.table, values, arrivals)
    outside = np.ones(len(values), bool)
    outside[readable] = outside_grants(sight, rows)
    return outside


def outside_grants(sight: Sight, rows: pa.RecordBatch) -> Mask:
    covered = np.zeros(len(rows), bool)
    for share, met in sight.coverage(rows).items():
        covered |= met & _at_defaults(sight, rows, besides=share.columns)
    return ~covered


def _at_defaults(sight: Sight, rows: pa.RecordBatch, *, besides: frozenset[str]) -> Mask:
    """The rows whose other columns hold nothing that a publisher chose."""
    table = sight.table.definition
    # A computed default that no grant covers was worked out here, and has no one value to compare with.
    computed = table.computed_defaults.keys() - sight.columns
    unchosen = np.ones(len(rows), bool)
    for column in table.schema.columns:
        if column.name not in besides | computed:
            pair = pa.record_batch(
                {"given": rows[column.name], "usual": pa.repeat(column.default_value, len(rows))}
            )
            same = sight.duck.evaluate("SELECT given IS NOT DISTINCT FROM usual FROM rows", rows=pair)
            unchosen &= same[0].to_numpy(zero_copy_only=False)
    return unchosen


def _granted(sight: Sight) -> str:
    names = sight.table.definition.schema.names
    parts = set()
    for share in sight.shares:
        listed = ", ".join(name for name in names if name in share.columns)
        columns = "rows" if share.columns.issuperset(names) else f"the columns {listed}"
        parts.add(f"{columns} where {share.rows.label}" if share.rows else columns)
    return "; or ".join(sorted(parts))
