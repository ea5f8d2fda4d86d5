"""The table `system.audit`: what admins did, and who was refused."""

import asyncio
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Literal, NamedTuple

from rowtide.access import tokens
from rowtide.backend import Backend, run_script
from rowtide.errors import Error, NotFound
from rowtide.publishing.publisher import begin_publish
from rowtide.system.definitions import SYSTEM_DATABASE
from rowtide.tasks import cancel_all
from rowtide_schemas.table import TableName

TABLE = TableName(SYSTEM_DATABASE, "audit")
# It has no event time, so that a wrong clock cannot have an entry refused.
DEFINITION = f"""
    CREATE DATABASE IF NOT EXISTS {SYSTEM_DATABASE};
    CREATE TABLE IF NOT EXISTS {TABLE} (
        time TIMESTAMPTZ NOT NULL, account TEXT, address TEXT, action TEXT NOT NULL, outcome TEXT NOT NULL,
        detail TEXT, count BIGINT NOT NULL
    ) WITH (partitions = 1)"""

_GATHERING_SECONDS = 1
_BURST_ROWS = 1000
_ROWS_A_SECOND = 0.2
_LONGEST_REFUSAL = 500
_LONGEST_DETAIL = 100_000
_SECRETS = re.compile(
    rf"(?:(?<={tokens.PREFIX}[a-z]{{12}}_)\w+)"  # The id before it is no secret.
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w.-]*"  # A JSON Web Token.
    r"|(?<=://)[^/@\s:]*:[^/@\s]*(?=@)"  # A user and password in a URL.
)

Outcome = Literal["done", "failed", "unauthenticated", "forbidden"]

logger = logging.getLogger("rowtide.audit")


class Event(NamedTuple):
    account: str | None
    address: str | None
    action: str
    outcome: Outcome
    detail: str


class Audit:
    def __init__(self, trusted: Backend) -> None:
        self._trusted = trusted
        self._refusals = Counter[Event]()
        self._allowances = defaultdict[str | None, _Allowance](_Allowance)
        self._writing: asyncio.Task[None] | None = None

    async def record(self, event: Event) -> None:
        """Returns once the event is durable. A long one takes several rows, so that padding hides nothing."""
        detail = _fit_to_keep(event.detail)
        parts = (
            detail[start : start + _LONGEST_DETAIL] for start in range(0, len(detail) or 1, _LONGEST_DETAIL)
        )
        await self._publish([(event._replace(detail=part), 1) for part in parts])

    def note_refusal(self, event: Event) -> None:
        """Written soon, with its repeats. Past its account's allowance of rows, it is only counted."""
        # Cut after blanking, which knows a password only by what follows it.
        action, detail = (
            _fit_to_keep(text[: 4 * _LONGEST_REFUSAL])[:_LONGEST_REFUSAL]
            for text in (event.action, event.detail)
        )
        event = event._replace(action=action, detail=detail)
        if event not in self._refusals and not self._allowances[event.account].take():
            event = Event(event.account, None, "various", event.outcome, "Too many to list.")
        self._refusals[event] += 1
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._keep_writing())

    async def close(self) -> None:
        await cancel_all(filter(None, [self._writing]))
        with suppress(TimeoutError):
            async with asyncio.timeout(5 * _GATHERING_SECONDS):
                await self._write_refusals()

    async def _keep_writing(self) -> None:
        while self._refusals:
            await asyncio.sleep(_GATHERING_SECONDS)
            await self._write_refusals()

    async def _write_refusals(self) -> None:
        if refusals := self._refusals.copy():
            try:
                await self._publish(refusals.items())
                self._refusals -= refusals
            except Error as error:
                logger.error("Cannot write to %s: %s", TABLE, error)

    async def _publish(self, events: Iterable[tuple[Event, int]]) -> None:
        try:
            publication, commit = await begin_publish(self._trusted, TABLE, "refuse", None, None)
        except NotFound:
            await run_script(self._trusted, DEFINITION)
            publication, commit = await begin_publish(self._trusted, TABLE, "refuse", None, None)
        now = datetime.now(UTC)
        rows = [{"time": now, **event._asdict(), "count": count} for event, count in events]
        await asyncio.to_thread(publication.add_all, rows)
        await commit()


class _Allowance:
    """A token bucket, which keeps a flood of refusals from filling the disk."""

    def __init__(self) -> None:
        self._rows: float = _BURST_ROWS
        self._counted = monotonic()

    def take(self) -> bool:
        now = monotonic()
        self._rows = min(_BURST_ROWS, self._rows + (now - self._counted) * _ROWS_A_SECOND)
        self._counted = now
        if self._rows < 1:
            return False
        self._rows -= 1
        return True


def _fit_to_keep(text: str) -> str:
    return _SECRETS.sub("***", text).encode(errors="backslashreplace").decode()
