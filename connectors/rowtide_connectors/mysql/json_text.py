"""MySQL's binary JSON, printed as MySQL prints it. MariaDB's JSON is text already."""

import base64
import json
import struct
from decimal import Decimal

from pymysqlreplication import json_binary as tags
from pymysqlreplication.constants import FIELD_TYPE
from pymysqlreplication.util.bytes import decode_variable_length

from rowtide_connectors.mysql import packed

_OBJECTS = (tags.JSONB_TYPE_SMALL_OBJECT, tags.JSONB_TYPE_LARGE_OBJECT)
_LARGE = (tags.JSONB_TYPE_LARGE_OBJECT, tags.JSONB_TYPE_LARGE_ARRAY)
_PLAIN_DIGITS = 15


def json_text(raw: bytes) -> str:
    return _value(raw[0], memoryview(raw)[1:]) if raw else "null"


def _value(tag: int, data: memoryview) -> str:
    if tag <= tags.JSONB_TYPE_LARGE_ARRAY:
        return _container(tag, data)
    if tag == tags.JSONB_TYPE_OPAQUE:
        size, start = decode_variable_length(data[1:])
        return _opaque(data[0], bytes(data[1 + start : 1 + start + size]))
    value = tags.parse_json(tag, data)
    if isinstance(value, memoryview):
        return _string(value)
    return _double(value) if isinstance(value, float) else json.dumps(value)


def _container(tag: int, data: memoryview) -> str:
    code, width = ("I", 4) if tag in _LARGE else ("H", 2)
    (count,), at, items = struct.unpack_from(f"<{code}", data), 2 * width, []
    if count > len(data):
        raise ValueError("a JSON value is longer than its column")
    keys = [""] * count
    if tag in _OBJECTS:
        entries, at = data[at : at + count * (width + 2)], at + count * (width + 2)
        places = struct.iter_unpack(f"<{code}H", entries)
        keys = [f"{_string(data[start : start + size])}: " for start, size in places]
    for key in keys:
        inner, start = struct.unpack_from(f"<B{code}", data, at)
        is_inline = tags.is_json_inline_value(inner, tag not in _LARGE)
        items.append(key + _value(inner, data[at + 1 if is_inline else start :]))
        at += 1 + width
    return ("{%s}" if tag in _OBJECTS else "[%s]") % ", ".join(items)


def _string(raw: memoryview) -> str:
    return json.dumps(str(raw, "utf-8"), ensure_ascii=False)


def _double(value: float) -> str:
    number = Decimal(repr(value)).normalize()
    is_short = number.adjusted() < _PLAIN_DIGITS or not value.is_integer()
    if number.adjusted() < -_PLAIN_DIGITS or not is_short:
        return format(number, "e").replace("+", "")
    text = format(number, "f")
    return text if "." in text else f"{text}.0"


def _opaque(kind: int, raw: bytes) -> str:
    if kind == FIELD_TYPE.NEWDECIMAL:
        return packed.decimal_text(raw[0], raw[1], raw[2:])
    number = int.from_bytes(raw[:8], "little", signed=True)
    match kind:
        case FIELD_TYPE.DATE:
            return f'"{packed.date_text(number)}"'
        case FIELD_TYPE.TIME:
            return f'"{packed.time_text(number, 6)}"'
        case FIELD_TYPE.DATETIME | FIELD_TYPE.TIMESTAMP:
            return f'"{packed.datetime_text(number, 6)}"'
    return json.dumps(f"base64:type{kind}:{base64.encodebytes(raw).decode().rstrip()}")
