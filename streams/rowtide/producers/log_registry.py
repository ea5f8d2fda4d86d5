"""The producers' registry on the log. It trusts a badge for nothing that the caller's grants do not show."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING
from uuid import uuid4

from rowtide.catalog import Table
from rowtide.errors import Forbidden, NotFound
from rowtide.mediation.on_demand import entries
from rowtide.mediation.on_demand.messages import Piece, Question, printable
from rowtide.producers.presence import Instance, Present
from rowtide.producers.registry import Badge, Registered, Registration
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.session import Session

_FRESH_SECONDS = 1
"""A server has just looked at the catalog, to know who calls."""


class LogRegistry:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._access = session.access
        self._engine = session.engine

    async def announce(self, present: Sequence[Badge], gone: Sequence[Badge]) -> int:
        await self._refresh()
        now, heartbeats = await self._engine.presence.now(), dict[Instance, Present | None]()
        for badge in present:
            with suppress(Forbidden, NotFound):
                heartbeats[self._instance(badge)] = await self._heartbeat(badge, now)
        heartbeats |= {self._instance(badge): None for badge in gone if await self._may_leave(badge, now)}
        await self._engine.presence.publish(heartbeats)
        return now

    async def register(self, registration: Registration) -> Registered:
        table = await self._session.table(TableName(registration.database, registration.table))
        entry = await entries.register(self._session, table, registration)
        # The first query should not wait for them to be made.
        await self._session.host.mediator.on_demand.topics.find()
        badge = Badge(
            instance=uuid4().hex,
            database=table.name.database,
            table=table.name.table,
            id=entry.id,
            name=entry.name,
        )
        since = await self.announce([badge], [])
        return Registered(
            badge=badge.model_copy(update={"since": since}), avro_schema=table.definition.schema.text
        )

    async def take(self, badge: Badge, most: int, wait: float) -> list[Question]:
        await self._require_serving(badge)
        return await self._session.host.mediator.on_demand.desk.take(self._instance(badge), most, wait)

    async def answer(self, badge: Badge, piece: Piece) -> bool:
        await self._require_serving(badge)
        link = self._session.host.mediator.on_demand
        if is_wanted := await link.desk.has_taken(self._instance(badge), piece.question):
            await link.topics.answer(piece)
        return is_wanted

    async def _heartbeat(self, badge: Badge, now: int) -> Present:
        table = self._table(badge)
        if badge.name is not None:
            entry = await entries.served(self._session, table, badge.name, badge.id)
            name, where = entry.name, entry.where
        elif table.id == badge.id and not table.is_foreign and self._access.holds("INSERT", table):
            name, where = self._session.origin, badge.where and printable(badge.where)
        else:
            raise Forbidden(f"{self._session.user} cannot publish to {table.name}.")
        account, id = self._access.account, self._instance(badge).producer_id
        since = min(badge.since or now, now)
        return Present(id, badge.kind, table.id, name, where, account.name if account else None, since, now)

    async def _may_leave(self, badge: Badge, now: int) -> bool:
        """One that has lost its grant or its table still may. Only for that are heartbeats read."""
        try:
            await self._heartbeat(badge, now)
        except (Forbidden, NotFound):
            return await self._engine.presence.knows(self._instance(badge))
        return True

    async def _require_serving(self, badge: Badge) -> None:
        await self._refresh()
        await entries.served(self._session, self._table(badge), badge.name or "", badge.id)

    def _table(self, badge: Badge) -> Table:
        return self._access.table(TableName(badge.database, badge.table))

    def _instance(self, badge: Badge) -> Instance:
        """No account can speak for another's."""
        account = self._access.account
        id = sha256(f"{account.id if account else ''}/{badge.instance}".encode()).hexdigest()[:32]
        return Instance(id if badge.name is None else badge.id, id)

    async def _refresh(self) -> None:
        if self._engine.catalog.journal.age > _FRESH_SECONDS:
            await self._engine.catalog.refresh()
