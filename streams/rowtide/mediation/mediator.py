"""What the queries of one process share in asking foreign tables."""

import asyncio
import time
from typing import NamedTuple

from rowtide.catalog import Table
from rowtide.catalog.producers import ON_DEMAND, Producer
from rowtide.engine import Engine
from rowtide.mediation.caches import Caches
from rowtide.mediation.links import Connections, Link
from rowtide.mediation.on_demand.link import OnDemandLink
from rowtide.mediation.roster import Member, Roster
from rowtide.mediation.suppliers import Supplier

_REMEMBERED_SECONDS = 30
_QUICK_SECONDS = 0.25
"""Those that answer within this are as good as one another."""


class _Showing(NamedTuple):
    at: float
    seconds: float


class Mediator:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.connections = Connections()
        self.on_demand = OnDemandLink(engine)
        self.caches = Caches(self)
        self._rosters: dict[str, tuple[int, Roster]] = {}
        self._arranging = asyncio.Lock()
        self._poor: dict[str, _Showing] = {}

    async def roster(self, table: Table) -> Roster:
        """As of the catalog's last refresh."""
        catalog = self.engine.catalog
        version, roster = self._rosters.get(table.id, (None, None))
        if roster and version == catalog.producers.version:
            return roster
        async with self._arranging:
            _, roster = self._rosters.get(table.id, (None, None))
            version, entries = catalog.producers.version, catalog.producers.of(table)
            if not roster or entries != roster.entries:
                roster = await asyncio.to_thread(Roster, table, entries, self.engine.batch_duck, roster)
            living = {each.id for each in catalog.tables(foreign=True)}
            self._rosters = {each: self._rosters[each] for each in self._rosters.keys() & living}
            self._rosters[table.id] = version, roster
            return roster

    def supplier(self, table: Table, member: Member, *originals: Member) -> Supplier:
        """A replica comes with its original."""
        link: Link = self.on_demand if member.entry.connector == ON_DEMAND else self.connections
        return Supplier(table, link, self.engine.batch_duck, member, *originals)

    def note(self, entry: Producer, seconds: float) -> None:
        """How long it took to begin answering. A failure takes for ever."""
        if seconds > _QUICK_SECONDS:
            self._poor[entry.id] = _Showing(time.monotonic(), seconds)
        else:
            self._poor.pop(entry.id, None)

    def slowness(self, entry: Producer) -> float:
        """Zero unless it was slow or down just now. It is then forgiven, so that it is tried again."""
        showing = self._poor.get(entry.id)
        return showing.seconds if showing and time.monotonic() - showing.at < _REMEMBERED_SECONDS else 0

    async def close(self) -> None:
        await self.caches.close()
        await self.on_demand.close()
        await self.connections.close()
