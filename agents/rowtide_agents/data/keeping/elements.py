"""Storage elements, as expressions and rules see them."""

from functools import cached_property

from rowtide_agents.data import expressions
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.paths import HASH

NAMING, GREEDY, LAST_COPIES = "lfn2pfn_algorithm", "greedyDeletion", "deleteLastCopies"
CHECK_DAYS, READ_DAYS = "checkDays", "readDays"
"""The attributes that mean something by themselves."""


def naming_of(rse: Rse) -> str:
    return rse.attributes.get(NAMING, HASH)


def built_in_attributes(rse: Rse) -> dict[str, str]:
    flags = {"read": rse.can_read, "write": rse.can_write, "delete": rse.can_delete}
    available = {f"availability_{name}": str(flag).lower() for name, flag in flags.items()}
    return {rse.rse: "true", "rse": rse.rse, "rse_type": rse.type, **available}


class Elements:
    """All of them, read once."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._matches: dict[str, dict[str, Rse]] = {}

    @cached_property
    def all(self) -> dict[str, Rse]:
        return {rse.rse: rse for rse in self._work.find(Rse, order=[Rse.c.rse])}

    def matching(self, expression: str) -> dict[str, Rse]:
        if expression not in self._matches:
            test = expressions.parse(expression)
            self._matches[expression] = {
                name: rse for name, rse in self.all.items() if test(rse.attributes | built_in_attributes(rse))
            }
        return self._matches[expression]
