"""What an aggregate keeps for a group, where that is of a fixed size however many rows the group has."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import keep
from rowtide.errors import QueryError
from rowtide.views import plan
from rowtide.views.changes import SIGN, complete, signs
from rowtide.views.groups import Groups
from rowtide.views.operators import exact
from rowtide.views.operators.base import Site, Turn
from rowtide.views.ordering import encode, ordinals
from rowtide_schemas.arrays import Numbers, from_fields, from_numbers, numbers, present, take

_SAFE_DIGITS = 20
"""It would take 10**18 such numbers to overflow 38 digits."""


class Accumulator(ABC):
    kept: pa.DataType

    def __init__(self, site: Site, spec: plan.Accumulator) -> None:
        self.output = spec.output
        self._arguments = spec.arguments
        self._result_type = site.arrow_types[spec.output]

    @abstractmethod
    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        """What the changes come to, for each group."""

    @abstractmethod
    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        """One for each group, from any number. The newer come last."""

    def result(self, kept: pa.Array) -> pa.Array:
        return kept

    def expire(self, turn: Turn, closed: int) -> None:  # noqa: B027
        """For one that has state of its own."""

    def _counted(self, changes: pa.RecordBatch, groups: Groups) -> tuple[pa.RecordBatch, Groups]:
        """Aggregates leave out rows with a NULL argument."""
        wanted = complete(changes, self._arguments)
        counted = keep(changes.select([*self._arguments, SIGN]), wanted)
        return counted, groups if wanted.all() else groups.of_rows(wanted)


class Count(Accumulator):
    kept = pa.int64()

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        return pa.array(groups.total(signs(changes) * complete(changes, self._arguments)))

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        return pa.array(groups.total(numbers(kept)))


class Sum(Accumulator):
    """Of integers and decimals, or of floats that are never retracted."""

    def __init__(self, site: Site, spec: plan.Accumulator) -> None:
        super().__init__(site, spec)
        given, self._total_type = site.arrow_types[spec.arguments[0]], self._result_type
        if pa.types.is_decimal(given) and given.precision > _SAFE_DIGITS:
            self._total_type = pa.decimal256(76, given.scale)
        self.kept = pa.struct({"total": self._total_type, "count": pa.int64()})

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        changes, groups = self._counted(changes, groups)
        values, sign = changes[self._arguments[0]], signs(changes)
        if pa.types.is_integer(values.type) and _cannot_overflow(numbers(values)):
            totals = pa.array(groups.total(numbers(values).astype(np.int64, copy=False) * sign))
            totals = totals.cast(self._total_type)
        else:
            values = values.cast(self._total_type)
            totals = _sums(
                pc.if_else(sign < 0, pc.negate(values), values) if (sign < 0).any() else values, groups
            )
        return from_fields([totals, pa.array(groups.total(sign))], self.kept, None)

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        totals, counts = kept.flatten()
        merged = [_sums(totals, groups), pa.array(groups.total(numbers(counts)))]
        return from_fields(merged, self.kept, None)

    def result(self, kept: pa.Array) -> pa.Array:
        totals, counts = kept.flatten()
        try:
            return take(totals, np.arange(len(kept)), numbers(counts) > 0).cast(self._result_type)
        except pa.ArrowInvalid:
            raise QueryError("A sum has more than 38 digits. Cast its argument to DOUBLE.") from None


class Moments(Accumulator):
    kept = exact.MOMENTS

    def __init__(self, site: Site, spec: plan.Accumulator) -> None:
        super().__init__(site, spec)
        self._squares = spec.function == "deviation"

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        changes, groups = self._counted(changes, groups)
        values = numbers(changes[self._arguments[0]]).astype(np.float64)
        return exact.gather(values, signs(changes), groups, squares=self._squares)

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        return exact.merge(kept, groups)

    def result(self, kept: pa.Array) -> pa.Array:
        return exact.deviations(kept) if self._squares else exact.sums(kept)


class Best(Accumulator):
    """The least or the greatest, of rows that are never retracted."""

    def __init__(self, site: Site, spec: plan.Accumulator) -> None:
        super().__init__(site, spec)
        self.kept = pa.struct({"rank": pa.binary(), "value": self._result_type})
        self._descending = spec.function == "greatest"

    def gather(self, turn: Turn, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        changes, groups = self._counted(changes, groups)
        ranked, given = changes[self._arguments[0]], changes[self._arguments[-1]]
        best = groups.least(ordinals(ranked, descending=self._descending))
        found = best < len(changes)
        ranks = encode(take(ranked, best, found), descending=self._descending)
        return from_fields([ranks, take(given, best, found)], self.kept, found)

    def merge(self, kept: pa.Array, groups: Groups) -> pa.Array:
        held = np.flatnonzero(present(kept))
        best = groups.of_rows(held).least(ordinals(kept.flatten()[0].take(held)))
        return take(kept, np.append(held, 0)[best], best < len(held))

    def result(self, kept: pa.Array) -> pa.Array:
        return kept.flatten()[1]


def _cannot_overflow(values: Numbers) -> bool:
    return max(int(values.max(initial=0)), -int(values.min(initial=0))) * len(values) < 2**63


def _sums(values: pa.Array, groups: Groups) -> pa.Array:
    """A group with no values may have NULL or zero."""
    if values.type == pa.float64():
        addends = np.where(present(values), numbers(values), 0) if values.null_count else numbers(values)
        return from_numbers(np.bincount(groups.numbers, addends, len(groups.keys)), values.type)
    table = pa.table({"group": groups.numbers, "value": values})
    sums = table.group_by("group", use_threads=False).aggregate([("value", "sum")])
    places = np.full(len(groups.keys), -1)
    places[sums["group"].to_numpy()] = np.arange(len(sums))
    return take(sums["value_sum"].combine_chunks(), places, places >= 0).cast(values.type)
