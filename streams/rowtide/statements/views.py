"""CREATE, ALTER and EXPLAIN, of materialized views."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from sqlglot import exp

from rowtide.catalog import Table
from rowtide.catalog.views import Recipe
from rowtide.errors import AlreadyExists, QueryError, TableChanged
from rowtide.results import Result
from rowtide.sql.dialect import parse_one, table_name
from rowtide.sql.object_syntax import ViewStatement
from rowtide.sql.source import source
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally, is_taken_by, require_free
from rowtide.statements.granting import give_to_creator
from rowtide.views import defining
from rowtide.views.compiling import compile_view
from rowtide.views.defining import ViewOptions
from rowtide.views.explaining import explanation
from rowtide.views.plan import Plan
from rowtide.views.readings import omissions, reading_of, require_readable
from rowtide_schemas.table import TableDefinition, TableName, check_name

if TYPE_CHECKING:
    from rowtide.session import Session


class _Compiled(NamedTuple):
    plan: Plan
    options: ViewOptions
    definition: TableDefinition


class ViewStatements:
    def __init__(self, session: "Session", definer: Definer) -> None:
        self._session = session
        self._access = session.access
        self._catalog = session.engine.catalog
        self._definer = definer

    async def run(self, statement: ViewStatement) -> Result:
        result, name = Result.of_rows(), table_name(statement.this, self._session.database)
        with conditionally(statement, lambda: is_taken_by(self._session, name, "view")):
            if statement.action == "CREATE":
                result.warnings += await self._create(statement)
            else:
                await self._alter(statement)
        return result

    async def explain(self, statement: ViewStatement) -> Result:
        if statement.action == "EXPLAIN":
            view = self._view(statement.this)
            self._access.require("SELECT", view, "EXPLAIN")
            return explanation(Plan.load(self._catalog.views.of(view).current.recipe.plan))
        name = self._name(statement)
        return explanation((await self._compile(statement, name, self._replaced(statement, name))).plan)

    async def _create(self, statement: ViewStatement) -> list[str]:
        name = self._name(statement)
        while True:
            try:
                return await self._create_once(statement, name)
            except TableChanged:
                await self._catalog.refresh()
            except AlreadyExists:
                if not statement.args["replace"]:
                    raise

    async def _create_once(self, statement: ViewStatement, name: TableName) -> list[str]:
        """Returns any warnings."""
        if not (replaced := self._replaced(statement, name)):
            self._access.require("CREATE", name.database)
            require_free(self._session, name)
        before = {table.id: table for table in self._catalog.tables()}
        plan, options, definition = await self._compile(statement, name, replaced)
        if not all(each.table_id in before for each in plan.sources):
            raise TableChanged
        # The catalog refuses them if they have changed since before they were compiled for.
        sources = [before[each.table_id] for each in plan.sources]
        query, database = source(statement.expression), self._session.database
        readings = [
            await reading_of(self._session.engine, self._access, query, database, *each)
            for each in zip(plan.sources, sources, strict=True)
        ]
        kept = definition.options.model_dump(include=defining.TABLE_OPTIONS)
        recipe = Recipe(
            query=query,
            database=database,
            column_names=_column_names(statement),
            options=options.model_dump(exclude_none=True) | kept,
            creator=account.id if (account := self._access.account) else None,
            plan=plan.model_dump(mode="json"),
            readings=tuple(readings),
            rounds=max(plan.hops, bool(plan.timing)) if definition.options.partitions > 1 else 0,
            needs_ticks=plan.needs_ticks,
        )
        if replaced:
            require_readable(self._catalog.views.of(replaced), readings)
            await self._catalog.replace_view(replaced, definition, recipe, sources)
        else:
            await give_to_creator(self._session, await self._catalog.create_view(definition, recipe, sources))
        return omissions(self._session.engine, readings, sources)

    async def _alter(self, statement: ViewStatement) -> None:
        view, given = self._view(statement.this), self._definer.options(statement)
        self._access.require("ALTER", view)
        if statement.action != "SET":
            await self._catalog.views.set_paused(view, statement.action == "PAUSE")
            return
        for name in given.keys() - {"history_retention"}:
            raise QueryError(
                f"ALTER VIEW sets only history_retention, and not {name}. The other options shape a view's "
                "state, so replace the view, or drop and create it."
            )
        options = view.definition.options.updated(given)
        await self._catalog.set_view_options(view, options)

    async def _compile(self, statement: exp.Expr, name: TableName, replaced: Table | None) -> _Compiled:
        session = self._session
        options = ViewOptions.of(self._definer.options(statement), replaced)
        table_options = options.for_table

        def compile() -> _Compiled:
            plan = compile_view(
                parse_one(source(statement.expression)),
                self._access,
                session.database,
                session.duck,
                closing=options.closing,
                hide_key=bool(replaced and replaced.definition.hides_key),
            )
            plan = defining.renamed(plan, _column_names(statement))
            definition = defining.table_of(replaced.name if replaced else name, plan, table_options)
            return _Compiled(
                plan, options, defining.following(replaced, definition) if replaced else definition
            )

        return await asyncio.to_thread(compile)

    def _name(self, statement: exp.Expr) -> TableName:
        name = table_name(statement.this, self._session.database)
        check_name("view", name.table)
        return TableName(self._access.database(name.database), name.table)

    def _replaced(self, statement: exp.Expr, name: TableName) -> Table | None:
        if not (statement.args["replace"] and self._catalog.find(name)):
            return None
        view = self._view(statement.this)
        self._access.require("ALTER", view)
        return view

    def _view(self, node: exp.Expr) -> Table:
        table = self._access.table(table_name(node, self._session.database))
        if not table.is_view:
            raise QueryError(f"{table.name} is a table, and not a view.")
        return table


def _column_names(statement: exp.Expr) -> tuple[str, ...]:
    return tuple(statement.args["columns"])
