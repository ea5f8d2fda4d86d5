"""What each job has been charged. Whatever changes that posts the difference."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from rowtide_agents.accounting.accounts import Accounts, allocation_of, of_allocation, of_project
from rowtide_agents.accounting.jobs import Job
from rowtide_agents.accounting.ledger import Kind
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.rates import MOST_CHARGE, ZERO
from rowtide_agents.accounting.uncovered import Uncovered
from rowtide_agents.accounting.usage import Usage
from rowtide_agents.applications import Turn


class Charge(NamedTuple):
    job: Job
    account: str
    cost: Decimal
    refunded: Decimal | None = ZERO
    """None once it has been refunded in full, after which it is free whatever it comes to cost."""

    @property
    def net(self) -> Decimal:
        return ZERO if self.refunded is None else max(self.cost - self.refunded, ZERO)


class _Refund(NamedTuple):
    """Of a run whose charge was taken back, and is to be made again."""

    refunded: Decimal | None


def _together(one: Decimal | None, other: Decimal | None) -> Decimal | None:
    return None if one is None or other is None else one + other


class Charges:
    def __init__(
        self, turn: Turn, policy: Policy, accounts: Accounts, usage: Usage, uncovered: Uncovered
    ) -> None:
        self._policy = policy
        self._accounts = accounts
        self._usage = usage
        self._uncovered = uncovered
        self._store = turn.store("charges", Charge)
        self._owed = turn.store("refunds", _Refund)
        self.get = self._store.get

    def load(self, run_ids: Iterable[str]) -> None:
        self._store.load(run_ids)

    def charge(self, run_id: str, job: Job, held_on: str | None) -> str | None:
        """Charge a new job, or adjust a corrected one. Otherwise say why not."""
        refusal, allocations = self._policy.verdict(job.terms)
        cost, before = self._policy.rates.cost(job.terms, job.size), self._store.get(run_id)
        if refusal or cost > MOST_CHARGE:
            return refusal or f"it would cost over {MOST_CHARGE:,} credits"
        if not allocations:
            account = of_project(job.terms.project)
        elif before and allocation_of(before.account) in allocations:
            account = before.account
        elif payer := self._payer(allocations, cost, held_on):
            account = of_allocation(payer)
        else:
            return f"the allocation {allocations[0]} is frozen"
        if before:
            self._adjust(run_id, before, Charge(job, account, cost, before.refunded), "the job was corrected")
        else:
            self._store.put(run_id, charge := Charge(job, account, cost))
            self._post("charge", run_id, charge, 1, cost, None)
        return None

    def reverse(self, run_id: str, note: str = "the job was deleted") -> None:
        if before := self._store.get(run_id):
            self._store.put(run_id, None)
            self._post("adjustment", run_id, before, -1, -before.net, note)

    def withdraw(self, run_id: str, heir: str, note: str) -> None:
        """Reverse a charge whose run goes on under `heir`, which is owed its refunds."""
        before, owed = self._store.get(run_id), self._owed.get(run_id)
        self.reverse(run_id, note)
        self.forget_refunds(run_id)
        for refunded in (before.refunded if before else ZERO, owed.refunded if owed else ZERO):
            if refunded != ZERO:
                earlier = self._owed.get(heir) or _Refund(ZERO)
                self._owed.put(heir, _Refund(_together(earlier.refunded, refunded)))

    def honour_refunds(self, run_id: str) -> None:
        """Those that it is owed, once it has a charge."""
        if (owed := self._owed.get(run_id)) and (before := self._store.get(run_id)):
            self.forget_refunds(run_id)
            after = before._replace(refunded=_together(before.refunded, owed.refunded))
            self._adjust(run_id, before, after, "it keeps its refunds")

    def forget_refunds(self, run_id: str) -> None:
        if self._owed.get(run_id):
            self._owed.put(run_id, None)

    def load_refunds(self, run_ids: Iterable[str]) -> None:
        self._owed.load(run_ids)

    def pass_on(self, run_id: str, heir: str, job: Job) -> None:
        """A run has lost one of its rows. It keeps its payer and its refunds."""
        if not (before := self._store.get(run_id)):
            return
        cost, note = self._policy.rates.cost(job.terms, job.size), "one of its rows was deleted"
        after = before._replace(job=job, cost=min(cost, MOST_CHARGE))
        if heir == run_id:
            self._adjust(run_id, before, after, note)
        else:
            self.reverse(run_id, note)
            self._store.put(heir, after)
            self._post("adjustment", heir, after, 1, after.net, note)

    def refund(self, run_id: str, charge: Charge, amount: Decimal, note: str) -> None:
        refunded = None if amount == charge.net else charge.cost - charge.net + amount
        self._store.put(run_id, charge._replace(refunded=refunded))
        self._post("refund", run_id, charge, 0, -amount, note)

    def review(self, start: str, limit: int) -> list[str]:
        """Hold a page of them to today's rates, and find a payer for those that no allocation covered."""
        page, uncovered = self._store.page(start, limit), set()
        for run_id, before in page.items():
            job, account, note = before.job, before.account, "the rates changed"
            cost = min(self._policy.rates.cost(job.terms, job.size), MOST_CHARGE)
            if self._accounts.disowns(account, job.terms):
                account, note = of_project(job.terms.project), "its allocation no longer covers it"
            if allocation_of(account) is None:
                if payer := self._payer(self._policy.allocations_for(job.terms), cost, None):
                    account, note = of_allocation(payer), "an allocation now covers it"
                else:
                    uncovered.add(job.terms)
            if (account, cost) != (before.account, before.cost):
                self._adjust(run_id, before, before._replace(account=account, cost=cost), note)
        self._uncovered.add(uncovered)
        return list(page)

    def _payer(self, allocations: Sequence[str], cost: Decimal, held_on: str | None) -> str | None:
        """The job has run, so one pays even if none can afford it."""
        thawed = self._policy.thawed(allocations)
        if held_on in thawed:
            return held_on
        able = (each for each in thawed if self._accounts[of_allocation(each)].free >= cost)
        return (next(able, thawed[0]) if len(thawed) > 1 else thawed[0]) if thawed else None

    def _adjust(self, run_id: str, before: Charge, after: Charge, note: str) -> None:
        self._store.put(run_id, after)
        was, terms = before.job.terms, after.job.terms
        if (before.account, was.machine, was.project) != (after.account, terms.machine, terms.project):
            self._post("adjustment", run_id, before, -1, -before.net, note)
            self._post("adjustment", run_id, after, 1, after.net, note)
            return
        self._usage.add(before.job, before.account, -1, -before.net)
        self._usage.add(after.job, after.account, 1, after.net)
        if more := after.net - before.net:
            self._accounts.spend("adjustment", after.account, more, 0, terms, run_id, note)

    def _post(
        self, kind: Kind, run_id: str, charge: Charge, jobs: int, amount: Decimal, note: str | None
    ) -> None:
        self._usage.add(charge.job, charge.account, jobs, amount)
        self._accounts.spend(kind, charge.account, amount, jobs, charge.job.terms, run_id, note)
