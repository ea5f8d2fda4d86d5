from pathlib import Path

import pytest

from tests.connectors import mysql, scripted
from tests.connectors.databases import Database
from tests.connectors.postgres_helpers import Shop
from tests.connectors.servers import MariaDB
from tests.connectors.sites import served, site  # noqa: F401


@pytest.fixture
def brisk(monkeypatch):
    """These tests start many workers, and would spend most of their time in pauses and in fsync."""
    for name, value in {
        "rowtide.connectors.sinking.supply._POLL_SECONDS": 0.02,
        "rowtide.log.embedded.database._SETTINGS": "PRAGMA synchronous = OFF",
        "rowtide.views.progress._LONGEST_PAUSE_SECONDS": 0.02,
        "rowtide_agents.pulse._GATHERING_SECONDS": 0.005,
        "rowtide_agents.worker._TICK_SECONDS": 0.05,
        "rowtide_connectors.mysql.binlog._WAIT_SECONDS": 0.02,
        "rowtide_connectors.postgres.copies._REVIEW_SECONDS": 0,
        "rowtide_connectors.postgres.copies._REST_FOR_EACH_SECOND_OF_REVIEW": 5,
        "rowtide_connectors.postgres.stream._GATHER_SECONDS": 0.02,
        "rowtide_connectors.postgres.stream._IDLE_SECONDS": 0.05,
    }.items():
        monkeypatch.setattr(name, value)


@pytest.fixture
def pg(postgres, monkeypatch, brisk):
    """A database for a PostgreSQL source."""
    shop = Shop(postgres, monkeypatch)
    yield shop
    shop.remove()


@pytest.fixture(scope="session")
def mariadb(start_server):
    return start_server(MariaDB)


@pytest.fixture
def database(request, brisk):
    """An empty one for a sink: in SQLite, unless the test says which."""
    return Database(request, getattr(request, "param", "sqlite"))


@pytest.fixture
def url(request, tmp_path):
    """The embedded log, unless the test is marked `on_both_logs`."""
    if "brisk" in request.fixturenames:
        request.getfixturevalue("brisk")  # Before the log is opened.
    on_kafka = getattr(request, "param", None) == "kafka"
    return request.getfixturevalue("kafka_url") if on_kafka else str(tmp_path / "log")


@pytest.fixture
def systems(monkeypatch):
    """Installs the scripted connectors, as pip would."""
    monkeypatch.syspath_prepend(Path(__file__).parent / "plugin")
    yield scripted.SYSTEMS
    scripted.SYSTEMS.clear()


@pytest.fixture
def script(systems):
    return systems.setdefault("script", scripted.Script())


@pytest.fixture
def target(systems):
    return systems.setdefault("target", scripted.Target())


@pytest.fixture(scope="session")
def binlog_server(request, start_server):
    return start_server(mysql.MySQL) if mysql.MYSQLD else request.getfixturevalue("mariadb")


@pytest.fixture
def mysql_shop(binlog_server, brisk, db, engine, monkeypatch):
    return mysql.Shop(binlog_server, db, engine, monkeypatch)
