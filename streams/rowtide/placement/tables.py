"""The stored tables that come with the first policy."""

from contextlib import suppress

from rowtide.access.recording import OwnTable
from rowtide.backend import Backend, Options
from rowtide.catalog.policies import QUERIES_KEPT
from rowtide.errors import NotFound
from rowtide.sql.dialect import parse_one
from rowtide_schemas.durations import format_duration

_KEPT = format_duration(QUERIES_KEPT)

QUERIES = OwnTable(
    "queries",
    """time TIMESTAMPTZ NOT NULL, account TEXT, database TEXT NOT NULL, query TEXT NOT NULL,
    tables TEXT[] NOT NULL, seconds DOUBLE NOT NULL, outcome TEXT NOT NULL, error TEXT,
    max_staleness DOUBLE NOT NULL, staleness DOUBLE NOT NULL, weight DOUBLE NOT NULL,
    copies TEXT[] NOT NULL, histories TEXT[] NOT NULL, viewable BOOLEAN NOT NULL,
    asked STRUCT(
        table_name TEXT, producer TEXT, copy TEXT, seconds DOUBLE, failed BOOLEAN, staleness DOUBLE,
        used TEXT[], pinned MAP(TEXT, TEXT[])
    )[] NOT NULL""",
    _KEPT,
)
COMPLIANCE = OwnTable(
    "compliance",
    """policy TEXT, goal TEXT, priority INTEGER, target DOUBLE, actual DOUBLE, unit TEXT, met BOOLEAN,
    queries BIGINT, checked_at TIMESTAMPTZ, PRIMARY KEY (policy, goal)""",
    _KEPT,
)
ADVICE = OwnTable(
    "advice",
    """policy TEXT, name TEXT, action TEXT, statement TEXT, reason TEXT, state TEXT, advised_at TIMESTAMPTZ,
    PRIMARY KEY (policy, name)""",
    _KEPT,
)
ALL = QUERIES, COMPLIANCE, ADVICE


async def forget(trusted: Backend, table: OwnTable, where: str, *values: object) -> None:
    """Delete rows, by a condition whose parameters are numbered."""
    bindings = {str(number): value for number, value in enumerate(values, 1)}
    with suppress(NotFound):
        await trusted.execute(parse_one(f"DELETE FROM {table.name} WHERE {where}"), bindings, Options())
