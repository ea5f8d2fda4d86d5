"""Keeps a copy of a log in a backup, a round at a time, until a round finds that nothing has changed.

A transaction that has a record below one round's ends has all its records below the next round's, and so has
whatever it read. So a round that finds nothing new proves that the copy is of one moment. It also proves that
compaction took nothing from it, since that needs a newer record.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import chain

from rowtide.archives.folder import Folder
from rowtide.catalog.archives import Archive
from rowtide.engine import Engine
from rowtide.errors import ArchiveDamaged, LogError, NotFound, PositionLost, TopicGone
from rowtide.log import Batch, Partition, Positions, Topic, read_span, restored
from rowtide.mediation.on_demand.topics import ANSWERS, QUESTIONS
from rowtide.producers import presence
from rowtide_agents.backup.contents import Contents, GroupPositions, PartitionCopy, TopicCopy
from rowtide_agents.backup.file import BackupWriter
from rowtide_agents.holds import holds
from rowtide_agents.roster import built_in_agents

OWN_PREFIX = "_rowtide."
OF_THE_MOMENT = {
    "_rowtide.clock",
    "_rowtide.tasks",
    presence.TOPIC,
    QUESTIONS.name,
    ANSWERS.name,
    restored.TOPIC,
}
"""These say nothing that is true of another log."""
_LONGEST_ROUND_SECONDS = 11 * 3600
"""Logs keep tombstones for a day, and one that two rounds both missed would bring its key back."""


class Copy:
    def __init__(self, engine: Engine, file: BackupWriter) -> None:
        self._engine = engine
        self._log = engine.log
        self._file = file
        self._topics: dict[Topic, TopicCopy] = {}
        self._groups: dict[str, list[GroupPositions]] = {}
        self._steps: dict[str, list[int]] = {}
        """By agent, how far its changelog had been copied when its positions were."""
        self._archives: dict[str, dict[str, str]] = {}

    def contents(self, taken_at: int) -> Contents:
        topics, groups = list(self._topics.values()), list(chain(*self._groups.values()))
        return Contents(taken_at=taken_at, topics=topics, groups=groups, archives=self._archives)

    async def is_whole_after_round(self) -> bool:
        began, is_whole = time.monotonic(), False
        try:
            is_whole = await self._round()
        except (NotFound, TopicGone):
            pass
        except PositionLost:
            await self._skip_trimmed()
        if time.monotonic() - began > _LONGEST_ROUND_SECONDS:
            raise LogError("The backup is too slow to be sure of having every delete. Give it a faster disk.")
        return is_whole

    async def _round(self) -> bool:
        """The ends come last. If they have not moved, the files and the positions go with the records."""
        await self._engine.catalog.refresh()
        has_other_topics = await self._list_topics()
        archives = self._engine.catalog.archives.all()
        self._archives = {each.id: await self._copy_archive(each) for each in archives}
        await self._copy_groups()
        ends = await self._log.ends([each for topic in self._topics for each in topic.partitions])
        return not (await self._copy_records(ends) or has_other_topics)

    async def _list_topics(self) -> bool:
        """Whether there are others than before."""
        topics = {each for each in await self._log.find_topics(OWN_PREFIX) if each.name not in OF_THE_MOMENT}
        tables = self._engine.catalog.tables()
        topics.update(topic for table in tables for topic in table.topics.values())
        before, suspenses = set(self._topics), {table.suspense for table in tables}
        starts = await self._log.starts([each for topic in topics - before for each in topic.partitions])
        for topic in topics - before:
            partitions = [self._empty(each, starts[each]) for each in topic.partitions]
            compacted = await self._log.is_compacted(topic)
            self._topics[topic] = TopicCopy(
                topic=topic, compacted=compacted, keeps_tombstones=topic in suspenses, partitions=partitions
            )
        self._topics = {topic: self._topics[topic] for topic in sorted(topics)}
        return topics != before

    def _empty(self, partition: Partition, start: int) -> PartitionCopy:
        leaps = [(leap.start, leap.stop) for leap in self._log.leaps(partition)]
        return PartitionCopy(start=start, end=start, leaps=leaps)

    async def _skip_trimmed(self) -> None:
        """Workers trim only what every agent has read, so the rest will do."""
        for topic, copy in self._topics.items():
            with suppress(TopicGone):
                for partition, start in (await self._log.starts(topic.partitions)).items():
                    if copy.partitions[partition.number].end < start:
                        copy.partitions[partition.number] = self._empty(partition, start)

    async def _copy_records(self, ends: Positions) -> bool:
        """Whether any were Rowtide's own."""
        copies = {each: self._topics[each.topic].partitions[each.number] for each in ends}
        shared = {table.tuples for table in self._engine.catalog.tables() if not table.is_view}
        has_changed = False
        async with read_span(self._log, {each: copy.end for each, copy in copies.items()}, ends) as batches:
            async for batch in batches:
                copy = copies[batch.partition]
                if len(batch.values):
                    copy.pieces.append(self._file.add_piece(batch))
                copy.end = batch.next_offset
                has_changed = has_changed or not _is_foreign(batch, shared)
        return has_changed

    async def _copy_groups(self) -> None:
        catalog, agents = self._engine.catalog, built_in_agents(self._engine)
        read = {agent.id: [*agent.inputs, agent.changelog] for agent in agents}
        owners = {table.id: table for table in catalog.tables()}
        read |= {hold.id: [*hold.inputs, *owners[hold.owner_id].topics.values()] for hold in holds(catalog)}
        # An agent's positions move only with its changelog, so a pause need not wait for the idle ones'.
        steps = {
            agent.id: [each.end for each in self._topics[agent.changelog].partitions]
            for agent in agents
            if agent.changelog in self._topics
        }
        due = [group for group in read if group not in steps or steps[group] != self._steps.get(group)]
        found = await asyncio.gather(*(self._positions_of(group, read[group]) for group in due))
        known = self._groups | dict(zip(due, found, strict=True))
        self._groups, self._steps = {group: known[group] for group in read}, steps

    async def _positions_of(self, group: str, topics: Collection[Topic]) -> list[GroupPositions]:
        """An adopted topic may have been deleted."""
        living = [each for each in sorted(set(topics)) if each in self._topics or await self._exists(each)]
        committed = await self._log.committed(group, [each for topic in living for each in topic.partitions])
        return [
            GroupPositions(group=group, topic=topic, positions=positions)
            for topic in living
            if any(positions := [committed[each] for each in topic.partitions])
        ]

    async def _exists(self, topic: Topic) -> bool:
        return await self._log.find_topic(topic.name) == topic

    async def _copy_archive(self, archive: Archive) -> dict[str, str]:
        """The files that count at one moment of this round."""
        folder, copied, missed = Folder(archive), self._archives.setdefault(archive.id, {}), None
        while True:
            files = [file for chain in await self._engine.archives.chains(archive) for file in chain.files()]
            try:
                for file in files:
                    if file.path not in copied:
                        content = await asyncio.to_thread(folder.content, file)
                        copied[file.path] = self._file.add_file(content)
                return {file.path: copied[file.path] for file in files}
            except ArchiveDamaged:
                # A merge may just have replaced it, and then it is not listed again.
                if missed == file:
                    raise
                missed = file


def _is_foreign(batch: Batch, shared: Collection[Topic]) -> bool:
    """Other Kafka clients do not pause. Nothing in the copy can have read what they have just written."""
    return batch.partition.topic in shared and not any(
        name.startswith("rowtide.") and batch.header(name).null_count < len(batch.values)
        for name in batch.header_names()
    )
