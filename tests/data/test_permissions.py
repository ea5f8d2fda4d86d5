"""Who may do what."""

import re

import pytest

from rowtide.errors import Error, Forbidden, InputError, LimitExceeded, NotFound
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


def refusal(call, *arguments, **keywords):
    with pytest.raises(Error) as caught:
        call(*arguments, **keywords)
    return f"{type(caught.value).__name__}: {caught.value}"


@pytest.mark.parametrize("did", ["{}:d", "{}.d"])
def test_a_private_scope_is_refused_as_one_that_is_not_there(rig, rule, did):
    ben = rig.user("ben")
    for call in (ben.show, ben.add_dataset, ben.search, ben.erase):
        private, absent = (refusal(call, did.format(scope)) for scope in ("own", "nil"))
        assert private.replace("own", "nil") == absent


def test_no_error_names_what_the_caller_may_not_read(rig, rule):
    rig.add_scope("bens", owner="ben")
    rig.add_scope("user")
    rig.add_scope("user.ben", owner="ben")
    (ben := rig.user("ben")).upload("bens:f", "A", dataset="bens:d")
    rig.set_quota("ben", "B", 100)
    rig.add_subscription("x", filter={"pattern": "secret"}, rules=[{"copies": 1, "rses": "B"}], account="ben")
    stuck = ben.add_rule("bens:d", copies=1, rses="B")
    rig.break_writing("B")
    rig.upload("own:secret", "A", dataset="bens:d")
    rig.upload("own:secret.big", "A", 1000)
    rig.upload("user:ben/secret", "A")
    rig.add_dataset("user:secret")
    rig.attach("user:secret", ["bens:f"])
    rig.close_collection("user:secret")
    ben.set_lifetime("bens:f", "1d")
    rig.run_for(minutes=2)
    assert "secret" in rig.get_rule(stuck.id).error
    assert "secret" in rig.list_subscriptions()[0].error
    for answer in [
        *(call(stuck.id) for call in (ben.get_rule, ben.explain_rule, ben.update_rule, ben.remove_rule)),
        *(ben.list_rules("bens:d"), ben.list_subscriptions()[0].error, ben.show("bens:f")),
        *(refusal(ben.erase, "bens:f"), refusal(ben.erase, "bens:d", recursive=True)),
        refusal(ben.upload, "user.ben:secret", "A").replace("user.ben:secret", ""),
    ]:
        assert not re.search(r"secret|\bown\b", str(answer))


def test_a_readers_closed_dataset_and_tape_rule_do_not_hold_back_the_owners_erase(rig, rule):
    rig.store("TAPE", type="TAPE")
    rig.add_scope("bens", owner="ben")
    ana, ben = rig.user("ana"), rig.user("ben")
    ana.update_scope("own", readers=["ben"])
    for account in ("ana", "ben"):
        rig.set_quota(account, "TAPE", 100)
    ben.add_dataset("bens:d")
    ben.attach("bens:d", ["own:d.0"])
    ben.close_collection("bens:d")
    theirs = [ben.add_rule(did, copies=1, rses="TAPE") for did in ("bens:d", "own:d.0")]
    assert all(each.is_locked for each in theirs)
    ana.erase("own:d.0")
    own = ana.add_rule("own:d", copies=1, rses="TAPE")
    rig.update_rule(theirs[0].id, locked=True)
    for binding in (own, theirs[0]):
        rig.advance(days=1)
        rig.settle()
        assert "locked rule" in refusal(ana.erase, "own:d.0")
        rig.update_rule(binding.id, locked=False)
    rig.advance(hours=1)
    rig.settle()
    assert (rig.holders("own:d.0"), ben.show("bens:d").collection.is_incomplete) == ([], True)


def test_a_reader_cannot_have_the_owners_file_deleted_by_adding_rules_and_removing_them(rig, rule):
    rig.update_rse("B", attributes={"deleteLastCopies": True})
    rig.set_quota("ben", "B", 100)
    rig.user("ana").update_scope("own", readers=["ben"])
    rig.user("ana").upload("own:f", "A")
    rules = [rig.user("ben").add_rule("own:f", copies=1, rses=rse, purge=True) for rse in "AB"]
    for each in rules:
        rig.settle()
        rig.user("ben").remove_rule(each.id, now=True)
    rig.settle()
    assert rig.holders("own:f") == ["A"]


def test_an_upload_keeps_a_copy_that_only_a_readers_rule_had_kept(rig, rule):
    ana, ben = rig.user("ana"), rig.user("ben")
    for account in ("ana", "ben"):
        rig.set_quota(account, "B", 100)
    ana.update_scope("own", readers=["ben"])
    ana.upload("own:f", "A")
    theirs = ben.add_rule("own:f", copies=1, rses="B", purge=True)
    rig.settle()
    ana.upload("own:f", "B")
    ben.remove_rule(theirs.id, now=True)
    rig.settle()
    assert rig.holders("own:f") == ["A", "B"]
