"""Who may do what."""

import pytest

from rowtide.errors import Forbidden, InputError, LimitExceeded, NotFound
from rowtide_agents.data.operations.actor import Known
from tests.data.invariants import refused
from tests.data.rig import USERS, on_both_catalogs


@pytest.fixture
def rule(rig):
    """Of ana's, on `own:d` in her private scope."""
    for name in "AB":
        rig.store(name)
    rig.add_scope("own", owner="ana")
    for account in ("ana", "ben"):
        rig.set_quota(account, "A", 100)
    rig.user("ana").fill("own:d", "A", 10)
    return rig.user("ana").add_rule("own:d", copies=1, rses="A")


def assert_forbidden(rig, caller, *calls):
    for operation, arguments, *keywords in calls:
        with refused(rig, Forbidden, None):
            getattr(caller, operation)(*arguments, **dict(*keywords))


def test_a_private_scope_shows_a_stranger_nothing(rig, rule):
    ben = rig.user("ben")
    rig.add_scope("bens", owner="ben")
    ben.add_dataset("bens:d")
    assert_forbidden(
        rig,
        ben,
        *(
            (name, ["own:d"])
            for name in ("show", "search", "list_files", "list_content", "list_replicas", "list_rules")
        ),
        *[("show", ["own:absent"]), ("locate", ["own:d.0"]), ("download", ["own:d.0", "A"])],
        *[("list_keys", ["own"]), ("list_replicas", []), ("attach", ["bens:d", ["own:d.0"]])],
        ("add_rule", ["own:d"], {"copies": 1, "rses": "A"}),
    )
    for call in (ben.get_rule, ben.explain_rule, ben.list_locks, ben.remove_rule):
        with refused(rig, NotFound, "There is no rule"):
            call(rule.id)
    assert [each.did for each in ben.search()] == ["bens:d"]
    assert (ben.list_rules(), ben.list_usage("ana"), ben.status().rules) == ([], [], {})
    assert {each.url for each in ben.list_rses()} == {""}


@on_both_catalogs
@pytest.mark.parametrize("private", ["own", "the.other"])
def test_a_public_collection_does_not_name_its_private_members(rig, rule, private):
    rig.add_scope("the.other")
    rig.upload("s:open", "A", dataset="s:d")
    rig.add_container("s:box")
    rig.attach("s:box", ["s:d"])
    rig.set_quota("ben", "B", 100)
    rule = (ben := rig.user("ben")).add_rule("s:box", copies=1, rses="B")
    rig.upload(f"{private}:secret", "A", dataset="s:d")
    rig.settle(but=["conveyor"])
    for listing in (ben.list_content("s:d"), ben.list_locks(rule.id), ben.list_transfers()):
        assert [each.did for each in listing] == ["s:open"]
    assert ben.explain_rule(rule.id).sentences[1:] == ["s:box holds data of a scope that ben may not read."]
    assert_forbidden(
        rig,
        ben,
        *[("list_files", ["s:box"]), ("list_replicas", ["s:d"]), ("move_rule", [rule.id, "A"])],
        ("add_rule", ["s:d"], {"copies": 1, "rses": "A"}),
    )
    rig.update_scope(private, readers=["ben"])
    assert len(ben.list_files("s:box")) == 2


def test_a_reader_reads_and_replicates_and_changes_nothing(rig, rule):
    rig.user("ana").update_scope("own", readers=["physics"])
    ben = rig.user("ben", ["physics"])
    assert ben.download("own:d.0", "A") == b"x" * 10
    assert ben.add_rule("own:d", copies=1, rses="A").account == "ben"
    assert_forbidden(
        rig,
        ben,
        *((name, ["own:d"]) for name in ("erase", "close_collection", "make_monotonic")),
        *[("upload", ["own:f", "A"]), ("add_dataset", ["own:e"]), ("detach", ["own:d", ["own:d.0"]])],
        *[("set_metadata", ["own:d", {"a": 1}]), ("set_lifetime", ["own:d", 0]), ("update_scope", ["own"])],
        *[("remove_rule", [rule.id]), ("update_rule", [rule.id]), ("move_rule", [rule.id, "B"])],
        ("add_rule", ["own:d"], {"copies": 1, "rses": "*", "account": "ana"}),
    )


def test_an_erase_does_not_reach_into_anothers_scope(rig, rule):
    rig.upload("s:f", "A")
    (ana := rig.user("ana")).attach("own:d", ["s:f"])
    assert_forbidden(rig, ana, ("erase", ["own:d"], {"recursive": True}))


def test_only_admins_run_the_system(rig, rule):
    assert_forbidden(
        rig,
        rig.user("ana"),
        *((name, []) for name in ("pause", "resume", "charge_now")),
        *((name, ["B"]) for name in ("update_rse", "remove_rse", "check_copies", "find_unregistered")),
        *(
            (name, ["ana"])
            for name in ("add_scope", "adopt_account", "update_subscription", "remove_subscription")
        ),
        *[("add_rse", ["C", str(rig.folder / "C")]), ("declare_bad", ["own:d.0", "A"])],
        *[("set_quota", ["ana", "B", 5]), ("remove_quota", ["ana", "A"]), ("charge_to", ["ana", "p"])],
        *(
            ("add_rule", ["own:d"], {"copies": 1, "rses": "*", flag: True})
            for flag in ("locked", "ignore_quota")
        ),
        ("add_subscription", ["x"], {"filter": {}, "rules": [{"copies": 1, "rses": "A"}]}),
        ("update_scope", ["own"], {"owner": "ben"}),
        ("update_rule", [rule.id], {"locked": False}),
    )


def test_an_owner_cannot_weaken_a_locked_rule(rig, rule):
    rig.update_rule(rule.id, locked=True)
    for change in ({"lifetime": 0}, {"suspended": True}, {"purge": True}):
        with refused(rig, InputError, "is locked"):
            rig.user("ana").update_rule(rule.id, **change)
    assert rig.user("ana").update_rule(rule.id, retry=True, comment="mine").comment == "mine"


def test_an_owner_cannot_take_a_waived_quota_elsewhere(rig, rule):
    waived = rig.add_rule("own:d.0", copies=1, rses="A", account="ana", ignore_quota=True)
    with refused(rig, LimitExceeded, "ana has no quota at B"):
        rig.user("ana").move_rule(waived.id, "B")


def test_a_new_account_with_a_dropped_ones_name_has_nothing_until_it_is_adopted(rig, rule, monkeypatch):
    monkeypatch.setitem(USERS, "ana", Known("ana", "another id", False))
    rig.upload("s:f", "A")
    ana = rig.user("ana")
    assert (ana.list_rules(), ana.list_usage(), ana.search("own*")) == ([], [], [])
    assert_forbidden(
        rig,
        ana,
        ("show", ["own:d"]),
        ("add_rule", ["s:f"], {"copies": 1, "rses": "A"}),
    )
    with refused(rig, NotFound, "There is no rule"):
        ana.remove_rule(rule.id)
    rig.adopt_account("ana")
    assert ana.remove_rule(rule.id, now=True).state == "REMOVING"
