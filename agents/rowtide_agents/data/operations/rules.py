"""Replication rules."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BeforeValidator

from rowtide.errors import AlreadyExists, Forbidden, InputError, NotFound
from rowtide_agents.data.catalog.rows import (
    Collection,
    Expiry,
    File,
    Grouping,
    Lock,
    Rule,
    RuleState,
    Transfer,
)
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.hierarchy import incomplete
from rowtide_agents.data.keeping.rule_states import begin_removing, reconsider, tell_of
from rowtide_agents.data.keeping.ruling import establish, twin_of
from rowtide_agents.data.names import scope_of
from rowtide_agents.data.operations.actor import ADMINS_ONLY, Actor
from rowtide_agents.data.operations.elements import find_rses, placing_at
from rowtide_agents.data.operations.operation import Page, page_of, reads, writes
from rowtide_agents.data.values import (
    After,
    AttributeName,
    Copies,
    Did,
    Expression,
    Lifetime,
    Priority,
    RuleTerms,
    Text,
    Word,
    end_of,
    upper,
)

GRACE = timedelta(hours=1)


@dataclass(slots=True)
class RuleReport(Rule):
    is_incomplete: bool = False
    """Its collection has lost a member, however deep. Its state speaks only of the files that are left."""


@writes
def add_rule(
    work: Work,
    actor: Actor,
    did: Did,
    *,
    copies: Copies,
    rses: Expression,
    grouping: Annotated[Grouping, BeforeValidator(upper)] = "DATASET",
    weight: AttributeName | None = None,
    lifetime: Lifetime | None = None,
    sources: Expression | None = None,
    activity: Word = "User Subscriptions",
    priority: Priority = 3,
    comment: Text | None = None,
    purge: bool = False,
    locked: bool = False,
    ignore_quota: bool = False,
    account: Word | None = None,
) -> Rule:
    """Keep so many copies of each of its files at storage elements that match. A refusal leaves nothing."""
    top, owner = actor.whole(work, did), actor.enrol(work, account)
    actor.require_acting_for(work, owner, "The rule")
    if locked or ignore_quota:
        actor.require_admin("lock a rule or ignore quota")
    if sources:
        find_rses(work, sources, "the sources ")
    terms = RuleTerms(
        grouping=grouping,
        weight=weight,
        lifetime=lifetime,
        sources=sources,
        activity=activity,
        priority=priority,
        comment=comment,
        purge=purge,
        locked=locked,
        ignore_quota=ignore_quota,
    )
    return _establish(work, actor, terms.rule(work.new_id(), did, owner, copies, rses, work.now), top)


@writes
def update_rule(
    work: Work,
    actor: Actor,
    id: Word,
    *,
    lifetime: Lifetime | None = None,
    copies: Copies | None = None,
    locked: bool | None = None,
    suspended: bool | None = None,
    purge: bool | None = None,
    comment: Text | None = None,
    retry: bool = False,
) -> Rule:
    """`copies` can only be lowered. `retry` repairs it now. Only admins lock and unlock."""
    rule = _own(work, actor, id)
    if not actor.is_admin and (suspended or lifetime is not None or purge is not None):
        _require_unlocked(rule)
    if locked is not None:
        actor.require_admin("lock or unlock a rule")
        rule.is_locked, rule.locked_for = locked, None
        if expiry := work.get(Expiry, rule.did):
            expiry.due_at = work.now
            work.tell("settings-changed")
    if lifetime is not None:
        _require_settled(rule)
        rule.expires_at = end_of(lifetime, work.now)
    if copies is not None:
        _reduce(work, rule, copies)
    rule.purge = rule.purge if purge is None else purge
    rule.comment = rule.comment if comment is None else comment or None
    if suspended:
        rule.state, rule.retry_at = "SUSPENDED", None
        tell_of(work, rule, "rule-suspended")
    elif rule.state == "SUSPENDED" and (retry or suspended is False):
        rule.state, rule.stuck_at, rule.retry_at = "REPLICATING", None, work.now
    elif retry and rule.state == "STUCK":
        rule.retry_at = work.now
    return shown(work, actor, rule)


@writes
def remove_rule(work: Work, actor: Actor, id: Word, *, now: bool = False, purge: bool = False) -> Rule:
    """After an hour, unless `now`. With `purge`, copies that nothing else keeps are deleted at once."""
    _require_unlocked(rule := _own(work, actor, id))
    _require_settled(rule)
    rule.expires_at = min(filter(None, [rule.expires_at, work.now + GRACE * (not now)]))
    rule.purge |= purge
    if now:
        begin_removing(rule)
    return shown(work, actor, rule)


@writes
def move_rule(work: Work, actor: Actor, id: Word, rses: Expression) -> Rule:
    """Gives a new rule. The old one keeps its copies until that is OK, and stays if that is removed."""
    _require_unlocked(old := _own(work, actor, id))
    _require_settled(old)
    afresh: dict[str, Any] = dict.fromkeys(
        ("locks_ok", "locks_replicating", "locks_stuck", "files_pending", "files_unplaced"), 0
    )
    afresh |= dict.fromkeys(("error", "stuck_at", "retry_at"))
    new = replace(old, id=work.new_id(), rses=rses, created_at=work.now, state="REPLICATING", **afresh)
    # An admin waived the quota only where the rule was.
    new.ignore_quota &= actor.is_admin
    old.child_id = _establish(work, actor, new, actor.whole(work, old.did)).id
    return new


@reads
def get_rule(work: Work, actor: Actor, id: Word) -> RuleReport:
    """One rule, with its counts of locks."""
    return _reports(work, actor, [visible_rule(work, actor, id)])[0]


@reads
def list_rules(
    work: Work,
    actor: Actor,
    did: Did | None = None,
    *,
    account: Word | None = None,
    state: Annotated[RuleState, BeforeValidator(upper)] | None = None,
    subscription: Word | None = None,
    after: After = None,
) -> Page[RuleReport]:
    """Those on a DID, or else all of the caller's. An admin sees everyone's."""
    wanted = {
        "did": did and actor.did(work, did).did,
        "account": account and actor.spelt(account),
        "state": state,
        "subscription": subscription,
    }
    query = Rule.layout.table.select().where(
        *(Rule.c[name] == value for name, value in wanted.items() if value)
    )
    if not (did or actor.sees_all):
        query = query.where(Rule.c.account.in_(actor.accounts(work)))
    page = page_of(work, Rule, query, after, Rule.c.did, Rule.c.id)
    return Page(_reports(work, actor, page.items), page.after)


@reads
def list_locks(work: Work, actor: Actor, id: Word, *, after: After = None) -> Page[Lock]:
    """A rule's locks: one for each copy of each file."""
    own = Lock.layout.table.select().where(Lock.c.rule_id == visible_rule(work, actor, id).id)
    return page_of(work, Lock, own.where(actor.may_read(work, Lock.c.did)), after, Lock.c.did, Lock.c.rse)


