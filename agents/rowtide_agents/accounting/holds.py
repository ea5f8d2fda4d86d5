"""Credits set aside for jobs that have been admitted, until they are charged."""

import json
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from rowtide_agents.accounting.accounts import Accounts, of_allocation
from rowtide_agents.accounting.rates import LEAST_CREDIT
from rowtide_agents.applications import Turn

_LAPSED_AT_ONCE = 1000


class Hold(NamedTuple):
    machine: str
    hold_id: str
    user_name: str
    project: str
    allocation: str
    amount: Decimal
    jobs: int
    """How many of an array's are yet to end."""
    placed_at: datetime
    lapses_at: datetime


class Holds:
    def __init__(self, turn: Turn, accounts: Accounts) -> None:
        self._turn = turn
        self._accounts = accounts
        self._store = turn.store("holds", Hold)
        self._by_lapse = turn.store("lapses", Hold)
        self._changed: set[tuple[str, str]] = set()

    def exist(self) -> bool:
        return bool(self._store.page(limit=1))

    def load(self, names: Iterable[tuple[str, str]]) -> None:
        self._store.load(_key(*each) for each in names)

    def get(self, machine: str, hold_id: str) -> Hold | None:
        return self._store.get(_key(machine, hold_id))

    def place(self, hold: Hold) -> None:
        """In place of any that has its name."""
        if before := self.get(hold.machine, hold.hold_id):
            self.release(before)
        self._set(hold, hold)
        self._accounts.hold(of_allocation(hold.allocation), hold.amount)

    def release(self, hold: Hold) -> None:
        self._set(hold, None)
        self._accounts.hold(of_allocation(hold.allocation), -hold.amount)

    def release_one_job(self, hold: Hold) -> None:
        if hold.jobs == 1:
            self.release(hold)
        else:
            share = (hold.amount / hold.jobs).quantize(LEAST_CREDIT)
            self.place(hold._replace(amount=hold.amount - share, jobs=hold.jobs - 1))

    def release_lapsed(self) -> None:
        if (due := self.next_lapse()) and due <= self._turn.now:
            for hold in self._by_lapse.page(limit=_LAPSED_AT_ONCE).values():
                if hold.lapses_at <= self._turn.now:
                    self.release(hold)
            self._turn.again()

    def next_lapse(self) -> datetime | None:
        return next((hold.lapses_at for hold in self._by_lapse.page(limit=1).values()), None)

    def _set(self, hold: Hold, value: Hold | None) -> None:
        key = _key(hold.machine, hold.hold_id)
        self._store.put(key, value)
        self._by_lapse.put(f"{hold.lapses_at:%Y%m%d%H%M%S%f}{key}", value)
        self._changed.add((hold.machine, hold.hold_id))

    def close(self) -> None:
        holds = {name: self.get(*name) for name in sorted(self._changed)}
        self._turn.publish("holds", [hold._asdict() for hold in holds.values() if hold])
        gone = (name for name, hold in holds.items() if not hold)
        self._turn.delete("holds", [{"machine": machine, "hold_id": hold_id} for machine, hold_id in gone])


def _key(machine: str, hold_id: str) -> str:
    return json.dumps([machine, hold_id])
