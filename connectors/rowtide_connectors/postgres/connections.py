"""Connections that depend on none of the server's defaults, and end when either side falls silent."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row

from rowtide.connectors import ConnectorError

Connection: TypeAlias = psycopg.Connection[Any]

_DEFAULTS = {
    "application_name": "rowtide",
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 60_000,
}
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
    "jit": "off",
    # A policy then raises an error, where it would have hidden rows.
    "row_security": "off",
    "default_transaction_isolation": "read committed",
    **{f"{each}_timeout": "0" for each in ("statement", "transaction", "lock")},
    **{f"{each}_timeout": "0" for each in ("idle_session", "idle_in_transaction_session")},
    # Or else a worker that has vanished would keep its locks for two hours.
    **{f"tcp_{name}": str(value) for name, value in _DEFAULTS.items() if name.startswith("keepalives")},
}
_FOR_A_SOURCE = {"search_path": "pg_catalog", "default_transaction_read_only": "off"}
_SET = """
SELECT pg_catalog.set_config(name, value, false)
FROM pg_catalog.pg_settings JOIN (VALUES {}) AS wanted (name, value) USING (name)
WHERE name <> 'lc_monetary' OR pg_catalog.scale(1::pg_catalog.money::numeric) = 2
"""
"""It passes over those that this version lacks. Money in cents would be a hundredth of so many yen."""


def connect(
    url: str, settings: Mapping[str, str] = _FOR_A_SOURCE, *, replication: bool = False
) -> Connection:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        # The driver's own message would quote it.
        raise ConnectorError(
            "Option url: write it like postgresql://user:password@host:5432/database, "
            "and %-escape any signs in the password, such as % itself as %25."
        ) from None
    fixed = {"client_encoding": "UTF8", "replication": "database" if replication else "false"}
    parameters: dict[str, Any] = _DEFAULTS | given | fixed
    connection = psycopg.connect(autocommit=True, row_factory=namedtuple_row, **parameters)
    pairs = (sql.SQL("({}, {})").format(*each) for each in {**_SETTINGS, **settings}.items())
    connection.execute(sql.SQL(_SET).format(sql.SQL(", ").join(pairs)))
    return connection


def first(connection: Connection, query: str, *parameters: Any) -> Any:
    """The first row, or None."""
    return connection.execute(query.encode(), parameters).fetchone()


def locate(connection: Connection, table: str) -> str:
    """A server that was restored from another's files has its identifier, and was started at another time."""
    server = "system_identifier, pg_postmaster_start_time()::text, current_database()"
    return repr((*first(connection, f"SELECT {server} FROM pg_control_system()"), table))
