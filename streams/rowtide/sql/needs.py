"""What a query can use of one of its tables, judged from its text. In any doubt, it needs everything."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from sqlglot import exp

from rowtide.predicates import EVERYTHING, NOTHING, UNKNOWN, Predicate
from rowtide.predicates.constants import Constants
from rowtide.predicates.reading import Reader, Resolve
from rowtide.sql.dialect import clauses_beyond
from rowtide.sql.duck import Duck
from rowtide.sql.lookups import conjuncts, parts_of
from rowtide.sql.parameters import Bindings, plain_value
from rowtide.sql.plan import Mention, Plan, Scan
from rowtide.sql.source import source
from rowtide_schemas.schema import Column

_TS = Column.from_sql("_ts", "TIMESTAMPTZ")


class Need(NamedTuple):
    columns: Sequence[str]
    """These may be none, if the rows are only counted."""
    where: Predicate = EVERYTHING
    """No other row can affect the answer."""
    limit: int | None = None
    """Any so many of those rows will do. `where` is then plain and exact."""


def need_of(plan: Plan, scan: Scan, bindings: Bindings, duck: Duck, limit: int | None = None) -> Need:
    """`limit` is how many rows of the whole answer are wanted. This may call DuckDB, and so blocks."""
    mention = plan.mention_of(scan)
    columns, select = _used_columns(scan, mention), _plain_select(mention)
    if isinstance(mention.node.root(), exp.Describe):
        return Need(columns, NOTHING)
    if select is None:
        return Need(columns, UNKNOWN)
    where = _Scope(plan, select, Constants(bindings, duck)).rows_of(scan, mention)
    is_filtered_here = not where.plain.is_exact or (scan.sight and any(s.rows for s in scan.sight.shares))
    most = None if is_filtered_here else _limit(select, bindings, limit)
    return Need(columns, NOTHING if most == 0 else where, most)


class _Place(NamedTuple):
    """A column of one of a SELECT's tables."""

    view: str
    column: Column


class _Scope:
    def __init__(self, plan: Plan, select: exp.Select, constants: Constants) -> None:
        self._select = select
        self._constants = constants
        self._joins: list[exp.Join] = select.args.get("joins") or []
        self._sources = [select.args["from_"].this, *(join.this for join in self._joins)]
        scans = {id(each.node): (scan, each) for scan, each in zip(plan.scans, plan.mentions, strict=True)}
        found = (scans.get(id(node)) for node in self._sources)
        self._tables = [each for each in found if each and _plain_select(each[1])]

    def rows_of(self, scan: Scan, mention: Mention) -> Predicate:
        # These choose their rows before WHERE applies, so leaving rows out would change their choice.
        if self._select.args.get("sample") or any(map(_is_choosy, self._joins)):
            return UNKNOWN
        sides = {join.side for join in self._joins if join.side}
        filters, pairing = conjuncts(self._select), list[exp.Expr]()
        for join in self._joins if sides <= {"LEFT"} else ():
            if not join.side:
                filters += self._conditions(join)
            elif join.this is mention.node:
                pairing += self._conditions(join)

        own = self._resolver(scan, {})
        where = self._rows(filters, own)
        is_padded = sides - {"LEFT"} or any(join.side and join.this is mention.node for join in self._joins)
        # With its row left out, an outer join would give NULLs, which this filter may let through.
        if is_padded and where.given(dict.fromkeys(where.columns)).cases:
            where = UNKNOWN
        where &= self._rows(pairing, own)
        if sides <= {"LEFT"} and (twins := self._twins(scan, [*filters, *pairing])):
            where &= self._rows(filters, self._resolver(None, twins)).plain
        return where & UNKNOWN if self._joins else where

    def _conditions(self, join: exp.Join) -> list[exp.Expr]:
        """Those of its ON whose names are sure. It looks first at the tables so far, since any comma."""
        end = next(at for at, each in enumerate(self._sources) if each is join.this)
        start = max((at for at, each in enumerate(self._joins[:end], 1) if _is_comma(each)), default=0)
        seen = {id(each) for each in self._sources[start : end + 1]}
        unseen = {scan.view for scan, mention in self._tables if id(mention.node) not in seen}

        def is_sure(condition: exp.Expr) -> bool:
            places = map(self._place, condition.find_all(exp.Column))
            return not any(place and place.view in unseen for place in places)

        return list(filter(is_sure, parts_of(on))) if (on := join.args.get("on")) else []

    def _rows(self, conditions: Iterable[exp.Expr], resolve: Resolve) -> Predicate:
        reader = Reader(resolve, self._constants)
        return reduce(Predicate.__and__, map(reader.rows_where, conditions), EVERYTHING)

    def _resolver(self, scan: Scan | None, twins: dict[_Place, Column]) -> Resolve:
        def resolve(node: exp.Column) -> Column | None:
            if not (place := self._place(node)):
                return None
            return place.column if scan and _is_seen(scan, place) else twins.get(place)

        return resolve

    def _twins(self, scan: Scan, conditions: Iterable[exp.Expr]) -> dict[_Place, Column]:
        """The scan's columns, by the columns of other tables that a join makes them equal to."""
        pairs = [
            (self._place(each.this), self._place(each.expression))
            for each in conditions
            if isinstance(each, exp.EQ)
        ]
        for join in self._joins:
            joined = next((other for other, mention in self._tables if mention.node is join.this), None)
            if joined and (joined is scan or not join.side):
                for name in join.args.get("using") or ():
                    column = joined.definition.schema.find(name.name)
                    own = _Place(joined.view, column) if column else None
                    pairs.append((own, self._place(exp.column(name.name))))
        return {
            theirs: ours.column
            for pair in pairs
            for ours, theirs in (pair, pair[::-1])
            if ours and theirs and _is_seen(scan, ours) and theirs.view != scan.view
            if ours.column.sql_type == theirs.column.sql_type
        }

    def _place(self, node: exp.Expr) -> _Place | None:
        if not isinstance(node, exp.Column) or node.db:
            return None
        shared = [name.name.lower() for join in self._joins for name in join.args.get("using") or ()]
        if not node.table and node.name.lower() in shared:
            # It is the first table's, unless a join can leave that table's row out, or does not reach it.
            is_lopsided = all(join.side in ("", "LEFT") and not _is_comma(join) for join in self._joins)
            if not is_lopsided or len(self._tables) < len(self._sources):
                return None
        for scan, mention in self._tables:
            if node.table.lower() in ("", mention.alias.lower()):
                is_time = node.name.lower() == "_ts" and "_ts" in scan.pseudo_columns
                if column := _TS if is_time else scan.definition.schema.find(node.name):
                    return _Place(scan.view, column)
        return None


