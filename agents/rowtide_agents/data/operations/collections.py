"""Datasets, which hold files, and containers, which hold datasets and containers."""

from collections.abc import Sequence
from typing import Any

from rowtide.errors import AlreadyExists, InputError, NotFound
from rowtide_agents.data.catalog.rows import (
    Collection,
    CollectionType,
    Content,
    File,
    Gap,
    Reservation,
    Retired,
)
from rowtide_agents.data.catalog.work import Work, pages
from rowtide_agents.data.keeping.hierarchy import Lineage, close_gaps, link, unlink
from rowtide_agents.data.names import name_of, scope_of
from rowtide_agents.data.operations.actor import Actor, existing
from rowtide_agents.data.operations.lifetimes import set_expiry
from rowtide_agents.data.operations.metadata import describe
from rowtide_agents.data.operations.operation import writes
from rowtide_agents.data.values import Did, Dids, Lifetime, Metadata, end_of


@writes
def add_dataset(
    work: Work,
    actor: Actor,
    did: Did,
    *,
    metadata: Metadata | None = None,
    lifetime: Lifetime | None = None,
    monotonic: bool = False,
) -> Collection:
    """It is open. A monotonic one never loses a file."""
    return add_collection(work, actor, did, "DATASET", metadata, lifetime, monotonic)


@writes
def add_container(
    work: Work,
    actor: Actor,
    did: Did,
    *,
    metadata: Metadata | None = None,
    lifetime: Lifetime | None = None,
    monotonic: bool = False,
) -> Collection:
    """It is open. A monotonic one never loses a member."""
    return add_collection(work, actor, did, "CONTAINER", metadata, lifetime, monotonic)


def add_collection(
    work: Work,
    actor: Actor,
    did: str,
    type: CollectionType,
    metadata: dict[str, Any] | None = None,
    lifetime: Lifetime | None = None,
    monotonic: bool = False,
) -> Collection:
    actor.scope_of(work, did, to_change=True)
    require_unused(work, did)
    if (reserved := work.get(Reservation, did)) and reserved.until > work.now:
        raise AlreadyExists(f"{did} is being uploaded as a file.")
    row = Collection(
        did, scope_of(did), name_of(did), type, actor.enrol(work), work.now, is_monotonic=monotonic
    )
    set_expiry(work, work.add(row), end_of(lifetime, work.now))
    describe(work, row, metadata or {})
    return row


def require_unused(work: Work, did: str) -> None:
    if work.get(Retired, did):
        raise AlreadyExists(f"{did} has been erased, and a name is never used again.")
    if found := work.get(Collection, did) or work.get(File, did):
        raise AlreadyExists(f"{did} already exists, as a {_noun(found)}.")


@writes
def attach(
    work: Work, actor: Actor, parent: Did, children: Dids, *, ignore_duplicates: bool = False
) -> Collection:
    """Add files to a dataset, or collections to a container. The rules on it follow."""
    collection = actor.collection(work, parent, to_change=True)
    add_members(work, collection, _found(work, actor, children), ignore_duplicates=ignore_duplicates)
    return collection


def add_members(
    work: Work, parent: Collection, children: Sequence[File | Collection], *, ignore_duplicates: bool
) -> None:
    members = _members(work, parent, children)
    if members and not ignore_duplicates:
        raise AlreadyExists(f"{min(members)} is already in {parent.did}.")
    if not (new := [each for each in children if each.did not in members]):
        return
    if parent.closed_at:
        raise InputError(f"{parent.did} is closed, and takes nothing more.")
    lineage = Lineage(work, [parent.did])
    for child in new:
        if isinstance(child, File) != (parent.type == "DATASET"):
            holds = "files" if parent.type == "DATASET" else "datasets and containers"
            raise InputError(f"{child.did} is a {_noun(child)}, and a {_noun(parent)} holds only {holds}.")
        if isinstance(child, File) and child.state == "LOST":
            raise InputError(f"{child.did} is lost. Upload it again first.")
        if lineage.is_within(parent.did, child.did):
            raise InputError(f"{child.did} would be within itself.")
    link(work, parent, new)


@writes
def detach(work: Work, actor: Actor, parent: Did, children: Dids) -> Collection:
    """Its rules let go of the files that they no longer reach. Nothing is erased.

    To detach a member that it has lost is to accept the loss, which even a closed collection may do.
    """
    collection = actor.collection(work, parent, to_change=True)
    gaps = [gap for gap in work.among(Gap, "child", set(children)) if gap.parent == parent]
    close_gaps(work, gaps)
    present = set(children) - {gap.child for gap in gaps}
    if present and (collection.closed_at or collection.is_monotonic):
        raise InputError(
            f"{parent} is {'closed' if collection.closed_at else 'monotonic'}, so nothing leaves it."
        )
    work.among(File, "did", children)
    members = _members(work, collection, children)
    for did in sorted(present - members):
        actor.scope_of(work, did)
        raise NotFound(f"{did} is not in {parent}.")
    unlink(work, collection, [existing(work, did) for did in sorted(members)])
    for did in sorted(set(children)):
        work.tell("detach", did=did, account=actor.own.name, detail=parent)
    return collection


@writes
def close_collection(work: Work, actor: Actor, did: Did) -> Collection:
    """For good: nothing can then be attached or detached."""
    if (collection := actor.collection(work, did, to_change=True)).closed_at:
        raise InputError(f"{did} is already closed.")
    collection.closed_at = work.now
    work.tell("close", did=did, account=actor.own.name, bytes=collection.bytes)
    return collection


@writes
def make_monotonic(work: Work, actor: Actor, did: Did) -> Collection:
    """For good: it may then gain members, and never lose one."""
    (collection := actor.collection(work, did, to_change=True)).is_monotonic = True
    return collection


def _found(work: Work, actor: Actor, dids: Sequence[str]) -> list[File | Collection]:
    for _, did in sorted({scope_of(did): did for did in dids}.items()):
        actor.scope_of(work, did)
    work.among(File, "did", dids)
    return [existing(work, did) for did in dict.fromkeys(dids)]


def _members(work: Work, parent: Collection, children: Sequence[File | Collection | str]) -> set[str]:
    dids = (each if isinstance(each, str) else each.did for each in children)
    found = (
        work.find(Content, Content.c.parent == parent.did, Content.c.child.in_(page)) for page in pages(dids)
    )
    return {each.child for page in found for each in page}


def _noun(row: File | Collection) -> str:
    return "file" if isinstance(row, File) else row.type.lower()
