from pathlib import Path

import pytest

import rowtide
from tests.views.driver import Tables

CASES = Path(__file__).with_name("cases")


@pytest.fixture(scope="session")
def defined(tmp_path_factory):
    """A session that knows the cases' tables. Nothing is published to them."""
    with rowtide.connect(tmp_path_factory.mktemp("cases")) as db:
        db.execute((CASES / "tables.sql").read_text())
        yield db._resource._inner


@pytest.fixture
def tables(defined):
    return Tables(defined)


@pytest.fixture
def log_url(request, tmp_path):
    """A folder, unless the test is marked `on_both_logs`."""
    on_kafka = getattr(request, "param", None) == "kafka"
    return request.getfixturevalue("kafka_url") if on_kafka else str(tmp_path / "log")


@pytest.fixture
async def db(log_url, monkeypatch):
    # However busy the machine is, a query waits for a worker that is there.
    monkeypatch.setattr("rowtide.views.freshness.WAIT_SECONDS", 60)
    async with rowtide.aio.connect(log_url) as connection:
        yield connection


@pytest.fixture(autouse=True)
def tables_answer_for_themselves(monkeypatch):
    """A view is held against its SELECT run once, which the mediator would answer from that very view."""
    monkeypatch.setattr("rowtide.mediation.views.equivalent_of", lambda *_: None)
