import pytest

import rowtide
from tests.mediation.sources import sqlite_table


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr("rowtide.system.watcher.EVERY_SECONDS", 0.02)
    monkeypatch.setattr("rowtide.survey.survey.SHARED_SECONDS", 0)


@pytest.fixture
async def direct(tmp_path):
    async with rowtide.aio.connect(tmp_path / "log") as db:
        yield db


@pytest.fixture
async def admin(server):
    async with rowtide.aio.connect(server.url, origin="loader") as db:
        yield db


@pytest.fixture
async def ana(server):
    async with rowtide.aio.connect(server.url, token=server.token_for("ana"), origin="node7") as db:
        yield db


@pytest.fixture
def source(tmp_path):
    """The options that reach a new SQLite file."""
    columns = "id INTEGER PRIMARY KEY, name TEXT, state TEXT"
    return lambda name: sqlite_table(tmp_path / f"{name}.db", columns, [(1, "Ada", "CA")])
