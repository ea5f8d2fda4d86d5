"""Where rules put copies, what they refuse, how they change, and what they say of themselves."""

from collections import Counter
from datetime import timedelta

import pytest

from rowtide.errors import AlreadyExists, InputError, LimitExceeded, NotFound
from rowtide_agents.data.agents import judge
from tests.data.invariants import check, refused, snapshot
from tests.data.rig import START, on_both_catalogs


@pytest.fixture
def grid(rig):
    """`s:d` has 100 bytes at HOME, and A, B and C are empty."""
    rig.store("HOME")
    for name, share in {"A": 9, "B": 1, "C": 0}.items():
        rig.store(name, tier=1, share=share)
    rig.fill("s:d", "HOME", 40, 60)
    return rig


@pytest.mark.parametrize(
    ("grouping", "is_together"), [("ALL", (1, 1)), ("DATASET", (0, 1)), ("NONE", (0, 0))]
)
def test_grouping_says_what_stays_together_also_for_files_that_come_later(grid, grouping, is_together):
    grid.add_container("s:box")
    rule = grid.add_rule("s:box", copies=2, rses="tier=1", grouping=grouping)
    for sizes in ([1], [1, 1]):
        for number in range(8):
            grid.fill(f"s:set{number}", "HOME", *sizes)
            grid.attach("s:box", [f"s:set{number}"], ignore_duplicates=True)
        grid.settle()
    homes = [{tuple(grid.holders(f"s:set{number}.{file}")) for file in range(2)} for number in range(8)]
    assert (len(set.union(*homes)) == 1, all(len(each) == 1 for each in homes)) == is_together
    assert grid.get_rule(rule.id).locks_ok == 32


def test_stores_are_drawn_by_weight_and_one_of_no_weight_comes_last(grid):
    grid.register("s:many", "HOME", 500)
    rule = grid.add_rule("s:many", copies=1, rses="tier=1", grouping="NONE", weight="share")
    drawn = Counter(each.rse for each in grid.list_locks(rule.id))
    assert (drawn.keys(), 425 < drawn["A"] < 475) == ({"A", "B"}, True)
    assert grid.places(grid.add_rule("s:d", copies=3, rses="*", weight="share")) == ["A", "B", "C"]


def test_the_store_with_most_of_the_data_beats_weight(grid):
    grid.upload("s:d.0", "B", 40)
    grid.upload("s:d.1", "C", 60)
    assert grid.places(grid.add_rule("s:d", copies=1, rses="tier=1", weight="share")) == ["C"]


def test_a_rule_that_cannot_be_met_says_why_and_leaves_nothing_behind(grid):
    grid.update_rse("A", capacity=99, attributes={"cost": "high"})
    grid.update_rse("B", can_write=False)
    for words, terms in {
        "it matches no storage element": {"rses": "tier=9"},
        "cannot hold 2 copies: it matches only C": {"rses": "C", "copies": 2},
        r"A has room for 99 B, and needs 100 B": {"rses": "A"},
        r"A has room for 59 B, and needs 60 B": {"rses": "A|C", "copies": 2, "grouping": "NONE"},
        "B is closed to writing": {"rses": "B"},
        "HOME has no attribute share": {"rses": "HOME", "weight": "share"},
        "weight cost of A is 'high'": {"rses": "A", "weight": "cost"},
        "ana has no quota at C": {"rses": "C", "account": "ana"},
    }.items():
        with refused(grid, LimitExceeded, words):
            grid.add_rule("s:d", **{"copies": 1} | terms)
    with refused(grid, NotFound, "matches the sources"):
        grid.add_rule("s:d", copies=1, rses="C", sources="X")
    rule = grid.add_rule("s:d", copies=1, rses="C")
    with refused(grid, AlreadyExists, rule.id):
        grid.add_rule("s:d", copies=1, rses="C", grouping="NONE")


