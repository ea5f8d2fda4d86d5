"""What Rowtide lends a running connector."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from rowtide.connectors.choice import Choice
from rowtide.connectors.progress import load_notes
from rowtide.errors import Outage
from rowtide.latest.store import LatestStore
from rowtide.latest.winners import Winners
from rowtide.log import Records
from rowtide.queries.visibility import decode_winners
from rowtide_schemas.keys import encode_keys
from rowtide_schemas.table import TableDefinition, TableName

if TYPE_CHECKING:
    from rowtide.catalog.connectors import Connector
    from rowtide.engine import Engine

T = TypeVar("T")


class Context:
    def __init__(self, engine: "Engine", connector: "Connector") -> None:
        self.id = connector.id
        """32 hex digits that are never reused. Name by it whatever is left in the other system."""
        self.name = connector.name
        self.stored: str | None = None
        """A source's last position that is durable in the log. The other system may forget what is before."""
        self.choice = Choice(connector.options if connector.role == "source" else {})
        self.engine = engine
        """Not public. It is for the connectors whose other system is Rowtide or its log."""
        self.connector = connector
        """Not public. Its entry in the catalog."""
        self.records: list[Records] = []
        """Not public. What a sink adds here is appended in one transaction with its next position."""
        self._loop = asyncio.get_running_loop()

    def wants(self, table: str, column: str | None = None) -> bool:
        """Whether a source's options choose this. Ask of every table, and of every column of those chosen."""
        return self.choice.has_table(table) if column is None else self.choice.has_column(table, column)

    def held(self, table: str) -> TableDefinition | None:
        """The table that a source's rows would go to. One that infers types keeps to those that it has."""
        found = self.engine.catalog.find(TableName(self.connector.database, self.choice.name(table)))
        return found.definition if found else None

    def lookup(self, table: str, **key: Sequence[Any]) -> pa.Table:
        """The latest rows that have these keys, given by column. It sees only what is in the log already."""
        return self.run(self._lookup(TableName(self.connector.database, self.choice.name(table)), key))

    async def _lookup(self, name: TableName, key: dict[str, Sequence[Any]]) -> pa.Table:
        def read(store: LatestStore) -> pa.Table:
            table = engine.catalog.table(name)
            columns = table.definition.key_columns
            given = pa.record_batch(
                {each.name: pa.array(key[each.name], each.arrow_type) for each in columns}
            )
            found = store.lookup(encode_keys(given, columns).unique().to_pylist())
            batches = [decode_winners(engine.tuples, table, Winners.of(found))[0]] if found else []
            return pa.Table.from_batches(batches, table.definition.schema.arrow)

        engine = self.engine
        async with engine.latest.snapshot(engine.catalog.table(name)) as store:
            await engine.catalog.refresh()
            return await asyncio.to_thread(read, store)

    def notes(self) -> dict[str, str]:
        """What a source has noted with its `Input`s: more than a position could hold, written only once."""
        return self.run(load_notes(self.engine.log, self.connector))

    def require_not_dropped(self) -> None:
        """A DROP may overtake a call, which must not leave behind what `detach` would have removed."""
        self.run(self.engine.catalog.refresh())
        now = self.engine.catalog.connectors.find(self.name)
        if not now or now.id != self.id or now.state == "dropping":
            raise Outage(f"{self.name} has been dropped.")

    def require_in_force(self) -> None:
        """`read` goes on for a moment after DROP or ALTER, and must not put back what `detach` removed."""
        self.run(self.engine.catalog.refresh())
        if not self.engine.catalog.connectors.is_in_force(self.connector):
            raise Outage(f"{self.name} has been dropped or altered.")

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine's loop, from the connector's thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
