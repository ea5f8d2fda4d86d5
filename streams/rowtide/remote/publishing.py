"""Sends checked tuples to a server, each chunk under an idempotency key so that it can be sent again."""

import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from urllib.parse import quote, urlencode

import pyarrow as pa

from rowtide.errors import Forbidden, NotFound, PublishRefused, TableChanged
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.outgoing import Outgoing
from rowtide.publishing.publication import Published
from rowtide.publishing.targets import Target
from rowtide.remote import media
from rowtide.remote.description import TableDescription
from rowtide.remote.transport import Transport
from rowtide_schemas.table import TableDefinition, TableName


class Keys:
    """A key for each write in flight, used again with a rising sequence so that a server remembers few."""

    def __init__(self) -> None:
        self._idle: list[Idempotency] = []

    @contextmanager
    def borrow(self) -> Iterator[Idempotency]:
        once = self._idle.pop() if self._idle else Idempotency(uuid.uuid4().hex)
        try:
            yield once
        finally:
            self._idle.append(replace(once, sequence=once.sequence + 1))


def headers_of(once: Idempotency) -> dict[str, str]:
    return {
        "Idempotency-Key": quote(once.key, errors="surrogatepass"),
        "Idempotency-Sequence": str(once.sequence),
    }


def table_path(name: TableName) -> str:
    return f"/v1/tables/{quote(str(name), safe='', errors='replace')}"


@dataclass
class RemoteTarget:
    _transport: Transport
    _keys: Keys
    _description: TableDescription
    definition: TableDefinition
    _first_key: Idempotency | None = None
    _is_guess: bool = False
    """Whether the server must refuse the tuples if the table has changed at all."""

    writable = None
    """The description has no other columns."""

    @property
    def id(self) -> str:
        return self._description.id

    def require_suspense(self) -> None:
        if not self._description.may_suspend:
            raise Forbidden(f"Keeping bad rows in suspense needs INSERT on all of {self.definition.name}.")

    async def write(self, chunk: Outgoing, *, atomic: bool, once: Idempotency | None) -> int:
        tuples, content = chunk.batch.select(["value", "suspended"]), pa.BufferOutputStream()
        with pa.ipc.new_stream(content, tuples.schema) as writer:
            writer.write_batch(tuples)
        given, self._first_key = once or self._first_key, None
        with nullcontext(given) if given else self._keys.borrow() as key:
            query = {"version": self._description.version, "newest": self._is_guess, "digest": key.digest}
            if self.definition.is_foreign:
                query["atomic"] = atomic
            answer = await self._transport.call(
                "POST",
                f"{table_path(self.definition.name)}/tuples?{urlencode(query)}",
                headers={"Content-Type": media.CHECKED_TUPLES, **headers_of(key)},
                content=content.getvalue().to_pybytes(),
            )
        # Under a borrowed key, the earlier attempt was this call's own.
        return int(answer["repeated"]) if once else 0

    def check_clocks(self, newest: int | None) -> None:
        """The server has done so."""


class Targets:
    """Remembers each table as it last was, which spares a small publish the request for it."""

    def __init__(self, transport: Transport, keys: Keys) -> None:
        self._transport = transport
        self._keys = keys
        self._last: dict[TableName, RemoteTarget] = {}

    async def fresh(self, name: TableName) -> RemoteTarget:
        self._last.pop(name, None)
        described = await self._transport.call("GET", f"{table_path(name)}/input")
        description = TableDescription.model_validate(described)
        target = RemoteTarget(self._transport, self._keys, description, description.definition())
        self._last[name] = target
        return target

    async def attempt(self, name: TableName, publish: Callable[[Target], Awaitable[Published]]) -> Published:
        # Both tries have one key: the first may have been committed, and then refused as it was sent again.
        with self._keys.borrow() as key:
            if last := self._last.get(name):
                try:
                    return await publish(replace(last, _first_key=key, _is_guess=True))
                except (TableChanged, NotFound, PublishRefused):
                    if (target := await self.fresh(name)) == last:
                        raise
            else:
                target = await self.fresh(name)
            return await publish(replace(target, _first_key=key))
