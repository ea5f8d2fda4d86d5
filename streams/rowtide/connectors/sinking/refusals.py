"""Finds the rows that a sink's target will not take, keeps them in suspense, and takes them back."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from rowtide.arrays import TIMESTAMP
from rowtide.catalog import Catalog, Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.events import Changes
from rowtide.connectors.protocol import RowRefused, Sink
from rowtide.connectors.sinking.selection import Selection
from rowtide.connectors.sinking.taken import Taken
from rowtide.engine import Engine
from rowtide.latest.winners import Contender, Winners, renewed
from rowtide.log import Batch, Records
from rowtide.suspense import entries
from rowtide.tuples import headers


def write_what_fits(sink: Sink, changes: Changes[pa.RecordBatch]) -> dict[int, str]:
    """Returns the reason for each row that was left out. It runs on the sink's thread."""
    return dict(refusals(sink, lambda start, stop: sink.write(changes.part(start, stop)), 0, len(changes)))


def refusals(
    sink: Sink, write: Callable[[int, int], None], start: int, stop: int
) -> Iterator[tuple[int, str]]:
    """Writes the rows in order, in halves wherever one is refused, and gives each such row and its reason."""
    try:
        write(start, stop)
    except RowRefused as refusal:
        reason = sink.options.scrubbed(str(refusal))
    else:
        return
    if stop - start == 1:
        yield start, reason
    else:
        half = (start + stop) // 2
        yield from refusals(sink, write, start, half)
        yield from refusals(sink, write, half, stop)


def suspended(
    catalog: Catalog, sink: Connector, selection: Selection, taken: Taken, reasons: Mapping[int, str]
) -> Records:
    """A replay gives the same ids. A retry gives new ones, since an id that is settled stays so."""
    table, rows = selection.table, sorted(reasons)
    refused = taken.take(np.array(rows))
    keys, locations = refused.keys(table), refused.locations
    names = (f"{sink.id} {sink.epoch} {taken.attempt} {location}" for location in locations.tolist())
    columns = [
        [blake2b(name.encode(), digest_size=8).hexdigest() for name in names],
        [str(sink)] * len(rows),
        [reasons[row][: entries.MAX_REASON] for row in rows],
        [table.tuples.name] * len(rows),
        locations[:, 0].astype(np.int32),
        locations[:, 1].copy(),
        keys,
        refused.values,
        headers.origin_text(refused.origins),
        pa.array(refused.times, TIMESTAMP),
    ]
    batch = pa.record_batch(columns, schema=entries.ENTRY.arrow)
    return entries.records(table, *entries.encode(batch, catalog.registry))


async def returned(engine: Engine, selection: Selection, retries: Batch) -> list[Taken]:
    take = _as_refused if selection.shape.is_history else _as_now
    batches = entries.decode(retries.values, engine.catalog.registry)
    return [
        (await take(engine, selection.table, each))._replace(attempt=retries.next_offset) for each in batches
    ]


async def _as_refused(engine: Engine, table: Table, batch: pa.RecordBatch) -> Taken:
    return await asyncio.to_thread(Taken.of_entries, engine.tuples, table, batch)


async def _as_now(engine: Engine, table: Table, batch: pa.RecordBatch) -> Taken:
    """A replica is given each key as it is now, since the refused row may have been replaced."""
    keys, now = set(batch["key"].to_pylist()), await engine.clock.now()
    async with engine.latest.snapshot(table) as store:
        holders = await asyncio.to_thread(store.holders, keys)
    winners = Winners.of([holders.get(key) or Contender.absent(key, now * 1000) for key in keys])
    taken = await asyncio.to_thread(Taken.of_winners, engine.tuples, table, winners)
    # In a mirror, they must outrank whatever has been written over them.
    is_timed = bool(table.definition.options.event_time)
    return taken._replace(stamps=renewed(taken.stamps, now, keeping_times=is_timed))
