"""Takes the fields out of records: few of them with aiokafka's codec, and many as arrays."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiokafka import codec
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from numpy.typing import NDArray

from rowtide.arrays import Integers, binary
from rowtide.log.interface import UNPACKED_BATCH_BYTES, UNREAD_BATCH
from rowtide_schemas.arrays import flags, from_numbers, spans
from rowtide_schemas.native import split_sized
from rowtide_schemas.syntax import Malformed, read_long

_RECORDS_START = 61
_MOST_HEADERS = 32
_LONGEST_VARINT = 10
_SNAPPY, _STREAMED = 2, {1: "gzip", 3: "lz4", 4: "zstd"}
_PIECE_BYTES = 2 * 1024 * 1024


class Run(NamedTuple):
    """One of Kafka's record batches."""

    data: memoryview
    compression: int
    length: int
    first_offset: int
    next_offset: int
    first_time: int
    append_time: int | None
    """None in a topic that keeps its producers' times."""

    def readable(self) -> tuple["Run", memoryview]:
        """This run and its records, or else a stand-in's if they unpack to more than a reader should hold."""
        records = self.data[_RECORDS_START:]
        if self.compression == _SNAPPY:  # It cannot pack more than about twenty to one.
            records = memoryview(codec.snappy_decode(records))
        elif self.compression:
            records = _unpacked(records, _STREAMED[self.compression])
        if self.compression and records.nbytes > UNPACKED_BATCH_BYTES:
            return self._stand_in().readable()
        return self, records

    def _stand_in(self) -> "Run":
        """One record that holds this batch, so that it goes to suspense and stops no reader."""
        value = UNREAD_BATCH + self.data
        builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2 * len(value))
        builder.append(0, self.first_time, None, value, [])
        data = self.first_offset.to_bytes(8) + builder.build()[8:]
        return self._replace(data=memoryview(data), compression=0, length=1)


def _unpacked(packed: memoryview, compression: str) -> memoryview:
    """It stops once it is past the limit."""
    stream = pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(packed)), compression)
    pieces, size = [], 0
    while size <= UNPACKED_BATCH_BYTES and (piece := stream.read_buffer(_PIECE_BYTES)):
        pieces.append(piece)
        size += piece.size
    return memoryview(pieces[0] if len(pieces) == 1 else b"".join(pieces))


