"""The tuples that a race reads. They are generated, so the checks can make them again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks import nexmark, workload
from rowtide_schemas.schema import Column, RecordSchema

PARTITIONS = 4
ACCOUNTS = 100_000
NEXMARK_PER_SECOND = 1000
"""Flink's clock counts milliseconds, and at this rate no two events share one."""

_START = 1_700_000_000_000_000
_SHUFFLED = 4096
"""Times are reversed within blocks of this many events, so an event can come four seconds late."""


@dataclass(frozen=True)
class Input:
    """One topic, and the table that it is to a system."""

    database: str
    name: str
    batches: Callable[[], Iterator[pa.RecordBatch]]
    key: str
    """The column whose text is the record's key."""
    time: str | None
    is_reference: bool = False
    """Whether it is only looked up, and so counts towards no rate."""

    @property
    def topic(self) -> str:
        return f"{self.database}.{self.name}"

    @cached_property
    def schema(self) -> RecordSchema:
        rows = duckdb.from_arrow(next(self.batches()))
        columns = [
            Column.from_sql(name, str(sql_type), nullable=name != self.key)
            for name, sql_type in zip(rows.columns, rows.types, strict=True)
        ]
        return RecordSchema.build(self.name, self.database, columns)

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(next(self.batches()).schema, self.batches())


@dataclass(frozen=True)
class Dataset:
    """Inputs in the order in which they are loaded."""

    database: str
    inputs: Mapping[str, Input]

    def schema_id(self, name: str) -> int:
        return 1 + list(self.inputs).index(name)


def events(count: int, database: str | None = None) -> Dataset:
    database = database or f"events_{count}"
    return _dataset(
        Input(database, "accounts", _accounts, "account", "changed_at", is_reference=True),
        Input(database, "events", partial(_events, count), "account", "happened_at"),
    )


def auctions(count: int) -> Dataset:
    database = f"auctions_{count}"
    return _dataset(
        Input(database, "side_input", _side_input, "key", None, is_reference=True),
        *(
            Input(database, name, partial(_nexmark, name, count), key, "dateTime")
            for name, key in (("person", "id"), ("auction", "id"), ("bid", "auction"))
        ),
    )


def _dataset(*inputs: Input) -> Dataset:
    return Dataset(inputs[0].database, {each.name: each for each in inputs})


def _events(count: int) -> Iterator[pa.RecordBatch]:
    for batch in workload.batches(count, accounts=ACCOUNTS):
        milliseconds = batch["event_id"].to_numpy() ^ (_SHUFFLED - 1)
        place = batch.schema.get_field_index("happened_at")
        yield batch.set_column(place, "happened_at", _times(_START + milliseconds * 1000))


def _accounts() -> Iterator[pa.RecordBatch]:
    accounts = np.arange(ACCOUNTS)
    columns = {
        "account": accounts,
        "owner": [f"owner-{account}" for account in accounts],
        "tier": (accounts % 5).astype(np.int32),
        "changed_at": _times(np.full(ACCOUNTS, _START - 1_000_000)),
    }
    yield pa.record_batch(columns)


def _times(microseconds: np.ndarray) -> pa.Array:
    return pa.array(microseconds, pa.timestamp("us", "UTC"))


def _side_input() -> Iterator[pa.RecordBatch]:
    return iter(nexmark.SIDE_INPUT.to_batches())


def _nexmark(table: str, count: int) -> Iterator[pa.RecordBatch]:
    for first in range(0, count, workload.BATCH_ROWS):
        yield nexmark.events_of(table, first, min(workload.BATCH_ROWS, count - first), NEXMARK_PER_SECOND)
