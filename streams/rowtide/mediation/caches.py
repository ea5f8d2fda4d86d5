"""Caches of foreign tables."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.errors import QueryError
from rowtide.mediation.offers import Offer, Unsuitable
from rowtide.mediation.roster import Member
from rowtide.mediation.suppliers import Supplier
from rowtide.sql.needs import Need

if TYPE_CHECKING:
    from rowtide.mediation.mediator import Mediator


class Caches:
    def __init__(self, mediator: "Mediator") -> None:
        self._mediator = mediator

    async def define(self, table: Table, cache: Producer, options: Mapping[str, Any]) -> Producer:
        """Its entry, with these options checked."""
        raise QueryError("Caches are not supported.")

    async def offer(self, cache: Member, original: Supplier, need: Need, max_staleness: float) -> Offer:
        """Of one producer's rows. The need is known to be within the cache's predicate and columns."""
        raise Unsuitable("is not supported")

    def writing(self, table: Table, producer: Producer) -> AbstractAsyncContextManager[None]:
        """Goes round a write to its source."""
        return nullcontext()

    async def close(self) -> None:
        pass
