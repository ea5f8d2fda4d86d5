"""Named subscriptions and their acknowledgements, in a compacted topic that every process replays.

An acknowledgement has a key of its own, so one that races with a drop cannot bring the name back.
So has each attempt to create a name: the first in the log holds it, before compaction and after.
"""

import asyncio
import hashlib
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from rowtide.arrays import binary
from rowtide.catalog import Catalog
from rowtide.errors import AlreadyExists, BadToken, NotFound, QueryError, TokenExpired
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Log, Partition, Records, TopicSpec, open_topic, read_span
from rowtide.log.leaps import is_lost
from rowtide.subscriptions.planner import Query
from rowtide.subscriptions.tokens import Token
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableName

TOPIC = TopicSpec("_rowtide.subscriptions", 1, compacted=True)
FORMAT = 1

_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,199}")
_SHOWN_SQL_LENGTH = 1000
_TRUSTED_SECONDS = 600
"""After a longer gap, compaction may have removed the record of a drop."""


class Durable(NamedTuple):
    name: str
    table: TableName
    sources: Sequence[tuple[TableName, str]]
    """For a stateful query: each table, and how it is read."""
    sql: str
    token: Token
    """The last one acknowledged, or else where it was created."""


class Durables:
    """Lookups answer from memory, as of the last `refresh`. An account is named by its id."""

    def __init__(self, log: Log, catalog: Catalog) -> None:
        self.refreshed_at = float("-inf")
        self._log = log
        self._catalog = catalog
        self._partition: Partition | None = None
        self._position = 0
        self._named: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._acknowledged: dict[str, str] = {}
        self._replaying = asyncio.Lock()

    def names(self, account: str) -> Mapping[str, object]:
        return self._named.get(account, {})

    def find(self, account: str, name: str) -> Durable | None:
        if name not in self._named[account]:
            return None
        stored = self._stored(account, name)
        token = Token.decode(self._acknowledged.get(stored["id"], stored["token"]))
        sources = [(TableName(*table), reading) for table, reading in stored.get("sources", ())]
        return Durable(name, TableName(*stored["table"]), sources, stored["sql"], token)

    async def create(self, account: str, query: Query, durable: Durable) -> None:
        name, table, sources, sql, start = durable
        described = {
            "id": uuid.uuid4().hex,
            "table": table,
            "sources": sources,
            "sql": sql[:_SHOWN_SQL_LENGTH],
        }
        key = f"name/{account}/{name}/{described['id']}"
        await self._write({key: {**described, "query": _digest(query), "token": start.encode()}})
        if self._stored(account, name)["id"] != described["id"]:
            await self._write({key: None})
        self.require_same(account, name, query)

    def require_same(self, account: str, name: str, query: Query) -> None:
        if self._stored(account, name)["query"] != _digest(query):
            raise AlreadyExists(
                f"The subscription {name} has another query, or other parameters. "
                "Choose another name, or drop it first."
            )

    async def ack(self, account: str, name: str, token: Token) -> None:
        await self.refresh()
        stored = self._stored(account, name)
        last = Token.decode(self._acknowledged.get(stored["id"], stored["token"]))
        if _kind(token) != _kind(last):
            raise BadToken(f"That token is not from the subscription {name}.")
        names = [table for table, _ in stored.get("sources", ())] or [stored["table"]]
        tables = filter(None, (self._catalog.find(TableName(*each)) for each in names))
        partitions = (each for table in tables for each in table.tuples.partitions)
        if any(map(partial(is_lost, self._log), partitions, token.place.offsets)):
            raise TokenExpired("That token is later than the backup that the log was restored from.")
        if token.fingerprint is not None or not last.place.reaches(token.place.offsets):
            await self._write({f"ack/{stored['id']}": {"token": token.encode()}})

    async def drop(self, account: str, name: str) -> None:
        await self.refresh()
        acknowledgement = f"ack/{self._stored(account, name)['id']}"
        attempts = [f"name/{account}/{name}/{identity}" for identity in self._named[account][name]]
        await self._write(dict.fromkeys([*reversed(attempts), acknowledgement]))

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._replaying:
            if self.refreshed_at > asked_at:
                return
            began = time.monotonic()
            if not self._partition and (topic := await self._log.find_topic(TOPIC.name)):
                self._partition = Partition(topic, 0)
            if self._partition:
                if began > self.refreshed_at + _TRUSTED_SECONDS:
                    self._position, self._named, self._acknowledged = 0, defaultdict(dict), {}
                await self._replay(self._partition)
            self.refreshed_at = began

    async def _replay(self, partition: Partition) -> None:
        ends = await self._log.ends([partition])
        if ends[partition] <= self._position:
            return
        async with read_span(self._log, {partition: self._position}, ends) as batches:
            async for batch in batches:
                for key, value in zip(batch.keys().to_pylist(), batch.values.to_pylist(), strict=True):
                    stored = load_versioned("A named subscription", value, FORMAT) if value else None
                    self._apply(key.decode(), stored)
                self._position = batch.next_offset

    def _apply(self, key: str, stored: Mapping[str, Any] | None) -> None:
        match key.split("/"), stored:
            case ["name", account, name, identity], None:
                attempts = self._named[account].get(name, {})
                attempts.pop(identity, None)
                if not attempts:
                    self._named[account].pop(name, None)
            case ["name", account, name, identity], _:
                self._named[account].setdefault(name, {})[identity] = stored
            case ["ack", identity], None:
                self._acknowledged.pop(identity, None)
            case ["ack", identity], {"token": token}:
                self._acknowledged[identity] = token

    async def _write(self, values: Mapping[str, Mapping[str, Any] | None]) -> None:
        in_use = self._partition if self._position else None
        partition = in_use or Partition(await open_topic(self._log, TOPIC), 0)
        contents = [dump_versioned(v, FORMAT) if v else None for v in values.values()]
        keys = binary([key.encode() for key in values])
        await self._log.append([Records(partition, binary(contents), keys)], atomic=False)
        await self.refresh()

    def _stored(self, account: str, name: str) -> Mapping[str, Any]:
        named = self._named[account]
        if name not in named:
            raise NotFound(f"There is no subscription {name}.{suggestion(name, named)}")
        stored: Mapping[str, Any] = next(iter(named[name].values()))
        return stored


def subscription_name(given: object) -> str:
    if not isinstance(given, str) or not _NAME.fullmatch(given.lower()):
        raise QueryError(
            "A subscription's name is up to 200 letters, digits and _, with . or - between them."
        )
    return given.lower()


def _digest(query: Query) -> str:
    return hashlib.sha256(query.spelt().encode()).hexdigest()


def _kind(token: Token) -> object:
    return token.identity, token.since, len(token.place.offsets), token.fingerprint is None
