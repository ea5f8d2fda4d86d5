"""Projects and their people: who may charge what, and who may see it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from rowtide_agents.accounting.jobs import Terms
from rowtide_agents.accounting.tables import ANY

Rows = Iterable[Mapping[str, Any]]

# A row of usage or balances holds both lists, and may be 1 MB.
_MOST_PARENTS = 100
_MOST_VIEWERS_BYTES = 800_000


class People:
    def __init__(self, users: Rows, projects: Rows, members: Rows) -> None:
        self._users = {row["name"]: row for row in users}
        self._projects = {row["name"]: row for row in projects}
        self._auditors = {name for name, row in self._users.items() if row["role"] == "auditor"}
        self._machines = defaultdict[str, dict[str, set[str]]](dict)
        """By project and member, where they may run."""
        self._investigators = defaultdict[str, set[str]](set)
        for row in members:
            self._machines[row["project"]].setdefault(row["user_name"], set()).add(row["machine"])
            if row["role"] == "pi":
                self._investigators[row["project"]].add(row["user_name"])

    def line_of(self, project: str) -> list[str]:
        """The project, its parent, and so on up."""
        line = [project]
        while (parent := self._projects.get(line[-1], {}).get("parent")) and parent not in line:
            line.append(parent)
        return line[: _MOST_PARENTS + 1]

    def _staffed(self, line: list[str]) -> str:
        """A subproject with no members of its own has its parent's."""
        return next((each for each in line if each in self._machines), line[0])

    def refusal(self, terms: Terms) -> str | None:
        """Why this user may not charge this project on this machine."""
        user, project = terms.user_name, terms.project
        if not self._machines or self._users.get(user, {}).get("role") == "staff":
            return None
        if not (user and project):
            return f"it names no {'project' if user else 'user'}"
        nearest = self._staffed(line := self.line_of(project))
        through = (each for each in line if each == nearest or user in self._investigators.get(each, ()))
        machines = set[str]().union(*(self._machines[each].get(user, ()) for each in through))
        if not machines:
            return f"{user} is not a member of {project}"
        return (
            None if {ANY, terms.machine} & machines else f"{user} may not charge {project} on {terms.machine}"
        )

    def closure(self, terms: Terms) -> str | None:
        """Why no new work is admitted, though what has run is charged."""
        if not self._users.get(terms.user_name, {}).get("active", True):
            return f"the user {terms.user_name} is not active"
        closed = (each for each in self.line_of(terms.project) if not self._is_active(each))
        return next((f"the project {each} is not active" for each in closed), None)

    def _is_active(self, project: str) -> bool:
        return bool(self._projects.get(project, {}).get("active", True))

    def viewers_of_usage(self, project: str, user: str) -> list[str]:
        own = [user] if any(user in self._machines.get(each, ()) for each in self.line_of(project)) else []
        return self._viewers(project, own)

    def viewers_of_balance(self, project: str) -> list[str]:
        return self._viewers(project, self._machines.get(self._staffed(self.line_of(project)), ()))

    def _viewers(self, project: str, others: Iterable[str]) -> list[str]:
        """Accounts' names match in any letter case. Where room is short, PIs and auditors come first."""
        leaders = (name for each in self.line_of(project) for name in self._investigators.get(each, ()))
        active = (
            name
            for name in (*leaders, *sorted(self._auditors), *others)
            if self._users.get(name, {}).get("active", True)
        )
        names = dict.fromkeys(name.lower() for name in active)
        sizes = accumulate(len(name.encode()) + 3 for name in names)
        return sorted(name for name, size in zip(names, sizes, strict=True) if size <= _MOST_VIEWERS_BYTES)
