"""Equi-joins. Each side keeps its rows, and one side's changes at a time meet the other's."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers, keep
from rowtide.state.sorting import places
from rowtide.views import plan
from rowtide.views.changes import (
    SIGN,
    beside,
    complete,
    concat,
    expand,
    net,
    nulls,
    retractions_first,
    signed,
    signs,
)
from rowtide.views.groups import Groups
from rowtide.views.operators.base import DAWN, NEVER, Flow, Operator, Site, Turn, with_sign
from rowtide.views.operators.evaluation import Evaluation
from rowtide.views.operators.shelf import Bundles, Held, Shelf
from rowtide.views.ordering import after, encode, joined, keys_of
from rowtide_schemas.arrays import from_numbers, numbers

_MATCHES = "matches"
_PAIRS_AT_ONCE = 262_144


class _Side:
    def __init__(self, site: Site, slot: int, spec: plan.Side, input: Operator) -> None:
        self.spec = spec
        self.input = input
        self.names = input.schema.names
        self.sought = [*spec.on, *filter(None, [spec.time])]
        """It lines up with the other side's, so a column that is compared twice is in it twice."""
        self.stored_by = [*self.sought, *(name for name in spec.key if name not in self.sought)]
        counted = input.schema.append(pa.field(_MATCHES, pa.int64()))
        kind = Shelf if spec.retracts or spec.preserved or spec.time else Bundles
        self.shelf = kind(site.number, slot, counted if spec.preserved else input.schema, spec.expiry)

    def store(self, turn: Turn, changes: pa.RecordBatch, alike: Groups) -> None:
        if isinstance(self.shelf, Bundles):
            self.shelf.add(turn.state, changes, alike, self.stored_by)
        else:
            self.shelf.apply(turn.state, keys_of(changes, self.stored_by), changes)


class Join(Operator):
    """A preserved side counts each row's matches, and gives the row with NULLs for as long as it has none."""

    def __init__(self, site: Site, node: plan.Join, left: Operator, right: Operator) -> None:
        self.schema = site.schema(node.columns)
        self._site = site
        self._node = node
        self._left, self._right = _Side(site, 0, node.left, left), _Side(site, 1, node.right, right)
        self._tested = {name for condition in node.conditions for name in condition.columns}
        identity = (*node.left.key, *node.right.key) if node.retracts else None
        self._tested.update(identity or ())
        self._test = Evaluation(site, node.conditions, {}, identity) if node.conditions else None

    def step(self, turn: Turn) -> Flow:
        left, right = self._left.input.step(turn), self._right.input.step(turn)
        output = [nulls(with_sign(self.schema))]
        for side, other, flow in ((self._left, self._right, left), (self._right, self._left, right)):
            if len(flow.changes):
                parts = list(self._meet(turn, side, other, net(flow.changes, side.spec.key)))
                output.append(retractions_first(concat(parts)) if self._node.retracts else concat(parts))
        closed = min(left.closed, right.closed)
        for side in (self._left, self._right):
            side.shelf.expire(turn.state, closed)
        return Flow(net(concat(output), self._node.key), closed)

    def _meet(
        self, turn: Turn, side: _Side, other: _Side, changes: pa.RecordBatch
    ) -> Iterator[pa.RecordBatch]:
        matchable = complete(changes, side.sought)
        if side.spec.preserved and not matchable.all():
            yield self._alone(changes.filter(~matchable))
        changes = keep(changes, matchable)
        alike = Groups.by(changes, side.sought)
        lows, highs = self._ranges(side, changes, alike)
        held = other.shelf.scan(turn.state, lows, highs)
        starts, ends = (places(held.keys, bounds)[alike.numbers] for bounds in (lows, highs))
        own, others = self._pairs(turn, changes, held.rows, starts, ends)
        yield self._paired(changes, own, held.rows, others, set(self.schema.names)).select(
            [*self.schema.names, SIGN]
        )
        if side.spec.preserved:
            matches = np.bincount(own, minlength=len(changes))
            yield self._alone(changes.filter(matches == 0))
            changes = changes.append_column(_MATCHES, pa.array(matches))
        if other.spec.preserved:
            gained = np.bincount(others, signs(changes)[own], len(held.rows)).astype(np.int64)
            yield self._recounted(
                turn, other, Held(*(each.filter(gained != 0) for each in held)), gained[gained != 0]
            )
        side.store(turn, changes, alike)

    def _ranges(self, side: _Side, changes: pa.RecordBatch, alike: Groups) -> tuple[pa.Array, pa.Array]:
        """Where each group's matches are among the other side's."""
        if not self._node.interval:
            return alike.keys, after(alike.keys)
        firsts = changes.select(list(dict.fromkeys(side.sought))).take(alike.firsts())
        keys = keys_of(firsts, side.spec.on)
        least, most = self._node.interval
        reach = (least, most) if side is self._left else (-most, -least)
        times = numbers(firsts[side.spec.time]).clip(DAWN, NEVER - 1)
        first, last = (joined(keys, encode(from_numbers(times + each, pa.int64()))) for each in reach)
        return first, after(last)

    def _pairs(
        self, turn: Turn, changes: pa.RecordBatch, held: pa.RecordBatch, starts: Integers, ends: Integers
    ) -> tuple[Integers, Integers]:
        """The row on each side of every match. Candidates are tested a bounded number at a time."""
        if not self._test:
            self._site.require_room(int(np.maximum(ends - starts, 0).sum()), changes, held)
            return expand(starts, ends)
        so_far = np.cumsum(np.maximum(ends - starts, 0))
        cuts = np.flatnonzero(np.diff(so_far // _PAIRS_AT_ONCE)) + 1
        found = []
        for rows in np.split(np.arange(len(changes)), cuts):
            own, others = expand(starts[rows], ends[rows])
            kept, _ = self._test.run(turn, self._paired(changes, rows[own], held, others, self._tested))
            found.append((rows[own[kept]], others[kept]))
            self._site.require_room(sum(len(own) for own, _ in found), changes, held)
        return np.concatenate([own for own, _ in found]), np.concatenate([others for _, others in found])

    def _paired(
        self, changes: pa.RecordBatch, own: Integers, held: pa.RecordBatch, others: Integers, wanted: set[str]
    ) -> pa.RecordBatch:
        own_names = [name for name in changes.schema.names if name in wanted or name == SIGN]
        other_names = [name for name in held.schema.names if name in wanted]
        return beside(changes.select(own_names).take(own), held.select(other_names).take(others))

    def _recounted(self, turn: Turn, side: _Side, held: Held, gained: Integers) -> pa.RecordBatch:
        before, rows = numbers(held.rows[_MATCHES]), held.rows.select(side.names)
        side.shelf.put(turn.state, held.keys, rows.append_column(_MATCHES, pa.array(before + gained)))
        turned = (before == 0) | (before + gained == 0)
        return self._alone(signed(rows, -np.sign(gained)).filter(turned))

    def _alone(self, changes: pa.RecordBatch) -> pa.RecordBatch:
        schema, present = with_sign(self.schema), set(changes.schema.names)
        columns = [changes[f.name] if f.name in present else pa.nulls(len(changes), f.type) for f in schema]
        return pa.record_batch(columns, schema=schema)
