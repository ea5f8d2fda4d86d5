"""GROUP BY and DISTINCT: each aggregate as the accumulators that keep it, and an expression over those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rowtide.sql.dialect import quote
from rowtide.views import plan
from rowtide.views.compiling.relations import Columns, Relation, Stream, distinct, narrowed
from rowtide.views.compiling.syntax import (
    Tree,
    arguments,
    children,
    column,
    columns_of,
    expression,
    function_name,
    is_aggregate,
    refusal,
    replaced,
    text,
    with_children,
)
from rowtide.views.plan import Names, as_written

_MAX_ACCUMULATORS = 250
_EXACT = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "DECIMAL", "BOOLEAN")
_EXTREMES = {
    **dict.fromkeys(("min", "bool_and", "arg_min", "argmin", "min_by"), "least"),
    **dict.fromkeys(("max", "bool_or", "arg_max", "argmax", "max_by"), "greatest"),
}
_SAMPLE = "CASE WHEN {count} > 1 THEN {deviation} / ({count} - 1) END"
_SPREADS = {
    **dict.fromkeys(("var_samp", "variance"), _SAMPLE),
    **dict.fromkeys(("stddev_samp", "stddev"), f"sqrt({_SAMPLE})"),
    "var_pop": "{deviation} / {count}",
    "stddev_pop": "sqrt({deviation} / {count})",
}


@dataclass(frozen=True)
class Aggregated(Relation):
    input: Relation
    groups: Names
    accumulators: Sequence[plan.Accumulator]

    @property
    def offers(self) -> frozenset[str]:
        return frozenset([*self.groups, *(each.output for each in self.accumulators)])

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        chosen = [each for each in self.accumulators if each.output in wanted]
        used = frozenset([*self.groups, *(name for each in chosen for name in each.arguments)])
        stream = self.input.lower(columns, used, keyed=False)
        accumulators = tuple(_retracting(each, columns) if stream.retracts else each for each in chosen)
        groups, expiry = stream.closing(self.groups)
        given = (*groups, *(each.output for each in accumulators))
        summarized = stream.exchanged(groups) is not stream and not any(a.remembers for a in accumulators)
        if summarized:
            summary = plan.Summarize(
                input=stream.node, columns=given, groups=groups, accumulators=accumulators
            )
            exchanged = Stream(summary, (), retracts=False).exchanged(_timeless(groups, columns) or groups)
        else:
            exchanged = narrowed(stream, used, keyed=False).exchanged(groups)
        node = plan.Aggregate(
            input=exchanged.node,
            columns=given,
            groups=groups,
            accumulators=accumulators,
            summarized=summarized,
            expiry=expiry,
        )
        lags = {name: lag for name, lag in stream.lags.items() if name in groups}
        return Stream(node, self.groups, stream.retracts or bool(accumulators), lags, exchanged.placed_by)


def _timeless(groups: Names, columns: Columns) -> Names:
    """Input is seldom partitioned by time, so a window's groups are most likely at home by the rest."""
    return tuple(name for name in groups if not columns.types[name].startswith(("TIMESTAMP", "DATE")))


def _retracting(accumulator: plan.Accumulator, columns: Columns) -> plan.Accumulator:
    if accumulator.function in ("least", "greatest"):
        return accumulator.model_copy(update={"remembers": True})
    if accumulator.function == "sum" and columns.types[accumulator.output] == "DOUBLE":
        return accumulator.model_copy(update={"function": "exact sum"})
    return accumulator


def grouped(
    columns: Columns,
    relation: Relation,
    groups: Sequence[Tree],
    trees: Sequence[Tree],
    names: Sequence[str] = (),
) -> tuple[Relation, list[Tree]]:
    """The groups of a relation, and the trees as expressions over those."""
    calls = _Calls(columns)
    trees = [
        replaced(tree, lambda part: calls.outcome(part) if is_aggregate(part) else None) for tree in trees
    ]
    given = [*groups, *(tree for need in calls.needs for tree in need.arguments)]
    relation, made = columns.compute(relation, given, [*names, *["value"] * len(given)])
    accumulators = [
        need.accumulator([made[given.index(tree)] for tree in need.arguments]) for need in calls.needs
    ]
    if len(accumulators) > _MAX_ACCUMULATORS:
        raise refusal(f"more than {_MAX_ACCUMULATORS} aggregates in one SELECT")
    relation = Aggregated(relation, distinct(made[: len(groups)]), accumulators)
    trees = [
        replaced(t, lambda part: column(made[groups.index(part)]) if part in groups else None) for t in trees
    ]
    for name in sorted(columns_of(*trees) - relation.offers):
        raise refusal(f"{as_written(name)} outside both its GROUP BY, or DISTINCT, and its aggregates")
    return relation, trees


