"""Versioned JSON objects in a one-partition topic, changed by compare-and-set with no leader.

A record proposes new values, and names the versions that it expects. Every reader replays the same
records in the same order and only compares versions, so all of them reach the same verdicts.

Objects of an unknown kind are kept and ignored. A release that adds one which others must heed raises FORMAT.
"""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from rowtide.arrays import binary
from rowtide.concurrency.looks import Looks
from rowtide.errors import PositionLost
from rowtide.formats import dump_versioned, require_format
from rowtide.log import Log, Partition, Records, TopicSpec, open_topic, read_span

TOPIC = "_rowtide.catalog"
FORMAT = 1


class Revision(NamedTuple):
    time: int
    value: Any


class Draft:
    """A change in the making. It takes effect only if nothing that it read or wrote has changed."""

    def __init__(self, journal: "Journal") -> None:
        self._journal = journal
        self.expected: dict[str, int] = {}
        self.values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        self.expected[key] = self._journal.version(key)
        return self.values.get(key, self._journal.get(key))

    def set(self, key: str, value: Any) -> None:
        """None removes the object."""
        self.get(key)
        self.values[key] = value


class Journal:
    def __init__(self, log: Log, partition: Partition) -> None:
        self.id = partition.topic.id
        self.position = 0
        self._looked_at = float("-inf")
        self._log = log
        self._partition = partition
        self._versions: dict[str, int] = {}
        self._revisions = defaultdict[str, dict[str, tuple[Revision, ...]]](dict)
        """By kind, so that many objects of one do not slow the listing of another."""
        self._last_changes: dict[str, int] = {}
        self._awaited: dict[str, bool] = {}
        self._looks = Looks(self._catch_up)

    @classmethod
    async def open(cls, log: Log) -> Self:
        topic = await open_topic(log, TopicSpec(TOPIC, 1))
        journal = cls(log, Partition(topic, 0))
        await journal.refresh()
        return journal

    def version(self, key: str) -> int:
        """Rises with each change, removal included. 0 if the object never existed."""
        return self._versions.get(key, 0)

    def last_change(self, kind: str) -> int:
        """The greatest version of any object whose key starts with `kind/`."""
        return self._last_changes.get(kind, 0)

    def revisions(self, key: str) -> tuple[Revision, ...]:
        """The object's values since it was last created, oldest first."""
        return self._revisions[_kind(key)].get(key, ())

    def get(self, key: str) -> Any:
        revisions = self.revisions(key)
        return revisions[-1].value if revisions else None

    def items(self, prefix: str) -> Iterator[tuple[str, Any]]:
        """The prefix has at least a kind and its slash."""
        keys = list(self._revisions[_kind(prefix)])
        return ((key, self.get(key)) for key in keys if key.startswith(prefix))

    async def refresh(self) -> None:
        """Take in every change acknowledged before this call. Callers that wait together share one look."""
        await self._looks.fresh()

    @property
    def age(self) -> float:
        """Every change that was acknowledged more than this many seconds ago has been taken in."""
        return time.monotonic() - self._looked_at

    async def _catch_up(self) -> None:
        began = time.monotonic()
        end = (await self._log.ends([self._partition]))[self._partition]
        if end < self.position:
            raise PositionLost("The catalog has lost changes that this process has seen. Connect again.")
        if end > self.position:
            async with read_span(
                self._log, {self._partition: self.position}, {self._partition: end}
            ) as batches:
                async for batch in batches:
                    records = zip(batch.offsets(), batch.append_times, batch.values, strict=True)
                    for offset, appended_at, value in records:
                        self._replay(int(offset), int(appended_at), value.as_py())
                    self.position = batch.next_offset
        self._looked_at = began

    async def change(self, write: Callable[[Draft], object]) -> None:
        """Apply what `write` drafts. It is called again, on newer objects, whenever another writer wins."""
        await self.refresh()
        while True:
            draft = Draft(self)
            write(draft)
            if not draft.values or await self._propose(draft):
                return

    async def _propose(self, draft: Draft) -> bool:
        identity = uuid.uuid4().hex
        record = dump_versioned({"id": identity, "expect": draft.expected, "set": draft.values}, FORMAT)
        self._awaited[identity] = False
        try:
            await self._log.append([Records(self._partition, binary([record]))])
            await self.refresh()
            return self._awaited[identity]
        finally:
            del self._awaited[identity]

    def _replay(self, offset: int, time: int, content: bytes | None) -> None:
        record = _parse(content)
        if record and all(self.version(key) == version for key, version in record["expect"].items()):
            for key, value in record["set"].items():
                self._versions[key] = self._last_changes[_kind(key)] = offset + 1
                if value is None:
                    self._revisions[_kind(key)].pop(key, None)
                else:
                    self._revisions[_kind(key)][key] = (*self.revisions(key), Revision(time, value))
            if record["id"] in self._awaited:
                self._awaited[record["id"]] = True
        self.position = offset + 1


def _kind(key: str) -> str:
    return key.partition("/")[0]


def _parse(content: bytes | None) -> Mapping[str, Any] | None:
    """None for a stray record that some other program wrote."""
    try:
        record = json.loads(content or b"")
    except (ValueError, RecursionError):
        return None
    match record:
        case {"format": int(format)} if format > FORMAT:
            require_format("The catalog", format, FORMAT)
        case {"format": int(), "id": str(), "expect": dict(), "set": dict()}:
            return dict(record)
    return None