class Parsed:
    """An object for each record, which costs less to set up than arrays do."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._records = list(chain.from_iterable(DefaultRecordBatch(run.data) for run in runs))

    def values(self) -> pa.Array:
        return binary(self._each("value"))

    def keys(self) -> pa.Array:
        return binary(self._each("key"))

    def offsets(self) -> Integers:
        return np.array(self._each("offset"), np.int64)

    def times(self) -> Integers:
        return np.array([time or 0 for time in self._each("timestamp")], np.int64)

    def header(self, name: str) -> pa.Array:
        return binary([each.get(name) for each in self._headers])

    def header_names(self) -> set[str]:
        return set(chain.from_iterable(self._headers))

    @cached_property
    def _headers(self) -> list[dict[str, bytes | None]]:
        return list(map(dict, self._each("headers")))

    def _each(self, field: str) -> list[Any]:
        return list(map(attrgetter(field), self._records))


class _Spans(NamedTuple):
    """One field of each record."""

    starts: Integers
    ends: Integers
    present: NDArray[np.bool_]

    @classmethod
    def sized(cls, data: NDArray[np.uint8], at: Integers) -> "_Spans":
        """Each follows its size, which is -1 for a null."""
        sizes, starts = _varints(data, at)
        return cls(starts, starts + np.maximum(sizes, 0), sizes >= 0)


class Fields:
    """A record is its length, attributes, time delta, offset delta, key, value and headers."""

    def __init__(self, runs: Sequence[Run], records: Sequence[memoryview]) -> None:
        self._runs = runs
        self._bounds, self._data = spans(split_sized(records, sum(run.length for run in runs)))
        keys, values = self._keys_and_values()
        places = self._bounds[:-1], keys.starts, keys.ends, values.starts, values.ends, self._bounds[1:] - 1
        if not _rise(*places):
            raise ValueError("a value runs past the end of its record")
        self._values, self._headers_at = self._taken(values), values.ends

    def values(self) -> pa.Array:
        return self._values

    def keys(self) -> pa.Array:
        return self._taken(self._keys_and_values()[0])

    def offsets(self) -> Integers:
        deltas, _ = _varints(self._data, _past_varints(self._data, self._time_deltas_at()))
        return deltas + of_each_record(self._runs, "first_offset")

    def times(self) -> Integers:
        return _varints(self._data, self._time_deltas_at())[0] + of_each_record(self._runs, "first_time")

    def header(self, name: str) -> pa.Array:
        if self._headers is None:
            return binary([each.get(name) for each in self._headers_of_each])
        found = None
        for rows, names, values in self._headers:
            if (matching := flags(pc.equal(names, name.encode()))).all() and len(rows) == len(self._values):
                found = _Spans(values.starts.copy(), values.ends.copy(), values.present.copy())
            elif matching.any():
                at = self._headers_at
                found = found or _Spans(at.copy(), at.copy(), np.zeros(len(at), bool))
                for whole, part in zip(found, values, strict=True):
                    whole[rows[matching]] = part[matching]
        return self._taken(found) if found else pa.nulls(len(self._values), pa.binary())

    def header_names(self) -> set[str]:
        if self._headers is None:
            return set(chain.from_iterable(self._headers_of_each))
        found = (name for _, names, _ in self._headers for name in names.unique().drop_null().to_pylist())
        return {name.decode(errors="replace") for name in found}

    @cached_property
    def _headers_of_each(self) -> list[dict[str, bytes | None]]:
        places = zip(self._headers_at.tolist(), self._bounds[1:].tolist(), strict=True)
        return [_headers_in(self._data[start:end].tobytes()) for start, end in places]

    @cached_property
    def _headers(self) -> list[tuple[Integers, pa.Array, _Spans]] | None:
        """The records that have a first header, with its names and values; then a second, and so on.

        None where they are too many or too odd to be read side by side.
        """
        headers = []
        counts, at = _varints(self._data, self._headers_at)
        if counts.max() > _MOST_HEADERS:
            return None
        for number in range(counts.max()):
            rows = np.flatnonzero(counts > number)
            names = _Spans.sized(self._data, at[rows])
            values = _Spans.sized(self._data, names.ends)
            at[rows] = values.ends
            if not _rise(names.starts, names.ends, values.starts, values.ends, self._bounds[1:][rows]):
                return None
            headers.append((rows, self._taken(names), values))
        return headers

    def _time_deltas_at(self) -> Integers:
        return np.add(self._bounds[:-1], 1, dtype=np.int64)

    def _keys_and_values(self) -> tuple[_Spans, _Spans]:
        data = self._data
        keys = _Spans.sized(data, _past_varints(data, _past_varints(data, self._time_deltas_at())))
        return keys, _Spans.sized(data, keys.ends)

    def _taken(self, field: _Spans) -> pa.Array:
        # Every other element of this array is the field, and the rest are what lies between.
        offsets = np.empty(2 * len(field.starts), np.int32)
        offsets[::2], offsets[1::2] = field.starts, field.ends
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data)]
        pieces = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
        wanted = np.arange(0, len(offsets), 2, dtype=np.int32)
        present = None if field.present.all() else field.present
        return pc.take(pieces, from_numbers(wanted, pa.int32(), present), boundscheck=False)


def of_each_record(runs: Sequence[Run], field: str) -> Integers:
    return np.repeat(np.array(list(map(attrgetter(field), runs)), np.int64), [run.length for run in runs])


def _headers_in(data: bytes) -> dict[str, bytes | None]:
    """Those before any that is malformed. aiokafka's own varint reader would run past the end."""
    headers: dict[str, bytes | None] = {}
    with suppress(IndexError, Malformed):
        count, at = read_long(data, 0)
        for _ in range(count):
            name, at = _sized_at(data, at)
            headers[(name or b"").decode(errors="replace")], at = _sized_at(data, at)
    return headers


def _sized_at(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, start = read_long(data, at)
    return (None, start) if size < 0 else (data[start : start + size], start + size)


def _rise(*places: NDArray[Any]) -> bool:
    """Arrow trusts the offsets that it is given."""
    return all((earlier <= later).all() for earlier, later in pairwise(places))


def _past_varints(data: NDArray[np.uint8], at: Integers) -> Integers:
    """Moves each place past the integer that starts there."""
    for _ in range(_LONGEST_VARINT):
        if not (unfinished := data.take(at, mode="clip") > 0x7F).any():
            break
        at += unfinished
    at += 1
    return at


def _varints(data: NDArray[np.uint8], at: Integers) -> tuple[Integers, Integers]:
    """The zigzag integer that starts at each place, and the place after it."""
    septets = data.take(at, mode="clip")
    numbers, after = (septets & 0x7F).astype(np.uint64), at + 1
    for shift in range(7, 7 * _LONGEST_VARINT, 7):
        if not (unfinished := septets > 0x7F).any():
            break
        septets = data.take(after, mode="clip") * unfinished
        numbers |= np.left_shift(septets & 0x7F, shift, dtype=np.uint64)
        after += unfinished
    return ((numbers >> 1) ^ -(numbers & 1)).view(np.int64), after
