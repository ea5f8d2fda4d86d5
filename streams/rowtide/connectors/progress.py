"""How far a connector has come, as its changelog keeps it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from rowtide.arrays import binary
from rowtide.catalog.connectors import Connector
from rowtide.coordination.changelog import StateChanges, StateEntry
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Log, Partition, Records, read_span

FORMAT = 1
_KEY = b"progress"
_NOTE = b"note:"


class Progress(NamedTuple):
    position: str | None = None
    ahead: Mapping[str, int] = {}
    """For a source: how many rows of each table, after the position, are in the log already."""
    is_whole: bool = False
    """For a source: whether it has caught up since it started, and has no transaction partly in the log."""
    refused: int = 0
    """For a sink: how many rows its target has refused since it last took one."""

    @classmethod
    async def load(cls, log: Log, connector: Connector) -> Self:
        content = await StateEntry(log, Partition(connector.changelog, 0), _KEY).value()
        if content is None:
            return cls()
        stored = load_position(content)
        return cls(*(stored[name] for name in cls._fields)) if stored["epoch"] == connector.epoch else cls()

    def records(self, connector: Connector, notes: Mapping[str, str | None] = {}) -> Records:
        content = dump_position(epoch=connector.epoch, **self._asdict()).encode()
        keys = binary([*(_NOTE + name.encode() for name in notes), _KEY])
        values = binary([*(None if note is None else note.encode() for note in notes.values()), content])
        return StateChanges(keys, values, {}).records(Partition(connector.changelog, 0))


async def load_notes(log: Log, connector: Connector) -> dict[str, str]:
    partitions, notes = [Partition(connector.changelog, 0)], dict[bytes, bytes | None]()
    async with read_span(log, await log.starts(partitions), await log.ends(partitions)) as batches:
        async for batch in batches:
            changes = StateChanges.read(batch)
            notes.update(zip(changes.keys.to_pylist(), changes.values.to_pylist(), strict=True))
    return {
        key.removeprefix(_NOTE).decode(): note.decode()
        for key, note in notes.items()
        if key.startswith(_NOTE) and note is not None
    }


def dump_position(**fields: Any) -> str:
    return dump_versioned(fields, FORMAT).decode()


def load_position(content: str | bytes) -> dict[str, Any]:
    return load_versioned("A connector's position", content, FORMAT)
