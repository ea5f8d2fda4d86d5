"""Finds an app, and runs this process's share of it."""

import asyncio
import importlib
import sys
import traceback
from pathlib import Path

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import Error, Fenced, SettingsError
from rowtide.host import Host
from rowtide.log import Membership
from rowtide.pandas_hiding import reveal_pandas
from rowtide_agents.faust.app import App
from rowtide_agents.faust.home import Home
from rowtide_agents.faust.ledger import describe, logger
from rowtide_agents.faust.share import TICK_SECONDS, Share
from rowtide_agents.faust.state import require_memory
from rowtide_agents.metrics import WorkerMetrics

_PAUSE_AFTER_FAILURE_SECONDS = 1


def load(reference: str) -> App:
    """Call it on the loop that will run the app, since Faust's objects keep the one that they are made on."""
    module, _, name = reference.partition(":")
    if not all(map(str.isidentifier, [*module.split("."), name])):
        raise SettingsError(f"Write --faust as module:app, not {reference!r}.")
    reveal_pandas()
    sys.path.append(str(Path.cwd()))
    try:
        app = getattr(importlib.import_module(module), name, None)
    except Error:
        raise
    except Exception as error:
        raise SettingsError(f"Cannot import {module}. {describe(error)}{_place(error, module)}") from error
    if not isinstance(app, App):
        raise SettingsError(
            f"{reference} must be an App from rowtide_agents.faust, not {type(app).__name__}."
        )
    return app


def _place(error: Exception, module: str) -> str:
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == module
    ]
    return f" ({frames[-1][0].f_code.co_filename}, line {frames[-1][1]})" if frames else ""


class FaustWorker:
    def __init__(self, app: App, host: Host) -> None:
        self.metrics = WorkerMetrics()
        self._app = app
        self._host = host
        self._share: Share | None = None
        self._stopping = False
        self._app_started = False

    async def run(self) -> None:
        """Work through any outage of the log. When cancelled, finish the events that were delivered."""
        await self._work(until_idle=False)

    async def run_until_idle(self) -> None:
        await self._work(until_idle=True)

    async def _work(self, *, until_idle: bool) -> None:
        app = self._app
        app.finalize()
        if app.conf.autodiscover:
            app.discover()
        for table in app.tables.values():
            require_memory(table)
        home = app.producer.home = await Home.open(app, self._host)
        app.flow_control.resume()
        async with home.engine.log.join(f"{home.id}.workers") as membership:
            await membership.subscribe([home.retries])
            working = asyncio.create_task(self._take_shares(home, membership))
            reasons = [asyncio.create_task(self._raise_failure())]
            reasons += [asyncio.create_task(self._wait_until_idle())] if until_idle else []
            try:
                for task in (await asyncio.wait([working, *reasons], return_when="FIRST_COMPLETED"))[0]:
                    task.result()
            finally:
                await cancel_all(reasons)
                await self._stop(working)

    async def _stop(self, working: asyncio.Task[None]) -> None:
        """Timers stop first, so that the last checkpoint has all that they sent."""
        try:
            if self._app_started:
                await self._app.stop()
            self._stopping = True
            await working
        finally:
            await cancel_all([working])

    async def _take_shares(self, home: Home, membership: Membership) -> None:
        while not self._stopping:
            try:
                # A worker that was paused may have lost its lanes, and must not fence their new owner.
                await membership.rejoin()
                await self._run_share(home, membership)
            except Error as error:
                if isinstance(error, Fenced):
                    logger.info("Another worker took over a lane of %s.", home.own.name)
                elif error.transient and not self._stopping:
                    logger.error("%s", error)
                    await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
                else:
                    raise

    async def _run_share(self, home: Home, membership: Membership) -> None:
        assigned = membership.assigned
        self._share = Share(
            self._app, home, frozenset(each.number for each in assigned), self.metrics.failures
        )
        await self._share.run(self._start_app, lambda: self._stopping or membership.assigned != assigned)

    async def _start_app(self) -> None:
        """Timers, tasks and services start once the tables are first restored."""
        if not self._app_started and not self._stopping:
            self._app_started = True
            await self._app.start()

    async def _raise_failure(self) -> None:
        error = await self._app.failures.get()
        raise Error(f"A timer, task or service of {self._app.conf.id} failed. {describe(error)}") from error

    async def _wait_until_idle(self) -> None:
        while True:
            await asyncio.sleep(4 * TICK_SECONDS)
            if self._share and await self._share.is_idle():
                return
