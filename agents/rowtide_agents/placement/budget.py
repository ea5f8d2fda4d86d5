"""Who gets the room.

A policy's budget covers its own copies, and those that later policies make of its tables.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rowtide.catalog.policies import Goal, Policy

Key = TypeVar("Key")


class Claim(NamedTuple):
    policy: Policy
    goal: Goal
    tables: Collection[str]
    size: int = 0

    @property
    def rank(self) -> tuple[tuple[int, str], int]:
        """One for a goal that its policy no longer has comes last."""
        return self.policy.rank, [*self.policy.goals, self.goal].index(self.goal)

    def is_charged_to(self, payer: Policy) -> bool:
        return payer.id == self.policy.id or (payer.rank < self.policy.rank and payer.covers(self.tables))


def room_for(claim: Claim, held: Collection[Claim], policies: Sequence[Policy]) -> int:
    """What is left by those that rank no lower. The others must make way."""
    ahead = [each for each in held if each.rank <= claim.rank]
    return min(
        payer.options.budget - sum(each.size for each in ahead if each.is_charged_to(payer))
        for payer in policies
        if claim.is_charged_to(payer)
    )


def crowded_out(held: Mapping[Key, Claim], policies: Sequence[Policy]) -> Iterator[Key]:
    """`held` has the oldest first, and of two that rank alike the older stays."""
    admitted: list[Claim] = []
    for key, claim in sorted(held.items(), key=lambda pair: pair[1].rank):
        if claim.size > room_for(claim, admitted, policies):
            yield key
        else:
            admitted.append(claim)
