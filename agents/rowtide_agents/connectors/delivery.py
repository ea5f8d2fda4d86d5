"""Hands a sink its changes: the next are read and selected while its thread writes the last."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping

from rowtide.catalog.connectors import Connector
from rowtide.concurrency.tasks import cancel_all
from rowtide.connectors.progress import Progress
from rowtide.connectors.protocol import Sink
from rowtide.connectors.running import Running
from rowtide.connectors.sinking.place import Place
from rowtide.connectors.sinking.refusals import suspended, write_what_fits
from rowtide.connectors.sinking.selection import Selected, Selection
from rowtide.connectors.sinking.supply import Interrupted, Step
from rowtide.connectors.sinking.taken import Taken
from rowtide.coordination.heartbeats import Status
from rowtide.engine import Engine
from rowtide.log import Records, Writer
from rowtide.views.progress import goal_of

_BETWEEN_NOTES_SECONDS = 0.5
_SUSPENSE_HELD_BYTES = 4 * 2**20


class Delivery:
    def __init__(
        self,
        engine: Engine,
        connector: Connector,
        selection: Selection,
        sink: Running[Sink],
        writer: Writer,
    ) -> None:
        self._engine = engine
        self._connector = connector
        self._selection = selection
        self._sink = sink
        self._writer = writer
        self._suspense: list[Records] = []
        self._unnoted: Place | None = None
        self._noting: asyncio.Task[None] | None = None

    async def run(self, steps: AsyncGenerator[Step], report: Callable[[Status], None]) -> None:
        goal = await goal_of(self._engine.log, self._connector.inputs, None)
        upcoming = asyncio.create_task(self._next(steps))
        try:
            while True:
                step, selected = await upcoming
                if self._noting and self._noting.done():
                    await self._finish_noting()
                if not self._engine.catalog.connectors.is_in_force(self._connector):
                    return
                upcoming = asyncio.create_task(self._next(steps))
                if step.taken and selected:
                    await self._write(step, step.taken, selected)
                if step.place:
                    await self._commit(step.place)
                    reached = step.place.positions(self._connector)
                    report("starting" if any(reached[each] < goal[each] for each in goal) else "running")
        except Interrupted:
            await self._finish_noting()
            raise
        finally:
            await cancel_all(filter(None, [upcoming, self._noting]))

    async def _next(self, steps: AsyncGenerator[Step]) -> tuple[Step, Selected | None]:
        step = await anext(steps)
        if step.taken is None or not len(step.taken.rows):
            return step, None
        taken, selected = await asyncio.to_thread(self._selected, step.taken)
        return step._replace(taken=taken), selected

    def _selected(self, taken: Taken) -> tuple[Taken, Selected]:
        taken = taken if self._selection.shape.is_history else taken.netted(self._selection.table)
        return taken, self._selection.apply(taken)

    async def _write(self, step: Step, taken: Taken, selected: Selected) -> None:
        changes, rows, reasons = selected
        if len(changes):
            refused = await self._sink.call(write_what_fits, self._sink.plugin, changes)
            reasons = reasons | {int(rows[row]): reason for row, reason in refused.items()}
        self._suspend(taken, reasons)
        if sum(each.values.nbytes for each in self._suspense) > _SUSPENSE_HELD_BYTES:
            await self._commit_suspense()

    def _suspend(self, taken: Taken, reasons: Mapping[int, str]) -> None:
        if reasons:
            catalog = self._engine.catalog
            self._suspense.append(suspended(catalog, self._connector, self._selection, taken, reasons))

    async def _commit(self, place: Place) -> None:
        """The order of these lines is the guarantee. Only the target's commit cannot be repeated."""
        await self._commit_suspense()
        await self._sink.call(self._sink.plugin.commit, place.text(self._connector))
        if not self._sink.plugin.keeps_position:
            await self._note(place)
            return
        self._unnoted = place
        if not self._noting or self._noting.done():
            await self._finish_noting()
            self._noting = asyncio.create_task(self._keep_noting())

    async def _commit_suspense(self) -> None:
        if self._suspense:
            await self._finish_noting()
            async with self._writer.transaction() as transaction:
                await transaction.append(self._suspense)
        self._suspense = []

    async def _keep_noting(self) -> None:
        """The log learns the newest place in its own time, for trimming and for the lag."""
        while place := self._unnoted:
            self._unnoted = None
            await self._note(place)
            await asyncio.sleep(_BETWEEN_NOTES_SECONDS if self._unnoted else 0)

    async def _finish_noting(self) -> None:
        if self._noting:
            await self._noting
        self._noting = None

    async def _note(self, place: Place) -> None:
        connector, context = self._connector, self._sink.plugin.context
        async with self._writer.transaction() as transaction:
            await transaction.append([*context.records, Progress(place.text(connector)).records(connector)])
            await transaction.advance(connector.agent_id, place.positions(connector))
        context.records = []
