"""A rule's state follows from its counters, and is worked out once, as each transaction ends."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from rowtide_agents.data.catalog.rows import Lock, LockState, Pending, Rule, RuleState
from rowtide_agents.data.catalog.work import Work, pages

FIRST_REPAIR = timedelta(minutes=1)
LONGEST_BETWEEN_REPAIRS = timedelta(hours=8)


def count_lock(rule: Rule, state: LockState, change: int) -> None:
    if state == "OK":
        rule.locks_ok += change
    elif state == "REPLICATING":
        rule.locks_replicating += change
    else:
        rule.locks_stuck += change


def reconsider(work: Work, rule: Rule, dids: Iterable[str]) -> None:
    """Have the Judge look at these files again."""
    for page in pages(dids):
        with work.paging():
            waiting = work.find(Pending, Pending.c.rule_id == rule.id, Pending.c.did.in_(page))
            for each in (each for each in waiting if each.is_unplaced):
                each.is_unplaced = False
                rule.files_unplaced, rule.files_pending = rule.files_unplaced - 1, rule.files_pending + 1
            for did in set(page) - {each.did for each in waiting}:
                work.add(Pending(rule.id, did))
                rule.files_pending += 1


def reconsider_stuck(work: Work, rule: Rule) -> None:
    """The same for all that is stuck or unplaced. It may be millions, so they stay in the database."""
    table, own = Pending.layout.table, Pending.c.rule_id == rule.id
    work.execute(table.update().where(own, Pending.c.is_unplaced).values(is_unplaced=False))
    stuck = sa.select(Lock.c.rule_id, Lock.c.did, sa.false()).where(
        Lock.c.rule_id == rule.id,
        Lock.c.state == "STUCK",
        ~sa.exists().where(own, Pending.c.did == Lock.c.did),
    )
    insert = table.insert().from_select(["rule_id", "did", "is_unplaced"], stuck.distinct())
    added = work.execute(insert.execution_options(preserve_rowcount=True)).rowcount
    rule.files_pending, rule.files_unplaced = rule.files_pending + rule.files_unplaced + added, 0


def retry_stuck(work: Work, *where: Any) -> None:
    """Something has changed that may be what they wait for."""
    for rule in work.find(Rule, Rule.c.state == "STUCK", *where):
        rule.retry_at = work.now


def begin_removing(rule: Rule, *, purge: bool = False) -> None:
    rule.state, rule.purge, rule.retry_at = "REMOVING", rule.purge or purge, None


def next_repair(stuck_at: datetime, now: datetime) -> datetime:
    """Each wait is as long as all before it."""
    return now + min(max(now - stuck_at, FIRST_REPAIR), LONGEST_BETWEEN_REPAIRS)


def restate(work: Work) -> None:
    for rule in work.held(Rule):
        if rule.state in ("SUSPENDED", "REMOVING"):
            continue
        if (state := _state_of(rule)) == "OK":
            rule.stuck_at = rule.retry_at = rule.error = None
        elif state == "STUCK":
            # A repair does not start the clock again, or a rule that always fails would never be suspended.
            rule.stuck_at = rule.stuck_at or work.now
            rule.retry_at = rule.retry_at or next_repair(rule.stuck_at, work.now)
        if state != rule.state and state != "REPLICATING":
            tell_of(work, rule, f"rule-{state.lower()}")
        rule.state = state


def tell_of(work: Work, rule: Rule, type: str) -> None:
    work.tell(type, did=rule.did, rule_id=rule.id, account=rule.account, detail=rule.error)


def _state_of(rule: Rule) -> RuleState:
    if rule.locks_stuck or rule.files_unplaced:
        return "STUCK"
    return "REPLICATING" if rule.locks_replicating or rule.files_pending else "OK"
