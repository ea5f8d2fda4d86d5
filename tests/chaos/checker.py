"""Judges what was seen against what was published. It knows nothing of Rowtide."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tests.chaos.workload import SLOTS, STREAMS, TABLES, answers

_EXAMPLES = 3


@dataclass
class Publish:
    table: str
    publisher: str
    numbers: range
    atomic: bool = True
    connection: int = 0
    """A table with no key keeps the order of one connection's tuples."""
    acknowledged: bool = False


class Unordered(list):
    """Rows from somewhere that promises no order."""


class Violation(NamedTuple):
    kind: str
    detail: str

    @property
    def is_final(self):
        """The others may only mean that the rest is on its way."""
        return self.kind in ("repeat", "reordering", "phantom")

    def __str__(self):
        return f"{self.kind}: {self.detail}"


def check(publishes, observers):
    """`observers` gives each one's rows for each query, in a list or else `Unordered`.

    The first has both tables in order, and what it has of them decides every other answer.
    """
    reference = next(iter(observers.values()))
    expected = answers(*(reference[table] for table in TABLES))
    most = max(
        sum(len(each.numbers) for each in publishes if each.table == "events"), len(expected["events"])
    )
    for observer, seen in observers.items():
        for query, rows in seen.items():
            where = f"{query}, as {observer} has it"
            if query in STREAMS:
                yield from _found("repeat", where, [row for row, times in Counter(rows).items() if times > 1])
            if query in TABLES:
                yield from _check_table(where, [each for each in publishes if each.table == query], rows)
            if query == "grouped" and (counted := sum(tuples for _, tuples, _ in rows)) > most:
                yield Violation("repeat", f"{where}: it counts {counted} tuples, of at most {most}")
            yield from _compare(where, expected[query], rows)


def _check_table(where, publishes, rows):
    seen, sent = set(rows), {}
    lost, torn = [], []
    for publish in publishes:
        tuples = dict.fromkeys([(publish.publisher, n) for n in publish.numbers], publish)
        sent |= tuples
        missing = [each for each in tuples if each not in seen]
        if publish.acknowledged:
            lost += missing
        elif publish.atomic and len(missing) < len(tuples):
            torn += missing
    yield from _found("phantom", where, seen - sent.keys())
    yield from _found("loss", where, lost)
    yield from _found("torn publish", where, torn)
    if not isinstance(rows, Unordered):
        yield from _found("reordering", where, _overtaken(rows, sent))


def _overtaken(rows, sent):
    """A publish whose caller gave up on it may land after later ones, but never before earlier ones."""
    highest, overtaken = {}, []
    for row in dict.fromkeys(rows):
        if publish := sent.get(row):
            publisher, n = row
            lane = publisher, n % SLOTS if publish.table == "slots" else publish.connection
            if publish.acknowledged and n < highest.get(lane, n):
                overtaken.append(row)
            highest[lane] = max(n, highest.get(lane, n))
    return overtaken


def _compare(where, expected, rows):
    wanted, held = Counter(expected), Counter(rows)
    if differences := [
        f"{verb} {_some(different)}"
        for verb, different in (("lacks", wanted - held), ("should not have", held - wanted))
        if different
    ]:
        yield Violation("wrong answer", f"{where}, {' and '.join(differences)}")


def _found(kind, where, rows):
    if rows:
        yield Violation(kind, f"{where}: {_some(rows)}")


def _some(rows):
    more = f" and {len(rows) - _EXAMPLES} more" if len(rows) > _EXAMPLES else ""
    return ", ".join(map(str, sorted(rows, key=str)[:_EXAMPLES])) + more