class _Need(NamedTuple):
    function: str
    arguments: Sequence[Tree]
    remembers: bool
    call: Tree | None
    """For one that DuckDB works out."""
    output: str = ""

    def accumulator(self, names: Sequence[str]) -> plan.Accumulator:
        def named(part: Tree) -> Tree:
            return column(names[self.arguments.index(part)]) if part in self.arguments else part

        return plan.Accumulator(
            function=self.function,  # type: ignore[arg-type]
            output=self.output,
            arguments=distinct(names),
            remembers=self.remembers,
            sql=text(with_children(self.call, named)) if self.call else None,
        )


class _Calls:
    def __init__(self, columns: Columns) -> None:
        self.needs: list[_Need] = []
        self._columns = columns

    def outcome(self, call: Tree) -> Tree:
        name, given = str(function_name(call)), arguments(call)
        if name in ("count", "count_star"):
            return column(self._count(call, given))
        # An ORDER BY in arg_min breaks its ties.
        is_plain = (
            len(given) == (2 if "arg" in name or "_by" in name else 1) and not call["order_bys"]["orders"]
        )
        if name in _EXTREMES and is_plain:
            return column(self._extreme(call, _EXTREMES[name], given))
        if name in ("count_if", "countif") and not call["distinct"]:
            return column(self._sum(call, expression(f"CAST({text(given[0])} AS BOOLEAN)")))
        kind = self._columns.type_of(given[0]).removeprefix("U").partition("(")[0] if len(given) == 1 else ""
        if kind in (*_EXACT, "FLOAT", "DOUBLE"):
            if name == "sum":
                return column(self._sum(call, given[0]))
            if name in ("avg", "mean"):
                total, count = self._sum(call, given[0]), self._count(call, given)
                return expression(f"CAST({quote(total)} AS DOUBLE) / {quote(count)}")
            if name in _SPREADS:
                values = [self._columns.cast(given[0], "DOUBLE")]
                deviation, count = self._need(call, "deviation", values, "DOUBLE"), self._count(call, values)
                return expression(_SPREADS[name].format(deviation=quote(deviation), count=quote(count)))
        return column(self._recomputed(call))

    def _count(self, call: Tree, given: Sequence[Tree]) -> str:
        return self._need(call, "count", given or [expression("true")] * bool(call["filter"]), "BIGINT")

    def _sum(self, call: Tree, value: Tree) -> str:
        if self._columns.type_of(value) == "BOOLEAN":
            value = self._columns.cast(value, "INTEGER")
        [sql_type] = self._columns.types_of([expression(f"sum({text(value)})")], aggregates=True)
        return self._need(call, "sum", [value], sql_type)

    def _extreme(self, call: Tree, function: str, given: Sequence[Tree]) -> str:
        [sql_type] = self._columns.types_of([call], aggregates=True)
        value = self._columns.cast(given[0], sql_type)
        rank = self._columns.sortable(given[1] if len(given) > 1 else value)
        return self._need({**call, "distinct": False}, function, [rank, value], sql_type)

    def _need(self, call: Tree, function: str, given: Sequence[Tree], sql_type: str) -> str:
        if call["filter"]:
            given = [expression(f"CASE WHEN {text(call['filter'])} THEN {text(each)} END") for each in given]
        return self._output(_Need(function, given, call["distinct"], None), sql_type, function)

    def _recomputed(self, call: Tree) -> str:
        name = str(function_name(call))
        if name in ("first", "last") and not call["order_bys"]["orders"]:
            raise refusal(f"{name}() and no ORDER BY in it", "Use arg_min or arg_max.")
        [sql_type] = self._columns.types_of([call], aggregates=True)
        wanted = expression(f"({text(call['filter']) if call['filter'] else 'true'}) IS TRUE")
        given = [
            child for child in children({**call, "filter": None}) if columns_of(child) and child != wanted
        ]
        return self._output(
            _Need("recomputed", [*given, wanted], True, {**call, "filter": wanted}), sql_type, name
        )

    def _output(self, need: _Need, sql_type: str, name: str) -> str:
        for known in self.needs:
            if known[:-1] == need[:-1]:
                return known.output
        self.needs.append(need._replace(output=self._columns.new(name, sql_type)))
        return self.needs[-1].output
