"""Rowtide's own users, projects and memberships, and what is reported of a change to either side."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from rowtide.output.forms import Row
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.tables import NAME


class Change(NamedTuple):
    action: Literal["add", "update", "remove", "deactivate"]
    kind: Literal["user", "project", "member", "pi"]
    project: str | None
    user_name: str | None


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn_of(self, what: str, names: list[str]) -> None:
        if names:
            more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            self.warnings.append(f"{what}: {'; '.join(name[:100] for name in sorted(names)[:3])}{more}.")


class Roll(NamedTuple):
    users: dict[str, Row]
    projects: dict[str, Row]
    members: dict[str, dict[str, list[Row]]]
    """By project and user, a row for each machine."""

    @classmethod
    async def read(cls, centre: Centre) -> Self:
        users, projects, rows = [await centre.db.latest(f"FROM {NAME}.{table}") for table in cls._fields]
        members = defaultdict[str, dict[str, list[Row]]](dict)
        for row in rows:
            members[row["project"]].setdefault(row["user_name"], []).append(row)
        return cls({row["name"]: row for row in users}, {row["name"]: row for row in projects}, dict(members))

    @property
    def user_names(self) -> set[str]:
        return {*self.users, *(name for each in self.members.values() for name in each)}

    @property
    def project_names(self) -> set[str]:
        return {*self.projects, *self.members}

    def is_active(self, user: str) -> bool:
        return bool(self.users.get(user, {}).get("active", True))
