"""The sink, whose records go into the log in one transaction with its position."""

from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from rowtide.arrays import lengths
from rowtide.connectors import Changes, ConnectorError, Op, Options, RowRefused, Shape, Sink
from rowtide.log import Records, Topic, TopicSpec
from rowtide.log.interface import MAX_RECORD_BYTES
from rowtide.tuples.routing import by_key
from rowtide_connectors.debezium.converters import Converter, avro_converter, json_converter
from rowtide_connectors.debezium.envelope import Envelope
from rowtide_connectors.debezium.spelling import Schema, Spelling

_NAMES_BYTES = 16 * 2**20


class DebeziumOptions(Options, frozen=True):
    topic: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]{0,248}$")
    format: Literal["json", "avro"] = "json"
    partitions: int = Field(4, ge=1, le=1000)
    schemas: bool = False
    decimals: Literal["precise", "string"] | None = None
    tombstones: bool = True


class DebeziumSink(Sink):
    Options = DebeziumOptions
    options: DebeziumOptions
    has_transactions = False
    remembers = True
    fixed_options = ("topic",)
    writes_to_log = True

    def open(self, shape: Shape, position: str | None) -> str | None:
        options, context = self.options, self.context
        context.run(self._require_free_topic())
        database = context.run(self._database())
        # Bytes with no schema to give their scale would mean nothing.
        has_schema = options.format == "avro" or options.schemas
        as_text = options.decimals == "string" or not (options.decimals or has_schema)
        spelling = Spelling(as_text, is_json=options.format == "json")
        self._envelope = Envelope(shape, spelling, topic=options.topic, sink=context.name, database=database)
        self._keys = self._converter(self._envelope.key_schema, "key") if shape.key else None
        self._values = self._converter(self._envelope.schema, "value")
        self._topic = context.run(self._provided_topic())
        # A log's transaction must be quick, and each message may repeat its schema and every column's name.
        self.most_rows = min(self.most_rows, 1 + _NAMES_BYTES // len(str(self._envelope.schema)))
        return position

    def write(self, changes: Changes[pa.RecordBatch]) -> None:
        self.context.run(self._require_free_topic())
        key_rows, envelopes = self._envelope.of(changes, self.context.run(self.context.engine.clock.now()))
        keys, values = self._keys(key_rows) if self._keys else None, self._values(envelopes)
        sizes = lengths(values) + (0 if keys is None else lengths(keys))
        if sizes.max() > MAX_RECORD_BYTES:
            raise RowRefused(
                f"Its envelope has {sizes.max():,} bytes, and the limit is {MAX_RECORD_BYTES:,}."
            )
        if keys is None:
            self.context.records.append(Records(self._topic.partitions[0], values))
            return
        rows = np.repeat(np.arange(len(changes)), 1 + (changes.are(Op.DELETE) & self.options.tombstones))
        values = values.take(pa.array(rows, mask=np.diff(rows, prepend=-1) == 0))
        self.context.records += by_key(self._topic, keys.take(rows), values, {})

    def _converter(self, schema: Schema, part: str) -> Converter:
        if self.options.format == "json":
            return json_converter(schema if self.options.schemas else None)
        subjects, subject = self.context.engine.catalog.subjects, f"{self.options.topic}-{part}"
        return avro_converter(
            schema, lambda text: self.context.run(subjects.register(subject, text)).schema_id
        )

    async def _database(self) -> str:
        reading = self.context.engine.catalog.connectors.get(self.context.name).reading
        assert reading
        return reading.table_name.database

    async def _require_free_topic(self) -> None:
        """Before each write too, since a table may have adopted it."""
        if self.options.topic.startswith("_"):
            raise ConnectorError(
                f"The topic {self.options.topic} is named as internal ones are. Drop the underscore."
            )
        self.context.engine.catalog.adoptions.refuse_shared(self.options.topic)

    async def _provided_topic(self) -> Topic:
        log, spec = self.context.engine.log, TopicSpec(self.options.topic, self.options.partitions)
        topic = await log.find_topic(spec.name) or (await log.create_topics([spec]))[0]
        if not self._keys and await log.is_compacted(topic):
            raise ConnectorError(f"The topic {topic.name} is compacted, so the sink must select a key.")
        return topic
