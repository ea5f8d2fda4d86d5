"""Tuples with the stamps that rank them. The greatest stamp wins, so folding in any order gives one result.

A stamp is (time, the partition's running maximum of append time, partition, offset), big-endian and with
the time's sign bit flipped, so that stamps compare as bytes. A mirrored tuple's lineage comes before that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowtide.arrays import Integers, binary, keep, lengths, packed, pick, unpacked
from rowtide.coordination.changelog import Checkpoint, StateChanges
from rowtide.latest.lineage import STAMP_BYTES, WORD, lineages_in, ranked
from rowtide.log import Batch, Partition, Records, Topic
from rowtide.tuples import headers
from rowtide.tuples.decoding import Tuples
from rowtide.tuples.routing import by_key
from rowtide_schemas.arrays import Mask, flags, numbers, present, spans
from rowtide_schemas.keys import encode_keys

_STAMP = np.dtype([("time", ">u8"), ("arrival", ">u8"), ("partition", ">u4"), ("offset", ">u8")])
_SIGN = np.uint64(1 << 63)
_DELETED = b"d"


class Winner(NamedTuple):
    """One living row of `Winners`."""

    key: bytes
    stamp: bytes
    value: bytes
    origin: bytes | None

    @property
    def time(self) -> int:
        return int.from_bytes(self.stamp[-STAMP_BYTES:][:8]) - int(_SIGN)

    @property
    def arrival(self) -> int:
        return int.from_bytes(self.stamp[-STAMP_BYTES:][8:16])


class Contender(NamedTuple):
    """One row of `Winners`, which may be a delete."""

    key: bytes
    stamp: bytes
    value: bytes | None
    origin: bytes | None

    @classmethod
    def absent(cls, key: bytes, time: int) -> "Contender":
        """A delete that stands for a key which no tuple has had."""
        return cls(key, stamps_from(time).ljust(_STAMP.itemsize, b"\0"), None, None)


class Winners(NamedTuple):
    """Binary arrays of one length."""

    keys: pa.Array
    stamps: pa.Array
    values: pa.Array
    """As published, or null for a delete."""
    origins: pa.Array

    @classmethod
    def of(cls, rows: Sequence[Winner | Contender]) -> "Winners":
        return cls(*(binary([row[column] for row in rows]) for column in range(len(cls._fields))))

    @classmethod
    def of_tuples(cls, tuples: Tuples, arrivals: Integers) -> "Winners":
        return cls.each_of(tuples, arrivals).best()

    @classmethod
    def each_of(cls, tuples: Tuples, arrivals: Integers) -> "Winners":
        """Every tuple, in its place, whether or not it wins."""
        # Origins come first: a batch that has read one header knows which others it lacks.
        keys, origins = encode_keys(tuples.rows, tuples.table.definition.key_columns), tuples.origins()
        return cls(keys, stamps_of(tuples, arrivals), pick(tuples.batch.values, tuples.records), origins)

    @classmethod
    def of_records(cls, batch: Batch) -> "Winners":
        return cls.each_record(batch)[0].best()

    @classmethod
    def each_record(cls, batch: Batch) -> tuple["Winners", Mask]:
        """What `records` wrote, in order, and which records those are. Any others are ignored."""
        found = cls(batch.keys(), batch.header(headers.STAMP), batch.values, batch.header(headers.ORIGIN))
        sizes = lengths(found.stamps)
        are_own = (sizes >= STAMP_BYTES) & (sizes % WORD == 0) & present(found.keys)
        return found.keep(are_own), are_own

    @classmethod
    def deletes_in(cls, changes: StateChanges) -> "Winners":
        """The deletes among the latest agent's state, which outlive their tombstones."""
        deleted = _are_deletes(changes.values)
        stamps = pc.binary_slice(changes.values.filter(deleted), 0, -len(_DELETED))
        nothing = pa.nulls(len(stamps), pa.binary())
        return cls(changes.keys.filter(deleted), stamps, nothing, nothing).best()

    @classmethod
    def deletes_among(cls, batch: Batch) -> "Winners | None":
        """In a batch of the latest agent's changelog. If it has none, its keys are not even read."""
        if not (_are_deletes(batch.values) & flags(pc.ends_with(batch.values, _DELETED))).any():
            return None
        return cls.deletes_in(StateChanges.read(batch))

    @classmethod
    def merge(cls, parts: Sequence["Winners"]) -> "Winners":
        """The best of them all. Most lose, so their values are never copied."""
        keys, stamps, *_ = zip(*parts, strict=True)
        are_best = _are_best(pa.concat_arrays(keys), pa.concat_arrays(stamps))
        kept = map(cls.keep, parts, np.split(are_best, np.cumsum(list(map(len, keys)))[:-1]))
        return cls(*map(pa.concat_arrays, zip(*kept, strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def best(self) -> "Winners":
        """One for each key, in the order that they came."""
        return self.keep(_are_best(self.keys, self.stamps))

    def keep(self, wanted: Mask) -> "Winners":
        return Winners(*(keep(column, wanted) for column in self))

    def beating(self, state: pa.Array) -> "Winners":
        """Those that beat what `as_state` gave for their keys before, where there was anything."""
        stamps = pc.if_else(_are_deletes(state), pc.binary_slice(state, 0, -len(_DELETED)), state)
        return self.keep(~flags(pc.less_equal(self.stamps, stamps)))

    def as_state(self) -> pa.Array:
        marked = pc.binary_join_element_wise(self.stamps, _DELETED, b"")
        return pc.if_else(self.values.is_null(), marked, self.stamps)

    def records(self, topic: Topic) -> list[Records]:
        return by_key(topic, self.keys, self.values, self._headers())

    def records_for(self, partition: Partition) -> Records:
        """For keys that all belong there."""
        return Records(partition, self.values, self.keys, self._headers())

    def _headers(self) -> dict[str, pa.Array]:
        return {headers.STAMP: self.stamps, headers.ORIGIN: self.origins}

    def rows(self) -> Iterator[Contender]:
        return map(Contender, *(column.to_pylist() for column in self))

    def times_and_arrivals(self) -> tuple[Integers, Integers]:
        stamps = _parsed(self.stamps)
        return (stamps["time"] ^ _SIGN).view(np.int64), stamps["arrival"].astype(np.int64)

    def locations(self) -> Integers:
        """Each one's partition and offset."""
        return locations_of(self.stamps)


def _are_best(keys: pa.Array, stamps: pa.Array) -> Mask:
    """Which stamp is the greatest of its key's. Their first words decide most, with no sorting."""
    encoded = keys.dictionary_encode()
    groups, count = numbers(encoded.indices).astype(np.int64), len(encoded.dictionary)
    if count == len(keys):
        return np.ones(count, bool)
    offsets, data = spans(stamps)
    times = np.ndarray(len(data) - 7, ">u8", data, strides=1)[offsets[:-1]].astype(np.uint64)
    greatest = np.zeros(count, np.uint64)
    np.maximum.at(greatest, groups, times)
    rivals = np.flatnonzero(times == greatest[groups])
    if len(rivals) > count:
        rivals = rivals[numbers(pc.sort_indices(stamps.take(rivals)))]
    last = np.zeros(count, np.int64)
    np.maximum.at(last, groups[rivals], np.arange(len(rivals)))
    result = np.zeros(len(keys), bool)
    result[rivals[last]] = True
    return result


def renewed(stamps: pa.Array, now: int, *, keeping_times: bool) -> pa.Array:
    """As if their tuples arrived now, which is in milliseconds."""
    start, head = (8, b"") if keeping_times else (0, stamps_from(now * 1000))
    own = pc.binary_replace_slice(stamps, 0, -STAMP_BYTES, b"")
    return pc.binary_replace_slice(own, start, 16, head + now.to_bytes(8))


def times_of(stamps: pa.Array) -> Integers:
    times: Integers = (_parsed(stamps)["time"] ^ _SIGN).view(np.int64)
    return times


def locations_of(stamps: pa.Array) -> Integers:
    parsed = _parsed(stamps)
    return np.stack([parsed["partition"], parsed["offset"]], axis=1).astype(np.int64)


def precede(stamps: pa.Array, checkpoints: Sequence[Checkpoint]) -> Mask:
    """Whether each is of a tuple before its partition's checkpoint, and not one in a lost tuple's place."""
    parsed, result = _parsed(stamps), np.zeros(len(stamps), bool)
    for number, (position, arrival) in enumerate(checkpoints):
        is_older = parsed["arrival"] <= arrival if arrival else True
        result |= (parsed["partition"] == number) & (parsed["offset"] < position) & is_older
    return result


def _parsed(stamps: pa.Array) -> NDArray[np.void]:
    return unpacked(pc.binary_replace_slice(stamps, 0, -STAMP_BYTES, b""), _STAMP)


def stamps_of(tuples: Tuples, arrivals: Integers) -> pa.Array:
    batch, records = tuples.batch, tuples.records
    own = stamps_at(
        tuples.times(arrivals), arrivals[records], batch.partition.number, batch.offsets()[records]
    )
    return ranked(own, lineages_in(batch, tuples.table.id), records)


def stamps_at(times: Integers, arrivals: Integers, partition: int, offsets: Integers) -> pa.Array:
    stamps = np.empty(len(times), _STAMP)
    stamps["time"] = times.view(np.uint64) ^ _SIGN
    stamps["arrival"], stamps["partition"], stamps["offset"] = arrivals, partition, offsets
    return packed(stamps)


def _are_deletes(state: pa.Array) -> Mask:
    result: Mask = lengths(state) % WORD == len(_DELETED)
    return result


def stamps_from(time: int) -> bytes:
    """What the stamps of this time and later are greater than, and all others less."""
    return (time + int(_SIGN)).to_bytes(8)
