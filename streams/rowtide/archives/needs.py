"""What a query can use of a table's archives."""

from collections.abc import Iterator
from datetime import date

from rowtide.catalog import Catalog
from rowtide.catalog.archives import Archive
from rowtide.clock import since_micros
from rowtide.predicates import Predicate
from rowtide.predicates.reading import predicate_of
from rowtide.sql.duck import Duck
from rowtide.sql.plan import Scan


def archives_of(catalog: Catalog, scan: Scan) -> list[Archive]:
    """Those that hold rows of the kind that the scan reads. The oldest, which reaches furthest, is first."""
    reads_history = scan.reading in ("latest", "history") and not scan.reads_store
    return list(catalog.archives.of(scan.table)) if reads_history else []


def usable_archives(catalog: Catalog, scan: Scan, where: Predicate, duck: Duck) -> Iterator[Archive]:
    """One with a predicate is read only by a query that implies it, and so wants nothing that it lacks."""
    schema = scan.table.definition.schema
    return (
        each for each in archives_of(catalog, scan) if where.implies(predicate_of(each.where, schema, duck))
    )


def time_bounds(scan: Scan, where: Predicate) -> tuple[int | None, int | None]:
    """The earliest and the latest `_ts` that the query's WHERE lets through."""
    lows: list[date] = []
    highs: list[date] = []
    for name in filter(None, ("_ts", scan.definition.options.event_time)):
        values = where.values(name)
        if values.ranges and not values.has_null:
            lows += filter(None, [values.ranges[0].low])
            highs += filter(None, [values.ranges[-1].high])
    earliest, latest = ([since_micros(each) or 0 for each in bounds] for bounds in (lows, highs))
    return max(earliest, default=None), min(latest, default=None)
