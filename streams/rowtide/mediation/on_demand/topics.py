"""The two topics that carry questions and answers, so that neither end need be able to reach the other."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from rowtide.arrays import binary
from rowtide.engine import Engine
from rowtide.errors import TopicGone
from rowtide.formats import dump_versioned, load_versioned
from rowtide.log import Log, Partition, Records, Topic, TopicSpec
from rowtide.mediation.on_demand.messages import LONGEST_SECONDS, Piece

FORMAT = 1

QUESTIONS = TopicSpec("_rowtide.questions", 1)
"""With one partition, so that everyone agrees on who took a question first."""
ANSWERS = TopicSpec("_rowtide.answers", 8)
"""A query reads past the other answers in its partition, so there are several."""

_KEPT_SECONDS = {QUESTIONS: LONGEST_SECONDS + 60, ANSWERS: 120}


class Found(NamedTuple):
    questions: Partition
    answers: Topic

    def answers_to(self, question_id: str) -> Partition:
        return Partition(self.answers, int(question_id[:2], 16) % self.answers.partition_count)


class Topics:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._found: Found | None = None

    async def find(self) -> Found:
        """They are made if they are missing."""
        if not self._found:
            questions, answers = await self._log.create_topics([QUESTIONS, ANSWERS])
            self._found = Found(Partition(questions, 0), answers)
        return self._found

    @asynccontextmanager
    async def using(self) -> AsyncIterator[Found]:
        try:
            yield await self.find()
        except TopicGone:
            self._found = None
            raise

    async def note(self, producer_id: str, question_ids: Sequence[str], event: Mapping[str, Any]) -> None:
        """That these questions are `asked`, `taken` by an instance, or `withdrawn`."""
        async with self.using() as found:
            await self._append(found.questions, [f"{producer_id}/{id}" for id in question_ids], event)

    async def answer(self, piece: Piece) -> None:
        async with self.using() as found:
            await self._append(found.answers_to(piece.question), [piece.question], piece.model_dump())

    async def _append(self, partition: Partition, keys: Sequence[str], content: Mapping[str, Any]) -> None:
        value = dump_versioned(content, FORMAT)
        records = Records(partition, binary([value] * len(keys)), binary([key.encode() for key in keys]))
        await self._log.append([records], atomic=False)


def parse(value: bytes) -> dict[str, Any]:
    return load_versioned("A message of an on-demand producer", value, FORMAT)


async def clear_old(engine: Engine) -> None:
    """For housekeeping: producers that have lapsed, and the questions and answers that nobody waits for."""
    await engine.presence.clear_lapsed()
    for spec, seconds in _KEPT_SECONDS.items():
        if topic := await engine.log.find_topic(spec.name):
            since = await engine.presence.now() - seconds * 1000
            await engine.log.trim(await engine.log.starts(topic.partitions, since=since))
