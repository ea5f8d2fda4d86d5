"""What the tests of views in a log share. They use the public API, and a worker in this process."""

import math
import time
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest

import rowtide
from rowtide_agents.worker import Worker
from tests.engine.helpers import running, tuples
from tests.support import eventually
from tests.views.driver import rounded

JOBS = """
CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, site TEXT, cpus INT) WITH (partitions = 3);
INSERT INTO jobs VALUES (1, 'RAL', 4), (2, 'RAL', 8), (3, 'PIC', 1), (4, NULL, 2)
"""
BY_SITE = "SELECT site, count(*) AS jobs, sum(cpus) AS cpus FROM jobs GROUP BY site"

on_both_logs = pytest.mark.parametrize("log_url", ["embedded", "kafka"], indirect=True)


def view(name, query, options="partitions = 2", *, replace=False):
    return f"CREATE {'OR REPLACE ' * replace}MATERIALIZED VIEW {name} WITH ({options}) AS {query}"


async def rows(db, sql):
    """In order, from an answer with no warning."""
    result = await db.execute(sql)
    assert result.warnings == []
    return sorted(tuples(result), key=repr)


async def check(db, name, query):
    assert rounded(await rows(db, f"FROM {name}")) == rounded(await rows(db, query))


async def shown(db, name):
    return next(row for row in await db.execute("SHOW VIEWS") if row["name"] == name)


async def until_state(db, name, state):
    async def reached():
        row = await shown(db, name)
        return row["state"] == state and row

    return await eventually(reached)


async def refusal(db, sql, error=rowtide.Error):
    with pytest.raises(error) as refused:
        await db.execute(sql)
    return str(refused.value)


def move_log_clock(monkeypatch, **duration):
    """Sets a folder's clock this far ahead of the machine's, and has workers keep looking at it."""
    shift = timedelta(**duration) // timedelta(microseconds=1) * 1000
    monkeypatch.setattr(
        "rowtide.log.embedded.clock.time", SimpleNamespace(time_ns=lambda: time.time_ns() + shift)
    )
    monkeypatch.setattr("rowtide.coordination.log_clock._MEASURE_EVERY_MS", 50)
    # Or a measurement from just before the leap would still stand.
    monkeypatch.setattr(
        "rowtide.coordination.log_clock._ticks", lambda: time.monotonic() * 1000 + shift / 1e6
    )
    # A leap is no silence of the workers'.
    monkeypatch.setattr("rowtide.coordination.heartbeats._SILENCE_SECONDS", math.inf)


@asynccontextmanager
async def working(engine):
    worker = Worker(engine)
    async with running(worker.run()):
        await eventually(engine.heartbeats.any_worker)
        yield worker
