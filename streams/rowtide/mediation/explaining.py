"""EXPLAIN of a SELECT: what was chosen for each table, what was passed over, and why."""

from collections.abc import Iterator

from rowtide.archives.needs import archives_of
from rowtide.catalog import Catalog
from rowtide.mediation.inquiry import Inquiry, Route
from rowtide.mediation.offers import Decision
from rowtide.mediation.supply import Supply
from rowtide.results import Result

_MOST_LEFT_OUT = 20


def explanation(inquiry: Inquiry, catalog: Catalog) -> Result:
    rows = [
        {
            "table": str(route.scan.table.name),
            "reads": route.scan.reading,
            "how": each.how if inquiry.access.is_admin else each.summary or each.how,
            "producer": each.producer,
            "kind": each.kind,
            "chosen": each.chosen,
        }
        for route in inquiry.routes
        for each in (_foreign(route.supply) if route.supply else _logged(route, inquiry, catalog))
    ]
    texts = dict.fromkeys(("table", "reads", "how", "producer", "kind"), "string")
    return Result.of_rows(rows, **texts, chosen="bool")


def _logged(route: Route, inquiry: Inquiry, catalog: Catalog) -> Iterator[Decision]:
    scan, name, kind = route.scan, route.scan.table.name.table, route.scan.table.kind
    granted = inquiry.access.holds
    if view := inquiry.whole_view or route.copy:
        how = "has the whole answer" if inquiry.whole else "has the rows and columns that the query uses"
        yield Decision(str(view.name) if granted("SELECT", view) else "a view", "view", True, how)
    elif route.archive and route.need:
        read = ", ".join(route.need.columns) or "no column"
        how = f"scan of the archive {route.archive.name} ({read}), then of the log"
        yield Decision(route.archive.name, "archive", True, how)
    elif scan.reading == "static":
        yield Decision(name, kind, True, "is worked out when asked")
    elif scan.reads_store:
        yield Decision(name, kind, True, f"{'lookup by key in' if scan.keys else 'scan of'} the local store")
    else:
        yield Decision(name, kind, True, "scan of the log")
    for other, reason in route.passed_over:
        if inquiry.access.may("SELECT", other):
            yield Decision(str(other.name), "view", False, reason)
    archives = archives_of(catalog, scan)
    chosen = archives.index(route.archive) if route.archive in archives else len(archives)
    for each in archives[:chosen]:
        yield Decision(each.name, "archive", False, "holds only some rows, and the query may want others")
    for each in archives[chosen + 1 :]:
        yield Decision(each.name, "archive", False, f"is younger than {archives[chosen].name}")


def _foreign(supply: Supply) -> Iterator[Decision]:
    roster, asked = supply.roster, set(supply.wanted.producers)
    yield from sorted(supply.decisions, key=lambda each: (not each.chosen, each.producer))
    if supply.wanted.must_merge:
        how = "keeps the latest row for each {}, so only conditions on the key are passed on"
        key = ", ".join(roster.table.definition.key)
        yield Decision(roster.table.name.table, "merge", True, how.format(key), how.format("key"))
    left_out = [each.entry for each in roster.producers if each not in asked]
    for entry in left_out[:_MOST_LEFT_OUT]:
        reason = "has no row that the query wants"
        how = f"{reason}: its rows have {entry.where}" if entry.where else reason
        yield Decision(entry.name, entry.role, False, how, reason)
    if others := len(left_out[_MOST_LEFT_OUT:]):
        yield Decision(f"{others:,} more", "producer", False, "have no row that the query wants")
    if not roster.producers:
        yield Decision(roster.table.name.table, "foreign table", True, "has no producer, and so no rows")
