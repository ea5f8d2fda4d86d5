"""Where each mirror into this site stands. An entry is written in the transaction that lands its tuples."""

from collections.abc import Mapping, Sequence
from typing import Any

from rowtide.arrays import binary
from rowtide.catalog import Table
from rowtide.connectors.progress import dump_position, load_position
from rowtide.coordination.changelog import StateChanges, StateEntry
from rowtide.log import Log, Partition, Records, TopicSpec, open_topic
from rowtide_connectors.mirror.seen import Vector

_TOPIC = TopicSpec("_rowtide.mirrors", 1, compacted=True)


class Ledger:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._found: Partition | None = None
        self._entries: dict[str, StateEntry] = {}

    async def position(self, mirror_id: str, table: Table) -> str | None:
        stored = await self._get(f"{mirror_id}/{table.id}")
        return stored["position"] if stored else None

    async def seen(self, table: Table) -> Vector:
        """All that a table has been told of by its peers."""
        stored = await self._get(f"seen/{table.id}")
        return dict(stored["seen"]) if stored else {}

    async def inherited(self, table: Table, route: str) -> str | None:
        stored = await self._get(f"left/{table.id}/{route}")
        return stored["position"] if stored else None

    async def records(
        self, mirror_id: str, table: Table, route: str, position: str | None, seen: Vector
    ) -> Records:
        own = {f"{mirror_id}/{table.id}": {"position": position, "route": route}}
        return await self._records(own | ({f"seen/{table.id}": {"seen": seen}} if seen else {}))

    async def forget(self, mirror_id: str, tables: Sequence[Table]) -> None:
        """Its tuples stay, so each position is left for the next mirror of its route."""
        entries: dict[str, Mapping[str, Any] | None] = {}
        for table in tables:
            if stored := await self._get(key := f"{mirror_id}/{table.id}"):
                entries |= {f"left/{table.id}/{stored['route']}": stored, key: None}
        if entries:
            await self._log.append([await self._records(entries)])

    async def _records(self, entries: Mapping[str, Mapping[str, Any] | None]) -> Records:
        values = [dump_position(**each).encode() if each else None for each in entries.values()]
        keys = binary([key.encode() for key in entries])
        return StateChanges(keys, binary(values), {}).records(await self._partition())

    async def _get(self, key: str) -> Mapping[str, Any] | None:
        if key not in self._entries:
            self._entries[key] = StateEntry(self._log, await self._partition(), key.encode())
        content = await self._entries[key].value()
        return None if content is None else load_position(content)

    async def _partition(self) -> Partition:
        if not self._found:
            topic = await open_topic(self._log, _TOPIC)
            self._found = Partition(topic, 0)
        return self._found
