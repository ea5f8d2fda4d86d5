"""Turns a source's changes to one table into tuples."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers, binary, pick
from rowtide.catalog import Table
from rowtide.catalog.connectors import Connector
from rowtide.connectors.events import Changes, Op
from rowtide.connectors.naming import ROW_ID
from rowtide.connectors.sourcing import row_ids
from rowtide.connectors.sourcing.filtering import filtered, refusals_of
from rowtide.connectors.sourcing.gaps import NEVER_RETRIED, Gaps, Refusals, indexes_of
from rowtide.connectors.sourcing.jottings import Jottings
from rowtide.connectors.sourcing.pending import Part, Pending
from rowtide.connectors.sourcing.prior import Prior
from rowtide.connectors.sourcing.tables import Layout
from rowtide.connectors.sourcing.typed import Given, Typed, renamed, with_kept_values
from rowtide.engine import Engine
from rowtide.errors import Refusal
from rowtide.publishing.encoder import Author, Encoder
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.outgoing import Outgoing
from rowtide.sql.conditions import Condition
from rowtide_schemas.arrays import present, scatter
from rowtide_schemas.conform import conform
from rowtide_schemas.keys import encode_keys
from rowtide_schemas.schema import RecordSchema


class Feed:
    """It outlives changes of shape, which may come in the midst of a transaction."""

    layout: Layout
    table: Table

    def __init__(self, engine: Engine, connector: Connector, pending: Pending, ahead: int) -> None:
        self.ahead = ahead
        """How many of the rows to come are in the log already."""
        self._engine = engine
        self._origin = connector.origin
        self._pending = pending
        self._is_truncated = False
        self._stale, self._gaps = Jottings(), Gaps(engine, connector.origin)

    def fit(self, layout: Layout, table: Table) -> None:
        definition = table.definition
        self.layout, self.table = layout, table
        self._names = {outside: definition.column(name).name for outside, name in layout.names.items()}
        self._key = () if layout.has_row_ids else definition.key
        # A row's digest must not change when somebody widens the table.
        types = layout.definition if layout.has_row_ids else definition
        columns = (replace(types.column(name), name=name) for name in self._names.values())
        self._schema = RecordSchema.build(
            "given", None, (replace(each, nullable=each.name not in self._key) for each in columns)
        )
        self._condition = layout.condition(self._engine)
        self._encoder = Encoder(definition, table.schema_id, self._engine.batch_duck, Author(self._origin))

    async def find_gaps(self) -> None:
        if self._is_copy:
            await self._gaps.load(self.table)

    async def take(self, changes: Changes[Any]) -> Part:
        skipped = min(self.ahead, len(changes))
        changes, self.ahead = changes.part(skipped), self.ahead - skipped
        given, typed, unfit = await asyncio.to_thread(self._typed, changes)
        refusals = await asyncio.to_thread(self._unfit, given, unfit) if len(unfit) else []
        if changes.kept:
            typed, incomplete = await self._completed(typed, changes)
            refusals += [(NEVER_RETRIED, each) for each in incomplete]
        if self._condition:
            typed, undecided = await asyncio.to_thread(self._filtered, self._condition, typed, changes)
            refusals += [(NEVER_RETRIED, each) for each in undecided]
        if self.layout.has_row_ids:
            typed = await self._identified(typed)
        return await asyncio.to_thread(self._encoded, changes, typed, refusals)

    def publish(self, batch: InputBatch) -> Part:
        encoded, schema = self._encoder.encode(batch), self.table.definition.schema
        tuples, refusals = encoded.tuples, list(encoded.refusals)
        if self._condition and len(batch.rows):
            rows, faults = conform(batch.rows, schema, self._encoder.computed)
            passes, undecided = filtered(self._engine.batch_duck, self._condition, rows, schema)
            tested = np.delete(np.arange(len(batch.rows)), [fault.row for fault in faults])
            tuples = tuples.take(np.flatnonzero(np.isin(encoded.rows, tested[passes])))
            verdicts = dict(zip(np.take(batch.numbers, tested).tolist(), passes.tolist(), strict=True))
            wanted = ((stage, each) for stage, each in refusals if verdicts.get(each.row, True))
            refusals = [(stage if each.row in verdicts else NEVER_RETRIED, each) for stage, each in wanted]
            numbers = np.take(batch.numbers, tested)
            refusals += [(NEVER_RETRIED, each) for each in refusals_of(undecided, rows, batch.place, numbers)]
        return self._part(tuples, self._gaps.suspend(refusals))

    async def truncate(self) -> None:
        """From here to the commit, every row is taken, since a snapshot does not repeat itself exactly."""
        self._stale.close()
        self._is_truncated, self.ahead = True, 0
        if self.table.definition.key:
            await self._prior().note_keys(self._stale)

    def forget_gaps(self) -> Iterator[Part]:
        return (self._part(Outgoing.deletes(binary([])), word) for word in self._gaps.replace_all())

    def sweep(self) -> Iterator[Part]:
        """Deletes of the rows that have not been given again since `truncate`."""
        self._is_truncated = False
        for keys, _ in self._stale.drain():
            yield self._part(Outgoing.deletes(keys))

    def close(self) -> None:
        self._stale.close()
        self._gaps.ids.close()

    @property
    def _is_copy(self) -> bool:
        return self.layout.is_database and bool(self.table.definition.key)

    def _part(self, tuples: Outgoing, suspended: Outgoing | None = None) -> Part:
        return Part(self.layout.outside, self.table, tuples, self._origin.encode(), suspended)

    def _prior(self) -> Prior:
        return Prior(
            self._engine, self.table, self._origin.encode(), self._pending.parts_of(self.layout.outside)
        )

    def _typed(self, changes: Changes[Any]) -> tuple[Given, Typed, Integers]:
        """In a copy, a row that does not fit goes on as a delete, so that its key is known."""
        given = renamed(changes, self._names, self._key)
        typed, unfit = Typed.of(given, changes.are(Op.DELETE), self._schema)
        if len(unfit) and self._is_copy and self._key:
            ops = np.array(np.broadcast_to(changes.ops, len(changes)), np.uint8)
            ops[unfit] = Op.DELETE
            changes = replace(changes, ops=ops)
            typed, _ = Typed.of(renamed(changes, self._names, self._key), ops == Op.DELETE, self._schema)
        return given, typed, unfit

    async def _completed(self, typed: Typed, changes: Changes[Any]) -> tuple[Typed, list[Refusal]]:
        keys = self._keys(typed)
        former = keys.filter(np.isin(typed.indexes, [each.key_at for each in changes.kept]))
        prior = await self._prior().rows(set(former.to_pylist()))
        return await asyncio.to_thread(with_kept_values, typed, keys.to_pylist(), changes, self._names, prior)

    def _filtered(
        self, condition: Condition, typed: Typed, changes: Changes[Any]
    ) -> tuple[Typed, list[Refusal]]:
        """A row that an update takes out is deleted. One that fails goes on as a delete, for its key."""
        passes, faults = filtered(self._engine.batch_duck, condition, typed.rows, self._schema)
        faults = [each for each in faults if not typed.deleted[each.row]]
        leaves = ~passes & changes.are(Op.UPSERT)[typed.indexes]
        leaves[[each.row for each in faults]] = True
        deleted = typed.deleted | (leaves & bool(self._key))
        undecided = refusals_of(faults, typed.rows, f"{self.layout.outside} row", typed.indexes + 1)
        return typed._replace(deleted=deleted).keep(passes | deleted), undecided

    async def _identified(self, typed: Typed) -> Typed:
        digests, living = await asyncio.to_thread(row_ids.digests, typed.rows, self._schema), []
        if wanted := {digests[row] for row in np.flatnonzero(typed.deleted)}:
            living = await self._prior().keys_starting(wanted, row_ids.DIGEST_LENGTH)
        if living and self._stale:
            living = binary(living).filter(self._stale.get(binary(living)).is_null()).to_pylist()
        living = list(dict.fromkeys([*living, *self._gaps.ids.keys_starting(wanted)]))
        ids = await asyncio.to_thread(row_ids.row_ids, digests, typed.deleted, living)
        return typed._replace(rows=typed.rows.append_column(ROW_ID, ids)).keep(present(ids))

    def _encoded(self, changes: Changes[Any], typed: Typed, refusals: Refusals) -> Part:
        """A database's refused update is a delete, since it no longer has the old row."""
        upserts = typed.keep(~typed.deleted)
        encoded = self._encoder.encode(self._input(upserts.rows, upserts.indexes))
        tuples, indexes = encoded.tuples, upserts.indexes[encoded.rows]
        refusals = [*refusals, *encoded.refusals]
        is_refused = np.isin(typed.indexes, indexes_of(refusals))
        is_outdated = changes.are(Op.UPSERT)[typed.indexes] & (typed.deleted | self._is_copy)
        deletes = typed.keep(np.where(is_refused, is_outdated, typed.deleted))
        if len(deletes.rows):
            indexes = np.concatenate([indexes, deletes.indexes])
            order, gone = np.argsort(indexes), Outgoing.deletes(self._keys(deletes))
            tuples, indexes = Outgoing.concat([tuples, gone]).take(order), indexes[order]
        if changes.times is not None:
            tuples = tuples.dated(pick(changes.times, indexes))
        if self._stale:
            self._stale.put(tuples.batch["key"], pa.nulls(len(indexes), pa.binary()))
        origins = self._origin.encode() if changes.origins is None else pick(changes.origins, indexes)
        if self._is_copy and (refusals or self._gaps.ids):
            keys = scatter([(typed.indexes, self._keys(typed))], len(changes), pa.binary())
            suspended = self._gaps.withhold(refusals, keys)
        else:
            suspended = self._gaps.suspend(refusals)
        counted = 0 if self._is_truncated else len(changes)
        return Part(self.layout.outside, self.table, tuples, origins, suspended, counted, indexes)

    def _unfit(self, given: Given, unfit: Integers) -> Refusals:
        found = self._encoder.encode(self._input(_taken(given, unfit), unfit)).refusals
        return [(NEVER_RETRIED if self._condition else stage, each) for stage, each in found]

    def _keys(self, typed: Typed) -> pa.Array:
        return encode_keys(typed.rows, self.table.definition.key_columns)

    def _input(self, rows: Given, indexes: Integers) -> InputBatch:
        return InputBatch(rows, indexes + 1, f"{self.layout.outside} row")  # type: ignore[arg-type]


def _taken(given: Given, rows: Integers) -> Given:
    return given.take(rows) if isinstance(given, pa.RecordBatch) else [given[row] for row in rows]
