"""Whatever is given to a parser, only an error that names the cause comes out."""

import json
import os
import random
from contextlib import suppress

import pyarrow as pa

from rowtide.clock import as_text, since_micros
from rowtide.errors import Error
from rowtide.log.kafka.settings import parse_url
from rowtide_schemas import codec
from rowtide_schemas.avro_compatibility import incompatibilities
from rowtide_schemas.compatibility import Compatibility
from rowtide_schemas.conform import conform
from rowtide_schemas.keys import decode_keys, encode_keys
from rowtide_schemas.schema import Column, RecordSchema, normalize_schema

ROUNDS = range(300 * int(os.environ.get("ROWTIDE_TEST_SEEDS", 1)))
KEY_TYPES = ["INT", "DECIMAL(9,2)", "TEXT", "UUID", "BLOB", "DATE", "TIMESTAMPTZ", "ENUM('a', 'b')"]
FIELDS = [
    {"name": "a", "type": "long", "default": 1, "aliases": ["b"]},
    {"name": "e", "type": ["null", {"type": "enum", "name": "E", "symbols": ["x"]}], "default": None},
    {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5}, "default": "\1"},
    {"name": "f", "type": {"type": "fixed", "name": "n.F", "size": 16, "logicalType": "uuid"}},
    {"name": "m", "type": {"type": "map", "values": {"type": "array", "items": "float"}}, "default": {}},
]
ODD_JSON = [None, True, -1, 1.5, 2**70, "", "null", "int", "error", "T", "\ud800", [], {}, {"type": ["int"]}]


def misspelt(text, chance):
    at = chance.randrange(len(text) + 1)
    piece = chance.choice([*"09 .-:+/,=&?@[]%()'\0\ud800", "", "9" * 30, " " * 300, "DECIMAL(9,&)"])
    return text[:at] + piece + text[at + chance.randrange(3) :]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def test_a_schema_is_refused_or_can_be_used():
    chance, used = random.Random(0), 0
    for _ in ROUNDS:
        sound = json.dumps({"type": "record", "name": "T", "fields": chance.sample(FIELDS, 2)})
        node, key = chance.choice(list(places(document := json.loads(sound))))
        node[key] = chance.choice(ODD_JSON)
        with suppress(Error):
            text = normalize_schema(json.dumps(document))
            incompatibilities(text, [sound], Compatibility.FULL)
            schema = RecordSchema.parse(text)
            rows, _ = conform([{}, {}], schema)
            assert codec.decode(codec.encode(rows, schema, 1), schema) == (rows, [])
            used += 1
    assert 0 < used < len(ROUNDS)


def test_misspelt_times_urls_and_types():
    chance = random.Random(0)
    for parse, samples in [
        (lambda text: as_text(since_micros(text)), ["1 day 12 hours", "9999-12-31T23:30-05:00"]),
        (lambda text: parse_url(f"kafka://{text}"), ["a:1,[::1]?tls=true", f"a?tls_ca_file={__file__}"]),
        (lambda text: Column.from_sql("c", text), [*KEY_TYPES, "MAP(TEXT, STRUCT(x INT[]))"]),
    ]:
        parsed = []
        for _ in ROUNDS:
            with suppress(Error):
                parsed.append(parse(misspelt(chance.choice(samples), chance)))
        assert 0 < len(parsed) < len(ROUNDS)


def test_a_key_is_a_fault_or_is_spelt_the_same_again():
    chance = random.Random(0)
    parts = [b"1", b"-0", b"1.50", b"\xff", b"\\", b"a", b"", b"9" * 40, b"\xfd", b"1e999999", b"ab"]
    for _ in ROUNDS[::5]:
        kinds = chance.sample(KEY_TYPES, chance.randint(1, 2))
        columns = [Column.from_sql(f"c{n}", kind, nullable=bool(n)) for n, kind in enumerate(kinds)]
        keys = [b"|".join(chance.choices(parts, k=chance.randint(1, 2))) for _ in range(20)]
        rows, faults = decode_keys(pa.array(keys), columns)
        sound = [key for row, key in enumerate(keys) if row not in {fault.row for fault in faults}]
        assert encode_keys(rows, columns).to_pylist() == sound