@reads
def list_transfers(
    work: Work, actor: Actor, *, rule: Word | None = None, running: bool = False, after: After = None
) -> Page[Transfer]:
    """Those that have yet to end, for one rule or for all of the caller's."""
    query = Transfer.layout.table.select().where(*[Transfer.c.state == "RUNNING"] * running)
    query = query.where(actor.may_read(work, Transfer.c.did))
    serves = Lock.c.did == Transfer.c.did, Lock.c.rse == Transfer.c.rse
    if rule:
        query = query.where(sa.exists().where(*serves, Lock.c.rule_id == visible_rule(work, actor, rule).id))
    elif not actor.sees_all:
        query = query.where(sa.exists().where(*serves, Lock.c.account.in_(actor.accounts(work))))
    return page_of(work, Transfer, query, after, Transfer.c.did, Transfer.c.rse)


def visible_rule(work: Work, actor: Actor, id: str) -> Rule:
    if (rule := work.get(Rule, id)) and (
        actor.sees_all
        or rule.account in actor.accounts(work)
        or any(each.scope == scope_of(rule.did) for each in actor.readable(work))
    ):
        return rule
    listing = f"rowtide data rule list {id}" if ":" in id else "rowtide data rule list"
    raise NotFound(f"There is no rule {id}. {listing} shows their ids.")


def shown(work: Work, actor: Actor, rule: Rule) -> Rule:
    """Its error may name any of its files."""
    try:
        if rule.error and not actor.sees_all:
            actor.whole(work, rule.did)
    except (Forbidden, NotFound):
        return replace(rule, error=ADMINS_ONLY)
    return rule


def _reports(work: Work, actor: Actor, rules: list[Rule]) -> list[RuleReport]:
    lacking, values_of = incomplete(work), Rule.layout.values_of
    reports = [RuleReport(*values_of(shown(work, actor, each))) for each in rules]
    for each in reports:
        each.is_incomplete = each.did in lacking
    return reports


def _establish(work: Work, actor: Actor, rule: Rule, top: File | Collection) -> Rule:
    with placing_at(work, rule.rses):
        establish(work, rule, top)
    if rule.is_locked and not actor.is_admin:
        owner = actor.scope_of(work, rule.did).owner
        rule.locked_for = owner if owner in actor.accounts(work) else rule.account
    return rule


def _own(work: Work, actor: Actor, id: str) -> Rule:
    rule = visible_rule(work, actor, id)
    actor.require_acting_for(work, rule.account, f"The rule {id}")
    if rule.state == "REMOVING":
        raise InputError(f"The rule {id} has ended, and is being removed.")
    return rule


def _require_unlocked(rule: Rule) -> None:
    if rule.is_locked:
        raise InputError(
            f"The rule {rule.id} is locked. An admin can run: rowtide data rule update {rule.id} --unlock"
        )


def _require_settled(rule: Rule) -> None:
    if rule.child_id:
        raise InputError(
            f"The rule {rule.id} is being moved to the rule {rule.child_id}. Change or remove that one."
        )


def _reduce(work: Work, rule: Rule, copies: int) -> None:
    _require_unlocked(rule)
    if copies > rule.copies:
        raise InputError(
            "A rule's copies can only be lowered. Add a rule with more, and then remove this one."
        )
    if copies < rule.copies:
        if rule.state != "OK":
            raise InputError(
                f"The rule {rule.id} is {rule.state}, and must be OK before it has fewer copies."
            )
        rule.copies = copies
        if twin := twin_of(work, rule):
            raise AlreadyExists(f"The rule {twin.id} already asks for that.")
        own = sa.select(Lock.c.did).where(Lock.c.rule_id == rule.id).distinct()
        reconsider(work, rule, work.execute(own).scalars().all())
