"""When files and collections end."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from rowtide.errors import InputError
from rowtide_agents.data.catalog.rows import Collection, Expiry, File
from rowtide_agents.data.catalog.work import Work, pages
from rowtide_agents.data.keeping.hierarchy import collections_within, files_within
from rowtide_agents.data.keeping.hindering import hindrances
from rowtide_agents.data.names import scope_of
from rowtide_agents.data.operations.actor import Actor, existing
from rowtide_agents.data.operations.operation import writes
from rowtide_agents.data.values import Did, Lifetime, end_of

GRACE = timedelta(hours=24)


@dataclass
class Ending:
    dids: int
    expires_at: datetime | None
    still_ending: int = 0
    """DIDs within it that are erased sooner, by lifetimes of their own."""


@writes
def set_lifetime(
    work: Work, actor: Actor, did: Did, lifetime: Lifetime, *, recursive: bool = False
) -> Ending:
    """From now, and in place of any erase that is still waiting. With `forever` it has none."""
    top, dids, _ = _reach(work, actor, did, recursive)
    for page in pages(dids):
        with work.paging():
            for row in _rows(work, page):
                set_expiry(work, row, end_of(lifetime, work.now))
    return Ending(len(dids), top.expires_at, 0 if recursive else _still_ending(work, actor, top))


@writes
def erase(
    work: Work, actor: Actor, did: Did, *, recursive: bool = False, now: bool = False, undo: bool = False
) -> Ending:
    """After 24 hours, unless `now`. What a collection holds stays, unless `recursive`.

    Until then, `undo` gives all that the erase reached the lifetimes that they had before.
    """
    if undo:
        if now:
            raise InputError("An erase is either done now or undone.")
        return _undo(work, actor, did)
    (top, dids, collections), at = _reach(work, actor, did, recursive), work.now + GRACE * (not now)
    for page in pages(dids):
        with work.paging():
            for reason in hindrances(work, page, collections, partial(actor.may_name, work)).values():
                raise InputError(f"{reason} Nothing is erased.")
            for row in _rows(work, page):
                expiry = work.get(Expiry, row.did) or work.add(Expiry(row.did, at))
                if not expiry.erased_with:
                    expiry.erased_with, expiry.former_end = did, row.expires_at
                # To erase is never to put off an end that was nearer.
                expiry.due_at = row.expires_at = min(at, row.expires_at or at)
    return Ending(len(dids), top.expires_at)


def set_expiry(work: Work, row: File | Collection, at: datetime | None) -> None:
    if at:
        work.add(Expiry(row.did, at))
    elif row.expires_at:
        work.remove(work.one(Expiry, row.did))
    row.expires_at = at


def _undo(work: Work, actor: Actor, did: str) -> Ending:
    top = actor.did(work, did, to_change=True)
    dids = list(work.execute(sa.select(Expiry.c.did).where(Expiry.c.erased_with == did)).scalars())
    if (own := work.get(Expiry, did)) and own.erased_with not in (None, did):
        dids.append(did)
    if not dids:
        raise InputError(f"No erase of {did} is waiting. rowtide data lifetime changes when it ends.")
    for page in pages(dids):
        with work.paging():
            for row in _rows(work, page):
                set_expiry(work, row, work.one(Expiry, row.did).former_end)
    return Ending(len(dids), top.expires_at, _still_ending(work, actor, top))


def _reach(
    work: Work, actor: Actor, did: str, recursive: bool
) -> tuple[File | Collection, list[str], set[str]]:
    """It, all the DIDs that are meant, and the collections among them."""
    top, collections, files = actor.did(work, did, to_change=True), {did}, list[str]()
    if recursive and isinstance(top, Collection):
        actor.whole(work, did)
        collections = set(work.execute(collections_within(did)).scalars())
        files = list(work.execute(files_within(top)).scalars())
    dids = [*sorted(collections), *files]
    for scope in sorted(set(map(scope_of, dids))):
        actor.scope(work, scope, to_change=True)
    return top, dids, collections


def _rows(work: Work, dids: list[str]) -> list[File | Collection]:
    work.among(File, "did", dids)
    work.among(Expiry, "did", dids)
    return [existing(work, each) for each in dids]


def _still_ending(work: Work, actor: Actor, top: File | Collection) -> int:
    count = 0
    for kind, within in ((File, files_within(top)), (Collection, collections_within(top.did))):
        sooner = kind.c.expires_at < top.expires_at if top.expires_at else kind.c.expires_at.is_not(None)
        own = kind.c.did.in_(within), kind.c.did != top.did, actor.may_read(work, kind.c.did)
        count += work.execute(sa.select(sa.func.count()).where(sooner, *own)).scalar_one()
    return count
