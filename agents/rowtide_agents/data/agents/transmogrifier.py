"""The Transmogrifier matches new data against subscriptions, and makes their rules until that succeeds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from rowtide_agents.data.agents.rounds import earliest, now_if_any, soonest
from rowtide_agents.data.catalog.rows import Arrival, Collection, File, Match, Metadatum, Rule, Subscription
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.hierarchy import Lineage
from rowtide_agents.data.keeping.placing import Placer, Unplaceable
from rowtide_agents.data.keeping.rule_states import next_repair
from rowtide_agents.data.keeping.ruling import establish, twin_of
from rowtide_agents.data.names import name_of
from rowtide_agents.data.subscribing import TEMPLATES, Filter, Template

FROM_THE_START = "collections/"
"""As `scanned_to`. Collections come before files, since their rules may cover the files."""

_MATCHES_AT_ONCE = 50
_IS_ACTIVE = Subscription.c.state == "ACTIVE"
_OF_AN_ACTIVE_ONE = Match.c.subscription == Subscription.c.name, _IS_ACTIVE


def due(work: Work) -> datetime | None:
    return (
        now_if_any(work, Arrival.c.did > "")
        or now_if_any(work, _IS_ACTIVE, Subscription.c.scanned_to.is_not(None))
        or soonest(
            [
                earliest(work, Match.c.due_at, *_OF_AN_ACTIVE_ONE),
                earliest(work, Subscription.c.expires_at, _IS_ACTIVE),
            ]
        )
    )


def act(work: Work) -> None:
    for subscription in work.find(Subscription, _IS_ACTIVE, Subscription.c.expires_at <= work.now):
        subscription.state = "INACTIVE"
    active = work.find(Subscription, _IS_ACTIVE, order=[Subscription.c.priority, Subscription.c.name])
    # Collections come first, since their rules may cover the files.
    arrivals = work.find(Arrival, ~Arrival.c.is_file, limit=PAGE)
    arrivals += work.find(Arrival, Arrival.c.is_file, order=[Arrival.c.did], limit=PAGE - len(arrivals))
    dids = [each.did for each in arrivals]
    _match(work, active, [*work.among(Collection, "did", dids), *work.among(File, "did", dids)])
    for arrival in arrivals:
        work.remove(arrival)
    for subscription in (each for each in active if each.scanned_to):
        _scan(work, subscription)
    is_active = Match.c.subscription.in_([each.name for each in active])
    matches = work.find(
        Match, Match.c.due_at <= work.now, is_active, order=[Match.c.due_at], limit=_MATCHES_AT_ONCE
    )
    for match in sorted(matches, key=lambda each: work.one(Subscription, each.subscription).priority):
        _make_rules(work, work.one(Subscription, match.subscription), match)


def _scan(work: Work, subscription: Subscription) -> None:
    table, _, after = (subscription.scanned_to or "").partition("/")
    kind = File if table == "files" else Collection
    with work.paging():
        rows: Sequence[File | Collection] = work.find(
            kind, kind.c.did > after, order=[kind.c.did], limit=PAGE
        )
        _match(work, [subscription], rows)
    finished = None if kind is File else "files/"
    subscription.scanned_to = f"{table}/{rows[-1].did}" if len(rows) == PAGE else finished


def _match(work: Work, subscriptions: Sequence[Subscription], rows: Sequence[File | Collection]) -> None:
    if not (rows and subscriptions):
        return
    dids, metadata = [row.did for row in rows], defaultdict[str, dict[str, str]](dict)
    for each in work.among(Metadatum, "did", dids):
        metadata[each.did][each.key] = each.value
    lineage = Lineage(work, dids)
    related = {*dids, *(each for did in dids for each in lineage.above(did))}
    matched = {(each.did, each.subscription) for each in work.among(Match, "did", related)}
    for subscription in subscriptions:
        name, filter = subscription.name, Filter.model_validate_json(subscription.filter)
        for row in rows:
            is_new = subscription.is_retroactive or row.created_at >= subscription.created_at
            if not is_new or (row.did, name) in matched or not filter.passes(row, metadata[row.did]):
                continue
            if isinstance(row, File):
                # Unless files are asked for, one that its collection speaks for gets no rules of its own.
                above = () if filter.did_type else lineage.above(row.did)
                if row.state != "AVAILABLE" or any(
                    (d, name) in matched or filter.excludes(name_of(d)) for d in above
                ):
                    continue
            matched.add((row.did, name))
            work.add(Match(row.did, name, work.now, work.now))
            subscription.matched, subscription.waiting = subscription.matched + 1, subscription.waiting + 1


def _make_rules(work: Work, subscription: Subscription, match: Match) -> None:
    """One template that cannot be met yet does not keep the others waiting."""
    top = work.get(Collection, match.did) or work.one(File, match.did)
    make = _make_split if Filter.model_validate_json(subscription.filter).split_rule else _make
    templates = TEMPLATES.validate_json(subscription.rules)
    for number, template in enumerate(templates):
        try:
            if not match.rules_made >> number & 1:
                make(work, subscription, template, top)
                match.rules_made |= 1 << number
        except Unplaceable as error:
            subscription.error = f"{match.did}: {error}"
    if match.rules_made.bit_count() < len(templates):
        match.due_at = next_repair(match.matched_at, work.now)
    else:
        match.due_at, subscription.waiting = None, subscription.waiting - 1
        subscription.error = subscription.error if subscription.waiting else None


def _rule(work: Work, subscription: Subscription, template: Template, did: str) -> Rule:
    copies = len(Elements(work).matching(template.rses)) if template.copies == "*" else template.copies
    rule = template.rule(work.new_id(), did, subscription.account, max(copies, 1), template.rses, work.now)
    rule.subscription = subscription.name
    return rule


def _make(work: Work, subscription: Subscription, template: Template, top: File | Collection) -> None:
    if not twin_of(work, rule := _rule(work, subscription, template, top.did)):
        establish(work, rule, top)


def _make_split(work: Work, subscription: Subscription, template: Template, top: File | Collection) -> None:
    """A rule of one copy for each place. Those that an earlier try made count."""
    whole = _rule(work, subscription, template, top.did)
    (placer := Placer(work, whole)).require_candidates()
    made = {
        each.rses for each in work.find(Rule, Rule.c.did == top.did, Rule.c.subscription == subscription.name)
    }
    places = made & placer.allowed.keys()
    for rse in placer.ranked(top if isinstance(top, Collection) else None):
        if len(places) < whole.copies and rse not in places:
            with suppress(Unplaceable):
                _make(work, subscription, template.model_copy(update={"copies": 1, "rses": rse}), top)
                places.add(rse)
    if len(places) < whole.copies:
        raise Unplaceable(f"Only {len(places)} of {template.rses} have the quota and the space for a copy.")
