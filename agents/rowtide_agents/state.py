"""A task's state on this machine: a copy of its changelog, of which only what is committed is ever saved."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import pyarrow as pa

from rowtide.coordination.changelog import Checkpoint, StateChanges
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.log import Partition, read_span
from rowtide.state import Entries, Store, manifest
from rowtide.state.sorting import netted, overlaid, size_of

_TRUSTED_SECONDS = 12 * 3600
"""Logs keep tombstones for a day, so an older copy may have missed some."""
_SAVE_EVERY_SECONDS = 30


class TaskState:
    """A step changes it in place. If that step is not committed, this is closed and opened anew."""

    _folder: Path
    _store: Store

    def __init__(self) -> None:
        self.checkpoints: Mapping[str, Checkpoint] = {}
        self.size = 0
        self._changes: list[Entries] = []
        self._saved_at = time.monotonic()
        self._claim = ExitStack()
        # A cancelled task's thread may still be at work.
        self._in_use = threading.Lock()
        self._closed = False

    def open(self, claim: AbstractContextManager[Path]) -> int:
        """Load the saved copy, and return how much of the changelog it holds."""
        with self._used():
            self._folder = self._claim.enter_context(claim)
            self._store, note = manifest.load(self._folder)
            self._claim.callback(lambda: self._store.close())
        if not note or abs(time.time() - note["saved_at"]) > _TRUSTED_SECONDS:
            self.clear()
            return 0
        self.checkpoints = {name: Checkpoint(*each) for name, each in note["checkpoints"].items()}
        return int(note["position"])

    def clear(self) -> None:
        with self._used():
            self._store.close()
            self._store, self.checkpoints = manifest.cleared(self._folder), {}

    def replay(self, changes: StateChanges) -> None:
        with self._used():
            self._store.put(changes.keys, changes.values)
            self.checkpoints = changes.checkpoints or self.checkpoints

    def get(self, keys: pa.Array) -> pa.Array:
        with self._used():
            return self._store.get(keys)

    def scan(
        self, lows: pa.Array, highs: pa.Array, *, limit: int | None = None, reverse: bool = False
    ) -> Entries:
        with self._used():
            return self._store.scan(lows, highs, limit=limit, reverse=reverse)

    def put(self, keys: pa.Array, values: pa.Array) -> None:
        entries = netted(keys, values)
        with self._used():
            self._store.add(entries)
        self._changes.append(entries)

    @property
    def changed_bytes(self) -> int:
        """Of what `take_changes` would net."""
        return sum(map(size_of, self._changes))

    def take_changes(self, checkpoints: Mapping[str, Checkpoint]) -> StateChanges:
        """What has been put since the last call, netted by key."""
        changes = overlaid(self._changes)
        self._changes, self.checkpoints, self.size = [], checkpoints, self._store.size
        return StateChanges(*changes, checkpoints)

    @property
    def due_for_saving(self) -> bool:
        return time.monotonic() - self._saved_at >= _SAVE_EVERY_SECONDS

    def save(self, position: int) -> None:
        """Everything put has been committed, and that includes the changelog up to this position."""
        with self._used():
            note = {"position": position, "checkpoints": self.checkpoints, "saved_at": time.time()}
            manifest.save(self._store, self._folder, note)
        self._saved_at = time.monotonic()

    def close(self) -> None:
        self._closed = True
        with self._in_use:
            self._claim.close()

    @contextmanager
    def _used(self) -> Iterator[None]:
        with self._in_use:
            if self._closed:
                raise Fenced("The task has stopped.")
            yield


@asynccontextmanager
async def restored(
    engine: Engine,
    owner_id: str,
    task_id: str,
    changelog: Partition,
    has_diverged: Callable[[TaskState], Awaitable[bool]],
) -> AsyncIterator[TaskState]:
    """All that the changelog holds, so fence its last writer first."""
    log, state = engine.log, TaskState()
    try:
        start = await asyncio.to_thread(state.open, engine.cache.claim(owner_id, f"{task_id}-state-1"))
        end = (await log.ends([changelog]))[changelog]
        if start > end or (start and await has_diverged(state)):
            await asyncio.to_thread(state.clear)
            start = 0
        if start < end:
            async with read_span(log, {changelog: start}, {changelog: end}) as batches:
                async for batch in batches:
                    await asyncio.to_thread(lambda each: state.replay(StateChanges.read(each)), batch)
            await asyncio.to_thread(state.save, end)
        yield state
    finally:
        await asyncio.to_thread(state.close)
