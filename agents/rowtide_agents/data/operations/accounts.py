"""Accounts' quotas, what they use, and whom that is charged to."""

from dataclasses import dataclass

from rowtide.errors import NotFound
from rowtide_agents.data.catalog.rows import Account, Quota, Usage
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.usage import close_period, usage_of
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.elements import find_rses, retry_waiting
from rowtide_agents.data.operations.operation import installing, reads, writes
from rowtide_agents.data.values import Expression, Limit, Word


@dataclass
class Share:
    account: str
    rses: str
    """One storage element, or for a total an expression."""
    is_total: bool
    files: int
    bytes: int
    """Of its locks, and of its uploads that no rule has taken over."""
    quota: int | None
    """None is unlimited."""
    project: str | None


@writes
def set_quota(
    work: Work, actor: Actor, account: Word, rses: Expression, limit: Limit, *, total: bool = False
) -> list[Quota]:
    """For admins. The limit at each storage element that matches now or, with `total`, a cap on their sum."""
    actor.require_admin("set a quota")
    name, quotas = actor.enrol(work, account), []
    for place in _places(work, rses, total):
        quotas.append(work.get(Quota, name, place, total) or work.add(Quota(name, place, total, None)))
        quotas[-1].bytes = None if limit == "unlimited" else limit
    retry_waiting(work)
    return quotas


@writes
def remove_quota(work: Work, actor: Actor, account: Word, rses: Expression, *, total: bool = False) -> None:
    """For admins. With no quota at a storage element, only an admin can put more there."""
    actor.require_admin("remove a quota")
    name = actor.spelt(account)
    found = [
        work.get(Quota, name, place, total) for place in ([rses] if total else _places(work, rses, total))
    ]
    if not any(found):
        raise NotFound(f"{name} has no {'total ' * total}quota at {rses}.")
    for quota in filter(None, found):
        work.remove(quota)
    retry_waiting(work)


@reads
def list_usage(work: Work, actor: Actor, account: Word | None = None) -> list[Share]:
    """What the caller's accounts hold and may hold. An admin sees everyone's."""
    names = [each.account for each in work.find(Account)] if actor.sees_all else actor.accounts(work)
    names = [each for each in names if not account or each == actor.spelt(account)]
    elements, shares = Elements(work), []
    for name in sorted(names):
        owner = work.one(Account, name)
        used = {each.rse: each for each in work.among(Usage, "account", [name])}
        limits = {
            (False, rse): None if owner.is_admin else 0
            for rse, each in used.items()
            if each.files or each.uploaded_bytes
        }
        limits |= {(each.is_total, each.rses): each.bytes for each in work.among(Quota, "account", [name])}
        for (is_total, rses), limit in sorted(limits.items()):
            within = [used[rse] for rse in (elements.matching(rses) if is_total else [rses]) if rse in used]
            size = sum(each.bytes + each.uploaded_bytes for each in within)
            shares.append(
                Share(name, rses, is_total, sum(each.files for each in within), size, limit, owner.project)
            )
    return shares


@installing("accounting")
@writes
def charge_to(work: Work, actor: Actor, account: Word, project: Word | None) -> Account:
    """For admins. From now on its storage is charged to this project of accounting's, or to none."""
    actor.require_admin("say whom storage is charged to")
    row = work.one(Account, actor.enrol(work, account))
    _close_periods(work, Usage.c.account == row.account)
    row.project = project
    return row


@writes
def charge_now(work: Work, actor: Actor) -> None:
    """For admins. Charge for storage up to now, which is otherwise done as each day ends."""
    actor.require_admin("charge for storage")
    _close_periods(work, Usage.c.account == Account.c.account, Account.c.project.is_not(None))


@writes
def adopt_account(work: Work, actor: Actor, account: Word) -> Account:
    """For admins. Give a new account the scopes, rules and quotas of the dropped one whose name it has."""
    actor.require_admin("hand on an account's data")
    known = actor.known(account)
    if not (row := work.get(Account, known.name)):
        raise NotFound(f"The file catalog has nothing of an earlier {known.name}.")
    row.id, row.is_admin = known.id, known.is_admin
    return row


def _places(work: Work, rses: str, total: bool) -> list[str]:
    matching = find_rses(work, rses)
    return [rses] if total else list(matching)


def _close_periods(work: Work, *where: object) -> None:
    for usage in work.find(Usage, *where):
        close_period(work, usage_of(work, usage.account, usage.rse))
    work.tell("settings-changed")
