"""What waits in the spool arrives once and in order, whatever happens to its senders."""

import asyncio
import os
import stat
import time
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import pytest

import rowtide
from rowtide.settings import Settings
from rowtide_connectors.jobs.job import Job, Output
from rowtide_connectors.jobs.reporter import _Record
from rowtide_connectors.spool import leftovers, pieces
from rowtide_connectors.spool.disk import DiskQueue
from rowtide_connectors.spool.outbox import Outbox
from rowtide_connectors.spool.sender import Sender
from rowtide_connectors.spool.spool import Spool
from tests.support import eventually


class Killed(BaseException):
    pass


@pytest.fixture
def db(folder):
    with rowtide.connect(folder) as db:
        db.execute("CREATE TABLE numbers (n INT)")
        yield db


@pytest.fixture
def spool(folder):
    return Spool(Settings.load(url=folder))


def write(channel, numbers):
    """A piece for each."""
    for n in numbers:
        channel.add([{"n": n}])
        channel.save(channel.take())


def arrived(db):
    return [row["n"] for row in db.history("FROM numbers")]


def send(folder, allow_repeats=False):
    return leftovers.send({"url": folder}, allow_repeats=allow_repeats)


@pytest.mark.parametrize("removed", range(4))
def test_a_sender_killed_in_its_bookkeeping_repeats_nothing(db, folder, spool, monkeypatch, removed):
    channel = Outbox(spool).channel("main.numbers")
    write(channel, range(3))
    unlink, unlinked = Path.unlink, []

    def unlink_or_die(path, missing_ok=False):
        if path.parent == channel.disk.folder:
            if len(unlinked) == removed:
                raise Killed
            unlinked.append(path)
        unlink(path, missing_ok)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_or_die)
        with pytest.raises(Killed):
            send(folder)
    assert arrived(db) == [0, 1, 2]
    write(channel, range(3, 6))
    send(folder)
    assert arrived(db) == list(range(6))
    assert not channel.disk.folder.exists()


async def test_two_senders_and_a_writer_share_a_queue(db, folder, spool, monkeypatch):
    monkeypatch.setattr(pieces, "BATCH_BYTES", 30)
    channel = Outbox(spool).channel("main.numbers")
    write(channel, range(20))
    writing = asyncio.create_task(asyncio.to_thread(write, channel, range(20, 100)))

    async def keep_sending():
        async with aclosing(Sender(spool)) as sender:
            while not writing.done() or channel.disk.numbers():
                await sender.send(DiskQueue(channel.disk.folder))
                await asyncio.sleep(0)

    await asyncio.gather(writing, *(asyncio.to_thread(asyncio.run, keep_sending()) for _ in range(2)))
    assert arrived(db) == list(range(100))


def test_a_piece_that_a_listing_misses_is_not_passed_over(db, folder, spool, monkeypatch):
    write(Outbox(spool).channel("main.numbers"), range(3))
    numbers = DiskQueue.numbers
    monkeypatch.setattr(DiskQueue, "numbers", lambda queue: numbers(queue)[-1:])
    send(folder)
    assert arrived(db) == [0, 1, 2]


def test_only_a_batch_that_was_attempted_long_ago_waits_for_a_decision(db, folder, spool):
    outbox = Outbox(spool)
    attempted, untried = outbox.channel("main.numbers"), outbox.channel("main.numbers")
    write(attempted, [1])
    write(untried, [2])
    attempted.disk.next_batch(attempted.last)
    long_ago = time.time() - 8 * 86_400
    for path in spool.root.rglob("*"):
        os.utime(path, (long_ago, long_ago), follow_symlinks=False)
    [problem] = send(folder).problems
    assert "--allow-repeats" in problem
    assert arrived(db) == [2]
    assert send(folder, allow_repeats=True).problems == []
    assert arrived(db) == [2, 1]


