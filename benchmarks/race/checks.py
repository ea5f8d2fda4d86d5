"""Holds a system's output to what DuckDB makes of the same input."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks import nexmark
from benchmarks.race.inputs import auctions
from benchmarks.race.jobs import Job
from rowtide.log import Log, Topic, read_span
from rowtide_schemas import codec
from rowtide_schemas.schema import Column, RecordSchema

_DECODED_AT_ONCE = 200_000


class WrongOutput(Exception):
    pass


class Output(NamedTuple):
    topic: Topic
    schema: RecordSchema
    """Its first columns are the answer's."""
    is_updating: bool
    """Whether only the last record of each key counts."""


class Fingerprint(NamedTuple):
    """Of rows in any order."""

    rows: int
    hashes: int


class Answer(NamedTuple):
    schema: RecordSchema
    fingerprint: Fingerprint


@cache
def answer_to(job: Job, count: int) -> Answer:
    inputs = job.dataset(count).inputs
    with _duckdb() as duck:
        duck.execute(nexmark.WINDOW_MACROS)
        for name in job.tables:
            # A reader gives its rows once, and some of Nexmark's queries scan a table twice.
            duck.register(name, _nexmark_table(name, count) if job.is_nexmark else inputs[name].reader())
        rows = duck.sql(nexmark.with_macros(job.sql))
        columns = [
            Column.from_sql(name, str(sql_type).replace("HUGEINT", "BIGINT"))
            for name, sql_type in zip(rows.columns, rows.types, strict=True)
        ]
        return Answer(RecordSchema.build("answer", None, columns), _fingerprint(rows, columns))


@cache
def _nexmark_table(name: str, count: int) -> pa.Table:
    return auctions(count).inputs[name].reader().read_all()


async def check(log: Log, output: Output, answer: Answer, *, may_repeat: bool = False) -> int:
    """Raises WrongOutput, or returns how many rows were repeated."""
    values = await _standing_values(log, output)
    parts = [values.slice(at, _DECODED_AT_ONCE) for at in range(0, len(values), _DECODED_AT_ONCE)]
    table = pa.Table.from_batches([_decoded(part, output.schema) for part in parts], output.schema.arrow)
    with _duckdb() as duck:
        rows = duck.from_arrow(table)
        found = _fingerprint(rows.distinct() if may_repeat else rows, answer.schema.columns)
    if found.rows != answer.fingerprint.rows:
        raise WrongOutput(f"{found.rows:,} rows, not {answer.fingerprint.rows:,}")
    if found != answer.fingerprint:
        raise WrongOutput("the right number of rows, with wrong values")
    return len(table) - found.rows


async def _standing_values(log: Log, output: Output) -> pa.ChunkedArray:
    keys, values = [], []
    async with read_span(log, {}, await log.ends(output.topic.partitions)) as batches:
        async for batch in batches:
            values.append(batch.values.cast(pa.large_binary()))
            if output.is_updating:
                keys.append(batch.keys())
    every = pa.chunked_array(values, pa.large_binary())
    if not output.is_updating:
        return every
    places = pa.table({"key": pa.chunked_array(keys, pa.binary()), "place": np.arange(len(every))})
    return every.take(places.group_by("key").aggregate([("place", "max")])["place_max"]).drop_null()


def _decoded(values: pa.ChunkedArray, schema: RecordSchema) -> pa.RecordBatch:
    rows, faults = codec.decode(values.combine_chunks().cast(pa.binary()), schema)
    if faults:
        raise WrongOutput(f"a record is not of the output's schema: {faults[0]}")
    return rows


def _fingerprint(rows: duckdb.DuckDBPyRelation, columns: Sequence[Column]) -> Fingerprint:
    cells = [_comparable(f'"{name}"', column) for name, column in zip(rows.columns, columns, strict=False)]
    [(count, hashes)] = rows.aggregate(f"count(*), coalesce(sum(hash({', '.join(cells)})), 0)").fetchall()
    return Fingerprint(count, hashes)


def _comparable(cell: str, column: Column) -> str:
    if pa.types.is_timestamp(column.arrow_type):
        return f"epoch_us({cell})"
    # An average's last digits depend on the order of its terms.
    return f"{cell}::{'FLOAT' if pa.types.is_floating(column.arrow_type) else column.sql_type}"


def _duckdb() -> duckdb.DuckDBPyConnection:
    duck = duckdb.connect()
    duck.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    # DuckDB takes a stream of unknown length for a short one, and would join it by a nested loop.
    duck.execute("SET asof_loop_join_threshold = 0")
    return duck
