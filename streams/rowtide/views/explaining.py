"""A plan in words, for EXPLAIN."""

from collections.abc import Iterable
from datetime import timedelta

from rowtide.results import Result
from rowtide.views import plan
from rowtide.views.plan import Plan, as_written
from rowtide_schemas.durations import format_duration

_JOINS = {(False, False): "inner", (True, False): "left", (False, True): "right", (True, True): "full"}


def explanation(view: Plan) -> Result:
    """Each step is above its inputs, which are indented."""
    rows = []
    for node, depth in plan.walk(view.root):
        detail, state = _describe(view, node)
        rows.append({"step": "  " * depth + node.kind, "detail": as_written(detail), "state": state})
    return Result.of_rows(rows, step="string", detail="string", state="string")


def _describe(view: Plan, node: plan.Node) -> tuple[str, str | None]:
    match node:
        case plan.Scan():
            source = view.sources[node.source]
            names = _listed(name for name in node.names if " " not in name)
            return f"{source.reading}({source.table}): {names}", "each key's row" if source.keyed else None
        case plan.Project():
            computed = _listed(f"{each.sql} AS {name}" for name, each in node.computed.items())
            return f"{computed} {_where(node.conditions)}".strip() or _listed(node.columns), None
        case plan.Windows():
            return f"{_length(node.size)} of {node.time}, every {_length(node.slide)}", None
        case plan.Exchange():
            return f"by {_listed(node.by)}" if node.by else "to one task", None
        case plan.Summarize() | plan.Shortlist():
            return "each batch, before it is exchanged", None
        case plan.Aggregate():
            calls = _listed(
                each.sql or f"{each.function}({_listed(each.arguments)})" for each in node.accumulators
            )
            values = ", and its distinct values" * any(each.remembers for each in node.accumulators)
            return f"{calls} by ({_listed(node.groups)})".strip(), _kept(f"each group{values}", node.expiry)
        case plan.Join() | plan.AsofJoin():
            left, right = node.left, node.right
            tests = [*map("{} = {}".format, left.on, right.on)]
            if isinstance(node, plan.AsofJoin):
                tests.append(f"{left.time} {node.comparison} {right.time}")
            else:
                tests += [each.sql for each in node.conditions]
            state = f"{_kept('left rows', left.expiry)}; {_kept('right rows', right.expiry)}"
            return f"{_JOINS[left.preserved, right.preserved]}, on {' AND '.join(tests)}", state
        case plan.Top():
            rows = "every row" if node.keeps_losers else "the winners"
            return f"{node.limit:,} of each ({_listed(node.partition)})", _kept(rows, node.expiry)
        case plan.Recompute():
            return f"{_listed(node.added)} for each ({_listed(node.partition)})", _kept(
                "every row", node.expiry
            )
        case plan.Hold():
            return "until final", _kept("every row", node.expiry)
        case plan.Union():
            return "", None


def _kept(what: str, expiry: plan.Expiry | None) -> str:
    return f"{what}, until {as_written(expiry.column)} closes" if expiry else what


def _where(conditions: Iterable[plan.Expression]) -> str:
    tests = " AND ".join(each.sql for each in conditions)
    return tests and f"WHERE {tests}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names)


def _length(microseconds: int) -> str:
    return format_duration(timedelta(microseconds=microseconds))
