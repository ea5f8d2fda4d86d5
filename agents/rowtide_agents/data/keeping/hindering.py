"""What keeps a DID past its lifetime. Only its owner and the admins have that say, and no mere reader."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from collections.abc import Collection as Some

from rowtide_agents.data.catalog.rows import Account, Collection, Rule, Scope
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.hierarchy import Lineage
from rowtide_agents.data.names import scope_of


def hindrances(
    work: Work, dids: Sequence[str], going: Some[str] = (), may_name: Callable[[str], bool] = lambda did: True
) -> dict[str, str]:
    """Why some of these cannot be erased yet, though the collections in `going` will be."""

    def owner(did: str) -> str:
        return work.one(Scope, scope_of(did)).owner

    def has_say(account: str | None, did: str) -> bool:
        return not account or account == owner(did) or work.one(Account, account).is_admin

    lineage, reasons = Lineage(work, dids), {}
    above = {each for did in dids for each in lineage.above(did)}
    locked = defaultdict[str, list[Rule]](list)
    for rule in (each for each in work.among(Rule, "did", {*dids, *above}) if each.is_locked):
        locked[rule.did].append(rule)
    fixed = {
        each.did: "closed" if each.closed_at else "monotonic"
        for each in work.among(Collection, "did", above)
        if (each.closed_at or each.is_monotonic) and each.did not in going
    }
    for did in dids:
        for parent in (each for each in lineage.parents(did) if each in fixed and has_say(owner(each), did)):
            name = parent if may_name(parent) else "a collection in another scope"
            reasons[did] = f"{did} is in {name}, which is {fixed[parent]}."
        for ruled in locked.keys() & {did, *lineage.above(did)}:
            for rule in (each for each in locked[ruled] if has_say(each.locked_for, did)):
                reasons[did] = f"The locked rule {rule.id} keeps {did}."
    return reasons
