"""How a cache is doing on this machine."""

import asyncio
import math
from collections.abc import Sequence
from typing import NamedTuple

from rowtide.mediation.caches.ages import Moment, Standing
from rowtide.mediation.caches.charge import Keeper
from rowtide.mediation.caches.store import Store


class CacheStatus(NamedTuple):
    state: str
    """`empty`, `loading`, `ready`, `partial`, `stale`, `refused` or `unreadable`."""
    size: int = 0
    rows: int = 0
    staleness: float | None = None
    """In seconds, of its oldest rows that a query may have."""
    last_used: float | None = None
    """When a query last read it, in seconds since the epoch."""


async def status_of(store: Store, keepers: Sequence[Keeper]) -> CacheStatus:
    """It asks no source. `keepers` has one for each producer whose rows the cache may hold."""
    totals, last_used = await asyncio.to_thread(store.totals)
    states, ages, size, rows = set(), [], 0, 0
    for keeper in keepers:
        charge, producer = keeper.charge, keeper.charge.producer.entry.id
        own = [each for each in totals if each.producer == producer]
        size, rows = size + sum(each.size for each in own), rows + sum(each.rows for each in own)
        holdings = await asyncio.to_thread(store.holdings, producer, ())
        standing = Standing(Moment.now(), await charge.write_token() or "", holdings.checks)
        if charge.options.keep == "replication":
            found = [standing.best_check()[0]] if holdings.checks else []
        else:
            found = [standing.staleness(each.stamp) for each in own]
        ages += [age for age in found if age < math.inf]
        longest = charge.options.ttl.total_seconds() if charge.options.keep == "ttl" else math.inf
        if found:
            states.add("ready" if min(found) < longest else "stale")
        else:
            states.add("loading" if keeper.is_loading else "refused" if holdings.refusals else "empty")
    if len(states) > 1:
        is_declared = keepers[0].charge.options.load == "declared"
        states = {"loading"} & states or {"ready" if "ready" in states and not is_declared else "partial"}
    return CacheStatus(next(iter(states), "empty"), size, rows, max(ages, default=None), last_used)
