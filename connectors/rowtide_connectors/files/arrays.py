"""Small operations on Arrow arrays of text, and on batches of either shape."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def matching(texts: pa.Array, pattern: str) -> pa.Array:
    """Whether each text matches the whole pattern."""
    return pc.match_substring_regex(texts, rf"\A(?:{pattern})\z")


def partition(texts: pa.Array, pattern: str) -> tuple[pa.Array, pa.Array]:
    """The texts that match and those that do not, without nulls."""
    if not len(texts):
        return texts, texts
    matches = matching(texts, pattern)
    return texts.filter(matches), texts.filter(pc.invert(matches))


def is_text(array: pa.Array) -> bool:
    return bool(array.type in (pa.string(), pa.large_string()))


def holds_only_text(type_: pa.DataType) -> bool:
    """At any depth, as the lists of an XML file do."""
    inner = [type_.field(position).type for position in range(type_.num_fields)]
    return all(map(holds_only_text, inner)) if inner else bool(type_ == pa.string())


def values_by_key(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The values of each key, in the order in which the keys first appear."""
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for key, value in row.items():
            if key in columns:
                columns[key].append(value)
            else:
                columns[key] = [value]
    return columns
