"""Rows of any Arrow types as bytes and back, with no Python work for each. They are stored.

Each column has a flag, which is 0 for NULL, and then its bytes or else the length of them. The bytes of
those with a length come last. Equal rows have equal bytes.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rowtide.views.ordering import as_items, concatenated, from_matrix, joined, slots
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask, Numbers

_LENGTH = np.dtype("<i4")


def pack(columns: Sequence[pa.Array], count: int) -> pa.Array:
    blocks, tails = list[Numbers | bytes](), []
    for column in columns:
        if pa.types.is_null(column.type):
            continue
        present = arrays.present(column).view(np.uint8).reshape(count, 1)
        if pa.types.is_boolean(column.type):
            block = arrays.flags(column).view(np.uint8).reshape(count, 1)
        elif _has_length(column.type):
            tails.append(tail := _tail(column))
            block = np.diff(arrays.spans(tail)[0]).astype(_LENGTH).view(np.uint8).reshape(count, 4)
        else:
            block = slots(column) * present if column.null_count else slots(column)
        blocks += [present, block]
    return joined(from_matrix(count, blocks), *tails)


def unpack(values: pa.Array, types: Sequence[pa.DataType]) -> list[pa.Array]:
    count, widths = len(values), list(map(_width, types))
    starts = np.cumsum([0, *widths])
    head_width = int(starts[-1])
    offsets, data = arrays.spans(values)
    varying = [number for number, kind in enumerate(types) if _has_length(kind)]
    heads = data
    if varying:
        [cut] = _pieces(data, [np.full(count, head_width), np.diff(offsets) - head_width], range(1))
        heads = arrays.spans(cut)[1]
    heads = heads.reshape(count, head_width)
    blocks = {
        number: as_items(heads[:, starts[number] + 1 : starts[number + 1]]).copy().view(np.uint8)
        for number, width in enumerate(widths)
        if width
    }
    lengths = [np.full(count, head_width), *(blocks[n].view(_LENGTH).reshape(count) for n in varying)]
    tails = dict(zip(varying, _pieces(data, lengths, range(1, len(lengths))), strict=True))
    columns = []
    for number, kind in enumerate(types):
        if pa.types.is_null(kind):
            columns.append(pa.nulls(count))
            continue
        flags = heads[:, starts[number]] != 0
        valid = None if flags.all() else flags
        if number in tails:
            columns.append(_from_tail(tails[number], kind, valid))
        elif pa.types.is_boolean(kind):
            columns.append(arrays.from_mask(blocks[number].reshape(count) != 0, valid))
        else:
            columns.append(arrays.from_slots(blocks[number], kind, valid))
    return columns


def bundle(counts: Numbers, packed: pa.Array) -> pa.Array:
    """Each run of so many packed rows as one value."""
    sizes = np.diff(arrays.spans(packed)[0]).astype(_LENGTH)
    directory = arrays.from_spans(counts * _LENGTH.itemsize, sizes.view(np.uint8), pa.binary())
    return pack([directory, concatenated(counts, packed)], len(counts))


def unbundle(bundles: pa.Array) -> tuple[Numbers, pa.Array]:
    directory, content = map(arrays.spans, unpack(bundles, [pa.binary()] * 2))
    packed = arrays.from_spans(directory[1].view(_LENGTH), content[1], pa.binary())
    return np.diff(directory[0]) // _LENGTH.itemsize, packed


def _has_length(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_binary(kind) or pa.types.is_nested(kind))


def _width(kind: pa.DataType) -> int:
    if pa.types.is_null(kind):
        return 0
    return 1 + (4 if _has_length(kind) else 1 if pa.types.is_boolean(kind) else int(kind.byte_width))


def _pieces(data: Numbers, lengths: Sequence[Numbers], wanted: range) -> list[pa.Array]:
    """Cut each row into pieces of these lengths, and gather the wanted piece of every row."""
    every = arrays.from_spans(np.stack(lengths, axis=1).reshape(-1), data, pa.binary())
    return [arrays.take(every, np.arange(number, len(every), len(lengths))) for number in wanted]


def _tail(column: pa.Array) -> pa.Array:
    if pa.types.is_struct(column.type):
        return pack(column.flatten(), len(column))
    if not pa.types.is_nested(column.type):
        return column.view(pa.binary()).fill_null(arrays.scalar(b""))
    counts, items = arrays.items(column)
    return bundle(counts, pack([items], len(items)))


def _from_tail(tail: pa.Array, kind: pa.DataType, valid: Mask | None) -> pa.Array:
    if pa.types.is_struct(kind):
        return arrays.from_fields(unpack(tail, [field.type for field in kind]), kind, valid)
    if not pa.types.is_nested(kind):
        offsets, data = arrays.spans(tail)
        return arrays.from_spans(np.diff(offsets), data, kind, valid)
    counts, packed = unbundle(tail)
    return arrays.from_items(counts, unpack(packed, [kind.field(0).type])[0], kind, valid)
