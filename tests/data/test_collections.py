"""Files, datasets and containers: what is refused, their metadata, finding them, and their ends."""

from datetime import UTC, datetime
from random import Random

import pytest

from rowtide.errors import AlreadyExists, InputError, NotFound
from tests.data.invariants import check, refused, snapshot
from tests.data.rig import on_both_catalogs


@pytest.fixture
def tree(rig):
    """`s:top` holds `s:box`, which holds `s:d` and `s:e`. Both of those hold `s:d.0`."""
    rig.store("A")
    rig.fill("s:d", "A", 1, 2)
    rig.fill("s:e", "A", 4)
    rig.attach("s:e", ["s:d.0"])
    for parent, children in {"s:box": ["s:d", "s:e"], "s:top": ["s:box"]}.items():
        rig.add_container(parent)
        rig.attach(parent, children)
    return rig


def dids(entries):
    return [each.did for each in entries]


def test_a_mistake_is_named_and_changes_nothing(tree):
    for did in ("s:lost", "s:free"):
        tree.upload(did, "A")
    tree.declare_bad("s:lost", "A")
    tree.close_collection("s:e")
    tree.make_monotonic("s:box")
    for error, words, operation, *arguments in [
        (AlreadyExists, "already exists, as a dataset", "add_container", "s:d"),
        (AlreadyExists, "already exists, as a file", "add_dataset", "s:d.0"),
        (AlreadyExists, "already exists, as a dataset", "upload", "s:d", "A"),
        (AlreadyExists, "with other content", "upload", "s:d.0", "A", b"y"),
        (NotFound, "There is no scope t", "add_dataset", "t:d"),
        (NotFound, "There is no s:x", "attach", "s:x", ["s:free"]),
        (NotFound, "There is no s:x", "attach", "s:d", ["s:free", "s:x"]),
        (NotFound, "s:free is not in s:d", "detach", "s:d", ["s:d.0", "s:free"]),
        (InputError, "is a file", "attach", "s:d.0", ["s:free"]),
        (InputError, "is closed", "attach", "s:e", ["s:free"]),
        (InputError, "holds only files", "attach", "s:d", ["s:free", "s:e"]),
        (InputError, "holds only datasets and containers", "attach", "s:box", ["s:free"]),
        (InputError, "is lost", "attach", "s:d", ["s:lost"]),
        (InputError, "within itself", "attach", "s:box", ["s:box"]),
        (InputError, "within itself", "attach", "s:box", ["s:top"]),
        (AlreadyExists, "s:d.0 is already in s:d", "attach", "s:d", ["s:free", "s:d.0"]),
        (AlreadyExists, "s:d is already in s:box", "attach", "s:box", ["s:d"]),
        (InputError, "already closed", "close_collection", "s:e"),
        (InputError, "is closed", "detach", "s:e", ["s:e.0"]),
        (InputError, "is monotonic", "detach", "s:box", ["s:d"]),
        (InputError, "s:e.0 is in s:e, which is closed", "erase", "s:e.0"),
    ]:
        with refused(tree, error, words):
            getattr(tree, operation)(*arguments)


def test_totals_count_a_file_once_however_many_ways_lead_to_it(tree):
    def totals():
        top = tree.show("s:top").collection
        return top.files, top.bytes, top.events

    tree.set_metadata("s:d.0", {"events": 7})
    assert totals() == (3, 7, 7)
    tree.detach("s:box", ["s:d"])
    assert totals() == (2, 5, 7)
    tree.unset_metadata("s:d.0", ["events"])
    assert totals() == (2, 5, 0)


@on_both_catalogs
def test_every_listing_is_whole_and_in_order_across_pages(tree, small_pages):
    more = tree.fill("s:f", "A", *[1] * 6)
    tree.attach("s:box", ["s:f"])
    for scope in ("s.x", "s-x", "sx"):
        tree.add_scope(scope)
        tree.add_dataset(f"{scope}:d")
    tree.store("B")
    files = ["s:d.0", "s:d.1", "s:e.0", *more]
    rule = tree.add_rule("s:top", copies=2, rses="*")
    for did in more:
        tree.add_rule(did, copies=1, rses="A")
    tree.settle(but=["conveyor"])
    others = ["s:d", "s:e", "s:f", "s:box", "s:top", "s.x:d", "s-x:d", "sx:d"]
    assert dids(tree.search()) == sorted(files + others)
    assert dids(tree.list_files("s:top")) == dids(tree.list_transfers(rule=rule.id)) == files
    assert dids(tree.list_content("s:f")) == more
    assert dids(tree.list_rules()) == [*more, "s:top"]
    for listing in (tree.list_locks(rule.id), tree.list_replicas("s:top"), tree.list_replicas()):
        assert [(each.did, each.rse) for each in listing] == [(did, rse) for did in files for rse in "AB"]
    assert dids(tree.list_replicas("s:f", rse="B")) == more


