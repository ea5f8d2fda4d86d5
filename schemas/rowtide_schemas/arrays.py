"""Arrow arrays to and from numpy and Python, through their buffers.

pa.array, pa.scalar, to_numpy and any kernel given a Python constant import pandas if it is installed,
which costs a short-lived publisher half a second. Nothing here does.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowtide_schemas.errors import Error

Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = NDArray[Any]

_MAX_OFFSET = 2**31 - 1


@cache
def _dtype(arrow: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(arrow) else "u" if pa.types.is_unsigned_integer(arrow) else "i"
    return np.dtype(f"{letter}{arrow.byte_width}")


def numbers(array: pa.Array) -> Numbers:
    """A view of the numbers in a numeric or temporal array. Those under a null are arbitrary."""
    dtype = _dtype(array.type)
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def _bits(bitmap: pa.Buffer | None, array: pa.Array) -> Mask:
    first_byte, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap or b"", np.uint8)[first_byte:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)


def present(array: pa.Array) -> Mask:
    """Where an array is not null."""
    return _bits(array.buffers()[0], array) if array.null_count else np.ones(len(array), np.bool_)


def flags(booleans: pa.Array) -> Mask:
    """Where a boolean array is true."""
    return _bits(booleans.buffers()[1], booleans) & present(booleans)


def _bitmap(mask: Mask | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def validity(array: pa.Array) -> Mask | None:
    """Like `present`, but None when nothing is null. The builders below take this as `valid`."""
    return present(array) if array.null_count else None


def from_numbers(values: Numbers, arrow: pa.DataType, valid: Mask | None = None) -> pa.Array:
    """An array of a numeric or temporal type. The values are narrowed to it without a check."""
    return from_slots(np.ascontiguousarray(values, _dtype(arrow)), arrow, valid)


def from_slots(slots: Numbers, arrow: pa.DataType, valid: Mask | None = None) -> pa.Array:
    """An array of a fixed-width type, from a contiguous numpy array with a row for each value."""
    return pa.Array.from_buffers(arrow, len(slots), [_bitmap(valid), pa.py_buffer(slots)])


def from_mask(mask: Mask, valid: Mask | None = None) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [_bitmap(valid), _bitmap(mask)])


def spans(array: pa.Array) -> tuple[Numbers, Numbers]:
    """The offsets of a string or binary array, counted from 0, and the bytes that they point into."""
    if not len(array):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, array.offset * 4)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _require_room(size: int) -> None:
    if size > _MAX_OFFSET:
        raise Error("A column of one batch of rows comes to more than 2 GB, and a tuple may have 1 MB.")


def _offsets(lengths: Numbers) -> pa.Buffer:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    _require_room(offsets[-1])
    return pa.py_buffer(offsets.astype(np.int32))


def from_spans(
    lengths: Numbers, data: bytes | Numbers, arrow: pa.DataType, valid: Mask | None = None
) -> pa.Array:
    """A string or binary array, from the length of each value and all their bytes."""
    return pa.Array.from_buffers(arrow, len(lengths), [_bitmap(valid), _offsets(lengths), pa.py_buffer(data)])


def from_items(lengths: Numbers, items: pa.Array, arrow: pa.DataType, valid: Mask | None) -> pa.Array:
    """A list or map array, from the length of each value and all their items."""
    return pa.Array.from_buffers(arrow, len(lengths), [_bitmap(valid), _offsets(lengths)], children=[items])


def from_fields(children: Sequence[pa.Array], arrow: pa.DataType, valid: Mask | None) -> pa.Array:
    return pa.Array.from_buffers(arrow, len(children[0]), [_bitmap(valid)], children=children)


def batch_of(columns: Sequence[pa.Array], struct: pa.DataType) -> pa.RecordBatch:
    """A batch with a struct type's fields. This takes half the time of RecordBatch.from_arrays."""
    return pa.RecordBatch.from_struct_array(from_fields(columns, struct, None))


def items(array: pa.Array) -> tuple[Numbers, pa.Array]:
    """The length of each value of a map or any kind of list, 0 for a null, and all their items."""
    if pa.types.is_map(array.type):
        as_list = pa.list_(array.values.type)
        buffers = array.buffers()[:2]
        array = pa.Array.from_buffers(as_list, len(array), buffers, -1, array.offset, [array.values])
    lengths = numbers(pc.list_value_length(array))
    return (lengths * present(array) if array.null_count else lengths), array.flatten()


