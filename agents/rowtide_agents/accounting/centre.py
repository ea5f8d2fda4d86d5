"""A centre's accounts, through any connection."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import rowtide
from rowtide.aio import Connection
from rowtide_agents.accounting.decisions import Decision
from rowtide_agents.accounting.tables import NAME
from rowtide_agents.applications import catch_up

_PAUSED = "Charging is paused, so newer jobs are not counted."
_DECISION = f"SELECT {', '.join(Decision._fields)} FROM {NAME}.decisions WHERE request_id = ?"


class Undecided(rowtide.Error):
    """A request is in the log, and will be decided. Send it again with this id to learn how."""

    def __init__(self, message: str, request_id: str) -> None:
        super().__init__(message, request_id)
        self.request_id = request_id

    def __str__(self) -> str:
        return str(self.args[0])


class Centre:
    """On a folder or a cluster with no worker, its calls do the agent's work themselves."""

    def __init__(self, db: Connection, *, patience: timedelta = timedelta(seconds=30)) -> None:
        self.db = db
        self._patience = patience

    async def install(self) -> None:
        """Make the database `accounting`, unless it is there."""
        await self.db.execute(f"CREATE APPLICATION IF NOT EXISTS {NAME}")

    async def require_installed(self) -> None:
        try:
            await self.db.execute(f"DESCRIBE {NAME}.progress")
        except rowtide.NotFound:
            raise rowtide.NotFound(
                "There are no accounts here yet. Begin with rowtide accounting ingest."
            ) from None

    async def catch_up(self, *, afresh: bool = False) -> None:
        await catch_up(self.db, NAME, afresh=afresh)

    async def query(
        self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> rowtide.Result:
        """A latest query, which warns if charging is paused or behind."""
        await self.catch_up()
        result = await self.db.latest(sql, parameters)
        if await self.is_paused("charging"):
            result.warnings.append(_PAUSED)
        return result

    async def settle(self) -> list[str]:
        """Wait for the agent to take in what was acknowledged. Gives warnings if it is paused or behind."""
        await self.catch_up()
        progress = await self.db.latest(f"SELECT is_paused FROM {NAME}.progress")
        return progress.warnings + [_PAUSED for row in progress if row["is_paused"]]

    async def has_suspended(self) -> bool:
        """Whether any job waits in suspense. Everyone may know that, but not whose or how many."""
        return bool(await self.db.latest(f"SELECT 1 FROM {NAME}.progress WHERE has_suspended"))

    async def is_paused(self, activity: str) -> bool:
        return bool(
            await self.db.latest(f"SELECT activity FROM {NAME}.pauses WHERE activity = ?", [activity])
        )

    async def hold(
        self,
        *,
        machine: str,
        user_name: str,
        project: str | None,
        processors: int,
        wall_seconds: int,
        **more: Any,
    ) -> Decision:
        """Admit a job, and set aside the most that it can cost. `more` are other columns of `requests`."""
        job: dict[str, Any] = {"processors": processors, "wall_seconds": wall_seconds}
        return await self.ask("hold", machine=machine, user_name=user_name, project=project, **job, **more)

    async def release(self, machine: str, hold_id: str) -> Decision:
        return await self.ask("release", machine=machine, hold_id=hold_id)

    async def grant(self, allocation: str, amount: Decimal | int, note: str | None = None) -> Decision:
        """On top of the allocation's own amount."""
        return await self.ask("grant", target=allocation, amount=amount, note=note)

    async def withdraw(self, allocation: str, amount: Decimal | int, note: str | None = None) -> Decision:
        """Take back some of what `grant` gave."""
        await self.settle()
        return await self.ask("withdrawal", source=allocation, amount=amount, note=note)

    async def transfer(
        self, source: str, target: str, amount: Decimal | int, note: str | None = None
    ) -> Decision:
        await self.settle()
        return await self.ask("transfer", source=source, target=target, amount=amount, note=note)

    async def refund(
        self, run_id: str, amount: Decimal | int | None = None, note: str | None = None
    ) -> Decision:
        """All that is left of its charge, unless an amount is given."""
        await self.settle()
        return await self.ask("refund", run_id=run_id, amount=amount, note=note)

    async def ask(
        self, kind: str, *, request_id: str | None = None, idempotency_key: str | None = None, **columns: Any
    ) -> Decision:
        """Publish a request, and wait for its decision. The same `request_id` is decided only once."""
        request_id, loop = request_id or uuid.uuid4().hex, asyncio.get_running_loop()
        request = {"request_id": request_id, "kind": kind, **columns}
        await self.db.publish(f"{NAME}.requests", [request], idempotency_key=idempotency_key)
        deadline = loop.time() + self._patience.total_seconds()
        while True:
            await catch_up(self.db, NAME, "decisions")
            for row in (result := await self.db.latest(_DECISION, [request_id])):
                return Decision(**row)
            if not result.warnings:
                raise rowtide.AlreadyExists(f"Another account has used the request id {request_id}.")
            if loop.time() > deadline:
                raise Undecided(
                    f"The request {request_id} is not decided yet. {result.warnings[0]}", request_id
                )
            await asyncio.sleep(0.1)
