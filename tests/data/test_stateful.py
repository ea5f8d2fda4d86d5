"""Every invariant holds after each step of a random history, and all comes right once the faults are mended."""

import math
import os

import pytest

from rowtide_agents.data.catalog.mapping import EPOCH
from tests.data.history import EXPRESSIONS, History

SEEDS = int(os.environ.get("ROWTIDE_TEST_SEEDS", "1"))
FEWEST_STEPS, MOST_STEPS = 150, 2000
TO_REACH = {"STUCK", "LOST", "SUSPENDED", "recovery", "deletion-done", "erase", "crash", "stale transfer"}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(
    ("rig", "is_paged"), [("sqlite", False), ("sqlite", True), ("postgres", True)], indirect=["rig"]
)
def test_a_random_history(rig, is_paged, seed, request, monkeypatch):
    monkeypatch.setattr("rowtide_agents.data.depots._LABEL_TRUSTED_SECONDS", math.inf if seed % 2 else 0)
    if is_paged:
        request.getfixturevalue("small_pages")
    history = History(rig, f"{request.node.callspec.id}")
    # Steps in PostgreSQL are slow, so the usual run there is a short one.
    wanted = set() if SEEDS == 1 and "postgres" in request.node.callspec.id else TO_REACH
    try:
        while (missed := wanted - set(+history.reached)) or len(history.steps) < FEWEST_STEPS:
            assert len(history.steps) < MOST_STEPS, f"It never reached {missed}."
            history.step()
    finally:
        print(*history.steps[-30:], len(history.steps), history.reached, sep="\n")
    history.mend_everything()

    rows = history.rows
    assert not rows.transfers
    assert not [file for file in rows.files.values() if file.state == "ERASED"]
    for key, replica in rows.replicas.items():
        assert replica.state != "AVAILABLE" or history.is_good(*key), replica
        assert replica.state == "AVAILABLE" or not replica.uploader, replica
        assert replica.tombstone != EPOCH or replica.kept_as, replica
    for rule in rows.rules.values():
        assert rule.state == "OK" or cannot_be_met(rows, rule), rig.explain_rule(rule.id)
    for match in rows.matches.values():
        subscription = rows.subscriptions[match.subscription]
        assert (
            not match.due_at
            or subscription.state == "INACTIVE"
            or is_lost(rows, match.did)
            or "cannot hold" in subscription.error
        )


def is_lost(rows, did):
    return did in rows.files and rows.files[did].state == "LOST"


def cannot_be_met(rows, rule):
    if is_lost(rows, rule.did) or rule.copies > len(EXPRESSIONS.get(rule.rses, [rule.rses])):
        return True
    stuck = {lock.did for lock in rows.locks.values() if lock.rule_id == rule.id and lock.state != "OK"}
    sources = EXPRESSIONS[rule.sources or "*"]
    readable = {
        did for (did, rse), each in rows.replicas.items() if each.state == "AVAILABLE" and rse in sources
    }
    return stuck and not stuck & readable and not rule.files_unplaced
