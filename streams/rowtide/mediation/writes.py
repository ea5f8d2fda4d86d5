"""Writes to a foreign table, which go to the source of one of its producers."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from rowtide.access.access import Access
from rowtide.access.guard import outside_grants, refuse_outside
from rowtide.access.sight import Sight
from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.catalog.producers import ON_DEMAND, Producer
from rowtide.connectors.events import Op
from rowtide.errors import Forbidden, MissingSource, QueryError
from rowtide.mediation.delivery import Delivery, Part
from rowtide.mediation.mediator import Mediator
from rowtide.mediation.replacing import among, latest, stored_rows, whole_source
from rowtide.mediation.roster import Member, Roster
from rowtide.mediation.routing import holds, homes, judged_columns
from rowtide.mediation.suppliers import BadRow, Unanswered
from rowtide.publishing.committer import Committer
from rowtide.publishing.idempotency import Idempotency
from rowtide.publishing.outgoing import Outgoing
from rowtide.results import Result
from rowtide_schemas import codec
from rowtide_schemas.arrays import Mask
from rowtide_schemas.conform import conform_column


class ForeignTarget:
    """One statement or publish. Everything is checked before any source is written to."""

    def __init__(self, mediator: Mediator, committer: Committer, access: Access, table: Table) -> None:
        self.id = table.id
        self.definition = table.definition
        self.writable: Collection[str] | None = None
        self._mediator = mediator
        self._delivery = Delivery(mediator, committer, access, table)
        self._contention = committer.contention
        self._access = access
        self._table = table
        self._duck = mediator.engine.batch_duck
        self._written_to: dict[str, None] = {}

    def for_rows(self) -> "ForeignTarget":
        sight = self._access.sight(self._table, "INSERT")
        self.writable = sight.columns if sight else None
        return self

    def require_suspense(self) -> None:
        raise QueryError(f"{self._table.name} is a foreign table, which has no suspense. Leave on_error out.")

    def check_clocks(self, newest: int | None) -> None:
        """No reader judges its rows by when they came."""

    async def write(self, chunk: Outgoing, *, atomic: bool, once: Idempotency | None) -> int:
        # Each source has a key of its own, which need not be the table's.
        async with self._contention.turn(self._access, self._table, keys=None):
            return await self._write(chunk, atomic, once)

    async def _write(self, chunk: Outgoing, atomic: bool, once: Idempotency | None) -> int:
        rows, _ = await asyncio.to_thread(codec.decode, chunk.batch["value"], self.definition.schema)
        roster = await self._roster()
        sight = self._access.sight(self._table, "INSERT")
        outside = await asyncio.to_thread(outside_grants, sight, rows) if sight else np.zeros(len(rows), bool)
        user = self._access.account.name if self._access.account else ""
        replacing, parts = np.zeros(len(rows), bool), list[Part]()
        if sight:
            refuse_outside(sight, outside, replacing, user)
        for producer, own in (await self._homes(roster, rows, atomic=atomic)).items():
            part = keep(rows, own)
            await self._require_sole_holder(roster, producer, part)
            winners, replacing[own] = await self._replacements(producer, part, sight)
            parts.append(Part(producer.entry, winners, Op.UPSERT))
        if sight:
            refuse_outside(sight, outside, replacing, user)
        return 0 if await self._delivery.make(parts, once) else len(rows)

    async def identifying_columns(self) -> list[str]:
        """What `delete` must be told of each row."""
        schema, producers = self.definition.schema, (await self._roster()).producers
        if not any(each.entry.key for each in producers):
            raise QueryError(
                f"No source of {self._table.name} has a unique key, so it has no rows to delete."
            )
        needed = {name for each in producers for name in (*each.entry.key, *judged_columns(each, schema))}
        names = [name for name in schema.names if name in {*needed, *self.definition.key}]
        sight = self._access.deletable(self._table)
        if sight and not all(map(sight.always_shows, names)):
            raise Forbidden(
                f"DELETE also needs SELECT on the columns that tell where a row of {self._table.name} is."
            )
        return names

    async def delete(self, doomed: Result, once: Idempotency | None) -> None:
        def conformed() -> pa.RecordBatch:
            found, column = doomed.to_arrow(), self.definition.column
            return pa.record_batch(
                {name: conform_column(found[name], column(name))[0] for name in doomed.columns}
            )

        if not len(doomed):
            return
        rows, roster = await asyncio.to_thread(conformed), await self._roster()
        [producer] = await self._homes(roster, rows, atomic=True)
        key = producer.entry.key
        if not key or any(name not in doomed.columns or rows[name].null_count for name in key):
            raise QueryError(f"The {self._named(producer.entry)} has no unique key to delete these rows by.")
        await self._require_sole_holder(roster, producer, rows)
        await self._delivery.make([Part(producer.entry, rows.select(key), Op.DELETE)], once)

    async def _roster(self) -> Roster:
        catalog = self._mediator.engine.catalog
        await catalog.refresh()
        return await self._mediator.roster(catalog.current(self._table))

    async def _homes(self, roster: Roster, rows: pa.RecordBatch, *, atomic: bool) -> Mapping[Member, Mask]:
        found = await asyncio.to_thread(homes, roster, rows, self._duck)
        self._written_to |= dict.fromkeys(producer.entry.name for producer in found)
        if atomic and len(self._written_to) > 1:
            first, second, *_ = self._written_to
            raise QueryError(
                f"These rows are for the producers {first} and {second} of {self._table.name}, "
                "which cannot be written to as one. Write to each in turn."
            )
        for entry in (producer.entry for producer in found if producer.entry.connector == ON_DEMAND):
            raise QueryError(f"The {self._named(entry)} is a function, which can only be read.")
        return found

    async def _require_sole_holder(self, roster: Roster, producer: Member, rows: pa.RecordBatch) -> None:
        """Or else a row that is written might lose to another, and one that is deleted would uncover it."""
        if not (key := self.definition.key):
            return
        if not producer.entry.key or not set(producer.entry.key) <= {*key, *producer.pinned}:
            raise QueryError(
                f"The {self._named(producer.entry)} does not keep ({', '.join(key)}) unique, "
                "so its rows cannot be replaced or deleted."
            )
        for rival in roster.overlapping(producer.predicate.only(key)):
            if rival is not producer and len(await self._stored(rival, key, rows.select(key))):
                raise QueryError(
                    f"The producers {producer.entry.name} and {rival.entry.name} of {self._table.name} would "
                    "both have to change, since the second has one of these keys. Delete it there first."
                )

    async def _replacements(
        self, producer: Member, rows: pa.RecordBatch, sight: Sight | None
    ) -> tuple[pa.RecordBatch, Mask]:
        """What to write, and which of the rows would replace one that is outside the grants."""
        entry, schema, time = producer.entry, self.definition.schema, self.definition.options.event_time
        if not entry.key:
            return rows, np.zeros(len(rows), bool)
        stored = rows[:0]
        if sight or time or entry.where:
            stored = await self._stored(whole_source(producer), schema.names, rows.select(entry.key))

        def judged() -> tuple[pa.RecordBatch, Mask]:
            if not holds(producer, stored, schema, self._duck).all():
                raise QueryError(
                    f"The source of the {self._named(entry)} has one of these keys in a row that is outside "
                    "its predicate, and that would be lost. Nothing was written."
                )
            hidden = keep(stored, outside_grants(sight, stored)) if sight and len(stored) else stored[:0]
            winners = keep(rows, latest(stored, rows, entry.key, time))
            return winners, among(rows, hidden.select(entry.key))

        return await asyncio.to_thread(judged)

    async def _stored(self, producer: Member, names: Sequence[str], keys: pa.RecordBatch) -> pa.RecordBatch:
        is_admin = self._access.is_admin
        try:
            return await stored_rows(self._mediator.supplier(self._table, producer), names, keys)
        except Unanswered as failure:
            cause = failure if is_admin else failure.summary
            raise MissingSource(f"The {self._named(producer.entry)} {cause}. Nothing was written.") from None
        except BadRow as error:
            raise QueryError(str(error) if is_admin else error.summary) from None

    def _named(self, entry: Producer) -> str:
        return f"{entry} of {self._table.name}"
