"""Runs one statement of any kind for a session."""

import asyncio
import uuid
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from sqlglot import exp

from rowtide.backend import Options
from rowtide.catalog import Table
from rowtide.errors import Error, NotFound, QueryError
from rowtide.mediation.writes import ForeignTarget
from rowtide.placement.listing import policies as show_policies
from rowtide.publishing.publication import ATOMIC_BYTES, Publication
from rowtide.publishing.publisher import begin
from rowtide.publishing.targets import Target
from rowtide.results import Result
from rowtide.sql.account_syntax import AccountStatement
from rowtide.sql.application_syntax import CreateApplication
from rowtide.sql.archive_syntax import AlterArchive, CreateArchive, DropArchive
from rowtide.sql.connector_syntax import ConnectorStatement
from rowtide.sql.dialect import (
    DropSubscription,
    Explain,
    Statement,
    Subscribe,
    clauses_beyond,
    database_name,
    parse_one,
    table_name,
    with_user,
)
from rowtide.sql.foreign_syntax import CreateForeignTable, ProducerStatement
from rowtide.sql.grant_syntax import Granting
from rowtide.sql.metric_syntax import CreateMetric, DropMetric
from rowtide.sql.option_syntax import without_values
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import Kind, is_query
from rowtide.sql.policy_syntax import PolicyStatement
from rowtide.sql.source import source
from rowtide.sql.view_syntax import CreateView, DropViews, ExplainView, PauseView, SetViewOptions
from rowtide.statements import (
    applications,
    archives,
    connectors,
    foreign,
    granting,
    lineage,
    metrics,
    policies,
    showing,
    tables,
    watching,
    writing,
)
from rowtide.statements.accounts import AccountStatements
from rowtide.statements.definitions import Definer
from rowtide.system.tables import SystemTable
from rowtide.views import listing

if TYPE_CHECKING:
    from rowtide.session import Session
    from rowtide.statements.views import ViewStatements

_INSTEAD = {
    "UPDATE": "Publish the new row: INSERT INTO t SELECT * REPLACE (value AS column) FROM t WHERE ...",
    "MERGE": "INSERT already replaces a key's row.",
    "TRUNCATE": "Use DELETE FROM, or DROP TABLE.",
    "COPY": "Load files with rowtide publish, and export with rowtide sql --format csv.",
    "BEGIN": "Each statement is durable by itself.",
    "COMMIT": "Each statement is durable by itself.",
    "ROLLBACK": "Each statement is durable by itself.",
}
_STATEMENTS = (
    "The statements are SELECT, INSERT, DELETE, CREATE, ALTER, DROP, GRANT, REVOKE, "
    "SHOW, DESCRIBE, EXPLAIN and USE."
)

_LISTINGS = {
    "ACTIVITY": watching.activity,
    "ARCHIVES": archives.show,
    "LINEAGE": lineage.lineage,
    "METRICS": metrics.show,
    "POLICIES": show_policies,
    "WORKERS": watching.workers,
}


