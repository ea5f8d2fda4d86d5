"""Copies that are uploaded, go bad, are healed and are deleted."""

from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Barrier

import pytest

from rowtide.errors import AlreadyExists, InputError, LimitExceeded, NotFound
from rowtide_agents.data.agents import deletions
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.checksums import Mismatch, digest_of
from rowtide_agents.data.depots import Depot
from rowtide_agents.data.operations import uploads
from rowtide_connectors.storage import StorageError
from tests.data.invariants import Replay, check, refused, snapshot
from tests.data.rig import on_both_catalogs


@pytest.fixture
def twice(rig):
    """`s:f`, of `s:d`, has been uploaded to A and to B, and C is empty."""
    for name in "ABC":
        rig.store(name)
    for name in "AB":
        rig.upload("s:f", name, b"good", dataset="s:d")
    return rig


def put(rig, content, chunks, **terms):
    upload = uploads.Upload(did="s:new", rse="A", **digest_of([content])._asdict(), **terms)
    return uploads.put(rig.office, upload, chunks)


def found(checked):
    return [(each.problem, each.outcome) for each in checked.findings]


@on_both_catalogs
def test_of_simultaneous_uploads_of_one_name_one_content_wins(twice):
    def upload(content):
        def chunks():
            together.wait(30)
            yield content

        try:
            put(twice, content, chunks())
        except AlreadyExists:
            return None
        return content

    together = Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(upload, [b"one", b"two"] * 2)))
    assert winners == [twice.download("s:new", "A")] * 2
    check(snapshot(twice))


def test_an_upload_that_outlasts_its_reservation_leaves_no_wrong_copy_called_good(twice, monkeypatch):
    def stalling(depot, did, chunks, size, draft):
        whole = list(chunks)
        monkeypatch.setattr(Depot, "write", write)
        twice.advance(hours=1)
        for rse in "AB":
            twice.upload("s:new", rse, b"quick")
        write(depot, did, whole, size, draft)

    write = Depot.write
    monkeypatch.setattr(Depot, "write", stalling)
    with pytest.raises(AlreadyExists):
        twice.upload("s:new", "A", b"slow!")
    twice.settle()
    assert twice.path("s:new", "A").read_bytes() == b"quick"


def test_an_upload_that_is_not_what_it_said_leaves_nothing(twice):
    for sent in (b"tw", b"two", b"three"):
        with refused(twice, InputError, "may have changed"):
            put(twice, b"one", [sent])
    assert twice.holders("s:new") == []


def test_an_upload_whose_dataset_closes_meanwhile_is_still_known(twice):
    def chunks():
        yield b"one"
        twice.close_collection("s:d")

    with pytest.raises(InputError, match="is closed"):
        put(twice, b"one", chunks(), dataset="s:d")
    assert (twice.download("s:new", "A"), twice.show("s:new").parents) == (b"one", [])


def test_uploading_what_is_there_takes_no_ones_upload_and_needs_quota_to_keep_a_cached_copy(twice):
    twice.update_scope("s", owner="ana")
    ana = twice.user("ana")
    assert not ana.upload("s:f", "A", b"good").is_new
    twice.release_uploads("s:f", "B")
    with refused(twice, LimitExceeded, "ana has no quota at B"):
        ana.upload("s:f", "B", b"good")
    twice.set_quota("ana", "B", 5)
    twice.update_rse("B", capacity=4)
    ana.upload("s:f", "B", b"good")
    assert [each.uploader for each in twice.list_replicas("s:f")] == ["admin", "ana"]


@pytest.mark.parametrize("content", [b"evil", b"goo", b"good!", None])
def test_a_bad_source_never_becomes_a_good_copy_and_is_healed(twice, content):
    path = twice.path("s:f", "A")
    path.unlink() if content is None else path.write_bytes(content)
    twice.update_rse("B", type="TAPE")
    rule = twice.add_rule("s:f", copies=1, rses="C")
    twice.convey()
    assert "C" not in twice.holders("s:f")
    twice.settle()
    assert twice.state(rule) == "OK"
    assert [twice.path("s:f", rse).read_bytes() for rse in "ABC"] == [b"good"] * 3


def test_a_download_of_a_bad_copy_fails_and_has_it_healed(twice):
    twice.path("s:f", "A").write_bytes(b"evil")
    with pytest.raises(Mismatch):
        twice.download("s:f", "A")
    assert twice.locate("s:f") == ["B"]
    twice.settle()
    assert twice.download("s:f", "A") == b"good"


