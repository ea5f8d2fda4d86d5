"""Takes entries out of suspense, by putting them through their stage again or by discarding them."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, slices
from rowtide.catalog import Table
from rowtide.clock import now_micros
from rowtide.engine import Engine
from rowtide.errors import NotFound, QueryError
from rowtide.local.spool import Spool
from rowtide.log import Records, Writer
from rowtide.publishing.encoder import Author, Encoder
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing
from rowtide.suspense import entries
from rowtide.suspense.reading import SuspenseSnapshot
from rowtide.suspense.returning import give_back
from rowtide.suspense.withheld import in_order
from rowtide_schemas.arrays import flags, present
from rowtide_schemas.keys import encode_keys

_TRANSACTION_BYTES = 8 * 1024 * 1024


class Retried(NamedTuple):
    published: int
    remaining: int
    """Those that were tried and failed again."""
    returned: int
    """Those that were given back to the agent that had failed on them."""


async def retry(engine: Engine, table: Table, ids: Collection[str] | None, user: str) -> Retried:
    """Put entries through the stage that they failed, under today's rules."""
    published = returned = 0
    async with _claimed(engine, table, ids) as (writer, table, chosen):
        for batch in chosen:
            writes, given = await asyncio.to_thread(give_back, engine.catalog, table, batch)
            passed: list[str] = []
            # A view or an adopted topic takes no tuples, but an agent that reads it may have failed.
            if not table.read_only_reason:
                dated = await in_order(engine, table, batch)
                tuples, passed = await asyncio.to_thread(_republish, engine, table, dated, user)
                writes += tuples
            if passed or not given:
                engine.catalog.refuse_writing(table)
            if settled := given + passed:
                async with writer.transaction() as transaction:
                    await transaction.append([*writes, entries.tombstones(table, settled)])
                published, returned = published + len(passed), returned + len(given)
    if table.is_view and not returned:
        raise QueryError(
            f"{table.name} is a view, so its suspense cannot be retried. Publish the rows again, mended, "
            "to the tables that it reads, or work it out afresh with CREATE OR REPLACE MATERIALIZED VIEW."
        )
    if table.read_only_reason and not returned:
        raise QueryError(table.read_only_reason)
    return Retried(published, chosen.row_count - published - returned, returned)


async def discard(engine: Engine, table: Table, ids: Collection[str] | None) -> int:
    async with _claimed(engine, table, ids) as (writer, table, chosen):
        for batch in chosen:
            async with writer.transaction() as transaction:
                await transaction.append([entries.tombstones(table, batch["id"].to_pylist())])
    return chosen.row_count


@asynccontextmanager
async def _claimed(
    engine: Engine, table: Table, ids: Collection[str] | None
) -> AsyncIterator[tuple[Writer, Table, Spool]]:
    ids = [ids] if isinstance(ids, str) else ids
    # Fencing before reading means that two retries at once cannot both publish an entry.
    async with engine.log.writer(f"rowtide.{table.id}.suspense") as writer:
        while True:
            snapshot = await SuspenseSnapshot.take(engine, table)
            await engine.catalog.refresh()
            if (table := engine.catalog.current(table)) is snapshot.table:
                break
        chosen, missing = Spool(), set(ids or ())
        async with aclosing(snapshot.entries()) as found:
            async for batch in found:
                if ids is not None:
                    batch = batch.filter(pc.is_in(batch["id"], pa.array(map(str, ids), pa.string())))
                    missing.difference_update(batch["id"].to_pylist())
                for piece in slices(batch, size=_TRANSACTION_BYTES):
                    chosen.append(piece)
        if missing:
            raise NotFound(f"The suspense of {table.name} has no entry {min(missing)}.")
        yield writer, table, chosen


def _republish(
    engine: Engine, table: Table, batch: pa.RecordBatch, user: str
) -> tuple[list[Records], list[str]]:
    """The records for the entries that now pass, and their ids."""
    encoder = Encoder(table.definition, table.schema_id, engine.batch_duck, Author(user))
    values, times = batch["value"], batch["published_at"].view(pa.int64())
    now = np.full(len(batch), max(now_micros() // 1000, table.versions[-1].since + 1))
    from_log = flags(pc.is_in(batch["stage"], pa.array(entries.INVALID_STAGES)))

    def encoded(
        rows: pa.RecordBatch | list[dict[str, object]], chosen: Integers
    ) -> tuple[Outgoing, Integers]:
        result = encoder.encode(InputBatch(rows, range(len(rows))))
        return result.tuples, chosen[result.rows]

    refused = np.flatnonzero(flags(pc.equal(batch["stage"], "publish")))
    parts = [encoded([json.loads(row) for row in values.take(refused).to_pylist()], refused)]
    records = np.flatnonzero(from_log & present(values))
    # As of its arrival if it could be read then, so that it goes through the same changes as its siblings.
    for arrivals in (times.to_numpy() // 1000, now):
        decoded = engine.tuples.decode(table, values.take(records), arrivals[records])
        parts.append(encoded(decoded.rows, records[decoded.records]))
        records = np.delete(records, decoded.records)
    if table.definition.key:
        tombstones = np.flatnonzero(from_log & ~present(values))
        deletes = engine.tuples.deletes(table, batch["key"], now, times, tombstones)
        parts.append(
            (Outgoing.deletes(encode_keys(deletes.rows, table.definition.key_columns)), deletes.records)
        )

    passed = np.concatenate([chosen for _, chosen in parts])
    order = np.argsort(passed)
    outgoing, passed = Outgoing.concat([outgoing for outgoing, _ in parts]).take(order), passed[order]
    origins = batch["origin"].take(passed).cast(pa.binary())
    writes = outgoing.dated(times.take(passed)).records(table, origins, lane=0)
    return writes, batch["id"].take(passed).to_pylist()
