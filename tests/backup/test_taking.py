"""What may happen to a log, or to the file, in the midst of a backup or a restore."""

import asyncio
import errno
import os
import random
import stat
import time
import zipfile

import pytest

import rowtide
from rowtide.arrays import binary
from rowtide.coordination import pauses
from rowtide.log import Records, open_log
from rowtide.log.embedded import clock
from rowtide.settings import Settings
from rowtide_agents.backup import back_up, restore
from rowtide_agents.backup.copying import Copy
from rowtide_agents.backup.file import reading, writing
from tests.backup.sites import restored, site
from tests.backup.test_formats import GOLDEN
from tests.cli.commands import Rowtide
from tests.engine.helpers import records_in, table_of
from tests.log.contract import mutated
from tests.support import eventually


@pytest.fixture
async def old(tmp_path):
    async with site(tmp_path / "old") as opened:
        await opened.db.execute(
            "CREATE TABLE jobs (n INT PRIMARY KEY, v INT) WITH (partitions = 1); INSERT INTO jobs VALUES (1, 1)"
        )
        yield opened


@pytest.fixture
async def file(old, tmp_path):
    await back_up(old.engine, tmp_path / "backup")
    return tmp_path / "backup"


async def test_trimming_compaction_merging_and_dropping_between_rounds(old, tmp_path):
    log, file = old.engine.log, tmp_path / "backup"
    await old.db.execute(
        f"CREATE TABLE gone (n INT); CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs"
    )
    await old.catch_up()
    with writing(file) as writer:
        copy = Copy(old.engine, writer)
        assert not await copy.is_whole_after_round()
        await old.db.execute(
            "DROP TABLE gone; INSERT INTO jobs VALUES (1, 2), (2, 2); DELETE FROM jobs WHERE n = 1"
        )
        await old.catch_up()
        await log.trim(await log.ends((await table_of(old.engine)).tuples.partitions))
        assert not await copy.is_whole_after_round()
        await eventually(copy.is_whole_after_round)
        writer.add_contents(copy.contents(0))
    async with restored(file, tmp_path / "new") as new:
        for sql in ("SHOW TABLES", "FROM jobs", "SELECT *, _ts FROM history(jobs)"):
            assert list(await new.db.execute(sql)) == list(await old.db.execute(sql))


async def test_an_agents_positions_are_asked_for_again_only_after_its_step(old, tmp_path, monkeypatch):
    asked, positions_of = [], Copy._positions_of
    monkeypatch.setattr(Copy, "_positions_of", lambda *each: asked.append(each[1]) or positions_of(*each))
    with writing(tmp_path / "backup") as writer:
        copy = Copy(old.engine, writer)
        await eventually(copy.is_whole_after_round)
        await old.catch_up()
        await eventually(copy.is_whole_after_round)
        asked.clear()
        assert (await copy.is_whole_after_round(), asked) == (True, [])
    jobs = await table_of(old.engine)
    [group] = (each for each in copy.contents(0).groups if each.topic == jobs.tuples)
    assert group.positions == list((await old.engine.log.ends(jobs.tuples.partitions)).values())


async def test_a_missing_file_of_an_archive_fails_the_backup_and_leaves_nothing(old, tmp_path):
    await old.db.execute(f"CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs")
    await old.catch_up()
    next(tmp_path.rglob("*.parquet")).unlink()
    with pytest.raises(rowtide.ArchiveDamaged, match="is missing"):
        await back_up(old.engine, tmp_path / "backup")
    assert list(tmp_path.glob("*backup*")) == []


async def test_a_write_waits_for_a_pause_but_not_for_a_backup_that_died(old, monkeypatch):
    monkeypatch.setattr(pauses, "LONGEST_SECONDS", 600)
    async with pauses.paused(old.engine.catalog.journal):
        writing = asyncio.create_task(old.db.execute("INSERT INTO jobs VALUES (2, 2)"))
        assert not (await asyncio.wait([writing], timeout=0.3))[0]
        assert await old.rows("SELECT n FROM jobs") == [(1,)]
    await writing
    monkeypatch.setattr(pauses, "LONGEST_SECONDS", 0.2)
    async with pauses.paused(old.engine.catalog.journal):
        await old.db.execute("INSERT INTO jobs VALUES (3, 3)")
    assert await old.rows("SELECT n FROM jobs") == [(1,), (2,), (3,)]


async def test_a_writer_that_reads_no_catalog_waits_too_and_for_one_pause_only(old, monkeypatch):
    monkeypatch.setattr(pauses, "LONGEST_SECONDS", 1)
    monkeypatch.setattr(pauses, "_HEAR_WITHIN_SECONDS", 0)
    latest, overlapping = (await table_of(old.engine)).latest, 0
    async with site(old.url) as other, pauses.paused(journal := other.engine.catalog.journal):
        writes = [Records(latest.partitions[0], binary([None]), binary([b"0"]))]
        writing = asyncio.create_task(old.engine.log.append(writes))
        while not (await asyncio.wait([writing], timeout=0.1))[0] and overlapping < 50:
            await journal.change(lambda draft: draft.set("pause", True))
            overlapping += 1
        assert 0 < overlapping < 50


