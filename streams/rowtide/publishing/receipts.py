"""The compacted topic that remembers idempotency keys, and this machine's index of it."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from rowtide.arrays import binary
from rowtide.coordination.changelog import Checkpoint, diverged
from rowtide.formats import dump_versioned, load_versioned
from rowtide.local.cache import CacheFile
from rowtide.log import Batch, Log, Partition, Records, TopicSpec, open_topic, read_span

FILE_NAME = "receipts-1.sqlite"
FORMAT = 1
KEPT_MILLISECONDS = 7 * 86_400_000

_TOPIC = TopicSpec("_rowtide.receipts", 1, compacted=True)
_EXPIRED_AT_ONCE = 1000
_TABLES = """
CREATE TABLE notes (name TEXT PRIMARY KEY, offset INTEGER, time INTEGER, content TEXT) WITHOUT ROWID;
CREATE INDEX notes_by_time ON notes (time);
CREATE TABLE checkpoint (position INTEGER, arrival INTEGER);
INSERT INTO checkpoint VALUES (0, 0)
"""


class Note(NamedTuple):
    """A claim or a receipt. Its name starts with the key that it is about, and a slash."""

    name: str
    offset: int
    content: Mapping[str, Any]


class Receipts:
    def __init__(self, log: Log, partition: Partition, file: CacheFile) -> None:
        self._log = log
        self._partition = partition
        self._file = file

    @classmethod
    async def open(cls, log: Log, path: Path) -> Self:
        topic = await open_topic(log, _TOPIC)
        receipts = cls(log, Partition(topic, 0), await asyncio.to_thread(CacheFile, path, _TABLES))
        if await diverged(log, {receipts._partition: receipts._checkpoint()}):
            with receipts._file.transaction() as connection:
                connection.execute("DELETE FROM notes")
                connection.execute("UPDATE checkpoint SET position = 0, arrival = 0")
        return receipts

    def records(self, notes: Mapping[str, Mapping[str, Any] | None]) -> Records:
        """None removes a note."""
        values = [dump_versioned(note, FORMAT) if note else None for note in notes.values()]
        return Records(self._partition, binary(values), binary([name.encode() for name in notes]))

    async def about(self, keys: Iterable[str]) -> dict[str, list[Note]]:
        """Each key's notes, with every one that was acknowledged before this call."""
        end = await self._log.ends([self._partition])
        async with read_span(self._log, {self._partition: self._checkpoint().position}, end) as batches:
            async for batch in batches:
                await asyncio.to_thread(self._fold, batch)
        query = "SELECT name, offset, content FROM notes WHERE name BETWEEN ?1 || '/' AND ?1 || '0'"
        with self._file.use() as connection:
            return {key: [_note(*row) for row in connection.execute(query, (key,))] for key in keys}

    def expired(self, now: int) -> list[str]:
        query = f"SELECT name FROM notes WHERE time < ? LIMIT {_EXPIRED_AT_ONCE}"
        with self._file.use() as connection:
            return [name for (name,) in connection.execute(query, (now - KEPT_MILLISECONDS,))]

    def close(self) -> None:
        self._file.close()

    def _checkpoint(self) -> Checkpoint:
        with self._file.use() as connection:
            return Checkpoint(*connection.execute("SELECT * FROM checkpoint").fetchone())

    def _fold(self, batch: Batch) -> None:
        columns = batch.keys().to_pylist(), batch.offsets().tolist(), batch.append_times.tolist()
        with self._file.transaction() as connection:
            # Another process on this machine may have got further.
            reached = self._checkpoint()
            for key, offset, time, content in zip(*columns, batch.values.to_pylist(), strict=True):
                if offset >= reached.position and content is None:
                    connection.execute("DELETE FROM notes WHERE name = ?", (key.decode(),))
                elif offset >= reached.position:
                    connection.execute(
                        "REPLACE INTO notes VALUES (?, ?, ?, ?)", (key.decode(), offset, time, content)
                    )
            if batch.next_offset > reached.position:
                connection.execute("UPDATE checkpoint SET position = ?, arrival = ?", reached.after(batch))


def _note(name: str, offset: int, content: bytes) -> Note:
    return Note(name, offset, load_versioned("A receipt", content, FORMAT))
