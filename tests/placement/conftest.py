import time

import pytest

from rowtide.errors import ConnectorError
from rowtide.host import Host
from rowtide.settings import Settings
from rowtide_connectors.foreign.sqlite import SQLiteTable
from tests.placement.sites import DELAY, Site


@pytest.fixture
def url(request, tmp_path, monkeypatch):
    """The embedded log, unless the test asks for both."""
    monkeypatch.setattr("rowtide.log.embedded.database._SETTINGS", "PRAGMA synchronous = OFF")
    on_kafka = getattr(request, "param", None) == "kafka"
    return request.getfixturevalue("kafka_url") if on_kafka else str(tmp_path / "log")


@pytest.fixture
async def site(url, db, tmp_path, monkeypatch):
    def scan(self, request):
        trouble = made.troubles.get(self.options.table)
        if trouble == "down":
            raise ConnectorError("It is down.")
        time.sleep(DELAY if trouble else 0)
        yield from unimpeded(self, request)

    unimpeded = SQLiteTable.scan
    monkeypatch.setattr(SQLiteTable, "scan", scan)
    host = await Host.open(Settings.load(url=url))
    yield (made := Site(db, host, tmp_path))
    await host.close()