def _is_seen(scan: Scan, place: _Place) -> bool:
    """A cell that a grant hides is NULL to the query, which says nothing then of the value that it has."""
    return place.view == scan.view and (not scan.sight or scan.sight.always_shows(place.column.name))


def _is_choosy(join: exp.Join) -> bool:
    return bool(join.method) or join.kind in ("ANTI", "SEMI") or bool(join.args.get("pivots"))


def _is_comma(join: exp.Join) -> bool:
    return not (join.kind or join.args.get("on") or join.args.get("using"))


def _limit(select: exp.Select, bindings: Bindings, outer: int | None) -> int | None:
    """Only where each row gives one row of the answer, and any will do."""
    if clauses_beyond(select, "expressions", "from_", "where", "limit", "offset", "with_"):
        return None
    for selected in (each.unalias() for each in select.expressions):
        if not isinstance(selected, exp.Column | exp.Star | exp.Literal) or selected.find(
            exp.Func, exp.Window
        ):
            return None
    limit, offset = select.args.get("limit"), select.args.get("offset")
    if limit and (not isinstance(limit, exp.Limit) or clauses_beyond(limit, "expression")):
        return None
    counts = [plain_value(limit.expression, bindings)] if limit else []
    counts += [outer] if outer is not None and select.parent is None else []
    skipped = plain_value(offset.expression, bindings) if offset else 0
    if not counts or not all(type(each) is int and 0 <= each < 2**31 for each in (*counts, skipped)):
        return None
    return int(min(counts) + skipped)


def _used_columns(scan: Scan, mention: Mention) -> list[str]:
    """Those that the query names anywhere, unless it has a way to use a column without naming it."""
    every, tree = [*scan.definition.schema.names, *scan.pseudo_columns], mention.node.root()
    text = source(tree).lower()
    words, select = set(re.findall(r"[a-z0-9_]+", text)), _plain_select(mention)
    unnamed = (
        select is None
        or "#" in text
        or words & {"columns", "natural", "pivot", "unpivot", "pivot_wider", "pivot_longer"}
        or any(not _is_counted(star) for star in select.find_all(exp.Star))
        or any(_is_whole_row(name, mention) for name in select.find_all(exp.Identifier))
        or not select.expressions
    )
    return every if unnamed else [name for name in every if name.lower() in words]


def _plain_select(mention: Mention) -> exp.Select | None:
    """The SELECT that has the table, as it is, directly in its FROM."""
    node = mention.node
    select = node.parent.parent if isinstance(node.parent, exp.From | exp.Join) else None
    is_plain = not clauses_beyond(node, "this", "db", "alias") and not node.alias_column_names
    return select if is_plain and isinstance(select, exp.Select) else None


def _is_counted(star: exp.Star) -> bool:
    call = star.parent
    return isinstance(call, exp.Anonymous) and call.name.lower() == "count"


def _is_whole_row(name: exp.Identifier, mention: Mention) -> bool:
    if name.name.lower() != mention.alias.lower() or name.find_ancestor(exp.Table) is mention.node:
        return False
    return not (isinstance(name.parent, exp.Column) and name.arg_key == "table")
