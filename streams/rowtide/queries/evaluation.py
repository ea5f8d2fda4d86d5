"""Has DuckDB work out a one-time query, on a thread, from its feeds."""

import asyncio
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from rowtide.capacity import QUERY_PROCESSES
from rowtide.engine import Engine
from rowtide.output.forms import result_schema
from rowtide.queries.feeds import Feed
from rowtide.queries.turns import Turns
from rowtide.queries.visibility import record_schema
from rowtide.results import Result
from rowtide.sql.duck import Input, Interrupter
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import PSEUDO_COLUMNS, Plan
from rowtide.sql.rewriting import as_written
from rowtide.sql.sandbox.allowance import Allowance

_START_SECONDS = 3
"""Starting a sandbox is not counted against a query."""


class Evaluator:
    def __init__(self, engine: Engine) -> None:
        self._duck = engine.query_duck
        self._limits = engine.limits
        # A query's thread waits for reads that need the loop's default threads, so it is not one of them.
        self._threads = ThreadPoolExecutor(QUERY_PROCESSES if self._limits else None, "rowtide-query")
        self._turns = Turns(QUERY_PROCESSES)

    async def evaluate(
        self, plan: Plan, bindings: Bindings, feeds: Mapping[str, Feed], limit: int | None, party: str
    ) -> Result:
        """`feeds` has one for each scan, by its view's name. Cancelling this stops the query."""
        if not self._limits:
            return await self._on_a_thread(plan, bindings, feeds, limit)
        # The sandbox keeps time itself, but cannot while a query waits for its turn or for the log.
        deadline = asyncio.timeout(self._limits.max_query_seconds + _START_SECONDS)
        try:
            async with deadline, self._turns.turn(party):
                return await self._on_a_thread(plan, bindings, feeds, limit)
        except TimeoutError:
            if deadline.expired():
                raise Allowance(self._limits).out_of_time() from None
            raise

    async def _on_a_thread(
        self, plan: Plan, bindings: Bindings, feeds: Mapping[str, Feed], limit: int | None
    ) -> Result:
        interrupter = Interrupter()
        work = self._threads.submit(self._answer, plan, bindings, feeds, limit, interrupter)
        running = asyncio.wrap_future(work)
        try:
            await asyncio.wait([running])
            return running.result()
        except Exception:
            for feed in feeds.values():
                if feed.failure:
                    raise feed.failure from None
            raise
        finally:
            work.cancel()
            for feed in feeds.values():
                await feed.stop()
            while not running.done():
                interrupter.interrupt()
                await asyncio.wait([running], timeout=0.05)
            if not running.cancelled():
                running.exception()

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _answer(
        self,
        plan: Plan,
        bindings: Bindings,
        feeds: Mapping[str, Feed],
        limit: int | None,
        interrupter: Interrupter,
    ) -> Result:
        inputs = {scan.view: Input(feeds[scan.view], record_schema(scan).columns) for scan in plan.scans}
        with self._duck.run(
            plan.sql, bindings, inputs, interrupter=interrupter, other_columns=PSEUDO_COLUMNS
        ) as answer:
            schema = result_schema([*map(as_written, answer.names)], answer.schema.types, answer.sql_types)
            return Result(schema, _first_rows(answer.batches, limit))


def _first_rows(batches: Iterator[pa.RecordBatch], limit: int | None) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch[:limit]
        if limit is not None and (limit := limit - len(batch)) <= 0:
            return
