"""What each system is asked to work out."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import nexmark, workload
from benchmarks.race import inputs

GRACE_SECONDS = 60
NEXMARK_GRACE_SECONDS = 4


@dataclass(frozen=True)
class Job:
    name: str
    sql: str
    """Run once by DuckDB, it gives the right answer. It is also Rowtide's view."""
    tables: tuple[str, ...] = ("events",)
    key: tuple[str, ...] = ()
    """The columns by which a later output replaces an earlier one."""
    grace_seconds: int | None = None
    """How far behind the newest event the watermark is, where time matters."""
    dataset: Callable[[int], inputs.Dataset] = inputs.events

    @property
    def is_nexmark(self) -> bool:
        return self.dataset is inputs.auctions


_WORKLOADS = (
    Job("filter", workload.FILTER),
    Job(
        "aggregate",
        "SELECT account, count(*) AS n, sum(cpus) AS cpus FROM events GROUP BY account",
        key=("account",),
    ),
    Job(
        "window",
        "SELECT account, window_start, count(*) AS n, sum(cpus) AS cpus "
        "FROM tumble(events, happened_at, INTERVAL 1 HOUR) GROUP BY ALL",
        key=("account", "window_start"),
        grace_seconds=GRACE_SECONDS,
    ),
    Job(
        "latest",
        "SELECT unnest(arg_max(events, happened_at)) FROM events GROUP BY account",
        key=("account",),
    ),
    Job(
        "join",
        "SELECT e.account, event_id, amount, owner, tier FROM events e "
        "ASOF JOIN accounts a ON e.account = a.account AND e.happened_at >= a.changed_at",
        tables=("accounts", "events"),
        grace_seconds=GRACE_SECONDS,
    ),
)
WORKLOADS = {job.name: job for job in _WORKLOADS}

_NEXMARK_KEYS = {
    "q4": ("category",),
    "q6": ("seller",),
    "q9": ("id",),
    "q15": ("day",),
    "q16": ("channel", "day"),
    "q17": ("auction", "day"),
    "q18": ("bidder", "auction"),
    "q19": ("auction", "rank_number"),
}


def _nexmark_job(name: str, sql: str) -> Job:
    tables = re.findall(r"(?:FROM |JOIN |hop\(|tumble\(|session\(|a, )(person|auction|bid|side_input)\b", sql)
    return Job(
        name,
        sql,
        tables=tuple(dict.fromkeys(tables)),
        key=_NEXMARK_KEYS.get(name, ()),
        grace_seconds=NEXMARK_GRACE_SECONDS if nexmark.WINDOW_CALL.search(sql) else None,
        dataset=inputs.auctions,
    )


NEXMARK = {name: _nexmark_job(name, sql) for name, sql in nexmark.QUERIES.items()}
JOBS = WORKLOADS | NEXMARK
