"""A directory's users and groups, read whole."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rowtide.errors import ConnectorError
from rowtide_agents.accounting.directory.names import Key, folded, key_of
from rowtide_agents.accounting.directory.server import Entry, Session

_USERS = "(uid=*)(|(objectClass=posixAccount)(objectClass=inetOrgPerson))"
_GROUPS = "(cn=*)(|(objectClass=posixGroup)(objectClass=groupOfNames))"
_OF_USERS = ("objectClass", "uid", "cn", "displayName", "mail", "gidNumber")
_OF_GROUPS = ("objectClass", "cn", "description", "gidNumber", "memberUid", "member", "owner")


class Layout(NamedTuple):
    users_base: str
    groups_base: str
    user_filter: str | None = None
    group_filter: str | None = None


def name_of(entry: Entry, attribute: str) -> str:
    """Of several, the one in its DN."""
    naming = next(iter(key_of(entry.dn)), ())
    return min(entry.values(attribute), key=lambda each: ((attribute, folded(each)) not in naming, each))


def _filter(kinds: str, more: str | None) -> str:
    more = (more or "").strip()
    return f"(&{kinds}{more if more.startswith('(') or not more else f'({more})'})"


class Directory:
    """Names are folded wherever they are keys."""

    def __init__(self, session: Session, layout: Layout) -> None:
        users = session.search(layout.users_base, _filter(_USERS, layout.user_filter), _OF_USERS)
        groups = session.search(layout.groups_base, _filter(_GROUPS, layout.group_filter), _OF_GROUPS)
        self.referrals = session.referrals
        self.users: dict[str, Entry] = {}
        self.groups: dict[str, list[Entry]] = {}
        """A project may be both a posixGroup and a groupOfNames."""
        self.strangers: set[str] = set()
        """The DNs in groups that were found to be of no user or group."""
        self._user_at: dict[Key, str] = {}
        self._group_at = {key_of(each.dn): each for each in groups}
        self._with_gid = defaultdict[str, list[str]](list)
        self._is_filtered = bool(layout.user_filter)
        for entry in users:
            name = name_of(_readable(entry, "uid"), "uid")
            if (first := self.users.setdefault(folded(name), entry)) is not entry:
                raise ConnectorError(f"Both {first.dn} and {entry.dn} have the uid {name}.")
            self._user_at[key_of(entry.dn)] = name
            for gid in entry.values("gidNumber"):
                self._with_gid[gid].append(name)
        for entry in groups:
            self.groups.setdefault(folded(name_of(_readable(entry, "cn"), "cn")), []).append(entry)

    def user_at(self, dn: str) -> str | None:
        return self._user_at.get(key_of(dn))

    def members(self, group: Entry) -> list[str]:
        """Those that it lists, those of the groups that it lists, and those whose primary group it is."""
        return list(self._within(group, {key_of(group.dn)}))

    def owners(self, group: Entry) -> list[str]:
        return [name for dn in group.values("owner") for name in self._at(dn, set())]

    def _within(self, group: Entry, seen: set[Key]) -> Iterator[str]:
        yield from (name for gid in group.values("gidNumber") for name in self._with_gid.get(gid, ()))
        yield from (
            name for name in group.values("memberUid") if not self._is_filtered or folded(name) in self.users
        )
        yield from (name for dn in group.values("member") for name in self._at(dn, seen))

    def _at(self, dn: str, seen: set[Key]) -> Iterator[str]:
        if name := self._user_at.get(key := key_of(dn)):
            yield name
        elif key not in self._group_at:
            self.strangers.update([dn] if key else [])
        elif key not in seen:
            seen.add(key)
            yield from self._within(self._group_at[key], seen)


def _readable(entry: Entry, attribute: str) -> Entry:
    if not entry.values(attribute):
        raise ConnectorError(f"The directory does not let this account read the {attribute} of {entry.dn}.")
    return entry
