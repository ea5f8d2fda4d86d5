"""CREATE and DROP METRIC, SHOW METRICS and SHOW CREATE METRIC."""

import asyncio
import uuid
from typing import TYPE_CHECKING

from rowtide.catalog.metrics import Metric, MetricOptions
from rowtide.errors import AlreadyExists, QueryError
from rowtide.metrics.keys import key_columns, require_groups_selected
from rowtide.metrics.naming import check_metric_name, shape_of, surprises
from rowtide.metrics.series import families_of
from rowtide.results import Result
from rowtide.sql.dialect import in_database, parse_one, quote, with_clause, with_user
from rowtide.sql.object_syntax import MetricStatement
from rowtide.sql.plan import Plan
from rowtide.sql.source import source
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally
from rowtide.system.definitions import SYSTEM_DATABASE, is_system_table

if TYPE_CHECKING:
    from rowtide.session import Session


async def run(session: "Session", statement: MetricStatement, definer: Definer) -> Result:
    """A metric shows its rows to whoever scrapes, and runs at every scrape, so only an admin may make one."""
    session.access.require_admin("manage metrics")
    result, entries = Result.of_rows(), session.engine.catalog.metrics
    with conditionally(statement, lambda: entries.find(statement.name)):
        if statement.action == "CREATE":
            result.warnings += await _create(session, statement, definer)
        else:
            await entries.drop(statement.name)
    return result


async def _create(session: "Session", statement: MetricStatement, definer: Definer) -> list[str]:
    """It is run once, so that what would fail now is refused now. Returns any warnings."""
    entries, access, name = session.engine.catalog.metrics, session.access, statement.name
    replace = statement.args["replace"]
    check_metric_name(name)
    options = MetricOptions.of(definer.options(statement))
    if (taken := entries.find(name)) and not replace:
        raise AlreadyExists(f"Metric {taken.name} already exists.")
    query, queries = with_user(parse_one(source(statement.expression)), session.user), session.host.queries
    plan = queries.plan(query, "latest", access, session.database)
    if any(scan.table.name == (SYSTEM_DATABASE, "metrics") for scan in plan.scans):
        raise QueryError("A metric cannot read system.metrics, which runs every metric.")
    trial = await queries.run(query, {}, "latest", access, session.database, limit=options.max_series + 1)
    tables = list(dict.fromkeys(scan.table for scan in plan.scans if not is_system_table(scan.table.name)))

    def define() -> Metric:
        require_groups_selected(query.tree)
        keys = key_columns(query.tree, plan, trial.columns)
        labels, values = shape_of(name, options.type == "counter", trial.schema, keys)
        metric = Metric(
            id=uuid.uuid4().hex,
            name=name,
            options=options,
            query=query.text,
            database=session.database,
            creator=account.id if (account := access.account) else None,
            tables=tuple(table.name for table in tables),
            labels=labels,
            values=values,
        )
        families_of(metric, trial.to_arrow())
        return metric

    metric = await asyncio.to_thread(define)
    await entries.create(metric, tables, replace=replace)
    stale = (f"{each} The metric is left out meanwhile." for each in trial.warnings)
    return [*stale, *surprises(metric), *(_falls(plan) if options.type == "counter" else ())]


def _falls(plan: Plan) -> list[str]:
    histories = dict.fromkeys(
        scan.table for scan in plan.scans if scan.reading in ("latest", "history") and not scan.reads_store
    )
    return [
        f"The counter may fall as tuples of {table.name} expire, which Prometheus takes for a restart. "
        "Keep the total in a view."
        for table in histories
        if table.definition.options.history_retention
    ]


async def show(session: "Session") -> Result:
    session.access.require_admin("list metrics")
    rows = [
        {
            "name": outcome.metric.name,
            "type": outcome.metric.options.type,
            "labels": ", ".join(outcome.metric.labels) or None,
            "query": outcome.metric.query,
            "state": outcome.state,
            "series": outcome.series,
            "max_series": outcome.metric.options.max_series,
            "error": outcome.error,
        }
        for outcome in await session.host.metrics.all()
    ]
    texts = dict.fromkeys(("name", "type", "labels", "query", "state"), "string")
    return Result.of_rows(rows, **texts, series="int64", max_series="int64", error="string")


def create_statement(session: "Session", name: str) -> str:
    metric = session.engine.catalog.metrics.get(name)
    options = with_clause(metric.options.model_dump(exclude_none=True))
    sql = f"CREATE METRIC {quote(metric.name)}{options} AS\n{metric.query}"
    return in_database(metric.database, session.database, sql)
