"""The `Log` protocol over another log, some of whose topics were restored."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from rowtide.errors import LogError
from rowtide.log.interface import (
    Log,
    Membership,
    Partition,
    Positions,
    Reader,
    Records,
    Topic,
    TopicSpec,
    Transaction,
    Writer,
)
from rowtide.log.leaps import is_lost
from rowtide.log.restored.places import Places
from rowtide.log.restored.reader import RestoredReader
from rowtide.log.restored.seams import TOPIC, Account, RestoredTopic


async def as_restored(log: Log) -> Log:
    """The log itself, unless it was restored from a backup."""
    if (topic := await log.find_topic(TOPIC)) is None:
        return log
    account = await Account.read(log, topic)
    if not account.is_finished:
        raise LogError("A restore into this log has not finished. Wait for it, or run rowtide restore again.")
    return RestoredLog(log, account.topics)


class _Names:
    """Topics and partitions as they are shown, and as they are stored."""

    def __init__(self, topics: Sequence[RestoredTopic]) -> None:
        self._stored = {each.shown: each.stored for each in topics}
        self._shown = {each.stored: each.shown for each in topics}

    def stored_topic(self, topic: Topic) -> Topic:
        return self._stored.get(topic, topic)

    def shown_topic(self, topic: Topic) -> Topic:
        return self._shown.get(topic, topic)

    def stored(self, partition: Partition) -> Partition:
        return Partition(self.stored_topic(partition.topic), partition.number)

    def shown(self, partition: Partition) -> Partition:
        return Partition(self.shown_topic(partition.topic), partition.number)

    def writes(self, writes: Sequence[Records]) -> list[Records]:
        return [replace(records, partition=self.stored(records.partition)) for records in writes]


class RestoredLog:
    """Groups keep their positions as they are shown."""

    def __init__(self, log: Log, topics: Sequence[RestoredTopic]) -> None:
        self._log = log
        self._names = _Names(topics)
        self._places = {
            shown: Places(log, stored, seam)
            for topic in topics
            for shown, stored, seam in zip(
                topic.shown.partitions, topic.stored.partitions, topic.seams, strict=True
            )
        }

    @property
    def cache_folder(self) -> Path:
        return self._log.cache_folder

    @property
    def home_folder(self) -> Path:
        return self._log.home_folder

    async def create_topics(self, specs: Sequence[TopicSpec]) -> list[Topic]:
        return list(map(self._names.shown_topic, await self._log.create_topics(specs)))

    async def find_topic(self, name: str) -> Topic | None:
        topic = await self._log.find_topic(name)
        return topic and self._names.shown_topic(topic)

    async def find_topics(self, prefix: str) -> list[Topic]:
        return list(map(self._names.shown_topic, await self._log.find_topics(prefix)))

    async def is_compacted(self, topic: Topic) -> bool:
        return await self._log.is_compacted(self._names.stored_topic(topic))

    async def delete_topics(self, topics: Collection[Topic]) -> None:
        await self._log.delete_topics(list(map(self._names.stored_topic, topics)))

    async def append(self, writes: Sequence[Records], *, atomic: bool = True) -> int:
        return await self._log.append(self._names.writes(writes), atomic=atomic)

    async def starts(self, partitions: Collection[Partition], *, since: int | None = None) -> Positions:
        async def shown(partition: Partition) -> int:
            at = stored[self._names.stored(partition)]
            if (places := self._places.get(partition)) is None:
                return at
            return await (places.since(since, at) if since and since > 0 else places.start(at))

        stored = await self._log.starts(list(map(self._names.stored, partitions)), since=since)
        return {partition: await shown(partition) for partition in partitions}

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        stored = await self._log.ends(list(map(self._names.stored, partitions)))
        ends = {self._names.shown(partition): end for partition, end in stored.items()}
        return {
            partition: self._places[partition].seam.shown(end) if partition in self._places else end
            for partition, end in ends.items()
        }

    def leaps(self, partition: Partition) -> Sequence[range]:
        places = self._places.get(partition)
        return [range(*each) for each in places.seam.leaps] if places else ()

    @asynccontextmanager
    async def reader(self, start: Positions, until: Positions | None = None) -> AsyncIterator[Reader]:
        places = {each: self._places[each] for each in start if each in self._places}
        stored_start = await self._stored(start)
        stored_until = None if until is None else await self._stored({each: until[each] for each in start})
        # A gap in the original may hide from the log underneath that a position was trimmed.
        early = [each for each in places if start[each] < places[each].seam.tail]
        kept = await self.starts(early) if early else {}
        lost = {
            each: start[each]
            for each in places
            if start[each] < kept.get(each, 0) or is_lost(self, each, start[each])
        }
        async with self._log.reader(stored_start, stored_until) as reader:
            yield RestoredReader(reader, places, start, until, stored_until or {}, lost) if places else reader

    @asynccontextmanager
    async def writer(self, name: str) -> AsyncIterator[Writer]:
        async with self._log.writer(name) as writer:
            yield _Writer(writer, self._names)

    @asynccontextmanager
    async def join(self, group: str) -> AsyncIterator[Membership]:
        async with self._log.join(group) as membership:
            yield _Membership(membership, self._names)

    async def committed(self, group: str, partitions: Collection[Partition]) -> Positions:
        found = await self._log.committed(group, list(map(self._names.stored, partitions)))
        return {self._names.shown(partition): position for partition, position in found.items()}

    async def trim(self, before: Positions) -> None:
        await self._log.trim(await self._stored(before))

    async def tidy(self) -> None:
        await self._log.tidy()

    async def close(self) -> None:
        await self._log.close()

    async def _stored(self, positions: Positions) -> dict[Partition, int]:
        return {
            self._names.stored(each): await self._places[each].stored(at) if each in self._places else at
            for each, at in positions.items()
        }


class _Writer:
    def __init__(self, writer: Writer, names: _Names) -> None:
        self._writer = writer
        self._names = names

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._writer.transaction() as transaction:
            yield _Transaction(transaction, self._names)


class _Transaction:
    def __init__(self, transaction: Transaction, names: _Names) -> None:
        self._transaction = transaction
        self._names = names

    @property
    def appended_at(self) -> int | None:
        return self._transaction.appended_at

    async def append(self, writes: Sequence[Records]) -> None:
        await self._transaction.append(self._names.writes(writes))

    async def advance(self, group: str, positions: Positions) -> None:
        await self._transaction.advance(
            group, {self._names.stored(each): at for each, at in positions.items()}
        )


class _Membership:
    def __init__(self, membership: Membership, names: _Names) -> None:
        self._membership = membership
        self._names = names

    @property
    def assigned(self) -> frozenset[Partition]:
        return frozenset(map(self._names.shown, self._membership.assigned))

    async def subscribe(self, topics: Collection[Topic]) -> None:
        await self._membership.subscribe(list(map(self._names.stored_topic, topics)))

    async def rejoin(self) -> None:
        await self._membership.rejoin()
