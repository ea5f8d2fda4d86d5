"""What tables know about the topics that they adopt, which others write, trim and keep the schemas of.

Such a record's timestamp may be its producer's, and its schema id another registry's. So the first reader to
meet an id asks what it means and keeps the answer in the catalog, where every other reader finds the same.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import TTLCache

from rowtide.arrays import Integers
from rowtide.catalog.journal import Draft, Journal
from rowtide.catalog.outside import OutsideRegistry
from rowtide.catalog.registry import Registry
from rowtide.catalog.subjects import Subjects
from rowtide.catalog.table import Table, belongings_prefix, table_key, topic_specs
from rowtide.errors import NotFound, QueryError, SchemaError, TableChanged
from rowtide.log import Batch, Log, Positions, Topic
from rowtide_schemas import codec
from rowtide_schemas.arrays import present

_COUNT_EVERY_SECONDS = 5


class Meaning(NamedTuple):
    """What an id means in one adopted topic."""

    schema: str | None = None
    refused_before: Sequence[int] = ()
    """By partition. Earlier records used the id while it meant nothing, and stay invalid."""
    reason: str = ""

    def refused_in(self, batch: Batch) -> int:
        return self.refused_before[batch.partition.number] if self.refused_before else 0


class Adoptions:
    def __init__(self, log: Log, journal: Journal, registry: Registry, subjects: Subjects) -> None:
        self._log = log
        self._journal = journal
        self._registry = registry
        self._subjects = subjects
        self._counted = TTLCache[str, bool](maxsize=10_000, ttl=_COUNT_EVERY_SECONDS)

    async def topic(self, name: str) -> Topic:
        if name.startswith(("_rowtide.", "__")):
            raise QueryError(f"The topic {name} is Rowtide's or Kafka's own, and cannot be adopted.")
        self.refuse_shared(name)
        if topic := await self._log.find_topic(name):
            return topic
        raise NotFound(f"There is no topic {name} to adopt.")

    def refuse_shared(self, name: str) -> None:
        for _, stored in self._journal.items("table/"):
            if name in (
                stored["options"].get("topic"),
                *(spec.name for spec in topic_specs(stored).values()),
            ):
                raise QueryError(
                    f"The topic {name} belongs to the table {stored['database']}.{stored['name']}."
                )

    async def latest_schema(self, registry: str | None, subject: str) -> str:
        if registry:
            return await OutsideRegistry(registry).latest(subject)
        if versions := self._subjects.get(subject).listed():
            return self._registry.text(versions[-1].schema_id)
        raise NotFound(f"There is no subject {subject}. Name the topic's subject or registry as an option.")

    async def learn(self, table: Table, batches: Sequence[Batch]) -> None:
        """Call this before reading the batches. An outage of the registry raises a transient error."""
        if table.adoption and table.id not in self._counted:
            await self.require_same_partitions(table)
            self._counted[table.id] = True
        for batch in batches if table.adoption else ():
            ids, offsets = schema_ids(batch), batch.offsets()
            for schema_id in np.unique(ids[ids >= 0]).tolist():
                last = int(offsets[ids == schema_id][-1])
                if not self._is_settled(table, schema_id, batch, last):
                    await self._journal.refresh()
                if not self._is_settled(table, schema_id, batch, last):
                    await self._ask(table, schema_id)

    async def require_same_partitions(self, table: Table) -> None:
        """Readers would miss the records of any new ones."""
        topic = table.tuples
        now = await self._log.find_topic(topic.name)
        if now and now.id == topic.id and now != topic:
            raise QueryError(
                f"The topic {topic.name} has gained partitions. Drop {table.name} and adopt it again."
            )

    def meaning(self, table: Table, schema_id: int) -> Meaning:
        if stored := self._journal.get(_meaning_key(table, schema_id)):
            return Meaning(**stored)
        raise TableChanged(f"The topic of {table.name} has a schema that is new to this process. Try again.")

    def refusals(self, table: Table, batch: Batch) -> dict[int, str]:
        """By index, the records whose ids meant nothing when they were written."""
        ids, offsets, found = schema_ids(batch), batch.offsets(), dict[int, str]()
        for schema_id in np.unique(ids[ids >= 0]).tolist():
            meaning = self.meaning(table, schema_id)
            early = np.flatnonzero((ids == schema_id) & (offsets < meaning.refused_in(batch)))
            found |= dict.fromkeys(early.tolist(), meaning.reason)
        return found

    async def skip_removed(self, table: Table, positions: Positions) -> Positions:
        """Where folding the table goes on from, given that its topic's retention waits for nobody."""
        if not table.adoption:
            return positions
        starts, first = await self._log.starts(list(positions)), table.adoption.starts
        missed = any(start > max(positions[each], first[each.number]) for each, start in starts.items())
        if missed and not self.has_missed(table):
            await self._journal.change(partial(_keep, table=table, key=_missed_key(table), value=True))
        return {partition: max(start, positions[partition]) for partition, start in starts.items()}

    def has_missed(self, table: Table) -> bool:
        """Whether the topic has removed records, since it was adopted, that had not been folded."""
        return bool(self._journal.get(_missed_key(table)))

    def _is_settled(self, table: Table, schema_id: int, batch: Batch, offset: int) -> bool:
        meaning = Meaning(**self._journal.get(_meaning_key(table, schema_id)) or {})
        return meaning.schema is not None or offset < meaning.refused_in(batch)

    async def _ask(self, table: Table, schema_id: int) -> None:
        # The ends come first, so whatever lies below them was written before the registry answered.
        ends = await self._log.ends(table.tuples.partitions)
        try:
            answer = Meaning(await self._text(table, schema_id))
        except (NotFound, SchemaError) as error:
            reason = f"no schema has the id {schema_id}" if isinstance(error, NotFound) else str(error)
            answer = Meaning(None, [ends[partition] for partition in table.tuples.partitions], reason)

        def write(draft: Draft) -> None:
            key = _meaning_key(table, schema_id)
            known = Meaning(**draft.get(key) or answer._asdict())
            if draft.get(key) is None or known.schema is None:
                before = list(map(max, known.refused_before, answer.refused_before)) or known.refused_before
                _keep(draft, table, key, Meaning(answer.schema, before, known.reason)._asdict())

        await self._journal.change(write)

    async def _text(self, table: Table, schema_id: int) -> str:
        if reference := table.definition.options.registry:
            return await OutsideRegistry(reference).text(schema_id)
        await self._journal.refresh()
        return self._registry.text(schema_id)


def schema_ids(batch: Batch) -> Integers:
    """The id that each record is read by: its value's or, for a tombstone, its key's. -1 for none."""
    ids = codec.schema_ids(batch.values)
    if batch.values.null_count:
        return np.where(present(batch.values), ids, codec.schema_ids(batch.keys()))
    return ids


def _keep(draft: Draft, table: Table, key: str, value: Any) -> None:
    """Set one of a table's belongings, unless that would outlive the table."""
    stored = draft.get(table_key(table.name))
    if not stored or (stored["id"], stored["state"]) != (table.id, "ready"):
        raise NotFound(f"Table {table.name} has been dropped.")
    draft.set(key, value)


def _meaning_key(table: Table, schema_id: int) -> str:
    return f"{belongings_prefix(table.id)}id/{schema_id}"


def _missed_key(table: Table) -> str:
    return f"{belongings_prefix(table.id)}missed"
