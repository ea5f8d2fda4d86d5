"""Checks whether a source has changed, and notes when it was last seen not to have."""

import asyncio
import math
from contextlib import suppress
from typing import Protocol

from rowtide.concurrency.looks import Looks
from rowtide.mediation.caches.ages import Moment, Stamp
from rowtide.mediation.caches.charge import Charge, outcome
from rowtide.mediation.offers import Unsuitable
from rowtide.mediation.suppliers import Supplier, Unanswered

_BRIEF_SECONDS = 0.25
_UNDER_WAY = "under way"
"""A token that no query has."""


class Watch(Protocol):
    async def look(self, now: Stamp) -> tuple[str | None, Stamp | None]:
        """The version, and the last moment whose changes it is known to have: `now`, or an earlier one."""


class OwnVersion:
    """For a source that can tell."""

    def __init__(self, supplier: Supplier) -> None:
        self._supplier = supplier

    async def look(self, now: Stamp) -> tuple[str | None, Stamp | None]:
        return await self._supplier.version(), now


class Checks:
    def __init__(self, charge: Charge, watch: Watch) -> None:
        self.version: str | None = None
        """As last seen."""
        self.passed: list[Stamp] = []
        """The last that vouched for a version, if any has."""
        self._charge = charge
        self._watch = watch
        self._looks = Looks(self._check)
        self._unhurried: asyncio.Task[None] | None = None

    async def make(self) -> None:
        await self._looks.fresh()

    async def make_if_quick(self) -> None:
        """For a query that can do without. A slow check goes on, for the next."""
        if not self._unhurried or self._unhurried.done():
            self._unhurried = self._charge.begin(self.make())
            with suppress(Unanswered, Unsuitable):
                await outcome(self._unhurried, _BRIEF_SECONDS)

    async def _check(self) -> None:
        charge = self._charge
        # A piece has its own token. Replicated rows have only this one.
        writes = await charge.write_token() if charge.options.keep == "replication" else ""
        now = Stamp(Moment.now(), None, _UNDER_WAY if writes is None else writes)
        try:
            self.version, known = await self._watch.look(now)
        except Unanswered:
            charge.mediator.note(charge.producer.entry, math.inf)
            raise
        if self.version is not None and known:
            self.passed = [known._replace(version=self.version)]
            await asyncio.to_thread(charge.store.note_check, charge.producer.entry.id, *self.passed)
