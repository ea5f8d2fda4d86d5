"""What goes with a DID when it is erased."""

from collections.abc import Sequence

from rowtide_agents.data.catalog.rows import (
    Arrival,
    Collection,
    Content,
    Expiry,
    File,
    Gap,
    Match,
    Metadatum,
    Retired,
    Rule,
    Subscription,
)
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.hierarchy import close_gaps, withdraw
from rowtide_agents.data.keeping.rule_states import begin_removing


def forget(work: Work, erased: Sequence[File | Collection]) -> None:
    """A file's own row stays until its last copy has been deleted."""
    dids = [each.did for each in erased]
    # A collection that would have let the file go no longer misses it.
    gaps = ((gap, work.one(Collection, gap.parent)) for gap in work.among(Gap, "child", dids))
    close_gaps(work, [gap for gap, parent in gaps if not (parent.closed_at or parent.is_monotonic)])
    withdraw(work, erased)
    for rule in work.among(Rule, "did", dids):
        begin_removing(rule, purge=True)
    for match in work.among(Match, "did", dids):
        work.one(Subscription, match.subscription).waiting -= bool(match.due_at)
        work.remove(match)
    for kind in (Metadatum, Expiry, Arrival):
        for row in work.among(kind, "did", dids):
            work.remove(row)
    for each in erased:
        work.add(Retired(each.did))
        work.tell("erase", did=each.did, account=each.account, bytes=each.bytes)
        if isinstance(each, Collection):
            _empty(work, each)
            work.remove(each)


def _empty(work: Work, collection: Collection) -> None:
    """Its children stay. Those that have expired may have been waiting for this."""
    for gap in work.among(Gap, "parent", [collection.did]):
        work.remove(gap)
    while True:
        with work.paging():
            if not (contents := work.find(Content, Content.c.parent == collection.did, limit=PAGE)):
                return
            for expiry in work.among(Expiry, "did", (each.child for each in contents)):
                expiry.due_at = min(expiry.due_at, work.now)
            for content in contents:
                work.remove(content)
