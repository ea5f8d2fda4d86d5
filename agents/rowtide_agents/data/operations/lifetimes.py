"""When files and collections end."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from rowtide.errors import InputError
from rowtide_agents.data.agents.undertaker import hindrances
from rowtide_agents.data.catalog.rows import Collection, Expiry, File
from rowtide_agents.data.catalog.work import Work, pages
from rowtide_agents.data.keeping.hierarchy import collections_within, files_within
from rowtide_agents.data.names import scope_of
from rowtide_agents.data.operations.actor import Actor, existing
from rowtide_agents.data.operations.operation import writes
from rowtide_agents.data.values import Did, NewLifetime, end_of

GRACE = timedelta(hours=24)


@dataclass
class Ending:
    dids: int
    expires_at: datetime | None
    still_ending: int = 0
    """DIDs within it that are erased sooner, by lifetimes of their own."""


@writes
def set_lifetime(
    work: Work, actor: Actor, did: Did, lifetime: NewLifetime, *, recursive: bool = False
) -> Ending:
    """From now. With `forever` it has none, which also undoes an erase that is still waiting."""
    ending = _end(work, actor, did, end_of(lifetime, work.now), recursive, is_erase=False)
    if not recursive and (top := work.get(Collection, did)):
        for kind, within in ((File, files_within(top)), (Collection, collections_within(did))):
            sooner = kind.c.expires_at < top.expires_at if top.expires_at else kind.c.expires_at.is_not(None)
            own = kind.c.did.in_(within), kind.c.did != did, actor.may_read(work, kind.c.did)
            ending.still_ending += work.execute(sa.select(sa.func.count()).where(sooner, *own)).scalar_one()
    return ending


@writes
def erase(work: Work, actor: Actor, did: Did, *, recursive: bool = False, now: bool = False) -> Ending:
    """After 24 hours, unless `now`. What a collection holds stays, unless `recursive`."""
    return _end(work, actor, did, work.now + GRACE * (not now), recursive, is_erase=True)


def set_expiry(work: Work, row: File | Collection, at: datetime | None) -> None:
    if at:
        (work.get(Expiry, row.did) or work.add(Expiry(row.did, at))).due_at = at
    elif row.expires_at:
        work.remove(work.one(Expiry, row.did))
    row.expires_at = at


def _end(
    work: Work, actor: Actor, did: str, at: datetime | None, recursive: bool, *, is_erase: bool
) -> Ending:
    top, collections, files = actor.did(work, did, to_change=True), {did}, list[str]()
    if recursive and isinstance(top, Collection):
        collections = set(work.execute(collections_within(did)).scalars())
        files = list(work.execute(files_within(top)).scalars())
    dids = [*sorted(collections), *files]
    for scope in sorted(set(map(scope_of, dids))):
        actor.scope(work, scope, to_change=True)
    for page in pages(dids):
        with work.paging():
            for reason in hindrances(work, page, collections).values() if is_erase else ():
                raise InputError(f"{reason} Nothing is erased.")
            work.among(File, "did", page)
            for row in (existing(work, each) for each in page):
                # To erase is never to put off an end that was nearer.
                set_expiry(work, row, min(at, row.expires_at) if is_erase and at and row.expires_at else at)
    return Ending(len(dids), top.expires_at)
