"""Brings Rowtide's tables into line with a directory, and keeps what a directory cannot say."""

import asyncio
from collections.abc import Collection, Iterable, Mapping

from rowtide.errors import InputError
from rowtide.output.forms import Row
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.directory.entries import Directory, Layout, name_of
from rowtide_agents.accounting.directory.names import folded
from rowtide_agents.accounting.directory.roll import Change, Outcome, Roll
from rowtide_agents.accounting.directory.server import Entry, Server
from rowtide_agents.accounting.tables import ANY, NAME
from rowtide_connectors.schedulers.jobs import MOST_NAME_LENGTH

_REMOVE = f"""DELETE FROM {NAME}.members
WHERE (project, user_name) IN (SELECT (unnest($projects::TEXT[]), unnest($users::TEXT[])))"""


async def import_people(
    centre: Centre, server: Server, layout: Layout, *, prune: bool, dry_run: bool
) -> Outcome:
    def read() -> Directory:
        with server.connect() as session:
            return Directory(session, layout)

    directory = await asyncio.to_thread(read)
    if prune and not (directory.users and directory.groups):
        lacking = "groups" if directory.users else "users"
        raise InputError(
            f"The directory shows no {lacking}, so nothing is pruned. Check the bases and the bind."
        )
    if prune and directory.referrals:
        raise InputError(
            f"Part of the directory is at {directory.referrals[0]}. To prune, give narrower bases."
        )
    plan = _Plan(directory, await Roll.read(centre), prune)
    if not dry_run:
        for table, rows in plan.rows.items():
            if rows:
                await centre.db.publish(f"{NAME}.{table}", rows)
        if plan.removed:
            projects, users = map(list, zip(*plan.removed, strict=True))
            await centre.db.execute(_REMOVE, {"projects": projects, "users": users})
    return plan.outcome


class _Spelling:
    """A name keeps the letter case that Rowtide has for it, or else the first that the directory gives."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._by_fold = {folded(name): name for name in sorted(known)}
        self.unfit: set[str] = set()

    def __call__(self, name: str) -> str | None:
        if not 0 < len(name) <= MOST_NAME_LENGTH:
            self.unfit.add(name)
            return None
        return name if name in self._known else self._by_fold.setdefault(folded(name), name)

    def all(self, names: Iterable[str]) -> set[str]:
        return set(filter(None, map(self, names)))


class _Plan:
    def __init__(self, directory: Directory, roll: Roll, prune: bool) -> None:
        self.outcome = Outcome()
        self.rows: dict[str, list[Row]] = {"users": [], "projects": [], "members": []}
        self.removed: list[tuple[str, str]] = []
        self._directory = directory
        self._roll = roll
        self._prune = prune
        self._user, self._project = _Spelling(roll.user_names), _Spelling(roll.project_names)
        self._present: set[str] = set()
        for entry in directory.users.values():
            if name := self._user(name_of(entry, "uid")):
                self._take_user(name, entry)
        for entries in directory.groups.values():
            if name := self._project(name_of(entries[0], "cn")):
                self._take_project(name, entries)
        if prune:
            self._deactivate()
        self._warn()

    def _take_user(self, name: str, entry: Entry) -> None:
        self._present.add(name)
        offered = {
            "full_name": entry.values("displayName") or entry.values("cn"),
            "email": entry.values("mail"),
        }
        # An exported user who had no full name was given the uid, since an entry must have a cn.
        offered["full_name"] = [each for each in offered["full_name"] if each != name]
        before = self._roll.users.get(name)
        if (row := _updated(before or {"name": name}, offered)) != before:
            self.rows["users"].append(row)
            self.outcome.changes.append(Change("update" if before else "add", "user", None, name))

    def _take_project(self, name: str, entries: list[Entry]) -> None:
        before = self._roll.projects.get(name)
        titles = [title for each in entries for title in each.values("description")]
        if (row := _updated(before or {"name": name}, {"title": titles})) != before:
            self.rows["projects"].append(row)
            self.outcome.changes.append(Change("update" if before else "add", "project", name, None))
        owners = self._user.all(user for each in entries for user in self._directory.owners(each))
        members = owners | self._user.all(user for each in entries for user in self._directory.members(each))
        self._present |= members
        for user in sorted(members):
            # A group with no owner says nothing of who leads it.
            role = "pi" if user in owners else "member" if self._prune and owners else None
            self._take_member(name, user, role)
        for user in sorted(self._roll.members.get(name, {}).keys() - members) if self._prune else ():
            self.removed.append((name, user))
            self.outcome.changes.append(Change("remove", "member", name, user))

    def _take_member(self, project: str, user: str, role: str | None) -> None:
        if not (rows := self._roll.members.get(project, {}).get(user)):
            row = {"project": project, "user_name": user, "machine": ANY, "role": role or "member"}
            self.rows["members"].append(row)
            self.outcome.changes.append(Change("add", "pi" if role == "pi" else "member", project, user))
        elif role and (role == "pi") != any(each["role"] == "pi" for each in rows):
            self.rows["members"] += (each | {"role": role} for each in rows)
            self.outcome.changes.append(Change("add" if role == "pi" else "remove", "pi", project, user))

    def _deactivate(self) -> None:
        for name in sorted(self._roll.users.keys() - self._present):
            if self._roll.is_active(name):
                self.rows["users"].append(self._roll.users[name] | {"active": False})
                self.outcome.changes.append(Change("deactivate", "user", None, name))

    def _warn(self) -> None:
        outcome, directory = self.outcome, self._directory
        unfit = [*self._user.unfit, *self._project.unfit]
        outcome.warn_of(f"Left out, since a name has 1 to {MOST_NAME_LENGTH} characters", unfit)
        outcome.warn_of(
            "In a group, but not among the users or groups that were read", list(directory.strangers)
        )
        outcome.warn_of("Referrals were not followed", directory.referrals)
        if not (directory.users or directory.groups):
            outcome.warnings.append("The directory shows no users or groups. Check the bases and the bind.")
        if self._prune:
            alone = [name for name in self._roll.members if folded(name) not in directory.groups]
            outcome.warn_of("Projects with no group keep their members", alone)
        if self.rows["members"] and not self._roll.members:
            outcome.warnings.append(
                "These are the first members. With them, only members may charge a project."
            )


def _updated(row: Row, offered: Mapping[str, list[str]]) -> Row:
    """A value stays if the directory has it too, or has none."""
    return row | {
        column: values[0] for column, values in offered.items() if values and row.get(column) not in values
    }
