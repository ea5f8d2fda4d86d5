"""What the Python peers share: the race's settings, and Confluent's wire format through fastavro."""

import json
import os
from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro

Row = dict[str, Any]

HOUR_SECONDS = 3600
_HEADER = b"\0\0\0\0\1"


def setting(name: str) -> str:
    return os.environ[f"RACE_{name}"]


def decoder(table: str) -> Callable[[bytes], Row]:
    schema = fastavro.parse_schema(json.loads(setting(f"{table}_SCHEMA")))
    return lambda value: fastavro.schemaless_reader(BytesIO(value[len(_HEADER) :]), schema)


def encoder(table: str) -> Callable[[Row], bytes]:
    """It leaves out a row's other fields."""
    schema = fastavro.parse_schema(json.loads(setting(f"{table}_SCHEMA")))

    def encode(row: Row) -> bytes:
        value = BytesIO()
        value.write(_HEADER)
        fastavro.schemaless_writer(value, schema, row)
        return value.getvalue()

    return encode
