"""Turns the log's batches into Faust's events. Tuples are decoded a batch at a time."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import binary, pick
from rowtide.catalog import Table
from rowtide.errors import Error, NotFound
from rowtide.log import Batch
from rowtide.output.forms import Row, result_schema, to_dicts
from rowtide.suspense import entries
from rowtide.suspense.returning import TABLE_HEADER, AgentStage
from rowtide.tuples import headers
from rowtide.tuples.rules import event_times
from rowtide_agents.faust.home import Home
from rowtide_agents.faust.ledger import Delivered, Ledger, Source, Ticket
from rowtide_agents.faust.routes import Route
from rowtide_agents.faust.sending import HEADER_NAMES
from rowtide_agents.faust.topics import TableTopic, typed

SOURCE_HEADER = "rowtide.source"

_LOG_APPEND_TIME = 1


@dataclass
class _Incoming:
    offset: int
    partition: int
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes]
    source: Source
    micros: int
    table: Table | None = None
    """The one whose tuple this is."""
    row: Row | Error | None = None
    """A delete has only its key columns."""
    retry_of: AgentStage | None = None


class Receiver:
    def __init__(self, app: Any, home: Home, ledger: Ledger, failures: Counter[str]) -> None:
        self._app = app
        self._home = home
        self._ledger = ledger
        self._failures = failures

    async def deliver(self, batch: Batch, routes: Sequence[Route]) -> None:
        """Queue each record for its agents, waiting for room. When the share is ending, stop early."""
        for incoming in await self._read(batch, routes) if len(batch.values) else ():
            if self._app.topics.finishing:
                return
            takers = self._takers(incoming, routes)
            tickets = self._ledger.issue(batch.partition, incoming.offset, len(takers))
            for route, ticket in zip(takers, tickets, strict=True):
                message = self._message(incoming, route, ticket)
                try:
                    event = await self._event(incoming, message, route, shared=len(takers) > 1)
                except Exception as error:
                    message.fail(error)
                else:
                    await route.channel.queue.put(event)
            await self._app.producer.wait_for_room()
        self._ledger.reach(batch.partition, batch.next_offset)

    def _takers(self, incoming: _Incoming, routes: Sequence[Route]) -> list[Route]:
        if stage := incoming.retry_of:
            same = [route for route in routes if (route.agent, route.name) == (stage.agent, stage.topic)]
            return same[:1] or [Route(stage.agent, stage.topic, None)]
        return [
            each for each in routes if incoming.value is not None or getattr(each.channel, "deletes", True)
        ]

    def _message(self, incoming: _Incoming, route: Route, ticket: Ticket) -> Delivered:
        own = incoming.headers | ({SOURCE_HEADER: incoming.source.encode()} if incoming.table else {})
        message = Delivered(
            *(route.name, incoming.partition, incoming.offset, incoming.micros / 1e6, _LOG_APPEND_TIME),
            *(own, incoming.key, incoming.value, None),
        )
        message.source, message.ticket, message.counts = incoming.source, ticket, self._failures
        message.table = incoming.table or self._home.own
        message.stage = AgentStage(self._home.own.name, route.agent, route.name, incoming.partition)
        self._app.sensors.on_message_in(message.tp, message.offset, message)
        return message

    async def _event(self, incoming: _Incoming, message: Delivered, route: Route, *, shared: bool) -> Any:
        channel, row = route.channel, incoming.row
        if channel is None:
            raise NotFound(
                f"The app has no agent {route.agent} that reads {route.name}. If it was renamed, give it "
                f"its old name with @app.agent(..., name={route.agent!r}), and retry."
            )
        if isinstance(row, Error):
            raise row
        if incoming.table is None:
            return await channel.decode(message, propagate=True)
        if isinstance(channel, TableTopic) and row:
            parts = tuple(row[name] for name in incoming.table.definition.key)
            key = parts[0] if len(parts) == 1 else parts or None
        else:
            key = channel.schema.loads_key(self._app, message)
        value = None
        if row and incoming.value is not None:
            value = typed(deepcopy(row) if shared else row, channel.value_type)
        return self._app.create_event(key, value, message.headers, message)

    async def _read(self, batch: Batch, routes: Sequence[Route]) -> list[_Incoming]:
        catalog = self._home.engine.catalog
        await catalog.refresh()
        if batch.partition.topic == self._home.retries:
            return await asyncio.to_thread(self._with_rows, list(self._retries(batch)))
        if isinstance(channel := routes[0].channel, TableTopic):
            await catalog.adoptions.learn(channel.table, [batch])
            return await asyncio.to_thread(self._tuples, channel.table, batch)
        return await asyncio.to_thread(self._records, batch)

    def _tuples(self, table: Table, batch: Batch) -> list[_Incoming]:
        """Invalid records are left out: the table's own agent sends those to suspense."""
        tuples, (topic, number) = self._home.engine.tuples.read(table, batch), batch.partition
        columns = zip(
            batch.offsets()[tuples.records].tolist(),
            pick(batch.keys(), tuples.records).to_pylist(),
            pick(batch.values, tuples.records).to_pylist(),
            headers.origin_text(tuples.origins()).to_pylist(),
            batch.append_times[tuples.records].tolist(),
            tuples.times().tolist(),
            _dicts(table, tuples.rows),
            strict=True,
        )
        return [
            _Incoming(
                at,
                number,
                key,
                value,
                {},
                Source(table.id, topic.name, number, at, origin, arrived),
                time,
                table,
                row,
            )
            for at, key, value, origin, arrived, time, row in columns
        ]

    def _records(self, batch: Batch) -> list[_Incoming]:
        topic, number = batch.partition
        tables = {table.id: table for table in self._home.engine.catalog.tables()}
        times = pc.coalesce(headers.carried_times(batch), batch.append_times * 1000).to_pylist()
        columns = (
            batch.offsets().tolist(),
            batch.keys().to_pylist(),
            batch.values.to_pylist(),
            _headers(batch),
        )
        found = []
        for index, (offset, key, value, named) in enumerate(zip(*columns, strict=True)):
            source = Source.decode(named.pop(SOURCE_HEADER, None))
            # An event may have been forwarded with another value, which is then not Avro.
            table = tables.get(source.table_id or "") if source and (value or b"\0")[0] == 0 else None
            if not (source and table):
                source = Source(None, topic.name, number, offset, None, times[index] // 1000)
            found.append(_Incoming(offset, number, key, value, named, source, times[index], table))
        return self._with_rows(found)

    def _retries(self, batch: Batch) -> Iterator[_Incoming]:
        home, table_ids = self._home, batch.header(TABLE_HEADER).to_pylist()
        for index, offset in enumerate(batch.offsets().tolist()):
            table = home.table_by_id((table_ids[index] or b"").decode(errors="replace"))
            for decoded in entries.decode(batch.values.slice(index, 1), home.engine.catalog.registry):
                for entry, micros in zip(
                    decoded.to_pylist(), decoded["published_at"].view(pa.int64()).to_pylist(), strict=True
                ):
                    if table and (stage := AgentStage.parse(entry["stage"])):
                        of = None if table.id == home.own.id else table
                        place = entry["source"], entry["partition"], entry["position"]
                        source = Source(of.id if of else None, *place, entry["origin"], micros // 1000)
                        yield _Incoming(
                            offset,
                            stage.partition,
                            entry["key"],
                            entry["value"],
                            {},
                            source,
                            micros,
                            of,
                            None,
                            stage,
                        )

    def _with_rows(self, found: list[_Incoming]) -> list[_Incoming]:
        """Decode the tuples that come from elsewhere than their table's topic, as of their arrival there."""
        reader = self._home.engine.tuples
        for table in {each.table for each in found if each.table}:
            own = [each for each in found if each.table is table]
            arrivals = np.array([each.source.arrived_at for each in own], np.int64)
            decoded = reader.decode(table, binary([each.value for each in own]), arrivals)
            times = event_times(decoded.rows, table.definition).to_pylist()
            for index, row, time in zip(
                decoded.records.tolist(), _dicts(table, decoded.rows), times, strict=True
            ):
                own[index].row, own[index].micros = (
                    row,
                    own[index].source.arrived_at * 1000 if time is None else time,
                )
            for rejected in decoded.rejected:
                own[rejected.record].row = Error(rejected.reason)
            if deletes := [index for index, each in enumerate(own) if each.value is None and each.retry_of]:
                keys, undated = binary([each.key for each in own]), pa.nulls(len(own), pa.int64())
                decoded = reader.deletes(table, keys, arrivals, undated, np.array(deletes))
                for index, row in zip(decoded.records.tolist(), _dicts(table, decoded.rows), strict=True):
                    own[index].row = row
        return found


def _dicts(table: Table, rows: pa.RecordBatch) -> Sequence[Row | Error]:
    """As a query would give them. A row that Python cannot hold fails alone."""
    sql_types = [column.sql_type for column in table.definition.schema.columns]
    rows = pa.record_batch(
        rows.columns, schema=result_schema(rows.schema.names, rows.schema.types, sql_types)
    )
    try:
        return to_dicts(rows)
    except Error as error:
        half = len(rows) // 2
        return [*_dicts(table, rows[:half]), *_dicts(table, rows[half:])] if half else [error]


def _headers(batch: Batch) -> list[dict[str, bytes]]:
    names: set[str] = set()
    for listed in batch.header(HEADER_NAMES).drop_null().unique().to_pylist():
        with suppress(ValueError, TypeError):
            names.update(map(str, json.loads(listed)))
    columns = {name: batch.header(name).to_pylist() for name in sorted(names)}
    return [
        {name: column[index] for name, column in columns.items() if column[index] is not None}
        for index in range(len(batch.values))
    ]
