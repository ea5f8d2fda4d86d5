"""Where and when jobs ran that no allocation pays for, so that most changes need not look at every charge."""

import json
from collections.abc import Iterable

from rowtide_agents.accounting.jobs import Terms
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.applications import Turn


class Uncovered:
    """Once there are allocations, only a review of the charges leaves a job without one."""

    def __init__(self, turn: Turn, policy: Policy) -> None:
        self._policy = policy
        self._store = turn.store("uncovered", Terms)
        self._flags = turn.store("coverage", bool)

    def add(self, found: Iterable[Terms]) -> None:
        if self._policy.allocations:
            for terms in {each._replace(queue="", user_name="") for each in found}:
                self._store.put(json.dumps(terms, default=str), terms)

    def calls_for_review(self) -> bool:
        """Ask it when the allocations or the projects have changed."""
        policy, was_enforced = self._policy, self._flags.get("enforced")
        self._flags.put("enforced", bool(policy.allocations))
        if not policy.allocations:
            return False
        page = self._store.page()
        covered = [key for key, terms in page.items() if policy.thawed(policy.allocations_for(terms))]
        for key in covered:
            self._store.put(key, None)
        return bool(covered) or not was_enforced
