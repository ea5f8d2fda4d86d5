"""Stores that do not answer. A named pipe in a file's place hangs its reader, as a dead mount does."""

import os
import time
from concurrent.futures import wait
from contextlib import contextmanager

import pytest

import rowtide
from rowtide_agents.data import DataManager, depots
from rowtide_agents.data.agents import crews, deletions
from rowtide_agents.data.agents.conveyor import Conveyor
from rowtide_agents.data.agents.reaper import Reaper, reap
from rowtide_agents.data.catalog.rows import Transfer
from rowtide_agents.data.paths import HASH, stored_path
from rowtide_connectors.storage import StorageError
from rowtide_connectors.storage.folder import FolderStore
from tests.data.hosted import until, working
from tests.data.rig import on_duty


@contextmanager
def hanging(path):
    content = path.read_bytes()
    path.unlink()
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDWR)
    try:
        yield
    finally:
        path.unlink()
        path.write_bytes(content)
        os.close(pipe)


@pytest.fixture
def stores(rig):
    for name in "ABC":
        rig.store(name)
    return rig


def step_much_later(duty):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crews, "_STALL_SECONDS", 0)
        duty.step()


def test_transfers_from_a_store_that_hangs_go_to_another_source_or_are_given_up(stores):
    dids = stores.fill("s:d", "A", *[1] * 20)
    stores.upload(dids[0], "B", 1)
    stores.update_rse("B", type="TAPE")
    rule = stores.add_rule("s:d", copies=1, rses="C")
    depots._shared.cache_clear()
    with hanging(stores.folder / "A" / ".rowtide" / "label.json"), on_duty(stores, Conveyor) as conveyor:
        until(lambda: sum(job.is_reading for job in conveyor._running) == crews.STREAMS)
        step_much_later(conveyor)
        while stores.rows(Transfer):
            assert not wait(conveyor._running.values(), 60).not_done
            stores.advance(seconds=20)
            conveyor.step()
    rule = stores.get_rule(rule.id)
    assert (rule.locks_ok, rule.locks_stuck, rule.error) == (1, 19, "A does not answer.")


def test_a_reaper_whose_witness_hangs_comes_to_rest_and_deletes_nothing(stores):
    for rse in "AB":
        stores.upload("s:f", rse)
    stores.release_uploads("s:f", "A", purge=True)
    with hanging(stores.path("s:f", "B")), on_duty(stores, Reaper) as reaper:
        step_much_later(reaper)
        assert not stores.catalog.busy()
    assert stores.holders("s:f") == ["A", "B"]


def test_a_store_that_was_slow_to_fail_is_not_waited_for_again_at_once(stores, monkeypatch):
    def slow(store, path):
        asked.append(path)
        time.sleep(0.3)
        raise TimeoutError

    stores.fill("s:d", "A", *[1] * 5)
    stores.add_rule("s:d", copies=1, rses="B")
    depots._shared.cache_clear()
    monkeypatch.setattr(depots, "_SLOW_SECONDS", 0.2)
    monkeypatch.setattr(FolderStore, "_read", slow)
    asked = []
    for job in stores.claim():
        job.run()
    assert len(asked) == 1
    monkeypatch.undo()

    def answers():
        try:
            return stores.check_copies("B")
        except StorageError:
            return None

    until(answers)


def test_a_deletion_that_lands_after_its_lease_leaves_no_missing_copy_called_good(stores):
    def share(action, batch):
        if action is deletions.Deletion.run:
            stores.add_rule("s:f", copies=1, rses="A")
            stores.advance(minutes=2)
            stores.convey()
        for each in batch:
            action(each)

    for rse in "AB":
        stores.upload("s:f", rse)
    stores.release_uploads("s:f", "A", purge=True)
    reap(stores.catalog, "A", share)
    stores.settle()
    assert stores.holders("s:f") == ["A", "B"]


def test_a_worker_ends_though_a_copy_hangs(tmp_path):
    with rowtide.connect(url := str(tmp_path / "log")) as db:
        data = DataManager(db)
        for name in "AB":
            data.add_rse(name, str(tmp_path / name))
        data.add_scope("s")
        (tmp_path / "f").write_text("x")
        data.upload(tmp_path / "f", rse="A", scope="s")
        data.add_rule("s:f", copies=1, rses="B")
        hurried = "import rowtide_agents.data.agents.crews as crews; crews._EXIT_SECONDS = 0;"
        with hanging(tmp_path / "A" / stored_path("s:f", HASH)), working(url, hurried) as worker:
            until(lambda: any((tmp_path / "B" / ".rowtide" / "drafts").iterdir()))
            worker.terminate()
            assert worker.wait(10) == 0
