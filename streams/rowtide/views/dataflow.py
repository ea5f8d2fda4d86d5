"""One task's copy of a running plan: a step from what has arrived, and its state, to what follows."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rowtide.sql.duck import Duck
from rowtide.state import State
from rowtide.views.changes import Net, only_adds
from rowtide.views.operators import aggregate, asof, exchange, join, partitioned, stateless
from rowtide.views.operators.base import DAWN, Failure, Flow, Message, Operator, Site, Turn
from rowtide.views.operators.clock import Clock, Place
from rowtide.views.operators.shelf import Note
from rowtide.views.operators.sources import Appended, Contended, History, Latest
from rowtide.views.ordering import keys_of
from rowtide.views.plan import Node, Plan
from rowtide.views.types import arrow_types
from rowtide_schemas.arrays import Mask
from rowtide_schemas.table import HIDDEN_KEY

Arrival = Appended | Contended

_ADDRESS = struct.Struct("<HH4x")
"""A message's sender and operator."""
_OPERATORS: dict[str, Any] = {
    "scan": stateless.Scan,
    "project": stateless.Project,
    "windows": stateless.Windows,
    "union": stateless.Union,
    "exchange": exchange.Exchange,
    "summarize": aggregate.Summarize,
    "aggregate": aggregate.Aggregate,
    "join": join.Join,
    "asof": asof.AsofJoin,
    "shortlist": partitioned.Shortlist,
    "top": partitioned.Top,
    "recompute": partitioned.Recompute,
    "hold": partitioned.Hold,
}


class Outcome(NamedTuple):
    rows: pa.RecordBatch
    """In the plan's `result_types`, and at most one for each key."""
    deleted: Mask
    """Those that have left the result, and are as they last were."""
    messages: list[tuple[int, bytes]]
    """Each must reach the task with that number, once and in order."""
    failures: list[Failure]
    """In order. The last with an id is the one that counts."""


class Dataflow:
    """It keeps nothing between steps. Task n is given the partitions whose number, modulo `tasks`, is n."""

    def __init__(
        self, plan: Plan, duck: Duck, task: int = 0, tasks: int = 1, *, memory: int | None = None
    ) -> None:
        self._plan = plan
        by_sql = arrow_types(
            duck, [*plan.types.values(), *(t for s in plan.sources for t in s.columns.values())]
        )
        types = {name: by_sql[sql] for name, sql in plan.types.items()}
        sites = (Site(number, task, tasks, duck, plan.types, types, memory) for number in count())
        self._site = next(sites)
        self._sources: list[History | Latest] = []
        for source, site in zip(plan.sources, sites, strict=False):
            schema = pa.schema([(name, by_sql[sql]) for name, sql in source.columns.items()])
            self._sources.append(
                Latest(site.number, source, schema) if source.keyed else History(source, schema)
            )
        self._root = _built(plan.root, sites)

    def step(
        self,
        state: State,
        now: int,
        arrivals: Sequence[Arrival] = (),
        messages: Iterable[bytes] = (),
        drained: Collection[Place] = (),
    ) -> Outcome:
        """`now` is the log's time in microseconds, and the `drained` partitions have been read up to it.

        Take one step at the start even if nothing has arrived, and one every so often if `plan.needs_ticks`.
        """
        plan, inbox = self._plan, defaultdict[int, list[Message]](list)
        for content in messages:
            sender, operator = _ADDRESS.unpack_from(content)
            inbox[operator].append(Message(sender, operator, memoryview(content)[_ADDRESS.size :]))
        turn = Turn(state, inbox)
        clock = Clock(self._site, plan.sources, plan.timing, turn, now) if plan.timing else None
        given = []
        for number, source in enumerate(self._sources):
            own: list[Any] = [each for each in arrivals if each.source == number]
            given.append(
                source.take_in(turn, own, now)
                if isinstance(source, Latest)
                else source.take_in(turn, own, clock)
            )
        closed = clock.finish(drained) if clock else DAWN
        turn.sources = [Flow(changes, closed) for changes in given]
        rows, deleted = self._results(self._root.step(turn).changes)
        if plan.needs_ticks:
            note = Note(state, self._site.number)
            note.content["due_at"] = turn.due_at
            # Others read it from the changelog's end, so it must not be left far behind.
            note.save(anyway=bool(arrivals or inbox))
        sent = [(m.task, _ADDRESS.pack(self._site.task, m.operator) + m.content) for m in turn.outbox]
        return Outcome(rows, deleted, sent, turn.failures)

    def _results(self, changes: pa.RecordBatch) -> tuple[pa.RecordBatch, Mask]:
        plan, removed = self._plan, 0
        if not only_adds(changes):
            netted = Net.of(changes, plan.identity)
            changes, removed = changes.take(np.append(netted.removed, netted.added)), len(netted.removed)
        columns = {name: changes[column] for name, column in plan.outputs.items()}
        if HIDDEN_KEY in plan.key:
            columns[HIDDEN_KEY] = keys_of(changes, plan.identity, prefix=b"\1")
        return pa.record_batch(columns), np.arange(len(changes)) < removed


def _built(node: Node, sites: Iterator[Site]) -> Operator:
    site = next(sites)
    operator: Operator = _OPERATORS[node.kind](site, node, *[_built(each, sites) for each in node.inputs()])
    return operator
