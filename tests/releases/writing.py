"""Writes a small site with something of everything that Rowtide stores, and keeps it under this release's number.

Run `python -m tests.releases.writing NEW_FOLDER` once for each release. The site will hold that path. A kept site is never written again.
"""

import contextlib
import json
import os
import sqlite3
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import rowtide
from rowtide_agents.data import DataManager
from tests.cli.commands import Rowtide
from tests.forking import COMMAND, Forked
from tests.manual import PROJECT
from tests.releases.site import HERE, KEPT, VARIABLES, answer

DEFINITIONS = f"""
CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, site TEXT, state TEXT, cpus INT CHECK (cpus > 0),
                   changed_at TIMESTAMPTZ) WITH (event_time = 'changed_at', partitions = 2);
CREATE TABLE sites (site TEXT PRIMARY KEY, region TEXT) WITH (partitions = 1);
CREATE DATABASE lab;
CREATE TABLE lab.kinds (a BOOLEAN, b UTINYINT, c FLOAT, d DECIMAL(20,4), e ENUM('idle', 'busy'), f UUID, g BLOB,
                        h DATE, i TIME, j TIMESTAMP, k INT[], l MAP(TEXT, INT), m STRUCT(x INT)) WITH (partitions = 1);
INSERT INTO lab.kinds VALUES (true, 200, 1.5, 12345.6789, 'busy', '354afe16-939a-4ea8-8e17-8bb0840b6886', '\\xAA',
                              '2026-03-01', '13:45', '2026-03-01 13:45', [1, NULL], MAP {{'k': 1}}, {{'x': 2}});
INSERT INTO sites VALUES ('north', 'arctic'), ('south', 'tropics');
INSERT INTO jobs VALUES (1, 'north', 'running', 8, '2026-03-01 09:00'), (2, 'north', 'running', 4, '2026-03-01 09:05'),
                        (3, 'south', 'running', 16, '2026-03-01 10:10'), (4, 'south', 'queued', 1, '2026-03-01 10:20');

CREATE MATERIALIZED VIEW busy WITH (partitions = 2) AS
  SELECT region, count(*) AS jobs, sum(cpus) AS cpus, max(cpus) AS widest
  FROM jobs JOIN sites USING (site) WHERE state = 'running' GROUP BY region;
CREATE MATERIALIZED VIEW hourly WITH (partitions = 1) AS
  SELECT window_start, count(DISTINCT site) AS sites FROM tumble(history(jobs), changed_at, INTERVAL 1 HOUR) GROUP BY ALL;
CREATE ARCHIVE all_jobs WITH (url = 'env:ARCHIVE_URL') AS SELECT * FROM jobs;
CREATE METRIC load AS FROM busy;

CREATE SOURCE shop WITH (connector = 'sqlite', url = 'env:SHOP_URL', tables = 'item');
CREATE SINK item_copy WITH (connector = 'sqlite', url = 'env:COPY_URL') AS SELECT * FROM item;
CREATE SOURCE notes WITH (connector = 'file', path = '{HERE}/notes.txt');
CREATE SOURCE annex WITH (connector = 'rowtide', url = '{HERE}/annex');
CREATE FOREIGN TABLE stock WITH (connector = 'sqlite', url = 'env:SHOP_URL', table = 'item');
CREATE CACHE all_stock FOR stock WITH (ttl = '1 minute');
CREATE POLICY quick FOR stock WITH (response_time = '10s');

CREATE USER guest; CREATE GROUP visitors; ALTER GROUP visitors ADD MEMBER guest;
GRANT SELECT (job_id, site) ON jobs TO visitors WHERE site = 'south';
"""
CHANGES = """
ALTER TABLE jobs ADD COLUMN queue TEXT DEFAULT 'short';
INSERT INTO jobs VALUES (1, 'north', 'done', 8, '2026-03-01 11:00', 'long');
DELETE FROM jobs WHERE job_id = 4;
"""
# Whatever depends on the day or the machine is left out.
QUESTIONS = [
    "SELECT *, _ts, _origin FROM history(jobs)",
    "SELECT stage, reason, value FROM suspense(jobs)",
    "SELECT name, query FROM system.subscriptions",
    "SELECT name, tuples FROM system.archives",
    "SELECT name FROM system.metrics",
    "SELECT name FROM system.policies",
    'SELECT "table", name, kind, predicate FROM system.producers',
    "FROM system.columns",
    "SHOW ACCOUNTS",
    "SHOW GRANTS",
    "SHOW TOKENS",
    "SHOW SCHEMAS FROM jobs",
    "FROM system.audit",
]
LEFT_OUT = ("system.", "accounting.balances", "accounting.progress")


def write():
    command = Rowtide("log")
    with contextlib.closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO item VALUES (1, 'bolt')"
        )
    Path("notes.txt").write_text("first\n")
    Path("raw.001").write_text("the first events")
    Path("march.log").write_text(
        "".join((PROJECT / "examples/accounting/march.log").read_text().splitlines(True)[:6])
    )
    Rowtide("annex")(
        "sql", "CREATE TABLE rooms (room INT PRIMARY KEY) WITH (partitions = 1); INSERT INTO rooms VALUES (1)"
    )

    with rowtide.connect("log") as db:
        db.execute(DEFINITIONS)
        [made] = db.execute("CREATE TOKEN FOR guest WITH (expires = '3650 days')")
        with db.continuous("SELECT job_id, state FROM jobs", name="alerts") as changes:
            resume = changes.token
        command("worker", "--until-idle")
        db.execute(CHANGES)
        db.publish(
            "jobs", [{"job_id": 5, "site": "south", "cpus": 0}], on_error="suspend", idempotency_key="load-1"
        )

        for project, amount in (("physics", 9000), ("climate", 5000)):
            options = f"--project {project} --amount {amount} --from 2026 --to 2099"
            command("accounting", "allocation", "add", project, *options.split())
        command("accounting", "ingest", "--machine", "alpha", "march.log")
        data = DataManager(db)
        for name in ("NORTH", "SOUTH"):
            data.add_rse(name, Path("stores", name).absolute(), attributes={"tier": 1})
        data.add_scope("run13")
        data.upload("raw.001", rse="NORTH", scope="run13", dataset="raw", metadata={"run": 7})
        data.add_rule("run13:raw", copies=2, rses="tier=1")
        command("worker", "--until-idle")

        tables = [f"{row['database']}.{row['name']}" for row in db.execute("SHOW ALL TABLES")]
        questions = [*QUESTIONS, *(f"FROM {table}" for table in tables if not table.startswith(LEFT_OUT))]
        answers = {sql: answer(db, sql) for sql in questions}

    # Only a server takes a token, so with one and no URL the job's rows wait in the spool.
    os.environ["ROWTIDE_TOKEN"] = "unknown"
    assert Forked(COMMAND, "run", "--job-id", "spooled", "--", "echo", "waiting").wait() == 0
    del os.environ["ROWTIDE_TOKEN"]
    command("backup", "log.backup")
    Path("expected.json").write_text(
        json.dumps({"token": made["token"], "resume": resume, "answers": answers})
    )


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    os.environ.update(VARIABLES)
    KEPT.mkdir(exist_ok=True)
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        write()
        with tarfile.open(KEPT / f"{version('rowtide')}.tar.xz", "x:xz") as archive:
            archive.add(".", filter=anonymous)
