"""What a subscription has received and its caller has yet to take, row by row or as Arrow."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa

from rowtide.errors import QueryError
from rowtide.output.forms import Row, to_dicts
from rowtide.subscriptions.changes import DELETE, OPS, Change, Changes
from rowtide.subscriptions.tokens import Token
from rowtide_schemas.arrays import from_list

_OP_NAMES = from_list(OPS, pa.string())
_ROWS_AT_ONCE = 1024
_BYTES_AT_ONCE = 8 * 1024 * 1024


class Source(Protocol):
    """A running continuous query, in this process or on a server."""

    @property
    def token(self) -> Token:
        """Resumes after everything that `next` has returned."""

    @property
    def key(self) -> Sequence[str]:
        """As it was when the query began. Each reset brings its own."""

    @property
    def warnings(self) -> Sequence[str]: ...

    async def next(self, limit: int) -> Changes | None:
        """About `limit` bytes at most, or None once closed. An error or a cancel loses nothing."""

    async def ack(self, name: str, token: Token) -> None: ...

    async def close(self) -> None: ...


class Inbox:
    """Remembers what has been taken, so that a loop can be left and entered again with nothing lost."""

    def __init__(self, source: Source, name: str | None) -> None:
        self._name = name
        self.source = source
        self.key = source.key
        self._filling = asyncio.Lock()
        self._changes = Changes(source.token, source.token)
        self._taken = 0
        self._ready: list[tuple[int, Row]] = []

    @property
    def waiting(self) -> int:
        return self._changes.size - self._taken

    @property
    def token(self) -> Token:
        return self._changes.token(self._taken)

    async def fill(self, timeout: float | None = None) -> bool:
        """Wait until there is something to take. False if `timeout` passes, or the source closes, first."""
        try:
            async with asyncio.timeout(timeout), self._filling:
                while not self.waiting and (changes := await self.source.next(_BYTES_AT_ONCE)):
                    self._changes, self._taken = changes, 0
                    self.key = changes.matches.key or self.key
        except TimeoutError:
            pass
        return self.waiting > 0

    def take_change(self) -> Change:
        changes = self._changes
        if not self._ready:
            some = slice(self._taken, self._taken + _ROWS_AT_ONCE)
            self._ready = [*zip(changes.ops[some].tolist(), to_dicts(changes.rows[some]), strict=True)][::-1]
        op, row = self._ready.pop()
        self._taken += 1
        return Change(OPS[op], row if op <= DELETE else {}, changes, self._taken)

    def take_changes(self) -> list[Change]:
        return [self.take_change() for _ in range(self.waiting)]

    def take_batch(self) -> pa.RecordBatch:
        changes, start = self._changes, self._taken
        self._taken, self._ready = changes.size, []
        return changes.rows.slice(start).append_column("_op", _OP_NAMES.take(changes.ops[start:]))

    async def ack(self, token: str | None) -> None:
        if self._name is None:
            raise QueryError(
                "Only a subscription with a name keeps acknowledgements. Pass name= to continuous()."
            )
        await self.source.ack(self._name, self.token if token is None else Token.decode(token))

    async def close(self) -> None:
        await self.source.close()
