"""Subscriptions, which give rules to new data that matches a filter."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from rowtide.errors import AlreadyExists, NotFound
from rowtide_agents.data.agents.transmogrifier import FROM_THE_START
from rowtide_agents.data.catalog.rows import Match, Subscription
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.placing import Placer
from rowtide_agents.data.operations.actor import ADMINS_ONLY, Actor
from rowtide_agents.data.operations.elements import placing_at
from rowtide_agents.data.operations.operation import reads, writes
from rowtide_agents.data.subscribing import TEMPLATES, Filter, Template
from rowtide_agents.data.values import Lifetime, Priority, Text, Word, end_of

Templates = Annotated[list[Template], Field(min_length=1, max_length=50)]


@writes
def add_subscription(
    work: Work,
    actor: Actor,
    name: Word,
    *,
    filter: Filter,
    rules: Templates,
    account: Word | None = None,
    retroactive: bool = False,
    priority: Priority = 3,
    lifetime: Lifetime | None = None,
    comment: Text | None = None,
) -> Subscription:
    """For admins. Its rules are the account's. With `retroactive` it also applies to older data."""
    actor.require_admin("add a subscription")
    if work.get(Subscription, name):
        raise AlreadyExists(f"The subscription {name} already exists.")
    owner = actor.enrol(work, account)
    row = Subscription(
        name, owner, "ACTIVE", _json(filter), _feasible(work, owner, rules), priority, work.now
    )
    row.expires_at, row.comment = end_of(lifetime, work.now), comment
    if retroactive:
        row.is_retroactive, row.scanned_to = True, FROM_THE_START
    return work.add(row)


@writes
def update_subscription(
    work: Work,
    actor: Actor,
    name: Word,
    *,
    filter: Filter | None = None,
    rules: Templates | None = None,
    active: bool | None = None,
    retroactive: bool = False,
    lifetime: Lifetime | None = None,
) -> Subscription:
    """For admins. The rules that it has made stay. `retroactive` has it look at everything once more."""
    actor.require_admin("change a subscription")
    row = _find(work, name)
    row.filter = _json(filter) if filter else row.filter
    if rules:
        row.rules = _feasible(work, row.account, rules)
        waiting = Match.layout.table.update().where(Match.c.subscription == name, Match.c.due_at.is_not(None))
        work.execute(waiting.values(rules_made=0, due_at=work.now))
    if lifetime is not None:
        row.expires_at = end_of(lifetime, work.now)
    if active is not None:
        row.state = "ACTIVE" if active else "INACTIVE"
        if active and row.expires_at and row.expires_at <= work.now:
            row.expires_at = None
    if retroactive:
        row.is_retroactive, row.scanned_to = True, FROM_THE_START
    work.tell("settings-changed")
    return row


@writes
def remove_subscription(work: Work, actor: Actor, name: Word) -> None:
    """For admins. The rules that it has made stay."""
    actor.require_admin("remove a subscription")
    work.remove(_find(work, name))
    work.execute(Match.layout.table.delete().where(Match.c.subscription == name))


@reads
def list_subscriptions(work: Work, actor: Actor) -> list[Subscription]:
    """The caller's. An admin sees everyone's."""
    every = work.find(Subscription, order=[Subscription.c.name])
    if actor.sees_all:
        return every
    # It matches in scopes that its account may not read.
    accounts, vague = actor.accounts(work), f"a DID. {ADMINS_ONLY}"
    return [replace(each, error=each.error and vague) for each in every if each.account in accounts]


def _find(work: Work, name: str) -> Subscription:
    if row := work.get(Subscription, name):
        return row
    raise NotFound(f"There is no subscription {name}.")


def _json(filter: Filter) -> str:
    return filter.model_dump_json(exclude_defaults=True)


def _feasible(work: Work, account: str, templates: list[Template]) -> str:
    """A mistake is better refused now than found in each rule that it fails to make."""
    for each in templates:
        copies = 1 if each.copies == "*" else each.copies
        with placing_at(work, each.rses):
            Placer(work, each.rule("", "", account, copies, each.rses, work.now)).require_candidates()
    return TEMPLATES.dump_json(templates, exclude_defaults=True).decode()
