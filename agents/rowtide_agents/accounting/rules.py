"""A centre's own checks on jobs. One that cannot be worked out fails the job, which then only waits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol
from zlib import crc32

import numpy as np
import pyarrow as pa

from rowtide.errors import InputError, LimitExceeded, NotFound, QueryError
from rowtide.output.forms import to_dicts
from rowtide.sql.duck import Aborted, Refused
from rowtide_agents.accounting import plugins

JUDGED = "_judged"
"""The jobs of one step. A rule cannot query them as `jobs`, or its verdict would depend on their company."""
_ROW = "_row"
_LONGEST_REASON = 1000
"""Each job that waits has a copy."""
_MOST_PROBES = 200
"""Of one rule in one step, to find the jobs on which it raises an error."""


class Rule(NamedTuple):
    name: str
    condition: str | None
    plugin: str | None
    message: str | None


class Query(Protocol):
    def __call__(self, sql: str, **tables: pa.RecordBatch) -> pa.RecordBatch: ...


def breaches(rules: Sequence[Rule], rows: pa.RecordBatch, query: Query) -> dict[int, str]:
    """By row, the first rule that it breaks."""
    found: dict[int, str] = {}
    for rule in rules if len(rows) else ():
        broken = _by_plugin(rule, rows) if rule.condition is None else _by_condition(rule, rows, query)
        found = {row: f"rule {rule.name}: {reason}"[:_LONGEST_REASON] for row, reason in broken} | found
    return found


def plugin_digests(rules: Sequence[Rule]) -> list[tuple[int, bool] | None]:
    """They change when a plug-in's file does, and when it may be asked again."""

    def digest(name: str) -> tuple[int, bool] | None:
        with suppress(InputError):
            plugin = plugins.load(name)
            return crc32(plugin.file[1]), plugin.is_resting
        return None

    return [digest(rule.plugin) for rule in rules if rule.plugin]


def breakers_sql(condition: str) -> str:
    """Like a CHECK, it lets NULL pass. The line breaks end any comment."""
    return f"SELECT {_ROW} FROM {JUDGED} AS jobs WHERE (\n{condition}\n) IS FALSE"


def _by_condition(rule: Rule, rows: pa.RecordBatch, query: Query) -> Iterator[tuple[int, str]]:
    sql, reason = breakers_sql(str(rule.condition)), rule.message or f"it breaks {rule.condition}"
    parts, probes = [rows.append_column(_ROW, pa.array(np.arange(len(rows))))], 0
    while parts:
        part, probes = parts.pop(), probes + 1
        try:
            yield from ((row, reason) for row in query(sql, **{JUDGED: part})[0].to_pylist())
        except (QueryError, NotFound, LimitExceeded) as error:
            is_the_rules = isinstance(error, Refused | NotFound | LimitExceeded)
            if isinstance(error, Aborted) and not is_the_rules:
                raise
            if not is_the_rules and (half := len(part) // 2) and probes < _MOST_PROBES:
                parts += [part[half:], part[:half]]
            else:
                yield from ((row, f"it cannot be worked out: {error}") for row in part[_ROW].to_pylist())


def _by_plugin(rule: Rule, rows: pa.RecordBatch) -> Iterator[tuple[int, str]]:
    try:
        objections = plugins.load(str(rule.plugin)).objections([*to_dicts(rows)])
    except InputError as error:
        objections = [str(error)] * len(rows)
    for row, objection in enumerate(objections):
        if objection is not None:
            reason = str(objection or rule.message or f"{rule.plugin} refuses it")
            yield row, reason.encode(errors="replace").decode()
