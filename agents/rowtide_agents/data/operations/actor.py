"""Who is asking, and what they may do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from rowtide.errors import Forbidden, InputError, NotFound
from rowtide_agents.data.catalog.rows import Account, Collection, Content, File, Retired, Scope
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.keeping.hierarchy import collections_within
from rowtide_agents.data.names import name_of, scope_of
from rowtide_schemas.errors import suggestion

PUBLIC = "public"
DIRECT = "admin"
"""The account of whoever has opened the log directly."""
ADMINS_ONLY = "An admin can see why."


class Known(NamedTuple):
    """An account of the platform's."""

    name: str
    id: str | None
    is_admin: bool


_TRUSTED = Known(DIRECT, None, True)


@dataclass(frozen=True)
class Actor:
    own: Known = _TRUSTED
    groups: frozenset[str] = frozenset()
    """Their ids."""
    sees_all: bool = True
    directory: Callable[[str], Known | None] = lambda name: None

    @property
    def is_admin(self) -> bool:
        return self.own.is_admin

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {action}, and {self.own.name} is not one.")

    def known(self, name: str) -> Known:
        if found := self.own if name.lower() == self.own.name.lower() else self.directory(name):
            return found
        if name == DIRECT:
            return _TRUSTED
        raise NotFound(f"There is no account {name}. CREATE USER or CREATE GROUP makes one.")

    def spelt(self, account: str) -> str:
        """As the catalog spells it, though it may have been dropped."""
        return known.name if (known := self.directory(account)) else account

    def enrol(self, work: Work, name: str | None = None) -> str:
        """The account, or else the actor's own, as the catalog is to name it."""
        known = self.known(name) if name else self.own
        account = work.get(Account, known.name) or work.add(Account(known.name, known.id, known.is_admin))
        if account.id != known.id and not known.is_admin:
            raise Forbidden(
                f"The name {known.name} was a dropped account's, which the file catalog still knows. "
                f"An admin hands its data on with: rowtide data account adopt {known.name}"
            )
        account.is_admin = known.is_admin
        return account.account

    def accounts(self, work: Work) -> list[str]:
        """Those that it acts for: its own and its groups."""
        ids = filter(None, [self.own.id, *self.groups])
        return [each.account for each in work.among(Account, "id", ids)]

    def require_acting_for(self, work: Work, account: str, what: str) -> None:
        if not self.is_admin and account not in self.accounts(work):
            raise Forbidden(
                f"{what} belongs to {account}, and {self.own.name} does not act for that account."
            )

    def readable(self, work: Work) -> list[Scope]:
        scopes = work.find(Scope, order=[Scope.c.scope])
        own = set() if self.sees_all else {PUBLIC, *self.accounts(work)}
        return [each for each in scopes if self.sees_all or own & {each.owner, *each.readers}]

    def may_name(self, work: Work, did: str) -> bool:
        return self._may_read_scope(work, scope_of(did))

    def _may_read_scope(self, work: Work, name: str) -> bool:
        if not (scope := work.get(Scope, name)):
            return False
        return self.sees_all or bool({PUBLIC, *self.accounts(work)} & {scope.owner, *scope.readers})

    def scope(self, work: Work, name: str, *, to_change: bool = False) -> Scope:
        """One that it may not read is refused in the same words as one that is not there."""
        if not self._may_read_scope(work, name):
            namesake = self._namesake(work, name)
            near = suggestion(name, (each.scope for each in self.readable(work)))
            if not self.sees_all:
                raise Forbidden(f"{self.own.name} may not read the scope {name}.{namesake or near}")
            remedy = namesake or f"{near} An admin makes it with: rowtide data scope add {name}"
            raise NotFound(f"There is no scope {name}.{remedy}")
        scope = work.one(Scope, name)
        if to_change:
            self.require_acting_for(work, scope.owner, f"The scope {name}")
        return scope

    def scope_of(self, work: Work, did: str, *, to_change: bool = False) -> Scope:
        """A name that came with no scope, such as `raw.001`, has been given its first word as one."""
        scope, name = scope_of(did), name_of(did)
        if name.startswith(f"{scope}.") and not self._may_read_scope(work, scope):
            remedy = self._namesake(work, name) or " Write scope:name."
            if not self.sees_all:
                raise Forbidden(f"{self.own.name} may not read the scope {scope}.{remedy}")
            raise NotFound(f"{name} needs its scope, since there is no scope {scope}.{remedy}")
        return self.scope(work, scope, to_change=to_change)

    def _namesake(self, work: Work, name: str) -> str:
        """A sentence that names a DID with this name, with a leading space, or nothing."""
        dids = [f"{each.scope}:{name}" for each in self.readable(work)]
        files = [each.did for each in work.among(File, "did", dids) if each.state != "ERASED"]
        found = sorted([*files, *(each.did for each in work.among(Collection, "did", dids))])
        return f" Did you mean {' or '.join(found[:3])}?" if found else ""

    def did(self, work: Work, did: str, *, to_change: bool = False) -> File | Collection:
        self.scope_of(work, did, to_change=to_change)
        return existing(work, did)

    def may_read(self, work: Work, column: Any) -> Any:
        """A condition on a column of DIDs."""
        if self.sees_all:
            return sa.true()
        colon = sa.func.instr(column, ":") if work.dialect == "sqlite" else sa.func.strpos(column, ":")
        return sa.func.substr(column, 1, colon - 1).in_([each.scope for each in self.readable(work)])

    def whole(self, work: Work, did: str) -> File | Collection:
        """For what reaches all that it holds. A part would pass for the whole, so that is refused."""
        found = self.did(work, did)
        if self.sees_all:
            return found
        hidden = Content.c.parent.in_(collections_within(did)), ~self.may_read(work, Content.c.child)
        # Most members are of its own scope, and these ranges pass over them.
        for elsewhere in (Content.c.child < f"{found.scope}:", Content.c.child > f"{found.scope};"):
            if work.execute(sa.select(Content.c.child).where(*hidden, elsewhere).limit(1)).first():
                raise Forbidden(f"{did} holds data of a scope that {self.own.name} may not read.")
        return found

    def collection(self, work: Work, did: str, *, to_change: bool = False) -> Collection:
        if isinstance(found := self.did(work, did, to_change=to_change), File):
            raise InputError(f"{did} is a file, and not a dataset or a container.")
        return found

    def file(self, work: Work, did: str, *, to_change: bool = False) -> File:
        if isinstance(found := self.did(work, did, to_change=to_change), Collection):
            raise InputError(f"{did} is a {found.type.lower()}, and not a file.")
        return found


def existing(work: Work, did: str) -> File | Collection:
    file = work.get(File, did)
    if found := file if file and file.state != "ERASED" else work.get(Collection, did):
        return found
    raise NotFound(f"{did} has been erased." if work.get(Retired, did) else f"There is no {did}.")
