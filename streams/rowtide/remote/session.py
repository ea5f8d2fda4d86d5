"""A connection's dealings with a server."""

import asyncio
import json
import tempfile
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import nullcontext
from typing import IO, Any, Self
from urllib.parse import quote

import pyarrow as pa
from sqlglot import exp

from rowtide.backend import Options
from rowtide.clock import as_text
from rowtide.publishing.publication import Published
from rowtide.publishing.targets import Target
from rowtide.remote import media
from rowtide.remote.publishing import Keys, RemoteTarget, Targets, headers_of, table_path
from rowtide.remote.registry import RemoteRegistry
from rowtide.remote.subscription import RemoteSubscription
from rowtide.remote.transport import Transport
from rowtide.remote.values import to_json
from rowtide.results import Result
from rowtide.settings import Settings
from rowtide.sql.dialect import Explain, Statement
from rowtide.sql.foreign_syntax import CreateForeignTable
from rowtide.sql.opening import open_duck
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import is_query
from rowtide.statements.schema_files import named_files
from rowtide.subscriptions.tokens import Token
from rowtide.suspense.settling import Retried
from rowtide_schemas.table import TableName

_MEMORY_BYTES = 8 * 1024 * 1024


class RemoteSession:
    def __init__(self, transport: Transport, settings: Settings, caller: Mapping[str, Any]) -> None:
        self.database = settings.database
        self.origin = settings.origin
        self.user: str = caller["account"]
        self.duck = open_duck(None, per_batch=True)
        self.registry = RemoteRegistry(transport)
        self.transport = transport
        self._query_silence = transport.timeout + caller["limits"]["max_query_seconds"]
        self._keys = Keys()
        self._targets = Targets(transport, self._keys)

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        transport = Transport(settings)
        try:
            return cls(transport, settings, await transport.call("GET", "/v1/whoami"))
        except BaseException:
            await transport.close()
            raise

    @property
    def headers(self) -> dict[str, str]:
        return {"Rowtide-Database": quote(self.database, errors="replace")}

    async def execute(self, statement: Statement, bindings: Bindings, options: Options) -> Result:
        body = {
            "sql": statement.text,
            "parameters": {name: to_json(value) for name, value in bindings.items()},
            "kind": options.kind,
            "since": as_text(options.since),
            "limit": options.limit,
            "max_staleness": f"{options.tolerance.max_staleness:.3f}s",
            "allow_partial": options.tolerance.allow_partial,
            "files": {path: options.read_file(path) for path in named_files(statement.tree, bindings)},
        }
        writes_rows = isinstance(statement.tree, exp.Insert | exp.Delete)
        with self._keys.borrow() if writes_rows else nullcontext() as once:
            headers = {"Accept": media.ARROW, **self.headers, **(headers_of(once) if once else {})}
            result, database = await self.transport.persist(
                lambda: self._download(body, headers),
                repeatable=writes_rows or _is_repeatable(statement.tree),
            )
        if isinstance(statement.tree, exp.Use):
            self.database = database
        return result

    async def _download(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> tuple[Result, str]:
        with tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="rowtide-") as content:
            async with self.transport.stream(
                "POST", "/v1/statements", body=body, headers=headers, silence=self._query_silence
            ) as response:
                async for piece in response.aiter_bytes():
                    content.write(piece)
            warnings = json.loads(response.headers.get("Rowtide-Warnings", "[]"))
            return await asyncio.to_thread(_result, content, warnings), response.headers["Rowtide-Database"]

    async def subscribe(
        self,
        statement: Statement,
        bindings: Bindings,
        *,
        since: int | None,
        resume: str | None,
        name: str | None,
    ) -> RemoteSubscription:
        request = {
            "sql": statement.text,
            "parameters": {name: to_json(value) for name, value in bindings.items()},
            "since": as_text(since),
            "resume": None if resume is None else Token.decode(resume).encode(),
            "name": name,
        }
        return await RemoteSubscription(self.transport, request, self.headers).open()

    async def target(self, name: TableName) -> RemoteTarget:
        return await self._targets.fresh(name)

    async def with_target(
        self, name: TableName, publish: Callable[[Target], Awaitable[Published]]
    ) -> Published:
        return await self._targets.attempt(name, publish)

    async def schema_id(self, text: str) -> int:
        """The server checks and encodes tuples again, so any id will do."""
        return 0

    async def retry_suspense(self, name: TableName, ids: Collection[str] | None) -> Retried:
        answer = await self._settle(name, "retry", ids)
        return Retried(*(answer[count] for count in Retried._fields))

    async def discard_suspense(self, name: TableName, ids: Collection[str] | None) -> int:
        return int((await self._settle(name, "discard", ids))["discarded"])

    async def _settle(self, name: TableName, how: str, ids: Collection[str] | None) -> Any:
        listed = None if ids is None else [ids] if isinstance(ids, str) else [*map(str, ids)]
        return await self.transport.call(
            "POST",
            f"{table_path(name)}/suspense/{how}",
            body={"ids": listed},
            silence=self._query_silence,
            repeatable=False,
        )

    async def close(self) -> None:
        await self.transport.close()
        self.duck.close()


def _is_repeatable(tree: exp.Expr) -> bool:
    """Whether running it twice does and answers what running it once would."""
    reads = is_query(tree) or isinstance(tree, exp.Show | exp.Describe | exp.Use | Explain)
    return reads or (
        isinstance(tree, exp.Create | exp.Drop | CreateForeignTable) and bool(tree.args.get("exists"))
    )


def _result(content: IO[bytes], warnings: list[str]) -> Result:
    content.seek(0)
    batches = pa.ipc.open_stream(content)
    return Result(batches.schema, batches, warnings)
