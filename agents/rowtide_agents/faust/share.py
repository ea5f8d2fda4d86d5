"""Runs an app on one share of its lanes, at least once."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

import pyarrow as pa
from faust.types import TP

from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import PositionLost, SettingsError
from rowtide.log import Partition, Records, Topic, Writer
from rowtide.publishing.publisher import begin
from rowtide.suspense import entries
from rowtide_agents.faust import positions, state
from rowtide_agents.faust.home import Home
from rowtide_agents.faust.ledger import Failure, Ledger
from rowtide_agents.faust.receiving import Receiver
from rowtide_agents.faust.routes import Route
from rowtide_agents.faust.topics import TableTopic
from rowtide_agents.holds import hold

TICK_SECONDS = 0.05
_SURE_SECONDS = 2
_FINISHING_SECONDS = 10
_HOUSEKEEPING_SECONDS = 60


class Share:
    def __init__(self, app: Any, home: Home, lanes: frozenset[int], failures: Counter[str]) -> None:
        self._app = app
        self._home = home
        self._log = home.engine.log
        self._lanes = lanes
        self._ledger = Ledger()
        self._receiver = Receiver(app, home, self._ledger, failures)
        self._writers: dict[int, Writer] = {}
        self._inputs: list[Partition] = []
        self._routes_seen = -1
        self._sure_until = float("-inf")

    async def run(self, on_ready: Callable[[], Awaitable[None]], is_over: Callable[[], bool]) -> None:
        """After any error, start again with a new share: tables are restored to match the positions."""
        app, clock = self._app, asyncio.get_running_loop().time
        async with AsyncExitStack() as stack:
            # Fence first: once a lane's last owner cannot commit, its changelogs are the whole truth.
            for lane in sorted(self._lanes):
                self._writers[lane] = await stack.enter_async_context(
                    self._log.writer(f"{self._home.id}.{lane}")
                )
            tasks: list[asyncio.Task[Any]] = []
            stack.callback(self._leave)
            stack.push_async_callback(cancel_all, tasks)
            await self._restore(tasks)
            app.topics.lanes, app.topics.finishing = self._lanes, False
            for agent in app.agents.values():
                tasks += agent.start_actors()
            await on_ready()
            tasks.append(asyncio.create_task(self._read()))

            kept_house, deadline = clock(), None
            while deadline is None or (clock() < deadline and not self._ledger.all_done):
                for task in (await asyncio.wait(tasks, timeout=TICK_SECONDS, return_when="FIRST_COMPLETED"))[
                    0
                ]:
                    task.result()
                if deadline is None and is_over():
                    app.topics.finishing, deadline = True, clock() + _FINISHING_SECONDS
                # Kafka forgets positions that are not committed again for a week.
                await self._checkpoint(unmoved=(due := clock() > kept_house + _HOUSEKEEPING_SECONDS))
                if due:
                    await self._trim()
                    await self._log.tidy()
                    kept_house = clock()
            await app.on_partitions_revoked.send(self._assignment())
            await self._checkpoint(unmoved=True)
            await self._trim()

    async def _checkpoint(self, *, unmoved: bool = False) -> None:
        """The order of these lines is the guarantee."""
        producer = self._app.producer
        if not producer.is_idle and time.monotonic() > self._sure_until:
            await self._confirm_lanes()
        # Both in one turn of the loop: whatever the events that are done have sent is in this outbox.
        progress, outbox = self._ledger.take(unmoved=unmoved), producer.take()
        await producer.write_outputs(outbox)
        writes: dict[int, list[Records]] = defaultdict(list)
        for records in await producer.as_records(outbox.changes):
            writes[records.partition.number].append(records)
        if others := [records for lane in writes.keys() - self._lanes for records in writes[lane]]:
            await self._log.append(others, atomic=False)
        # Positions come last. A crash before this repeats outputs, and loses none.
        for lane, writer in self._writers.items():
            own = {
                partition: made for partition, made in progress.items() if self._home.lane(partition) == lane
            }
            if own or writes[lane]:
                suspended = self._suspense([failure for _, failures in own.values() for failure in failures])
                reached = {each: position for each, (position, _) in own.items()}
                copy = [positions.records(self._home, lane, reached)] if unmoved and reached else []
                async with writer.transaction() as transaction:
                    await transaction.append(writes[lane] + suspended + copy)
                    await transaction.advance(self._home.id, reached)
        await producer.confirm(outbox)

    async def _confirm_lanes(self) -> None:
        """A worker that was fenced while idle or paused learns of it here, before it repeats any output."""
        for lane, writer in self._writers.items():
            own = {each: at for each, at in self._ledger.committed.items() if self._home.lane(each) == lane}
            async with writer.transaction() as transaction:
                await transaction.advance(self._home.id, own)
        self._sure_until = time.monotonic() + _SURE_SECONDS

    def _suspense(self, failures: list[Failure]) -> list[Records]:
        writes = []
        for table in {failure.table for failure in failures}:
            rows = [failure.entry for failure in failures if failure.table is table]
            batch = pa.RecordBatch.from_pylist(rows, entries.ENTRY.arrow)
            writes.append(entries.records(table, *entries.encode(batch, self._home.engine.catalog.registry)))
        return writes

    async def is_idle(self) -> bool:
        """Whether every worker of the app has caught up."""
        if self._routes_seen != self._app.topics.version or not self._app.producer.is_idle:
            return False
        # In this order, what a commit sent to another of the app's inputs is counted.
        done = await self._log.committed(self._home.id, self._inputs)
        return all(done[partition] >= end for partition, end in (await self._log.ends(self._inputs)).items())

    async def _restore(self, tasks: list[asyncio.Task[Any]]) -> None:
        for table in self._app.tables.values():
            changelog = await self._home.topic(table.changelog_topic.get_topic_name())
            if others := await state.restore(self._log, table, changelog, self._lanes):
                tasks.append(asyncio.create_task(state.follow(self._log, table, dict(others))))

    async def _read(self) -> None:
        conductor = self._app.topics
        while True:
            version = conductor.version
            routes = await self._subscribe()
            self._routes_seen = version
            try:
                async with self._log.reader(self._ledger.read) as reader:
                    while version == conductor.version:
                        if conductor.finishing or not self._lanes:
                            await asyncio.sleep(TICK_SECONDS)
                            continue
                        for batch in await reader.read(timeout=0.5):
                            # A batch that is left unfinished is the last: the reader is now past it.
                            if not conductor.finishing:
                                await self._receiver.deliver(batch, routes[batch.partition.topic])
            except PositionLost as error:
                name = self._home.own.name
                raise PositionLost(
                    f"Input that {name} had yet to read is gone. {error} DROP TABLE {name} starts it afresh."
                ) from None

    async def _subscribe(self) -> Mapping[Topic, list[Route]]:
        home, every = self._home, self._app.topics.routes()
        routes: dict[Topic, list[Route]] = {}
        for route in every:
            is_table = isinstance(route.channel, TableTopic)
            topic = route.channel.table.tuples if is_table else await home.topic(route.name)
            routes.setdefault(topic, []).append(route)
            if isinstance(routes[topic][0].channel, TableTopic) != is_table:
                raise SettingsError(f"The app reads {topic.name} both as a table and as a plain topic.")
        routes[home.retries] = every
        await hold(home.engine.catalog, home.own, home.id, routes)
        self._inputs = [partition for topic in routes for partition in topic.partitions]
        known = self._ledger.read
        if new := [each for each in self._inputs if home.lane(each) in self._lanes and each not in known]:
            committed, starts = await self._log.committed(home.id, new), await self._log.starts(new)
            saved = await positions.saved(home, new)
            for each in new:
                self._ledger.open(each, committed[each], committed[each] or saved[each] or starts[each])
        if self._routes_seen < 0:
            await self._announce()
        return routes

    async def _announce(self) -> None:
        session = self._home.session
        target = session.target_for(session.engine.catalog.current(self._home.own))
        publication = await begin(session, target)
        publication.add_all([{"lane": lane, "worker": self._home.worker} for lane in self._lanes])
        await publication.commit(target, atomic=False)
        await self._app.on_partitions_assigned.send(self._assignment())
        await self._app.on_rebalance_complete.send()

    def _assignment(self) -> set[TP]:
        return {TP(partition.topic.name, partition.number) for partition in self._ledger.read}

    async def _trim(self) -> None:
        committed = self._ledger.committed
        with suppress(PositionLost):
            if spent := {
                each: committed[each] for each in self._home.spent(list(committed)) if committed[each]
            }:
                await self._log.trim(spent)

    def _leave(self) -> None:
        self._app.topics.lanes = frozenset()
        self._app.topics.drop_queued()
        self._app.producer.start_over()
