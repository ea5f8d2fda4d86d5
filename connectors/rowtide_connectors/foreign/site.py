"""A table of another Rowtide, through its server or straight from its log."""

import asyncio
import json
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote as percent_encoded

import pyarrow as pa

from rowtide import aio
from rowtide.connectors import Column, ConnectorError, Found, Outage, Request, Shape
from rowtide.connectors.foreign import Given, no_longer_unique
from rowtide.errors import Error, NotFound
from rowtide.log.opening import require_existing
from rowtide.mediation import trail
from rowtide.predicates.writing import Spell, as_sql, spelt
from rowtide.remote import media
from rowtide.remote.transport import Interrupted, Transport
from rowtide.remote.values import to_json
from rowtide.results import Result
from rowtide.settings import Settings
from rowtide.sql.dialect import quote, table_name
from rowtide_connectors.foreign.awaiting import Awaiting
from rowtide_connectors.other_site import OtherSite
from rowtide_schemas.datatypes import Kind

_MEMORY_BYTES = 8 * 2**20
_SILENCE_SECONDS = 24 * 3600
"""The table's own timeout is what ends a wait."""


class SiteOptions(OtherSite, frozen=True):
    table: str
    kind: Literal["latest", "history"] = "latest"


class SiteTable(Awaiting):
    Options = SiteOptions
    options: SiteOptions
    _site: "_Served | aio.Connection | None" = None

    def describe(self, expected: Sequence[Column]) -> Shape:
        return self._shape(self.options.table)

    def scan(self, request: Request) -> Generator[Given]:
        def bound(column: str, value: Any) -> str:
            parameters.append(value)
            return "?"

        options = self.options
        parameters: list[Any] = []
        via = trail.extended(options.url.get_secret_value(), options.database, options.table, options.kind)
        answer = self._ask(self._select(request, bound), parameters, via)
        if answer.warnings:
            raise Outage(f"The other site's answer has a warning. {' '.join(answer.warnings)}")
        for batch in answer.batches():
            # The other site matches a name in any case, and answers with its own.
            yield batch.rename_columns([column.name for column in request.columns])

    def explain(self, request: Request) -> str:
        return self._select(request, spelt)

    async def disconnect(self) -> None:
        if self._site:
            await self._site.close()

    @classmethod
    def discover(cls, location: str, **credentials: str) -> Iterator[Found]:
        """A server also needs options such as `token`."""
        site = cls(SiteOptions.of({"url": location, "table": "", **credentials}, "The other site"))
        try:
            for row in site._ask("SHOW ALL TABLES"):
                if row["database"] != "system":
                    name = f"{row['database']}.{row['name']}".removeprefix("main.")
                    try:
                        shape, problem = site._shape(name), None
                    except Error as error:
                        shape, problem = Shape(name, []), str(error)
                    yield Found(shape, {"table": name, **credentials}, problem)
        finally:
            site.close()

    def _shape(self, table: str) -> Shape:
        rows = list(self._ask(f"DESCRIBE {self._quoted(table)}"))
        key = [row["name"] for row in rows if row["key"] and self.options.kind == "latest"]
        return Shape(table, [Column.from_sql(row["name"], row["type"]) for row in rows], key)

    def _select(self, request: Request, spell: Spell) -> str:
        where, table = request.where, self.options.table
        if request.key or not where.is_everything:
            # Asked each time, since the table may have been made again with other types or another key.
            shape = self._shape(table)
            if request.key and not (
                shape.key and {*map(str.lower, shape.key)} <= {*map(str.lower, request.key)}
            ):
                raise no_longer_unique(table, request.key)
            theirs = {column.name.lower(): column for column in shape.columns}
            alike = (each for each in request.columns if _compares_alike(each, theirs.get(each.name.lower())))
            where = where.only([column.name for column in alike])
        names = ", ".join(quote(column.name) for column in request.columns)
        condition = "" if where.is_everything else f" WHERE {as_sql(where, spell=spell)}"
        limit = f" LIMIT {request.limit}" if request.limit is not None and where.is_exact else ""
        return f"SELECT {names} FROM {self._quoted(table)}{condition}{limit}"

    def _quoted(self, table: str) -> str:
        return ".".join(map(quote, table_name(table, self.options.database)))

    def _ask(self, sql: str, parameters: Sequence[Any] = (), via: str = "") -> Result:
        async def ask() -> Result:
            trail.VIA.set(via)
            self._site = self._site or await self._connect()
            return await self._site.execute(sql, parameters, kind=self.options.kind)

        return self.outcome(ask())

    async def _connect(self) -> "_Served | aio.Connection":
        settings = self.options.settings(Settings.load(token=""))
        if self.options.is_served:
            return _Served(settings)
        if "://" not in settings.url and not is_site(Path(settings.url)):
            # Opening it would make an empty site, where a disk may only be unmounted.
            raise Outage(f"There is no site in the folder {settings.url}.")
        return await aio.Connection(settings)


def is_site(folder: Path) -> bool:
    try:
        require_existing(str(folder))
    except NotFound:
        return False
    return True


class _Served:
    """Unlike a connection it makes one attempt, so that a copy can answer at once for a site that is down."""

    def __init__(self, settings: Settings) -> None:
        self._transport = Transport(settings)
        self._headers = {"Accept": media.ARROW, "Rowtide-Database": percent_encoded(settings.database)}

    async def execute(self, sql: str, parameters: Sequence[Any], *, kind: str) -> Result:
        body = {"sql": sql, "parameters": [*map(to_json, parameters)], "kind": kind}
        headers = self._headers | {trail.HEADER: trail.VIA.get()}
        with tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="rowtide-") as content:
            try:
                async with self._transport.stream(
                    "POST", "/v1/statements", body=body, headers=headers, silence=_SILENCE_SECONDS
                ) as response:
                    async for piece in response.aiter_bytes():
                        content.write(piece)
            except Interrupted as interruption:
                raise Outage(str(interruption.error)) from None
            if response.headers.get("Content-Type") != media.ARROW:
                raise ConnectorError("What answered is not a Rowtide server. Check the option url.")
            content.seek(0)
            batches = pa.ipc.open_stream(content)
            warnings = json.loads(response.headers.get("Rowtide-Warnings", "[]"))
            return await asyncio.to_thread(Result, batches.schema, map(_checked, batches), warnings)

    async def close(self) -> None:
        await self._transport.close()


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)
    return batch


def _compares_alike(ours: Column, theirs: Column | None) -> bool:
    if theirs is None:
        return False
    return ours.sql_type == theirs.sql_type or ours.field.type.kind is theirs.field.type.kind is Kind.INTEGER
