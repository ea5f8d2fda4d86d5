"""Says in words why a rule is as it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from rowtide.errors import Forbidden
from rowtide_agents.data.agents.judge import SUSPENSION
from rowtide_agents.data.catalog.rows import Lock, Pending, Replica, Rule, Transfer
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.operation import Office, inspects, with_health
from rowtide_agents.data.operations.rules import shown, visible_rule
from rowtide_agents.data.operations.searching import missing_from
from rowtide_agents.data.values import Word

NO_WORKER = "No worker is running, so nothing moves. Start one with rowtide worker, or with rowtide serve."
PAUSED = "The agents are paused, so nothing moves. rowtide data resume starts them."


@dataclass
class Explanation:
    rule: Rule
    sentences: list[str]


@with_health
@inspects
def explain_rule(office: Office, id: Word) -> Explanation:
    """What it still lacks, why, and what happens next."""
    with office.catalog.reading() as work:
        rule = visible_rule(work, office.actor, id)
        missing = missing_from(work, office.actor, rule.did)
        sentences = [_summary(rule, bool(missing)), *filter(None, [missing])]
        sentences += [*_causes(work, office.actor, rule), *_next(work, rule)]
        if rule.state not in ("OK", "SUSPENDED"):
            sentences += [PAUSED] if work.is_paused else [] if office.has_worker else [NO_WORKER]
            sentences += [office.failure] if office.failure else []
        return Explanation(shown(work, office.actor, rule), sentences)


def _summary(rule: Rule, is_incomplete: bool) -> str:
    locks = rule.locks_ok + rule.locks_replicating + rule.locks_stuck
    if rule.state == "OK" and not locks:
        return f"The rule is OK: {rule.did} has no files {'left' if is_incomplete else 'yet'}."
    if locks == 1:
        return (
            f"The rule is {rule.state}: the copy that it has placed is {'not ' * (not rule.locks_ok)}there."
        )
    return (
        f"The rule is {rule.state}: {rule.locks_ok:,} of the {locks:,} copies that it has placed are there."
    )


def _causes(work: Work, actor: Actor, rule: Rule) -> list[str]:
    """They name files, which the caller may not be allowed to know of."""
    if rule.state in ("OK", "REMOVING"):
        return []
    try:
        actor.whole(work, rule.did)
    except Forbidden as error:
        return [str(error)]
    return [*_stuck(work, rule), *_moving(work, rule)]


def _stuck(work: Work, rule: Rule) -> Iterator[str]:
    stuck = sa.select(Lock.c.rse, sa.func.count(), sa.func.min(Lock.c.did))
    own = stuck.where(Lock.c.rule_id == rule.id, Lock.c.state == "STUCK")
    for rse, count, did in work.execute(own.group_by(Lock.c.rse).order_by(Lock.c.rse)).all():
        yield f"{_files(count)} stuck on the way to {rse}, such as {did}. {work.one(Replica, did, rse).error}"
    if rule.files_unplaced:
        [first] = work.find(Pending, Pending.c.rule_id == rule.id, Pending.c.is_unplaced, limit=1)
        yield f"{_files(rule.files_unplaced)} not placed, such as {first.did}. {first.reason}"


def _moving(work: Work, rule: Rule) -> Iterator[str]:
    serving = Lock.c.rule_id == rule.id, Lock.c.did == Transfer.c.did, Lock.c.rse == Transfer.c.rse
    moving = sa.select(Transfer.c.rse, sa.func.count(), sa.func.max(Transfer.c.error)).where(*serving)
    for rse, count, error in work.execute(moving.group_by(Transfer.c.rse).order_by(Transfer.c.rse)).all():
        yield f"{_files(count)} on the way to {rse}." + (f" A try has failed: {error}" if error else "")
    if rule.files_pending:
        yield f"{_files(rule.files_pending)} waiting for the Judge."


def _next(work: Work, rule: Rule) -> Iterator[str]:
    retry = f"rowtide data rule update {rule.id} --retry"
    if rule.state == "STUCK" and rule.retry_at and rule.stuck_at:
        when = f"at {_time(rule.retry_at)}" if rule.retry_at > work.now else "now"
        yield f"It is tried again {when}, or at once with: {retry}"
        yield f"If it is still stuck at {_time(rule.stuck_at + SUSPENSION)}, it is suspended."
    if rule.state == "SUSPENDED":
        yield f"It keeps what it has, and places nothing more until: {retry}"
    if rule.child_id:
        yield f"It ends once the rule {rule.child_id} is OK."
    elif rule.expires_at and rule.state != "REMOVING":
        yield f"Its lifetime ends at {_time(rule.expires_at)}" + (
            ", but it is locked." if rule.is_locked else "."
        )


def _files(count: int) -> str:
    return "1 file is" if count == 1 else f"{count:,} files are"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
