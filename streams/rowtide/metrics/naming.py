"""Decides a metric's labels and the names of its series, by Prometheus's rules."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa

from rowtide.catalog.metrics import Metric
from rowtide.errors import QueryError
from rowtide.metrics.series import is_number, is_text
from rowtide_schemas.table import check_name

_WORD = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]{0,99}")
_RESERVED = re.compile(r"(rowtide|process|python|scrape)_.*|up|alerts(_for_state)?", re.IGNORECASE)
_OF_OTHER_TYPES = ("_total", "_count", "_sum", "_bucket")
_MOST_LABELS = 30


class Shape(NamedTuple):
    labels: tuple[str, ...]
    values: dict[str, str]
    """By column, the name of its series."""


def shape_of(name: str, is_counter: bool, schema: pa.Schema, keys: Collection[str]) -> Shape:
    for field in schema:
        if not (is_text(field.type) or is_number(field.type)):
            raise QueryError(
                f"The column {field.name} can be neither a label nor a value. "
                "Cast it to TEXT or to a number, or leave it out."
            )
    labels = tuple(field.name for field in schema if field.name in keys or is_text(field.type))
    columns = [column for column in schema.names if column not in labels]
    if not columns:
        raise QueryError(
            "Every column of the query is a label, being a key or text. Add a number, such as 1 AS present."
        )
    if len(labels) > _MOST_LABELS:
        raise QueryError(f"A metric has at most {_MOST_LABELS} labels, and this has {len(labels)}.")
    for column in [*labels, *(columns if len(columns) > 1 else ())]:
        if not _WORD.fullmatch(column):
            raise QueryError(
                f"Prometheus cannot take the name {column[:120]!r}. Name that column with AS, in up to 100 "
                "ASCII letters, digits and underscores, with no digit or __ at the start."
            )
    stem = name.removesuffix("_total") if is_counter else name
    values = {column: f"{stem}_{column}" if len(columns) > 1 else stem for column in columns}
    if is_counter:
        values = {column: f"{series.removesuffix('_total')}_total" for column, series in values.items()}
    for series in values.values():
        _refuse_reserved(series)
    if len({series.lower() for series in values.values()}) < len(values):
        raise QueryError("Two columns would give series of the same name. Rename one with AS.")
    return Shape(labels, values)


def check_metric_name(name: str) -> None:
    check_name("metric", name)
    _refuse_reserved(name)


def _refuse_reserved(name: str) -> None:
    if _RESERVED.fullmatch(name):
        raise QueryError(
            f"The name {name} is reserved, as are up, ALERTS, and all that start with rowtide_, process_, "
            "python_ or scrape_. Choose another."
        )


def surprises(metric: Metric) -> Iterator[str]:
    """What Prometheus allows, but will not treat as its creator may expect."""
    for label in metric.labels:
        if label in ("job", "instance"):
            yield f"Prometheus sets the label {label} itself, and will call this one exported_{label}."
    for series in metric.values.values() if metric.options.type == "gauge" else ():
        if series.endswith(_OF_OTHER_TYPES):
            yield (
                f"Prometheus keeps _{series.rpartition('_')[2]} for counters and histograms, "
                f"and {series} is a gauge. Rename the metric or its column, or set type = 'counter'."
            )