class Executor:
    def __init__(self, session: "Session", bindings: Bindings, options: Options) -> None:
        self._session = session
        self._access = session.access
        self._queries = session.host.queries
        self._bindings = bindings
        self._options = options

    async def run(self, statement: Statement) -> Result:
        session = self._session
        if is_query(statement.tree):
            return await self._query(with_user(statement, session.user), limit=self._options.limit)
        if isinstance(statement.tree, exp.Insert | exp.Delete):
            await asyncio.to_thread(session.duck.check_syntax, statement.text)
            statement = with_user(statement, session.user)
        await session.engine.catalog.refresh()
        match tree := statement.tree:
            case exp.Insert():
                return await self._insert(tree)
            case exp.Delete():
                return await self._delete(tree)
            case exp.Show(name="SUBSCRIPTIONS") if not tree.args.get("from_"):
                return await session.host.subscriptions.named(self._access)
            case exp.Show(name="ALL SUBSCRIPTIONS") if not tree.args.get("from_"):
                return await session.host.subscriptions.all_named(self._access)
            case DropSubscription():
                with suppress(NotFound) if tree.args["exists"] else nullcontext():
                    await session.host.subscriptions.drop(self._access, tree.name, tree.text("account"))
                return Result.of_rows()
            case exp.Show(name="SOURCES" | "SINKS") if not tree.args.get("from_"):
                return await connectors.show(session, tree.name.lower().removesuffix("s"))
            case exp.Show(name=name) if name in _LISTINGS and not tree.args.get("from_"):
                return await _LISTINGS[name](session)
            case exp.Show(name="VIEWS" | "ALL VIEWS"):
                catalog, survey = session.engine.catalog, session.host.survey
                return await listing.views(catalog, survey, self._access, self._shown_database(tree))
            case exp.Show():
                return self._show(tree)
            case AccountStatement(is_listing=True):
                return await AccountStatements(session).run(tree)
            case exp.Describe(this=exp.Table() as table):
                return showing.columns(self._access.definition(self._table(table)))
            case Explain() if is_query(tree.this):
                query = with_user(parse_one(source(tree.this)), session.user)
                return await self._queries.explain(
                    query, self._bindings, self._kind, self._access, session.database, self._options
                )
            case ExplainView() | Explain(this=CreateView()):
                return await self._views().explain(tree if isinstance(tree, ExplainView) else tree.this)
            case Subscribe():
                raise QueryError("SUBSCRIBE never ends, so it has no result. Pass it to continuous().")
            case CreateApplication() if tree.args["exists"] and self._is_installed(tree.name):
                return Result.of_rows()
            case exp.Use():
                session.database = self._access.database_to_read(database_name(tree.this))
                return Result.of_rows()
        return await self._administer_on_record(statement)

    async def _administer_on_record(self, statement: Statement) -> Result:
        journal = self._session.engine.catalog.journal
        is_about_access = isinstance(statement.tree, Granting | AccountStatement)
        audit = partial(self._session.audit, statement.text.split()[0].upper(), always=is_about_access)
        position = journal.position
        try:
            result = await self._administer(statement)
        except Error:
            # It may have done a part, as when the second table of a DROP is missing.
            if journal.position != position and not isinstance(statement.tree, exp.Command):
                await audit(without_values(statement.tree), outcome="failed")
            raise
        made_token = statement.tree.args.get("action") == "CREATE TOKEN"
        # IF EXISTS and IF NOT EXISTS may have skipped the check that its options hold no secret.
        text = without_values(statement.tree) if statement.tree.args.get("exists") else statement.text
        await audit(f"{text} -- {next(iter(result))['id']}" if made_token else text)
        return result

    async def _administer(self, statement: Statement) -> Result:
        session = self._session
        definer = Definer(session.duck, self._bindings, self._options.read_file)
        match tree := statement.tree:
            case Granting():
                return await granting.run(session, tree)
            case AccountStatement():
                return await AccountStatements(session).run(tree)
            case CreateArchive() | AlterArchive() | DropArchive():
                await archives.run(session, tree, definer)
            case ConnectorStatement():
                return await connectors.run(session, tree, definer)
            case CreateForeignTable():
                await foreign.create_table(session, tree, definer)
            case ProducerStatement():
                await foreign.run(session, tree, definer)
            case PolicyStatement():
                return await policies.run(session, tree, definer)
            case CreateApplication():
                given = definer.option_values((each.left.name, each.right) for each in tree.args["options"])
                await applications.create(session, tree, given)
            case CreateMetric() | DropMetric():
                return await metrics.run(session, tree, definer)
            case CreateView() | PauseView() | SetViewOptions() | DropViews():
                return await self._views().run(tree)
            case exp.Create(kind="TABLE" | "DATABASE"):
                await tables.create(session, tree, definer)
            case exp.Alter(kind="TABLE") if not clauses_beyond(tree, "this", "kind", "exists", "actions"):
                await tables.alter(session, tree, definer)
            case exp.Drop(kind="TABLE" | "DATABASE") if tree.args.get("tables"):
                await tables.drop(session, tree)
            case _:
                _refuse(statement)
        return Result.of_rows()

    def _is_installed(self, application: str) -> bool:
        return self._session.engine.catalog.applications.find(application) is not None

    def _views(self) -> "ViewStatements":
        # The compiler is slow to import, and few programs come here.
        from rowtide.statements.views import ViewStatements

        session = self._session
        return ViewStatements(session, Definer(session.duck, self._bindings, self._options.read_file))

    def _shown_database(self, show: exp.Show) -> str | None:
        """None for all of them."""
        if subject := show.args.get("from_"):
            return self._access.database_to_read(database_name(subject))
        return None if show.name.startswith("ALL ") else self._access.database_to_read(self._session.database)

    def _table(self, node: exp.Expr) -> Table:
        return self._access.table(table_name(node, self._session.database))

    async def _query(self, query: Statement, *, limit: int | None = None) -> Result:
        bindings = {name: self._bindings[name] for name in query.placeholders}
        kind, since, _, tolerance, *_ = self._options
        if kind == "static" and since is not None:
            raise QueryError("since does not apply to a static query, whose rows have no _ts.")
        database = self._session.database
        return await self._queries.run(
            query, bindings, self._kind, self._access, database, since=since, limit=limit, tolerance=tolerance
        )

    @property
    def _kind(self) -> Kind:
        """A foreign table is asked in any kind, and a static query may join the latest rows of others."""
        return "latest" if self._options.kind == "static" else self._options.kind

    def _show(self, show: exp.Show) -> Result:
        access, subject = self._access, show.args.get("from_")
        match show.name, subject is not None:
            case "DATABASES", False:
                return showing.databases(access)
            case ("ALL TABLES", False) | ("TABLES", _):
                return showing.tables(access, self._shown_database(show))
            case "COLUMNS", True:
                return showing.columns(access.definition(self._table(show.args["from_"])))
            case "SCHEMAS", True:
                table = self._table(show.args["from_"])
                if access.definition(table) is not table.definition:
                    access.require("SELECT", table, "SHOW SCHEMAS")
                return showing.schemas(self._session.engine.catalog, table)
            case "CREATE TABLE" | "CREATE VIEW", True:
                table = self._table(show.args["from_"])
                if isinstance(table, SystemTable):
                    raise QueryError(f"No statement makes {table.name}. DESCRIBE gives its columns.")
                if table.is_foreign:
                    return foreign.create_statement(self._session, table)
                if not table.is_view:
                    return showing.create_statement(access.definition(table))
                access.require("SELECT", table, "SHOW CREATE")
                view = self._session.engine.catalog.views.of(table)
                return listing.create_statement(view, self._session.database)
            case "CREATE METRIC", True:
                return metrics.create_statement(self._session, database_name(show.args["from_"]))
            case "GRANTS", False:
                return granting.show(self._session)
        raise QueryError(
            "Write SHOW DATABASES, SHOW [ALL] TABLES, SHOW [ALL] VIEWS, SHOW CREATE TABLE t, SHOW GRANTS, "
            "SHOW ACCOUNTS, SHOW TOKENS, SHOW IDENTITIES, SHOW ARCHIVES, SHOW SOURCES, SHOW SINKS, "
            "SHOW METRICS, SHOW CREATE METRIC m, SHOW ACTIVITY, SHOW LINEAGE, SHOW WORKERS, "
            "SHOW POLICIES, SHOW [ALL] SUBSCRIPTIONS or SHOW SCHEMAS FROM t."
        )

    async def _insert(self, insert: exp.Insert) -> Result:
        target = self._session.target_for(self._table(insert.this)).for_rows()
        publication = await begin(self._session, target)
        names, given = writing.insert_columns(insert, publication.definition), insert.expression
        rows: object = [{}]
        answer = None
        if isinstance(given, exp.Values):
            values = writing.ValuesRows(insert, names, self._bindings)
            query = values.query()
            rows = values.rows(answer := await self._query(query) if query else None)
        elif given is not None:
            rows = answer = await self._query(writing.selected_rows(insert))
            if not insert.args.get("by_name"):
                writing.require_width(len(answer.columns), names, "The SELECT")
                rows = (batch.rename_columns(names) for batch in answer.batches())
        elif not insert.args.get("default"):
            raise QueryError("INSERT needs VALUES or a SELECT.")
        await asyncio.to_thread(publication.add_all, rows)
        return await self._commit(publication, target, answer)

    async def _delete(self, delete: exp.Delete) -> Result:
        if not isinstance(delete.this, exp.Table):
            raise QueryError("Write DELETE FROM table WHERE ...")
        table = self._table(delete.this)
        self._access.deletable(table)
        target = self._session.target_for(table)
        columns = await target.identifying_columns() if isinstance(target, ForeignTarget) else ()
        query = writing.doomed_rows(delete, table.definition, columns)
        doomed = await self._queries.run(
            query, self._bindings, "latest", self._access, self._session.database, deleting=True
        )
        if isinstance(target, ForeignTarget):
            await target.delete(doomed, self._options.once)
            return _counted(len(doomed), doomed)
        publication = await begin(self._session, target)
        await asyncio.to_thread(publication.add_encoded, writing.tombstones(doomed, table.definition))
        return await self._commit(publication, target, doomed)

    async def _commit(self, publication: Publication, target: Target, chosen: Result | None) -> Result:
        once = self._options.once
        if once and publication.size > ATOMIC_BYTES:
            # Run again, it may find other rows, so a repeat cannot go on after the steps that were kept.
            once = replace(once, digest=uuid.uuid4().hex)
        return _counted((await publication.commit(target, once=once)).published, chosen)


def _counted(count: int, chosen: Result | None) -> Result:
    """It has the warnings of the query that chose the rows."""
    result = Result.of_rows([{"count": count}], count="int64")
    result.warnings += () if chosen is None else chosen.warnings
    return result


def _refuse(statement: Statement) -> NoReturn:
    words = statement.text.upper().split()
    if words[0] in ("CREATE", "ALTER", "DROP"):
        if {"TABLE", "DATABASE"} & set(words[1:2]):
            raise QueryError(f"This form of {' '.join(words[:2])} is not supported, or has a syntax error.")
        kind = statement.tree.text("kind") or " ".join(words[1:2])
        raise QueryError(
            f"{words[0]} {kind} is not supported. "
            "There are tables, materialized views, archives, sources, sinks, metrics and databases; "
            "foreign tables, producers, replicas, caches, policies and applications; "
            "and users, services, groups and tokens."
        )
    if words[0] in ("DESCRIBE", "EXPLAIN"):
        raise QueryError(
            "Write DESCRIBE table, DESCRIBE SELECT ..., EXPLAIN SELECT ... or EXPLAIN VIEW name."
        )
    raise QueryError(f"{words[0][:40]} is not supported. {_INSTEAD.get(words[0], _STATEMENTS)}")
