"""Loads pieces from a source, once for all the queries that miss them."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import aclosing
from hashlib import blake2b
from typing import NamedTuple

import pyarrow as pa

from rowtide.mediation.caches.ages import Stamp
from rowtide.mediation.caches.charge import Charge
from rowtide.mediation.caches.pages import paged
from rowtide.mediation.caches.portions import Portion
from rowtide.mediation.caches.store import Piece
from rowtide.mediation.offers import Unsuitable
from rowtide.mediation.suppliers import BadRow
from rowtide.sql.needs import Need

_MOST_RESULTS = 200
"""A query may have to try each."""
_TOO_LARGE = "cannot hold these rows within its max_size", 3600
_BAD_ROW = "cannot be loaded, since a row does not fit the table", 60
_EVICTED = "gave up these rows just now, to stay within its max_size", 60


class Load(NamedTuple):
    stamp: Stamp
    task: asyncio.Task[dict[str, Piece]]


class Loader:
    """Rows are gathered in memory and stored in one transaction, so a load that is cut off leaves nothing."""

    def __init__(self, charge: Charge) -> None:
        self.supplier = charge.mediator.supplier(charge.table, charge.producer, charge.cache)
        self.running: dict[str, Load] = {}
        """By the name of each piece."""
        self.ended = 0
        self._charge = charge

    def begin(
        self,
        portion: Portion,
        names: Collection[str],
        stamp: Stamp,
        *,
        spared: Sequence[Piece] = (),
        may_evict: bool = True,
    ) -> Load:
        async def run() -> dict[str, Piece]:
            began = time.monotonic()
            try:
                rows = await self._fetch(portion.request(names), names)
                seconds = time.monotonic() - began
                pieces = await asyncio.to_thread(self._pieces, portion, names, rows, seconds, stamp)
                if sum(piece.size for piece, _ in pieces) > self._charge.options.max_size:
                    raise await self._refusal(names, *_TOO_LARGE)
                await asyncio.to_thread(self._keep, pieces, spared, may_evict)
                return {piece.name: piece for piece, _ in pieces}
            finally:
                self.ended += 1
                self.running = {name: each for name, each in self.running.items() if each is not load}

        load = Load(stamp, self._charge.begin(run()))
        self.running |= dict.fromkeys(names, load)
        return load

    async def _fetch(self, need: Need, names: Collection[str]) -> pa.Table:
        schema = pa.schema(
            {name: self._charge.table.definition.column(name).arrow_type for name in need.columns}
        )
        batches, size = [], 0
        try:
            async with aclosing(self.supplier.rows(need)) as given:
                async for batch in given:
                    batches.append(pa.record_batch([batch[name] for name in schema.names], schema=schema))
                    if (size := size + batches[-1].nbytes) > self._charge.options.max_size:
                        raise await self._refusal(names, *_TOO_LARGE)
        except BadRow:
            # The query may not want that row. If it does, the source will show it.
            raise await self._refusal(names, *_BAD_ROW) from None
        return pa.Table.from_batches(batches, schema)

    def _pieces(
        self, portion: Portion, names: Collection[str], rows: pa.Table, seconds: float, stamp: Stamp
    ) -> list[tuple[Piece, list[bytes]]]:
        key = self._charge.table.definition.key or self._charge.producer.entry.key
        held = [name for name in key if name in rows.schema.names]
        parts = ((name, len(part), paged(part, held)) for name, part in portion.split(rows, names))
        return [(Piece.new(name, count, pages, seconds, stamp), pages) for name, count, pages in parts]

    def _keep(
        self, pieces: list[tuple[Piece, list[bytes]]], spared: Sequence[Piece], may_evict: bool
    ) -> None:
        store, options = self._charge.store, self._charge.options
        evicted = store.keep(
            self._charge.producer.entry.id,
            pieces,
            options.max_size,
            spared=spared,
            most_pieces=_MOST_RESULTS if options.load == "results" else None,
            may_evict=may_evict,
        )
        # Otherwise each query of all the producers would have them push one another out.
        for producer, name in evicted if options.load == "declared" else ():
            store.refuse(producer, load_name([name]), *_EVICTED)

    async def _refusal(self, names: Collection[str], reason: str, seconds: float) -> Unsuitable:
        store, producer = self._charge.store, self._charge.producer.entry.id
        await asyncio.to_thread(store.refuse, producer, load_name(names), reason, seconds)
        return Unsuitable(reason)


def load_name(names: Collection[str]) -> str:
    return blake2b("\n".join(sorted(names)).encode(), digest_size=16).hexdigest()