async def test_a_log_that_never_stands_still_is_paused_or_else_named(old, tmp_path, monkeypatch):
    whole, unheeding = Copy.is_whole_after_round, await open_log(old.url, timeout=30)
    latest = (await table_of(old.engine)).latest

    async def round_after_a_write(copy):
        if not heeds or not old.engine.catalog.journal.get("pause"):
            await unheeding.append([Records(latest.partitions[0], binary([None]), binary([b"0"]))])
        return await whole(copy)

    monkeypatch.setattr(Copy, "is_whole_after_round", round_after_a_write)
    heeds = True
    assert (await back_up(old.engine, tmp_path / "paused")).paused_seconds > 0
    heeds = False
    monkeypatch.setattr(pauses, "LONGEST_SECONDS", 0.01)
    with pytest.raises(rowtide.LogError, match="did not stand still"):
        await back_up(old.engine, tmp_path / "never")
    await unheeding.close()
    assert not (tmp_path / "never").exists()


async def test_mistakes_are_refused_by_name(old, file, tmp_path, monkeypatch):
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for path, cause in [(file, "exists"), (tmp_path / "no" / "backup", "no folder")]:
        with pytest.raises(rowtide.Error, match=cause):
            await back_up(old.engine, path)
    async with site(tmp_path / "new") as empty:
        with pytest.raises(rowtide.NotFound, match="nothing to back up"):
            await back_up(empty.engine, tmp_path / "nothing")
    (tmp_path / "short").write_bytes(file.read_bytes()[:-40])
    with zipfile.ZipFile(tmp_path / "later", "w") as later:
        later.writestr("contents.json", '{"format": 2}')
    for url, path, cause in [
        ("old", "backup", "in use"),
        ("new", "missing", "no file"),
        ("new", "short", "is damaged"),
        ("new", "later", "has format 2"),
    ]:
        with pytest.raises(rowtide.Error, match=cause):
            await restore(Settings.load(url=str(tmp_path / url)), tmp_path / path)
    with monkeypatch.context() as patch:
        patch.setattr("rowtide.log.embedded.clock.now", lambda: 1000)
        with pytest.raises(rowtide.LogError, match="clock is"):
            await restore(Settings.load(url=str(tmp_path / "new")), file)
    assert await old.rows("FROM jobs") == [(1, 1)]


async def test_a_restore_that_meets_damage_leaves_an_empty_log(file, tmp_path):
    content = bytearray(file.read_bytes())
    with zipfile.ZipFile(file) as members:
        content[members.infolist()[-2].header_offset + 300] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    with pytest.raises(rowtide.InputError, match="is damaged"):
        await restore(Settings.load(url=str(tmp_path / "new")), tmp_path / "flipped")
    log = await open_log(tmp_path / "new", timeout=30)
    assert [topic.name for topic in await log.find_topics("")] == ["_rowtide.clock"]
    await log.close()
    async with restored(file, tmp_path / "new") as new:
        assert await new.rows("FROM jobs") == [(1, 1)]


def test_a_mistyped_folder_is_not_made(tmp_path):
    assert "no log in" in Rowtide(str(tmp_path / "typo")).fails("backup", tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


def test_a_backup_clears_the_drafts_of_killed_ones_and_replaces_nothing(tmp_path):
    (tmp_path / ".rowtide-backup-killed").write_bytes(b"half")
    with pytest.raises(rowtide.AlreadyExists), writing(tmp_path / "backup") as slow:  # noqa: PT012
        slow.add_file(bytes(100_000))
        with writing(tmp_path / "backup") as quick:
            quick.add_file(b"quick")
        assert len(list(tmp_path.iterdir())) == 2
    [kept] = tmp_path.iterdir()
    assert b"quick" in kept.read_bytes()


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    with (
        pytest.raises(rowtide.InputError, match=r"Cannot write .*backup: No space left"),
        writing(tmp_path / "backup"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == []


def test_any_damage_to_a_backup_is_named(tmp_path):
    whole, chance, path = GOLDEN.read_bytes(), random.Random(0), tmp_path / "damaged.backup"
    with reading(GOLDEN) as file:
        contents = file.contents()
    pieces = [piece for topic in contents.topics for each in topic.partitions for piece in each.pieces]
    refused = 0
    for _ in range(int(os.environ.get("ROWTIDE_TEST_SEEDS", 1)) * 100):
        # The list of members is at the end, and has no checksum.
        at = len(whole) - chance.randrange(chance.choice([30, 2000, len(whole)]))
        path.write_bytes(whole[:at] + mutated(whole[at:], chance))
        try:
            with reading(path) as file:
                assert file.contents() == contents
                list(map(file.piece, pieces))
        except rowtide.InputError as error:
            refused += "damaged" in str(error)
    assert refused > 30


async def test_a_suspense_keeps_its_tombstones_for_good_even_once_restored(old, tmp_path, monkeypatch):
    await old.db.publish("jobs", {"n": "x"}, on_error="suspend")
    await old.db.discard_suspense("jobs")
    await back_up(old.engine, tmp_path / "backup")
    async with restored(tmp_path / "backup", tmp_path / "new") as new:
        for days in (0, 2, 4):
            monkeypatch.setattr(clock, "now", lambda days=days: int(1000 * (time.time() + days * 86_400)))
            for each in (old, new):
                await each.engine.log.tidy()
                kept = await records_in(each.engine, (await table_of(each.engine)).suspense)
                assert [content for _, _, content in kept] == [None, None]
