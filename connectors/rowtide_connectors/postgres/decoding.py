"""Turns the stream's messages into changes of the tables that have had their snapshots."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rowtide.arrays import Integers
from rowtide.connectors import ConnectorError, Event, Truncate
from rowtide_connectors.postgres import rows
from rowtide_connectors.postgres.copies import Copies
from rowtide_connectors.postgres.pgoutput import (
    DELETE,
    INSERT,
    RELATION,
    TRUNCATE,
    UPDATE,
    Messages,
    Relation,
)
from rowtide_connectors.postgres.position import lsn_text
from rowtide_connectors.postgres.tables import Table


class Decoder:
    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._relations: dict[int, Relation] = {}
        self._unchecked: set[int] = set()
        self._transaction = (0, 0)

    def events(self, messages: Messages) -> Iterator[Event]:
        try:
            yield from self._events(messages)
        except (LookupError, ValueError, struct.error) as error:
            place = lsn_text(self._transaction[0])
            raise ConnectorError(f"PostgreSQL's stream cannot be read near {place}: {error!r:.200}") from None

    def _events(self, messages: Messages) -> Iterator[Event]:
        start = 0
        for index in messages.where(RELATION, TRUNCATE).tolist():
            relation = messages.relation(index) if messages.kinds[index] == RELATION else None
            # Most only repeat themselves, or come before their table's first row.
            if relation is None or self._relations.get(relation.oid, relation) != relation:
                yield from self._changes(messages.part(start, index))
                start = index
            if relation is None:
                yield from self._truncates(messages.truncated(index))
            elif self._relations.get(relation.oid) != relation:
                self._relations[relation.oid] = relation
                self._unchecked.add(relation.oid)
        yield from self._changes(messages.part(start, len(messages.kinds)))

    def _changes(self, messages: Messages) -> Iterator[Event]:
        if not len(messages.kinds):
            return
        transactions, indexes = (
            messages.transactions(self._transaction),
            messages.where(INSERT, UPDATE, DELETE),
        )
        self._transaction = tuple(transactions[-1].tolist())
        lsns, oids = transactions[indexes, 0], messages.numbers(messages.bodies[indexes], ">u4")
        places = {oid: np.flatnonzero(oids == oid) for oid in np.unique(oids).tolist()}
        for oid, each in places.items():
            yield from self._check(oid, *transactions[indexes[each[-1]]].tolist())

        taken = defaultdict[str, list[Integers]](list)
        for oid, each in places.items():
            if table := self._following(oid, int(lsns[each[-1]])):
                taken[table.shape.name].append(
                    each[lsns[each] >= self._copies.current[table.shape.name].since]
                )
        for name, parts in taken.items():
            if name in self._copies.current:
                merged = np.sort(np.concatenate(parts))
                yield from self._runs(messages, indexes[merged], oids[merged], self._copies.tables[name])

    def _runs(self, messages: Messages, indexes: Integers, oids: Integers, table: Table) -> Iterator[Event]:
        """Partitions may have their columns in different orders."""
        distinct, inverse = np.unique(oids, return_inverse=True)
        layouts = [[name for name, _, _ in self._relations[oid].columns] for oid in distinct.tolist()]
        codes = np.array([layouts.index(each) for each in layouts])[inverse]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]):
            yield rows.changes(messages, indexes[start:stop], layouts[codes[start]], table.shape)

    def _truncates(self, oids: list[int]) -> Iterator[Event]:
        for oid in oids:
            yield from self._check(oid, *self._transaction)
            if table := self._following(oid, self._transaction[0]):
                if table.is_partitioned:
                    self._copies.tear(table)
                else:
                    yield Truncate(table.shape.name)

    def _check(self, oid: int, lsn: int, transaction: int) -> Iterator[Event]:
        """The catalog may have news of a relation that is not as expected."""
        table = self._copies.by_leaf.get(oid)
        if oid in self._unchecked and not (table and self._is_in_snapshot(table, lsn)):
            self._unchecked.remove(oid)
            if not (table and _fits(self._relations[oid], table)):
                yield from self._copies.review_after(transaction)

    def _following(self, oid: int, lsn: int) -> Table | None:
        """The table to which that transaction's changes of the relation can be applied."""
        if (table := self._copies.by_leaf.get(oid)) is None or self._is_in_snapshot(table, lsn):
            return None
        if table.shape.name in self._copies.current and _fits(self._relations[oid], table):
            return table
        self._copies.tear(table)
        return None

    def _is_in_snapshot(self, table: Table, lsn: int) -> bool:
        copy = self._copies.current.get(table.shape.name)
        return copy is not None and lsn < copy.since


def _fits(relation: Relation, table: Table) -> bool:
    """It may lack the last columns, if it is from before they were added."""
    generated = {each.name for each in table.attributes if not each.is_sent}
    given = {column for column in relation.columns if column[0] not in generated}
    known = [(each.name, each.type_id, each.modifier) for each in table.attributes if each.is_sent]
    return given == set(known[: len(given)]) and table.is_identified(relation.is_full, relation.identity)
