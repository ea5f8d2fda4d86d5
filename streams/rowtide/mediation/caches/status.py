"""How a cache is doing on this machine."""

import asyncio
import math
from collections.abc import Sequence
from typing import NamedTuple

from rowtide.concurrency.tasks import all_of
from rowtide.mediation.caches.ages import Moment, Standing
from rowtide.mediation.caches.charge import Keeper
from rowtide.mediation.caches.store import Holdings, Store, Total


class CacheStatus(NamedTuple):
    state: str
    """`empty`, `loading`, `ready`, `partial`, `stale`, `refused` or `unreadable`."""
    size: int = 0
    rows: int = 0
    staleness: float | None = None
    """In seconds, of its oldest rows that a query may have."""
    refusal: str | None = None
    """Why some load is not being tried, in words that follow the cache's name."""


async def status_of(store: Store, keepers: Sequence[Keeper]) -> CacheStatus:
    """It asks no source. `keepers` has one for each producer whose rows the cache may hold."""

    def look() -> list[tuple[Sequence[Total], Holdings]]:
        totals, producers = store.totals(), (each.charge.producer.entry.id for each in keepers)
        return [(totals.get(each, ()), store.holdings(each, ())) for each in producers]

    stored = await asyncio.to_thread(look)
    # Asked for together, they share one reading of the log.
    tokens = await all_of(each.charge.write_token() for each in keepers)
    parts = [_part(keeper, token, *own) for keeper, token, own in zip(keepers, tokens, stored, strict=True)]
    if len(states := {each.state for each in parts}) > 1:
        is_declared = keepers[0].charge.options.load == "declared"
        states = {"loading"} & states or {"ready" if "ready" in states and not is_declared else "partial"}
    return CacheStatus(
        next(iter(states), "empty"),
        sum(each.size for each in parts),
        sum(each.rows for each in parts),
        max((each.staleness for each in parts if each.staleness is not None), default=None),
        next((each.refusal for each in parts if each.refusal), None),
    )


def _part(keeper: Keeper, token: str | None, totals: Sequence[Total], holdings: Holdings) -> CacheStatus:
    """Of one producer's rows."""
    options, standing = keeper.charge.options, Standing(Moment.now(), token or "", holdings.checks)
    if options.keep == "replication":
        ages = [standing.best_check()[0]] if holdings.checks else []
    else:
        ages = [standing.staleness(each.stamp) for each in totals]
    if ages:
        longest = options.ttl.total_seconds() if options.keep == "ttl" else math.inf
        state = "ready" if min(ages) < longest else "stale"
    else:
        state = "loading" if keeper.is_loading else "refused" if holdings.refusals else "empty"
    return CacheStatus(
        state,
        sum(each.size for each in totals),
        sum(each.rows for each in totals),
        max((age for age in ages if age < math.inf), default=None),
        next(iter(holdings.refusals.values()), None),
    )
