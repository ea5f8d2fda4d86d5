"""The checker finds each kind of harm, and lets pass what the guarantees allow."""

import pytest

from tests.chaos.checker import Publish, Unordered, check
from tests.chaos.run import Plan
from tests.chaos.workload import TABLES, answers


def published(**last):
    """Three ranges to each table, of which the middle one is as given."""
    return [
        Publish(table, "p", range(start, start + 10), **last if start == 10 else {"acknowledged": True})
        for table in TABLES
        for start in (0, 10, 20)
    ]


def tuples(*ranges):
    return [("p", n) for numbers in ranges for n in numbers]


def found(publishes, events, slots=None):
    seen = answers(events, tuples(range(30)) if slots is None else slots)
    return {violation.kind for violation in check(publishes, {"first": seen})}


@pytest.mark.parametrize(
    ("numbers", "kinds"),
    [
        ([range(30)], set()),
        ([range(15), range(16, 30)], {"loss"}),
        ([range(29)], {"loss"}),
        ([range(20), range(10, 30)], {"repeat"}),
        ([range(10), range(20, 30), range(10, 20)], {"reordering"}),
        ([range(31)], {"phantom"}),
    ],
)
def test_acknowledged_tuples_are_there_once_and_in_order(numbers, kinds):
    assert found(published(acknowledged=True), tuples(*numbers)) == kinds
    assert found(published(acknowledged=True), tuples(range(30)), tuples(*numbers)) == kinds


@pytest.mark.parametrize(
    ("numbers", "atomic", "kinds"),
    [
        ([range(30)], True, set()),
        ([range(10), range(20, 30)], True, set()),
        ([range(10), range(20, 30), range(10, 20)], True, set()),
        ([range(10, 20), range(10), range(20, 30)], True, {"reordering"}),
        ([range(15), range(20, 30)], True, {"torn publish"}),
        ([range(15), range(20, 30)], False, set()),
        ([range(20), range(10, 30)], False, {"repeat"}),
    ],
)
def test_a_publish_in_doubt_is_whole_or_absent_and_never_twice(numbers, atomic, kinds):
    assert found(published(atomic=atomic), tuples(*numbers)) == kinds


def test_only_a_keys_tuples_are_ordered_in_a_keyed_table():
    by_key = sorted(tuples(range(30)), key=lambda row: row[1] % 8)
    assert found(published(acknowledged=True), tuples(range(30)), by_key) == set()


@pytest.mark.parametrize("query", ["events", "odd", "latest", "grouped", "newest", "joined"])
@pytest.mark.parametrize(
    "harm", [lambda rows: rows[1:], lambda rows: [*rows, rows[0]]], ids=["lost", "repeated"]
)
def test_every_view_and_sink_is_compared_with_the_tables(query, harm):
    right = answers(tuples(range(30)), tuples(range(30)))
    observers = {"first": right, "second": {query: Unordered(reversed(right[query]))}}
    assert not list(check(published(acknowledged=True), observers))
    observers["second"] = {query: Unordered(harm(right[query]))}
    *_, violation = check(published(acknowledged=True), observers)
    assert str(violation).startswith(f"wrong answer: {query}, as second has it")


def test_a_count_above_what_was_sent_need_not_be_waited_out():
    seen = answers(tuples(range(30)), tuples(range(30))) | {"grouped": [(0, 31, 0)]}
    assert [each.is_final for each in check(published(acknowledged=True), {"first": seen})] == [True, False]


def test_the_expected_answers_are_those_of_the_sql():
    expected = answers(tuples(range(10)), tuples(range(11)))
    assert expected["odd"] == tuples([1, 3, 5, 7, 9])
    assert expected["grouped"] == [(0, 2, 5), (1, 2, 7), (2, 2, 9), (3, 2, 11), (4, 2, 13)]
    assert expected["newest"] == [("p", 8, 52, 3)]
    assert expected["joined"] == tuples(range(3, 10))


def test_a_seed_decides_the_faults():
    def schedule(seed):
        return [
            (kind, seconds, random.random()) for kind, seconds, random in Plan("kafka", seed, 40).schedule()
        ]

    assert schedule(1) == schedule(1) != schedule(2)
