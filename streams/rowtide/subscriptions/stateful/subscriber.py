"""A subscriber with a dataflow of its own.

Nothing of a run is kept. After any break the query runs again from where its tables began, and gives `reset`.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import TypeVar

from rowtide.catalog import Table
from rowtide.errors import PositionLost, TopicGone
from rowtide.log import Batch
from rowtide.queries.visibility import Horizon
from rowtide.sql.duck import Interrupter
from rowtide.sql.stoppable import StoppableDuck
from rowtide.state import scratch_state
from rowtide.subscriptions.changes import SNAPSHOT_END, Matches
from rowtide.subscriptions.offering import OfferingSubscriber
from rowtide.subscriptions.starting import require_beginnings
from rowtide.subscriptions.stateful.computation import Computation
from rowtide.subscriptions.stateful.planning import Compiled
from rowtide.subscriptions.stateful.reading import SourceReader, Step, in_steps, rows_in_a_step
from rowtide.subscriptions.subscriber import Order, Services, Subscriber
from rowtide.subscriptions.tokens import Token, positions_of

T = TypeVar("T")

_EXPIRY_SECONDS = 0.5
_ATTEMPTS = 3


async def compile_order(services: Services, order: Order) -> Compiled:
    def compile(interrupter: Interrupter) -> Compiled | None:
        with (duck := StoppableDuck(services.engine.batch_duck)).heeding(interrupter):
            return Compiled.of(order.query, order.access, duck)

    while not (compiled := await services.depot.workers.run(order.account, compile)):
        pass
    return compiled


class StatefulSubscriber(OfferingSubscriber):
    def __init__(
        self,
        services: Services,
        order: Order,
        compiled: Compiled,
        token: Token,
        warnings: Sequence[str],
        on_close: Callable[[Subscriber], None],
    ) -> None:
        super().__init__(services, order, token, warnings, on_close)
        self._compiled = compiled

    @property
    def tables(self) -> Sequence[Table]:
        return [scan.table for scan in self._compiled.scans]

    @property
    def key(self) -> Sequence[str]:
        return self._compiled.plan.key

    def _fits(self) -> bool:
        return self._compiled.basis.is_current(self.order.access)

    async def _plan_again(self) -> None:
        for scan in self._compiled.scans:
            self._services.engine.catalog.current(scan.table)
        compiled = await compile_order(self._services, self.order)
        compiled.layout.require(self.token)
        for scan in compiled.scans:
            Horizon.of(scan, self.token.since)
        self._compiled = compiled

    async def _catch_up(self) -> None:
        """It goes on for as long as the plan fits."""
        attempts_left = _ATTEMPTS
        while True:
            await require_beginnings(self._services.engine, self._compiled.layout, self.token)
            before = self.token.place
            try:
                return await self._run()
            except (PositionLost, TopicGone):
                # Only what a bare table has lost is lost to the answer.
                if not await self._still_current():
                    return None
                attempts_left = attempts_left - 1 if self.token.place == before else _ATTEMPTS
                if not attempts_left:
                    raise

    async def _run(self) -> None:
        engine, compiled = self._services.engine, self._compiled
        sources = [SourceReader(engine, compiled, n, self.token.since) for n in range(len(compiled.scans))]
        async with self._computation() as computation:
            async with aclosing(self._so_far(sources)) as steps:
                async for step in steps:
                    await self._work(partial(computation.gather, step))
            # A tuple of a schema that the plan does not know has been passed over.
            if not await self._still_current():
                return
            await self._work(computation.finish_snapshot)
            reached = self._at(sources)
            await self._offer(Matches.reset(compiled.schema, self.key), reached.torn())
            while page := await self._work(computation.next_page):
                await self._offer(page, reached.torn())
            await self._offer(Matches.mark(SNAPSHOT_END, compiled.schema), reached)
            await self._follow(computation, sources)

    async def _so_far(self, sources: Sequence[SourceReader]) -> AsyncGenerator[Step]:
        """It leaves all the readings of one table at the same place."""
        for source, (_, beginning) in zip(sources, self._compiled.layout.beginnings(self.token), strict=True):
            async with aclosing(source.begin(beginning)) as steps:
                async for step in steps:
                    yield step
        partitions = {partition for source in sources for partition in source.table.tuples.partitions}
        ends = await self._services.engine.log.ends(partitions)
        if not await self._still_current():
            return
        for source in sources:
            own = {partition: ends[partition] for partition in source.table.tuples.partitions}
            async with aclosing(source.catch_up(own)) as steps:
                async for step in steps:
                    yield step

    async def _follow(self, computation: Computation, sources: Sequence[SourceReader]) -> None:
        engine, plan = self._services.engine, self._compiled.plan
        start = {p: at for each in sources for p, at in positions_of(each.table, each.offsets).items()}

        def steps_of(batches: Sequence[Batch], _: Interrupter) -> list[Step]:
            return in_steps([a for source in sources for a in source.arrivals(batches)], rows_in_a_step(plan))

        async with engine.log.reader(start) as reader:
            while True:
                if batches := await reader.read(_EXPIRY_SECONDS if plan.needs_ticks else None):
                    if not await self._still_current():
                        return
                    for table in {source.table for source in sources}:
                        own = [batch for batch in batches if batch.partition.topic == table.tuples]
                        await engine.catalog.adoptions.learn(table, own)
                steps = await self._work(partial(steps_of, batches))
                for step in steps:
                    matches = await self._work(partial(computation.advance, step))
                    await self._offer(matches, self._at(sources) if step is steps[-1] else self.token)

    def _at(self, sources: Sequence[SourceReader]) -> Token:
        return self._compiled.layout.moved(self.token, [source.offsets for source in sources])

    async def _still_current(self) -> bool:
        await self._services.engine.catalog.refresh()
        return self.is_current()

    async def _work(self, work: Callable[[Interrupter], T]) -> T:
        return await self._services.depot.workers.run(self.order.account, work)

    @asynccontextmanager
    async def _computation(self) -> AsyncIterator[Computation]:
        engine, compiled, stack = self._services.engine, self._compiled, ExitStack()
        try:
            state = stack.enter_context(scratch_state())
            yield await self._work(lambda _: Computation(compiled, engine.batch_duck, state, engine.limits))
        finally:
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, stack.close))
