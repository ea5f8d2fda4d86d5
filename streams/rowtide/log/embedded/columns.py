"""The stored form of a column of byte strings.

The first byte says which form follows. Integers are little-endian.

    0  every value is null
    1  the one value that every record has
    2  an int32 length for each record, -1 for null, and then the values end to end
    3  the uint32 size of form 2, and then form 2 as an LZ4 block

Lengths are stored rather than offsets, so that many columns become one array by joining bytes.
"""

import struct
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from rowtide.errors import LogError
from rowtide.log.checks import Column, value_offsets

_NULL, _CONSTANT, _PLAIN, _COMPRESSED = range(4)
NULLS = bytes([_NULL])

_LENGTH = struct.Struct("<i")
_COMPRESSED_PREFIX = struct.Struct("<BI")
_HEADER_PREFIX = struct.Struct("<II")
_COMPRESS_FROM_BYTES = 512
_BEST_RATIO = 255
_CODEC = pa.Codec("lz4_raw")


def encode(column: Column) -> bytes:
    if isinstance(column, bytes):
        return bytes([_CONSTANT]) + column
    if column is None or column.null_count == len(column):
        return NULLS
    offsets = value_offsets(column)
    lengths = (offsets[1:] - offsets[:-1]).astype("<i4", copy=False)
    if column.null_count:
        lengths[column.is_null().to_numpy(zero_copy_only=False)] = -1
    data = memoryview(column.buffers()[2] or b"")[offsets[0] : offsets[-1]]
    return pack(b"".join((lengths.data, data)))


def decode(stored: Iterable[tuple[bytes, int]]) -> pa.Array:
    """Join stored columns, each given with its number of records, into one array."""
    length_parts: list[bytes | memoryview] = []
    data_parts: list[bytes | memoryview] = []
    total = 0
    for blob, count in stored:
        total += count
        if not blob:
            raise _damaged()
        if blob[0] == _PLAIN:  # Usually tiny, and then copying is cheaper than making views.
            length_parts.append(blob[1 : 1 + 4 * count])
            data_parts.append(blob[1 + 4 * count :])
        elif blob[0] == _NULL:
            length_parts.append(_LENGTH.pack(-1) * count)
        elif blob[0] == _CONSTANT:
            length_parts.append(_LENGTH.pack(len(blob) - 1) * count)
            data_parts.append(blob[1:] * count)
        else:
            plain = unpack(blob)
            length_parts.append(plain[: 4 * count])
            data_parts.append(plain[4 * count :])
    stored_lengths, data = b"".join(length_parts), b"".join(data_parts)
    if len(stored_lengths) != 4 * total:
        raise _damaged()
    lengths = np.frombuffer(stored_lengths, "<i4")
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(np.maximum(lengths, 0), out=offsets[1:])
    if offsets[-1] != len(data) or offsets.min() < 0:
        raise _damaged()
    present = lengths >= 0
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def pack(plain: bytes) -> bytes:
    """Store bytes in form 2, or in form 3 where that saves enough to be worth undoing."""
    if len(plain) >= _COMPRESS_FROM_BYTES:
        compressed = _CODEC.compress(plain)
        if len(compressed) < 0.9 * len(plain):
            return b"".join((_COMPRESSED_PREFIX.pack(_COMPRESSED, len(plain)), compressed))
    return bytes([_PLAIN]) + plain


def unpack(blob: bytes) -> memoryview:
    if blob[0] == _PLAIN:
        return memoryview(blob)[1:]
    try:
        form, size = _COMPRESSED_PREFIX.unpack_from(blob)
        if form != _COMPRESSED or size > _BEST_RATIO * len(blob):
            raise _damaged()
        return memoryview(_CODEC.decompress(memoryview(blob)[_COMPRESSED_PREFIX.size :], size))
    except (OSError, struct.error, pa.ArrowException) as error:
        raise _damaged() from error


def encode_headers(headers: Mapping[str, Column]) -> bytes:
    """For each header: the uint32 sizes of its name and of its column, its name, and its column."""
    parts: list[bytes] = []
    for name, column in headers.items():
        label, blob = name.encode(), encode(column)
        if blob != NULLS:
            parts += _HEADER_PREFIX.pack(len(label), len(blob)), label, blob
    return b"".join(parts)


def split_headers(stored: bytes) -> dict[str, bytes]:
    """Return each header's column, still in its stored form."""
    headers = {}
    end = 0
    try:
        while end < len(stored):
            name_size, column_size = _HEADER_PREFIX.unpack_from(stored, end)
            name_start = end + _HEADER_PREFIX.size
            column_start = name_start + name_size
            end = column_start + column_size
            headers[stored[name_start:column_start].decode()] = stored[column_start:end]
    except (struct.error, UnicodeDecodeError) as error:
        raise _damaged() from error
    return headers


def _damaged() -> LogError:
    return LogError("The log's file is damaged: some stored records cannot be decoded.")
