"""Which data a subscription gives rules to, and when."""

import pytest

from rowtide.errors import InputError, LimitExceeded
from tests.data.invariants import check, refused, snapshot

ONE_AT_B = [{"copies": 1, "rses": "B"}]


@pytest.fixture(autouse=True)
def stores(rig):
    for name in "ABC":
        rig.store(name)


def ruled(rig, name="x"):
    rig.settle()
    return [each.did for each in rig.list_rules(subscription=name)]


def test_every_key_of_a_filter_must_match(rig):
    cases = [
        ({}, "s:a.RAW s:b.AOD s2:c s:loose"),
        ({"scope": "s$", "did_type": "dataset"}, "s:a.RAW s:b.AOD"),
        ({"scope": ["x", "s2"]}, "s2:c"),
        ({"pattern": r".*\.RAW$"}, "s:a.RAW"),
        ({"pattern": "RAW"}, ""),
        ({"excluded_pattern": r".*\.RAW$"}, "s:b.AOD s2:c s:loose"),
        ({"did_type": "FILE"}, "s:a.RAW.0 s:b.AOD.0 s:loose"),
        ({"account": "ana"}, "s2:c"),
        ({"project": "alpha"}, "s:a.RAW s:b.AOD"),
        ({"project": "alpha", "run": 1}, "s:a.RAW"),
        ({"run": 10.0, "good": True}, "s:b.AOD"),
        ({"unknown": ".*"}, ""),
        ({"did_type": "DATASET", "min_avg_file_size": 10, "max_avg_file_size": 10}, "s:a.RAW s2:c"),
        ({"max_avg_file_size": 0}, "s2:c"),
    ]
    for number, (filter, _) in enumerate(cases):
        rig.add_subscription(str(number), filter=filter, rules=[{"copies": 1, "rses": f"A|X{number}"}])
    rig.add_scope("s2", owner="ana")
    rig.user("ana").add_dataset("s2:c")
    for did, size, metadata in [
        ("s:a.RAW", 10, {"project": "alpha", "run": 1}),
        ("s:b.AOD", 11, {"project": "alphabet", "run": 10, "good": True}),
    ]:
        rig.add_dataset(did, metadata=metadata)
        rig.fill(did, "A", size)
    rig.upload("s:loose", "A")
    for number, (filter, expected) in enumerate(cases):
        assert ruled(rig, str(number)) == sorted(expected.split()), filter


def test_a_subscription_that_could_never_work_is_refused(rig):
    for error, words, filter, rules in [
        (InputError, "no regular expression", {"pattern": "*.RAW"}, ONE_AT_B),
        (InputError, "type would never match.*did_type", {"type": "DATASET"}, ONE_AT_B),
        (InputError, "position 3", {}, [{"copies": 1, "rses": "B|"}]),
        (InputError, "lifetme", {}, [{"copies": 1, "rses": "B", "lifetme": 5}]),
        (LimitExceeded, "cannot hold 4 copies", {}, [{"copies": 4, "rses": "*"}]),
    ]:
        with refused(rig, error, words):
            rig.add_subscription("x", filter=filter, rules=rules)


def test_it_fires_once_also_for_metadata_that_comes_later(rig):
    rig.add_subscription(
        "x", filter={"good": True}, rules=[{"copies": "*", "rse_expression": "B|C", "lifetime": 60}]
    )
    rig.fill("s:d", "A", 1)
    assert ruled(rig) == []
    rig.set_metadata("s:d", {"good": True})
    assert (ruled(rig), rig.holders("s:d.0")) == (["s:d"], ["A", "B", "C"])
    rig.advance(minutes=1)
    rig.set_metadata("s:d", {"more": 1})
    assert ruled(rig) == []


def test_older_data_is_taken_only_on_request(rig, small_pages):
    old = [f"s:d{number}" for number in range(6)] + [f"s:f{number}" for number in range(4)]
    for did in old:
        rig.fill(did, "A", 1) if "d" in did else rig.upload(did, "A")
    rig.advance(seconds=1)
    rig.add_subscription("x", filter={}, rules=ONE_AT_B)
    rig.set_metadata("s:d0", {"seen": True})
    assert ruled(rig) == []
    rig.update_subscription("x", retroactive=True)
    assert ruled(rig) == old


def test_a_split_rule_is_one_for_each_store_and_what_failed_is_tried_again(rig):
    rig.set_quota("ana", "*", 5)
    rig.set_quota("ana", "C", 100)
    rig.add_subscription(
        "x", filter={"split_rule": True}, rules=[{"copies": 2, "rses": "B|C"}], account="ana"
    )
    rig.fill("s:d", "A", 10)
    assert ruled(rig) == ["s:d"]
    [subscription] = rig.list_subscriptions()
    assert (subscription.waiting, subscription.error[:11]) == (1, "s:d: Only 1")
    rig.set_quota("ana", "B", 100)
    rig.settle()
    assert sorted((each.rses, each.copies, each.account) for each in rig.list_rules()) == [
        ("B", 1, "ana"),
        ("C", 1, "ana"),
    ]
    subscription = check(snapshot(rig)).subscriptions["x"]
    assert (subscription.waiting, subscription.error) == (0, None)


def test_one_that_has_ended_makes_no_more_rules_and_its_own_stay(rig):
    rig.add_subscription("x", filter={}, rules=ONE_AT_B, lifetime="1h")
    rig.add_dataset("s:early")
    rig.settle()
    rig.advance(hours=1)
    rig.add_dataset("s:late")
    assert (ruled(rig), rig.list_subscriptions()[0].state) == (["s:early"], "INACTIVE")
    rig.remove_subscription("x")
    assert ruled(rig) == ["s:early"]


def test_a_filter_too_large_to_be_published_is_refused(rig):
    filter = {f"key{number}": ["x" * 1000] * 100 for number in range(50)}
    with pytest.raises(InputError, match="100,000 characters"):
        rig.add_subscription("huge", filter=filter, rules=[{"copies": 1, "rses": "A"}])
