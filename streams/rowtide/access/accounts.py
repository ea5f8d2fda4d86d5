"""Users, groups and services.

Everything else refers to an account by its id, which is never reused. So a new account with a dropped
one's name inherits none of its tokens, identities, memberships or grants.
"""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from rowtide.access.grants import PUBLIC, grants_prefix
from rowtide.catalog.journal import Draft, Journal
from rowtide.errors import AlreadyExists, NotFound, QueryError

Kind = Literal["user", "group", "service"]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")


@dataclass(frozen=True, slots=True)
class Account:
    id: str
    name: str
    kind: Kind
    admin: bool
    """By itself, or through a group."""
    groups: frozenset[str]
    """The ids of the groups that it is in, directly or through other groups."""


class Accounts:
    """Lookups answer from memory, as of the journal's last `refresh`. Changes refresh by themselves."""

    def __init__(self, journal: Journal, caller: Account | None = None) -> None:
        """A `caller` comes through a server, and would have no way back in once the last admin had gone."""
        self._journal = journal
        self._caller = caller

    def by_id(self, id: str, draft: Draft | None = None) -> Account | None:
        objects = draft or self._journal
        stored = objects.get(_key(id))
        if not stored:
            return None
        groups = self._groups_of(stored, objects)
        admin = stored["admin"] or any(group["admin"] for group in groups.values())
        return Account(id, stored["name"], stored["kind"], admin, frozenset(groups))

    def find(self, name: str) -> Account | None:
        id = self._journal.get(_name_key(name))
        return self.by_id(id) if id else None

    def get(self, name: str) -> Account:
        if account := self.find(name):
            return account
        raise NotFound(f"There is no account {name}.")

    def all(self) -> list[Account]:
        accounts = filter(None, (self.by_id(id) for _, id in self._journal.items(_name_key(""))))
        return sorted(accounts, key=lambda account: account.name.lower())

    def group_names(self, account: Account) -> list[str]:
        return sorted(group.name for group in map(self.by_id, account.groups) if group)

    def legacy(self, name: str) -> Sequence[str]:
        """What `drop` was given for the last account of that name, unless there has been another since."""
        return self._journal.get(_legacy_key(name)) or ()

    def _groups_of(self, stored: dict[str, Any], objects: Draft | Journal) -> dict[str, Any]:
        groups, unvisited = {}, list(stored["groups"])
        while unvisited:
            id = unvisited.pop()
            if id not in groups and (group := objects.get(_key(id))):
                groups[id] = group
                unvisited += group["groups"]
        return groups

    async def create(self, name: str, kind: Kind = "user", *, admin: bool = False) -> Account:
        await self._journal.change(lambda draft: self.add(draft, name, kind, admin=admin))
        return self.get(name)

    def add(self, draft: Draft, name: str, kind: Kind, *, admin: bool) -> Account:
        _check_name(name)
        if draft.get(_name_key(name)):
            holder = self.get(name)
            raise AlreadyExists(f"There is already a {holder.kind} named {holder.name}.")
        id = uuid.uuid4().hex
        draft.set(_name_key(name), id)
        if self.legacy(name):
            draft.set(_legacy_key(name), None)
        draft.set(_key(id), {"name": name, "kind": kind, "admin": admin, "groups": []})
        return Account(id, name, kind, admin, frozenset())

    async def set_admin(self, account: Account, admin: bool) -> None:
        await self._alter(account, lambda stored: {"admin": admin})

    async def add_member(self, group: Account, member: Account) -> None:
        if member.id == group.id or member.id in group.groups:
            raise QueryError(f"Group {member.name} would be a member of itself.")
        await self._alter(member, lambda stored: {"groups": sorted({*stored["groups"], group.id})})

    async def drop_member(self, group: Account, member: Account) -> None:
        def leave(stored: dict[str, Any]) -> dict[str, Any]:
            if group.id not in stored["groups"]:
                raise NotFound(f"{member.name} is not a direct member of {group.name}.")
            return {"groups": [id for id in stored["groups"] if id != group.id]}

        await self._alter(member, leave)

    async def drop(self, account: Account, legacy: Sequence[str] = ()) -> None:
        def write(draft: Draft) -> None:
            _stored(draft, account)
            grants = (key for key, _ in self._journal.items(grants_prefix(account.id)))
            for key in (_key(account.id), _name_key(account.name), *grants):
                draft.set(key, None)
            if legacy:
                draft.set(_legacy_key(account.name), legacy)
            self._require_an_admin_left(draft)

        await self._journal.change(write)

    async def _alter(self, account: Account, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        def write(draft: Draft) -> None:
            stored = _stored(draft, account)
            draft.set(_key(account.id), stored | changes(stored))
            self._require_an_admin_left(draft)

        await self._journal.change(write)

    def _require_an_admin_left(self, draft: Draft) -> None:
        """Read through the draft, so that two admins cannot remove each other at once."""
        if not self._caller:
            return
        # A group counts only as the caller, since it may have no members and no credential.
        others = (each for each in self.all() if each.admin and each.kind != "group")
        after = (self.by_id(each.id, draft) for each in chain([self._caller], others))
        if not any(account and account.admin for account in after):
            raise QueryError("That would leave no admin. Make another user an admin first.")


def _stored(draft: Draft, account: Account) -> dict[str, Any]:
    if stored := draft.get(_key(account.id)):
        return dict(stored)
    raise NotFound(f"Account {account.name} has been dropped.")


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise QueryError(
            f"{name!r} cannot name an account. Use up to 128 letters, digits and _ . @ -, "
            "starting with a letter, a digit or _."
        )
    if name.lower() == PUBLIC:
        raise QueryError(f"The name {PUBLIC} stands for every account. Choose another name.")


def _key(id: str) -> str:
    return f"account/{id}"


def _name_key(name: str) -> str:
    return f"account-name/{name.lower()}"


def _legacy_key(name: str) -> str:
    return f"account-legacy/{name.lower()}"
