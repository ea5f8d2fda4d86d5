"""Tries an SQL rule before it is kept, since one that cannot be worked out makes every job wait."""

import asyncio

import pyarrow as pa
from sqlglot import exp

from rowtide.errors import InputError, NotFound, QueryError
from rowtide.sql.dialect import parse_one
from rowtide.sql.functions import ROW_FUNCTIONS
from rowtide.sql.user_words import user_words
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.rules import JUDGED, breakers_sql
from rowtide_agents.accounting.tables import NAME, REFERENCES

_SECONDS = 20
_JOBS = f"{JUDGED} AS MATERIALIZED (SELECT *, 0 AS _row FROM history({NAME}.jobs) LIMIT 1000)"


async def try_condition(centre: Centre, condition: str) -> tuple[int, int]:
    """On the earliest jobs. Gives how many those are, and how many of them break it."""
    try:
        async with asyncio.timeout(_SECONDS):
            return await _tried(centre, condition)
    except TimeoutError:
        raise InputError(f"The rule is refused. It gave no verdict within {_SECONDS:g} s.") from None
    except (QueryError, NotFound) as error:
        raise InputError(f"The rule is refused. {error}") from None


async def _tried(centre: Centre, condition: str) -> tuple[int, int]:
    read = _references(breakers := breakers_sql(condition))
    given = f"WITH {', '.join([_JOBS, *(f'{name} AS (FROM {NAME}.{name})' for name in read)])}"
    verdicts = await centre.db.latest(f"{given} SELECT (\n{condition}\n) FROM {JUDGED} AS jobs")
    if not pa.types.is_boolean(verdicts.schema.types[0]):
        raise QueryError("It must be true or false of a job, as in: processors <= 512")
    return len(verdicts), len(await centre.db.latest(f"{given} FROM ({breakers})"))


def _makes_rows(source: exp.Expression) -> bool:
    return isinstance(source, exp.Anonymous) and source.name.lower() in ROW_FUNCTIONS


def _references(sql: str) -> list[str]:
    """A connection could read any table, and the agent has only these, by their bare names."""
    tree = parse_one(sql).tree
    if user_words(tree) or tree.find(exp.CurrentUser, exp.SessionUser):
        raise QueryError("A job's user is user_name. In SQL, user is whoever runs the query.")
    own = {JUDGED, *(each.alias.lower() for each in tree.find_all(exp.CTE))}
    tables = [each for each in tree.find_all(exp.Table) if not _makes_rows(each.this)]
    for table in tables:
        if table.db or table.name.lower() not in {*own, *REFERENCES}:
            names = ", ".join(REFERENCES)
            raise QueryError(f"It cannot read {table.sql('duckdb')}. It has these, by bare names: {names}.")
    return sorted({table.name.lower() for table in tables} & REFERENCES.keys())