def test_a_damaged_piece_is_named_and_holds_back_only_its_queue(db, folder, spool):
    outbox = Outbox(spool)
    damaged, sound = outbox.channel("main.numbers"), outbox.channel("main.numbers")
    write(damaged, [1, 2])
    write(sound, [3])
    path = damaged.disk.folder / "1"
    path.write_bytes(path.read_bytes()[:-3])
    [problem] = send(folder).problems
    assert f"{path} is damaged" in problem
    path.unlink()
    send(folder)
    assert arrived(db) == [3, 2]


@pytest.mark.parametrize("deleted", [1, 2, 3])
def test_deleting_a_piece_of_a_batch_that_never_arrived_loses_no_other(db, folder, spool, deleted):
    write(channel := Outbox(spool).channel("main.numbers"), [1, 2, 3])
    channel.disk.next_batch(channel.last)
    (channel.disk.folder / str(deleted)).unlink()
    (channel.disk.folder / "007").touch()
    assert send(folder).problems == []
    assert arrived(db) == [n for n in (1, 2, 3) if n != deleted]


def test_no_flipped_bit_changes_a_piece_unnoticed():
    piece = pieces.Piece.of(pieces.Address("url", "origin", "main.numbers"), [b'[{"n":1}]'], 1)
    stored, outcomes = piece.to_bytes(), set()
    for bit in range(8 * len(stored)):
        damaged = bytearray(stored)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            outcomes.add(pieces.Piece.from_bytes(bytes(damaged), "it"))
        except rowtide.Error as error:
            outcomes.add(type(error))
    assert outcomes == {piece, rowtide.InputError, rowtide.FormatTooNew}


def test_a_piece_of_a_later_format_is_kept_and_named(db, folder, spool, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pieces, "FORMAT", 2)
        write(channel := Outbox(spool).channel("main.numbers"), [1])
    [problem] = send(folder).problems
    assert "has format 2" in problem
    assert channel.disk.numbers() == [1]


def test_rows_beyond_the_spools_size_follow_from_memory(db, folder, monkeypatch):
    monkeypatch.setenv("ROWTIDE_SPOOL_SIZE", "10KiB")
    outbox = Outbox(Spool(Settings.load(url=folder)))
    channel = outbox.channel("main.numbers")
    write(channel, range(10))
    assert channel.disk.numbers() == [1, 2, 3]
    outbox.start()
    outbox.close()
    assert (arrived(db), outbox.lost) == (list(range(10)), 0)


async def test_a_burst_in_a_long_outage_is_saved_without_the_usual_pause(spool, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.spool.outbox.Courier", lambda *_: None)
    monkeypatch.setattr("rowtide_connectors.spool.outbox._BEHIND_PIECES", 0)
    monkeypatch.setattr("rowtide_connectors.spool.outbox._SAVE_SECONDS_WHEN_BEHIND", 3600)
    with closing(Outbox(spool)) as outbox:
        channel = outbox.channel("main.texts")
        outbox.start()
        for number, size in enumerate([1, 2**20], 1):
            channel.add([{"text": "x" * size}])
            await eventually(partial(channel.disk.holds, number))


def test_a_job_that_outruns_the_saving_thread_loses_nothing(spool, monkeypatch):
    monkeypatch.setattr("rowtide_connectors.spool.channel._MAX_UNSAVED_BYTES", 2 * 1024**2)
    outbox = Outbox(spool)
    record = _Record(Job(["job"], "1", [], {}), 0, outbox, "main")
    for _ in range(100):
        record.output(Output("stdout", 0, b"x" * 60_000 + b"\n"))
    outbox.save()
    assert [(each.table, each.row_count) for each in leftovers.waiting()] == [("monitor.job_output", 100)]


def test_the_spool_is_private_and_one_that_is_not_is_never_sent(db, folder, spool):
    channel = Outbox(spool).channel("main.numbers")
    write(channel, [1])
    assert {stat.S_IMODE(path.stat().st_mode) for path in [spool.root, *spool.root.rglob("*")]} == {
        0o600,
        0o700,
    }
    channel.disk.folder.parent.chmod(0o777)
    send(folder)
    assert arrived(db) == []
