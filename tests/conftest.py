"""Gives each test an empty log: a folder, a real Kafka cluster, or a folder behind a server."""

import gc
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest

import rowtide.aio
from rowtide.access.accounts import Accounts
from rowtide.access.grants import PUBLIC, change_grants, securables
from rowtide.backend import Options
from rowtide.engine import Engine
from rowtide.host import Host
from rowtide.settings import Settings
from rowtide.sql.dialect import parse_one
from tests.connectors.servers import Postgres, program
from tests.kafka_broker import Admin, quick_broker
from tests.serving import Served
from tests.spare_ducks import borrow_duck
from tests.stores import places, s3_server, webdav_server  # noqa: F401
from tests.support import require

LONGEST_FILES = [
    "connectors/test_pgbench.py",
    "chaos/test_short_runs.py",
    "views/test_grid_trace.py",
    "accounting/test_kills.py",
    "cli/test_grid_trace.py",
    "data/test_hosting.py",
    "data/test_whole_life.py",
    "data/test_stateful.py",
    "cli/test_data.py",
    "deploy/test_compose.py",
    "demo/test_live.py",
    "console/test_pages.py",
    "console/test_queries.py",
    "backup/test_moving.py",
    "cli/test_commands.py",
    "http/test_every_route.py",
    "demo/test_starting_and_stopping.py",
    "engine/test_latest.py",
    "log/test_kafka_faults.py",
    "registry/test_failover.py",
    "server/test_serve.py",
    "monitoring/test_served.py",
    "monitoring/test_recording.py",
    "server/test_accounts.py",
    "sandbox/test_limits.py",
    "subscriptions/test_faults.py",
    "subscriptions/test_sharing.py",
    "test_tasks.py",
    "test_docs.py",
]
"""These start first, so that the processes end together."""


class Address(NamedTuple):
    url: str
    """What a user connects to."""
    log_url: str


def pytest_configure() -> None:
    """Tests start hundreds of programs, which need not each compile their modules or start numpy's threads."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish() -> None:
    """Each full collection would walk every library and every test."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_xdist_auto_num_workers() -> int:
    """Each process has a broker to itself, since tests delete every topic."""
    return 0 if os.environ.get("ROWTIDE_TEST_KAFKA") else 3


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ROWTIDE_CACHE_DIR", str(folder))
    monkeypatch.setenv("XDG_DATA_HOME", f"{folder}-home")
    return folder


@pytest.fixture(autouse=True)
def spare_ducks() -> Iterator[None]:
    with mock.patch("rowtide.engine.open_duck", borrow_duck):
        yield


@pytest.fixture(scope="session")
def kafka_programs() -> None:
    for name in ("java", "mvn"):
        require(shutil.which(name), f"{name} to run Kafka")


@pytest.fixture(scope="session")
def kafka_broker(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The "host:port" of a broker started for this session, or of the one in ROWTIDE_TEST_KAFKA."""
    if address := os.environ.get("ROWTIDE_TEST_KAFKA"):
        if topics := Admin(address).topics():
            pytest.exit(
                f"Tests delete every topic, and ROWTIDE_TEST_KAFKA={address} holds {len(topics)}, "
                f"such as {min(topics)}. Give an empty cluster.",
                returncode=pytest.ExitCode.USAGE_ERROR,
            )
        yield address
        return
    request.getfixturevalue("kafka_programs")
    broker = quick_broker(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker.address
    broker.kill()
    shutil.rmtree(broker.folder / "topics")


@pytest.fixture(scope="session")
def kafka_admin(kafka_broker: str) -> Admin:
    return Admin(kafka_broker)


@pytest.fixture
def kafka_url(kafka_broker: str, kafka_admin: Admin) -> Iterator[str]:
    """The URL of a cluster with no topics. Group and writer names outlive a test."""
    kafka_admin.delete_all_topics()
    yield f"kafka://{kafka_broker}"
    kafka_admin.delete_all_topics()


@pytest.fixture(scope="session")
def start_server():
    """Makes a server of one's own, for a test that needs other settings. It lasts as long as the session."""
    servers = []

    def start(kind, *settings):
        for name in kind.PROGRAMS:
            require(program(name), f"{name} to run {kind.__name__}")
        servers.append(kind(*settings))
        return servers[-1].start()

    yield start
    for server in servers:
        server.remove()


@pytest.fixture(scope="session")
def postgres(start_server):
    """A test that stops it starts it again."""
    return start_server(Postgres)


@pytest.fixture(scope="session")
def lasting_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ROWTIDE_CACHE_DIR", raising=False)
        server = Served(tmp_path_factory.mktemp("served")).start()
    yield server
    server.stop()


@pytest.fixture
def server(lasting_server: Served, monkeypatch: pytest.MonkeyPatch) -> Iterator[Served]:
    """A server on a folder, emptied after each test. Connections to it are an admin's by default."""
    monkeypatch.setenv("ROWTIDE_TOKEN", lasting_server.token)
    yield lasting_server
    lasting_server.call(_empty(lasting_server.host))


async def _empty(host: Host) -> None:
    catalog, session = host.engine.catalog, host.session()
    await catalog.refresh()
    for table in catalog.tables("main", foreign=True):
        if catalog.find(table.name):
            await catalog.drop_table(table.name, cascade=True)
    for database in set(catalog.databases()) - {"main", "system"}:
        await catalog.drop_database(database, cascade=True)
    for account in Accounts(catalog.journal).all():
        if account.name != "admin":
            await session.execute(parse_one(f'DROP {account.kind} "{account.name}"'), {}, Options())
    for target in securables(catalog).values():
        await change_grants(catalog, [PUBLIC], target, lambda *_: [])


@pytest.fixture(params=["embedded", "kafka", "served"])
def address(request: pytest.FixtureRequest, tmp_path: Path) -> Address:
    """Each way to an empty log."""
    if request.param == "served":
        server = request.getfixturevalue("server")
        return Address(server.url, server.log_url)
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else str(tmp_path / "log")
    return Address(url, url)


@pytest.fixture(params=["embedded", "served"])
def local_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """For behaviour that does not depend on the log."""
    return request.getfixturevalue("server").url if request.param == "served" else str(tmp_path / "local")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    def is_served(item: pytest.Item) -> bool:
        return hasattr(item, "callspec") and "served" in map(str, item.callspec.params.values())

    items[:] = [item for item in items if not (item.get_closest_marker("direct") and is_served(item))]
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture(params=["embedded", "kafka"])
def url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """An empty log of each kind."""
    if request.param == "kafka":
        return str(request.getfixturevalue("kafka_url"))
    return str(tmp_path / "log")


@pytest.fixture
def log_url(url: str) -> str:
    """Override it where `url` may be a server's."""
    return url


@pytest.fixture
async def db(url: str) -> AsyncIterator[rowtide.aio.Connection]:
    async with rowtide.aio.connect(url) as connection:
        yield connection


@pytest.fixture
async def engine(log_url: str, tmp_path: Path) -> AsyncIterator[Engine]:
    """Another process's view of the same log: a worker, or a foreign client."""
    opened = await Engine.open(Settings.load(url=log_url, cache_dir=tmp_path / "worker-cache"))
    yield opened
    await opened.close()


@pytest.fixture
def move_clock(monkeypatch):
    """Puts this machine's clock forward. The log's stays right."""

    def move(**duration):
        shift = timedelta(**duration) // timedelta(microseconds=1) * 1000
        monkeypatch.setattr("rowtide.clock.time", SimpleNamespace(time_ns=lambda: time.time_ns() + shift))

    return move
