"""When what some records depend on has changed, they are all looked at again, a page in each step."""

from collections.abc import Callable

from rowtide_agents.applications import Turn

_PAGE = 10_000


class Reviews:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._bases = turn.store("bases", str)
        self._starts = turn.store("reviews", str)

    def has_changed(self, name: str, *references: str, also: object = None) -> bool:
        """Since it was last asked under this name."""
        basis = " ".join([*(self._turn.references[each].digest for each in references), str(also)])
        if is_new := self._bases.get(name) != basis:
            self._bases.put(name, basis)
        return is_new

    def begin(self, name: str) -> None:
        self._starts.put(name, "")

    def is_under_way(self, name: str) -> bool:
        return self._starts.get(name) is not None

    def go_on(self, name: str, review: Callable[[str, int], list[str]]) -> None:
        """`review` takes the key to start from and how many to look at, and gives their keys."""
        if (start := self._starts.get(name)) is not None:
            is_done = len(keys := review(start, _PAGE)) < _PAGE
            self._starts.put(name, None if is_done else f"{keys[-1]}\0")
            if not is_done:
                self._turn.again()
