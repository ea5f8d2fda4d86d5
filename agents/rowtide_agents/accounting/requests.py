"""Decides requests one at a time, in the log's order. That is why holds cannot overspend."""

from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

from rowtide_agents.accounting.accounts import Accounts, allocation_of, of_allocation
from rowtide_agents.accounting.charges import Charges
from rowtide_agents.accounting.decisions import Decision
from rowtide_agents.accounting.holds import Hold, Holds
from rowtide_agents.accounting.jobs import Size, Terms
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.rates import MOST_CHARGE, ZERO
from rowtide_agents.accounting.runs import Runs
from rowtide_agents.applications import Arrivals, Turn

Request = Mapping[str, Any]

TIME_IN_QUEUE = timedelta(days=7)
"""A hold lasts this much longer than its job may run, unless the request says how long."""

_JOB = ("machine", "user_name", "processors", "wall_seconds")
_NEEDED = {
    "quote": _JOB,
    "hold": _JOB,
    "release": ("machine", "hold_id"),
    "grant": ("target", "amount"),
    "withdrawal": ("source", "amount"),
    "transfer": ("source", "target", "amount"),
    "refund": ("run_id",),
}


def _refused(reason: str, **details: Any) -> Decision:
    return Decision(False, reason, **details)


class Requests:
    def __init__(
        self, turn: Turn, policy: Policy, accounts: Accounts, holds: Holds, charges: Charges, runs: Runs
    ) -> None:
        self._turn = turn
        self._policy = policy
        self._accounts = accounts
        self._holds = holds
        self._charges = charges
        self._runs = runs
        self._decided = turn.store("decided", bool)

    def take(self, arrivals: Arrivals) -> None:
        requests, rows = arrivals.rows.to_pylist(), []
        self._decided.load(request["request_id"] for request in requests)
        for request, origin in zip(requests, arrivals.origins.to_pylist(), strict=True):
            # One that is sent again has its first decision.
            if not self._decided.get(request_id := request["request_id"]):
                self._decided.put(request_id, True)
                asker = origin and origin.partition("/")[0]
                facts = {"request_id": request_id, "kind": request["kind"], "requested_by": asker}
                rows.append(facts | self._decide(request, asker)._asdict() | {"decided_at": self._turn.now})
        self._turn.publish("decisions", rows)

    def _decide(self, request: Request, asker: str | None) -> Decision:
        kind = request["kind"]
        if missing := [name for name in _NEEDED[kind] if request[name] is None]:
            return _refused(f"a {kind} needs {' and '.join(missing)}")
        for name in (request[each] for each in ("source", "target") if each in _NEEDED[kind]):
            if name not in self._policy.allocations:
                return _refused(f"there is no allocation {name}")
        note = ": ".join(filter(None, (asker, request["note"])))
        match kind:
            case "release":
                return self._release(request)
            case "grant":
                return self._grant(request["target"], request["amount"], note)
            case "withdrawal":
                return self._withdraw(request["source"], request["amount"], note)
            case "transfer":
                return self._transfer(request, note)
            case "refund":
                return self._refund(request, note)
        return self._admit(request)

    def _admit(self, request: Request) -> Decision:
        names: list[Any] = [request[name] or "" for name in Terms._fields[:-1]]
        terms, jobs = Terms._make([*names, self._turn.now.date()]), request["jobs"] or 1
        cost = jobs * self._policy.rates.cost(terms, Size._make(request[each] or 0 for each in Size._fields))
        refusal, allocations = self._policy.verdict(terms)
        if cost > MOST_CHARGE:
            return _refused(f"it would cost over {MOST_CHARGE:,} credits")
        if refusal := refusal or self._policy.people.closure(terms):
            return _refused(refusal, amount=cost)
        if not allocations:
            return Decision(True, amount=cost)
        before = self._holds.get(terms.machine, hold_id := request["hold_id"] or request["request_id"])
        rooms = {name: self._room(name, before) for name in self._policy.thawed(allocations)}
        if not rooms:
            return _refused(
                f"the allocation {allocations[0]} is frozen", allocation=allocations[0], amount=cost
            )
        # An overdraft is used only when no allocation has enough of its own.
        within = (
            name for name, room in rooms.items() if room - self._policy.allocations[name].overdraft >= cost
        )
        payer = next(within, None) or max(rooms, key=rooms.__getitem__)
        if (room := rooms[payer]) < cost:
            reason = f"it may cost {_shown(cost)}, and {payer} has {_shown(max(room, ZERO))} available"
            return _refused(reason, allocation=payer, amount=cost, available=max(room, ZERO))
        if request["kind"] == "quote":
            return Decision(True, None, None, payer, cost, room)
        lasts = timedelta(seconds=request["lasts_seconds"] or 0)
        lapses_at = self._turn.now + (lasts or TIME_IN_QUEUE + timedelta(seconds=request["wall_seconds"]))
        who = terms.machine, hold_id, terms.user_name, terms.project
        self._holds.place(Hold(*who, payer, cost, jobs, self._turn.now, lapses_at))
        return Decision(True, None, hold_id, payer, cost, room - cost)

    def _room(self, allocation: str, replaced: Hold | None) -> Decimal:
        freed = replaced.amount if replaced and replaced.allocation == allocation else ZERO
        return self._accounts[of_allocation(allocation)].available + freed

    def _release(self, request: Request) -> Decision:
        if not (hold := self._holds.get(request["machine"], request["hold_id"])):
            return _refused(f"there is no hold {request['hold_id']} on {request['machine']}")
        self._holds.release(hold)
        return Decision(True, None, hold.hold_id, hold.allocation, hold.amount)

    def _grant(self, allocation: str, amount: Decimal, note: str) -> Decision:
        self._accounts.grant(of_allocation(allocation), amount, note)
        return Decision(True, allocation=allocation, amount=abs(amount))

    def _withdraw(self, allocation: str, amount: Decimal, note: str) -> Decision:
        if (added := self._accounts[of_allocation(allocation)].added) < amount:
            return _refused(f"{allocation} has been granted only {_shown(added)} beyond its amount")
        if lack := self._lack(allocation, amount):
            return _refused(lack)
        return self._grant(allocation, -amount, note)

    def _lack(self, allocation: str, amount: Decimal) -> str | None:
        if (free := self._accounts[of_allocation(allocation)].free) >= amount:
            return None
        return f"{allocation} has only {_shown(max(free, ZERO))} that is neither spent nor held"

    def _transfer(self, request: Request, note: str) -> Decision:
        source, target, amount = request["source"], request["target"], request["amount"]
        for name in (source, target):
            if (state := self._accounts.state(of_allocation(name))) not in ("active", "future"):
                return _refused(f"the allocation {name} is {state}")
        if source == target:
            return _refused("a transfer needs two allocations")
        if lack := self._lack(source, amount):
            return _refused(lack)
        self._accounts.transfer(of_allocation(source), of_allocation(target), amount, note)
        return Decision(True, allocation=source, amount=amount)

    def _refund(self, request: Request, note: str) -> Decision:
        if not (charge := self._charges.get(run_id := self._runs.charged_as(request["run_id"]))):
            return _refused(f"the run {run_id} has not been charged")
        if not charge.net or (amount := request["amount"] or charge.net) > charge.net:
            return _refused(f"the run {run_id} has {_shown(charge.net)} left to refund")
        self._charges.refund(run_id, charge, amount, note)
        return Decision(True, allocation=allocation_of(charge.account), amount=amount)


def _shown(credits: Decimal) -> str:
    return f"{credits.normalize():,f}"
