"""Brings a directory into line with Rowtide's tables. It deletes no entry, which may hold a password."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Literal

from rowtide.errors import ConnectorError, InputError
from rowtide.output.forms import Row
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.directory.entries import Directory, Layout, name_of
from rowtide_agents.accounting.directory.names import child_of, folded
from rowtide_agents.accounting.directory.roll import Change, Outcome, Roll
from rowtide_agents.accounting.directory.server import Edits, Entry, Server, Session

_NOBODY = ""
"""A groupOfNames must have a member, and the empty DN is nobody's."""


async def export_people(
    centre: Centre, server: Server, layout: Layout, *, prune: bool, dry_run: bool
) -> Outcome:
    roll = await Roll.read(centre)
    if prune and not roll.members:
        raise InputError("Rowtide has no members, so nothing is pruned.")

    def export() -> Outcome:
        with server.connect() as session:
            plan = _Plan(session, layout, roll, prune)
            for done, write in enumerate(() if dry_run else plan.writes):
                try:
                    write()
                except ConnectorError as error:
                    raise ConnectorError(
                        f"{error} {done:,} of {len(plan.writes):,} entries were written."
                    ) from None
            return plan.outcome

    return await asyncio.to_thread(export)


class _Plan:
    def __init__(self, session: Session, layout: Layout, roll: Roll, prune: bool) -> None:
        self.outcome = Outcome()
        self.writes: list[Callable[[], None]] = []
        self._session = session
        self._layout = layout
        self._directory = Directory(session, layout)
        self._roll = roll
        self._prune = prune
        self._dns: dict[str, str] = {}
        """Of the users who are exported."""
        if self._directory.referrals:
            raise InputError(
                f"Part of the directory is at {self._directory.referrals[0]}. Give narrower bases."
            )
        for name in self._distinct(filter(roll.is_active, roll.user_names)):
            self._give_user(name, roll.users.get(name, {}))
        for name in self._distinct(roll.project_names):
            self._give_project(name)

    def _distinct(self, names: Iterable[str]) -> list[str]:
        """A directory would take two that differ only in case for one, and give each the other's rights."""
        seen: dict[str, str] = {}
        for name in sorted(names):
            if (first := seen.setdefault(folded(name), name)) != name:
                raise InputError(f"A directory cannot tell {first!r} from {name!r}. Rename or remove one.")
        return [name for key, name in seen.items() if key]

    def _give_user(self, name: str, row: Mapping[str, str | None]) -> None:
        full_name, email = (row.get("full_name") or "").strip(), (row.get("email") or "").strip()
        if not email.isascii():
            self.outcome.warnings.append(f"Left out the email of {name}, since a directory's are ASCII.")
            email = ""
        if (entry := self._directory.users.get(folded(name))) is None:
            dn = self._dns[name] = child_of(self._layout.users_base, "uid", name)
            values = {
                "uid": name,
                "cn": full_name or name,
                "sn": (full_name or name).split()[-1],
                "mail": email,
            }
            attributes = {attribute: [value] for attribute, value in values.items() if value}
            self.writes.append(
                partial(self._session.add, dn, {"objectClass": ["inetOrgPerson"], **attributes})
            )
            self.outcome.changes.append(Change("add", "user", None, name))
            return
        self._dns[name], edits = entry.dn, Edits()
        if entry.is_a("inetOrgPerson"):
            if full_name and full_name not in (entry.values("displayName") or entry.values("cn")):
                edits["displayName"] = [("MODIFY_REPLACE", [full_name])]
            edits |= self._with_value(entry, "mail", email)
        if edits:
            self.writes.append(partial(self._session.modify, entry.dn, edits))
            self.outcome.changes.append(Change("update", "user", None, name))

    def _with_value(self, entry: Entry, attribute: str, value: str) -> Edits:
        if not value or folded(value) in map(folded, entry.values(attribute)):
            return {}
        return {attribute: [("MODIFY_REPLACE" if self._prune else "MODIFY_ADD", [value])]}

    def _give_project(self, name: str) -> None:
        rows: Mapping[str, list[Row]] = self._roll.members.get(name, {})
        members = sorted(rows.keys() & self._dns.keys())
        owners = [user for user in members if any(row["role"] == "pi" for row in rows[user])]
        title = (self._roll.projects.get(name, {}).get("title") or "").strip()
        changes: list[Change] = []
        for entry in (entries := self._directory.groups.get(folded(name), [])):
            edits = self._with_value(entry, "description", title)
            changes += [Change("update", "project", name, None)] if edits else []
            edits |= self._listing(entry, name, members, owners, changes)
            if edits:
                self.writes.append(partial(self._session.modify, entry.dn, edits))
        if members and not entries:
            attributes = {
                "objectClass": ["groupOfNames"],
                "cn": [name],
                "description": [title] if title else [],
                "member": [self._dns[user] for user in members],
                "owner": [self._dns[user] for user in owners],
            }
            dn = child_of(self._layout.groups_base, "cn", name)
            self.writes.append(partial(self._session.add, dn, {k: v for k, v in attributes.items() if v}))
            changes.append(Change("add", "project", name, None))
            changes += (Change("add", "pi" if user in owners else "member", name, user) for user in members)
        self.outcome.changes += dict.fromkeys(changes)

    def _listing(
        self, group: Entry, project: str, members: list[str], owners: list[str], changes: list[Change]
    ) -> Edits:
        """Values that name no user, such as other groups, stay."""

        def edit(
            attribute: str, kind: Literal["member", "pi"], wanted: list[str], has: Collection[str]
        ) -> None:
            is_dn, listed = attribute != "memberUid", group.values(attribute)
            known, kept = set(map(folded, has)), set(map(folded, wanted))
            lacking = [user for user in wanted if folded(user) not in known]
            if not is_dn:
                self.outcome.warn_of(
                    "Left out of a posixGroup, as not ASCII", [u for u in lacking if not u.isascii()]
                )
                lacking = [user for user in lacking if user.isascii()]
            users = {value: self._directory.user_at(value) if is_dn else value for value in listed}
            extra = {
                value: user
                for value, user in users.items()
                if self._prune and user and folded(user) not in kept
            }
            added = [self._dns[user] if is_dn else self._uid(user) for user in lacking]
            if attribute == "member" and extra and not added and len(extra) == len(listed):
                added = [_NOBODY]
            if added:
                edits.setdefault(attribute, []).append(("MODIFY_ADD", added))
            if extra:
                edits.setdefault(attribute, []).append(("MODIFY_DELETE", list(extra)))
            changes.extend(Change("add", kind, project, user) for user in lacking)
            changes.extend(Change("remove", kind, project, user) for user in extra.values())

        edits, present = Edits(), self._directory.members(group)
        if group.is_a("groupOfNames"):
            edit("member", "member", members, present)
            edit("owner", "pi", owners, self._directory.owners(group))
        if group.is_a("posixGroup"):
            edit("memberUid", "member", members, present)
        return edits

    def _uid(self, user: str) -> str:
        """Unlike a DN, a memberUid must have the letter case of the uid."""
        entry = self._directory.users.get(folded(user))
        return name_of(entry, "uid") if entry else user
