"""pyruhvro, the fast Avro library, held to the part of it that is safe.

It panics on bytes, fixed and most logical types, so it sees only the wire form, with bytes passed off as
strings: it checks no UTF-8. It also ignores trailing bytes, which is what the end mark is for.
"""

import os
import struct
from collections.abc import Sequence
from io import BytesIO
from random import SystemRandom
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro
from fastavro import schemaless_writer

from rowtide_schemas import arrays, avsc, wire
from rowtide_schemas.datatypes import Avro, DataType

# Appended to each record and read back as a last field. It is random so that no record can imitate it.
_END_MARK = struct.pack("<d", SystemRandom().random())
_PAST_ANY_END = 2**31
# Its JSON parser gives up at 128 levels, and one level of a type can take five.
_MAX_DEPTH = 20


def supports(datatype: DataType, depth: int = 0) -> bool:
    if datatype.base == "fixed" or depth > _MAX_DEPTH:
        return False
    return all(supports(field.type, depth + 1) for field in datatype.fields)


def _block_of(items: Avro) -> str:
    field = {"name": "items", "type": {"type": "array", "items": items}}
    return avsc.dump({"type": "record", "name": "rowtide.Block", "fields": [field]})


def _read_block(items: Sequence[memoryview], count: int, block_schema: str) -> pa.Array:
    """Items laid end to end are an Avro array but for its count, and so need no Python object each."""
    schemaless_writer(head := BytesIO(), "long", count)
    [block] = pyruhvro.deserialize_array([b"".join([head.getvalue(), *items, b"\0"])], block_schema).columns
    if len(block.values) != count:
        raise ValueError("there are more items than were counted")
    return block.values


_BYTE_STRINGS = _block_of("string")


def split_sized(parts: Sequence[memoryview], count: int) -> pa.Array:
    """Cut apart byte strings that each follow their length as a zigzag varint. Raises ValueError."""
    return _read_block(parts, count, _BYTE_STRINGS).view(pa.binary())


class NativeCodec:
    byte_strings = pa.string()

    can_write: ClassVar[bool] = True
    """False in a process forked after a write, where the next would wait for threads that are gone."""
    _has_written: ClassVar[bool] = False

    def __init__(self, record: DataType) -> None:
        schema = wire.schema_of(record, byte_strings="string")
        self._names = [field["name"] for field in schema["fields"]]
        self._write_schema = avsc.dump(schema)
        # Reading the header as fields is cheaper than cutting it off.
        header = [{"name": "magic", "type": "boolean"}, {"name": "schema_id", "type": "float"}]
        framed = [*header, *schema["fields"], {"name": "end_mark", "type": "double"}]
        self._read_schema = _block_of({**schema, "fields": framed})

    def write(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Unframed records, from columns in the wire form."""
        NativeCodec._has_written = True
        batch = pa.RecordBatch.from_arrays(columns, self._names)
        return pyruhvro.serialize_record_batch(batch, self._write_schema, 1)[0]

    def read(self, framed: pa.Array) -> list[pa.Array] | None:
        """The columns of framed records in the wire form, or None if any is malformed."""
        marked = pc.binary_replace_slice(framed, _PAST_ANY_END, _PAST_ANY_END, _END_MARK)
        try:
            records = _read_block([arrays.spans(marked)[1].data], len(marked), self._read_schema)
        except ValueError:
            return None
        magic, _, *columns, end_marks = records.flatten()
        if magic.true_count or arrays.numbers(end_marks).tobytes() != _END_MARK * len(marked):
            return None
        return list(columns)

    @classmethod
    def _after_fork(cls) -> None:
        cls.can_write = not cls._has_written


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=NativeCodec._after_fork)
