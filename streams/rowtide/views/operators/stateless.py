"""The operators that look at one row at a time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rowtide.arrays import keep, pick
from rowtide.views import plan
from rowtide.views.changes import SIGN, beside, concat, expand, nulls
from rowtide.views.operators.base import Flow, Operator, Site, Turn, with_sign
from rowtide.views.operators.evaluation import Evaluation
from rowtide.views.ordering import keys_of
from rowtide_schemas.arrays import from_numbers, numbers, present

_INFINITY = 2**63 - 1
"""As DuckDB has it in a timestamp."""


class Scan(Operator):
    def __init__(self, site: Site, node: plan.Scan) -> None:
        self.schema = site.schema(node.columns)
        self._node = node

    def step(self, turn: Turn) -> Flow:
        changes, closed = turn.sources[self._node.source]
        return Flow(_renamed(changes, self._node.names, self.schema), closed)


class Project(Operator):
    def __init__(self, site: Site, node: plan.Project, input: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._input = input
        self._carried = [*(name for name in node.columns if name not in node.computed), SIGN]
        self._evaluation = None
        if node.conditions or node.computed:
            self._evaluation = Evaluation(site, node.conditions, node.computed, node.identity)

    def step(self, turn: Turn) -> Flow:
        changes, closed = self._input.step(turn)
        if self._evaluation:
            kept, computed = self._evaluation.run(turn, changes)
            changes = beside(pick(changes.select(self._carried), kept), computed)
        return Flow(changes.select([*self.schema.names, SIGN]), closed)


class Windows(Operator):
    """Gives a row once for each window that holds its time. Windows are counted from 1970."""

    def __init__(self, site: Site, node: plan.Windows, input: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._site = site
        self._node = node
        self._input = input

    def step(self, turn: Turn) -> Flow:
        node, (changes, closed) = self._node, self._input.step(turn)
        changes = keep(changes, present(changes[node.time]) & (abs(numbers(changes[node.time])) < _INFINITY))
        kind, times = changes[node.time].type, numbers(changes[node.time])
        starts = times // node.slide * node.slide
        if node.size != node.slide:
            counts = (starts + node.size - times - 1) // node.slide + 1
            self._site.require_room(int(counts.sum()), changes)
            rows, earlier = expand(np.zeros_like(counts), counts)
            changes, starts = changes.take(rows), starts[rows] - earlier * node.slide
        changes = changes.append_column(node.start, from_numbers(starts, kind))
        changes = changes.append_column(node.end, from_numbers(starts + node.size, kind))
        return Flow(changes.select([*node.columns, SIGN]), closed)


class Union(Operator):
    def __init__(self, site: Site, node: plan.Union, *inputs: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._node = node
        self._inputs = inputs

    def step(self, turn: Turn) -> Flow:
        flows, parts = [each.step(turn) for each in self._inputs], [nulls(with_sign(self.schema))]
        for number, (branch, (changes, _)) in enumerate(zip(self._node.branches, flows, strict=True)):
            names = branch.names
            if identity := self._node.identity:
                keys = keys_of(changes, branch.key, prefix=number.to_bytes(2))
                changes, names = changes.append_column(identity, keys), (*names, identity)
            parts.append(_renamed(changes, names, self.schema))
        return Flow(concat(parts), min(flow.closed for flow in flows))


def _renamed(changes: pa.RecordBatch, names: Sequence[str], schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([changes[name] for name in (*names, SIGN)], schema=with_sign(schema))
