"""Lets an application's commands work on a folder or a cluster that has no worker."""

import asyncio
import random
from contextlib import suppress
from typing import NoReturn
from weakref import WeakKeyDictionary

from rowtide.aio import Connection
from rowtide.applications.databases import prompt
from rowtide.applications.progress import Goal, is_due
from rowtide.catalog.applications import Installed
from rowtide.concurrency.tasks import all_of, cancel_all
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.session import Session
from rowtide.views.progress import looks
from rowtide_agents.applications.agent import ApplicationAgent
from rowtide_agents.applications.duty import DutyAgent
from rowtide_agents.applications.relay import RelayAgent
from rowtide_agents.runner import Task

_FIRST_RETREAT_SECONDS = 0.5
_LONGEST_RETREAT_SECONDS = 8
_PUBLISHING_SECONDS = 0.05

_helping = WeakKeyDictionary[Engine, asyncio.Lock]()


async def catch_up(db: Connection, name: str, output: str | None = None, *, afresh: bool = False) -> None:
    """If the connection is direct and no worker is alive, run the agent here until `output` is up to date.

    With `afresh` it takes a step even if the log holds nothing new.
    """
    if not (engine := _direct(db)):
        return
    async with _helping.setdefault(engine, asyncio.Lock()):
        await engine.catalog.refresh()
        application = engine.catalog.applications.find(name)
        if not application or await engine.heartbeats.any_worker():
            return
        if output not in application.answers and (afresh or await is_due(engine.log, application)):
            await engine.log.append([prompt(application)])
        goal, retreat = Goal(engine.log, application, output), _FIRST_RETREAT_SECONDS
        while not await goal.is_reached() and not await engine.heartbeats.any_worker():
            with suppress(Fenced):
                await _run(engine, application, goal)
                return
            # Another command is doing the same, and will take in this one's input too if it is left to.
            with suppress(TimeoutError):
                async with asyncio.timeout(random.uniform(retreat, 2 * retreat)):
                    await _reach(goal)
            retreat = min(2 * retreat, _LONGEST_RETREAT_SECONDS)


async def stand_in(db: Connection, name: str) -> None:
    """Under the same terms, do an application's duties here until cancelled. It waits out a live worker."""

    async def publish() -> NoReturn:
        while True:
            await catch_up(db, name)
            await asyncio.sleep(_PUBLISHING_SECONDS)

    if engine := _direct(db):
        async for _ in looks():
            if not await engine.heartbeats.any_worker():
                break
        if application := engine.catalog.applications.find(name):
            duties = (DutyAgent(engine, application, each) for each in application.duties)
            await all_of([publish(), *(each.run(_unheard) for each in duties)])


def _direct(db: Connection) -> Engine | None:
    session = db.backend
    return session.engine if isinstance(session, Session) and not session.access.account else None


def _unheard(status: Status) -> None:
    """A command that spoke for its tasks would be taken for a worker."""


async def _run(engine: Engine, application: Installed, goal: Goal) -> None:
    if application.has_database:
        work = RelayAgent(engine, application).run(_unheard)
    else:
        work = Task(engine, ApplicationAgent(engine, application), 0).run()
    working = [asyncio.create_task(each) for each in (work, _reach(goal))]
    try:
        done, _ = await asyncio.wait(working, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(working)


async def _reach(goal: Goal) -> None:
    async for _ in looks():
        if await goal.is_reached():
            return
