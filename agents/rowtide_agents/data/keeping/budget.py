"""What an account may still put where, by its quotas and by each storage element's capacity."""

import math
from typing import NamedTuple

import sqlalchemy as sa

from rowtide.settings import shown_size
from rowtide_agents.data.catalog.mapping import EPOCH
from rowtide_agents.data.catalog.rows import Account, Quota, Replica, Usage
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.elements import Elements


class Need(NamedTuple):
    quota: int
    """The size, less what the account is already charged for as its uploads there."""
    space: int
    """What is not there yet."""


class Budget:
    def __init__(self, work: Work, elements: Elements, account: str, *, ignore_quota: bool = False) -> None:
        quotas = [] if ignore_quota else work.find(Quota, Quota.c.account == account)
        limits = {each.rses: each.bytes for each in quotas if not each.is_total}
        unset = None if ignore_quota or work.one(Account, account).is_admin else 0
        self._work = work
        self._account = account
        self._limits = {rse: limits.get(rse, unset) for rse in elements.all}
        self._totals = [
            (each.rses, elements.matching(each.rses), each.bytes)
            for each in quotas
            if each.is_total and each.bytes is not None
        ]
        usages = work.find(Usage, Usage.c.account == account)
        self._used = dict.fromkeys(elements.all, 0) | {u.rse: u.bytes + u.uploaded_bytes for u in usages}
        self._room = {
            name: math.inf if rse.capacity is None else rse.capacity - rse.bytes
            for name, rse in elements.all.items()
        }

    def quota_left(self, rse: str) -> float:
        return math.inf if (limit := self._limits[rse]) is None else limit - self._used[rse]

    def most(self, rse: str, own_uploads: int, present: int) -> float:
        """The most bytes that could be locked there, of files that it has some of already."""
        quota = min([self.quota_left(rse), *(left for _, left in self._totals_left(rse))])
        return max(0, min(quota + own_uploads, self._room[rse] + present))

    def obstacle(self, rse: str, need: Need) -> str | None:
        account = self._account
        if need.space > max(room := self._room[rse], 0):
            remedy = " (a larger min_free would clear its cache)" if self._has_cache(rse) else ""
            return f"{rse} has room for {_size(room)}, and needs {_size(need.space)}{remedy}"
        if self._limits[rse] == 0:
            return f"{account} has no quota at {rse}"
        if (left := self.quota_left(rse)) <= need.quota:
            return f"{account} has {_size(left)} of quota left at {rse}, and needs over {_size(need.quota)}"
        for expression, left in self._totals_left(rse):
            if left < need.quota:
                total = f"its total at {expression}"
                return f"{account} has {_size(left)} left of {total}, and needs {_size(need.quota)}"
        return None

    def spend(self, rse: str, need: Need) -> None:
        self._used[rse] += need.quota
        self._room[rse] -= need.space

    def _has_cache(self, rse: str) -> bool:
        cached = Replica.c.rse == rse, Replica.c.kept_as.is_(None), Replica.c.tombstone > EPOCH
        return bool(self._work.execute(sa.select(sa.exists().where(*cached))).scalar())

    def _totals_left(self, rse: str) -> list[tuple[str, int]]:
        return [
            (expression, limit - sum(self._used[each] for each in within))
            for expression, within, limit in self._totals
            if rse in within
        ]


def _size(size: float) -> str:
    return shown_size(max(0, int(size)))
