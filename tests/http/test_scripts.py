"""A script that fails says how far it got."""

import pytest
from typer.testing import CliRunner

import rowtide
from rowtide_app.cli import app
from tests.serving import Served


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served") / "data") as server:
        yield server


def by_python(served, sql):
    with rowtide.connect(served.url, token=served.token) as db, pytest.raises(rowtide.Error) as raised:
        db.execute(sql)
    return str(raised.value)


def by_command(served, sql):
    done = CliRunner().invoke(app, ["--url", served.url, "sql", sql], env={"ROWTIDE_TOKEN": served.token})
    return str(done.exception)


def by_http(served, sql):
    with served.client(served.token) as http:
        return http.post("/v1/statements", json={"sql": sql}).json()["message"]


@pytest.mark.parametrize("fail", [by_python, by_command, by_http])
def test_an_error_names_its_statement_and_what_was_done(served, fail):
    table = fail.__name__
    create, insert = (
        f"CREATE TABLE {table} (n INTEGER PRIMARY KEY CHECK (n > 0))",
        f"INSERT INTO {table} VALUES",
    )
    script = f"{create}; {insert} (0); {insert} (1)"
    for sql, place in [
        (script, "Statement 2 of 3 failed, and the one before it was done."),
        (script, "Statement 1 of 3 failed, and no other was run."),
        (f"{insert} (2); SELECT 1; FROM absent", "Statement 3 of 3 failed, and the 2 before it were done."),
    ]:
        assert fail(served, sql).endswith(f". {place}")
    assert "Statement" not in fail(served, create)
