"""Copies are checked with nobody asking."""

import pytest

from rowtide.errors import InputError
from rowtide_agents.data.agents.auditor import Auditor
from rowtide_agents.data.catalog.rows import Audit
from tests.data.hosted import until
from tests.data.invariants import Replay, refused
from tests.data.rig import on_duty


@pytest.fixture
def dids(rig, small_pages):
    """Seven files, each at A and at B."""
    for name in "AB":
        rig.store(name)
    rig.fill("s:d", "B", *[4] * 7)
    return rig.fill("s:d", "A", *[4] * 7)


def pass_time(rig, **duration):
    rig.advance(**duration)
    with on_duty(rig, Auditor) as auditor:
        until(lambda: auditor.step() and "auditor" not in rig.catalog.busy())
    rig.settle()


def test_a_missing_copy_is_healed_within_a_day_and_a_rotten_one_within_a_month(rig, dids):
    missing, rotten = rig.path(dids[-1], "A"), rig.path(dids[3], "B")
    missing.unlink()
    rotten.write_bytes(b"evil")
    pass_time(rig, hours=23)
    assert not missing.exists()
    pass_time(rig, hours=1)
    assert (missing.read_bytes(), rotten.read_bytes()) == (b"xxxx", b"evil")
    pass_time(rig, days=29)
    assert rotten.read_bytes() == b"xxxx"
    assert [(each.checked_at, each.read_at) for each in rig.list_rses()] == [(rig.now, rig.now)] * 2


@pytest.mark.parametrize(
    ("settings", "is_checked", "is_read"),
    [
        ({"type": "TAPE"}, True, False),
        ({"type": "TAPE", "attributes": {"readDays": 99}}, True, True),
        ({"attributes": {"checkDays": 0, "readDays": 0}}, False, False),
        ({"can_read": False}, False, False),
    ],
)
def test_a_store_says_how_it_is_checked(rig, dids, settings, is_checked, is_read):
    rig.update_rse("A", **settings)
    pass_time(rig, days=99)
    [store] = rig.list_rses("A")
    assert (store.checked_at == rig.now, store.read_at == rig.now) == (is_checked, is_read)
    with refused(rig, InputError, "readDays is a whole number of days"):
        rig.update_rse("A", attributes={"readDays": "1w"})


def test_a_store_that_is_not_mounted_loses_nothing_holds_up_no_other_and_is_tried_again(rig, dids):
    rig.unmount("A")
    pass_time(rig, days=1)
    events = Replay(rig.catalog).catch_up().events
    assert [(each.type, each.rse) for each in events if each.rse] == [("check-failed", "A")]
    assert [each.checked_at == rig.now for each in rig.list_rses()] == [False, True]
    rig.mount("A")
    pass_time(rig, hours=1)
    assert (rig.list_rses("A")[0].checked_at, rig.rows(Audit)) == (rig.now, [])
