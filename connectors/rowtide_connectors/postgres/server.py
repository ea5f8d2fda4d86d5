"""The server's settings, and the slot by which it keeps changes for a source."""

import time
from collections.abc import Collection, Iterator
from typing import Any

from psycopg import errors

from rowtide.connectors import ConnectorError, Outage
from rowtide_connectors.postgres.connections import Connection, first

_OLDEST_VERSION = 14
_SERVER = """
SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS is_standby,
    current_setting('synchronous_standby_names') AS standbys, quote_ident(current_user) AS role,
    rolsuper OR rolreplication OR EXISTS (
        SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')
    ) AS may_replicate,
    current_setting('max_wal_senders')::int AS senders,
    current_setting('max_replication_slots')::int AS slots,
    (SELECT count(*) FROM pg_replication_slots WHERE NOT starts_with(slot_name, %s)) AS taken,
    EXISTS (SELECT FROM pg_publication WHERE pubname = %s) AS is_published,
    has_database_privilege(current_database(), 'CREATE') AS may_create,
    quote_ident(current_database()) AS database
FROM pg_roles WHERE rolname = current_user
"""
_NOT_OWNED = """
SELECT oid::regclass::text, relowner::regrole::text FROM pg_class
WHERE oid = ANY (%s::oid[]) AND NOT pg_has_role(relowner, 'USAGE')
ORDER BY 1
"""
_SLOT = """
SELECT (confirmed_flush_lsn - '0/0')::bigint AS confirmed, (restart_lsn - '0/0')::bigint AS restart
FROM pg_replication_slots
WHERE slot_name = %s AND database = current_database() AND wal_status <> 'lost'
    AND confirmed_flush_lsn > '0/0'
"""
_RELEASE = """
SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE active AND starts_with(slot_name, %s)
"""


def check(connection: Connection, slot: str, tables: Collection[int]) -> None:
    """Says at once all that must be changed. `tables` are the oids of those that are chosen."""
    if connection.info.server_version < _OLDEST_VERSION * 10_000:
        raise ConnectorError(f"A source needs PostgreSQL {_OLDEST_VERSION} or later.")
    server = first(connection, _SERVER, slot, slot)
    if server.is_standby:
        raise ConnectorError("This PostgreSQL is a standby. Give the URL of its primary.")
    if faults := [*_wrong_settings(server), *_lacking_privileges(connection, server, tables)]:
        raise ConnectorError(" ".join(faults))


def _wrong_settings(server: Any) -> Iterator[str]:
    restart = "and restart PostgreSQL."
    if server.wal_level != "logical":
        yield f"wal_level is {server.wal_level}. Run ALTER SYSTEM SET wal_level = logical, {restart}"
    if not server.senders:
        yield f"max_wal_senders is 0. Run ALTER SYSTEM SET max_wal_senders = 10, {restart}"
    if server.slots < server.taken + 2:
        yield (
            "A source needs one replication slot, and another to start a snapshot. "
            f"Run ALTER SYSTEM SET max_replication_slots = {server.taken + 10}, {restart}"
        )
    if "*" in server.standbys:
        yield "synchronous_standby_names has *, so commits would wait for Rowtide. Name the standbys in it."


def _lacking_privileges(connection: Connection, server: Any, tables: Collection[int]) -> Iterator[str]:
    role = server.role
    if not server.may_replicate:
        yield f"The user may not replicate. Run ALTER ROLE {role} REPLICATION."
    if server.is_published:
        return
    if not server.may_create:
        yield f"The user may not publish. Run GRANT CREATE ON DATABASE {server.database} TO {role}."
    if others := connection.execute(_NOT_OWNED, [list(tables)]).fetchall():
        table, owner = others[0]
        more = f" and {len(others) - 1:,} more" if others[1:] else ""
        yield (
            f"The user must own {table}{more}. Run GRANT {owner} TO {role}, "
            f"or ALTER TABLE {table} OWNER TO {role}, or list it in exclude_tables."
        )


def keeps_wal_for_ever(connection: Connection) -> bool:
    return bool(first(connection, "SELECT current_setting('max_slot_wal_keep_size') = '-1'")[0])


def system(connection: Connection) -> str:
    return str(first(connection, "SELECT system_identifier FROM pg_control_system()")[0])


def wal_end(connection: Connection) -> int:
    return int(first(connection, "SELECT pg_current_wal_flush_lsn() - '0/0'")[0])


def usable_slot(connection: Connection, name: str) -> Any:
    """Its `confirmed` and `restart` LSNs, or None."""
    return first(connection, _SLOT, name)


def create_slot(connection: Connection, name: str) -> None:
    if usable_slot(connection, name):
        return
    drop_slots(connection, name)
    try:
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '30s'")
            connection.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    except errors.LockNotAvailable:
        raise Outage(
            "PostgreSQL makes a slot once its open transactions have ended, and one has not in 30 seconds. "
            "Find it in pg_stat_activity or pg_prepared_xacts, and try again."
        ) from None


def release_slots(connection: Connection, name: str) -> None:
    """End the server's side of this source's earlier connections, which may not know that they are over."""
    deadline = time.monotonic() + 10
    while first(connection, _RELEASE, name):
        if time.monotonic() > deadline:
            raise Outage(f"The slot {name} is still in use.")
        time.sleep(0.02)


def drop_slots(connection: Connection, name: str) -> None:
    release_slots(connection, name)
    connection.execute(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s", [name]
    )
