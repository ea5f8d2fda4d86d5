"""Makes the tables that a mirror fills, and keeps them fit for it."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from rowtide.access.access import Access
from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors import ConnectorError
from rowtide.connectors.choice import Choice
from rowtide.connectors.sourcing.tables import Layout, provide_table
from rowtide.engine import Engine
from rowtide.errors import AlreadyExists
from rowtide.remote.description import TableDescription
from rowtide.session import Session
from rowtide.statements.granting import give_to_creator
from rowtide_connectors.mirror import claims, peers
from rowtide_connectors.mirror.ledger import Ledger
from rowtide_connectors.mirror.messages import Label, Sender
from rowtide_connectors.mirror.original import Original
from rowtide_schemas.table import TableDefinition


class Copy(NamedTuple):
    original: Original
    layout: Layout
    table: Table
    position: str | None
    inherited: str | None
    """Until it has a position: that of a dropped mirror of the same route."""


class Copies:
    """`session` is that of whoever pushes through a server, whose grants then bind it."""

    def __init__(self, engine: Engine, sender: Sender, mirror: Connector, session: Session | None) -> None:
        self.access = session.access if session else Access(engine, None)
        self.ledger = Ledger(engine.log)
        self.is_peer = mirror.options.get("peer") is True
        self._engine = engine
        self._sender = sender
        self._mirror = mirror
        self._session = session
        self._provided: dict[str, tuple[int, TableDescription, Copy]] = {}

    async def current(self, label: Label) -> Copy:
        """As it was last provided, unless either site's catalog has changed. Its position may be old."""
        await self._engine.catalog.refresh()
        as_of, description, copy = self._provided.get(label.table.name, (None, None, None))
        if copy and (as_of, description) == (self._engine.catalog.journal.position, label.table):
            return copy
        return await self.provide(label)

    async def provide(self, label: Label) -> Copy:
        catalog, mirror, original = self._engine.catalog, self._mirror, Original(label.table, self._sender)
        await catalog.refresh()
        as_of = catalog.journal.position
        layout = Layout.chosen(
            original.shape, self.access.database(mirror.database), Choice(mirror.options), False
        )
        name = layout.definition.name
        if not (catalog.find(name) or label.after):
            await self._create(original, layout)
        table = self.access.table(name) if catalog.find(name) else None
        position = await self.ledger.position(mirror.id, table) if table else None
        if not table or (label.after and not position):
            raise ConnectorError(
                f"{name} was dropped at the other site, or created again. RESET the sink, or make another."
            )
        self._require_fit(original, table)

        def follow(definition: TableDefinition) -> TableDefinition:
            definition = original.followed(definition, layout)
            return original.relaxed(definition) if mirror.is_standby else definition

        if follow(table.definition) is not table.definition:
            self.access.require("ALTER", table, "Following a change of columns")
            await catalog.alter_table(name, follow)
            await self._audit("ALTER", table)
        if table.definition.key:
            await claims.claim(catalog, table, self._sender, is_peer=self.is_peer, is_new=not position)
        if mirror.is_standby:
            await catalog.connectors.reserve(table, mirror)
        table = catalog.current(table)
        await asyncio.sleep(table.seconds_until_in_force())
        if self.is_peer:
            await self.conflicts(table)
        inherited = None if position else await self.ledger.inherited(table, self.route(label))
        copy = Copy(original, layout, table, position, inherited)
        self._provided[label.table.name] = as_of, label.table, copy
        return copy

    def route(self, label: Label) -> str:
        """The same for each mirror that would bring the same tuples."""
        return f"{self._mirror.role}/{label.table.id}/{self._sender.site or ''}"

    async def conflicts(self, table: Table) -> tuple[Layout, Table]:
        layout = Layout.chosen(peers.conflicts_shape(table), table.name.database, Choice({}), False)
        return layout, await provide_table(self._engine, layout)

    async def _create(self, original: Original, layout: Layout) -> None:
        self.access.require("CREATE", layout.definition.name.database)
        is_twin = self.is_peer or self._mirror.is_standby
        with suppress(AlreadyExists):
            table = await self._engine.catalog.create_table(
                original.twin(layout) if is_twin else layout.definition
            )
            if self._session:
                await give_to_creator(self._session, table)
            await self._audit("CREATE", table)

    async def _audit(self, action: str, table: Table) -> None:
        if self._session:
            await self._session.audit(action, f"{table.name}, by the mirror {self._sender.name}")

    def _require_fit(self, original: Original, table: Table) -> None:
        self.access.require("INSERT", table, "A mirror")
        if table.definition.key:
            self.access.require("DELETE", table, "A mirror")
        self._engine.catalog.refuse_writing(table, but_for=self._mirror.id)
        if table.id == original.id:
            raise ConnectorError(f"{table.name} would be a mirror of itself. Give another site's URL.")
        partitions = original.definition.options.partitions
        if self.is_peer and table.definition.options.partitions != partitions:
            raise ConnectorError(f"{table.name} must have {partitions} partitions, as it has at its peer.")