def test_a_quota_must_be_more_than_is_needed_and_a_total_or_a_capacity_as_much(grid):
    ana = grid.user("ana")
    grid.set_quota("ana", "tier=1", 100)
    with refused(grid, LimitExceeded, "100 B of quota left at A, and needs over 100 B"):
        ana.add_rule("s:d", copies=1, rses="A")
    grid.set_quota("ana", "tier=1", 101)
    grid.set_quota("ana", "tier=1", 199, total=True)
    with refused(grid, LimitExceeded, "99 B left of its total at tier=1"):
        ana.add_rule("s:d", copies=2, rses="A|B")
    grid.set_quota("ana", "tier=1", 200, total=True)
    grid.update_rse("A", capacity=100)
    assert grid.places(ana.add_rule("s:d", copies=2, rses="A|B")) == ["A", "B"]


def test_a_store_that_is_full_of_cached_copies_says_how_to_clear_them(grid):
    grid.update_rse("A", capacity=100)
    rule = grid.add_rule("s:d", copies=1, rses="A")
    grid.settle()
    with refused(grid, LimitExceeded, r"needs 50 B\.$"):
        grid.upload("s:f", "A", 50)
    grid.remove_rule(rule.id, now=True)
    grid.settle()
    with refused(grid, LimitExceeded, "a larger min_free would clear its cache"):
        grid.upload("s:f", "A", 50)
    grid.update_rse("A", min_free=50)
    grid.settle()
    assert grid.upload("s:f", "A", 50).is_new


def test_a_rule_takes_over_an_upload_and_is_not_charged_for_it_twice(grid):
    grid.set_quota("admin", "HOME", 101)
    grid.add_rule("s:d", copies=1, rses="HOME")
    assert [each.bytes for each in grid.list_usage("admin")] == [100]
    with refused(grid, LimitExceeded, "1 B of quota left"):
        grid.add_rule("s:d", copies=1, rses="HOME|HOME")


@on_both_catalogs
@pytest.mark.parametrize("grouping", ["ALL", "DATASET", "NONE"])
def test_a_large_rule_is_refused_at_once_or_finished_by_the_judge(grid, small_pages, grouping):
    grid.fill("s:e", "HOME", *[10] * 6)
    grid.add_container("s:box")
    grid.attach("s:box", ["s:d", "s:e"])
    grid.set_quota("admin", "A", 150)
    with refused(grid, LimitExceeded, "quota"):
        grid.add_rule("s:box", copies=1, rses="A", grouping=grouping)
    grid.set_quota("admin", "A", 161)
    rule = grid.add_rule("s:box", copies=1, rses="A", grouping=grouping)
    assert (rule.state, rule.locks_replicating, rule.files_pending) == ("REPLICATING", 3, 5)
    grid.settle()
    assert check(snapshot(grid)).rules[rule.id].locks_ok == 8


def test_rules_share_a_transfer_and_it_outlasts_the_one_that_began_it(grid):
    first, second = (grid.add_rule("s:d.0", copies=1, rses=rses) for rses in ("A", "share=9"))
    grid.remove_rule(first.id, now=True, purge=True)
    grid.act(judge)
    assert len(grid.list_transfers()) == 1
    grid.settle()
    assert (grid.state(second), grid.holders("s:d.0")) == ("OK", ["A", "HOME"])


def test_a_file_that_is_placed_alone_goes_elsewhere_when_its_store_is_broken(grid):
    grid.break_writing("A")
    rule = grid.add_rule("s:d", copies=1, rses="A|C", grouping="NONE", weight="share")
    grid.run_for(minutes=4)
    assert (grid.state(rule), grid.places(rule)) == ("OK", ["C"])


def test_a_rule_with_sources_waits_until_one_of_them_has_the_file(grid):
    rule = grid.add_rule("s:d.0", copies=1, rses="B", sources="A")
    assert (rule.state, rule.error) == ("STUCK", "No copy can be read at A.")
    grid.add_rule("s:d.0", copies=1, rses="A")
    grid.settle()
    assert grid.state(rule) == "OK"


