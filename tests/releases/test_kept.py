"""What each release stored opens whole, and work goes on from it."""

import contextlib
import json
import shutil
import sqlite3
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

import rowtide
from rowtide_agents.data import DataManager
from tests.cli.commands import Rowtide
from tests.releases.site import KEPT, VARIABLES, answer
from tests.serving import Served


@pytest.fixture(params=sorted(KEPT.iterdir()), ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROWTIDE_CACHE_DIR")
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    return json.loads(Path("expected.json").read_text())


def assert_same_answers(db, answers):
    """A later release may add columns."""
    for sql, rows in answers.items():
        found = [{name: row[name] for name in rows[0]} if rows else row for row in answer(db, sql)]
        assert sorted(found, key=json.dumps) == sorted(rows, key=json.dumps), sql


def test_this_release_has_kept_a_site():
    assert (KEPT / f"{version('rowtide')}.tar.xz").exists(), "Run python -m tests.releases.writing."


def test_the_folder_opens_whole(expected):
    with rowtide.connect("log") as db:
        assert_same_answers(db, expected["answers"])
        for start in ({"resume": expected["resume"]}, {"name": "alerts"}):
            with db.continuous("SELECT job_id, state FROM jobs", **start) as changes:
                found = {(change.op, change.row["job_id"]) for change in (next(changes), next(changes))}
            assert found == {("upsert", 1), ("delete", 4)}

    server = Served(Path("log").absolute()).start()
    try:
        with rowtide.connect(server.url, token=expected["token"]) as guest:
            assert list(guest.latest("FROM jobs")) == [{"job_id": 3, "site": "south"}]
    finally:
        server.stop()


def test_its_backup_restores_whole(expected):
    Rowtide("restored")("restore", "log.backup")
    with rowtide.connect("restored") as db:
        assert_same_answers(db, expected["answers"])


@pytest.mark.parametrize("cache", ["kept", "deleted"])
def test_every_agent_goes_on_from_where_it_was(expected, cache):
    command = Rowtide("log")
    if cache == "deleted":
        shutil.rmtree("log/cache")
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("INSERT INTO item VALUES (2, 'nut')")
    Path("notes.txt").write_text("first\nsecond\n")
    Rowtide("annex")("sql", "INSERT INTO rooms VALUES (2)")
    next(Path("stores/SOUTH/run13").rglob("raw.001")).unlink()

    with rowtide.connect("log") as db:

        def column(sql):
            return sorted(value for row in db.execute(sql) for value in row.values())

        db.execute("""INSERT INTO jobs VALUES (3, 'south', 'done', 16, '2026-03-01 11:30', NULL),
                                              (6, 'north', 'running', 2, '2026-03-01 10:30', NULL)""")
        db.execute(
            "INSERT INTO accounting.jobs SELECT * REPLACE (2 * processors AS processors) FROM accounting.jobs"
        )
        data = DataManager(db)
        for name in ("NORTH", "SOUTH"):
            data.update_rse(name, url=Path("stores", name).absolute())
        data.check("SOUTH")
        command("worker", "--until-idle")

        assert list(db.execute("FROM busy")) == [{"region": "arctic", "jobs": 2, "cpus": 6, "widest": 4}]
        assert column("SELECT sites FROM hourly") == [1, 2, 2]
        assert column("SELECT job_id FROM history(jobs)") == [1, 1, 2, 3, 3, 4, 6]
        assert column("SELECT line FROM history(notes)") == ["first", "second"]
        assert column("SELECT room FROM history(rooms)") == [1, 2]
        charged = "SELECT sum(amount) FROM accounting.ledger WHERE account = 'machine:alpha' AND kind = "
        assert column(charged + "'adjustment'") == column(charged + "'charge'") != [None]

    with contextlib.closing(sqlite3.connect("copy.db")) as copy:
        assert copy.execute("SELECT name FROM item ORDER BY id").fetchall() == [("bolt",), ("nut",)]
    assert next(Path("stores/SOUTH/run13").rglob("raw.001")).read_text() == "the first events"


def test_its_spool_can_be_sent(expected):
    command = Rowtide("log")
    command("spool", "send", *Path("spool").glob("*/"))
    assert command.rows("SELECT job_id, text FROM monitor.job_output") == [
        {"job_id": "spooled", "text": "waiting"}
    ]
