import asyncio

import pytest

from rowtide.host import Host
from rowtide.mediation.links import Connections
from rowtide.settings import Settings
from tests.connectors.conftest import brisk, pg, url  # noqa: F401
from tests.mediation.caches.helpers import Hospital, Insider


class Scans(list):
    """What sources have been asked for. While `gate` is shut, a scan that has begun gives no rows."""

    def __init__(self):
        self.gate = asyncio.Event()
        self.gate.set()
        self.holds = lambda request: True
        self.held = 0


@pytest.fixture
def scans(monkeypatch):
    seen, scan = Scans(), Connections.scan

    async def watched(connections, entry, request):
        seen.append(request)
        for batch in [each async for each in scan(connections, entry, request)]:
            if not seen.gate.is_set() and seen.holds(request):
                seen.held += 1
                await seen.gate.wait()
            yield batch

    monkeypatch.setattr(Connections, "scan", watched)
    return seen


@pytest.fixture
async def hospital(db, tmp_path):
    made = Hospital(tmp_path / "hospital.db")
    await db.execute(f"CREATE FOREIGN TABLE t WITH ({made.options})")
    return made


@pytest.fixture
async def insider(log_url):
    host = await Host.open(Settings.load(url=log_url))
    yield Insider(host)
    await host.close()
