"""Each account's running totals. They change only together with an entry in the ledger, but for holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from rowtide_agents.accounting.jobs import Terms
from rowtide_agents.accounting.ledger import EXPIRED, FUNDING, Entry, Kind, Ledger
from rowtide_agents.accounting.policy import Allocation, Policy
from rowtide_agents.accounting.rates import ZERO
from rowtide_agents.applications import Turn

_ALLOCATION, _PROJECT = "allocation:", "project:"


def of_allocation(name: str) -> str:
    return _ALLOCATION + name


def of_project(name: str) -> str:
    """It pays while the centre has no allocations, and so runs below zero."""
    return _PROJECT + name


def allocation_of(account: str) -> str | None:
    return account.removeprefix(_ALLOCATION) if account.startswith(_ALLOCATION) else None


@dataclass(slots=True)
class Account:
    project: str
    allocation: Allocation | None = None
    """As it was last seen, so that one which has been deleted can still be shown."""
    former_projects: tuple[str, ...] = ()
    added: Decimal = ZERO
    """By requests, on top of the allocation's amount."""
    transferred: Decimal = ZERO
    spent: Decimal = ZERO
    expired: Decimal = ZERO
    held: Decimal = ZERO
    jobs: int = 0

    @property
    def granted(self) -> Decimal:
        return self.added + (self.allocation.amount if self.allocation else ZERO)

    @property
    def unspent(self) -> Decimal:
        return self.granted + self.transferred - self.spent

    @property
    def free(self) -> Decimal:
        return self.unspent - self.held

    @property
    def available(self) -> Decimal:
        """What new holds may take."""
        return self.free + (self.allocation.overdraft if self.allocation else ZERO)


class _Kept(NamedTuple):
    account: Account
    shown: str
    """The state, the parents and the viewers that were last published."""


class Accounts:
    def __init__(self, turn: Turn, policy: Policy, ledger: Ledger) -> None:
        self._turn = turn
        self._policy = policy
        self._ledger = ledger
        self._today = turn.now.date()
        self._store = turn.store("accounts", _Kept)
        self._open: dict[str, Account] = {}
        self._changed: set[str] = set()
        self._is_expiry_deferred = False

    def __getitem__(self, name: str) -> Account:
        if name not in self._open:
            kept = self._store.get(name)
            self._open[name] = kept.account if kept else Account(name.removeprefix(_PROJECT))
        return self._open[name]

    def _changing(self, name: str) -> Account:
        self._changed.add(name)
        return self[name]

    def review(self) -> bool:
        """Bring them all into line with the table of allocations, and with the date.

        Tells whether one may no longer cover the jobs that it has paid for.
        """
        kept, has_narrowed = self._store.page(), False
        for allocation in self._policy.allocations.values():
            if (before := self[name := of_allocation(allocation.name)].allocation) != allocation:
                account = self._changing(name)
                if more := allocation.amount - (before.amount if before else ZERO):
                    self._ledger.post(Entry("grant", FUNDING, name, more, allocation.project))
                if before and account.jobs and not allocation.includes(before):
                    has_narrowed = True
                    if before.project not in (allocation.project, *account.former_projects):
                        account.former_projects += (before.project,)
                account.project, account.allocation = allocation.project, allocation
        self._changed.update(name for name, each in kept.items() if each.shown != self._shown(name))
        return has_narrowed

    def defer_expiry(self, is_deferred: bool) -> None:
        """While charges move between accounts, a page in each step, it is not known what will be left."""
        self._is_expiry_deferred = is_deferred
        if not is_deferred:
            self._changed.update(
                name for name in self._store.page() if self._lapsed(name) != self[name].expired
            )

    def disowns(self, name: str, terms: Terms) -> bool:
        """Whether an allocation has been changed to leave out a job. Moving a subproject does not do that."""
        if not (allocation := (account := self[name]).allocation):
            return False
        if account.former_projects:
            line = self._policy.people.line_of(terms.project)
            if allocation.project not in line and any(each in line for each in account.former_projects):
                return True
        return not allocation.covers(terms)

    def next_change(self) -> date | None:
        """The next day on which an allocation begins, or is over."""

        def days() -> Iterator[date]:
            for each in self._policy.allocations.values():
                yield each.starts_on
                if each.ends_on < date.max:
                    yield each.ends_on + timedelta(days=1)

        return min((day for day in days() if day > self._today), default=None)

    def state(self, name: str) -> str:
        if (own := allocation_of(name)) is None:
            return "unallocated"
        if (allocation := self._policy.allocations.get(own)) is None:
            return "closed"
        if allocation.ends_on < self._today:
            return "expired"
        return "frozen" if allocation.frozen else "future" if allocation.starts_on > self._today else "active"

    def spend(
        self, kind: Kind, name: str, amount: Decimal, jobs: int, terms: Terms, run_id: str, note: str | None
    ) -> None:
        account = self._changing(name)
        account.spent += amount
        account.jobs += jobs
        self._ledger.post(
            Entry(kind, name, f"machine:{terms.machine}", amount, terms.project or None, run_id, note)
        )

    def grant(self, name: str, amount: Decimal, note: str) -> None:
        self._changing(name).added += amount
        self._ledger.post(Entry("grant", FUNDING, name, amount, self[name].project, None, note))

    def transfer(self, payer: str, payee: str, amount: Decimal, note: str) -> None:
        self._changing(payer).transferred -= amount
        self._changing(payee).transferred += amount
        self._ledger.post(Entry("transfer", payer, payee, amount, self[payer].project, None, note))

    def hold(self, name: str, amount: Decimal) -> None:
        self._changing(name).held += amount

    def close(self) -> None:
        rows, gone = [], []
        for name in sorted(self._changed):
            self._expire(name)
            if (account := self[name]).allocation or account.jobs:
                self._store.put(name, _Kept(account, self._shown(name)))
                rows.append(self._row(name))
            else:
                self._store.put(name, None)
                gone.append({"account": name})
        self._turn.publish("balances", rows)
        self._turn.delete("balances", gone)

    def _expire(self, name: str) -> None:
        """A late job or an extension takes back some of what had expired."""
        account, due = self[name], self._lapsed(name)
        if due < account.expired or (due > account.expired and not self._is_expiry_deferred):
            self._ledger.post(Entry("expiry", name, EXPIRED, due - account.expired, account.project))
            account.expired = due

    def _lapsed(self, name: str) -> Decimal:
        return max(self[name].unspent, ZERO) if self.state(name) in ("expired", "closed") else ZERO

    def _shown(self, name: str) -> str:
        people, project = self._policy.people, self[name].project
        return repr((self.state(name), people.line_of(project), people.viewers_of_balance(project)))

    def _row(self, name: str) -> dict[str, Any]:
        account, state = self[name], self.state(name)
        terms = ("machine", "qos", "starts_on", "ends_on", "overdraft")
        totals = ("project", "granted", "transferred", "spent", "expired", "held")
        return {
            "account": name,
            "allocation": allocation_of(name),
            "state": state,
            **{each: getattr(account.allocation, each, None) for each in terms},
            **{each: getattr(account, each) for each in totals},
            "balance": account.unspent - account.expired,
            "available": {"active": max(account.available, ZERO), "unallocated": None}.get(state, ZERO),
            "parents": self._policy.people.line_of(account.project)[1:],
            "viewers": self._policy.people.viewers_of_balance(account.project),
        }
