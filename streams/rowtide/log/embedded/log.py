"""The `Log` protocol over a folder."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Self

from rowtide.log.embedded import appending, compaction, directory, membership, space
from rowtide.log.embedded.database import Database
from rowtide.log.embedded.directory import PartitionState
from rowtide.log.embedded.failures import STORAGE_ERRORS, explain
from rowtide.log.embedded.locks import FileLock
from rowtide.log.embedded.reader import EmbeddedReader, starts_since
from rowtide.log.embedded.watcher import Watcher
from rowtide.log.embedded.writer import EmbeddedWriter, committed, take_name
from rowtide.log.interface import Membership, Partition, Positions, Reader, Records, Topic, TopicSpec, Writer


class EmbeddedLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watcher = Watcher(database)

    @classmethod
    async def open(cls, folder: Path, *, timeout: float) -> Self:
        """Open the log in a folder, and create both if they are missing."""
        return cls(await asyncio.to_thread(Database, folder, timeout))

    @property
    def cache_folder(self) -> Path:
        return self._database.folder / "cache"

    @property
    def home_folder(self) -> Path:
        return self._database.folder

    async def create_topics(self, specs: Sequence[TopicSpec]) -> list[Topic]:
        peek = self._database.peek
        found = [topic for spec in specs if (topic := peek(partial(directory.find_matching, spec=spec)))]
        if len(found) == len(specs):
            return found
        return await self._database.write(partial(directory.create, specs=specs))

    async def find_topic(self, name: str) -> Topic | None:
        return self._database.peek(partial(directory.find, name=name))

    async def find_topics(self, prefix: str) -> list[Topic]:
        return [topic for topic in self._database.peek(directory.topics) if topic.name.startswith(prefix)]

    async def is_compacted(self, topic: Topic) -> bool:
        return all(state.compacted for state in self._states(topic.partitions).values())

    async def delete_topics(self, topics: Collection[Topic]) -> None:
        await self._database.write(partial(directory.delete, topics=topics))
        self._watcher.announce()
        await space.reclaim(self._database)

    async def append(self, writes: Sequence[Records], *, atomic: bool = True) -> int:
        encoded = await appending.encode(writes)
        appended_at = await self._database.write(
            partial(appending.append, writes=encoded, transactional=atomic)
        )
        self._watcher.announce()
        return appended_at

    async def starts(self, partitions: Collection[Partition], *, since: int | None = None) -> Positions:
        if since is not None:
            return await self._database.read(partial(starts_since, partitions=partitions, since=since))
        return {partition: state.start for partition, state in self._states(partitions).items()}

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        return {partition: state.end for partition, state in self._states(partitions).items()}

    def leaps(self, partition: Partition) -> Sequence[range]:
        return ()

    @asynccontextmanager
    async def reader(self, start: Positions, until: Positions | None = None) -> AsyncIterator[Reader]:
        self._states(start.keys())
        yield EmbeddedReader(self._database, self._watcher, start, until)

    @asynccontextmanager
    async def writer(self, name: str) -> AsyncIterator[Writer]:
        epoch = await self._database.write(partial(take_name, name=name))
        with closing(EmbeddedWriter(self._database, self._watcher, name, epoch)) as writer:
            yield writer

    def join(self, group: str) -> AbstractAsyncContextManager[Membership]:
        return membership.join(self._database, group)

    async def committed(self, group: str, partitions: Collection[Partition]) -> Positions:
        return self._database.peek(partial(committed, group=group, partitions=partitions))

    async def trim(self, before: Positions) -> None:
        await self._database.write(partial(space.trim, before=before))
        await space.reclaim(self._database)

    async def tidy(self) -> None:
        try:
            with closing(FileLock(self._database.folder / "tidy.lock")) as lock:
                if lock.try_acquire():  # Otherwise someone else is doing the same work.
                    await compaction.compact(self._database)
                    await space.reclaim(self._database)
        except STORAGE_ERRORS as error:
            raise explain(error, self._database.folder) from error

    async def close(self) -> None:
        self._watcher.close()
        await self._database.close()

    def _states(self, partitions: Collection[Partition]) -> dict[Partition, PartitionState]:
        return self._database.peek(partial(directory.states, partitions=partitions))
