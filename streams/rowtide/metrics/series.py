"""Turns a query's rows into series."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.catalog.metrics import Metric
from rowtide.errors import QueryError
from rowtide.output.forms import to_python

_LONGEST_LABEL = 1024
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_A_DAY = 86_400


class BadRows(QueryError):
    """A query's rows cannot be series."""


class TooManySeries(BadRows):
    def __init__(self, metric: Metric, count: int) -> None:
        super().__init__(
            f"The metric {metric.name} has more series than its max_series of {metric.options.max_series:,}. "
            "Group or filter its rows, or raise that option."
        )
        self.count = count


class Family(NamedTuple):
    name: str
    column: str
    series: Sequence[tuple[tuple[str, ...], float]]
    """The labels' values, and the value."""


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


def is_number(type: pa.DataType) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(type) for is_kind in (*kinds, pa.types.is_temporal))


def families_of(metric: Metric, rows: pa.Table) -> list[Family]:
    """All of them, or else `BadRows`. A NULL value has no series, and a NULL label is an empty one."""
    for name in (*metric.labels, *metric.values):
        type = rows[name].type if name in rows.column_names else pa.null()
        if not (is_number(type) or (name in metric.labels and is_text(type))):
            raise BadRows(f"The query no longer gives the column {name} as it did. Replace the metric.")
    count = max(len(rows), sum(len(rows) - rows[name].null_count for name in metric.values))
    if count > metric.options.max_series:
        raise TooManySeries(metric, count)
    columns = [_texts(rows.field(name), rows[name]) for name in metric.labels]
    labels = list(zip(*columns, strict=True)) if columns else [()] * len(rows)
    families = []
    for column, name in metric.values.items():
        series = [(at, n) for at, n in zip(labels, _numbers(rows[column]), strict=True) if n is not None]
        _require_distinct(metric, [at for at, _ in series])
        if metric.options.type == "counter" and any(n < 0 or math.isnan(n) for _, n in series):
            raise BadRows(f"The column {column} is negative or NaN, which a counter never is. Use a gauge.")
        families.append(Family(name, column, series))
    return families


def _require_distinct(metric: Metric, labels: Sequence[tuple[str, ...]]) -> None:
    for values, count in Counter(labels).most_common(1):
        if count > 1:
            shown = ", ".join(f"{n}={v[:40]!r}" for n, v in zip(metric.labels, values, strict=True))
            raise BadRows(
                f"{count:,} rows have the same labels ({shown or 'none'}). "
                "Select the whole key, or aggregate them with GROUP BY."
            )


def _texts(field: pa.Field, column: pa.ChunkedArray) -> list[str]:
    if is_text(field.type) and (pc.max(pc.utf8_length(column)).as_py() or 0) > _LONGEST_LABEL:
        raise BadRows(
            f"The label {field.name} has a value of over {_LONGEST_LABEL:,} characters. "
            "Shorten it with left(), or leave it out."
        )
    if pa.types.is_duration(field.type):
        column = pa.array(_numbers(column), pa.float64())
    if pa.types.is_timestamp(field.type):
        return [value.isoformat() if value else "" for value in to_python(field, column)]
    return list(column.cast(pa.string()).fill_null("").to_pylist())


def _numbers(column: pa.ChunkedArray) -> list[float | None]:
    """Times are seconds since 1970, and lengths of time are seconds."""
    if not pa.types.is_temporal(column.type):
        # Arrow's own cast of a decimal can miss the nearest float.
        return [None if value is None else float(value) for value in column.to_pylist()]
    is_date = pa.types.is_date32(column.type)
    # DuckDB spells infinity as the greatest number of ticks.
    infinity = 2 ** (column.type.bit_width - 1) - 1

    def seconds(ticks: int) -> float:
        if abs(ticks) == infinity:
            return math.copysign(math.inf, ticks)
        return float(ticks * _SECONDS_A_DAY) if is_date else ticks / _PER_SECOND[column.type.unit]

    counts = column.cast(pa.int32() if is_date else pa.int64()).to_pylist()
    return [None if ticks is None else seconds(ticks) for ticks in counts]
