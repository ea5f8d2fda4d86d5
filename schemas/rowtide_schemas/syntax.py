"""Whether bytes are one well-formed framed record, and if not, where they go wrong.

pyruhvro says only that something in a batch is malformed. fastavro accepts much that is, and trusts
declared lengths. This steps over a record without building values, and accepts what pyruhvro accepts.
"""

from rowtide_schemas.datatypes import DataType
from rowtide_schemas.errors import Fault

HEADER_SIZE = 5
_TRUNCATED = "the record ends too soon"
_WIDTHS = {"float": 4, "double": 8}
_LONG_BITS = 64


class Malformed(Exception):
    pass


def find_fault(framed: bytes, record: DataType, row: int) -> Fault | None:
    if len(framed) < HEADER_SIZE or framed[0] != 0:
        return Fault(row, None, "the record is not in Confluent's wire format")
    position = HEADER_SIZE
    for field in record.fields:
        try:
            position = _skip(framed, position, field.type)
        except IndexError:
            return Fault(row, field.name, _TRUNCATED)
        except Malformed as error:
            return Fault(row, field.name, str(error))
    if position < len(framed):
        return Fault(
            row, None, f"the record has trailing bytes: {len(framed) - position} after its last column"
        )
    return None


def read_long(data: bytes, position: int) -> tuple[int, int]:
    """A zigzag varint, and the position after it. Raises IndexError or Malformed."""
    bits = shift = 0
    while (byte := data[position]) & 0x80:
        bits |= (byte & 0x7F) << shift
        position += 1
        shift += 7
        if shift >= _LONG_BITS:
            raise Malformed("an integer is longer than 64 bits")
    if shift:
        byte = (bits | byte << shift) % (1 << _LONG_BITS)
    return (byte >> 1) ^ -(byte & 1), position + 1


def _skip(data: bytes, position: int, datatype: DataType) -> int:
    """The position after one value."""
    if datatype.value_branch is not None:
        branch, position = read_long(data, position)
        if branch not in (0, 1):
            raise Malformed(f"its union has no branch {branch}")
        if branch != datatype.value_branch:
            return position
    match datatype.base:
        case "long" | "int":
            return read_long(data, position)[1]
        case "string" | "bytes":
            size, position = read_long(data, position)
            if size < 0:
                raise Malformed(f"its length is {size}")
        case "boolean":
            if data[position] > 1:
                raise Malformed(f"the byte {data[position]} is not a boolean")
            return position + 1
        case "enum":
            index, position = read_long(data, position)
            if not 0 <= index < len(datatype.symbols):
                raise Malformed(f"its enum has no symbol {index}")
            return position
        case "array" | "map":
            return _skip_blocks(data, position, datatype.entry)
        case "record":
            for field in datatype.fields:
                position = _skip(data, position, field.type)
            return position
        case _:
            size = datatype.size or _WIDTHS[datatype.base]
    if position + size > len(data):
        raise Malformed(_TRUNCATED)
    return position + size


def _skip_blocks(data: bytes, position: int, item: DataType) -> int:
    # Every type takes at least one byte, so a huge count soon runs out of data.
    while True:
        count, position = read_long(data, position)
        if count == 0:
            return position
        if count < 0:
            _, position = read_long(data, position)
        # The least long has no opposite, and both libraries read that block as empty.
        for _ in range(abs(count) % (1 << (_LONG_BITS - 1))):
            position = _skip(data, position, item)
