"""Whether an application's agent has taken in all that was acknowledged."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from rowtide.access.access import Access
from rowtide.catalog import Table
from rowtide.catalog.applications import Installed
from rowtide.coordination.changelog import StateEntry
from rowtide.engine import Engine
from rowtide.log import Log, Partition, Positions
from rowtide.views.health import NO_WORKER, Trouble, trouble_of_agent
from rowtide.views.progress import goal_of, last_look, looks, short_of

DUE = b"\xffdue"
"""The state's key for when the agent next has work with no input. It sorts last, so it is quick to find."""


async def is_due(log: Log, application: Installed) -> bool:
    """Whether time alone calls for a step."""
    due = await StateEntry(log, Partition(application.changelog, 0), DUE).value()
    return bool(due and datetime.fromisoformat(due.decode()) <= datetime.now(UTC))


class Goal:
    """What is in the log at the first look, and any steps that the agent then asks for itself."""

    def __init__(self, log: Log, application: Installed, output: str | None = None) -> None:
        self._log = log
        self._application = application
        self._inputs = application.inputs_behind(output)
        self._positions: Positions = {}

    async def is_reached(self) -> bool:
        log, prompts = self._log, self._application.prompts
        self._positions = self._positions or await goal_of(log, self._inputs, None)
        while not await short_of(log, self._application.agent_id, self._positions):
            # A relay's prompts are other people's, which may never stop.
            asks = prompts in self._inputs and not self._application.has_database
            ends = await log.ends(prompts.partitions) if asks else {}
            if ends.items() <= self._positions.items():
                return True
            self._positions = ends
        return False


async def staleness(engine: Engine, table: Table, access: Access, deadline: float) -> str | None:
    """Wait for the agent, if one writes this table. Gives a warning if that was in vain."""
    if not (application := engine.catalog.applications.writer_of(table)):
        return None
    goal, loop = Goal(engine.log, application, table.name.table), asyncio.get_running_loop()
    trouble = None
    with suppress(TimeoutError):
        async with last_look(deadline):
            async for _ in looks():
                if await goal.is_reached() and not await _is_overdue(engine, application, table):
                    return None
                if (
                    trouble := await trouble_of_agent(engine, application.agent_id)
                ) or loop.time() > deadline:
                    break
    return f"{table.name} may be out of date: {_cause(application, trouble, access)}"


async def _is_overdue(engine: Engine, application: Installed, output: Table) -> bool:
    """A worker would take the step within a second."""
    if (
        application.has_database
        or output.name.table in application.answers
        or await engine.heartbeats.any_worker()
    ):
        return False
    return await is_due(engine.log, application)


def _cause(application: Installed, trouble: Trouble | None, access: Access) -> str:
    if trouble is None:
        return f"the {application.name} agent is still behind."
    if trouble.state == "no worker":
        return NO_WORKER
    return f"the {application.name} agent has failed. {trouble.error if access.is_admin else ''}".strip()
