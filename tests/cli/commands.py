"""Runs the `rowtide` command, and holds it to a real grid trace."""

import io
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

from rowtide_app import cli
from rowtide_app.cli.common import Target
from tests.forking import COMMAND, Forked
from tests.support import compact, require

PROJECT = Path(__file__).parents[2]
DATA = PROJECT.parent / "shared" / "data"


class Rowtide:
    def __init__(self, url, log_url=None):
        self.url, self.log_url = url, log_url or url

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE} | options
        return self._launch(["--url", self.url, *map(str, arguments)], text=True, **options)

    def attempt(self, *arguments, input=""):
        with self.start(*arguments) as process:
            output, messages = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, output, messages)

    def __call__(self, *arguments, input=""):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done

    def rows(self, sql, *options):
        return [
            json.loads(line) for line in self("sql", sql, "--format", "jsonl", *options).stdout.splitlines()
        ]

    def fails(self, *arguments, input=""):
        """The message, which must be short and alone."""
        done = self.attempt(*arguments, input=input)
        assert done.returncode != 0
        assert done.stdout == ""
        assert len(done.stderr.splitlines()) in (1, 2), done.stderr
        return done.stderr

    def _launch(self, arguments, **options):
        return Forked(COMMAND, *arguments, **options)


class Installed(Rowtide):
    """The program that pip made, in a new interpreter each time."""

    def __init__(self, url, *, folder=Path(sys.executable).parent, cwd=None):
        super().__init__(url)
        self._program, self._cwd = folder / "rowtide", cwd

    def _launch(self, arguments, **options):
        return subprocess.Popen([self._program, *arguments], cwd=self._cwd, **options)


class InProcess(Rowtide):
    """For many short commands in a row. They share one connection, since opening it is most of their time."""

    def __init__(self, url, db):
        super().__init__(url)
        self._db = db

    def attempt(self, *arguments, input=""):
        output, messages = io.StringIO(), io.StringIO()
        with (
            mock.patch.multiple(
                sys, argv=["rowtide", "--url", self.url, *arguments], stdin=io.StringIO(input)
            ),
            mock.patch.object(Target, "connect", return_value=nullcontext(self._db)),
            mock.patch.multiple(cli, gc=mock.DEFAULT, atexit=mock.DEFAULT, hide_pandas=mock.DEFAULT),
            redirect_stdout(output),
            redirect_stderr(messages),
            pytest.raises(SystemExit) as ended,
        ):
            cli.main()
        return subprocess.CompletedProcess(
            arguments, ended.value.code or 0, output.getvalue(), messages.getvalue()
        )


async def check_grid_trace(rowtide, scratch):
    trace, expected = DATA / "lcg-job-events.csv.gz", DATA / "lcg-job-events.expected.json"
    require(trace.exists() and expected.exists(), f"../shared/data/{trace.name} and its expected answers")
    queries = json.loads(expected.read_text())["queries"]

    def check_answers():
        for kind in ("latest", "history"):
            asked = [query for query in queries if query["kind"] == kind]
            rows = rowtide.rows(";".join(query["sql"] for query in asked), "--kind", kind)
            assert [list(row.values()) for row in rows] == [row for query in asked for row in query["rows"]]

    publish = ["publish", "jobs", trace, "--create", "--key", "job_id", "--time", "changed_at"]
    rowtide(*publish)
    check_answers()
    rowtide("--url", rowtide.log_url, "worker", "--until-idle")
    check_answers()
    await compact(rowtide.log_url, "main.jobs-latest")
    shutil.rmtree(os.environ["ROWTIDE_CACHE_DIR"])
    check_answers()

    # A continuous query can only start on a table that exists.
    [created] = rowtide.rows("SHOW CREATE TABLE jobs")
    rowtide("sql", f"DROP TABLE jobs; {created['sql']}")
    sql, received = "SUBSCRIBE SELECT job_id, state FROM jobs", scratch / "received.csv"
    with (
        received.open("w") as file,
        rowtide.start("sql", sql, "--format", "csv", "--limit", 376_083, stdout=file) as follower,
    ):
        try:
            assert "Following" in follower.stderr.readline()
            rowtide(*publish)
            rowtide("sql", "INSERT INTO jobs (job_id, state) VALUES (0, 'last')")
            assert follower.wait(timeout=120) == 0
        finally:
            follower.kill()
    every_tuple = [f"{job},{state},upsert" for job in range(1, 188_042) for state in ("running", "done")]
    assert Counter(received.read_text().splitlines()) == Counter(
        ["job_id,state,_op", *every_tuple, "0,last,upsert"]
    )
