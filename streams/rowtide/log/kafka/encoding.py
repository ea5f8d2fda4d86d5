"""Writes Kafka's record batches from Arrow arrays, with no Python for each record.

aiokafka's own builder takes a call for each record, which is slower and holds the GIL.
"""

import struct
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiokafka import codec
from aiokafka.record.util import encode_varint
from fastcrc import crc32

from rowtide.arrays import binary
from rowtide.log.checks import value_offsets
from rowtide.log.interface import Records
from rowtide_schemas.arrays import Numbers, from_numbers, present, spans

_FORMAT_VERSION = 2
_TRANSACTIONAL = 0x10
_NULL_LENGTH = -1
_NO_ATTRIBUTES_OR_TIME_DELTA = b"\0\0"
_BEFORE_CHECKSUMMED = struct.Struct(">qiibI")
_CHECKSUMMED = struct.Struct(">hiqqqhii")
_BYTES_BEFORE_LENGTH_COUNTS = 12
_WORTH_COMPRESSING = 1024
_SHORT_BYTES = 2048

# The lowest levels: aiokafka's would make compression the slowest step of a write.
_CODECS: dict[str, tuple[int, Callable[[bytes], bytes]]] = {
    "none": (0, bytes),
    "gzip": (1, partial(codec.gzip_encode, compresslevel=1)),
    "snappy": (2, codec.snappy_encode),
    "lz4": (3, partial(codec.lz4_encode, level=1)),
    "zstd": (4, partial(codec.zstd_encode, level=1)),
}


class _Part(NamedTuple):
    """A stretch of every record."""

    pieces: pa.Array
    """A null adds nothing."""
    choices: Numbers | None = None
    """Which piece each record has, unless each has its own."""

    def sizes(self) -> Numbers:
        sizes = _lengths(self.pieces)
        return sizes if self.choices is None else sizes.take(self.choices)


class RecordBatch:
    """One batch, with the methods that aiokafka's `send_batch` calls on what `create_batch` returns.

    The writes are as `check_records` leaves them.
    """

    def __init__(self, writes: Sequence[Records], compression: str, *, transactional: bool) -> None:
        self._count = 0
        encoded: list[bytes | memoryview] = []
        for write in writes:
            encode = _encode_one if len(write.values) == 1 else _encode_records
            encoded.append(encode(write, first=self._count))
            self._count += len(write.values)
        records = b"".join(encoded)
        codec_number, compress = _CODECS[compression if len(records) >= _WORTH_COMPRESSING else "none"]
        self._records = compress(records)
        self._attributes = codec_number | (_TRANSACTIONAL if transactional else 0)
        self._producer = (-1, -1, -1)

    def record_count(self) -> int:
        return self._count

    def size(self) -> int:
        return _BEFORE_CHECKSUMMED.size + _CHECKSUMMED.size + len(self._records)

    def closed(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        # Kafka's sequence numbers wrap to zero, where aiokafka's turn negative.
        self._producer = (producer_id, epoch, sequence % 2**31)

    def _build(self) -> bytes:
        now = time.time_ns() // 1_000_000
        header = _CHECKSUMMED.pack(self._attributes, self._count - 1, now, now, *self._producer, self._count)
        checksum = crc32.iscsi(self._records, crc32.iscsi(header))
        length = self.size() - _BYTES_BEFORE_LENGTH_COUNTS
        start = _BEFORE_CHECKSUMMED.pack(0, length, -1, _FORMAT_VERSION, checksum)
        return b"".join([start, header, self._records])


def _encode_one(write: Records, first: int) -> bytes:
    """Arrow's kernels would take many times as long."""
    key, value = None if write.keys is None else write.keys[0].as_py(), write.values[0].as_py()
    # In the order that a larger write has them.
    headers = {name: each for name, each in write.headers.items() if isinstance(each, bytes)}
    headers |= {
        name: each[0].as_py()
        for name, each in write.headers.items()
        if isinstance(each, pa.Array) and not each.null_count
    }
    parts = [_NO_ATTRIBUTES_OR_TIME_DELTA, _varint(first), _sized(key), _sized(value), _varint(len(headers))]
    parts += [_sized(name.encode()) + _sized(each) for name, each in headers.items()]
    return _sized(b"".join(parts))


def _encode_records(write: Records, first: int) -> memoryview:
    count = len(write.values)
    parts = [
        _Part(_openings((first + count).bit_length()).slice(first, count)),
        *([_constant(_varint(_NULL_LENGTH))] if write.keys is None else _with_length(write.keys)),
        *_with_length(write.values),
        *_headers(write),
    ]
    parts.insert(0, _varints(sum((part.sizes() for part in parts), np.zeros(count, np.int32))))
    # One `take` lays them all out, in half the time that joining them takes.
    order, start = np.empty((count, len(parts)), np.int32), 0
    for column, (pieces, choices) in zip(order.T, parts, strict=True):
        column[:] = np.arange(start, start + count) if choices is None else choices + start
        start += len(pieces)
    pool = pa.concat_arrays([part.pieces for part in parts])
    return spans(pc.take(pool, from_numbers(order.ravel(), pa.int32()), boundscheck=False))[1].data


def _headers(write: Records) -> list[_Part]:
    constant = {name: value for name, value in write.headers.items() if isinstance(value, bytes)}
    constants = b"".join(_sized(name.encode()) + _sized(value) for name, value in constant.items())
    counts, parts = np.full(len(write.values), len(constant)), list[_Part]()
    for name, column in write.headers.items():
        if not isinstance(column, bytes) and column.null_count < len(column):
            given = present(column)
            counts += given
            sizes, choices = _varints(_lengths(column))
            assert choices is not None
            # The last piece is empty, for the records that lack the header.
            openings = [pc.binary_replace_slice(sizes, 0, 0, _sized(name.encode())), binary([b""])]
            parts += [_Part(pa.concat_arrays(openings), np.where(given, choices, len(sizes))), _Part(column)]
    if not parts:
        return [_constant(_varint(len(constant)) + constants)]
    starts = [_varint(count) + constants for count in range(len(write.headers) + 1)]
    return [_Part(binary(starts), counts), *parts]


def _with_length(column: pa.Array) -> tuple[_Part, _Part]:
    sizes = _lengths(column)
    if column.null_count:
        sizes = np.where(present(column), sizes, _NULL_LENGTH)
    return _varints(sizes), _Part(column)


def _lengths(column: pa.Array) -> Numbers:
    return np.diff(value_offsets(column))


def _constant(piece: bytes) -> _Part:
    return _Part(binary([piece]), np.zeros(1, np.int32))


def _sized(value: bytes | None) -> bytes:
    return _varint(_NULL_LENGTH) if value is None else _varint(len(value)) + value


def _varints(sizes: Numbers) -> _Part:
    """A batch has few records that are too long for the table."""
    table, choices = _short_varints(), sizes - _NULL_LENGTH
    if (greatest := int(choices.max())) < len(table):
        return _Part(table[: greatest + 1], choices)
    long = np.flatnonzero(choices >= len(table))
    choices[long] = len(table) + np.arange(len(long))
    return _Part(pa.concat_arrays([table, binary([*map(_varint, sizes[long].tolist())])]), choices)


@cache
def _short_varints() -> pa.Array:
    return binary([*map(_varint, range(_NULL_LENGTH, _SHORT_BYTES))])


@cache
def _openings(bits: int) -> pa.Array:
    """What comes before the key of each record of a batch."""
    return binary([_NO_ATTRIBUTES_OR_TIME_DELTA + _varint(number) for number in range(2**bits)])


def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)
