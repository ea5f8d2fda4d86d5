"""The accumulators that keep each distinct value of a group, with a count of the rows that have it."""

import numpy as np
import pyarrow as pa

from rowtide.state.sorting import places
from rowtide.views import plan
from rowtide.views.changes import concat, expand, nulls, signed, signs
from rowtide.views.groups import Groups
from rowtide.views.operators.accumulators import Accumulator
from rowtide.views.operators.base import Site, Turn
from rowtide.views.operators.recomputation import Recomputation
from rowtide.views.operators.shelf import Shelf
from rowtide.views.ordering import after, joined, keys_of
from rowtide_schemas.arrays import from_numbers, numbers, take

_COPIES, _GROUP = "copies", "group"


class _Remembering(Accumulator):
    def __init__(self, site: Site, spec: plan.Accumulator, slot: int, expiry: plan.Expiry | None) -> None:
        super().__init__(site, spec)
        self.kept = self._result_type
        self._order = [plan.Order(column=n, descending=spec.function == "greatest") for n in spec.arguments]
        self._schema = site.schema(spec.arguments)
        self._shelf = Shelf(site.number, slot, self._schema.append(pa.field(_COPIES, pa.int64())), expiry)

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        return kept.take(groups.lasts())

    def expire(self, turn: Turn, closed: int) -> None:
        self._shelf.expire(turn.state, closed)

    def _values(self, changes: pa.RecordBatch, groups: Groups) -> Groups:
        rows = changes.append_column(_GROUP, from_numbers(groups.numbers, pa.int64()))
        values = Groups.by(rows, [_GROUP, *self._arguments])
        members = values.lasts()
        shown = keys_of(changes.select(self._arguments).take(members), self._order)
        return values._replace(keys=joined(groups.keys.take(groups.numbers[members]), shown))

    def _remember(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> tuple[pa.RecordBatch, Groups]:
        """Returns the values that have come to a group, or have left it."""
        values = self._values(changes, groups)
        found, held = self._shelf.get(turn.state, values.keys)
        copies, firsts = values.total(signs(changes)), values.firsts()
        moved = copies != 0
        copies[found] += numbers(held[_COPIES])
        rows = changes.select(self._arguments).take(firsts)
        stays = np.flatnonzero(moved & (copies > 0))
        counted = rows.take(stays).append_column(_COPIES, pa.array(copies[stays]))
        self._shelf.put(turn.state, values.keys.take(stays), counted)
        gone = found & (copies <= 0)
        self._shelf.remove(turn.state, values.keys.filter(gone), rows.filter(gone))
        turned = np.flatnonzero(found != (copies > 0))
        return signed(rows.take(turned), np.where(found[turned], -1, 1)), groups.of_rows(firsts[turned])


class Distinct(_Remembering):
    """Shows another accumulator each value once."""

    def __init__(
        self, site: Site, spec: plan.Accumulator, slot: int, expiry: plan.Expiry | None, inner: Accumulator
    ) -> None:
        super().__init__(site, spec, slot, expiry)
        self.kept = inner.kept
        self._inner = inner

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        return self._inner.gather(turn, *self._remember(turn, *self._counted(changes, groups)))

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        return self._inner.merge(kept, groups)

    def result(self, kept: pa.Array) -> pa.Array:
        return self._inner.result(kept)


class Ranked(_Remembering):
    """The least or the greatest is the first of the group's values."""

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        self._remember(turn, *self._counted(changes, groups))
        keys, rows = self._shelf.under(turn.state, groups.keys, limit=1)
        starts = places(keys, groups.keys)
        return take(rows[self._arguments[-1]], starts, starts < places(keys, after(groups.keys)))


class Recomputed(_Remembering):
    """DuckDB is given all of the group's values."""

    def __init__(self, site: Site, spec: plan.Accumulator, slot: int, expiry: plan.Expiry | None) -> None:
        super().__init__(site, spec, slot, expiry)
        query = plan.Expression(sql=f"SELECT {spec.sql}, n FROM typed GROUP BY n", columns=spec.arguments)
        self._recomputation = Recomputation(site, slot, query, (spec.output,))

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        """The last argument is the call's FILTER, so a row of NULLs gives an empty group its result."""
        wanted = changes[self._arguments[-1]].fill_null(False).to_numpy(zero_copy_only=False)
        self._remember(turn, changes.filter(wanted), groups.of_rows(wanted))
        keys, held = self._shelf.under(turn.state, groups.keys)
        owners, values = expand(places(keys, groups.keys), places(keys, after(groups.keys)))
        copies, count = numbers(held[_COPIES])[values], len(groups.keys)
        rows = concat(
            [held.select(self._arguments).take(np.repeat(values, copies)), nulls(self._schema, count)]
        )
        owners = np.concatenate([np.repeat(owners, copies), np.arange(count)])
        return self._recomputation.run(
            turn, changes, groups, rows.append_column("n", pa.array(owners)), owners
        )[0]
