"""Short ways to write and read records, for the tests that hold both logs to one behaviour."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from rowtide.log import Batch, Log, Partition, Reader, Records, Topic, TopicSpec, Writer

DEADLINE = 30


class Stored(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    time: int


class Abort(Exception):
    pass


def binary(values: Sequence[bytes | None]) -> pa.Array:
    return pa.array(values, pa.binary())


def numbered(count: int, size: int = 0) -> list[bytes]:
    return [str(number).encode().ljust(size) for number in range(count)]


def records(partition: Partition, *values: bytes | None) -> Records:
    return Records(partition, binary(values))


def keyed(partition: Partition, *pairs: tuple[bytes, bytes | None]) -> Records:
    return Records(partition, binary([value for _, value in pairs]), binary([key for key, _ in pairs]))


async def create(log: Log, name: str, partitions: int = 1, *, compacted: bool = False) -> Topic:
    [topic] = await log.create_topics([TopicSpec(name, partitions, compacted)])
    return topic


async def end_of(log: Log, partition: Partition) -> int:
    return (await log.ends([partition]))[partition]


async def commit(writer: Writer, *writes: Records) -> None:
    async with writer.transaction() as transaction:
        await transaction.append(writes)


async def abort(writer: Writer, *writes: Records) -> None:
    with suppress(Abort):
        async with writer.transaction() as transaction:
            await transaction.append(writes)
            raise Abort


async def drain(reader: Reader) -> list[Batch]:
    batches: list[Batch] = []
    async with asyncio.timeout(DEADLINE):
        while not reader.finished:
            batches += await reader.read()
    return batches


async def take(reader: Reader, count: int) -> list[bytes | None]:
    """Read until at least `count` values have come."""
    values: list[bytes | None] = []
    async with asyncio.timeout(DEADLINE):
        while len(values) < count:
            values += values_of(await reader.read())
    return values


def values_of(batches: Sequence[Batch]) -> list[bytes | None]:
    return [value for batch in batches for value in batch.values.to_pylist()]


def header_of(batches: Sequence[Batch], name: str) -> list[bytes | None]:
    return [value for batch in batches for value in batch.header(name).to_pylist()]


async def read_batches(
    log: Log, partition: Partition, start: int | None = None, until: int | None = None
) -> list[Batch]:
    starts = await log.starts([partition]) if start is None else {partition: start}
    ends = await log.ends([partition]) if until is None else {partition: until}
    async with log.reader(starts, ends) as reader:
        batches = await drain(reader)
        assert reader.positions == ends
    return batches


async def read_values(
    log: Log, partition: Partition, start: int | None = None, until: int | None = None
) -> list[bytes | None]:
    return values_of(await read_batches(log, partition, start, until))


async def read_stored(log: Log, partition: Partition, start: int | None = None) -> list[Stored]:
    return [
        Stored(*fields)
        for batch in await read_batches(log, partition, start)
        for fields in zip(
            batch.offsets().tolist(),
            batch.keys().to_pylist(),
            batch.values.to_pylist(),
            batch.append_times.tolist(),
            strict=True,
        )
    ]


def mutated(data: bytes, chance: random.Random) -> bytes:
    """With a few bytes changed, lost or added."""
    changed = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(chance.choice([min(64, len(changed)), len(changed)]) or 1)
        piece = chance.choice([b"", b"\0", b"\xff" * 4, b"\xfe\xff\xff\xff\x07", chance.randbytes(1)])
        changed[at : at + chance.choice([len(piece), len(piece), 1])] = piece
    return bytes(changed)
