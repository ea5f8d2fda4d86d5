"""The accounting agent's step. The ledger, the balances, usage and suspense change in one transaction."""

from collections.abc import Callable
from datetime import UTC, datetime, time
from decimal import localcontext
from typing import NamedTuple

from rowtide_agents.accounting import tables
from rowtide_agents.accounting.accounts import Accounts
from rowtide_agents.accounting.charges import Charges
from rowtide_agents.accounting.charging import Charging
from rowtide_agents.accounting.holds import Holds
from rowtide_agents.accounting.ledger import Ledger
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.requests import Requests
from rowtide_agents.accounting.rules import plugin_digests
from rowtide_agents.accounting.usage import Usage
from rowtide_agents.accounting.waiting import Waiting
from rowtide_agents.applications import Application, Turn

_EXACT_DIGITS = 90
_PAGE = 10_000
_PEOPLE = ("users", "projects", "members")


class _Review(NamedTuple):
    basis: str
    """What it is a review under."""
    start: str | None
    """Where it goes on from. None once it is done."""


class _Reviews:
    """When what some records depend on has changed, they are all looked at again, a page in each step."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._store = turn.store("reviews", _Review)

    def basis(self, *references: str) -> str:
        return " ".join(self._turn.references[name].digest for name in references)

    def is_new(self, name: str, basis: str) -> bool:
        if (last := self._store.get(name)) and last.basis == basis:
            return False
        self._store.put(name, _Review(basis, None))
        return True

    def go_on(self, name: str, basis: str, review: Callable[[str, int], list[str]]) -> None:
        last = self._store.get(name)
        if (start := last.start if last and last.basis == basis else "") is not None:
            is_done = len(keys := review(start, _PAGE)) < _PAGE
            self._store.put(name, _Review(basis, None if is_done else f"{keys[-1]}\0"))
            if not is_done:
                self._turn.again()


def keep_books(turn: Turn) -> None:
    policy, ledger, reviews = Policy.of(turn.references), Ledger(turn), _Reviews(turn)
    accounts, usage, waiting = Accounts(turn, policy, ledger), Usage(turn, policy), Waiting(turn)
    holds, charges = Holds(turn, accounts), Charges(turn, policy, accounts, usage)
    charging = Charging(turn, policy, charges, holds, waiting)
    requests = Requests(turn, policy, accounts, holds, charges)

    with localcontext(prec=_EXACT_DIGITS):
        if reviews.is_new("accounts", f"{reviews.basis('allocations', *_PEOPLE)} {turn.now.date()}"):
            accounts.review()
        holds.release_lapsed()
        waiting.forget_discarded()
        reviews.go_on("labels", reviews.basis("machines", *_PEOPLE), usage.review)
        if policy.is_paused:
            # Resuming then counts as a change, whatever else is the same.
            reviews.is_new("waiting", "paused")
        else:
            reviews.go_on("prices", reviews.basis("rates"), charges.review)
            payers = charges.review if accounts.has_unallocated() and policy.allocations else _nothing
            reviews.go_on("payers", reviews.basis("allocations", "projects"), payers)
            laid_down = f"{reviews.basis(*tables.REFERENCES)} {plugin_digests(policy.rules)}"
            reviews.go_on("waiting", laid_down, charging.retry)
        for jobs in turn.arrivals("jobs"):
            charging.take(jobs)
        for asked in turn.arrivals("requests"):
            requests.take(asked)
        for part in (waiting, holds, usage, accounts, ledger):
            part.close()

    day = accounts.next_change()
    moments = holds.next_lapse(), datetime.combine(day, time(), UTC) if day else None
    turn.due = min(filter(None, moments), default=None)


def _nothing(start: str, limit: int) -> list[str]:
    return []


ACCOUNTING = Application(
    format=1,
    statements=tables.STATEMENTS,
    streams=list(tables.STREAMS),
    references=list(tables.REFERENCES),
    outputs=list(tables.OUTPUTS),
    answers={"decisions": "requests"},
    step=keep_books,
)
