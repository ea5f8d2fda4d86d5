"""The Undertaker erases files and collections whose lifetimes have ended."""

from collections.abc import Collection as Some
from collections.abc import Sequence
from datetime import datetime, timedelta

from rowtide_agents.data.agents.rounds import earliest
from rowtide_agents.data.catalog.rows import Collection, Expiry, File, Rule
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.forgetting import forget
from rowtide_agents.data.keeping.hierarchy import Lineage
from rowtide_agents.data.keeping.holdings import holdings

_LOOK_AGAIN = timedelta(hours=1)


def due(work: Work) -> datetime | None:
    return earliest(work, Expiry.c.due_at)


def act(work: Work) -> None:
    found = work.find(Expiry, Expiry.c.due_at <= work.now, order=[Expiry.c.due_at], limit=PAGE)
    expiries = {each.did: each for each in found}
    doomed: list[File | Collection] = [
        *work.among(Collection, "did", expiries),
        *work.among(File, "did", expiries),
    ]
    held_back, ended = hindrances(work, list(expiries)), []
    for each in doomed:
        assert each.expires_at
        if each.expires_at > work.now:
            expiries[each.did].due_at = each.expires_at
        elif each.did in held_back:
            expiries[each.did].due_at = work.now + _LOOK_AGAIN
        else:
            ended.append(each)
    for collection in (each for each in ended if isinstance(each, Collection)):
        forget(work, [collection])
    with holdings(work, (each.did for each in ended if isinstance(each, File))) as held:
        for holding in held.values():
            holding.erase()


def hindrances(work: Work, dids: Sequence[str], going: Some[str] = ()) -> dict[str, str]:
    """Why some of these cannot be erased yet, though the collections in `going` will be."""
    lineage, reasons = Lineage(work, dids), {}
    above = {each for did in dids for each in lineage.above(did)}
    locked = {rule.did: rule.id for rule in work.among(Rule, "did", {*dids, *above}) if rule.is_locked}
    fixed = {
        each.did: "closed" if each.closed_at else "monotonic"
        for each in work.among(Collection, "did", above)
        if (each.closed_at or each.is_monotonic) and each.did not in going
    }
    for did in dids:
        for parent in fixed.keys() & lineage.parents(did):
            reasons[did] = f"{did} is in {parent}, which is {fixed[parent]}."
        for ruled in locked.keys() & {did, *lineage.above(did)}:
            reasons[did] = f"The locked rule {locked[ruled]} keeps {did}."
    return reasons
