"""One publish: every row is validated first, and only then is anything written."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from rowtide.errors import Error, PublishIncomplete, PublishRefused, Refusal, RowsForbidden
from rowtide.local.spool import Spool
from rowtide.publishing.digest import Digest
from rowtide.publishing.encoder import Encoded, Encoder, row_json
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing
from rowtide.publishing.places import Places
from rowtide.publishing.pooling import Pool
from rowtide.publishing.rows import ROWS_PER_BATCH, input_batches
from rowtide.publishing.targets import Target
from rowtide.suspense import entries

ATOMIC_BYTES = 32 * 1024 * 1024
_INLINE_BYTES = 128 * 1024

OnError = Literal["refuse", "suspend"]


class _Counts(NamedTuple):
    published: int
    suspended: int = 0


class Published(_Counts):
    repeated: int = 0
    """How many of those rows were not written now, since their key and sequence had been used or passed."""

    def __repr__(self) -> str:
        repeated = f", repeated={self.repeated}" if self.repeated else ""
        return f"Published(published={self.published}, suspended={self.suspended}{repeated})"


class Suspender(NamedTuple):
    """What it takes to keep bad rows in suspense."""

    schema_id: int
    origin: str


class Publication:
    def __init__(self, encoder: Encoder, suspender: Suspender | None) -> None:
        self.definition = encoder.definition
        self._encoder = encoder
        self._suspender = suspender
        self.size = 0
        """The bytes that its encoded tuples take."""
        self.digest: Digest | None = None
        """If set, it takes in the rows, and a repeat must have the same."""
        self._places = Places()
        self._spool = Spool()
        self._newest: int | None = None

    def add_all(self, rows: object) -> None:
        """Take anything that can be published, or raise for its first bad row."""
        for given in input_batches(rows, self.definition.schema):
            self.add(given)

    def add(self, given: InputBatch) -> None:
        if refusals := list(islice(self.add_good_rows(given), ROWS_PER_BATCH)):
            raise PublishRefused(refusals, "Nothing was published.")

    async def add_few(self, given: InputBatch) -> None:
        """Like `add`, on a thread only where that costs less than the rows do."""
        if self._encoder.runs_sql:
            await asyncio.to_thread(self.add, given)
        else:
            self.add(given)

    async def add_pooled(self, given: InputBatch, pool: Pool) -> None:
        """Like `add`, but a few rows share the work with other publications'."""
        if encoded := await pool.encode(self._encoder, given):
            self._keep(given, encoded)
        else:
            await asyncio.to_thread(self.add, given)

    def add_good_rows(self, given: InputBatch) -> Iterator[Refusal]:
        """Take what can be kept, and return the rest."""
        encoded = self._encoder.encode(given)
        self._keep(given, encoded)
        if self._suspender is None:
            return (refusal for _, refusal in encoded.refusals)
        kept, returned = [], []
        for stage, refusal in encoded.refusals:
            # A retry would know nothing of the producer's predicate, and would let its breakers in.
            if stage != "predicate" and len(refusal.content) <= entries.MAX_KEPT_BYTES:
                kept.append((stage, refusal))
            else:
                returned.append(refusal)
        self.suspend(self._for_retrying(kept) if kept else [])
        return iter(returned)

    def _keep(self, given: InputBatch, encoded: Encoded) -> None:
        self._places.add(given, encoded.rows)
        if self.digest:
            self.digest.add(given)
        self.add_encoded([encoded.tuples])
        if (newest := pc.max(encoded.times).as_py()) is not None:
            self._newest = max(newest, self._newest or newest)

    def suspend(self, refused: list[tuple[str, Refusal]]) -> None:
        """Keep bad rows, each with the stage that it failed."""
        if refused and self._suspender:
            held = entries.of_refusals(refused, self._suspender.origin)
            self.add_encoded(
                [Outgoing.of(*entries.encode_as(held, self._suspender.schema_id), suspended=True)]
            )

    def _for_retrying(self, refused: list[tuple[str, Refusal]]) -> list[tuple[str, Refusal]]:
        """A retry is by someone else and later, so defaults are worked out now."""
        rows = {n: json.loads(each.content) for n, (stage, each) in enumerate(refused) if stage == "publish"}
        if self._encoder.computed:
            self._encoder.fill_defaults(rows.values())
            for n, row in rows.items():
                if len(content := row_json(row)) <= entries.MAX_KEPT_BYTES:
                    refused[n] = "publish", refused[n][1]._replace(content=content)
        # A bad row whose JSON is good held something that JSON cannot, so it must never be retried.
        passed = self._encoder.encode(InputBatch(list(rows.values()), list(rows))).rows
        unfaithful = set(np.array(list(rows))[passed].tolist())
        return [("read" if row in unfaithful else stage, each) for row, (stage, each) in enumerate(refused)]

    def add_encoded(self, parts: Iterable[Outgoing]) -> None:
        for part in parts:
            if len(part.batch):
                self._spool.append(part.batch)
                self.size += part.batch.nbytes

    async def commit(
        self, target: Target, *, atomic: bool = True, once: Idempotency | None = None
    ) -> Published:
        published = written = repeated = 0
        if once and self.digest:
            once = replace(once, digest=self.digest.hex())
        chunks = self._chunks()
        try:
            while written < self._spool.row_count:
                chunk = next(chunks) if self.size < _INLINE_BYTES else await asyncio.to_thread(next, chunks)
                step = once.within(written) if once and written else once
                try:
                    repeated += await target.write(chunk, atomic=atomic, once=step)
                except RowsForbidden as error:
                    raise self._places.renumbered(error, published) from None
                published, written = published + chunk.tuple_count, written + len(chunk.batch)
        except Error as error:
            if not written:
                raise
            message = f"Only the first {published:,} rows are known to be published: {error}"
            raise PublishIncomplete(message, published) from error
        target.check_clocks(self._newest)
        outcome = Published(published, written - published)
        outcome.repeated = repeated
        return outcome

    def _chunks(self) -> Iterator[Outgoing]:
        """Runs of at most ATOMIC_BYTES, so a publish within that size is one."""
        parts: list[Outgoing] = []
        room = ATOMIC_BYTES
        for batch in self._spool:
            totals = np.cumsum(Outgoing(batch).sizes)
            while totals[-1] > room:
                fitting = int(np.searchsorted(totals, room, side="right"))
                yield Outgoing.concat([*parts, Outgoing(batch[:fitting])])
                totals = totals[fitting:] - (totals[fitting - 1] if fitting else 0)
                parts, room, batch = [], ATOMIC_BYTES, batch[fitting:]
            parts.append(Outgoing(batch))
            room -= int(totals[-1])
        yield Outgoing.concat(parts)