def test_a_check_finds_bad_and_unregistered_files_and_deletes_none_of_those(twice):
    twice.path("s:f", "A").write_bytes(b"evil")
    (twice.folder / "A" / "stray").write_text("mine")
    assert found(twice.check_copies("A", quick=True)) == []
    assert found(twice.check_copies("A", heal=False)) == [("corrupt", "left")]
    assert found(twice.check_copies("A")) == [("corrupt", "healing")]
    assert found(twice.check_copies("A", quick=True)) == [("corrupt", "healing")]
    twice.settle()
    assert found(twice.check_copies("A")) == []
    assert [each.path for each in twice.find_unregistered("A")] == ["stray"]


def test_an_upload_whose_healing_failed_is_healed_by_the_next_check(twice):
    twice.path("s:f", "A").unlink()
    twice.break_writing("A")
    twice.check_copies("A")
    twice.run_for(minutes=3)
    twice.mend_writing("A")
    assert found(twice.check_copies("A")) == [("missing", "healing")]
    twice.settle()
    assert twice.holders("s:f") == ["A", "B"]


def test_a_store_that_is_not_mounted_loses_no_file(twice):
    twice.update_rse("B", can_read=False)
    twice.unmount("A")
    with pytest.raises(StorageError, match="may not be mounted"):
        twice.check_copies("A")
    rule = twice.add_rule("s:f", copies=1, rses="C")
    twice.run_for(minutes=2)
    assert (twice.state(rule), twice.locate("s:f")) == ("STUCK", ["A"])


@pytest.mark.parametrize("way_back", ["upload", "check"])
def test_a_lost_file_leaves_its_datasets_keeps_its_remains_and_can_come_back(twice, way_back):
    twice.close_collection("s:d")
    rule = twice.add_rule("s:f", copies=1, rses="C")
    for rse in "AB":
        twice.path("s:f", rse).write_bytes(b"evil")
    twice.settle()
    dataset = twice.show("s:d").collection
    assert (dataset.files, dataset.is_incomplete, twice.state(rule)) == (0, True, "STUCK")
    with pytest.raises(NotFound, match="s:f is lost"):
        twice.locate("s:f")
    assert twice.holders("s:f") == ["A", "B"]
    assert (found(twice.check_copies("B")), found(twice.check_copies("C"))) == ([("corrupt", "lost")], [])
    if way_back == "upload":
        twice.upload("s:f", "A", b"good")
    else:
        twice.path("s:f", "A").write_bytes(b"good")
        assert found(twice.check_copies("A")) == [("recovered", "registered")]
    twice.settle()
    assert (twice.state(rule), twice.holders("s:f")) == ("OK", ["A", "C"])
    dataset = check(snapshot(twice)).collections["s:d"]
    assert (dataset.files, dataset.is_incomplete) == (1, False)


@on_both_catalogs
def test_a_loss_is_named_only_to_readers_and_ends_by_an_erase_or_a_detach(twice):
    twice.add_scope("own")
    twice.upload("own:secret", "A", dataset="s:d")
    twice.add_dataset("s:closed")
    twice.attach("s:closed", ["own:secret", "s:f"])
    twice.close_collection("s:closed")
    twice.declare_bad("own:secret", "A")
    assert "own:secret" in twice.show("s:d").missing
    hidden = twice.user("ben").show("s:d").missing
    assert hidden == "s:d is incomplete: it has lost 1 member. An admin can see which."
    twice.erase("own:secret", now=True)
    twice.settle()
    assert [bool(twice.show(did).missing) for did in ("s:d", "s:closed")] == [False, True]
    with refused(twice, InputError, "is closed"):
        twice.detach("s:closed", ["own:secret", "s:f"])
    assert not twice.detach("s:closed", ["own:secret"]).is_incomplete
    check(snapshot(twice))


def test_a_store_is_removed_only_when_it_is_empty_and_its_place_can_then_be_used_again(twice):
    twice.set_quota("ana", "A", 5)
    with refused(twice, InputError, "still has replicas, such as one of s:f"):
        twice.remove_rse("A")
    twice.release_uploads("s:f", "A", purge=True)
    twice.settle()
    twice.remove_rse("A")
    twice.add_rse("NEW", str(twice.folder / "A"))
    assert [(each.account, each.rses) for each in twice.list_usage()] == [("admin", "B")]


