"""Ten faults that Rucio's users have reported, each named by its number in that project's tracker."""

from datetime import timedelta

import pytest

import rowtide
from rowtide_agents.data import DataManager
from rowtide_agents.data.agents import deletions, transfers, transmogrifier
from rowtide_agents.data.catalog.rows import Arrival, Rse, Subscription
from rowtide_agents.data.catalog.work import Work
from tests.connectors.receiver import Receiver, answer
from tests.data.hosted import catalog_of, until, working
from tests.data.invariants import check, snapshot
from tests.data.rig import START


def test_6513_the_only_copy_outlasts_a_stuck_rule_that_needs_it(rig):
    rig.store("A", greedyDeletion=True, deleteLastCopies=True)
    rig.store("B")
    rig.upload("s:f", "A")
    rig.break_writing("B")
    rule = rig.add_rule("s:f", copies=1, rses="B")
    rig.release_uploads("s:f", "A")
    rig.run_for(minutes=2)
    assert (rig.state(rule), rig.list_transfers(), rig.holders("s:f")) == ("STUCK", [], ["A"])
    rig.mend_writing("B")
    rig.run_for(minutes=2)
    assert (rig.state(rule), rig.holders("s:f")) == ("OK", ["B"])


def test_3284_a_purged_copy_that_is_still_copying_takes_no_cached_ones_with_it(rig):
    rig.store("A")
    rig.store("B", capacity=1000, min_free=100)
    cached = rig.fill("s:d", "A", *[10] * 5)
    rule = rig.add_rule("s:d", copies=1, rses="B")
    rig.settle()
    rig.remove_rule(rule.id, now=True)
    rig.upload("s:f", "A")
    rule = rig.add_rule("s:f", copies=1, rses="B")
    rig.claim()
    rig.remove_rule(rule.id, now=True, purge=True)
    rig.settle(but=["conveyor"])
    assert [each.state for each in rig.list_replicas("s:f", rse="B")] == ["COPYING"]
    rig.run_for(minutes=2)
    assert [each.did for each in rig.list_replicas(rse="B")] == cached
    assert all(rig.holders(did) == ["A", "B"] for did in cached)


def test_4342_a_deletion_that_was_cut_off_ends_though_space_is_no_longer_short(rig):
    rig.store("A")
    rig.store("B", capacity=100, min_free=60)
    for rse in "AB":
        rig.upload("s:f", rse, 50)
    rig.release_uploads("s:f", "B")
    with rig.catalog.writing() as work:
        [deletion] = deletions.choose(work, work.one(Rse, "B"))
        deletion.look()
        assert deletions.mark(work, [deletion])
    rig.update_rse("B", capacity=10_000)
    rig.settle()
    assert (rig.holders("s:f"), rig.list_replicas(rse="B")) == (["A"], [])
    rule = rig.add_rule("s:f", copies=1, rses="B")
    rig.settle()
    assert (rig.state(rule), rig.holders("s:f")) == ("OK", ["A", "B"])


def test_6148_a_purge_deletes_at_a_store_with_no_capacity(rig):
    rig.store("A")
    rig.store("B")
    rig.upload("s:f", "A")
    rule = rig.add_rule("s:f", copies=1, rses="B")
    rig.settle()
    assert rig.holders("s:f") == ["A", "B"]
    rig.remove_rule(rule.id, now=True, purge=True)
    rig.settle()
    assert rig.holders("s:f") == ["A"]


def test_8795_a_repair_that_runs_out_of_quota_keeps_its_counters_true(rig):
    rig.store("A")
    rig.store("B")
    rig.add_dataset("s:d")
    rig.set_quota("ana", "B", 10)
    rule = rig.user("ana").add_rule("s:d", copies=1, rses="B", grouping="NONE")
    small, large = rig.fill("s:d", "A", 50, 120)
    rig.settle()
    assert rig.get_rule(rule.id).files_unplaced == 2
    rig.set_quota("ana", "B", 150)
    rig.settle()
    found = check(snapshot(rig)).rules[rule.id]
    assert (found.state, found.locks_ok, found.files_unplaced) == ("STUCK", 1, 1)
    assert (rig.holders(small), rig.holders(large)) == (["A", "B"], ["A"])


