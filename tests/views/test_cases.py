"""Whatever is published, in whatever order and batches, a view comes to equal its SELECT run once."""

import os
import random
import tomllib
from datetime import timedelta
from decimal import Decimal

import pytest

import rowtide
from rowtide.views.compiling import Closing
from rowtide.views.explaining import explanation
from tests.views.conftest import CASES
from tests.views.driver import START, Cluster

SEEDS = range(int(os.environ.get("ROWTIDE_TEST_SEEDS", "1")))
GRACE = timedelta(seconds=6)
SITES = ["RAL", "PIC", "", "a\0b", None]
FLOATS = [0.0, 0.5, -1.25, 3.0, 1e6, None]
AS_IF_LARGE = {
    "rowtide.state.sorting._WORTH_RANKING": 1,
    "rowtide.views.groups._WORTH_CODING": 1,
    "rowtide.views.ordering._WORTH_A_MATRIX": 1,
    "rowtide.views.operators.shelf._BUNDLE_BYTES": 100,
    "rowtide.views.operators.pile._BLOCK_BYTES": 40,
    "rowtide.views.operators.pile._BLOCKS_AT_ONCE": 1,
    "rowtide.views.operators.pile._MOST_BLOCKS": 3,
}
"""With these, a few tuples are treated as a large batch is. Each case does that for part of its run."""


def load(name):
    return tomllib.loads((CASES / f"{name}.toml").read_text())


def variants():
    for name in ("expressions", "aggregates", "joins", "ranking", "windows"):
        for title, case in load(name).items():
            yield pytest.param(case, None, id=f"{name}.{title}")
            if case.get("grace"):
                yield pytest.param(case, Closing(GRACE), id=f"{name}.{title}.grace")
            if case.get("final"):
                yield pytest.param(case, Closing(GRACE, final_only=True), id=f"{name}.{title}.final")


def publish_one(tables, table, chance, number):
    """Time moves on by a second a tuple, and some are far behind it."""
    pick = chance.choice
    time = START + timedelta(seconds=number - pick([0, 0, 0, 2, 5, 30]))
    customer, small = pick([0, 1, 2, 3, None]), pick([0, 1, 2, 3, 4, None])
    row = {
        "orders": {
            "id": chance.randrange(16),
            "customer": customer,
            "site": pick(SITES),
            "amount": pick([*FLOATS, *FLOATS, float("nan"), float("inf")]),
            "price": pick([Decimal("60.00"), Decimal("-0.01"), Decimal("99.99"), None]),
            "qty": small,
            "level": pick(["low", "high", "extreme", None]),
            "tags": pick([[], ["a"], ["a", "b"], ["a", None], None]),
            "box": pick(
                [
                    {"width": 1, "label": "x"},
                    {"width": None, "label": "y"},
                    {"width": -1, "label": None},
                    None,
                ]
            ),
            "placed": time,
        },
        "customers": {
            "customer": chance.randrange(5),
            "name": pick("xyz"),
            "site": pick(SITES),
            "credit": small,
        },
        "clicks": {
            "n": number,
            "customer": customer,
            "site": pick(SITES),
            "cost": pick(FLOATS),
            "ts": pick([*[time] * 15, None]),
        },
        "payments": {"n": number, "customer": customer, "paid": small, "ts": time},
        "moves": {"level": chance.randrange(5), "sign": small},
        "rates": {
            "site": pick(SITES[:2]),
            "since": START + timedelta(seconds=20 * chance.randrange(5)),
            "rate": small,
        },
    }[table]
    tables.publish(table, row, delete=bool(tables.definitions[table].key) and chance.random() < 0.25)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("case", "closing"), [*variants()])
def test_a_view_equals_its_query(tables, case, closing, seed, monkeypatch):
    chance = random.Random(f"{seed} {case['sql']}")
    tasks = 3 - seed % 3
    with Cluster(tables, case["sql"], tasks=tasks, closing=closing) as view:
        assert list(view.plan.key) == case.get("key", list(view.plan.key))
        assert len(explanation(view.plan)) > 0
        view.settle()
        view.check()
        names = sorted({source.table.removeprefix("main.") for source in view.plan.sources})
        for number in range(1, 121):
            if number == 60:
                for name, value in AS_IF_LARGE.items():
                    monkeypatch.setattr(name, value)
            publish_one(tables, chance.choice(names), chance, number)
            if chance.random() < 0.15:
                view.step(chance.randrange(tasks), lambda waiting: chance.randint(0, waiting))
            if number % 40 == 0:
                view.restart(chance.randrange(tasks))
                view.settle()
                if not (closing and closing.final_only):
                    view.check()
        if closing:
            held = sum(len(view.stored(task).keys) for task in range(tasks))
            view.wait(3600)
            view.check()
            assert sum(len(view.stored(task).keys) for task in range(tasks)) < held
        assert {failure.stage for failure in view.suspense.values()} <= ({"late"} if closing else set())
        assert view.changes
        if closing and closing.final_only:
            assert len(view.changes) == len(view.rows)


@pytest.mark.parametrize("case", load("refusals")["refused"], ids=lambda case: case[1])
def test_what_cannot_be_kept_is_refused_by_name(tables, case):
    sql, words, *options = case
    with pytest.raises(rowtide.Error) as refusal:
        Cluster(tables, sql, closing=Closing(GRACE, final_only="final" in options) if options else None)
    assert words.lower() in str(refusal.value).lower()
