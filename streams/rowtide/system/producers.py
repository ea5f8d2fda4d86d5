"""The producer registry: all who give a table's rows or keep a copy of them, as one caller may know."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from rowtide.catalog import Table
from rowtide.catalog.connectors import Reading
from rowtide.catalog.producers import ON_DEMAND, Producer
from rowtide.connectors.status import state_of
from rowtide.errors import Forbidden, NotFound
from rowtide.mediation.caches import CacheStatus
from rowtide.producers.presence import Present
from rowtide.results import Result
from rowtide.sql.dialect import parse_one
from rowtide.sql.source import source
from rowtide.survey.agents import AgentStatus
from rowtide.survey.tables import Upkeeps
from rowtide.system.definitions import definition_of
from rowtide_schemas.durations import format_duration

if TYPE_CHECKING:
    from rowtide.session import Session

_LOGGED = ("latest", "history", "continuous")
_STATIC = ("static",)
_FOREVER = "forever"
_KINDS: dict[str | None, str] = {ON_DEMAND: "on-demand", "rowtide": "site"}


class Listed(NamedTuple):
    """A row of `system.producers`."""

    table: str
    name: str
    kind: str
    id: str
    state: str | None
    predicate: str | None = None
    columns: Sequence[str] = ()
    answers: Sequence[str] = ()
    history: str | None = None
    staleness: float | None = None
    last_heard: int | None = None
    """In microseconds."""
    copy_of: str | None = None
    rows: int | None = None
    bytes: int | None = None
    connector: str | None = None
    error: str | None = None


class _Known(NamedTuple):
    """A table, as far as the caller knows it."""

    table: Table
    name: str
    columns: Sequence[str]
    may_read: bool
    may_read_all: bool

    def logged(self, name: str, kind: str, id: str, state: str | None) -> Listed:
        """One whose tuples are in the table's log."""
        retention = self.table.definition.options.history_retention
        history = format_duration(retention) if retention else _FOREVER
        return Listed(self.name, name, kind, id, state, None, self.columns, _LOGGED, history)


async def producers(session: "Session") -> Result:
    registry = await Registry.of(session)
    rows = [*await registry.logged(), *await registry.foreign()]
    return await asyncio.to_thread(_result, rows)


def _result(rows: Sequence[Listed]) -> Result:
    schema = definition_of("producers").schema.arrow
    columns = dict(zip(Listed._fields, zip(*rows, strict=True), strict=False))
    return Result(schema, [pa.RecordBatch.from_pydict(columns, schema)] if rows else [])


