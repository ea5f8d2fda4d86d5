"""Flags a node whose jobs keep failing.

rowtide worker --faust rowtide_agents.faust.quarantine:app

A node's state is its last few finished jobs, each once, by the time that it ended. That set is the same
in whatever order the jobs come and however often, so redelivery changes no verdict.
"""

from collections.abc import AsyncIterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from rowtide.errors import SettingsError
from rowtide.output.forms import Row
from rowtide.settings import FromEnvironment
from rowtide.sql.dialect import quote
from rowtide_agents.faust import App
from rowtide_schemas import builtin


class QuarantineSettings(FromEnvironment):
    model_config = SettingsConfigDict(env_prefix="ROWTIDE_QUARANTINE_")

    failures: int = Field(4, ge=1, description="How many of its last jobs must fail to quarantine a node.")
    out_of: int = Field(
        5, ge=1, le=1000, description="How many finished jobs count. A change applies from each node's next."
    )
    source: str = Field(builtin.JOBS, description="The table of jobs.")
    table: str = Field("quarantine", description="The table of verdicts, and the app's id.")
    node_column: str = Field("host", description="The source's column that names the node.")
    state_column: str = Field("state", description="The source's column that has the job's state.")
    time_column: str = Field(
        "ended_at", description="When the job ended. NULL, or a future time, counts as the tuple's arrival."
    )
    failed_states: str = Field("failed,lost", description="The states of a failed job, with commas.")
    good_states: str = Field(
        "succeeded", description="The states of a good job, with commas. Jobs in any other state are ignored."
    )


class Run(NamedTuple):
    ended: float
    job: str
    failed: bool


settings = QuarantineSettings.load()
if settings.failures > settings.out_of:
    raise SettingsError(
        f"ROWTIDE_QUARANTINE_FAILURES cannot be more than _OUT_OF, which is {settings.out_of}."
    )
_FAILED, _GOOD = (
    {state.strip() for state in each.split(",")} for each in (settings.failed_states, settings.good_states)
)

app = App(settings.table)
jobs = app.table_topic(
    settings.source, create=";".join(builtin.STATEMENTS) if settings.source == builtin.JOBS else None
)
verdicts = app.table_topic(
    settings.table,
    # With an event time, a repeated or overtaken verdict cannot replace a later one.
    create=f"""CREATE TABLE {".".join(map(quote, settings.table.split(".")))} (
        node TEXT PRIMARY KEY, quarantined BOOLEAN NOT NULL, failed_jobs TEXT[], as_of TIMESTAMPTZ NOT NULL
    ) WITH (event_time = 'as_of')""",
)
recent = app.Table("recent", default=list)


@app.agent(jobs, name="quarantine")
async def judge_nodes(stream: Any) -> None:
    _require_columns()
    finished: AsyncIterable[Any] = stream.filter(_has_finished).group_by(_node, name="node").events()
    async for event in finished:
        node, run = _node(event.value), _run(event)
        before = [Run(*each) for each in recent[node]]
        after = sorted([run, *(each for each in before if each.job != run.job)])[-settings.out_of :]
        if after == before:
            continue
        # The verdict goes first. If only it is kept, the event comes again and repeats it.
        if _keeps_failing(before) or _keeps_failing(after):
            await verdicts.send(value=_verdict(node, after))
        recent[node] = [list(each) for each in after]


def _require_columns() -> None:
    for setting in ("node_column", "state_column", "time_column"):
        if (column := getattr(settings, setting)) not in jobs.table.definition.schema.arrow.names:
            raise SettingsError(
                f"{jobs.table.name} has no column {column}. Set ROWTIDE_QUARANTINE_{setting.upper()}."
            )
    if not pa.types.is_timestamp(jobs.table.definition.schema.arrow.field(settings.time_column).type):
        raise SettingsError(f"The column {settings.time_column} of {jobs.table.name} is not a timestamp.")


def _has_finished(job: Row) -> bool:
    return job[settings.node_column] is not None and str(job[settings.state_column]) in _FAILED | _GOOD


def _node(job: Row) -> str:
    return str(job[settings.node_column])


def _run(event: Any) -> Run:
    job, source = event.value, event.message.source
    name = "/".join(str(job[column]) for column in jobs.table.definition.key)
    # A sick node's clock may be far ahead, and no job ends after it is reported.
    ended = source.arrived_at / 1000
    if (time := job[settings.time_column]) is not None:
        ended = min(ended, time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    return Run(
        ended, name or f"{source.partition}-{source.position}", str(job[settings.state_column]) in _FAILED
    )


def _keeps_failing(runs: list[Run]) -> bool:
    return sum(run.failed for run in runs) >= settings.failures


def _verdict(node: str, runs: list[Run]) -> Row:
    return {
        "node": node,
        "quarantined": _keeps_failing(runs),
        "failed_jobs": [run.job for run in runs if run.failed],
        "as_of": datetime.fromtimestamp(runs[-1].ended, UTC),
    }
