"""Turns fetched bytes into batches. Python runs once for each of Kafka's record batches."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from fastcrc import crc32

from rowtide.arrays import Integers
from rowtide.errors import LogError
from rowtide.log.interface import Partition
from rowtide.log.kafka.fields import Fields, Parsed, Run, of_each_record

# The fields of a record batch's header that are needed here; x skips a byte.
_HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_BYTES_BEFORE_LENGTH_COUNTS = 12
_BYTES_BEFORE_CHECKSUMMED = 21
_FORMAT_VERSION = 2
_COMPRESSED, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20

# Compressed batches can hold far more than was fetched.
_FULL_BYTES = 8 * 1024 * 1024
_MANY_RECORDS, _MANY_BYTES = 300, 1024 * 1024
_END_OF_YEAR_9999 = 253_402_300_799_999


class Fetched(NamedTuple):
    """What a broker sent for one partition."""

    data: bytes | memoryview
    """Record batches, of which the last may be cut short."""
    aborted: Sequence[tuple[int, int]]
    """The producer and first offset of each aborted transaction among them."""
    stable_offset: int


class KafkaBatch:
    """The records of these runs from `position` up to `next_offset`."""

    def __init__(
        self,
        partition: Partition,
        runs: Sequence[Run],
        records: Sequence[memoryview],
        position: int,
        next_offset: int,
    ) -> None:
        self.partition = partition
        self.next_offset = next_offset
        self._runs = runs
        self.unpacked_bytes = sum(each.nbytes for each in records)
        self._fields = _fields(runs, records)
        self._rows = slice(None)
        if runs and (runs[0].first_offset < position or runs[-1].next_offset > next_offset):
            self._rows = slice(*np.searchsorted(self.offsets(), [position, next_offset]).tolist())
        self.values = self._fields.values()[self._rows]

    @cached_property
    def append_times(self) -> Integers:
        if any(run.append_time is None for run in self._runs):
            return self._given_times()[self._rows]
        return of_each_record(self._runs, "append_time")[self._rows]

    def offsets(self) -> Integers:
        runs = self._runs
        if any(run.next_offset - run.first_offset != run.length for run in runs):
            # Compaction has left gaps.
            return self._fields.offsets()[self._rows]
        ranges = (np.arange(run.first_offset, run.next_offset) for run in runs)
        return np.concatenate([np.zeros(0, np.int64), *ranges])[self._rows]

    def keys(self) -> pa.Array:
        return self._fields.keys()[self._rows]

    def header(self, name: str) -> pa.Array:
        return self._fields.header(name)[self._rows]

    def header_names(self) -> list[str]:
        return sorted(self._fields.header_names())

    def __repr__(self) -> str:
        return f"<{len(self.values)} records of {self.partition}, before {self.next_offset}>"

    def _given_times(self) -> Integers:
        """A producer may give any time, or none. A topic that changed its setting has both kinds."""
        lengths = [run.length for run in self._runs]
        appended = np.repeat([run.append_time or 0 for run in self._runs], lengths)
        return np.where(appended, appended, self._fields.times()).clip(0, _END_OF_YEAR_9999)


def decode(partition: Partition, fetched: Fetched, position: int, until: int) -> tuple[KafkaBatch, bool]:
    """Merge the committed records from `position` up to `until`, and say whether some had to be left."""
    runs, records, size = list[Run](), list[memoryview](), 0
    reached, left_over = position, False
    try:
        for run, visible in _runs(partition, fetched, position):
            if visible and run.first_offset < until:
                if left_over := size > _FULL_BYTES:
                    break
                run, unpacked = run.readable()
                runs.append(run)
                records.append(unpacked)
                size += unpacked.nbytes
            reached = min(run.next_offset, until)
            if reached == until:
                break
        return KafkaBatch(partition, runs, records, position, reached), left_over
    except LogError:
        raise
    except Exception as error:  # Each compression library raises its own.
        raise LogError(
            f"The records from offset {position} of {partition} cannot be read: {error}"
        ) from error


def _fields(runs: Sequence[Run], records: Sequence[memoryview]) -> Fields | Parsed:
    if sum(run.length for run in runs) < _MANY_RECORDS and sum(map(len, records)) < _MANY_BYTES:
        # A producer may give a header a name that is not UTF-8, which aiokafka refuses.
        with suppress(UnicodeDecodeError):
            return Parsed(runs)
    return Fields(runs, records)


def _runs(partition: Partition, fetched: Fetched, position: int) -> Iterator[tuple[Run, bool]]:
    """Each whole batch that ends after the position, and whether it has records that were committed."""
    upcoming_aborts = sorted(fetched.aborted, key=lambda abort: abort[1], reverse=True)
    aborting: set[int] = set()
    rest = memoryview(fetched.data)
    while len(rest) >= _HEADER.size:
        first, length, version, checksum, attributes, span, first_time, time, producer, count = (
            _HEADER.unpack_from(rest)
        )
        if version != _FORMAT_VERSION:
            raise LogError(
                f"{partition} holds records in a format from before Kafka 0.11, at offset {first}."
            )
        if (size := _BYTES_BEFORE_LENGTH_COUNTS + length) > len(rest):
            return
        data, rest = rest[:size], rest[size:]
        if size < _HEADER.size or crc32.iscsi(data[_BYTES_BEFORE_CHECKSUMMED:]) != checksum:
            raise LogError(
                f"The records at offset {first} of {partition} are damaged: the checksum is wrong."
            )
        while upcoming_aborts and upcoming_aborts[-1][1] <= first + span:
            aborting.add(upcoming_aborts.pop()[0])
        if attributes & _CONTROL:
            aborting.discard(producer)
        if first + span >= position:
            hidden = attributes & _CONTROL or (attributes & _TRANSACTIONAL and producer in aborting)
            append_time = time if attributes & _APPEND_TIME else None
            run = Run(data, attributes & _COMPRESSED, count, first, first + span + 1, first_time, append_time)
            yield run, count > 0 and not hidden
