"""Scopes, which say who may change and read the names within them."""

from typing import Annotated

from pydantic import Field

from rowtide.errors import AlreadyExists
from rowtide_agents.data.application import NAME
from rowtide_agents.data.catalog.rows import Scope
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.operations.actor import PUBLIC, Actor
from rowtide_agents.data.operations.operation import installing, reads, writes
from rowtide_agents.data.values import ScopeName, Word

Readers = Annotated[list[Word], Field(max_length=1000)]


@installing(NAME)
@writes
def add_scope(
    work: Work, actor: Actor, scope: ScopeName, *, owner: Word | None = None, readers: Readers | None = None
) -> Scope:
    """For admins. Its owner and its readers are users or groups, and `public` is every account."""
    actor.require_admin("add a scope")
    if work.get(Scope, scope):
        raise AlreadyExists(f"The scope {scope} already exists.")
    return work.add(Scope(scope, actor.enrol(work, owner), _enrolled(work, actor, readers or []), work.now))


@writes
def update_scope(
    work: Work, actor: Actor, scope: ScopeName, *, owner: Word | None = None, readers: Readers | None = None
) -> Scope:
    """Its owner may replace its readers, and an admin its owner too."""
    row = actor.scope(work, scope, to_change=True)
    if owner:
        actor.require_admin("give a scope away")
        row.owner = actor.enrol(work, owner)
    if readers is not None:
        row.readers = _enrolled(work, actor, readers)
    return row


@reads
def list_scopes(work: Work, actor: Actor) -> list[Scope]:
    """Those that the caller may read."""
    return actor.readable(work)


def _enrolled(work: Work, actor: Actor, names: list[str]) -> list[str]:
    return sorted({PUBLIC if name.lower() == PUBLIC else actor.enrol(work, name) for name in names})
