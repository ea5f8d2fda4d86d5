"""Runs `rowtide accounting` in this process, which is several times quicker than starting one."""

import json
import shlex
from datetime import UTC, datetime, time, timedelta

import pytest
from typer.testing import CliRunner

import rowtide
from rowtide_agents.accounting.periods import today
from rowtide_app.cli import app


class Desk:
    def __init__(self, url, token=None):
        self.url, self._token = str(url), token

    def __call__(self, line, *more):
        arguments = ["--url", self.url, "accounting", *shlex.split(line), *more]
        done = CliRunner().invoke(app, arguments, env={"ROWTIDE_TOKEN": self._token}, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    def says(self, line, *more):
        return self(line, *more).stderr

    def rows(self, line, *columns):
        rows = json.loads(self(f"{line} --format json").stdout)
        return [tuple(row[name] for name in columns) for row in rows] if columns else rows

    def table(self, line):
        """Its lines, with one space between cells, and without the rule under the header."""
        header, _, *lines = (" ".join(each.split()) for each in self(line).stdout.splitlines())
        return [header, *lines]

    def refuses(self, line, *more):
        with pytest.raises(rowtide.Error) as refused:
            self(line, *more)
        return str(refused.value)

    def connect(self):
        return rowtide.connect(self.url, token=self._token)

    def put(self, **tables):
        with self.connect() as db:
            db.execute("CREATE APPLICATION IF NOT EXISTS accounting")
            for table, rows in tables.items():
                db.publish(f"accounting.{table}", rows)


def day(offset):
    return today() + timedelta(offset)


def morning(offset):
    return datetime.combine(day(offset), time(), UTC)
