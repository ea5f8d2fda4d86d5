"""An archive and its log, as format 1 stored them, are still read whole and added to."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import rowtide
from tests.archives.helpers import DAY, plain
from tests.engine.helpers import at, take, tuples, work

ROWS = [
    *[(1, "RAL", f"step {n}", 1, at(n), "short") for n in range(8)],
    (2, "PIC", "queued", 1, at(0), "short"),
    (3, None, "queued", 1, at(DAY), "short"),
    (4, "PIC", "queued", 1, at(0), "short"),
    (5, "PIC", "queued", 1, at(0), "short"),
    (6, "RAL", "queued", 2, at(2 * DAY), "long"),
    (7, "RAL", "queued", 4, at(3 * DAY), "long"),
]


@pytest.fixture
def url(tmp_path, folder, monkeypatch):
    """Job 1's files were merged, and 2 was deleted. Before 6, a column was renamed and another added.

    The log has been trimmed, and holds only job 7, which the archive does not have yet.
    """
    with tarfile.open(Path(__file__).with_name("golden") / "format-1.tar.gz") as stored:
        stored.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.executescript((tmp_path / "log.sql").read_text())
    monkeypatch.setenv("COLD", str(folder))
    return str(tmp_path)


async def test_a_format_1_archive_is_read_whole(db):
    found = tuples(await db.history("SELECT *, _ts, _origin FROM jobs ORDER BY job_id, _ts"))
    assert found == [(*row, row[4], "site-a@node") for row in ROWS]
    async with db.continuous("SELECT job_id FROM jobs", since=at(0)) as replay:
        changes = [(change.row["job_id"], change.op) for change in await take(replay, len(ROWS) + 1)]
    assert sorted(changes) == sorted([(2, "delete"), *((row[0], "upsert") for row in ROWS)])


async def test_work_goes_on_from_a_format_1_archive(db, engine, folder):
    await work(engine)
    assert tuples(await db.history("FROM jobs ORDER BY job_id, _ts")) == ROWS
    assert plain(folder, "SELECT count(*), count(DISTINCT (_partition, _offset)) FROM files") == [(15, 15)]


async def test_an_archive_from_a_later_release_is_refused_by_name(db, monkeypatch):
    monkeypatch.setattr("rowtide.archives.manifest.FORMAT", 0)
    with pytest.raises(rowtide.FormatTooNew, match="An archive's list of files has format 1"):
        await db.history("FROM jobs")
