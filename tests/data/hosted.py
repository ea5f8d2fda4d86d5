"""Data management on a real log, with workers that are processes."""

import subprocess
import time
from contextlib import contextmanager

from rowtide_agents.data.application import DATA
from rowtide_agents.data.catalog.mapping import KINDS
from tests.forking import COMMAND, Forked


def until(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"{check} still gave {result!r}"
        time.sleep(0.02)
    return result


@contextmanager
def working(url, prelude=""):
    with Forked(prelude + COMMAND, "--url", url, "worker", stderr=subprocess.DEVNULL) as worker:
        try:
            yield worker
        finally:
            worker.terminate()


def command(url, *arguments):
    with Forked(
        COMMAND, "--url", url, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        output, errors = run.communicate()
    return subprocess.CompletedProcess(arguments, run.returncode, output, errors)


def work_until_idle(url):
    ran = command(url, "worker", "--until-idle")
    assert ran.returncode == 0, ran.stderr


def sql(db, query, parameters=None, *, kind="latest"):
    result = db.execute(query, parameters, kind=kind)
    assert result.warnings == []
    return [tuple(row.values()) for row in result]


def catalog_of(db):
    async def find(connection):
        engine = connection.backend.engine
        await engine.catalog.refresh()
        return engine.databases.of(engine.catalog.applications.find("data"))

    return db.run(find)


def assert_published(db):
    """The tables in the log are the catalog's, but that transfers stay there once they have ended."""
    for name in set(DATA.outputs) - {"events"}:
        with catalog_of(db).reading() as work:
            stored = [KINDS[name].layout.values_of(row) for row in work.find(KINDS[name])]
        where = "WHERE ended_at IS NULL" if name == "transfers" else ""
        published = sql(db, f"FROM data.{name} {where}")
        assert sorted(published, key=_key(name)) == sorted(stored, key=_key(name)), name


def _key(name):
    layout = KINDS[name].layout
    return lambda row: [row[layout.columns.index(column)] for column in layout.key]
