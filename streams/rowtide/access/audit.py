"""The table `system.audit`: what admins did, and who was refused."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from rowtide.access.recording import Allowance, Background, OwnTable, fit_to_keep
from rowtide.backend import Backend

TABLE = OwnTable(
    "audit",
    """time TIMESTAMPTZ NOT NULL, account TEXT, address TEXT, action TEXT NOT NULL, outcome TEXT NOT NULL,
    detail TEXT, count BIGINT NOT NULL""",
)
DEFINITION = TABLE.definition

_BURST_ROWS = 1000
_ROWS_A_SECOND = 0.2
_LONGEST_REFUSAL = 500
_LONGEST_DETAIL = 100_000

Outcome = Literal["done", "failed", "unauthenticated", "forbidden"]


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
        self._allowances = defaultdict[str | None, Allowance](lambda: Allowance(_BURST_ROWS, _ROWS_A_SECOND))
        self._background = Background(TABLE, lambda: self._refusals, self._write_refusals)

    async def record(self, event: Event) -> None:
        """Returns once the event is durable. A long one takes several rows, so that padding hides nothing."""
        detail = fit_to_keep(event.detail)
        parts = (
            detail[start : start + _LONGEST_DETAIL] for start in range(0, len(detail) or 1, _LONGEST_DETAIL)
        )
        await self._publish([(event._replace(detail=part), 1) for part in parts])

    def note_refusal(self, event: Event) -> None:
        """Written soon, with its repeats. Past its account's allowance of rows, it is only counted."""
        # Cut after blanking, which knows a password only by what follows it.
        action, detail = (
            fit_to_keep(text[: 4 * _LONGEST_REFUSAL])[:_LONGEST_REFUSAL]
            for text in (event.action, event.detail)
        )
        event = event._replace(action=action, detail=detail)
        if event not in self._refusals and not self._allowances[event.account].take():
            event = Event(event.account, None, "various", event.outcome, "Too many to list.")
        self._refusals[event] += 1
        self._background.wake()

    async def close(self) -> None:
        await self._background.close()

    async def _write_refusals(self) -> None:
        refusals = self._refusals.copy()
        await self._publish(refusals.items())
        self._refusals -= refusals

    async def _publish(self, events: Iterable[tuple[Event, int]]) -> None:
        now = datetime.now(UTC)
        rows = [{"time": now, **event._asdict(), "count": count} for event, count in events]
        await TABLE.publish(self._trusted, rows)
