"""Keeps another account's write from coming between the check of a row grant and the write that it allows."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.access.access import Access
from rowtide.catalog import Table


@dataclass(eq=False)
class _Write:
    account: str
    is_checked: bool
    keys: pa.Array | None
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def meets(self, other: "_Write") -> bool:
        if self.account == other.account or not (self.is_checked or other.is_checked):
            return False
        return self.keys is None or other.keys is None or pc.is_in(self.keys, other.keys).true_count > 0


class Contention:
    """It knows only the writes of this server."""

    def __init__(self) -> None:
        self._writes: dict[str, list[_Write]] = {}

    @asynccontextmanager
    async def turn(self, access: Access, table: Table, keys: pa.Array | None) -> AsyncIterator[None]:
        """Waits for the earlier writes that it meets. With no `keys`, it may replace any row."""
        if not (account := access.account):
            yield
            return
        write = _Write(account.id, not access.may("INSERT", table), keys)
        writes = self._writes.setdefault(table.id, [])
        earlier = [each for each in writes if write.meets(each)]
        writes.append(write)
        try:
            for each in earlier:
                await each.ended.wait()
            yield
        finally:
            write.ended.set()
            writes.remove(write)
            if not writes:
                del self._writes[table.id]
