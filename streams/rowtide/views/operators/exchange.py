"""Sends each row to the task that owns its key. A task's own share does not go through the log."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rowtide.arrays import slices
from rowtide.views import plan
from rowtide.views.changes import concat
from rowtide.views.groups import Groups
from rowtide.views.operators.base import DAWN, Flow, Message, Operator, Site, Turn, with_sign
from rowtide.views.operators.shelf import Note
from rowtide_schemas.keys import partition_numbers

_CLOSED = struct.Struct("<q")
_MESSAGE_BYTES = 512 * 1024


class Exchange(Operator):
    """A message is how far its sender is closed, and then any rows as an Arrow record batch."""

    def __init__(self, site: Site, node: plan.Exchange, input: Operator) -> None:
        self.schema = input.schema
        self._site = site
        self._node = node
        self._input = input

    def step(self, turn: Turn) -> Flow:
        site, (changes, closed) = self._site, self._input.step(turn)
        if site.tasks == 1:
            return Flow(changes, closed)
        note = Note(turn.state, site.number)
        senders = note.content.setdefault("closed", [DAWN] * site.tasks)
        shares = self._shares(changes)
        for task in set(range(site.tasks)) - {site.task}:
            contents = [_CLOSED.pack(DAWN) + piece for piece in self._pieces(shares[task])]
            if closed > senders[site.task]:
                contents.append(_CLOSED.pack(closed))
            turn.outbox += [Message(task, site.number, content) for content in contents]
        senders[site.task] = closed
        parts = [shares[site.task]]
        for sender, _, content in turn.inbox.get(site.number, ()):
            senders[sender] = max(senders[sender], *_CLOSED.unpack_from(content))
            if rows := bytes(content[_CLOSED.size :]):
                parts.append(pa.ipc.read_record_batch(pa.py_buffer(rows), with_sign(self.schema)))
        note.save()
        return Flow(concat(parts), min(senders))

    def _shares(self, changes: pa.RecordBatch) -> list[pa.RecordBatch]:
        tasks = self._site.tasks
        shares = [changes[:0]] * tasks
        if len(changes):
            groups = Groups.by(changes, self._node.by)
            owners = partition_numbers(self._routed_by(changes, groups), tasks)
            for task in np.flatnonzero(np.bincount(owners)).tolist():
                owned = owners == task
                shares[task] = changes if owned.all() else changes.take(np.flatnonzero(owned[groups.numbers]))
        return shares

    def _routed_by(self, changes: pa.RecordBatch, groups: Groups) -> pa.Array:
        """One integer or text is spelt as a record's key is, so what was partitioned by it stays put."""
        if len(self._node.by) == 1:
            values = changes[self._node.by[0]]
            if pa.types.is_integer(values.type) or pa.types.is_string(values.type):
                return values.take(groups.lasts()).cast(pa.string()).fill_null("").view(pa.binary())
        return groups.keys

    def _pieces(self, changes: pa.RecordBatch) -> Iterator[bytes]:
        """A key's changes stay together, so that nobody sees half of an update."""
        if not len(changes):
            return
        if changes.nbytes <= 2 * _MESSAGE_BYTES or len(changes) == 1:
            yield changes.serialize().to_pybytes()
            return
        parts = list(slices(changes, size=_MESSAGE_BYTES))
        if self._node.identity is not None:
            keys = Groups.by(changes, self._node.identity).numbers
            order = np.argsort(keys, kind="stable")
            cuts = np.unique(np.searchsorted(keys[order], keys[order][:: len(parts[0])]))
            if len(cuts) > 1:
                parts = [changes.take(rows) for rows in np.split(order, cuts[1:])]
        for part in parts:
            yield from self._pieces(part)
