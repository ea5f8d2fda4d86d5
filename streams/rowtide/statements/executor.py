"""Runs one statement of any kind for a session."""

import asyncio
import uuid
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from sqlglot import exp

from rowtide.backend import Options
from rowtide.catalog import Table
from rowtide.errors import Error, QueryError
from rowtide.mediation.writes import ForeignTarget
from rowtide.publishing.publication import ATOMIC_BYTES, Publication
from rowtide.publishing.publisher import begin
from rowtide.publishing.targets import Target
from rowtide.results import Result
from rowtide.sql.account_syntax import AccountStatement
from rowtide.sql.dialect import (
    FIRST_WORDS,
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
from rowtide.sql.object_syntax import (
    ArchiveStatement,
    ConnectorStatement,
    CreateApplication,
    DropSubscription,
    MetricStatement,
    PolicyStatement,
    ViewStatement,
)
from rowtide.sql.option_syntax import without_values
from rowtide.sql.own_syntax import GRAMMARS
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import Kind, is_query
from rowtide.sql.source import source
from rowtide.statements import (
    applications,
    archives,
    connectors,
    foreign,
    granting,
    listings,
    metrics,
    policies,
    tables,
    writing,
)
from rowtide.statements.accounts import AccountStatements
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally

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
_STATEMENTS = f"The statements are {', '.join(FIRST_WORDS)}."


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
            case exp.Show():
                return await listings.show(session, tree)
            case exp.Describe(this=exp.Table() as table):
                return listings.columns(session, table)
            case DropSubscription():
                with conditionally(tree, lambda: False):
                    await session.host.subscriptions.drop(self._access, tree.name, tree.text("account"))
                return Result.of_rows()
            case Explain() if is_query(tree.this):
                query = with_user(parse_one(source(tree.this)), session.user)
                return await self._queries.explain(
                    query, self._bindings, self._kind, self._access, session.database, self._options
                )
            case (ViewStatement(action="EXPLAIN") as view) | Explain(
                this=ViewStatement(action="CREATE") as view
            ):
                return await self._views().explain(view)
            case Subscribe():
                raise QueryError("SUBSCRIBE never ends, so it has no result. Run it as a continuous query.")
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
        made_token = isinstance(statement.tree, AccountStatement) and "id" in result.columns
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
                return await AccountStatements(session).run(tree, definer.options(tree))
            case ArchiveStatement():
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
                await applications.create(session, tree, definer.options(tree))
            case MetricStatement():
                return await metrics.run(session, tree, definer)
            case ViewStatement():
                return await self._views().run(tree)
            case exp.Create(kind="TABLE" | "DATABASE"):
                await tables.create(session, tree, definer)
            case exp.Alter(kind="TABLE") if not clauses_beyond(tree, "this", "kind", "exists", "actions"):
                await tables.alter(session, tree, definer)
            case exp.Drop(kind="TABLE" | "FOREIGN TABLE" | "VIEW" | "DATABASE") if _is_plain(tree):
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

    def _table(self, node: exp.Expr) -> Table:
        return self._access.table(table_name(node, self._session.database))

    async def _query(
        self, query: Statement, *, limit: int | None = None, for_writing: bool = False
    ) -> Result:
        bindings = {name: self._bindings[name] for name in query.placeholders}
        kind, since, _, tolerance, *_ = self._options
        if kind == "static" and since is not None:
            raise QueryError("since does not apply to a static query, whose rows have no _ts.")
        database = self._session.database
        return await self._queries.run(
            query,
            bindings,
            self._kind,
            self._access,
            database,
            since=since,
            limit=limit,
            tolerance=tolerance,
            for_writing=for_writing and not tolerance.allow_partial,
        )

    @property
    def _kind(self) -> Kind:
        """A foreign table is asked in any kind, and a static query may join the latest rows of others."""
        return "latest" if self._options.kind == "static" else self._options.kind

    async def _insert(self, insert: exp.Insert) -> Result:
        target = self._session.target_for(self._table(insert.this)).for_rows()
        publication = await begin(self._session, target)
        names, given = writing.insert_columns(insert, publication.definition), insert.expression
        rows: object = [{}]
        answer = None
        if isinstance(given, exp.Values):
            values = writing.ValuesRows(insert, names, self._bindings)
            query = values.query()
            rows = values.rows(answer := await self._query(query, for_writing=True) if query else None)
        elif given is not None:
            rows = answer = await self._query(writing.selected_rows(insert), for_writing=True)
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
            query,
            self._bindings,
            "latest",
            self._access,
            self._session.database,
            deleting=True,
            for_writing=not self._options.tolerance.allow_partial,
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


def _is_plain(drop: exp.Drop) -> bool:
    """sqlglot also reads DROP TEMPORARY TABLE and the like, which must not drop a table that is not one."""
    return not clauses_beyond(drop, "kind", "exists", "tables", "cascade") and bool(drop.args.get("tables"))


def _refuse(statement: Statement) -> NoReturn:
    words = statement.text.upper().split()
    if words[0] in ("CREATE", "ALTER", "DROP"):
        kind = statement.tree.text("kind") or " ".join(words[1:2])
        if kind in GRAMMARS:
            raise QueryError(f"This form of {words[0]} {kind} is not supported, or has a syntax error.")
        kinds = ", ".join(each for each in GRAMMARS if each != "VIEW")
        raise QueryError(f"{words[0]} {kind[:40]} is not supported. The kinds of object are {kinds}.")
    if words[0] in ("DESCRIBE", "EXPLAIN"):
        raise QueryError(
            "Write DESCRIBE table, DESCRIBE SELECT ..., EXPLAIN SELECT ... or EXPLAIN VIEW name."
        )
    raise QueryError(f"{words[0][:40]} is not supported. {_INSTEAD.get(words[0], _STATEMENTS)}")