def test_the_least_recently_used_go_first_and_only_until_enough_is_free(twice):
    dids = twice.fill("s:e", "A", *[10] * 4)
    for did in dids:
        twice.advance(minutes=1)
        twice.upload(did, "C", 10)
    twice.release_uploads("s:e", "C")
    twice.advance(minutes=1)
    twice.download(dids[0], "C")
    for min_free, left in {60: [0, 1, 2, 3], 61: [0, 2, 3], 80: [0, 3], 81: [0]}.items():
        twice.update_rse("C", capacity=100, min_free=min_free)
        twice.settle()
        assert [did for did in dids if "C" in twice.holders(did)] == [dids[each] for each in left]


def test_the_last_copy_stays_unless_its_store_deletes_last_copies(twice):
    for rse in "AB":
        twice.release_uploads("s:f", rse, purge=True)
    twice.settle()
    [last] = twice.list_replicas("s:f")
    assert (last.kept_as, twice.holders("s:f")) == ("last copy", [last.rse])
    twice.update_rse(last.rse, attributes={"deleteLastCopies": True})
    twice.settle()
    assert (twice.holders("s:f"), twice.list_files("s:d")) == ([], [])


@pytest.mark.parametrize("trouble", ["missing", "short", "altered", "unmounted", "may not delete"])
def test_a_copy_is_deleted_only_when_another_has_been_seen(twice, trouble):
    {
        "missing": twice.path("s:f", "B").unlink,
        "short": lambda: twice.path("s:f", "B").write_bytes(b"g"),
        "altered": lambda: twice.path("s:f", "B").write_bytes(b"gold"),
        "unmounted": lambda: twice.unmount("B"),
        "may not delete": lambda: twice.update_rse("A", can_delete=False),
    }[trouble]()
    twice.release_uploads("s:f", "A", purge=True)
    twice.settle(but=["conveyor"])
    assert twice.download("s:f", "A") == b"good"


def test_two_reapers_that_have_each_seen_the_others_copy_leave_one(twice):
    for rse in "AB":
        twice.release_uploads("s:f", rse, purge=True)
    with twice.catalog.reading() as work:
        both = [each for rse in "AB" for each in deletions.choose(work, work.one(Rse, rse))]
    for deletion in both:
        deletion.look()
    for deletion in both:
        with twice.catalog.writing() as work:
            marked = deletions.mark(work, [deletion])
        for each in marked:
            each.run()
    assert (len(both), twice.holders("s:f")) == (2, ["B"])


def test_two_reapers_do_not_leave_only_a_copy_that_neither_has_read(twice):
    twice.upload("s:f", "C", b"good")
    twice.path("s:f", "C").write_bytes(b"gold")
    for rse in "AB":
        twice.release_uploads("s:f", rse, purge=True)
    with twice.catalog.reading() as work:
        both = [each for rse in "AB" for each in deletions.choose(work, work.one(Rse, rse))]
    for deletion in both:
        deletion.others.sort(key=lambda other: other[0].name != "C")
        deletion.look()
    with twice.catalog.writing() as work:
        assert [each for deletion in both for each in deletions.mark(work, [deletion])] == both[:1]
    twice.settle()
    assert (twice.holders("s:f"), twice.download("s:f", "C")) == (["C"], b"good")


def test_a_tenth_of_a_capacity_is_kept_free_unless_another_part_is_chosen(rig):
    assert rig.add_rse("A", str(rig.folder / "A"), capacity="1kB").min_free == 100
    changes = [
        {"capacity": 500},
        {"capacity": "unlimited"},
        {"capacity": 80, "min_free": 0},
        {"capacity": 90},
    ]
    assert [rig.update_rse("A", **each).min_free for each in changes] == [50, 0, 0, 0]


def test_a_rule_that_wants_a_copy_in_mid_deletion_gets_a_new_one_afterwards(twice):
    twice.release_uploads("s:f", "A", purge=True)
    with twice.catalog.writing() as work:
        [deletion] = deletions.choose(work, work.one(Rse, "A"))
        deletion.look()
        deletions.mark(work, [deletion])
    rule = twice.add_rule("s:f", copies=1, rses="A")
    assert twice.claim() == []
    deletion.run()
    with twice.catalog.writing() as work:
        deletions.record(work, [deletion])
    twice.settle()
    assert (twice.state(rule), twice.download("s:f", "A")) == ("OK", b"good")


