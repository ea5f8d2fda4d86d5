"""Makes a rule, and brings its locks into line with the files that it reaches."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

import sqlalchemy as sa

from rowtide.errors import AlreadyExists
from rowtide_agents.data.catalog.rows import Collection, File, Lock, Pending, Rule
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.hierarchy import Lineage, files_within
from rowtide_agents.data.keeping.holding import Holding
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.keeping.placing import Placer, Unplaceable

_BEST_FIRST = {"OK": 0, "REPLICATING": 1, "STUCK": 2}


def twin_of(work: Work, rule: Rule) -> Rule | None:
    same = (Rule.c[name] == getattr(rule, name) for name in ("did", "account", "rses", "copies"))
    return next(iter(work.find(Rule, *same, Rule.c.state != "REMOVING", Rule.c.id != rule.id)), None)


def establish(work: Work, rule: Rule, top: File | Collection) -> Rule:
    """The first page of files is locked at once, and the Judge does the rest. A refusal changes nothing."""
    if twin := twin_of(work, rule):
        ending = " It has a lifetime, which rowtide data rule update changes." if twin.expires_at else ""
        raise AlreadyExists(f"The rule {twin.id} already asks for that.{ending}")
    if isinstance(top, File) and top.state == "LOST":
        raise Unplaceable(f"{top.did} is lost: no good copy of it is left.")
    (placer := Placer(work, rule)).require_candidates()
    files = files_within(top).subquery()
    first = work.execute(sa.select(files.c.did).order_by(files.c.did).limit(PAGE)).scalars().all()
    lineage = Lineage(work, first)
    with holdings(work, first) as held:
        plan = [
            (held[did], placer.targets(held[did], placer.unit_of(did, lineage), rule.copies)) for did in first
        ]
        if isinstance(top, Collection) and top.files > len(first):
            placer.foresee(top, top.bytes - sum(each.file.bytes for each in held.values()))
            rest = sa.select(sa.literal(rule.id), files.c.did, sa.false()).where(files.c.did > first[-1])
            work.execute(Pending.layout.table.insert().from_select(["rule_id", "did", "is_unplaced"], rest))
            rule.files_pending = top.files - len(first)
        rule.is_locked |= not rule.expires_at and any(rse.type == "TAPE" for rse in placer.allowed.values())
        work.add(rule)
        placer.save()
        for holding, rses in plan:
            for rse in rses:
                holding.lock(rule, rse)
    return rule


def evaluate(work: Work, rule: Rule, pending: Sequence[Pending]) -> None:
    dids = [each.did for each in pending]
    placer, lineage = Placer(work, rule), Lineage(work, dids)
    with holdings(work, dids) as held:
        for each in pending:
            rule.files_pending -= 1
            try:
                if holding := held.get(each.did):
                    _evaluate_file(rule, holding, placer, lineage)
                work.remove(each)
            except Unplaceable as error:
                each.is_unplaced, each.reason, rule.error = True, str(error), str(error)
                rule.files_unplaced += 1
        placer.save()


def _evaluate_file(rule: Rule, holding: Holding, placer: Placer, lineage: Lineage) -> None:
    def own() -> list[Lock]:
        return [lock for lock in holding.locks if lock.rule_id == rule.id]

    file = holding.file
    if file.state == "ERASED" or not lineage.is_within(file.did, rule.did):
        for lock in own():
            holding.unlock(lock, purge=rule.purge)
        return
    if file.state == "LOST":
        raise Unplaceable(f"{file.did} is lost: no good copy of it is left.")
    unit = placer.unit_of(file.did, lineage)
    home = placer.known_home(unit)
    best_first = sorted(
        own(),
        key=lambda lock: (_BEST_FIRST[lock.state], lock.rse not in placer.allowed, lock.rse not in home),
    )
    for lock in best_first[rule.copies :]:
        holding.unlock(lock, purge=rule.purge)
    if rule.state == "SUSPENDED":
        if len(own()) < rule.copies:
            raise Unplaceable(rule.error or "The rule is suspended.")
        return
    for lock in (each for each in own() if each.state == "STUCK"):
        _repair(rule, holding, lock, placer, unit, [each.rse for each in own()])
    if lacking := rule.copies - len(own()):
        for rse in placer.targets(holding, unit, lacking, [lock.rse for lock in own()]):
            holding.lock(rule, rse)


def _repair(
    rule: Rule, holding: Holding, lock: Lock, placer: Placer, unit: str | None, taken: list[str]
) -> None:
    """A file that is placed alone tries somewhere else. One that is kept with others tries again there."""
    is_allowed = lock.rse in placer.allowed
    if unit is None or not is_allowed:
        with suppress(Unplaceable) if is_allowed else nullcontext():
            [elsewhere] = placer.targets(holding, unit, 1, taken)
            holding.unlock(lock)
            holding.lock(rule, elsewhere, repairs=lock.repairs + 1)
            return
    lock.repairs += 1
    holding.fetch(lock.rse, rule)
