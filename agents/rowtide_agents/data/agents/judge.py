"""The Judge evaluates rules as their collections change, repairs stuck ones, and removes ended ones."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from rowtide_agents.data.agents.rounds import earliest, now_if_any, soonest
from rowtide_agents.data.catalog.rows import Lock, Pending, Placement, Rule
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.keeping.rule_states import begin_removing, next_repair, reconsider_stuck, tell_of
from rowtide_agents.data.keeping.ruling import evaluate

SUSPENSION = timedelta(days=14)

_RULES_AT_ONCE = 50
_child = Rule.layout.table.alias()
_MAY_END = ~Rule.c.is_locked, Rule.c.state != "REMOVING"
_MAY_EXPIRE = *_MAY_END, Rule.c.child_id.is_(None)
_HAS_MOVED = (
    *_MAY_END,
    Rule.c.child_id.is_not(None),
    sa.select(_child.c.state).where(_child.c.id == Rule.c.child_id).scalar_subquery() == "OK",
)
_HAS_PENDING = Rule.c.files_pending > 0, Rule.c.state != "REMOVING"


def due(work: Work) -> datetime | None:
    return (
        now_if_any(work, *_HAS_PENDING)
        or now_if_any(work, Rule.c.state == "REMOVING")
        or now_if_any(work, *_HAS_MOVED)
        or soonest([earliest(work, Rule.c.retry_at), earliest(work, Rule.c.expires_at, *_MAY_EXPIRE)])
    )


def act(work: Work) -> None:
    for has_ended in ((Rule.c.expires_at <= work.now, *_MAY_EXPIRE), _HAS_MOVED):
        for rule in work.find(Rule, *has_ended, limit=PAGE):
            begin_removing(rule)
    for rule in work.find(Rule, Rule.c.retry_at <= work.now, order=[Rule.c.retry_at], limit=_RULES_AT_ONCE):
        _repair(work, rule)
    # The rules share a page, the smallest first, so a huge one holds no other up.
    rules = work.find(Rule, *_HAS_PENDING, order=[Rule.c.files_pending], limit=_RULES_AT_ONCE)
    for rule in rules:
        _evaluate_some(work, rule, PAGE // len(rules))
    rules = work.find(Rule, Rule.c.state == "REMOVING", limit=_RULES_AT_ONCE)
    for rule in rules:
        _remove_some(work, rule, PAGE // len(rules))


def _evaluate_some(work: Work, rule: Rule, most: int) -> None:
    own = Pending.c.rule_id == rule.id
    waiting = sa.select(Pending.c.did).where(own, ~Pending.c.is_unplaced).order_by(Pending.c.did)
    dids = work.execute(waiting.limit(most)).scalars().all()
    with work.paging():
        evaluate(work, rule, work.find(Pending, own, Pending.c.did.in_(dids), order=[Pending.c.did]))


def _repair(work: Work, rule: Rule) -> None:
    retried = Lock.c.rule_id == rule.id, Lock.c.state == "REPLICATING", Lock.c.repairs > 0
    is_stuck, stuck_at = rule.locks_stuck or rule.files_unplaced, rule.stuck_at or work.now
    if is_stuck and work.now - stuck_at > SUSPENSION:
        rule.state, rule.retry_at = "SUSPENDED", None
        tell_of(work, rule, "rule-suspended")
    elif is_stuck:
        reconsider_stuck(work, rule)
        rule.retry_at = next_repair(stuck_at, work.now)
    elif rule.files_pending or now_if_any(work, *retried):
        rule.retry_at = next_repair(stuck_at, work.now)
    else:
        # All that was stuck has arrived, though a collection that keeps growing may never be OK.
        rule.stuck_at = rule.retry_at = rule.error = None


def _remove_some(work: Work, rule: Rule, most: int) -> None:
    dids = work.execute(sa.select(Lock.c.did).where(Lock.c.rule_id == rule.id).limit(most)).scalars().all()
    with holdings(work, dids) as held:
        for holding in held.values():
            for lock in [each for each in holding.locks if each.rule_id == rule.id]:
                holding.unlock(lock, purge=rule.purge)
    if len(dids) < most:
        for kind in (Pending, Placement):
            work.execute(kind.layout.table.delete().where(kind.c.rule_id == rule.id))
        for parent in work.find(Rule, Rule.c.child_id == rule.id):
            # It was being moved here, and stays unless the move has been handed on.
            parent.child_id = rule.child_id
        tell_of(work, rule, "rule-removed")
        work.remove(rule)
