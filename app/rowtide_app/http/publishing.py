"""Takes rows for a table."""

import asyncio
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from typing import IO, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from rowtide.access.sight import narrowed
from rowtide.catalog import Table
from rowtide.errors import InputError, NotFound, TableChanged
from rowtide.publishing.publication import OnError
from rowtide.publishing.publisher import begin
from rowtide.remote import media
from rowtide.remote.description import TableDescription
from rowtide.session import Session
from rowtide.sql.dialect import table_name
from rowtide_app.http import parameters, uploads
from rowtide_app.http.auth import Caller, caller_of
from rowtide_app.http.bodies import large_body
from rowtide_app.http.idempotency import Once
from rowtide_app.http.metrics import metrics_of
from rowtide_connectors.files import FileOptions
from rowtide_schemas.table import TableDefinition

_MEMORY_BYTES = 1024 * 1024
_ADVICE = {
    r"Pass --format (parquet|avro)\.": "Send CSV, JSON or an Arrow stream, or use rowtide publish.",
    "--format": "the header Content-Type",
    "--date-order": "--date_order",
    r"^--(delimiter|encoding) ": r"The \1 ",
    r"--(delimiter|encoding|date_order|decimal) ": r"?\1=",
}
_BODIES = {
    media.JSON: {"schema": {"anyOf": [{"type": "array", "items": {"type": "object"}}, {"type": "object"}]}},
    **{kind: {"schema": {"type": "string"}} for kind in (media.JSON_LINES, media.CSV, media.TSV)},
    media.ARROW: {"schema": {"type": "string", "format": "binary"}},
}

router = APIRouter(prefix="/v1", tags=["publishing"])


class Reading(BaseModel, extra="forbid"):
    """How to read the body. Each has the meaning of the same flag of `rowtide publish`."""

    on_error: OnError = Field(default="refuse", description="Refuse all for one bad row, or keep bad rows.")
    delimiter: str | None = Field(default=None, description="The character between the cells of CSV.")
    encoding: str | None = Field(default=None, description="The text encoding, if it is not UTF-8.")
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="For dates such as 01/02/2026."
    )
    decimal: Literal["point", "comma"] | None = Field(default=None, description="For numbers such as 1.234.")
    version: str | None = Field(default=None, description="The SDK's: what its tuples were checked against.")
    newest: bool = Field(default=False, description="The SDK's: refuse any but the newest version.")
    digest: str = Field(default="", max_length=64, description="The SDK's: of its rows as they were given.")
    atomic: bool = Field(
        default=True, description="False lets rows go to several producers of a foreign table."
    )


class Published(BaseModel):
    published: int
    suspended: int
    repeated: int = Field(description="Those that were not written now, because of the Idempotency-Key.")


@router.post(
    "/tables/{table}/tuples",
    openapi_extra={
        "parameters": parameters.documented(Reading),
        "requestBody": {"required": True, "content": _BODIES},
    },
)
async def publish(table: str, request: Request, once: Once) -> Published:
    """Publish rows, and answer once they are durable. The header Content-Type names their format."""
    caller, reading = caller_of(request.scope), parameters.read(Reading, request)
    found = caller.access.table(table_name(table, caller.database))
    kind, charset = uploads.content_type(request.headers.get("content-type"))
    if request.headers.get("content-encoding", "gzip").lower() not in ("gzip", "x-gzip", "identity"):
        raise InputError("The header Content-Encoding can only be gzip.")
    with _in_terms_of_http():
        options = FileOptions(
            None, reading.delimiter, reading.encoding or charset, reading.date_order, reading.decimal
        )
    checked = kind == media.CHECKED_TUPLES
    target = caller.target_for(found, _version_named(caller, found, reading) if checked else -1).for_rows()
    assert caller.host.limits is not None
    with tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="rowtide-") as body:
        digest = await _receive(request, body)
        small = uploads.is_small(body, kind)
        # The SDK's tuples may hold a computed default, which differs when a program is run again.
        once = once and replace(once, digest=reading.digest if checked else digest)
        if checked:
            tuples = (
                uploads.read_checked(body) if small else await asyncio.to_thread(uploads.read_checked, body)
            )
            publication = await begin(
                caller, target, "suspend" if tuples["suspended"].true_count else "refuse"
            )
            await uploads.add(
                publication, uploads.unpack_checked(publication, tuples), caller.host, small=small
            )
        else:
            publication = await begin(caller, target, reading.on_error)
            rows = uploads.read_rows(publication.definition.schema, body, kind, options, caller.host.limits)
            with _in_terms_of_http():
                await uploads.add(publication, rows, caller.host, small=small)
    published = await publication.commit(target, atomic=reading.atomic or not found.is_foreign, once=once)
    metrics_of(request).count_published(found, max(0, published.published - published.repeated))
    return Published(**published._asdict(), repeated=published.repeated)


@router.get("/tables/{table}/input")
async def describe_input(table: str, caller: Caller) -> TableDescription:
    """What the account's rows for a table must be like."""
    found = caller.access.table(table_name(table, caller.database))
    definition, version = _as_input(caller, found, len(found.versions) - 1)
    return TableDescription.of(
        definition, id=found.id, version=version, may_suspend=caller.access.may("INSERT", found)
    )


def _as_input(caller: Session, table: Table, number: int) -> tuple[TableDefinition, str]:
    """One version of a table as the caller may write it, and a name that changes if either does."""
    target = caller.target_for(table, number).for_rows()
    definition = narrowed(target.definition, target.writable or target.definition.schema.names)
    return definition, f"{table.id}.{number}.{zlib.crc32(definition.schema.text.encode())}"


def _version_named(caller: Session, table: Table, reading: Reading) -> int:
    version = reading.version
    if not (parts := re.fullmatch(r"(\w+)\.([0-9]{1,9})\.[0-9]+", version or "")):
        raise InputError("Checked tuples need the parameter version, as the table's input gives it.")
    if parts[1] != table.id:
        raise NotFound(f"Table {table.name} has been dropped.")
    number, newest = int(parts[2]), len(table.versions) - 1
    # A grant names today's columns, and says nothing of what those names once meant.
    oldest = 0 if not reading.newest and caller.access.may("INSERT", table) else newest
    if not oldest <= number <= newest or _as_input(caller, table, number)[1] != version:
        raise TableChanged(f"{table.name} changed after these rows were checked. Publish them again.")
    return number


async def _receive(request: Request, body: IO[bytes]) -> str:
    """Returns a digest of what came."""
    digest = sha256()
    async for piece in large_body(request):
        digest.update(piece)
        body.write(piece)
    body.seek(0)
    return digest.hexdigest()[:32]


@contextmanager
def _in_terms_of_http() -> Iterator[None]:
    """The readers of files give their advice as flags."""
    try:
        yield
    except InputError as error:
        message = str(error)
        if re.search("has no rows, and|both name the column", message):
            message += " curl -d drops line breaks: send a file with --data-binary @FILE."
        for advice, instead in _ADVICE.items():
            message = re.sub(advice, instead, message)
        raise InputError(message) from None