@pytest.mark.parametrize("grouping", ["ALL", "DATASET", "NONE"])
def test_5787_a_store_that_leaves_the_expression_brings_no_extra_locks(rig, grouping):
    for name in "ABC":
        rig.store(name, tier=1)
    dids = rig.fill("s:d", "A", 5, 5)
    rule = rig.add_rule("s:d", copies=2, rses="tier=1", grouping=grouping)
    rig.settle()
    rig.update_rse("A", attributes={"tier": 2})
    rig.detach("s:d", dids)
    rig.attach("s:d", dids)
    rig.update_rule(rule.id, suspended=True)
    rig.update_rule(rule.id, retry=True)
    rig.settle()
    assert [each.did for each in rig.list_locks(rule.id)] == sorted(dids * 2)
    assert check(snapshot(rig)).rules[rule.id].state == "OK"


def test_8785_a_rule_that_keeps_failing_is_suspended_after_14_days(rig):
    rig.store("A")
    rig.store("B")
    rig.upload("s:f", "A")
    rig.break_writing("B")
    rule, states = rig.add_rule("s:f", copies=1, rses="B"), []
    while rig.now < START + timedelta(days=15) and "SUSPENDED" not in states:
        rig.settle()
        states.append(rig.state(rule))
        rig.advance(hours=4)
    assert states[-1] == "SUSPENDED"
    assert rig.now > START + timedelta(days=14)
    assert states.count("REPLICATING") > 10


def test_6464_each_accounts_usage_is_that_of_its_own_locks(rig):
    rig.store("A")
    dids = rig.fill("s:d", "A", 10, 20, 40)
    for account in ("ana", "ben"):
        rig.set_quota(account, "A", 1000)
        rig.user(account).add_rule("s:d", copies=1, rses="A")
    rig.user("ana").add_rule(dids[0], copies=1, rses="A")
    rig.detach("s:d", dids[:2])
    rig.settle()
    assert [(each.account, each.files, each.bytes) for each in rig.list_usage()] == [
        ("admin", 0, 70),
        ("ana", 2, 50),
        ("ben", 1, 40),
    ]


def test_5835_new_data_waits_while_subscriptions_cannot_be_loaded(rig, monkeypatch):
    def failing(work, kind, *where, **more):
        if kind is Subscription:
            raise MemoryError
        return find(work, kind, *where, **more)

    rig.store("A")
    rig.add_subscription("all", filter={}, rules=[{"copies": 1, "rses": "A"}])
    rig.add_dataset("s:d")
    find = Work.find
    with monkeypatch.context() as patch:
        patch.setattr(Work, "find", failing)
        with pytest.raises(MemoryError):
            rig.act(transmogrifier)
    assert [each.did for each in rig.rows(Arrival)] == ["s:d"]
    rig.act(transmogrifier)
    assert [each.did for each in rig.list_rules()] == ["s:d"]


def test_6684_a_dead_sinks_events_are_kept_and_starve_no_other(tmp_path, monkeypatch):
    def heard(receiver):
        return [each["row"]["did"] for each in receiver.taken]

    url = str(tmp_path / "log")
    with rowtide.connect(url) as db, Receiver(monkeypatch) as dead, Receiver(monkeypatch) as live:
        (data := DataManager(db)).add_scope("s")
        mended, dead.answer = dead.answer, lambda changes: answer(503, retry_after="1")
        for name, receiver, type in (("dead", dead, "detach"), ("live", live, "close")):
            monkeypatch.setenv(name.upper(), receiver.url)
            options = Receiver.options.replace("HOOK_URL", name.upper())
            db.execute(f"CREATE SINK {name} WITH ({options}) AS FROM data.events WHERE type = '{type}'")
        with catalog_of(db).writing() as work:
            for number in range(2000):
                work.tell("detach", did=f"s:{number}")
        data.add_dataset("s:d")
        with working(url):
            until(lambda: dead.requests)
            data.close_collection("s:d")
            assert until(lambda: heard(live)) == ["s:d"]
            assert not dead.taken
            dead.answer = mended
            until(lambda: len(dead.taken) >= 2000)
        assert heard(dead) == [f"s:{number}" for number in range(2000)]


def test_6684_a_dead_stores_transfers_are_kept_and_starve_no_other(rig):
    for name in ("A", "DEAD", "LIVE"):
        rig.store(name)
    rig.register("s:many", "A", 2000)
    rig.break_writing("DEAD")
    rig.add_rule("s:many", copies=1, rses="DEAD", priority=5)
    rig.settle(but=["conveyor"])
    rig.upload("s:f", "A")
    rule = rig.add_rule("s:f", copies=1, rses="LIVE", priority=1)
    with rig.catalog.writing() as work:
        jobs = transfers.claim(work, dict.fromkeys(transfers.destinations(work), transfers.Room(8, 8, 0)))
    for job in jobs:
        job.run()
    rig.record(jobs)
    assert (rig.state(rule), len(rig.list_transfers())) == ("OK", 2000)