def words(data: Numbers, dtype: str) -> Numbers:
    """The integer that starts at each byte of the data, or just after it, reading zeros past the end."""
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    return np.ndarray((len(data) + 1,), dtype, padded, strides=(1,))


def from_list(values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
    """An array from None and values in storage form: times and decimals are integers, maps are entries.

    Raises OverflowError for an integer that does not fit, and UnicodeError for a lone surrogate.
    """
    valid = None
    if None in values:
        valid = np.array([value is not None for value in values])
    if pa.types.is_struct(arrow):
        children = [from_list([v[f.name] if v else None for v in values], f.type) for f in arrow]
        return from_fields(children, arrow, valid)
    if valid is not None:
        filler = "" if arrow == pa.string() else b"" if arrow == pa.binary() or arrow.num_fields else 0
        values = [filler if value is None else value for value in values]
    if arrow.num_fields:
        flat = from_list([item for value in values for item in value], arrow.field(0).type)
        return from_items(_lengths(values), flat, arrow, valid)
    if arrow == pa.string():
        lengths, text = _lengths(values), "".join(values)
        if not text.isascii():
            lengths = _lengths([value.encode() for value in values])
        return from_spans(lengths, text.encode(), arrow, valid)
    if arrow == pa.binary():
        return from_spans(_lengths(values), b"".join(values), arrow, valid)
    if arrow == pa.bool_():
        return from_mask(np.array(values, np.bool_), valid)
    if pa.types.is_decimal(arrow):
        data = b"".join(value.to_bytes(16, "little", signed=True) for value in values)
        return from_slots(np.frombuffer(data, np.uint8).reshape(-1, 16), arrow, valid)
    return from_slots(np.fromiter(values, _dtype(arrow), len(values)), arrow, valid)


def _lengths(values: Sequence[Any]) -> Numbers:
    """Too much is refused here, before it is joined."""
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    _require_room(int(lengths.sum()))
    return lengths


def scalar(value: str | bytes) -> pa.Scalar:
    return from_list([value], pa.string() if isinstance(value, str) else pa.binary())[0]


def repeat(value: pa.Scalar, count: int) -> pa.Array:
    # Arrow fails to repeat a list or a map no times.
    return pa.repeat(value, count) if count else pa.nulls(0, value.type)


def as_type(array: pa.Array, arrow: pa.DataType) -> pa.Array:
    """One array of exactly this type. Reading the buffers of another layout would give nonsense."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    return array if array.type == arrow else array.cast(arrow)


def to_hex(binary: pa.Array) -> pa.Array:
    offsets, data = spans(binary)
    return from_spans(2 * np.diff(offsets), data.tobytes().hex().encode(), pa.string(), validity(binary))


def take(array: pa.Array, rows: Numbers, valid: Mask | None = None) -> pa.Array:
    return array.take(from_numbers(rows, pa.int64(), valid))


def rows_where(mask: Mask) -> list[int]:
    rows: list[int] = np.flatnonzero(mask).tolist()
    return rows


def all_but(rows: Collection[int], count: int) -> Mask:
    mask = np.ones(count, np.bool_)
    mask[np.fromiter(rows, np.int64, len(rows))] = False
    return mask


def nullify(array: pa.Array, rows: Collection[int]) -> pa.Array:
    """The array with nulls in those rows."""
    return take(array, np.arange(len(array)), all_but(rows, len(array))) if rows else array


def drop(batch: pa.RecordBatch, rows: Collection[int]) -> pa.RecordBatch:
    return batch.filter(from_mask(all_but(rows, batch.num_rows))) if rows else batch


def scatter(parts: Sequence[tuple[Numbers, pa.Array]], count: int, arrow: pa.DataType) -> pa.Array:
    """One array from parts that each fill the given rows, in rising order. The other rows are null."""
    if not parts:
        return pa.nulls(count, arrow)
    if len(parts[0][0]) == count:
        return parts[0][1]
    rows = np.concatenate([rows for rows, _ in parts])
    sources = np.full(count, -1)
    sources[rows] = np.arange(len(rows))
    return take(pa.concat_arrays([part for _, part in parts]), sources, sources >= 0)
