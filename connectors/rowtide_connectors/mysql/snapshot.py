"""Reads one table as it was at a known place in the binlog."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from rowtide.connectors import Changes, Outage
from rowtide_connectors.mysql.columns import Defined
from rowtide_connectors.mysql.errors import DENIED, code_of, lacking
from rowtide_connectors.mysql.position import Place
from rowtide_connectors.mysql.server import Name, Server, quoted
from rowtide_connectors.mysql.tables import Table
from rowtide_connectors.mysql.values import FAMILIES

_ROWS, _BYTES = 20_000, 4 * 2**20
_LOCK_WAIT_SECONDS = 1
_TRIES, _PAUSE_SECONDS = 50, 0.02
_UNREADABLE = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR)


class Snapshot:
    """It has a connection to itself, and does not keep writers waiting while its rows are read."""

    def __init__(self, server: Server, table: Table, not_before: Place) -> None:
        self._table = table
        self._server = server
        with ExitStack() as lock:
            if _needs_lock(server, table):
                locker = lock.enter_context(closing(server.another()))
                _lock(locker, table.name)
                self._begin()
                self.place = locker.end_of_binlog()
            else:
                self.place = self._begin_at_known_place(not_before)
            self._rows = self._select()

    def batches(self) -> Iterator[Changes[Any]]:
        rows, size = [], 0
        for row in self._rows:
            rows.append(row)
            size += sum(map(len, filter(None, row)))
            if len(rows) >= _ROWS or size >= _BYTES:
                yield self._changes(rows)
                rows, size = [], 0
        if rows:
            yield self._changes(rows)

    def _begin(self) -> None:
        self._server.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._server.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def _begin_at_known_place(self, not_before: Place) -> Place:
        """A transaction is sent to replicas a moment before it can be seen."""
        for _ in range(_TRIES):
            self._begin()
            # Read twice, lest another session's SHOW STATUS has overwritten it.
            status, again = (
                dict(self._server.query("SHOW STATUS LIKE 'Binlog_snapshot_%'")) for _ in range(2)
            )
            place = Place.of(status["Binlog_snapshot_file"], status["Binlog_snapshot_position"])
            if status == again and place >= not_before:
                return place
            time.sleep(_PAUSE_SECONDS)
        raise Outage(f"The server has not yet committed all of its binlog up to {not_before}.")

    def _select(self) -> Iterator[Sequence[bytes | None]]:
        """With no snapshots to give, the server first copies the rows, and then needs the table no longer."""
        table, cursor = self._table, self._server.connection.cursor(pymysql.cursors.SSCursor)
        columns = ", ".join(column.selected for column in table.chosen)
        cursor.execute(
            f"SELECT {'' if table.has_snapshots else 'SQL_BUFFER_RESULT'} {columns} FROM {table.name.sql}"
        )
        return chain(cursor.fetchmany(1), cursor.fetchall_unbuffered())

    def _changes(self, rows: list[Sequence[bytes | None]]) -> Changes[Any]:
        shape, columns = self._table.shape, zip(self._table.chosen, zip(*rows, strict=True), strict=True)
        return Changes(
            shape.name, pa.record_batch({each.name: array_of(each, values) for each, values in columns})
        )


def check_privileges(server: Server, table: Table) -> None:
    try:
        server.query(
            f"SELECT {', '.join(each.selected for each in table.chosen) or 1} FROM {table.name.sql} LIMIT 0"
        )
    except pymysql.Error as error:
        raise lacking("SELECT", table.name.sql) if code_of(error) in _UNREADABLE else error from None
    if _needs_lock(server, table):
        # The privilege is checked before the name, so this takes no lock.
        with suppress(pymysql.Error):
            _lock(server, table.name._replace(table="_rowtide_no_such_table"))


def _needs_lock(server: Server, table: Table) -> bool:
    """Only MariaDB says where in the binlog a transaction's snapshot stands."""
    return not (server.is_mariadb and table.has_snapshots)


def array_of(column: Defined, values: Sequence[bytes | None]) -> pa.Array:
    if family := FAMILIES.get(column.kind):
        # An address has several spellings, and the binlog has none.
        packed = (value and socket.inet_pton(family, value.decode()) for value in values)
        return pa.array([each and socket.inet_ntop(family, each) for each in packed], pa.string())
    array = pa.array(values, pa.binary())
    return array if column.sql_type in ("BLOB", "TEXT") else array.view(pa.string())


def _lock(server: Server, name: Name) -> None:
    """New writers wait behind the request, so it soon gives up."""
    server.query(f"SET lock_wait_timeout = {_LOCK_WAIT_SECONDS}")
    try:
        server.query(f"LOCK TABLES {name.sql} READ")
    except pymysql.Error as error:
        if code_of(error) == ER.LOCK_WAIT_TIMEOUT:
            raise Outage(f"A snapshot of {name.table} is waiting for a transaction on it to end.") from None
        raise (
            lacking("LOCK TABLES", f"{quoted(name.database)}.*") if code_of(error) in DENIED else error
        ) from None
