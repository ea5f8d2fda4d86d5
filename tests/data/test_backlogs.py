"""What an agent does with the catalog locked does not grow with what is waiting. SQLite counts its steps."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from rowtide_agents.data.agents import judge, transfers, transmogrifier
from rowtide_agents.data.catalog.rows import Arrival, Content, File, Lock, Pending, Rule, Transfer
from rowtide_agents.data.keeping.hierarchy import collections_within

BACKLOG = 20_000


@pytest.fixture
def rule(rig, small_pages):
    for name in "ABC":
        rig.store(name)
    rig.fill("s:d", "A", 1, 1, 1, 1)
    return rig.add_rule("s:d", copies=1, rses="B")


def pile_up(rig, row, column="did"):
    """Like this one, but for that column, by which they come before every real row."""
    layout, numbers = row.layout, sa.select(sa.literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < BACKLOG))
    values = [
        sa.literal("a:").concat(numbers.c.n) if name == column else sa.literal(value, row.c[name].type)
        for name, value in zip(layout.columns, layout.values_of(row), strict=True)
    ]
    with rig.catalog.writing() as work:
        work.execute(layout.table.insert().from_select(layout.columns, sa.select(*values)))


@contextmanager
def briefly(rig):
    steps = []
    with rig.catalog.writing() as work:
        connection = work._connection.connection.driver_connection
        connection.set_progress_handler(lambda: steps.append(100), 100)
        yield work
    assert sum(steps) < BACKLOG


def test_claiming_transfers(rig, rule):
    pile_up(rig, Transfer("", "B", "QUEUED", 1, "", 1, rig.now, rig.now))
    with briefly(rig) as work:
        assert transfers.due(work) == rig.now
        assert transfers.take_back(work, every=False) == transfers.take_back(work, every=True) == []
        assert transfers.destinations(work) == ["B"]
        assert len(transfers.claim(work, {"B": transfers.Room(2, 2, 0)})) == 2


def test_matching_arrivals(rig, rule):
    pile_up(rig, Arrival(True, ""))
    with briefly(rig) as work:
        transmogrifier.act(work)


def test_evaluating_a_rule_with_files_that_cannot_be_placed(rig, rule):
    pile_up(rig, Pending(rule.id, "", True))
    with briefly(rig) as work:
        judge.act(work)
    assert rig.get_rule(rule.id).files_pending == 0


@pytest.mark.parametrize("stuck", [0, 1])
def test_repairing_a_rule_whose_other_locks_are_well(rig, rule, stuck):
    rig.settle()
    pile_up(rig, Lock("", rule.id, "B", "OK", "admin", 1))
    with briefly(rig) as work:
        work.one(Rule, rule.id).retry_at, work.one(Rule, rule.id).locks_stuck = rig.now, stuck
        judge.act(work)


def test_finding_the_collections_within_one(rig, rule):
    pile_up(rig, Content("s:d", "", True), "child")
    with briefly(rig) as work:
        assert work.execute(collections_within("s:d")).scalars().all() == ["s:d"]


def test_counting_lost_files(rig, rule):
    pile_up(rig, rig.show("s:d.0").file)
    with briefly(rig) as work:
        assert work.execute(sa.select(sa.func.count()).where(File.c.state == "LOST")).scalar_one() == 0
