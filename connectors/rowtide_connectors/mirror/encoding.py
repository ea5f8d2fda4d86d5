"""Encodes a parcel's tuples for this site's table, within the mirror's filters and the table's checks."""

import asyncio

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import TIMESTAMP
from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.progress import Progress
from rowtide.connectors.sourcing.feed import Feed
from rowtide.connectors.sourcing.pending import Pending
from rowtide.connectors.sourcing.tables import Layout
from rowtide.engine import Engine
from rowtide.errors import LimitExceeded
from rowtide.log import Records
from rowtide.publishing.outgoing import Outgoing
from rowtide.publishing.rows import ROWS_PER_BATCH
from rowtide.session import Session
from rowtide.suspense import entries
from rowtide.tuples import headers
from rowtide_connectors.mirror.copies import Copy
from rowtide_connectors.mirror.parcels import TUPLES, joined


async def feed_for(engine: Engine, mirror: Connector, layout: Layout, table: Table) -> Feed:
    await engine.catalog.registry.register(entries.ENTRY.text)
    feed = Feed(engine, mirror, Pending(Progress()), 0)
    await asyncio.to_thread(feed.fit, layout, table)
    return feed


async def encoded(
    engine: Engine, mirror: Connector, copy: Copy, given: pa.RecordBatch, session: Session | None
) -> tuple[pa.RecordBatch, list[Records]]:
    """The tuples, and entries of suspense. `session` is that of whoever pushes through a server."""
    if not len(given):
        return given, []
    feed, limits = await feed_for(engine, mirror, copy.layout, copy.table), session and session.host.limits
    given = given.set_column(TUPLES.get_field_index("origin"), "origin", _origins(given, session))
    # With its columns' defaults, a tuple may come to far more than was sent.
    step, parts, suspense, size = ROWS_PER_BATCH if limits else len(given), [], [], 0
    for start in range(0, len(given), step):
        piece = given.slice(start, step)
        part = await feed.take(await asyncio.to_thread(copy.original.changes, piece))
        own, carried = part.tuples.batch, piece.take(part.indexes).columns[2:]
        parts.append(pa.record_batch([own["key"], own["value"], *carried], schema=TUPLES))
        size += own.nbytes
        if part.suspended:
            suspense.append(await asyncio.to_thread(_as_published, engine, copy.table, part.suspended, piece))
            size += part.suspended.batch.nbytes
        if limits and size > limits.max_body_size:
            raise LimitExceeded(f"In {copy.table.name}, the parcel is over the server's max_body_size.")
    return joined(parts), suspense


def _origins(tuples: pa.RecordBatch, session: Session | None) -> pa.Array:
    """Only an admin may publish under a name that is not its own."""
    origins = tuples["origin"]
    if session and not session.access.is_admin:
        origins = pc.binary_replace_slice(origins.fill_null(b""), 0, 0, f"{session.user}/".encode())
    return pc.binary_slice(origins, 0, headers.MAX_ORIGIN_BYTES)


def _as_published(engine: Engine, table: Table, suspended: Outgoing, tuples: pa.RecordBatch) -> Records:
    """With their tuples' own origins and times, so that a retry does not replace what came after them."""
    [batch] = entries.decode(suspended.batch["value"], engine.catalog.registry)
    refused = tuples.take(np.asarray(batch["position"]) - 1)
    own = {"origin": headers.origin_text(refused["origin"]), "published_at": refused["time"].cast(TIMESTAMP)}
    batch = pa.record_batch([own.get(name, batch[name]) for name in batch.schema.names], schema=batch.schema)
    return entries.records(table, *entries.encode(batch, engine.catalog.registry))
