"""What Arrow from an untrusted source comes to once it is spelt out, found without spelling it out.

Dictionaries, runs and views repeat one value at no cost, and a null takes no bytes at all.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.errors import LimitExceeded

MAX_ROW_BYTES = 64 * 1024**2
_PIECE_BYTES = 8 * 1024**2
_VALUE_BYTES = 8
"""The least that a value takes in Python, be it a bit or nothing in Arrow."""
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = (pa.string_view(), pa.binary_view())


def row_too_large() -> LimitExceeded:
    return LimitExceeded(
        f"One row comes to more than {MAX_ROW_BYTES // 1024**2} MiB, counting at least {_VALUE_BYTES} bytes "
        "for each value in it. Split it into several."
    )


def bounded_pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a valid batch into pieces that are safe to spell out."""
    size = sum(map(expanded_size, batch.columns))
    if len(batch) > 1 and size > _PIECE_BYTES:
        yield from bounded_pieces(batch[: len(batch) // 2])
        yield from bounded_pieces(batch[len(batch) // 2 :])
    elif size > MAX_ROW_BYTES:
        raise row_too_large()
    else:
        yield batch


def expanded_size(array: pa.Array) -> int:
    """In bytes. For the rarer layouts it errs on the high side."""
    return _VALUE_BYTES * len(array) + _contents(array) if len(array) else 0


def _contents(array: pa.Array) -> int:
    kind, count = array.type, len(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _contents(array.storage)
    if kind in _TEXTS or kind in _VIEWS:
        return int(_lengths(array).sum())
    if pa.types.is_dictionary(kind):
        return _picked(array.dictionary, array.indices)
    if pa.types.is_run_end_encoded(kind):
        return count * _widest(array.values.slice(array.find_physical_offset(), array.find_physical_length()))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return sum(array.sizes.to_pylist()) * _widest(array.values)
    if pa.types.is_fixed_size_list(kind):
        return expanded_size(array.values.slice(array.offset * kind.list_size, count * kind.list_size))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        first, last = (array.offsets[end].as_py() for end in (0, count))
        return expanded_size(array.values.slice(first, last - first))
    if pa.types.is_nested(kind):
        fields = [array.field(number) for number in range(kind.num_fields)]
        if isinstance(kind, pa.DenseUnionType):
            return count * max(map(_widest, fields), default=0)
        return sum(map(expanded_size, fields))
    return 0 if pa.types.is_null(kind) else count * max(0, int(kind.bit_width) // 8 - _VALUE_BYTES)


def _picked(dictionary: pa.Array, indices: pa.Array) -> int:
    # A dictionary is spelt out whole, even for one row, and may itself repeat.
    whole = expanded_size(dictionary)
    growth = whole if whole > MAX_ROW_BYTES + 4 * dictionary.get_total_buffer_size() else 0
    if dictionary.type in _TEXTS or dictionary.type in _VIEWS:
        return growth + int(_lengths(dictionary)[indices.drop_null().to_numpy()].sum())
    return growth + len(indices) * _widest(dictionary)


def _widest(array: pa.Array) -> int:
    """No one value is larger."""
    kind = array.type
    if len(array) and (kind in _TEXTS or kind in _VIEWS):
        return _VALUE_BYTES + int(_lengths(array).max())
    is_uniform = pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    return expanded_size(array[:1] if is_uniform else array)


def _lengths(texts: pa.Array) -> Integers:
    if texts.type in _TEXTS:
        return np.asarray(pc.binary_length(texts).fill_null(0), np.int64)
    # Arrow has no kernel for this. Each view is 16 bytes, and begins with its length.
    views = np.frombuffer(texts.buffers()[1] or b"", np.uint32, 4 * len(texts), 16 * texts.offset)
    return np.where(texts.is_valid(), views[::4], 0).astype(np.int64)
