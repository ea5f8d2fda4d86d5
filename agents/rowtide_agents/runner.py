"""Runs one task of any agent, exactly once."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, NoReturn, cast

from rowtide.concurrency.tasks import seen_through
from rowtide.coordination.changelog import BEGUN, Checkpoint, StateChanges, checkpoint_name, diverged
from rowtide.engine import Engine
from rowtide.log import Batch, Partition, Positions, Reader, Records, Writer
from rowtide_agents import backfill
from rowtide_agents.intake import Intake
from rowtide_agents.pace import Pace, Turns, on_step_thread
from rowtide_agents.state import TaskState, restored
from rowtide_agents.steps import (
    Agent,
    Backfiller,
    Consultant,
    Deliveries,
    Delivery,
    Export,
    Exporter,
    Gatherer,
    Gathering,
    Inspector,
    Moment,
    inputs_of,
)
from rowtide_agents.vouching import Vouchers

_IDLE_COMMIT_SECONDS = 3600
"""Kafka forgets the positions and the writer's name of a task that commits nothing for a week."""
_FAREWELL_SECONDS = 5
_EXPORTED_AT_ONCE = 100_000
_WORTH_A_COMMIT_BYTES = 4 * 2**20
_MOST_CHANGED_BYTES = 64 * 2**20
"""Changes to state shrink when they are netted, so more of them may wait for a commit than of output."""


