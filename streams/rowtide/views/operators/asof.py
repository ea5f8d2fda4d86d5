"""ASOF joins. A right row that comes late revises the left rows that it is now the nearest for."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers, keep
from rowtide.state.sorting import order_of, places
from rowtide.views import plan
from rowtide.views.changes import SIGN, beside, complete, concat, net, nulls, signed
from rowtide.views.groups import Groups
from rowtide.views.operators.base import Flow, Operator, Site, Turn, with_sign
from rowtide.views.operators.pile import Pile
from rowtide.views.operators.shelf import Shelf
from rowtide.views.ordering import after, joined, keys_of, ordinals
from rowtide_schemas.arrays import Mask, flags, from_numbers, numbers, take


class AsofJoin(Operator):
    """Both sides are kept in the order in which a left row's match is the next right row.

    Left rows are read only when the right side changes. So those that will expire, and cannot be retracted,
    are spared that order for as long as a pile has room for them.
    """

    def __init__(self, site: Site, node: plan.AsofJoin, left: Operator, right: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._site = site
        self._node = node
        self._inputs = left, right
        self._lefts = Shelf(site.number, 0, left.schema, node.left.expiry)
        self._rights = Shelf(site.number, 1, right.schema)
        self._descending = ">" in node.comparison
        self._pile = None
        if node.left.expiry and not node.left.retracts:
            self._pile = Pile(site.number, (2, 3), left.schema, node.left.key, node.left.expiry)

    def step(self, turn: Turn) -> Flow:
        node, (left, right) = self._node, (each.step(turn) for each in self._inputs)
        output = [nulls(with_sign(self.schema))]
        if len(rights := self._matchable(node.right, net(right.changes, node.right.key))):
            affected = self._affected(turn, rights)
            self._site.require_room(2 * len(affected), affected, rights)
            output.append(self._matched(turn, signed(affected, -1)))
            self._rights.apply(turn.state, self._keys(node.right, rights), rights)
            output.append(self._matched(turn, signed(affected, 1)))
        if len(lefts := net(left.changes, node.left.key)):
            output.append(self._matched(turn, lefts))
            lefts = self._matchable(node.left, lefts)
            if len(lefts := self._pile.add(turn.state, lefts) if self._pile else lefts):
                self._lefts.apply(turn.state, self._keys(node.left, lefts), lefts)
        closed = min(left.closed, right.closed)
        self._lefts.expire(turn.state, closed)
        if self._pile:
            self._pile.expire(turn.state, closed)
        return Flow(net(concat(output), node.key), closed)

    def _affected(self, turn: Turn, rights: pa.RecordBatch) -> pa.RecordBatch:
        """The left rows from each of these back to the right row before it."""
        side = self._node.right
        starts, ends = keys_of(rights, side.on), self._places(side, rights)
        keys, earlier = self._rights.scan(turn.state, starts, ends, limit=1, reverse=True)
        before = places(keys, ends) - 1
        bounds = take(self._places(side, earlier), before, before >= places(keys, starts))
        lows, highs = pc.coalesce(bounds, starts), after(ends)
        parts = [self._lefts.scan(turn.state, lows, highs).rows]
        if self._pile:
            for rows in self._pile.since(turn.state, int(numbers(rights[side.time]).min())):
                alike = Groups.by(rows, self._node.left.on)
                rows = keep(rows, flags(pc.is_in(alike.keys, starts))[alike.numbers])
                parts.append(keep(rows, _within(self._places(self._node.left, rows), lows, highs)))
        return concat(parts)

    def _matched(self, turn: Turn, lefts: pa.RecordBatch) -> pa.RecordBatch:
        side, wanted = self._node.left, {*self.schema.names, SIGN}
        found = complete(lefts, [*side.on, str(side.time)])
        rights, matches = self._matches(turn, keep(lefts.select(list({*side.on, side.time})), found))
        nearest = np.full(len(lefts), -1)
        nearest[found] = matches
        found = nearest >= 0
        rights = rights.select([name for name in rights.schema.names if name in wanted])
        pairs = beside(lefts, rights.take(from_numbers(nearest, pa.int64(), None if found.all() else found)))
        return keep(pairs.select([*self.schema.names, SIGN]), found | np.bool_(side.preserved))

    def _matches(self, turn: Turn, lefts: pa.RecordBatch) -> tuple[pa.RecordBatch, Integers]:
        """As `_nearest`. Most rows share the match of the first with their key, so that is sought first."""
        if len(lefts) < 2:
            return self._nearest(turn, lefts)
        alike, times = Groups.by(lefts, self._node.left.on), lefts[self._node.left.time]
        firsts = alike.least(ordinals(times, descending=self._descending))
        rights, nearest = self._nearest(turn, lefts.take(firsts))
        nearest = nearest[alike.numbers]
        if not len(rights):
            return rights, nearest
        both = ordinals(pa.concat_arrays([times, rights[self._node.right.time]]), descending=self._descending)
        is_past = np.greater if "=" in self._node.comparison else np.greater_equal
        past = np.flatnonzero(is_past(both[: len(lefts)], both[len(lefts) :][nearest]) & (nearest >= 0))
        if not len(past):
            return rights, nearest
        others, further = self._nearest(turn, lefts.take(past))
        nearest[past] = np.where(further < 0, -1, further + len(rights))
        return concat([rights, others]), nearest

    def _nearest(self, turn: Turn, lefts: pa.RecordBatch) -> tuple[pa.RecordBatch, Integers]:
        """Right rows, and which of them is each left row's match, or -1."""
        side = self._node.left
        lows, highs = self._places(side, lefts), after(keys_of(lefts, side.on))
        lows = lows if "=" in self._node.comparison else after(lows)
        keys, rights = self._rights.scan(turn.state, lows, highs, limit=1)
        nearest = places(keys, lows)
        found = flags(pc.less(take(keys, nearest, nearest < len(keys)), highs))
        return rights, np.where(found, nearest, -1)

    def _matchable(self, side: plan.Side, changes: pa.RecordBatch) -> pa.RecordBatch:
        return keep(changes, complete(changes, [*side.on, str(side.time)]))

    def _places(self, side: plan.Side, rows: pa.RecordBatch) -> pa.Array:
        return keys_of(rows, [*side.on, plan.Order(column=str(side.time), descending=self._descending)])

    def _keys(self, side: plan.Side, rows: pa.RecordBatch) -> pa.Array:
        return joined(self._places(side, rows), keys_of(rows, side.key))


def _within(keys: pa.Array, lows: pa.Array, highs: pa.Array) -> Mask:
    """Those before which more of the ranges have begun than have ended."""
    begun, ended = (places(take(bounds, order_of(bounds)), after(keys)) for bounds in (lows, highs))
    return begun > ended