@on_both_catalogs
def test_a_value_keeps_its_meaning(rig):
    noon = datetime(2026, 3, 1, 12, tzinfo=UTC)
    cases = [
        *(
            (same, same)
            for same in (7, -0.5, 2**70, 10**40, 1e-300, True, noon, "007", "1.10", "nan", "", "é")
        ),
        *[("12", 12), ("TRUE", True), ("2026-03-01 13:00+01:00", noon), (1e100, 10**100)],
        *((label, label) for label in ("2026-03-01-02", "2026-03-01_12", "2026-13-01")),
    ]
    rig.add_dataset("s:d", metadata={f"k{number}": given for number, (given, _) in enumerate(cases)})
    found = rig.show("s:d").metadata
    assert [repr(found[f"k{number}"]) for number in range(len(cases))] == [repr(kept) for _, kept in cases]


@on_both_catalogs
def test_a_key_has_one_type_in_a_scope(rig):
    rig.add_dataset("s:d", metadata={"run": 12, "tag": "v1"})
    with refused(rig, InputError, "run is a number, and '12b' is not one"):
        rig.add_dataset("s:e", metadata={"run": "12b"})
    with refused(rig, InputError, "'v1' is not one"):
        rig.declare_key("s", "tag", "number")
    with refused(rig, InputError, "catalog's own word"):
        rig.set_metadata("s:d", {"bytes": 1})
    rig.declare_key("s", "run", "text")
    rig.add_dataset("s:e", metadata={"run": "12b"})
    assert rig.show("s:d").metadata == {"run": "12", "tag": "v1"}


@on_both_catalogs
def test_search_compares_in_each_keys_type(rig, small_pages):
    rig.store("A")
    for run in range(8, 13):
        metadata = {
            "run": run,
            "day": f"2026-03-{run:02}",
            "good": run % 2 == 0,
            "tag": f"v{run}",
            "site": "x",
        }
        rig.upload(f"s:{run}", "A", run, metadata=metadata)
    rig.add_dataset("s:0")
    for where, expected in {
        ("run>9",): [10, 11, 12],
        ("run = 9.0",): [9],
        ("run!=9", "run<=10"): [8, 10],
        ("day>=2026-03-11T01:00+01:00",): [11, 12],
        ("good=FALSE",): [9, 11],
        ("tag=v1?", "good=true"): [10, 12],
        ("tag=V9",): [],
        ("site=x",): [8, 9, 10, 11, 12],
        ("type=dataset",): [0],
        ("state=available", "bytes<10B"): [8, 9],
        ("created_at<2027-03-01",): [],
        ("name=1*", "account=admin"): [10, 11, 12],
    }.items():
        assert dids(rig.search("s:*", where=list(where))) == sorted(f"s:{run}" for run in expected), where


@on_both_catalogs
def test_limits_are_met_from_both_sides(rig):
    rig.store("A")
    random = Random(0)
    wide = "".join(chr(random.randrange(0x20000, 0x2A000)) for _ in range(501))
    rig.add_dataset(longest := "s:" + "".join(random.choices("abcdefgh0123456789", k=250)))
    for most, call in [
        (25, lambda n: rig.add_scope("x" * n)),
        (250, lambda n: rig.upload("s:" + "x" * n, "A")),
        (64, lambda n: rig.store("X" * n)),
        (50, lambda n: rig.list_rses("(" * n + "A" + ")" * n)),
        (2000, lambda n: rig.list_rses("A|" * 990 + "B" * (n - 1980))),
        (1000, lambda n: rig.set_metadata(longest, {"text": "x" * n})),
        (500, lambda n: rig.set_metadata(longest, {"k" * 100: wide[:n]})),
        (100, lambda n: rig.set_metadata(longest, {f"k{each}": 1 for each in range(n - 2)})),
        (10**12, lambda n: rig.upload("s:f", "A", metadata={"events": n})),
        (2**62, lambda n: rig.set_quota("ana", "A", n)),
        (365_000, lambda n: rig.set_lifetime(longest, n * 86_400)),
        (10_000, lambda n: rig.attach(longest, ["s:f"] * n)),
    ]:
        with refused(rig, InputError, None):
            call(most + 1)
        call(most)


