"""A pushed mirror. The other site keeps its position, in the transaction that lands the tuples."""

import uuid
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import keep
from rowtide.connectors import Changes, ConnectorError, Context, Copy, Shape, Sink
from rowtide.connectors.naming import ROW_ID
from rowtide.connectors.progress import dump_position, load_position
from rowtide.connectors.sinking.place import Place
from rowtide.latest.lineage import leaving
from rowtide.latest.winners import locations_of
from rowtide.remote.description import TableDescription
from rowtide_connectors.mirror.messages import Cursor, Label, Order
from rowtide_connectors.mirror.options import PushOptions
from rowtide_connectors.mirror.parcels import FULL_BYTES, Parcel, full_parts, packed, unpacked
from rowtide_connectors.mirror.sites import Link
from rowtide_schemas.arrays import Mask, present
from rowtide_schemas.keys import decode_keys
from rowtide_schemas.names import column_name
from rowtide_schemas.schema import RESERVED_NAMES, RecordSchema
from rowtide_schemas.table import HIDDEN_KEY, TableDefinition, TableName, TableOptions, check_name


class MirrorSink(Sink):
    """What is too large for one parcel goes ahead of its commit, and a history notes how far that went."""

    Options = PushOptions
    options: PushOptions
    fixed_options = ("site", "site_column")
    stores_deletes = True

    def __init__(self, options: PushOptions, context: Context) -> None:
        super().__init__(options, context)
        self._link = Link(options, context)
        self._parts: list[pa.RecordBatch] = []
        self._place: str | None = None
        self._sent: list[int] = []
        """The offset in each partition before which every tuple is in a parcel."""

    def open(self, shape: Shape, position: str | None) -> str | None:
        mirror = self.context.connector
        assert mirror.reading
        self._table_id, self._table = mirror.reading.table_id, self._definition(shape)
        table = TableDescription.of(self._table, id=self._table_id, version="", may_suspend=False)
        after = position if Place.parse(position, mirror) else None
        label = Label(table=table, sender=self.options.sender(self.context), after=after)
        answer = self._link.call(lambda site: site.open(label))
        self._label = label.model_copy(update={"position": answer.position})
        self._is_history, self._sent = shape.is_history, [0] * mirror.reading.topic.partition_count
        if answer.position:
            stands = load_position(answer.position)
            self._place, self._sent = stands["place"], stands["sent"]
        elif answer.inherited and shape.is_history and not mirror.reading.starts:
            raise ConnectorError(
                f"The other site's {self._table.name} has the tuples that a dropped push sent, and this one "
                "would repeat them. Give another table, or start = 'now'."
            )
        self.inherits_rows = bool(answer.inherited) and not shape.is_history
        return self._place

    def write(self, changes: Changes[pa.RecordBatch]) -> None:
        assert changes.stamps is not None
        named = replace(changes, rows=changes.rows.rename_columns(self._table.schema.names))
        tuples = packed(self._table, named, leaving(changes.stamps, self._table_id))
        for part in full_parts(tuples.append_column("stamp", changes.stamps)):
            if sum(each.nbytes for each in self._parts) >= FULL_BYTES:
                self._send(self._place)
            self._parts.append(keep(part, self._unsent(part["stamp"])).drop_columns("stamp"))

    def commit(self, position: str) -> None:
        self._send(position)

    def read_back(self, shape: Shape) -> Copy:
        return Copy(self._rows_there(shape))

    def _rows_there(self, shape: Shape) -> Iterator[pa.RecordBatch]:
        table, site = self._definition(shape), self.options.site
        order = Order(table=table.name.table, from_latest=True)
        while not order.cursor or order.cursor.copying is not None:
            label, tuples = self._link.call(lambda there: there.read(order))
            copy, order.cursor = label.table.definition(), Cursor.parse(label.position)
            rows = pa.record_batch(unpacked(copy, keep(tuples, present(tuples["value"]))))
            rows = (
                rows.filter(pc.equal(rows[copy.column(self.options.site_column).name], site))
                if site
                else rows
            )
            if table.key == (HIDDEN_KEY,):
                rows = rows.append_column(HIDDEN_KEY, decode_keys(rows[ROW_ID], table.key_columns)[0][0])
            spelt = {name.lower(): name for name in rows.schema.names}
            columns = [rows[spelt.get(name.lower()) or copy.column(name).name] for name in table.schema.names]
            yield pa.record_batch(columns, names=[each.name for each in shape.columns])

    def detach(self) -> None:
        self._link.call(lambda site: site.forget())

    def close(self) -> None:
        self._link.close()

    def _unsent(self, stamps: pa.Array) -> Mask:
        """A replica's rows come in no order, and do no harm by coming twice. A retried tuple has no stamp."""
        unsent, sent = np.ones(len(stamps), bool), np.array(self._sent)
        if self._is_history:
            partitions, offsets = locations_of(stamps.drop_null()).T
            unsent[present(stamps)] = offsets >= sent[partitions]
            np.maximum.at(sent, partitions, offsets + 1)
        self._sent = sent.tolist()
        return unsent

    def _send(self, place: str | None) -> None:
        # A parcel with the position of the last would be taken for a repeat of it.
        position = dump_position(place=place, sent=self._sent, id=uuid.uuid4().hex)
        label = self._label.model_copy(update={"after": self._label.position, "position": position})
        self._link.call(lambda site: site.land(Parcel.of(label, self._parts)))
        self._label, self._place, self._parts = label, place, []

    def _definition(self, shape: Shape) -> TableDefinition:
        check_name("table", name := self.options.table or shape.name)
        for column in shape.columns:
            if column.name.lower() in RESERVED_NAMES:
                raise ConnectorError(f"A mirror carries {column.name} by itself. Leave it out, or rename it.")
        columns = [replace(each, name=column_name(each.name)) for each in shape.columns]
        schema = RecordSchema.build(name, None, columns)
        reading = self.context.connector.reading
        assert reading
        held = self.context.engine.catalog.table(reading.table_name).definition.options
        event_time = shape.options["event_time"]
        options = TableOptions().updated(
            {
                "event_time": event_time and column_name(event_time),
                **held.model_dump(include={"partitions", "max_future"}),
            }
        )
        key = tuple(map(column_name, shape.key))
        return TableDefinition(TableName(self.options.database, name), schema, key, options=options)
