"""Lets an application's commands work on a folder or a cluster that has no worker."""

import asyncio
import random
from contextlib import suppress
from weakref import WeakKeyDictionary

from rowtide.aio import Connection
from rowtide.applications.progress import Goal, is_due, prompt
from rowtide.catalog.applications import Installed
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.session import Session
from rowtide.tasks import cancel_all
from rowtide.views.progress import looks
from rowtide_agents.applications.agent import ApplicationAgent
from rowtide_agents.runner import Task

_FIRST_RETREAT_SECONDS = 0.5
_LONGEST_RETREAT_SECONDS = 8

_helping = WeakKeyDictionary[Engine, asyncio.Lock]()


async def catch_up(db: Connection, name: str, output: str | None = None, *, afresh: bool = False) -> None:
    """If the connection is direct and no worker is alive, run the agent here until `output` is up to date.

    With `afresh` it takes a step even if the log holds nothing new.
    """
    session = db.backend
    if not isinstance(session, Session) or session.access.account:
        return
    engine = session.engine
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


async def _run(engine: Engine, application: Installed, goal: Goal) -> None:
    task = Task(engine, ApplicationAgent(engine, application), 0)
    working = [asyncio.create_task(each) for each in (task.run(), _reach(goal))]
    try:
        done, _ = await asyncio.wait(working, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(working)


async def _reach(goal: Goal) -> None:
    async for _ in looks():
        if await goal.is_reached():
            return