def test_a_moved_rule_keeps_its_copies_until_the_new_one_is_ok(grid):
    old = grid.add_rule("s:d", copies=1, rses="A", purge=True)
    grid.settle()
    grid.break_writing("B")
    new = grid.move_rule(old.id, "B")
    grid.run_for(minutes=2)
    assert grid.holders("s:d.0") == ["A", "HOME"]
    with refused(grid, InputError, "is being moved"):
        grid.remove_rule(old.id)
    grid.mend_writing("B")
    grid.run_for(minutes=2)
    assert ([each.id for each in grid.list_rules()], grid.holders("s:d.0")) == ([new.id], ["B", "HOME"])


def test_a_move_that_is_given_up_leaves_the_rule_its_lifetime(grid):
    old = grid.add_rule("s:d", copies=1, rses="A", lifetime="2d")
    grid.remove_rule(grid.move_rule(old.id, "B").id, now=True)
    grid.settle()
    [rule] = grid.list_rules()
    assert (rule.id, rule.child_id, rule.expires_at) == (old.id, None, START + timedelta(days=2))


def test_fewer_copies_stay_together_and_within_the_expression(grid):
    rule = grid.add_rule("s:d", copies=3, rses="tier=1")
    with refused(grid, InputError, "must be OK"):
        grid.update_rule(rule.id, copies=1)
    grid.settle()
    for name in "AB":
        grid.update_rse(name, attributes={"tier": 2})
    grid.update_rule(rule.id, copies=1)
    grid.settle()
    assert grid.places(rule) == ["C"]


def test_a_rule_ends_with_its_lifetime_unless_it_is_locked_as_one_on_tape_is(grid):
    grid.store("T", type="TAPE")
    taped = grid.add_rule("s:d", copies=1, rses="T")
    with refused(grid, InputError, "is locked"):
        grid.remove_rule(taped.id)
    grid.update_rule(taped.id, lifetime=0)
    grid.add_rule("s:d", copies=1, rses="A", lifetime="1h")
    grid.remove_rule(grid.add_rule("s:d", copies=1, rses="B").id)
    grid.run_for(minutes=59, every=timedelta(minutes=59))
    assert len(grid.list_rules()) == 3
    grid.run_for(minutes=1)
    assert [each.id for each in grid.list_rules()] == [taped.id]


def test_a_rule_explains_what_it_lacks_why_and_what_comes_next(grid):
    def words():
        return " ".join(grid.explain_rule(rule.id).sentences)

    grid.break_writing("A")
    grid.set_quota("admin", "A", 110)
    rule = grid.add_rule("s:d", copies=1, rses="A")
    grid.settle()
    assert "2 files are on the way to A. A try has failed: A cannot write" in words()
    grid.upload("s:late", "HOME", 20, dataset="s:d")
    assert "1 file is waiting for the Judge." in words()
    grid.run_for(seconds=100, every=timedelta(seconds=10), but=["judge"])
    grid.pause()
    assert "The rule is STUCK: 0 of the 2 copies" in words()
    assert "2 files are stuck on the way to A, such as s:d.0. A cannot write" in words()
    assert (
        "If it is still stuck at 2027-03-15 09:01:20 UTC, it is suspended. The agents are paused" in words()
    )
    grid.resume()
    grid.settle()
    assert (
        "1 file is not placed, such as s:late. s:d is kept together, and admin has 10 B of quota" in words()
    )
    grid.update_rule(rule.id, suspended=True)
    assert words().endswith(f"places nothing more until: rowtide data rule update {rule.id} --retry")
    grid.mend_writing("A")
    grid.remove_quota("admin", "A")
    grid.update_rule(rule.id, retry=True)
    grid.settle()
    assert words() == "The rule is OK: 3 of the 3 copies that it has placed are there."