def test_a_store_that_is_closed_to_reading_is_no_witness(twice):
    twice.update_rse("B", can_read=False)
    twice.release_uploads("s:f", "A", purge=True)
    twice.settle()
    assert twice.download("s:f", "A") == b"good"
    twice.update_rse("B", can_read=True)
    twice.run_for(minutes=11, every=deletions.REST)
    assert twice.holders("s:f") == ["B"]


def test_a_copy_that_was_wrongly_called_bad_is_not_deleted_while_it_is_the_only_good_one(twice):
    twice.release_uploads("s:f", "A")
    twice.declare_bad("s:f", "A")
    twice.path("s:f", "B").write_bytes(b"evil")
    twice.settle()
    assert found(twice.check_copies("A")) == [("recovered", "registered")]


def test_a_last_copy_that_may_be_deleted_stays_for_a_rule_that_has_yet_to_lock_it(twice):
    twice.upload("s:new", "A")
    twice.release_uploads("s:new", "A", purge=True)
    twice.update_rse("A", attributes={"deleteLastCopies": True})
    twice.add_dataset("s:e")
    twice.add_rule("s:e", copies=1, rses="C")
    twice.attach("s:e", ["s:new"])
    twice.reap()
    twice.settle()
    assert "C" in twice.holders("s:new")


def test_a_name_in_small_letters_and_a_size_with_half_a_unit_are_told_what_to_write(rig):
    with pytest.raises(InputError, match="Write NORTH"):
        rig.store("north")
    with pytest.raises(InputError, match="10GB or 10GiB"):
        rig.store("NORTH", capacity="10g")


def test_a_check_does_not_call_a_copy_healing_or_well_when_its_rule_is_stuck(twice):
    twice.add_rule("s:f", copies=1, rses="A")
    twice.path("s:f", "A").unlink()
    twice.break_writing("A")
    assert found(twice.check_copies("A")) == [("missing", "healing")]
    twice.run_for(seconds=120)
    assert found(twice.check_copies("A")) == [("missing", "left")]
    twice.update_rse("B", can_write=False)
    twice.path("s:f", "A").write_bytes(b"good")
    assert found(twice.check_copies("A")) == [("recovered", "registered")]
    twice.path("s:f", "B").unlink()
    assert found(twice.check_copies("B")) == [("missing", "left")]


def test_a_copy_that_cannot_be_read_is_not_called_bad_and_hides_no_other(twice):
    twice.upload("s:e", "A")
    (path := twice.path("s:e", "A")).unlink()
    path.symlink_to(path)
    twice.path("s:f", "A").unlink()
    assert found(twice.check_copies("A")) == [("unreadable", "left"), ("missing", "healing")]
    assert twice.locate("s:e") == ["A"]


def test_a_deletion_tells_of_a_copy_that_was_not_found_only_if_it_should_have_been_there(twice):
    twice.add_rule("s:f", copies=1, rses="C", lifetime=5)
    twice.path("s:f", "A").unlink()
    twice.release_uploads("s:f", "A", purge=True)
    twice.advance(seconds=6)
    twice.settle(but=["conveyor"])
    told = [(each.type, each.rse) for each in Replay(twice.catalog).catch_up().events if each.rse]
    assert (told, [each.rse for each in twice.list_replicas()]) == ([("deletion-not-found", "A")], ["B"])


def test_a_label_that_is_newer_or_anothers_or_damaged_is_named(twice):
    label = twice.folder / "A" / ".rowtide" / "label.json"
    own, random = label.read_bytes(), Random(0)
    cut = [own[: random.randrange(len(own))] + random.randbytes(3) for _ in range(20)]
    for content, words in {
        b'{"format": 2, "rse": []}': "store of A has format 2, and this Rowtide reads up to 1",
        (twice.folder / "B" / ".rowtide" / "label.json").read_bytes(): "is another storage element's",
        **dict.fromkeys([b"", b"[" * 10**5, b"1" * 10**5, b"null", b"\xff\xfe", *cut], "lacks its"),
    }.items():
        label.write_bytes(content)
        with pytest.raises(StorageError, match=words):
            twice.check_copies("A")
    label.write_text('{"format": 2}')
    with refused(twice, InputError, "has format 2"):
        twice.update_rse("A", relabel=True)
