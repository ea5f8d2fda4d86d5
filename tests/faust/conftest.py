import asyncio
from contextlib import asynccontextmanager

import pytest

from rowtide.concurrency.tasks import cancel_all
from rowtide.host import Host
from rowtide.settings import Settings
from rowtide_agents.faust.running import FaustWorker


class Workers:
    """Runs apps in this process, each with a connection of its own."""

    def __init__(self, url):
        self.url = url

    @asynccontextmanager
    async def host(self):
        host = await Host.open(Settings.load(url=self.url))
        try:
            yield host
        finally:
            await host.close()

    async def until_idle(self, app):
        async with self.host() as host, asyncio.timeout(60):
            await FaustWorker(app, host).run_until_idle()

    @asynccontextmanager
    async def running(self, app):
        async with self.host() as host:
            task = asyncio.create_task(FaustWorker(app, host).run())
            try:
                yield host
            finally:
                await cancel_all([task])
                if not task.cancelled():
                    task.result()


@pytest.fixture
def workers(url):
    return Workers(url)