class Task:
    def __init__(
        self,
        engine: Engine,
        agent: Agent | Gatherer[Any] | Exporter,
        number: int,
        turns: Turns | None = None,
        on_commit: Callable[[int], None] = lambda state_bytes: None,
        vouchers: Vouchers | None = None,
        *,
        hurried: bool = False,
    ) -> None:
        """A `hurried` one takes no rest between steps, since its worker is waiting to stop."""
        self._hurried = hurried
        self._engine = engine
        self._agent = agent
        self._number = number
        self._turns = turns or Turns()
        self._on_commit = on_commit
        self._vouchers = vouchers or Vouchers()
        self._pace = Pace()
        self._id = f"{agent.id}.{number}"
        self._changelog = Partition(agent.changelog, number)
        self._names = {each: checkpoint_name(each, number) for each in inputs_of(agent, number)}
        self._checkpoints: dict[Partition, Checkpoint] = {}
        self._commit_by = 0.0
        self._archived = agent.archived if isinstance(agent, Backfiller) else {}
        self._gathering: Callable[[], Gathering] = (
            agent.gathering if isinstance(agent, Gatherer) else Deliveries
        )
        self._consult = agent.consult if isinstance(agent, Consultant) else None
        self._adopters = {
            partition: table
            for table in engine.catalog.tables()
            for partition in self._names
            if table.adoption and partition.topic == table.tuples
        }

    async def run(self) -> NoReturn:
        """The order of these lines is the guarantee. After any error, start again from the top."""
        log = self._engine.log
        # Fence first: once the last owner cannot commit, the changelog is the whole truth.
        async with (
            log.writer(self._id) as writer,
            self._restored() as state,
            self._reader() as reader,
        ):
            # Whoever fenced this task to stop it has said so in the catalog first.
            await self._engine.catalog.refresh()
            intake = Intake(self._engine, reader, self._agent, self._number, rests=not self._hurried)
            self._commit_by = 0.0
            agent = self._agent
            export = (
                await asyncio.to_thread(agent.export, self._number, state)
                if isinstance(agent, Exporter)
                else None
            )
            while True:
                writes = await (
                    self._next_export(export, intake, state) if export else self._next_step(intake, state)
                )
                # If the commit succeeds, nothing below this end can be a successor's.
                covered = await self._changelog_end() if state.due_for_saving else None
                committing = self._commit(writer, writes, export)
                # A worker that stops on seeing the commit must not leave behind what that has replaced.
                await (seen_through(committing, _FAREWELL_SECONDS) if export else committing)
                del writes  # The next step needs the room.
                self._committed(state)
                # The disk comes last, so it never holds what the log does not.
                if covered is not None:
                    await asyncio.to_thread(state.save, covered)

    async def _commit(self, writer: Writer, writes: Sequence[Records], export: Export | None) -> None:
        async with writer.transaction() as transaction:
            await transaction.append(writes)
            await transaction.advance(self._agent.id, {**self._positions(), self._changelog: BEGUN})
        if export:
            await asyncio.to_thread(export.committed)

    @asynccontextmanager
    async def _restored(self) -> AsyncIterator[TaskState]:
        owner, changelog = self._agent.owner_id, self._changelog
        async with restored(self._engine, owner, self._id, changelog, self._has_diverged) as state:
            self._checkpoints = {each: await self._resumed(each, state) for each in self._names}
            yield state

    def _reader(self) -> AbstractAsyncContextManager[Reader]:
        if isinstance(self._agent, Inspector) and self._agent.ignores_valid_records:
            [(partition, position)] = self._positions().items()
            return self._vouchers.reader(self._engine.log, partition, position)
        return backfill.reader(self._engine, self._positions(), self._archived)

    async def _has_diverged(self, state: TaskState) -> bool:
        read = {}
        for partition, name in self._names.items():
            saved = state.checkpoints.get(name, Checkpoint())
            # What lies before an agent's start was never read, so its times prove nothing.
            if saved.arrival or saved.position != await self._agent.start(partition):
                read[partition] = saved
        return bool(read) and await diverged(self._engine.log, read)

    async def _resumed(self, partition: Partition, state: TaskState) -> Checkpoint:
        saved = state.checkpoints.get(self._names[partition]) or Checkpoint(
            await self._agent.start(partition)
        )
        if table := self._adopters.get(partition):
            resumed = await self._engine.catalog.adoptions.skip_removed(table, {partition: saved.position})
            return saved._replace(position=resumed[partition])
        return saved

    async def _next_step(self, intake: Intake, state: TaskState) -> list[Records]:
        """Step until there is something to commit, and return it with its changelog records."""
        while True:
            await intake.wait(self._commit_by - time.monotonic())
            before = state.checkpoints
            async with self._turns.take():
                output = await self._work(intake, state)
                changes = await on_step_thread(self._changes, state)
                self._pace.computed()
            is_due = time.monotonic() >= self._commit_by
            if output or len(changes.keys) or self._has_moved(before) or (is_due and intake.ticked):
                return [*output, changes.records(self._changelog)]
            if is_due:
                # Only the positions. Views read a table's changelog, and any record there puts them behind.
                return []

    def _has_moved(self, saved: Mapping[str, Checkpoint]) -> bool:
        return any(
            self._checkpoints[each] != saved.get(name, Checkpoint()) for each, name in self._names.items()
        )

    async def _work(self, intake: Intake, state: TaskState) -> list[Records]:
        """Under a backlog, steps that give little share a commit."""
        output, is_full = list[Records](), True
        self._pace.begin()
        while is_full and not _are_enough(output, state):
            gathered, has_records = await self._gather(intake)
            is_full = gathered.is_full
            if has_records or intake.ticked:
                if self._consult:
                    await self._consult()
                output += await on_step_thread(self._step, gathered, state, intake.moment)
            del gathered
        return output

    async def _gather(self, intake: Intake) -> tuple[Gathering, bool]:
        """As much as one step should have, and whether that is anything."""
        gathered, has_records = self._gathering(), False
        while not gathered.is_full and (room := self._pace.room) and (batches := await intake.take(room)):
            self._pace.took(sum(len(batch.values) for batch in batches))
            await self._learn_schemas(batches)
            if deliveries := self._deliveries(batches):
                has_records = True
                await on_step_thread(gathered.add, deliveries)
        return gathered, has_records

    async def _next_export(self, export: Export, intake: Intake, state: TaskState) -> list[Records]:
        """Gather until the export is due, and have it write. No position is committed before that."""
        while (patience := min(export.due_at, self._commit_by) - time.monotonic()) > 0:
            await intake.wait(patience)
            async with self._turns.take():
                batches = await intake.take(_EXPORTED_AT_ONCE)
                await self._learn_schemas(batches)
                if batches:
                    await on_step_thread(export.add, self._deliveries(batches))
        async with self._turns.take():
            await on_step_thread(export.write, self._positions())
        return [self._changes(state).records(self._changelog)]

    async def _learn_schemas(self, batches: Sequence[Batch]) -> None:
        catalog = self._engine.catalog
        if batches:
            await catalog.refresh()
        for batch in batches:
            if table := self._adopters.get(batch.partition):
                await catalog.adoptions.learn(catalog.current(table), [batch])

    def _step(self, gathered: Gathering, state: TaskState, moment: Moment) -> list[Records]:
        output = cast(Gatherer[Gathering], self._agent).step(gathered, state, moment)
        return [records for records in output if len(records.values)]

    def _changes(self, state: TaskState) -> StateChanges:
        return state.take_changes({self._names[each]: mark for each, mark in self._checkpoints.items()})

    def _committed(self, state: TaskState) -> None:
        self._pace.end()
        self._commit_by = time.monotonic() + _IDLE_COMMIT_SECONDS
        self._on_commit(state.size)

    def _positions(self) -> Positions:
        return {partition: checkpoint.position for partition, checkpoint in self._checkpoints.items()}

    async def _changelog_end(self) -> int:
        return (await self._engine.log.ends([self._changelog]))[self._changelog]

    def _deliveries(self, batches: Sequence[Batch]) -> list[Delivery]:
        """Moves the checkpoints past them."""
        deliveries = []
        for batch in batches:
            checkpoint = self._checkpoints[batch.partition]
            if len(batch.values):
                vouch = partial(self._vouchers.note, checkpoint.position, batch)
                deliveries.append(Delivery(batch, checkpoint.arrivals(batch), vouch))
            self._checkpoints[batch.partition] = checkpoint.after(batch)
        return deliveries


def _are_enough(output: Sequence[Records], state: TaskState) -> bool:
    """For one commit."""
    given = sum(each.values.nbytes for each in output)
    return bool(given >= _WORTH_A_COMMIT_BYTES or state.changed_bytes >= _MOST_CHANGED_BYTES)
