"""Compiles a SELECT into the plan that keeps its answer up to date, or refuses it by naming the construct."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from sqlglot import exp

from rowtide.access.access import Access
from rowtide.clock import micros
from rowtide.errors import QueryError
from rowtide.queries.visibility import record_schema, scan_schema
from rowtide.sql.conditions import changing_part, refuse_private_functions
from rowtide.sql.dialect import Statement, literal
from rowtide.sql.duck import Duck, Input
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import PSEUDO_COLUMNS, Kind, plan_query
from rowtide.sql.rewriting import as_written
from rowtide.sql.source import describe
from rowtide.views import plan
from rowtide.views.compiling.queries import QueryReader
from rowtide.views.compiling.relations import Columns, Stream, narrowed
from rowtide.views.compiling.syntax import Tree, column, expression, parse_query, refusal
from rowtide.views.compiling.tables import Sources
from rowtide.views.plan import Plan
from rowtide_schemas.table import HIDDEN_KEY

MAX_OPERATORS = 500

_INSTEAD_OF_NOW = (
    "Use it when you query the result. For the last hour, say, group by date_trunc('minute', time) and "
    "choose the minutes then, or give the table a latest_retention."
)
_UNFIT_FOR_A_KEY = ("FLOAT", "DOUBLE", "STRUCT", "MAP", "TUPLE", "INTERVAL", '"NULL"')


class Closing(NamedTuple):
    grace: timedelta
    idle: timedelta = timedelta(seconds=10)
    final_only: bool = False


def compile_view(
    query: Statement,
    access: Access,
    database: str,
    duck: Duck,
    *,
    kind: Kind = "latest",
    bindings: Bindings | None = None,
    closing: Closing | None = None,
    hide_key: bool = False,
) -> Plan:
    """It blocks. `kind` says what a bare table name means. With `hide_key`, no selected column is the key."""
    if changing := changing_part(query.tree):
        raise refusal(f"{describe(changing)}, which changes by itself,", _INSTEAD_OF_NOW)
    refuse_private_functions(query.tree, "A query that is kept up to date")
    if query.tree.find(exp.Describe):
        raise refusal("DESCRIBE")
    names, types = _described(query, access, database, duck, bindings)
    columns, sources = Columns(duck), Sources(access, database, kind, timed=closing is not None)
    try:
        reader = QueryReader(columns, sources, _as_constants(duck, bindings or {}))
        relation, _, outputs = reader.read(parse_query(query.text), {})
        if len(outputs) != len(names):
            raise refusal("a select list whose columns cannot be told from its text", "Name the columns.")
        relation, outputs = columns.compute(
            relation, [*map(columns.cast, map(column, outputs), types)], names
        )
        stream = narrowed(relation.lower(columns, frozenset(outputs), keyed=True), outputs, keyed=True)
    except RecursionError:
        raise QueryError("The query is nested too deeply to be kept up to date.") from None
    if closing and closing.final_only and stream.retracts:
        stream = _held(stream)
    if sum(1 for _ in plan.walk(stream.node)) > MAX_OPERATORS:
        raise refusal(f"more than {MAX_OPERATORS} steps", "Split it into several views.")
    shown = dict(zip(names, outputs, strict=True))
    return Plan(
        root=stream.node,
        sources=sources.finished(),
        types={name: columns.types[name] for name in sorted(_used(stream.node))},
        outputs=shown,
        identity=stream.key,
        key=(HIDDEN_KEY,) if hide_key else _shown_key(stream.key, shown, columns.types),
        retracts=stream.retracts,
        timing=_timing(stream.node, closing, sources.session_gaps) if closing else None,
    )


def _described(
    query: Statement, access: Access, database: str, duck: Duck, bindings: Bindings | None
) -> tuple[list[str], Sequence[str]]:
    """The result's names and types as a one-time query, which also gives any error in that query's words."""
    once = plan_query(query.tree, "latest", access, database)
    inputs = {s.view: Input(scan_schema(s).empty_table(), record_schema(s).columns) for s in once.scans}
    with duck.run(f"FROM ({once.sql}\n) LIMIT 0", bindings, inputs, other_columns=PSEUDO_COLUMNS) as answer:
        names, types = [*map(as_written, answer.names)], answer.sql_types
    if HIDDEN_KEY in map(str.lower, names):
        raise QueryError(
            f"The name {HIDDEN_KEY} is reserved for a view's hidden key. Choose another with AS."
        )
    return names, ["INTEGER" if each == '"NULL"' else each for each in types]


def _as_constants(duck: Duck, bindings: Bindings) -> dict[str, Tree]:
    constants = {}
    for name, value in bindings.items():
        [row] = duck.evaluate(
            "SELECT typeof($v) AS kind, CAST($v AS VARCHAR) AS text", {"v": value}
        ).to_pylist()
        spelt = "NULL" if row["text"] is None else literal(row["text"])
        is_plain = row["kind"] in ("VARCHAR", '"NULL"')
        constants[name] = expression(
            row["text"] if type(value) is int else spelt if is_plain else f"{spelt}::{row['kind']}"
        )
    return constants


def _held(stream: Stream) -> Stream:
    _, expiry = stream.closing(stream.lags)
    if not expiry:
        raise refusal(
            "emit = 'final' and rows that belong to no window",
            "Group, join or partition by window_end at every step.",
        )
    node = plan.Hold(input=stream.node, columns=stream.node.columns, key=stream.key, expiry=expiry)
    return stream._replace(node=node, retracts=False)


def _shown_key(identity: plan.Names, shown: dict[str, str], types: Mapping[str, str]) -> plan.Names:
    first_names = {each: name for name, each in reversed(shown.items())}
    for each in identity:
        if each not in first_names or types[each].startswith(_UNFIT_FOR_A_KEY) or types[each].endswith("]"):
            return (HIDDEN_KEY,)
    return tuple(name for name in shown if name in map(first_names.get, identity)) or (HIDDEN_KEY,)


def _timing(root: plan.Node, closing: Closing, session_gaps: Sequence[int]) -> plan.Timing:
    if not (lags := [expiry.lag for node, _ in plan.walk(root) for expiry in _expiries(node)]):
        raise refusal(
            "a grace period and no window to close",
            "Group or partition by window_end, or join within a span of time, on a table's event time.",
        )
    reach = _span(root) + sum(session_gaps) + max(lags)
    return plan.Timing(grace=micros(closing.grace), idle=micros(closing.idle), reach=reach)


def _span(node: plan.Node) -> int:
    """How far windows, and windows over those, can end after a tuple's time."""
    return (node.size if isinstance(node, plan.Windows) else 0) + max(map(_span, node.inputs()), default=0)


def _expiries(node: plan.Node) -> Iterator[plan.Expiry]:
    holders = (node.left, node.right) if isinstance(node, plan.Join | plan.AsofJoin) else (node,)
    return filter(None, (getattr(holder, "expiry", None) for holder in holders))


def _used(root: plan.Node) -> set[str]:
    """Every column comes out of some node, but for those that are made and used in the same one."""
    used = {name for node, _ in plan.walk(root) for name in node.columns}
    return used.union(*(node.added for node, _ in plan.walk(root) if isinstance(node, plan.Recompute)))