class Registry:
    """An admin is told everything. Others learn what EXPLAIN and SHOW would tell them, and of their own."""

    def __init__(self, session: "Session", present: Iterable[Present]) -> None:
        access = session.access
        self._session = session
        self._catalog = session.engine.catalog
        self._mediator = session.host.mediator
        self._is_admin, self._account = access.is_admin, access.account
        self._present = {each.id: each for each in present}
        self._tables: dict[str, _Known] = {}
        for table in access.tables(foreign=True):
            with suppress(Forbidden):
                columns = access.definition(table).shown.schema.names
                self._tables[table.id] = _Known(
                    table,
                    str(table.name),
                    columns,
                    access.holds("SELECT", table),
                    access.may("SELECT", table),
                )

    @classmethod
    async def of(cls, session: "Session") -> "Registry":
        return cls(session, await session.engine.presence.all())

    async def logged(self) -> list[Listed]:
        """Those of the tables that have a log."""
        survey = self._session.host.survey
        upkeeps, agents = await survey.upkeeps(self._session.access), await survey.agents()
        rows = [*self._primaries(), *self._views(upkeeps, agents)]
        return [*rows, *self._archives(agents), *self._connectors(agents)] if self._is_admin else rows

    async def foreign(self) -> list[Listed]:
        """Those of foreign tables, with their copies."""
        entries = [
            (known, entry)
            for table_id, own in self._catalog.producers.by_table().items()
            if (known := self._tables.get(table_id))
            for entry in own
            if known.may_read or self._is_own(entry)
        ]
        caches = {
            entry.id: await self._mediator.caches.status(known.table, entry)
            for known, entry in entries
            if entry.role == "cache"
        }
        # There may be many thousands, and other callers must not wait for them.
        return await asyncio.to_thread(
            lambda: [self._entry(known, entry, caches.get(entry.id)) for known, entry in entries]
        )

    def _is_own(self, producer: Producer | Present) -> bool:
        """All are an admin's."""
        if not (account := self._account) or account.admin:
            return True
        return (
            producer.account == account.name
            if isinstance(producer, Present)
            else producer.creator == account.id
        )

    def _primaries(self) -> Iterator[Listed]:
        """A name is the `_origin` of rows, so it is for those who may read them all."""
        for each in self._present.values():
            known, is_own = self._tables.get(each.table_id), self._is_own(each)
            if each.kind == "primary" and known and (is_own or known.may_read_all):
                yield known.logged(each.name, "primary", each.id, "live")._replace(
                    predicate=each.where if is_own else None, last_heard=each.last_heard * 1000
                )

    def _views(self, upkeeps: Upkeeps, agents: Mapping[str, AgentStatus]) -> Iterator[Listed]:
        for known in (each for each in self._tables.values() if each.table.is_view):
            with suppress(NotFound):
                table = known.table
                state, lag, _, error = upkeeps.of(table)
                agent = agents.get(self._catalog.views.of(table).current.agent_id)
                yield known.logged(table.name.table, "secondary", table.id, state)._replace(
                    staleness=_staleness(lag),
                    last_heard=_last_heard(agent) if self._is_admin else None,
                    error=error,
                )

    def _archives(self, agents: Mapping[str, AgentStatus]) -> Iterator[Listed]:
        for archive in self._catalog.archives.all():
            if (known := self._tables.get(archive.table_id)) and (agent := agents.get(archive.agent_id)):
                row = known.logged(archive.name, "secondary", archive.id, agent.state)
                yield _kept_by(agent, row)._replace(
                    predicate=archive.where, answers=("history",), history=_FOREVER
                )

    def _connectors(self, agents: Mapping[str, AgentStatus]) -> Iterator[Listed]:
        for each in self._catalog.connectors.all():
            agent = agents.get(each.agent_id)
            state = state_of(each, agent.heard.get(0) if agent else None)
            for known in filter(None, map(self._tables.get, sorted(set(each.feeds.values())))):
                row = known.logged(each.name, "primary", f"{each.id}.{known.table.id}", state)
                yield _kept_by(agent, row)._replace(connector=each.kind)
            if each.reading and (read := self._tables.get(each.reading.table_id)):
                row = Listed(read.name, each.name, "replica", each.id, state, _filter_of(each.reading))
                yield _kept_by(agent, row)._replace(columns=each.reading.columns, connector=each.kind)

    def _entry(self, known: _Known, entry: Producer, cache: CacheStatus | None) -> Listed:
        is_own, is_copy = self._is_own(entry), entry.role != "producer"
        present = self._present.get(entry.id)
        # These figures tell of rows that a grant may hide.
        held = cache if known.may_read_all else None
        return Listed(
            table=known.name,
            name=entry.name,
            kind=entry.role if is_copy else _KINDS.get(entry.connector, "foreign"),
            id=entry.id,
            state=cache.state if cache else self._state(entry, present),
            predicate=entry.where if is_own else None,
            columns=[name for name in known.columns if name in entry.columns] if is_copy else known.columns,
            answers=_STATIC,
            staleness=cache.staleness if cache else entry.staleness,
            last_heard=present.last_heard * 1000 if present else None,
            copy_of=entry.original,
            rows=held.rows if held else None,
            bytes=held.size if held else None,
            connector=entry.connector if self._is_admin and entry.connector != ON_DEMAND else None,
            error=f"It {held.refusal}." if held and held.refusal else None,
        )

    def _state(self, entry: Producer, present: Present | None) -> str:
        """A source has no heartbeat, so all that is known of one is how it answered just now."""
        if entry.connector == ON_DEMAND:
            return "live" if present else "lapsed"
        slowness = self._mediator.slowness(entry)
        return "down" if slowness == math.inf else "slow" if slowness else "registered"


def _kept_by(agent: AgentStatus | None, row: Listed) -> Listed:
    if not agent:
        return row
    return row._replace(staleness=_staleness(agent.lag), last_heard=_last_heard(agent), error=agent.error)


def _staleness(lag: int | None) -> float | None:
    """A lag is in offsets, which tell the time only when there are none."""
    return 0 if lag == 0 else None


def _last_heard(agent: AgentStatus | None) -> int | None:
    return max((each.at * 1000 for each in agent.heard.values()), default=None) if agent else None


def _filter_of(reading: Reading) -> str | None:
    where = parse_one(reading.query).tree.args.get("where")
    return source(where.this) if where else None
