"""GROUP BY. Both halves of an update are taken in at once, so no result is given that was never true."""

import numpy as np
import pyarrow as pa

from rowtide.arrays import keep
from rowtide.views import plan
from rowtide.views.changes import batch_of, concat, differ, nulls, signed, signs
from rowtide.views.groups import Groups
from rowtide.views.operators.accumulators import Accumulator, Best, Count, Moments, Sum
from rowtide.views.operators.base import Flow, Operator, Site, Turn, with_sign
from rowtide.views.operators.remembering import Distinct, Ranked, Recomputed
from rowtide.views.operators.shelf import Shelf
from rowtide_schemas.arrays import from_list, numbers
from rowtide_schemas.keys import partition_numbers

_ROWS = "rows"
_ONLY_GROUP = from_list([b""], pa.binary())
_FIXED_SIZE: dict[str, type[Count | Sum | Moments | Best]] = {
    "count": Count,
    "sum": Sum,
    "exact sum": Moments,
    "deviation": Moments,
    "least": Best,
    "greatest": Best,
}


class _Grouping(Operator):
    def __init__(
        self, site: Site, node: plan.Summarize | plan.Aggregate, input: Operator, expiry: plan.Expiry | None
    ) -> None:
        self._groups = node.groups
        self._input = input
        self._accumulators = [
            _accumulator(site, spec, slot, expiry) for slot, spec in enumerate(node.accumulators, 1)
        ]
        kept = [(each.output, each.kept) for each in self._accumulators]
        self._summary = pa.schema([*site.schema(node.groups), *kept, (_ROWS, pa.int64())])

    def _summarized(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
        kept = [each.gather(turn, changes, groups) for each in self._accumulators]
        columns = [*self._values(changes, groups), *kept, pa.array(groups.total(signs(changes)))]
        return pa.record_batch(columns, schema=self._summary)

    def _values(self, rows: pa.RecordBatch, groups: Groups) -> list[pa.Array]:
        return rows.select(self._groups).take(groups.firsts()).columns if self._groups else []


class Summarize(_Grouping):
    def __init__(self, site: Site, node: plan.Summarize, input: Operator) -> None:
        super().__init__(site, node, input, None)
        self.schema = self._summary

    def step(self, turn: Turn) -> Flow:
        changes, closed = self._input.step(turn)
        if not len(changes):
            return Flow(nulls(with_sign(self.schema)), closed)
        groups = Groups.by(changes, self._groups)
        return Flow(signed(self._summarized(turn, changes, groups), 1), closed)


class Aggregate(_Grouping):
    def __init__(self, site: Site, node: plan.Aggregate, input: Operator) -> None:
        super().__init__(site, node, input, node.expiry)
        self.schema = site.schema(node.columns)
        self._is_summarized = node.summarized
        self._shelf = Shelf(site.number, 0, self._summary, node.expiry)
        self._has_only_group = not node.groups and partition_numbers(_ONLY_GROUP, site.tasks)[0] == site.task

    def step(self, turn: Turn) -> Flow:
        changes, closed = self._input.step(turn)
        output = nulls(with_sign(self.schema))
        if len(changes):
            output = self._take_in(turn, changes, Groups.by(changes, self._groups))
        elif self._has_only_group and not self._shelf.get(turn.state, _ONLY_GROUP)[0].any():
            # With no GROUP BY there is a row even before there is any input.
            output = self._take_in(turn, changes, Groups(_ONLY_GROUP, np.zeros(0, np.int64)))
        self._shelf.expire(turn.state, closed)
        for each in self._accumulators:
            each.expire(turn, closed)
        return Flow(output, closed)

    def _take_in(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
        if not self._is_summarized:
            changes = self._summarized(turn, changes, groups)
            groups = groups._replace(numbers=np.arange(len(groups.keys)))
        found, before = self._shelf.get(turn.state, groups.keys)
        both = concat([before, changes.select(self._summary.names)])
        now = self._merged(both, groups._replace(numbers=np.append(np.flatnonzero(found), groups.numbers)))
        living = (numbers(now[_ROWS]) > 0) | (not self._groups)
        self._shelf.remove(turn.state, groups.keys.filter(found & ~living), before.filter(~living[found]))
        self._shelf.put(turn.state, keep(groups.keys, living), keep(now, living))
        old, new = self._results(before), self._results(now)
        changed = np.ones(len(found), bool)
        changed[found] = differ(old, keep(new, found)) | ~living[found]
        return concat([keep(signed(old, -1), changed[found]), keep(signed(new, 1), changed & living)])

    def _merged(self, summaries: pa.RecordBatch, groups: Groups) -> pa.RecordBatch:
        kept = [each.merge(summaries[each.output], groups) for each in self._accumulators]
        rows = pa.array(groups.total(numbers(summaries[_ROWS])))
        return pa.record_batch([*self._values(summaries, groups), *kept, rows], schema=self._summary)

    def _results(self, summaries: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: summaries[name] for name in self._groups}
        columns |= {each.output: each.result(summaries[each.output]) for each in self._accumulators}
        return batch_of([columns[name] for name in self.schema.names], self.schema, len(summaries))


def _accumulator(site: Site, spec: plan.Accumulator, slot: int, expiry: plan.Expiry | None) -> Accumulator:
    if spec.function == "recomputed":
        return Recomputed(site, spec, slot, expiry)
    if spec.remembers and spec.function in ("least", "greatest"):
        return Ranked(site, spec, slot, expiry)
    plain = _FIXED_SIZE[spec.function](site, spec)
    return Distinct(site, spec, slot, expiry, plain) if spec.remembers else plain
