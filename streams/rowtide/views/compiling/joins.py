"""Joins: which conditions are keys, which bound a span of time, and what identifies the result's rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast

from rowtide.errors import QueryError
from rowtide.views import plan
from rowtide.views.compiling.relations import Columns, Relation, Stream, as_condition, distinct, narrowed
from rowtide.views.compiling.syntax import (
    Tree,
    arguments,
    column_name,
    columns_of,
    comparisons,
    expression,
    function_name,
    refusal,
    text,
)
from rowtide.views.plan import Names


class _Input(NamedTuple):
    stream: Stream
    on: Names
    preserved: bool
    time: str | None = None

    def side(self, expiry: plan.Expiry | None) -> plan.Side:
        node = self.stream.exchanged(self.on, always=True).node
        return plan.Side(
            input=node,
            on=self.on,
            key=self.stream.key,
            preserved=self.preserved,
            retracts=self.stream.retracts,
            time=self.time,
            expiry=expiry,
        )

    def lag(self, name: str | None) -> int | None:
        return self.stream.lags.get(name or "")


@dataclass(frozen=True)
class Joined(Relation):
    left: Relation
    right: Relation
    keeps_left: bool
    keeps_right: bool
    is_asof: bool
    conditions: Sequence[Tree] = ()

    @property
    def offers(self) -> frozenset[str]:
        return self.left.offers | self.right.offers

    def on(self, condition: Tree) -> "Joined":
        used = columns_of(condition)
        if used <= self.left.offers and not (self.keeps_left or self.is_asof):
            return replace(self, left=self.left.where(condition))
        if used <= self.right.offers and not (self.keeps_right or self.is_asof):
            return replace(self, right=self.right.where(condition))
        return replace(self, conditions=[*self.conditions, condition])

    def where(self, condition: Tree) -> Relation:
        used = columns_of(condition)
        if used <= self.left.offers and not self.keeps_right:
            return replace(self, left=self.left.where(condition))
        if used <= self.right.offers and not (self.keeps_left or self.is_asof):
            return replace(self, right=self.right.where(condition))
        if self.keeps_left or self.keeps_right or self.is_asof:
            return super().where(condition)
        return self.on(condition)

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        pairs, rest = [], []
        for condition in self.conditions:
            if (compared := self._compared(columns, condition)) and compared[1] == "=":
                pairs.append(compared[::2])
            else:
                rest.append(condition)
        if self.is_asof:
            return self._lower_asof(columns, wanted, pairs, rest)
        interval = next(self._intervals(columns, rest), None)
        times = interval[:2] if interval else ()
        left, right = self._inputs(columns, wanted | columns_of(*rest), pairs, times)
        streams = left.stream, right.stream
        is_with_a_total = all(each.is_reduced for each in streams) and not all(each.key for each in streams)
        if not (pairs or interval or is_with_a_total):
            raise refusal(
                "a join that has no equality between its two sides",
                "Add one, or a span of time such as b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR.",
            )
        left, right, expiries = _closing(left, right, interval[2:] if interval else None)
        key, retracts = (
            _key(left, right),
            left.stream.retracts or right.stream.retracts or left.preserved or right.preserved,
        )
        lags = {
            expiry.column: expiry.lag
            for expiry, other in zip(expiries, (right, left), strict=True)
            if expiry and not other.preserved
        }
        stream = Stream(
            left.stream.node, key, retracts, lags, None if right.preserved else frozenset(left.on)
        )
        node = plan.Join(
            columns=stream.needs(wanted, keyed),
            left=left.side(expiries[0]),
            right=right.side(expiries[1]),
            key=key,
            conditions=tuple(map(as_condition, rest)),
            interval=interval[2:] if interval else None,
            retracts=retracts,
        )
        return stream.through(node)

    def _lower_asof(
        self, columns: Columns, wanted: frozenset[str], pairs: list[tuple[Tree, Tree]], rest: Sequence[Tree]
    ) -> Stream:
        compared = self._compared(columns, rest[0]) if len(rest) == 1 else None
        if not compared or self.keeps_right:
            raise refusal("this ASOF JOIN", "It may be inner or LEFT, and has equalities and one inequality.")
        times = columns.sortable(compared[0]), columns.sortable(compared[2])
        left, right = self._inputs(columns, wanted, [*pairs, times], ())
        left, right = (side._replace(on=side.on[:-1], time=side.on[-1]) for side in (left, right))
        lags, expiry = [left.lag(left.time), right.lag(right.time)], None
        if ">" in compared[1] and None not in lags:
            expiry = plan.Expiry(column=str(left.time), lag=max(cast(list[int], lags)), leading=False)
        key = distinct([*left.stream.key, *(left.on if left.stream.retracts else ())])
        stream = Stream(
            left.stream.node, key, True, {expiry.column: expiry.lag} if expiry else {}, frozenset(left.on)
        )
        node = plan.AsofJoin(
            columns=stream.needs(wanted, keyed=True),
            left=left.side(expiry),
            right=right.side(None),
            key=key,
            comparison=cast(Literal[">=", ">", "<=", "<"], compared[1]),
        )
        return stream.through(node)

    def _inputs(
        self,
        columns: Columns,
        wanted: frozenset[str],
        pairs: Sequence[tuple[Tree, Tree]],
        times: Sequence[str],
    ) -> tuple[_Input, _Input]:
        inputs = []
        for number, (relation, preserved) in enumerate(
            [(self.left, self.keeps_left), (self.right, self.keeps_right)]
        ):
            # Both halves of a full join could have a row whose key is all NULL.
            marks = [expression("true")] * (number == 0 and self.keeps_left and self.keeps_right)
            relation, made = columns.compute(relation, [*(pair[number] for pair in pairs), *marks])
            used = (wanted & relation.offers).union(made)
            stream = narrowed(relation.lower(columns, used, keyed=True), used, keyed=True)
            stream = stream._replace(key=distinct([*stream.key, *made[len(pairs) :]]))
            inputs.append(
                _Input(stream, tuple(made[: len(pairs)]), preserved, times[number] if times else None)
            )
        return inputs[0], inputs[1]

    def _across(self, condition: Tree) -> tuple[Tree, str, Tree] | None:
        for left, operator, right in comparisons(condition):
            used = columns_of(left), columns_of(right)
            if all(used) and used[0] <= self.left.offers and used[1] <= self.right.offers:
                return left, operator, right
        return None

    def _compared(self, columns: Columns, condition: Tree) -> tuple[Tree, str, Tree] | None:
        """A value of the left side against one of the right, in one type."""
        nulls_match = condition["type"] == "COMPARE_NOT_DISTINCT_FROM"
        if not (across := self._across({**condition, "type": "COMPARE_EQUAL"} if nulls_match else condition)):
            return None
        left, operator, right = across
        if not (common := _compared_as(columns, left, right)):
            return None
        left, right = columns.cast(left, common), columns.cast(right, common)
        if nulls_match:
            # A list that holds NULL is not NULL.
            left, right = expression(f"[{text(left)}]"), expression(f"[{text(right)}]")
        return left, operator, right

    def _intervals(self, columns: Columns, conditions: Sequence[Tree]) -> Iterator[tuple[str, str, int, int]]:
        """A time on each side, and the least and the most by which the right's can follow the left's."""
        bounds = defaultdict[tuple[str, str], dict[str, list[int]]](lambda: {"<": [], ">": []})
        for left, operator, right in filter(None, map(self._across, conditions)):
            earlier, later = _shifted(columns, left), _shifted(columns, right)
            if earlier and later and operator != "=" and columns.types[earlier[0]] == columns.types[later[0]]:
                bounds[earlier[0], later[0]][operator[0]].append(earlier[1] - later[1])
        for times, found in bounds.items():
            if found["<"] and found[">"]:
                yield *times, max(found["<"]), min(found[">"])


def _compared_as(columns: Columns, left: Tree, right: Tree) -> str | None:
    """The type in which DuckDB compares them, which is mostly the one that could hold either."""
    types = {columns.type_of(left), columns.type_of(right)}
    if len(types) == 1:
        return types.pop()
    try:
        common = columns.type_of(expression(f"coalesce({text(left)}, {text(right)})"))
    except QueryError:
        return (types - {"VARCHAR"}).pop() if "VARCHAR" in types else None
    if "DECIMAL(38," not in common:
        return common
    # To hold either it gives up decimal places, and a comparison does not.
    places = max(int(each) for kind in (*types, common) for each in re.findall(r"DECIMAL\(\d+,(\d+)", kind))
    return f"DECIMAL(38,{places})" if re.fullmatch(r"DECIMAL\(38,\d+\)", common) else None


def _shifted(columns: Columns, tree: Tree) -> tuple[str, int] | None:
    """A timestamp column, and the fixed length of time that is added to it."""
    if name := column_name(tree):
        return (name, 0) if columns.types[name] in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE") else None
    if (operator := function_name(tree)) not in ("+", "-") or len(arguments(tree)) != 2:
        return None
    time, length = sorted(arguments(tree), key=lambda part: operator == "+" and not columns_of(part))
    inner, shift = _shifted(columns, time), columns.length_of(length)
    return (
        None
        if inner is None or shift is None
        else (inner[0], inner[1] + (shift if operator == "+" else -shift))
    )


def _closing(
    left: _Input, right: _Input, interval: Sequence[int] | None
) -> tuple[_Input, _Input, Sequence[plan.Expiry | None]]:
    """When each side's rows can be forgotten. A key that closes is put first."""
    for pair in zip(left.on, right.on, strict=True):
        lags = left.lag(pair[0]), right.lag(pair[1])
        if lags[0] is not None and lags[1] is not None:
            left_on, right_on = zip(*dict.fromkeys([pair, *zip(left.on, right.on, strict=True)]), strict=True)
            expiries = [plan.Expiry(column=name, lag=max(lags[0], lags[1])) for name in pair]
            return left._replace(on=left_on), right._replace(on=right_on), expiries
    early, late = left.lag(left.time), right.lag(right.time)
    if not interval or early is None or late is None:
        return left, right, [None, None]
    waits = {left.time: max(early, late + interval[1]), right.time: max(late, early - interval[0])}
    return left, right, [plan.Expiry(column=str(name), lag=lag, leading=False) for name, lag in waits.items()]


def _key(left: _Input, right: _Input) -> Names:
    """A row that can move to another task has its join key in its key, so that one task owns each."""

    def placed(side: _Input) -> Names:
        return (*side.stream.key, *(side.on if side.stream.retracts else ()))

    if left.preserved and right.preserved:
        return distinct([*placed(left), *placed(right)])
    is_looked_up = set(left.stream.key) <= set(left.on) and not left.preserved
    main, other = (right, left) if right.preserved or is_looked_up else (left, right)
    return distinct([*placed(main), *(name for name in other.stream.key if name not in other.on)])
