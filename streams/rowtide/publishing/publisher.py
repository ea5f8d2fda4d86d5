"""Starts publications, on a direct connection and a remote one alike."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_args

from sqlglot import exp

from rowtide.backend import Backend, Options
from rowtide.errors import AlreadyExists, InputError, NotFound, QueryError
from rowtide.publishing.digest import Digest
from rowtide.publishing.encoder import Author, Encoder
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.publication import OnError, Publication, Published, Suspender
from rowtide.publishing.targets import Target
from rowtide.sql.conditions import Condition, condition_columns
from rowtide.sql.dialect import parse_one, table_name
from rowtide.sql.duck import Duck
from rowtide.sql.source import source
from rowtide.statements.definitions import Definer
from rowtide.suspense.entries import ENTRY
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import TableDefinition, TableName

Commit = Callable[[], Coroutine[Any, Any, Published]]


async def begin(
    backend: Backend, target: Target, on_error: OnError = "refuse", where: str | None = None
) -> Publication:
    """`where` is what a producer promises of all its rows."""
    if on_error == "suspend":
        target.require_suspense()
    predicates = () if where is None else (producer_predicate(backend.duck, target.definition.schema, where),)
    return await _begin(
        backend, target.definition, on_error, Author(backend.user, predicates, target.writable)
    )


async def begin_publish(
    backend: Backend, name: TableName, on_error: OnError, create: str | None, once: Idempotency | None
) -> tuple[Publication, Commit]:
    """A publication to add rows to, and the call that commits it. `create` is run then, if need be."""
    statement = None if create is None else parse_one(create)
    try:
        target = await backend.target(name)
    except NotFound:
        if statement is None:
            raise
    else:
        publication = await begin(backend, target, on_error)
        return publication, lambda: publication.commit(target, once=once)

    if not isinstance(statement.tree, exp.Create) or statement.tree.kind != "TABLE":
        raise QueryError("create must be a CREATE TABLE statement.")
    definition = Definer(backend.duck, {}, Options().read_file).create(
        statement.tree, table_name(statement.tree.this, backend.database)
    )
    if definition.name.topic != name.topic:
        raise QueryError(f"create makes {definition.name}, but the rows are for {name}.")
    definition.validate()
    publication = await _begin(backend, definition, on_error, Author(backend.user))

    async def create_and_commit() -> Published:
        with suppress(AlreadyExists):
            await backend.execute(statement, {}, Options())
        target = await backend.target(name)
        found = target.definition
        if found.schema.columns != definition.schema.columns or found != replace(
            definition, name=found.name, schema=found.schema
        ):
            raise AlreadyExists(f"{found.name} was created meanwhile, differently. Nothing was published.")
        return await publication.commit(target, once=once)

    return publication, create_and_commit


async def publish_few(
    backend: Backend, name: TableName, rows: list[dict[str, Any]], once: Idempotency | None
) -> Published:
    async def publish(target: Target) -> Published:
        publication = await begin(backend, target)
        publication.digest = Digest() if once else None
        await publication.add_few(InputBatch(rows, range(1, len(rows) + 1)))
        return await publication.commit(target, once=once)

    return await backend.with_target(name, publish)


async def _begin(
    backend: Backend, definition: TableDefinition, on_error: OnError, author: Author
) -> Publication:
    if on_error not in get_args(OnError):
        raise InputError(f"on_error must be 'refuse' or 'suspend', not {on_error!r}.")
    encoder = Encoder(definition, await backend.schema_id(definition.schema.text), backend.duck, author)
    if on_error == "refuse":
        return Publication(encoder, None)
    return Publication(encoder, Suspender(await backend.schema_id(ENTRY.text), backend.origin))


@lru_cache(maxsize=256)
def producer_predicate(duck: Duck, schema: RecordSchema, where: str) -> Condition:
    expression = parse_one(where).tree
    if not isinstance(expression, exp.Condition):
        raise QueryError(f"A predicate is a condition, such as site = 'RAL', and {where!r} is not.")
    columns = condition_columns(duck, expression, schema, "A predicate")
    sql = source(expression)
    return Condition(f"({sql}) IS TRUE", f"the producer's predicate {sql}", columns)
