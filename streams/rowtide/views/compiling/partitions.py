"""Window functions, top-N and sessions: whatever looks at the other rows of a partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rowtide.sql.dialect import quote
from rowtide.views import plan
from rowtide.views.compiling.relations import Columns, Relation, Stream, distinct, narrowed
from rowtide.views.compiling.syntax import (
    Tree,
    children,
    column,
    column_name,
    columns_of,
    comparisons,
    integer,
    parts,
    refusal,
    replaced,
    text,
    with_children,
)
from rowtide.views.plan import Names

MAX_RANK = 100_000


@dataclass(frozen=True)
class Recomputed(Relation):
    input: Relation
    partition: Names
    added: Names
    query: plan.Expression | plan.Sessions

    @property
    def offers(self) -> frozenset[str]:
        return self.input.offers.union(self.added)

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        if wanted.isdisjoint(self.added):
            return self.input.lower(columns, wanted, keyed)
        used = wanted.difference(self.added).union(self.partition, self.query.columns)
        stream = narrowed(self.input.lower(columns, used, keyed=True), used, keyed=True)
        session_time = self.query.time if isinstance(self.query, plan.Sessions) else None
        if not (self.partition or session_time or stream.is_reduced):
            raise refusal(
                "a window function that has no PARTITION BY, over rows that are not grouped,",
                "Each change would revise every row. Add one, or bound a row_number() with QUALIFY.",
            )
        partition, expiry = stream.closing(self.partition)
        lags = {name: lag for name, lag in stream.lags.items() if name in partition}
        if session_time and session_time in stream.lags:
            expiry = plan.Expiry(column=self.added[-1], lag=stream.lags[session_time] - 1, leading=False)
            lags[expiry.column] = expiry.lag
        stream = stream.exchanged(partition)
        key = distinct([*(partition if stream.retracts else ()), *stream.key])
        result = Stream(stream.node, key, True, lags, stream.placed_by)
        node = plan.Recompute(
            input=stream.node,
            columns=result.needs(wanted, keyed),
            partition=partition,
            key=distinct([*partition, *stream.key]),
            added=self.added,
            query=self.query,
            expiry=expiry,
        )
        return result.through(node)


@dataclass(frozen=True)
class Ranked(Relation):
    input: Relation
    partition: Names
    order: Sequence[plan.Order]
    rank: str
    limit: int | None = None
    skip: int = 0

    @property
    def offers(self) -> frozenset[str]:
        return self.input.offers | {self.rank}

    def where(self, condition: Tree) -> Relation:
        for left, operator, right in comparisons(condition):
            if (
                column_name(left) == self.rank
                and ">" not in operator
                and (bound := integer(right)) is not None
            ):
                limit = max(0, bound - (operator == "<"))
                skip = max(self.skip, bound - 1 if operator == "=" else 0)
                return replace(self, limit=limit if self.limit is None else min(limit, self.limit), skip=skip)
        return super().where(condition)

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        if self.limit is None:
            return self._unbounded().lower(columns, wanted, keyed)
        if not 0 < self.limit <= MAX_RANK:
            raise refusal(f"the first {self.limit:,} rows", f"The limit is from 1 to {MAX_RANK:,}.")
        ordered = [each.column for each in self.order]
        used = (wanted - {self.rank}).union(self.partition, ordered)
        stream = narrowed(self.input.lower(columns, used, keyed=True), used, keyed=True)
        partition, expiry = stream.closing(self.partition)
        ties = [plan.Order(column=name) for name in stream.key if name not in (*partition, *ordered)]
        order, below = (*self.order, *ties), stream.node
        if not stream.retracts and stream.exchanged(partition) is not stream:
            stream = stream.through(
                plan.Shortlist(
                    input=below, columns=below.columns, partition=partition, order=order, limit=self.limit
                )
            )
        stream, rank = stream.exchanged(partition), self.rank if self.rank in wanted else None
        if self.limit - self.skip == 1:
            key = self.partition
        else:
            key = distinct([*self.partition, *([rank] if rank else stream.key)])
        lags = {name: lag for name, lag in stream.lags.items() if name in partition}
        result = Stream(stream.node, key, True, lags, stream.placed_by)
        node = plan.Top(
            input=stream.node,
            columns=result.needs(wanted, keyed),
            partition=partition,
            order=order,
            skip=self.skip,
            limit=self.limit,
            rank=rank,
            key=key,
            keeps_losers=stream.retracts,
            expiry=expiry,
        )
        return result.through(node)

    def _unbounded(self) -> Recomputed:
        within = ", ".join(map(quote, self.partition)) or "NULL"
        order = ", ".join(
            quote(each.column) + " DESC" * each.descending + " NULLS FIRST" * each.nulls_first
            for each in self.order
        )
        sql = f"SELECT row_number() OVER (PARTITION BY {within} ORDER BY {order or 'n'}), n FROM typed"
        used = distinct([*self.partition, *(each.column for each in self.order)])
        return Recomputed(self.input, self.partition, (self.rank,), plan.Expression(sql=sql, columns=used))


def ranked(
    columns: Columns, relation: Relation, partition: Sequence[Tree], orders: Sequence[Tree], **bounds: int
) -> Ranked:
    """`orders` are DuckDB's nodes for the items of an ORDER BY."""
    relation, made = columns.compute(
        relation, [*partition, *(columns.sortable(o["expression"]) for o in orders)]
    )
    order = [
        plan.Order(
            column=name, descending=o["type"] == "DESCENDING", nulls_first=o["null_order"] == "NULLS FIRST"
        )
        for name, o in zip(made[len(partition) :], orders, strict=True)
    ]
    return Ranked(relation, distinct(made[: len(partition)]), order, columns.new("rank", "BIGINT"), **bounds)


def in_sessions(relation: Relation, time: str, partition: Names, gap: int, added: Names) -> Recomputed:
    return Recomputed(relation, partition, added, plan.Sessions(time=time, gap=gap))


def with_window_functions(
    columns: Columns, relation: Relation, trees: Sequence[Tree]
) -> tuple[Relation, list[Tree]]:
    """The relation with a column for each call, and the trees as expressions over those."""
    calls: list[Tree] = []
    for part in (part for tree in trees for part in parts(tree)):
        if part["class"] == "WINDOW" and part not in calls:
            calls.append(part)
    # A row_number() comes last, where a filter can reach it.
    calls.sort(key=lambda call: call["type"] == "WINDOW_ROW_NUMBER")
    made: list[str] = []
    for call in calls:
        if call["type"] == "WINDOW_ROW_NUMBER" and not call["arg_orders"]:
            relation = ranked(columns, relation, call["partitions"], call["orders"])
            made.append(relation.rank)
        else:
            relation = _with_call(columns, relation, call)
            made.append(relation.added[0])
    return relation, [replaced(tree, _lookup(calls, made)) for tree in trees]


def _with_call(columns: Columns, relation: Relation, call: Tree) -> Recomputed:
    given = [child for child in children(call) if columns_of(child)]
    relation, names = columns.compute(relation, given)
    call = with_children(call, lambda child: _lookup(given, names)(child) or child)
    query = plan.Expression(sql=f"SELECT {text(call)}, n FROM typed", columns=distinct(names))
    added = columns.new(call["function_name"], columns.type_of(call))
    return Recomputed(relation, distinct(filter(None, map(column_name, call["partitions"]))), (added,), query)


def _lookup(trees: Sequence[Tree], names: Sequence[str]) -> Callable[[Tree], Tree | None]:
    return lambda part: column(names[trees.index(part)]) if part in trees else None
