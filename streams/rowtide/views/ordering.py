"""Rows as bytes that compare as DuckDB compares the rows. They are stored, so this can never change.

No value's bytes begin with another's, and none begins with 0xFF. So keys can be joined, and a key followed
by 0xFF is the end of the range of all that start with it.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.state.sorting import order_of
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Numbers

if TYPE_CHECKING:
    # A plan's models are slow to import.
    from rowtide.views.plan import Order

_NULL_FIRST, _VALUE, _NULL_LAST = 1, 2, 3
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_WORTH_A_MATRIX = 2000

_scalar = lru_cache(maxsize=1024)(arrays.scalar)


def keys_of(rows: pa.RecordBatch, columns: Iterable["str | Order"], *, prefix: bytes = b"") -> pa.Array:
    orders = [
        (rows[each], False, False)
        if isinstance(each, str)
        else (rows[each.column], each.descending, each.nulls_first)
        for each in columns
    ]
    if all(is_whole(values.type) and not values.null_count for values, _, _ in orders):
        blocks = list[Numbers | bytes]([prefix])
        for values, descending, _ in orders:
            digits = _big_endian(values)
            blocks += [bytes([0xFF - _VALUE]), ~digits] if descending else [bytes([_VALUE]), digits]
        return from_matrix(len(rows), blocks)
    parts = [encode(values, descending=down, nulls_first=first) for values, down, first in orders]
    return joined(*filter(None, [prefix]), *parts)


def joined(*parts: pa.Array | bytes) -> pa.Array:
    if len(parts) == 1:
        return parts[0]
    columns = [part for part in parts if not isinstance(part, bytes)]
    if (count := len(columns[0])) >= _WORTH_A_MATRIX and all(map(_is_even, columns)):
        return from_matrix(
            count, [p if isinstance(p, bytes) else arrays.spans(p)[1].reshape(count, -1) for p in parts]
        )
    return pc.binary_join_element_wise(*(_scalar(p) if isinstance(p, bytes) else p for p in (*parts, b"")))


def _is_even(values: pa.Array) -> bool:
    """Whether they are all of one length."""
    lengths = np.diff(arrays.spans(values)[0])
    return not values.null_count and bool(lengths.min() == lengths.max())


def after(prefixes: pa.Array) -> pa.Array:
    return joined(prefixes, b"\xff")


def encode(values: pa.Array, *, descending: bool = False, nulls_first: bool = False) -> pa.Array:
    encoded = _ascending(values)
    if values.null_count:
        null = _NULL_FIRST if nulls_first != descending else _NULL_LAST
        encoded = pc.if_else(values.is_null(), arrays.scalar(bytes([null])), encoded)
    if not descending:
        return encoded
    offsets, data = arrays.spans(encoded)
    return arrays.from_spans(np.diff(offsets), ~data, pa.binary())


def decoded_time(key: bytes) -> int:
    """Of a key that starts with a timestamp, or any BIGINT, in ascending order. NULL is after every time."""
    return int.from_bytes(key[1:9]) - 2**63 if key[0] == _VALUE else 2**63


def _ascending(values: pa.Array) -> pa.Array:
    kind, marker = values.type, bytes([_VALUE])
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        content = values.view(pa.binary())
        if not arrays.spans(content)[1].all():
            content = pc.replace_substring(content, b"\0", b"\0\1")
        return joined(marker, content, b"\0\0")
    if pa.types.is_struct(kind):
        return joined(marker, *map(encode, values.flatten()))
    if pa.types.is_nested(kind):
        counts, items = arrays.items(values)
        return joined(marker, concatenated(counts, encode(items)), b"\0")
    return from_matrix(len(values), [marker, _big_endian(values)])


def _big_endian(values: pa.Array) -> Numbers:
    kind, count = values.type, len(values)
    if pa.types.is_null(kind):
        return np.zeros((count, 0), np.uint8)
    if pa.types.is_boolean(kind):
        return arrays.flags(values).view(np.uint8).reshape(count, 1)
    digits = slots(values)
    if pa.types.is_floating(kind):
        # Adding zero makes one of the two zeros, and every NaN is the same and greater than any number.
        numbers = arrays.numbers(values).astype(np.float64) + 0.0
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
        digits = np.where(bits < 0, bits ^ (2**63 - 1), bits).view(np.uint8).reshape(count, 8)
    elif pa.types.is_interval(kind):
        parts = digits.reshape(-1).view(_INTERVAL)
        days = parts["months"].astype(np.int64) * 30 + parts["days"]
        digits = (days * 86_400_000_000 + parts["nanoseconds"] // 1000).view(np.uint8).reshape(count, 8)
    width = digits.shape[1]
    digits = digits.view(f"u{width}").byteswap().view(np.uint8) if width <= 8 else digits[:, ::-1].copy()
    if not pa.types.is_unsigned_integer(kind):
        digits[:, 0] ^= 0x80
    return digits


def is_whole(kind: pa.DataType) -> bool:
    """Whether its values are held as signed integers, in their order."""
    return bool(
        pa.types.is_signed_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
    )


def ordinals(values: pa.Array, *, descending: bool = False) -> Integers:
    """Numbers that compare as the values do. No value is NULL."""
    if is_whole(values.type):
        numbers = arrays.numbers(values).astype(np.int64, copy=False)
    else:
        encoded = encode(values).dictionary_encode()
        ranks = np.empty(len(encoded.dictionary), np.int64)
        ranks[order_of(encoded.dictionary)] = np.arange(len(ranks))
        numbers = ranks[arrays.numbers(encoded.indices)]
    return ~numbers if descending else numbers


def slots(values: pa.Array) -> Numbers:
    """The bytes of a fixed-width array, a row for each value."""
    width = values.type.byte_width
    data = np.frombuffer(values.buffers()[1] or b"", np.uint8, len(values) * width, values.offset * width)
    return data.reshape(len(values), width)


def from_matrix(count: int, blocks: Sequence[Numbers | bytes]) -> pa.Array:
    """A binary value for each row of these blocks of bytes, side by side. Plain bytes go in every row."""
    every = [np.frombuffer(b, np.uint8).reshape(1, len(b)) if isinstance(b, bytes) else b for b in blocks]
    width = sum(block.shape[1] for block in every)
    matrix, start = np.empty((count, width), np.uint8), 0
    for block in every:
        if block.size:
            stop = start + block.shape[1]
            as_items(matrix[:, start:stop])[:], start = as_items(block), stop
    fixed = pa.Array.from_buffers(pa.binary(width), count, [None, pa.py_buffer(matrix.reshape(-1))])
    return fixed.cast(pa.binary())


def as_items(block: Numbers) -> Numbers:
    """Each row of bytes as one item, which numpy copies several times faster."""
    return block.view(f"V{block.shape[1]}") if block.shape[1] > 1 else block


def concatenated(counts: Numbers, items: pa.Array) -> pa.Array:
    """Each run of so many binary items as one value."""
    offsets, data = arrays.spans(items)
    return arrays.from_spans(np.diff(offsets[np.append(0, np.cumsum(counts))]), data, pa.binary())
