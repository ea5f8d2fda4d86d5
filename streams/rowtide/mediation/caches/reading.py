"""Reads the rows that a query needs out of stored pieces."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from rowtide.arrays import keep
from rowtide.mediation.caches.pages import pages_within, unpacked
from rowtide.mediation.caches.store import Piece, Store
from rowtide.predicates.matching import matching
from rowtide.sql.needs import Need

_PAGES_AT_ONCE = 16


async def rows_of(store: Store, pieces: Sequence[Piece], need: Need) -> AsyncGenerator[pa.RecordBatch]:
    batches = _batches(store, pieces, need)
    while True:
        some = await asyncio.to_thread(lambda: list(islice(batches, _PAGES_AT_ONCE)))
        for batch in some:
            yield batch
        if len(some) < _PAGES_AT_ONCE:
            return


def _batches(store: Store, pieces: Sequence[Piece], need: Need) -> Iterator[pa.RecordBatch]:
    store.note_use(pieces)
    where, given = need.where.plain, 0
    for piece in pieces:
        numbers: Sequence[int] = range(piece.pages)
        if piece.pages > 1:
            numbers = pages_within(where, unpacked(store.page(piece, 0)), piece.pages)
        for number in numbers:
            if need.limit is not None and given >= need.limit:
                return
            page = unpacked(store.page(piece, number))
            rows = keep(page.select(list(need.columns) or page.schema.names[:1]), matching(where, page))
            yield rows if need.limit is None else rows[: need.limit - given]
            given += len(rows)
