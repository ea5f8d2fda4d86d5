"""What Rowtide needs to keep tables of its own, and to write them behind its callers' backs."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from rowtide.access import tokens
from rowtide.backend import Backend, run_script
from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, NotFound
from rowtide.publishing.publisher import begin_publish
from rowtide.system.definitions import SYSTEM_DATABASE
from rowtide_schemas.table import TableName

_GATHERING_SECONDS = 1
_CLOSING_SECONDS = 5
_SECRETS = re.compile(
    rf"(?:(?<={tokens.PREFIX}[a-z]{{12}}_)\w+)"  # The id before it is no secret.
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w.-]*"  # A JSON Web Token.
    r"|(?<=://)[^/@\s:]*:[^/@\s]*(?=@)"  # A user and password in a URL.
)

logger = logging.getLogger("rowtide.system")


class OwnTable(NamedTuple):
    """It has no event time, so that a wrong clock cannot have a row refused."""

    table: str
    columns: str
    retention: str | None = None

    @property
    def name(self) -> TableName:
        return TableName(SYSTEM_DATABASE, self.table)

    @property
    def definition(self) -> str:
        retention = f", history_retention = '{self.retention}'" if self.retention else ""
        return (
            f"CREATE DATABASE IF NOT EXISTS {SYSTEM_DATABASE}; "
            f"CREATE TABLE IF NOT EXISTS {self.name} ({self.columns}) WITH (partitions = 1{retention})"
        )

    async def create(self, trusted: Backend) -> None:
        await run_script(trusted, self.definition)

    async def publish(self, trusted: Backend, rows: Sequence[Mapping[str, Any]]) -> None:
        try:
            publication, commit = await begin_publish(trusted, self.name, "refuse", None, None)
        except NotFound:
            await self.create(trusted)
            publication, commit = await begin_publish(trusted, self.name, "refuse", None, None)
        await asyncio.to_thread(publication.add_all, rows)
        await commit()


class Background:
    """Calls `write` every second for as long as anything is waiting, and once more on closing."""

    def __init__(
        self, table: OwnTable, is_waiting: Callable[[], object], write: Callable[[], Awaitable[None]]
    ) -> None:
        self._table = table
        self._is_waiting = is_waiting
        self._write = write
        self._writing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    def wake(self) -> None:
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._keep_writing())

    async def close(self) -> None:
        """A write that is under way is not cut short, since it might then be made twice."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await self._write_once()
        finally:
            await cancel_all(filter(None, [self._writing]))

    async def _keep_writing(self) -> None:
        while self._is_waiting():
            await asyncio.sleep(_GATHERING_SECONDS)
            await self._write_once()

    async def _write_once(self) -> None:
        async with self._turn:
            try:
                if self._is_waiting():
                    await self._write()
            except Error as error:
                logger.error("Cannot write to %s: %s", self._table.name, error)


class Allowance:
    """A token bucket, which keeps a flood from filling the disk."""

    def __init__(self, burst_rows: int, rows_a_second: float) -> None:
        self._burst = burst_rows
        self._rate = rows_a_second
        self._rows: float = burst_rows
        self._counted = monotonic()

    def take(self) -> bool:
        now = monotonic()
        self._rows = min(self._burst, self._rows + (now - self._counted) * self._rate)
        self._counted = now
        if self._rows < 1:
            return False
        self._rows -= 1
        return True


def fit_to_keep(text: str) -> str:
    return _SECRETS.sub("***", text).encode(errors="backslashreplace").decode()
