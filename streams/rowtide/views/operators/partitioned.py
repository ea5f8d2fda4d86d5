"""The operators that keep whole rows by partition: top-N, window functions, and holding back until final."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, keep, pick
from rowtide.state.ranks import stable_order
from rowtide.state.sorting import order_of
from rowtide.views import plan
from rowtide.views.changes import SIGN, beside, concat, differ, net, nulls, signed, signs
from rowtide.views.groups import Groups
from rowtide.views.operators.base import DAWN, Flow, Operator, Site, Turn, with_sign
from rowtide.views.operators.evaluation import numbered
from rowtide.views.operators.recomputation import Recomputation
from rowtide.views.operators.sessions import sessions_of
from rowtide.views.operators.shelf import Held, Shelf
from rowtide.views.ordering import keys_of
from rowtide_schemas.arrays import flags, numbers


class Shortlist(Operator):
    def __init__(self, site: Site, node: plan.Shortlist, input: Operator) -> None:
        self.schema = input.schema
        self._site = site
        self._node = node
        self._input = input

    def step(self, turn: Turn) -> Flow:
        node, (changes, closed) = self._node, self._input.step(turn)
        if self._site.tasks > 1 and len(changes) > node.limit:
            order = order_of(keys_of(changes, node.order))
            partitions = Groups.by(changes, node.partition)
            order = order[stable_order([partitions.numbers[order]])]
            changes = pick(changes, np.sort(order[_ranks(partitions.of_rows(order)) <= node.limit]))
        return Flow(changes, closed)


class Top(Operator):
    def __init__(self, site: Site, node: plan.Top, input: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._node = node
        self._input = input
        self._shelf = Shelf(site.number, 0, input.schema, node.expiry)

    def step(self, turn: Turn) -> Flow:
        node, (changes, closed) = self._node, self._input.step(turn)
        output = nulls(with_sign(self.schema))
        if len(changes):
            changes = net(changes, [*node.partition, *(each.column for each in node.order)])
            keys = keys_of(changes, [*node.partition, *node.order])
            partitions = Groups.by(changes, node.partition).keys
            before = self._shelf.under(turn.state, partitions, node.limit)
            if node.keeps_losers:
                self._shelf.apply(turn.state, keys, changes)
                now = self._shelf.under(turn.state, partitions, node.limit).rows
            else:
                now = self._challenged(turn, before, Held(keys, changes.drop_columns(SIGN)))
            output = net(concat([self._shown(before.rows, -1), self._shown(now, 1)]), node.key)
        self._shelf.expire(turn.state, closed)
        return Flow(output, closed)

    def _challenged(self, turn: Turn, holders: Held, challengers: Held) -> pa.RecordBatch:
        keys, rows = (
            pa.concat_arrays([holders.keys, challengers.keys]),
            concat([holders.rows, challengers.rows]),
        )
        order = order_of(keys)
        ranks = _ranks(Groups.by(rows, self._node.partition).of_rows(order))
        wins, held = ranks <= self._node.limit, order < len(holders.keys)
        for which, write in ((held & ~wins, self._shelf.remove), (wins & ~held, self._shelf.put)):
            write(turn.state, keys.take(order[which]), rows.take(order[which]))
        return rows.take(order[wins])

    def _shown(self, rows: pa.RecordBatch, sign: int) -> pa.RecordBatch:
        ranks = _ranks(Groups.by(rows, self._node.partition))
        if self._node.rank:
            rows = rows.append_column(self._node.rank, pa.array(ranks))
        return keep(signed(rows.select(self.schema.names), sign), ranks > self._node.skip)


def _ranks(partitions: Groups) -> Integers:
    """Of rows that are in order."""
    return np.arange(1, len(partitions.numbers) + 1) - partitions.firsts()[partitions.numbers]


class Recompute(Operator):
    """What was computed is kept with each row, so that it is retracted as it was given, whatever the ties."""

    def __init__(self, site: Site, node: plan.Recompute, input: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._node = node
        self._input = input
        self._added = site.schema(node.added)
        if isinstance(node.query, plan.Expression):
            self._recomputation = Recomputation(site, 0, node.query, node.added)
        self._shelf = Shelf(site.number, 0, pa.schema([*input.schema, *self._added]), node.expiry)

    def step(self, turn: Turn) -> Flow:
        node, (changes, closed) = self._node, self._input.step(turn)
        output = nulls(with_sign(self.schema))
        if len(changes := net(changes, node.key)):
            changes = self._revised(turn, changes)
            self._shelf.apply(turn.state, keys_of(changes, node.key), changes)
            output = changes.select([*node.columns, SIGN])
        # What was left of a session would be taken for a shorter one.
        self._shelf.expire(turn.state, closed, at_once=True)
        return Flow(output, closed)

    def _revised(self, turn: Turn, changes: pa.RecordBatch) -> pa.RecordBatch:
        node, names = self._node, self._input.schema.names
        partitions, added = Groups.by(changes, node.partition), signs(changes) > 0
        keys, before = self._shelf.under(turn.state, partitions.keys)
        stays = np.ones(len(keys), bool)
        if not added.all():
            stays = ~flags(pc.is_in(keys, keys_of(changes.filter(~added), node.key)))
        staying = keep(before, stays)
        rows = concat([staying.select(names), keep(changes, added).select(names)])
        held = Groups.by(staying, node.partition)
        owners = numbers(pc.index_in(held.keys, partitions.keys))[held.numbers]
        owners = np.append(owners, partitions.numbers[added])
        if isinstance(node.query, plan.Sessions):
            results = sessions_of(rows[node.query.time], owners, node.query.gap, self._added)
        else:
            asked = numbered(rows, node.query.columns)
            results = self._recomputation.run(turn, changes, partitions, asked, owners)
        is_new = np.ones(len(rows), bool)
        is_new[: len(staying)] = differ(staying.select(self._added.names), results[: len(staying)])
        stays[stays] = ~is_new[: len(staying)]
        return concat([signed(before.filter(~stays), -1), signed(keep(beside(rows, results), is_new), 1)])


class Hold(Operator):
    def __init__(self, site: Site, node: plan.Hold, input: Operator) -> None:
        self.schema = input.schema
        self._node = node
        self._input = input
        self._shelf = Shelf(site.number, 0, input.schema, node.expiry)

    def step(self, turn: Turn) -> Flow:
        changes, closed = self._input.step(turn)
        place = [self._node.expiry.column, *self._node.key]
        changes = net(changes, place)
        self._shelf.apply(turn.state, keys_of(changes, place), changes)
        final = self._shelf.release(turn.state, closed)
        if len(final) and self._shelf.next_due(turn.state) <= closed:
            turn.due_at = DAWN
        return Flow(signed(final, 1), closed)
