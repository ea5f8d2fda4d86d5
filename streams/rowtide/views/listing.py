"""SHOW VIEWS and SHOW CREATE MATERIALIZED VIEW."""

import asyncio
from contextlib import suppress

from rowtide.access.access import Access
from rowtide.catalog import Catalog
from rowtide.catalog.views import View
from rowtide.errors import NotFound
from rowtide.results import Result
from rowtide.sql.dialect import in_database, quote, with_clause
from rowtide.survey.survey import Survey
from rowtide.survey.tables import may_count_suspense


async def views(catalog: Catalog, survey: Survey, access: Access, database: str | None) -> Result:
    tables, rows = [table for table in access.tables(database) if table.is_view], []
    for table in tables:
        with suppress(NotFound):
            await catalog.views.ready(table)
    upkeeps, counts = await asyncio.gather(survey.upkeeps(access, fresh=True), survey.suspended(fresh=True))
    for table in tables:
        with suppress(NotFound):
            row = {"database": table.name.database, "name": table.name.table, **upkeeps.of(table)._asdict()}
            rows.append(
                row | {"suspended": counts.get(table.id) if may_count_suspense(access, table) else None}
            )
    texts = dict.fromkeys(("database", "name", "state"), "string")
    return Result.of_rows(rows, **texts, lag="int64", state_bytes="int64", suspended="int64", error="string")


def create_statement(view: View, database: str) -> str:
    """As it can be run in a session that uses this database."""
    recipe = view.current.recipe
    names = f" ({', '.join(map(quote, recipe.column_names))})" if recipe.column_names else ""
    retention = view.table.definition.options.model_dump(include={"history_retention"})
    name, options = ".".join(map(quote, view.table.name)), dict(sorted((recipe.options | retention).items()))
    sql = f"CREATE MATERIALIZED VIEW {name}{names}{with_clause(options)} AS\n{recipe.query}"
    return in_database(recipe.database, database, sql)