def test_an_erase_can_be_undone_for_a_day_and_its_name_never_comes_back(tree):
    tree.erase("s:d.1")
    tree.erase("s:e.0")
    tree.advance(hours=23)
    tree.settle()
    tree.erase("s:e.0", undo=True)
    tree.advance(hours=1)
    tree.settle()
    assert (tree.holders("s:d.1"), dids(tree.list_files("s:top"))) == ([], ["s:d.0", "s:e.0"])
    with refused(tree, NotFound, "has been erased"):
        tree.show("s:d.1")
    with refused(tree, AlreadyExists, "never used again"):
        tree.upload("s:d.1", "A", 2)


def test_a_collection_that_expires_takes_its_rules_and_leaves_its_files(tree):
    tree.store("B")
    tree.add_rule("s:d", copies=1, rses="B")
    other = tree.add_rule("s:e", copies=1, rses="B")
    tree.set_lifetime("s:d", "1h")
    tree.settle()
    tree.advance(hours=1)
    tree.settle()
    assert [each.id for each in tree.list_rules()] == [other.id]
    assert (tree.holders("s:d.0"), tree.holders("s:d.1")) == (["A", "B"], ["A"])
    assert check(snapshot(tree)).collections["s:top"].files == 2


def test_a_recursive_erase_takes_closed_collections_and_all_in_them(tree, small_pages):
    for did in ("s:d", "s:box"):
        tree.close_collection(did)
    assert tree.erase("s:top", recursive=True, now=True).dids == 7
    tree.settle()
    assert (tree.search(), tree.list_replicas(), tree.find_unregistered("A")) == ([], [], [])


def test_a_locked_rule_above_a_file_holds_back_its_end(tree):
    rule = tree.add_rule("s:top", copies=1, rses="A", locked=True)
    tree.set_lifetime("s:d.1", 0)
    tree.settle()
    assert tree.show("s:d.1").held_back == f"The locked rule {rule.id} keeps s:d.1."
    tree.update_rule(rule.id, locked=False)
    tree.advance(hours=1)
    tree.settle()
    assert tree.holders("s:d.1") == []


@on_both_catalogs
def test_undoing_an_erase_gives_back_each_earlier_lifetime(tree, small_pages):
    def ends():
        rows = snapshot(tree)
        return {did: each.expires_at for did, each in (rows.files | rows.collections).items()}, rows.expiries

    tree.set_lifetime("s:box", "30d")
    tree.set_lifetime("s:d.0", "2h")
    tree.erase("s:e.0")
    before = ends()
    for _ in range(2):
        tree.advance(minutes=1)
        tree.erase("s:top", recursive=True)
    tree.detach("s:d", ["s:d.1"])
    assert tree.erase("s:d.0", undo=True).dids == 1
    assert tree.erase("s:top", undo=True).dids == 5
    assert ends() == before
    with refused(tree, InputError, "No erase of s:box is waiting"):
        tree.erase("s:box", undo=True)


def test_a_lifetime_may_be_forever_from_the_start_and_as_text_needs_its_unit(tree):
    def template(lifetime):
        return [{"copies": 1, "rses": "A", "lifetime": lifetime}]

    for make in [
        lambda lifetime: tree.add_dataset("s:new", lifetime=lifetime),
        lambda lifetime: tree.add_container("s:newer", lifetime=lifetime),
        lambda lifetime: tree.upload("s:f", "A", lifetime=lifetime).file,
        lambda lifetime: tree.add_rule("s:d", copies=1, rses="A", lifetime=lifetime),
        lambda lifetime: tree.set_lifetime("s:d", lifetime),
        lambda lifetime: tree.add_subscription("x", filter={}, rules=template(lifetime), lifetime=lifetime),
    ]:
        with refused(tree, InputError, "30 needs its unit, as in 30d"):
            make("30")
        assert make("forever").expires_at is None
    tree.add_dataset("s:subscribed")
    tree.settle()
    assert [each.expires_at for each in tree.list_rules("s:subscribed")] == [None]


def test_one_more_copy_with_a_lifetime_does_not_end_an_older_file(tree):
    tree.store("SCRATCH")
    assert tree.upload("s:d.0", "SCRATCH", 1, lifetime="1h").file.expires_at is None


def test_a_condition_that_could_match_nothing_is_refused(rig):
    rig.add_dataset("s:d", metadata={"run": 1200, "version": "010", "day": "2026-03-01"})
    for condition, words in {
        **dict.fromkeys(("run==1200", "run=>5", "run<>5"), "is no condition"),
        "type=datset": "one of file, dataset, container",
        "state!=closd": "one of available",
        "run>1,000": "run has the type number, and '1,000' has the type text",
        "version>8": "version has the type text, and '8' has the type number",
        "day=01/03/2026": "day has the type time",
    }.items():
        with refused(rig, InputError, words):
            rig.search("s:*", where=[condition])
    for condition in ("run=9*", "version=8", "day<2020-01-01", "state=LOST"):
        assert rig.search("s:*", where=[condition]) == []
