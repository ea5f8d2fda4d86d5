"""Which tuples a query sees, given `since`, retention and grants, and in what columns."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rowtide.arrays import TIMESTAMP, Integers, keep
from rowtide.catalog import Table
from rowtide.clock import micros, now_micros
from rowtide.errors import Error, Forbidden
from rowtide.latest.winners import Winners
from rowtide.sql.plan import Scan
from rowtide.suspense.entries import ENTRY
from rowtide.tuples import headers
from rowtide.tuples.decoding import TupleReader, Tuples
from rowtide_schemas.arrays import Mask
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import HIDDEN_KEY

PSEUDO_TYPES = {"_ts": TIMESTAMP, "_origin": pa.string()}
_SLACK = 5_000_000
"""`since` was fixed a moment before the horizon, and the same period for both deserves no warning."""


class Horizon(NamedTuple):
    """The oldest visible `_ts` and arrival, in microseconds."""

    time: int | None = None
    arrival: int | None = None

    @classmethod
    def of(cls, scan: Scan, since: int | None) -> Self:
        if since is not None and scan.sight and not scan.sight.always_shows("_ts"):
            raise Forbidden(f"since needs SELECT on the event time of {scan.table.name}.")
        definition, now = scan.table.definition, now_micros()
        options, times = definition.options, [] if since is None else [since]
        if scan.reading == "latest" and options.latest_retention:
            times.append(now - micros(options.latest_retention))
        arrival = (
            now - micros(options.history_retention)
            if not scan.reads_store and options.history_retention
            else None
        )
        return cls(max(times, default=None), arrival)

    def first_append_time(self, table: Table) -> int | None:
        """Records appended before this can be skipped unread, since none is dated past max_future."""
        bounds = [] if self.arrival is None else [self.arrival]
        if self.time is not None:
            versions = table.versions if table.definition.options.event_time else ()
            bounds.append(
                self.time - max((micros(v.definition.options.max_future) for v in versions), default=0)
            )
        return max(0, max(bounds) // 1000) if bounds else None

    def cuts(self, since: int | None) -> bool:
        """Whether history_retention hides tuples that a query from then on would want."""
        return self.arrival is not None and (since is None or since < self.arrival - _SLACK)

    def admits(self, tuples: Tuples, times: Callable[[], Integers]) -> Mask:
        visible = np.ones(len(tuples.records), bool)
        if self.time is not None:
            visible &= times() >= self.time
        if self.arrival is not None:
            visible &= tuples.batch.append_times[tuples.records] * 1000 >= self.arrival
        return visible


def record_schema(scan: Scan) -> RecordSchema:
    return ENTRY if scan.reading == "suspense" else scan.definition.schema


def scan_schema(scan: Scan) -> pa.Schema:
    pseudo = [pa.field(name, PSEUDO_TYPES[name]) for name in scan.pseudo_columns]
    return pa.schema([*record_schema(scan).arrow, *pseudo])


def with_pseudo_columns(
    rows: pa.RecordBatch, names: Sequence[str], times: Callable[[], Integers], origins: Callable[[], pa.Array]
) -> pa.RecordBatch:
    for name in names:
        column = pa.array(times(), TIMESTAMP) if name == "_ts" else headers.origin_text(origins())
        rows = rows.append_column(name, column)
    return rows


def visible_rows(tuples: Tuples, scan: Scan, horizon: Horizon) -> tuple[pa.RecordBatch, Mask]:
    """Every tuple in the scan's columns, and which of them are within the horizon and the grants."""
    times = cache(tuples.times)
    rows = with_pseudo_columns(tuples.rows, scan.pseudo_columns, times, tuples.origins)
    if not scan.sight:
        return _as_scanned(rows, scan), horizon.admits(tuples, times)
    rows, granted = scan.sight.apply(rows, tuples.deleted)
    return _as_scanned(rows, scan), granted & horizon.admits(tuples, times)


def _as_scanned(rows: pa.RecordBatch, scan: Scan) -> pa.RecordBatch:
    return rows.drop_columns(HIDDEN_KEY) if scan.hides_key else rows


def decode_winners(tuples: TupleReader, table: Table, winners: Winners) -> tuple[pa.RecordBatch, Integers]:
    """The rows of living winners, and their times."""
    times, arrivals = winners.times_and_arrivals()
    rows, _, rejected = tuples.decode(table, winners.values, arrivals)
    if rejected:
        raise Error(f"A latest row of {table.name} cannot be read: {rejected[0].reason}.")
    return rows, times


def latest_rows(tuples: TupleReader, scan: Scan, winners: Winners, horizon: Horizon) -> pa.RecordBatch:
    """The winners within the horizon and the grants, in the scan's columns."""
    rows, times = decode_winners(tuples, scan.table, winners)
    rows = with_pseudo_columns(rows, scan.pseudo_columns, lambda: times, lambda: winners.origins)
    if horizon.time is not None:
        rows = keep(rows, times >= horizon.time)
    return _as_scanned(keep(*scan.sight.apply(rows)) if scan.sight else rows, scan)


def expiry_warnings(scans: Sequence[Scan], since: int | None, archived: Collection[str] = ()) -> list[str]:
    """Say so when a query reaches further back than a table keeps, or once kept.

    `archived` has the views of the scans that read an archive, which history_retention does not bind.
    """
    warnings = []
    for scan in (scan for scan in scans if scan.reading != "suspense"):
        table, kept = scan.table, Horizon.of(scan, None)
        is_from_log = not scan.reads_store and scan.view not in archived
        kept = kept if is_from_log else Horizon(kept.time)
        for oldest, option in ((kept.time, "latest_retention"), (kept.arrival, "history_retention")):
            if since is not None and oldest is not None and since < oldest - _SLACK:
                period = table.definition.options.model_dump()[option]
                warnings.append(f"{table.name} has a {option} of {period}, so older tuples are not included.")
        wanted = max(table.versions[0].since * 1000, since or 0, kept.arrival or 0)
        if is_from_log and wanted < table.expired_before_last_change:
            warnings.append(f"{table.name} had a shorter history_retention, so older tuples may be gone.")
    return list(dict.fromkeys(warnings))
