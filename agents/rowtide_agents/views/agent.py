"""The agent of one generation of a view: it feeds the dataflow from the log, and writes what comes out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from rowtide.arrays import binary
from rowtide.catalog import Table
from rowtide.catalog.views import Generation, View
from rowtide.engine import Engine
from rowtide.errors import Fenced
from rowtide.log import Partition, Records, Topic
from rowtide.settings import Limits
from rowtide.state import State
from rowtide.suspense import entries
from rowtide.tuples.decoding import TupleReader
from rowtide.tuples.routing import by_key
from rowtide.views.dataflow import Dataflow
from rowtide.views.encoding import ResultEncoder
from rowtide.views.operators.base import Failure
from rowtide.views.plan import Plan
from rowtide.views.progress import sources_of, topics_read
from rowtide_agents.steps import Moment
from rowtide_agents.views.inputs import ViewInput

_TICK_SECONDS = 1.0
_SHORTEST_TICK_SECONDS = 0.1
_RARELY_SECONDS = 3600.0
"""A task's first tick comes at once, which gives every view the step that it needs with no input."""


class ViewAgent:
    """It is made often and seldom run, so it reads its plan only when it must."""

    rest_seconds = 0.02

    def __init__(self, engine: Engine, view: View, generation: Generation) -> None:
        self.id = self.owner_id = generation.agent_id
        self.view = view
        self.generation = generation
        self.is_replacement = generation is view.next
        self.is_halted = view.paused or view.cutting_over
        self.may_cut_over = self.is_replacement and (view.cutting_over or not view.paused)
        self.name = f"{'replacement' if self.is_replacement else 'view'}({view.table.name})"
        self.inputs = [*topics_read(engine.catalog, generation), *filter(None, [generation.exchange])]
        self.changelog = generation.changelog
        self._engine = engine
        self._readings = [
            *zip(sources_of(engine.catalog, generation), generation.recipe.readings, strict=True)
        ]
        self._tuples = TupleReader(engine.catalog, engine.view_duck)
        self._dataflows: dict[int, Dataflow] = {}

    @cached_property
    def _plan(self) -> Plan:
        return Plan.load(self.generation.recipe.plan)

    @cached_property
    def _encoder(self) -> ResultEncoder:
        definition = self._engine.catalog.views.definition(self.generation)
        return ResultEncoder(self._plan, definition, self.generation.definition["schema_id"], self.view.salt)

    @property
    def tick_seconds(self) -> float:
        if timing := self._plan.timing:
            return min(_TICK_SECONDS, max(_SHORTEST_TICK_SECONDS, timing.idle / 2e6))
        return _TICK_SECONDS if self._plan.needs_ticks else _RARELY_SECONDS

    @property
    def archived(self) -> dict[Table, str]:
        return {table: reading.archive_id for table, reading in self._readings if reading.archive_id}

    async def start(self, partition: Partition) -> int:
        for table, reading in self._readings:
            if partition.topic == table.tuples:
                start = reading.starts[partition.number]
                if reading.archive_id or table.adoption or not table.definition.options.history_retention:
                    return start
                # A worker that had not yet heard of the view may have trimmed what expired during CREATE.
                return max(start, (await self._engine.log.starts([partition]))[partition])
        return 0

    def gathering(self) -> ViewInput:
        return ViewInput(self._engine, self.generation, self._plan, self._tuples)

    def step(self, given: ViewInput, state: State, moment: Moment) -> Iterator[Records]:
        destination = self._destination()
        arrivals, drained = given.finish(moment.drained)
        outcome = self._dataflow(moment.task).step(
            state, moment.now * 1000, arrivals, given.messages, drained
        )
        failures = [*given.failures, *outcome.failures]
        if len(outcome.rows):
            keys, values, unstored = self._encoder.encode(state, outcome.rows, outcome.deleted)
            yield from by_key(destination, keys, values, {})
            failures += unstored
        yield from self._sent(outcome.messages)
        if failures:
            yield self._suspended(failures, moment)

    def _destination(self) -> Topic:
        """Whoever cuts over marks the catalog and then fences, so no commit can follow a stale answer."""
        view = self._engine.catalog.views.of(self.view.table)
        if not (view.paused or view.cutting_over):
            if view.current.number == self.generation.number:
                return view.table.tuples
            if view.next and view.next.number == self.generation.number:
                return view.next.draft
        raise Fenced(f"{view.table.name} has been paused or replaced.")

    def _dataflow(self, task: int) -> Dataflow:
        if task not in self._dataflows:
            tasks, limits = self.changelog.partition_count, self._engine.limits or Limits.load()
            self._dataflows[task] = Dataflow(
                self._plan, self._engine.view_duck, task, tasks, memory=limits.max_query_memory
            )
        return self._dataflows[task]

    def _sent(self, messages: Sequence[tuple[int, bytes]]) -> Iterator[Records]:
        by_task = defaultdict[int, list[bytes]](list)
        for task, content in messages:
            by_task[task].append(content)
        for task, contents in by_task.items():
            yield Records(Partition(self.generation.topics["exchange"], task), binary(contents))

    def _suspended(self, failures: Sequence[Failure], moment: Moment) -> Records:
        prefix = self.generation.entry_prefix
        last = {prefix + failure.id: failure[1:] for failure in failures}
        return entries.of_view(self.view.table, last, moment.now * 1000, self._engine.catalog.registry)


def view_agents(engine: Engine) -> Iterator[ViewAgent]:
    for table in engine.catalog.tables():
        if table.is_view:
            view = engine.catalog.views.of(table)
            yield from (ViewAgent(engine, view, each) for each in view.generations if each.topics)
