"""The names of a job's nodes."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from rowtide_connectors.schedulers.values import Misspelt

MOST_HOSTS = 1000
_LONGEST_NAME = 255
_MOST_BRACKETS = 5

_PATTERN = re.compile(r"(?:[^,\[\]\s]++|\[[0-9,-]++\])++")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def distinct(names: Iterable[str]) -> list[str] | None:
    """The first of them, if there are very many."""
    return list(islice(dict.fromkeys(name[:_LONGEST_NAME] for name in names if name), MOST_HOSTS)) or None


@lru_cache(256)
def expanded(text: str) -> list[str] | None:
    """Slurm's `n[01-03,7],gpu1`."""
    patterns = text.split(",") if "[" not in text else _PATTERN.findall(text)
    if ",".join(patterns) != text or any(each.count("[") > _MOST_BRACKETS for each in patterns):
        raise Misspelt("a list of nodes")
    return distinct(islice((name for pattern in patterns for name in _names(pattern)), MOST_HOSTS))


def _names(pattern: str) -> Iterator[str]:
    before, bracket, rest = pattern.partition("[")
    if not bracket:
        yield pattern[:_LONGEST_NAME]
        return
    ranges, _, after = rest.partition("]")
    for each in ranges.split(","):
        if not (found := _RANGE.fullmatch(each)) or int(found[1]) > int(found[2] or found[1]):
            raise Misspelt("a list of nodes")
        for number in range(int(found[1]), int(found[2] or found[1]) + 1):
            yield from (f"{before[:_LONGEST_NAME]}{number:0{len(found[1])}}{end}" for end in _names(after))
