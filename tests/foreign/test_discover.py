import json
from pathlib import Path

import pytest

import rowtide
from tests.cli.commands import Rowtide
from tests.connectors.databases import on
from tests.mediation.sources import sqlite_table, tuples

ODD = "o'brien\"); DROP TABLE x; --"


@pytest.fixture
def command(tmp_path):
    return Rowtide(str(tmp_path / "here"))


def listed(command, *arguments):
    lines = command("discover", *arguments, "--format", "jsonl").stdout.splitlines()
    return {row["name"]: (row["columns"], row["key"], row["problem"]) for row in map(json.loads, lines)}


def asked(command, sql):
    with rowtide.connect(command.url) as db:
        return tuples(db.execute(sql))


def test_a_folder_is_listed_and_registered_as_far_as_it_can_be(command, tmp_path):
    (folder := tmp_path / "exports").joinpath("2026 visits").mkdir(parents=True)
    files = {f"{ODD}.csv": "id\n1\n", "a.csv": "x\ny\n", "a.xml": "<a><p no='2'/></a>", "bad.json": "[{"}
    for name, text in (files | {"2026 visits/1.csv": "day\n2026-03-01\n", "README.md": "Hello"}).items():
        (folder / name).write_text(text)
    tables = listed(command, folder)
    assert "ends in the middle" in tables.pop("bad")[2]
    assert tables == {
        "t_2026_visits": ("day DATE", None, None),
        "a_csv": ("x VARCHAR", None, None),
        "a_xml": ("no BIGINT", None, None),
        "o_brien_drop_table_x": ("id BIGINT", None, None),
    }
    assert not Path(command.url).exists()

    script = command("discover", folder, "--sql", "--table", ODD).stdout
    assert asked(command, f"{script} FROM o_brien_drop_table_x") == [(1,)]
    done = command.attempt("discover", folder, "--register")
    assert done.returncode == 1
    for said in ("Registered a_xml.", "Cannot register bad: ", "Skipped o_brien_drop_table_x: "):
        assert said in done.stderr
    assert asked(command, "SELECT x, no, day(day) FROM a_csv, a_xml, t_2026_visits") == [("y", 2, 1)]


def test_a_database_is_registered_by_the_reference_that_was_given(command, tmp_path):
    path, reference = tmp_path / "hospital.db", tmp_path / "url"
    sqlite_table(path, "id INTEGER PRIMARY KEY, name TEXT", [(1, "north")], '"Day Ward"')
    sqlite_table(path, "id INTEGER", [], "day_ward")
    sqlite_table(path, "id INTEGER", [], "other")
    reference.write_text(f"sqlite:///{path}")
    lines = command("discover", path).stdout.splitlines()
    assert lines[0].split() == ["name", "columns", "key", "problem"]
    assert lines[2].split() == ["day_ward", "id", "BIGINT,", "name", "VARCHAR", "id"]
    assert "would have the same name" in lines[3]
    done = command("discover", f"file:{reference}", "--register", "--sql", "--table", "Day Ward")
    assert f"url = 'file:{reference}'" in done.stdout
    assert [row[1] for row in asked(command, "SHOW TABLES")] == ["day_ward"]
    assert asked(command, "FROM day_ward") == [(1, "north")]


@on("postgres", "mysql")
def test_a_database_server_is_listed_and_registered(command, database):
    database.run("CREATE TABLE ward (id BIGINT PRIMARY KEY)")
    database.run("INSERT INTO ward VALUES (7)")
    assert listed(command, "env:COPY_URL") == {"ward": ("id BIGINT", "id", None)}
    command("discover", "env:COPY_URL", "--register")
    assert asked(command, "FROM ward") == [(7,)]


def test_another_site_is_listed_and_registered(command, local_url):
    with rowtide.connect(local_url) as there:
        there.execute(
            "CREATE TABLE beds (id INT PRIMARY KEY); CREATE DATABASE lab; CREATE TABLE lab.tests (x TEXT)"
        )
        there.execute("INSERT INTO lab.tests VALUES ('a')")
    site = [local_url, *(["--token", "env:ROWTIDE_TOKEN"] if local_url.startswith("http") else [])]
    assert listed(command, *site) == {
        "beds": ("id INTEGER", "id", None),
        "lab_tests": ("x VARCHAR", None, None),
    }
    command("discover", *site, "--register", "--table", "lab.tests")
    assert asked(command, "FROM lab_tests") == [("a",)]


def test_mistakes_are_named_and_no_secret_is_repeated(command, tmp_path, server):
    (file := tmp_path / "wards.csv").write_text("id\n1\n")
    for arguments, complaint in [
        ([server.url.replace("http://", "postgresql://ana:hush@")], "give env:NAME or file:/PATH"),
        ([server.url, "--token", "hush"], "env:NAME or file:/PATH"),
        (["env:NOT_SET_ANYWHERE"], "is unset"),
        ([f"ftp://{tmp_path}"], "ftp:// cannot be listed"),
        ([tmp_path / "nothing"], "No such file"),
        ([file, "--table", "ward"], "Did you mean wards?"),
    ]:
        message = command.fails("discover", *arguments)
        assert complaint in message
        assert "hush" not in message
