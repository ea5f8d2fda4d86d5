"""Replicas: the copies of files."""

from rowtide.errors import Forbidden, InputError, NotFound
from rowtide_agents.data.catalog.rows import Replica
from rowtide_agents.data.catalog.work import Work, pages
from rowtide_agents.data.keeping.hierarchy import files_within
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.elements import find_rse
from rowtide_agents.data.operations.operation import Page, page_of, reads, writes
from rowtide_agents.data.values import After, Did, RseName, Text


@reads
def list_replicas(
    work: Work, actor: Actor, did: Did | None = None, *, rse: RseName | None = None, after: After = None
) -> Page[Replica]:
    """Those of every file within a DID, or those at a storage element, or both."""
    query = Replica.layout.table.select()
    if did:
        files = files_within(actor.whole(work, did)).subquery()
        query = query.where(Replica.c.did == files.c.did, files.c.did >= (after[0] if after else ""))
    elif not actor.sees_all:
        raise Forbidden(f"{actor.own.name} may not read every scope. Name a DID.")
    if rse:
        query = query.where(Replica.c.rse == find_rse(work, rse).rse)
    return page_of(work, Replica, query, after, files.c.did if did else Replica.c.did, Replica.c.rse)


@writes
def release_uploads(work: Work, actor: Actor, did: Did, rse: RseName, *, purge: bool = False) -> int:
    """Stop keeping the copies that were uploaded there, and say how many. A last copy still stays."""
    count, accounts, top = 0, actor.accounts(work), actor.did(work, did)
    find_rse(work, rse)
    for page in pages(work.execute(files_within(top)).scalars().all()):
        with holdings(work, page) as held:
            for holding in held.values():
                uploader = (replica := holding.replicas.get(rse)) and replica.uploader
                if uploader and (actor.is_admin or uploader in accounts):
                    holding.release(rse, purge=purge)
                    count += 1
    return count


@writes
def declare_bad(work: Work, actor: Actor, did: Did, rse: RseName, *, reason: Text = "") -> Replica:
    """For admins. The copy is healed from another. If there is none, the file is lost."""
    actor.require_admin("declare a copy bad")
    actor.file(work, did)
    with holdings(work, [did]) as held:
        if not (replica := held[did].replicas.get(rse)):
            raise NotFound(f"{did} has no copy at {rse}.")
        if not held[did].spoil(
            rse, reason or f"{actor.own.name} declared the copy at {rse} bad.", replica.created_at
        ):
            raise InputError(f"The copy of {did} at {rse} is already {replica.state}.")
    return replica
