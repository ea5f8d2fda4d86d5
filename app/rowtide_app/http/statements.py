"""Runs SQL, and settles suspense."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from hashlib import sha256
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from rowtide.backend import OneTimeKind, Options, place_in_script
from rowtide.clock import since_micros
from rowtide.concurrency.tasks import cancel_all
from rowtide.mediation import trail
from rowtide.remote.values import from_json
from rowtide.results import Result
from rowtide.sql.dialect import Statement, parse, parse_one, table_name
from rowtide.sql.parameters import bind
from rowtide.sql.plan import is_query
from rowtide.statements.schema_files import among
from rowtide.tolerance import Tolerance
from rowtide_app.http import results
from rowtide_app.http.auth import Caller
from rowtide_app.http.idempotency import Once

T = TypeVar("T")

router = APIRouter(prefix="/v1")


class Script(BaseModel, extra="forbid"):
    sql: str = Field(
        description="Statements, which run in turn. The answer is the last one's.",
        examples=["SELECT * FROM jobs WHERE site = 'RAL'"],
    )
    parameters: list[Any] | dict[str, Any] | None = Field(
        default=None, description="For the `?` or `$name` of a single statement."
    )
    kind: OneTimeKind = Field(default="latest", description="What a bare table name means.")
    since: str | None = Field(default=None, description="A length of time such as `10m`, or a timestamp.")
    limit: int | None = Field(default=None, ge=0, lt=2**63, description="The most rows to give.")
    max_staleness: str | None = Field(
        default=None,
        description="How far behind a copy that answers may be, such as `10m`. Default: not at all.",
    )
    allow_partial: bool = Field(
        default=False, description="Warn of a source that is down, and do without it."
    )
    exact: bool = Field(default=False, description="In CSV, leave text that looks like a formula.")
    files: dict[str, str] = Field(
        default={}, description="The text of each `schema_file` that the SQL names."
    )


@router.post("/statements", tags=["statements"], response_class=Response, responses=results.DOCUMENTED)
async def run_statements(
    script: Script,
    request: Request,
    caller: Caller,
    once: Once,
    accept: Annotated[str | None, Header(include_in_schema=False)] = None,
) -> Response:
    """Run SQL. The header Accept chooses JSON Lines (the default), JSON, CSV or Arrow."""
    format, parameters = results.choose_format(accept), from_json(script.parameters)
    trail.VIA.set(request.headers.get(trail.HEADER, ""))
    tolerance = Tolerance.of(script.max_staleness, script.allow_partial)
    options = Options(
        script.kind, since_micros(script.since), script.limit, tolerance, read_file=among(script.files)
    )
    statements: list[Statement] = await asyncio.to_thread(
        lambda: [parse_one(script.sql)] if parameters else list(parse(script.sql))
    )
    if once:
        once = replace(once, digest=sha256(await request.body()).hexdigest()[:32])
    result, warnings = Result.of_rows(), []
    for number, statement in enumerate(statements):
        with place_in_script(number, len(statements)):
            bindings = bind(parameters, statement.placeholders)
            running = caller.execute(
                statement, bindings, options._replace(once=once and once.within("sql", number))
            )
            result = await (while_connected(request, running) if is_query(statement.tree) else running)
        warnings += result.warnings
    result.warnings = list(dict.fromkeys(warnings))
    headers = {"Rowtide-Database": quote(caller.database)}
    return await asyncio.to_thread(results.respond, result, format, headers, exact=script.exact)


async def while_connected(request: Request, query: Awaitable[T]) -> T:
    """A query that nobody waits for should not go on using the server."""
    running, leaving = asyncio.ensure_future(query), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([running, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all([running, leaving])
    if running.cancelled():
        raise ClientDisconnect
    return running.result()


class Entries(BaseModel, extra="forbid"):
    ids: list[str] | None = Field(description="The entries' ids, or null for all of them.")


class Retried(BaseModel):
    published: int
    remaining: int = Field(description="Those that were tried and failed again.")
    returned: int = Field(description="Those that were given back to the agent that had failed on them.")


class Discarded(BaseModel):
    discarded: int


@router.post("/tables/{table}/suspense/retry", tags=["suspense"])
async def retry_suspense(table: str, entries: Entries, caller: Caller) -> Retried:
    """Publish the entries that pass now."""
    retried = await caller.retry_suspense(table_name(table, caller.database), entries.ids)
    return Retried(**retried._asdict())


@router.post("/tables/{table}/suspense/discard", tags=["suspense"])
async def discard_suspense(table: str, entries: Entries, caller: Caller) -> Discarded:
    """Give up on entries."""
    return Discarded(discarded=await caller.discard_suspense(table_name(table, caller.database), entries.ids))
