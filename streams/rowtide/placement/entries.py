"""What the query log says of one query."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from rowtide.access.recording import fit_to_keep
from rowtide.errors import Forbidden, LimitExceeded, NotFound, QueryError, Unauthenticated
from rowtide.mediation.inquiry import Inquiry, Route
from rowtide.mediation.supply import Supply
from rowtide.mediation.views import is_plain
from rowtide.queries.one_time import Finished
from rowtide.settings import Limits
from rowtide.sql.needs import Need

Outcome = Literal["answered", "partial", "failed", "refused"]
"""One that is refused was its caller's mistake."""

_LONGEST_QUERY = 2000
_MOST_ASKED = 16
_FEW_VALUES = 32
_LONGEST_VALUE = 40
_ROWS_FOR_EACH_VALUE = 10


class Asked(NamedTuple):
    """How one producer's rows were come by."""

    table_name: str
    producer: str
    copy: str | None
    """The cache or the replica that answered for it."""
    seconds: float
    failed: bool
    staleness: float
    used: Sequence[str]
    pinned: Mapping[str, Sequence[str]]
    """The only values that the query wanted of a column, if those are not too private to keep."""


class Entry(NamedTuple):
    """A row of `system.queries`. Tables are named in lower case."""

    time: datetime
    """When it ended."""
    account: str | None
    database: str
    query: str
    tables: Sequence[str]
    seconds: float
    outcome: Outcome
    error: str | None
    """Only its class, since a message may quote a parameter or a row."""
    max_staleness: float
    staleness: float
    weight: float
    """How many queries it stands for."""
    copies: Sequence[str]
    """The ids of the caches, replicas, views and archives that answered."""
    histories: Sequence[str]
    """The tables whose history was read from the log alone."""
    viewable: bool
    """Whether a view with its text might have answered it."""
    asked: Sequence[Asked]


def outcome_of(finished: Finished, limits: Limits | None) -> Outcome:
    error, supplies = finished.error, finished.inquiry.supplies
    if error is None:
        return "partial" if any(each.missing for each in supplies) else "answered"
    if isinstance(error, LimitExceeded):
        return "failed" if limits and finished.seconds >= limits.max_query_seconds else "refused"
    # A producer's bad row is a QueryError too, and comes while that producer is waited for.
    is_mistake = isinstance(error, QueryError | NotFound | Forbidden | Unauthenticated)
    return "refused" if is_mistake and not any(each.waiting_for for each in supplies) else "failed"


class Entries:
    def __init__(self) -> None:
        self._seen = defaultdict[tuple[str, str], set[str]](set)
        """By table and column, until there are too many."""

    def of(self, finished: Finished, outcome: Outcome) -> Entry:
        inquiry, text = finished.inquiry, finished.statement.text
        # Cut after blanking, which knows a password only by what follows it.
        query = fit_to_keep(text[: 2 * _LONGEST_QUERY])[:_LONGEST_QUERY]
        asked = [each for route in inquiry.routes for each in self._asked(route)]
        views = [each.staleness for each in inquiry.standings]
        return Entry(
            time=datetime.now(UTC),
            account=_account(inquiry),
            database=finished.database,
            query=query,
            tables=list(dict.fromkeys(route.scan.table.name.topic for route in inquiry.routes)),
            seconds=finished.seconds,
            outcome=outcome,
            error=type(finished.error).__name__ if finished.error else None,
            max_staleness=inquiry.tolerance.max_staleness,
            staleness=max([*views, *(each.staleness for each in asked)], default=0),
            weight=1,
            copies=[] if finished.error else list(dict.fromkeys(_copies(inquiry))),
            histories=[each.scan.table.name.topic for each in inquiry.routes if _scans_log(each, inquiry)],
            viewable=query == text
            and not finished.statement.placeholders
            and all(map(_is_open, inquiry.routes)),
            asked=sorted(asked, key=lambda each: (not each.failed, -each.seconds))[:_MOST_ASKED],
        )

    def _asked(self, route: Route) -> Iterator[Asked]:
        if not (supply := route.supply):
            return
        table, need = route.scan.table.name.topic, supply.need
        used, pinned = sorted({*need.columns, *need.where.columns}), self._pinned(need, supply)
        for each in supply.decisions:
            if each.chosen:
                producer = each.kind.partition(" of ")[2]
                copy = each.producer if producer else None
                yield Asked(
                    table, producer or each.producer, copy, each.seconds, False, each.staleness, used, pinned
                )
        for entry in [*(each.entry for each in supply.missing), *supply.waiting_for]:
            yield Asked(table, entry.name, None, 0, True, 0, used, pinned)

    def _pinned(self, need: Need, supply: Supply) -> dict[str, list[str]]:
        """A value that many rows share, of a column that has few, says little of any one row."""
        table, found = supply.roster.table, {}
        for name in need.where.columns.difference(table.definition.key):
            values = need.where.values(name)
            points = values.points or []
            if values.has_null or not points or table.definition.column(name).sql_type != "VARCHAR":
                continue
            seen = self._seen[table.id, name]
            if len(seen) <= _FEW_VALUES:
                seen.update(each[:_LONGEST_VALUE] for each in points[: _FEW_VALUES + 1])
            is_common = len(seen) <= _FEW_VALUES and supply.row_count >= _ROWS_FOR_EACH_VALUE * len(points)
            if is_common and all(len(each) <= _LONGEST_VALUE and each.isprintable() for each in points):
                found[name] = points
        return found


def _account(inquiry: Inquiry) -> str | None:
    with suppress(Unauthenticated):
        return account.name if (account := inquiry.access.account) else None
    return None


def _copies(inquiry: Inquiry) -> Iterator[str]:
    yield from (each.equivalent.view.id for each in inquiry.standings)
    yield from (route.archive.id for route in inquiry.routes if route.archive)
    for supply in inquiry.supplies:
        yield from (
            each.id for each in supply.decisions if each.chosen and each.id and each.kind != "producer"
        )


def _scans_log(route: Route, inquiry: Inquiry) -> bool:
    scan, has_copy = route.scan, route.archive or route.copy or inquiry.whole_view
    return scan.reading in ("latest", "history") and not (scan.reads_store or has_copy)


def _is_open(route: Route) -> bool:
    scan = route.scan
    return scan.reading == "latest" and is_plain([scan]) and not scan.sight
