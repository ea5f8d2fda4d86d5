"""The state of the whole, and pausing it."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from rowtide_agents.data.catalog.outbox import STATE
from rowtide_agents.data.catalog.rows import File, Rse, Rule, Subscription, Transfer
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.operation import Office, inspects, with_health, writes


@dataclass
class Status:
    has_worker: bool
    failure: str | None
    is_paused: bool
    rses: int
    copies: int
    """This and `bytes` leave out those that are on their way."""
    bytes: int
    rules: dict[str, int]
    """By state. These and the next two are the caller's own, unless it may read everything."""
    transfers: dict[str, int]
    waiting_matches: int
    """DIDs whose subscriptions have yet to make their rules."""
    lost_files: int
    """Among those that the caller may read."""
    unreachable: dict[str, str]
    """The storage elements that their last check could not reach, and why."""
    checked_at: datetime | None
    """Of the storage element with copies that has gone longest without a check."""


@with_health
@inspects
def status(office: Office) -> Status:
    """How much is stored, and how much is still to do."""
    with office.catalog.reading() as work:
        accounts = None if office.actor.sees_all else office.actor.accounts(work)
        own = [] if accounts is None else [Rule.c.account.in_(accounts)]
        theirs = [Transfer.c.rule_id == Rule.c.id, *own] if own else []
        rules = sa.select(Rule.c.state, sa.func.count()).where(*own).group_by(Rule.c.state)
        transfers = sa.select(Transfer.c.state, sa.func.count()).where(*theirs).group_by(Transfer.c.state)
        rses, subscriptions = work.find(Rse), work.find(Subscription, Subscription.c.waiting > 0)
        # A storage element counts a copy from when its room is taken.
        coming, size = work.execute(sa.select(sa.func.count(), sa.func.sum(Transfer.c.bytes))).one()
        lost = sa.select(sa.func.count()).where(
            File.c.state == "LOST", office.actor.may_read(work, File.c.did)
        )
        return Status(
            office.has_worker,
            office.failure,
            work.is_paused,
            len(rses),
            sum(each.files for each in rses) - coming,
            sum(each.bytes for each in rses) - int(size or 0),
            dict(work.execute(rules).all()),
            dict(work.execute(transfers).all()),
            sum(each.waiting for each in subscriptions if accounts is None or each.account in accounts),
            work.execute(lost).scalar_one(),
            {each.rse: each.error for each in rses if each.error},
            min((each.checked_at for each in rses if each.files and each.checked_at), default=None),
        )


@writes
def pause(work: Work, actor: Actor) -> None:
    """For admins. The agents start nothing more, and uploads are refused, so no store is changed."""
    _set_paused(work, actor, True)


@writes
def resume(work: Work, actor: Actor) -> None:
    """For admins. End a pause, such as the one that a restore begins with."""
    _set_paused(work, actor, False)


def _set_paused(work: Work, actor: Actor, is_paused: bool) -> None:
    actor.require_admin("pause or resume data management")
    work.execute(STATE.update().values(is_paused=is_paused))
    work.tell("pause" if is_paused else "resume", account=actor.own.name)
