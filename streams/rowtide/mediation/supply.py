"""Gathers the rows that a query needs of one foreign table, each producer's from the best copy."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial

import pyarrow as pa

from rowtide.catalog.producers import Producer
from rowtide.concurrency.tasks import all_of
from rowtide.errors import CacheError, LimitExceeded
from rowtide.local.spool import Spool
from rowtide.mediation.mediator import Mediator
from rowtide.mediation.merging import deciding_columns, winners
from rowtide.mediation.offers import Decision, Offer, Unsuitable, require_fresh
from rowtide.mediation.roster import Member, Roster
from rowtide.mediation.suppliers import Unanswered
from rowtide.settings import shown_size
from rowtide.sql.needs import Need
from rowtide.tolerance import shown_seconds

_ASKED_AT_ONCE = 32
_MEMORY_BYTES = 64 * 1024 * 1024
_ORDER = {"cache": 0, "replica": 1, "producer": 2}


class Supply:
    """Every row is in hand before the query runs, so a source that fails halfway leaves nothing behind."""

    def __init__(
        self,
        mediator: Mediator,
        roster: Roster,
        need: Need,
        max_staleness: float,
        *,
        uses_copies: bool = True,
    ) -> None:
        self.roster = roster
        self.wanted = roster.wanted(need.where)
        self.decisions: list[Decision] = []
        self.missing: list[Unanswered] = []
        self.waiting_for: list[Producer] = []
        self.size = 0
        if self.wanted.must_merge:
            deciding = deciding_columns(roster.table.definition)
            need = Need(list(dict.fromkeys([*need.columns, *deciding])), self.wanted.where)
        self._need = need
        self._mediator = mediator
        self._max_staleness = max_staleness
        self._uses_copies = uses_copies
        self._parts: list[Spool] = []

    async def gather(self, *, only_explaining: bool = False) -> None:
        async def part(producer: Member) -> Spool:
            async with turns:
                self.waiting_for.append(producer.entry)
                rows = await self._part(producer, only_explaining)
                self.waiting_for.remove(producer.entry)
                return rows

        turns = asyncio.Semaphore(_ASKED_AT_ONCE)
        self._parts = await all_of(map(part, self.wanted.producers))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """They may include rows that the query does not want. This blocks."""
        if self.wanted.must_merge:
            return winners(self.roster.table.definition, self._parts, self._mediator.engine.query_duck)
        return (batch for part in self._parts for batch in part)

    @property
    def need(self) -> Need:
        """Of each producer, with what grants and merging add to the query's own."""
        return self._need

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self._parts)

    async def _part(self, producer: Member, only_explaining: bool) -> Spool:
        failures: dict[str, Unanswered] = {}
        copies = self.roster.copies_of(producer) if self._uses_copies else []
        choices = sorted([*copies, producer], key=self._rank)
        # A cache that is due to be loaded again may yet stand in for a source that is down.
        last_resorts = [each for each in choices if each.entry.role == "cache"]
        for at, choice in enumerate([*choices, *last_resorts]):
            entry, began = choice.entry, time.monotonic()
            if entry.id in failures:
                continue
            try:
                offer = await self._offer(choice, producer, is_last_resort=at >= len(choices))
                rows, how = (
                    (Spool(), await offer.how()) if only_explaining else (await self._take(entry, offer), "")
                )
            except Unsuitable as reason:
                if at < len(choices):
                    self._decide(entry, producer, False, str(reason), str(reason))
            except CacheError as error:
                self._decide(entry, producer, False, str(error), "cannot be read", failed=True)
            except Unanswered as failure:
                # A cache that is being loaded fails as its producer does.
                failures[failure.entry.id] = failure
                self._mediator.note(failure.entry, math.inf)
                self._decide(failure.entry, producer, False, str(failure), failure.summary, failed=True)
            else:
                seconds = time.monotonic() - began
                self._decide(
                    entry, producer, True, how, "is asked", staleness=offer.staleness, seconds=seconds
                )
                for other in choices[at + 1 :] if only_explaining else ():
                    await self._explain_passing_over(other, producer, entry)
                return rows
        self.missing.append(failures[producer.entry.id])
        return Spool()

    def _rank(self, choice: Member) -> tuple[float, int]:
        entry = choice.entry
        return 0 if entry.role == "cache" else self._mediator.slowness(entry), _ORDER[entry.role]

    async def _offer(self, choice: Member, producer: Member, *, is_last_resort: bool = False) -> Offer:
        table, need, entry = self.roster.table, self._need, choice.entry
        supplier = self._mediator.supplier(table, producer)
        if choice is not producer:
            if not (need.where & producer.predicate).implies(choice.predicate):
                raise Unsuitable("holds only some rows, and the query may want others")
            if entry.role == "replica":
                supplier = self._mediator.supplier(table, choice, producer)
            held = supplier.columns if entry.role == "replica" else entry.columns
            if lacking := [name for name in (*need.columns, *need.where.columns) if name not in held]:
                raise Unsuitable(f"lacks the column {lacking[0]}")
            if entry.role == "cache":
                return await self._mediator.caches.offer(
                    choice, supplier, need, self._max_staleness, is_last_resort=is_last_resort
                )
            require_fresh(entry.staleness, self._max_staleness)
        return Offer(entry.staleness, partial(supplier.rows, need), partial(supplier.explain, need))

    async def _take(self, entry: Producer, offer: Offer) -> Spool:
        limits, began = self._mediator.engine.limits, time.monotonic()
        rows, first = Spool(_MEMORY_BYTES // min(len(self.wanted.producers), _ASKED_AT_ONCE)), None
        async with aclosing(offer.rows()) as batches:
            async for batch in batches:
                first = first or time.monotonic()
                if len(batch):
                    rows.append(batch)
                    self.size += batch.nbytes
                if limits and self.size > limits.max_result_size:
                    raise LimitExceeded(
                        f"The query needs more than {shown_size(limits.max_result_size)} of "
                        f"{self.roster.table.name}, which is this server's max_result_size. Filter it."
                    )
        self._mediator.note(entry, (first or time.monotonic()) - began)
        return rows

    async def _explain_passing_over(self, other: Member, producer: Member, chosen: Producer) -> None:
        reason = f"is not needed, since the {chosen} answers"
        if slowness := self._mediator.slowness(other.entry):
            showing = "did not answer" if slowness == math.inf else f"took {shown_seconds(slowness)}"
            reason = f"{showing} just now, so the {chosen} answers"
        try:
            await self._offer(other, producer)
        except Unsuitable as unsuitable:
            reason = str(unsuitable)
        except (Unanswered, CacheError):
            pass
        self._decide(other.entry, producer, False, reason, reason)

    def _decide(
        self,
        entry: Producer,
        producer: Member,
        chosen: bool,
        how: str,
        summary: str,
        *,
        staleness: float = 0,
        seconds: float = 0,
        failed: bool = False,
    ) -> None:
        kind = entry.role if entry.role == "producer" else f"{entry.role} of {producer.entry.name}"
        self.decisions.append(
            Decision(entry.name, kind, chosen, how, summary, entry.id, staleness, seconds, failed)
        )
