import json
import pickle
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import avro.schema
import duckdb
import pyarrow as pa
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given

from rowtide_schemas.compatibility import problems
from rowtide_schemas.conform import conform
from rowtide_schemas.errors import SchemaError
from rowtide_schemas.schema import Column, RecordSchema, normalize_schema
from tests.schemas.samples import logical, of_avro, record, seeded, table, tables

SPELLINGS = (
    "TINYINT;INT1;SMALLINT;INT2;INT16;SHORT;INTEGER;INT;INT4;INT32;SIGNED;INTEGRAL;BIGINT;INT8;INT64;LONG;OID;"
    "UTINYINT;UINT8;USMALLINT;UINT16;UINTEGER;UINT32;FLOAT;REAL;FLOAT4;FLOAT(24);FLOAT(25);DOUBLE;FLOAT8;"
    "DOUBLE PRECISION;BOOL;LOGICAL;TEXT;STRING;CHAR;BPCHAR;NVARCHAR;VARCHAR(9);BLOB;BYTEA;BINARY;VARBINARY;"
    "DECIMAL;DEC(5);NUMERIC(38,38);DATE;TIME;TIMESTAMP;DATETIME;TIMESTAMP_US;TIMESTAMP WITHOUT TIME ZONE;"
    "timestamptz;TIMESTAMP WITH TIME ZONE;UUID;guid;ENUM('a', 'b');UUID[][];MAP(TEXT, INT[]);"
    "ROW(a INT);STRUCT(\"select\" ENUM('x')[], b STRUCT(c DATE))"
)


def fields_of(schema):
    return {field["name"]: field for field in json.loads(schema.text)["fields"]}


@pytest.mark.parametrize("spelling", SPELLINGS.split(";"))
def test_a_sql_type_means_what_duckdb_means_by_it(spelling):
    [column] = table(x=spelling).columns
    query = f"SELECT typeof(CAST(NULL AS {spelling})), typeof(CAST(NULL AS {column.sql_type}))"
    [(theirs, ours)] = duckdb.sql(query).fetchall()
    assert ours == theirs
    assert Column.from_sql("x", column.sql_type) == Column.from_sql("x", spelling)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UBIGINT", r"UBIGINT is not supported; use BIGINT or DECIMAL\(20,0\)"),
        ("HUGEINT", "HUGEINT is not supported; use"),
        ("JSON[]", "JSON is not supported; use TEXT"),
        ("INTERVAL", "INTERVAL is not supported; use a number of seconds"),
        ("INTERVAL DAY", "INTERVAL is not supported"),
        ("TIMESTAMP_NS", "use TIMESTAMP"),
        ("UNION(a INT, b TEXT)", "use a STRUCT"),
        ("INTEGR", "Did you mean INTEGER"),
        ("DECIMAL(39,0)", "1 to 38 digits"),
        ("DECIMAL(2,3)", "cannot have 3 after the point"),
        ("MAP(INT, INT)", "keys must be text"),
        ("INT[3]", "no fixed length"),
        ("ENUM('on hold')", "'on hold' as an ENUM value.*TEXT with a CHECK"),
        ("ENUM('a', 'a')", "each value once"),
        ("STRUCT(a INT, A INT)", "differ only in case"),
        ("STRUCT(INT)", "a name and a type"),
        ("INT" + "[]" * 33, "more than 32 deep"),
        ("(", "is not a type"),
        ("", "is not a type"),
    ],
)
def test_other_sql_types_are_refused_with_advice(sql, message):
    with pytest.raises(SchemaError, match=f"^column x: .*{message}"):
        Column.from_sql("x", sql)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([], "at least one column"),
        ([{"name": "a-b", "type": "int"}], "Avro cannot hold 'a-b'"),
        ([{"name": "_TS", "type": "int"}], "_TS is reserved"),
        ([{"name": "a", "type": "int"}, {"name": "A", "type": "int"}], "a and A differ only in case"),
        ([{"name": "a", "type": ["null", "r"]}], "r contains itself"),
        ([{"name": "a", "type": ["null", "int", "string"]}], "column a: a union must have one type"),
        ([{"name": "a", "type": "null"}], "column a: .* has no SQL type"),
        ([{"name": "a", "type": "integer"}], "not valid Avro"),
        ([{"name": "a"}], "not valid Avro"),
        ([{"name": "a", "type": "int", "default": "x"}], "not valid Avro"),
        ([{"name": "a", "type": "int", "default": 2**40}], "not a valid INTEGER"),
        ([{"name": "a", "type": logical("string", "uuid"), "default": ""}], "not a valid UUID"),
        ([{"name": "a", "type": {"type": "record", "name": "e", "fields": []}}], "at least one field"),
        ([{"name": "a", "type": {"type": "fixed", "name": "e", "size": 0}}], "size"),
        ([{"name": "a", "type": logical("bytes", "decimal", precision=39)}], "1 to 38 digits"),
    ],
)
def test_schemas_that_no_table_can_have_are_refused_in_one_line(fields, message):
    with pytest.raises(SchemaError, match=message) as refusal:
        record(*fields)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("text", ["", "{", "7", "null", "{}", '"long"', "[" * 5000, '{"type": "record"}'])
def test_text_that_is_no_record_schema_is_refused(text):
    with pytest.raises(SchemaError):
        RecordSchema.parse(text)


def test_the_error_type_of_protocols_is_no_schema():
    with pytest.raises(SchemaError, match="write record"):
        normalize_schema('{"type": "error", "name": "E", "fields": []}')


def test_a_schema_that_expands_exponentially_is_refused():
    types = {"c0": {"type": "record", "name": "R0", "fields": [{"name": "a", "type": "int"}]}}
    for level in range(1, 30):
        halves = [{"name": name, "type": f"R{level - 1}"} for name in "ab"]
        types[f"c{level}"] = {"type": "record", "name": f"R{level}", "fields": halves}
    with pytest.raises(SchemaError, match="expands to more than"):
        of_avro(**types)


def test_identity_ignores_layout_but_not_defaults_or_logical_types():
    schema = record({"name": "a", "type": "long", "default": 1})
    same = RecordSchema.parse(
        '{"fields": [{"default": 1, "type": {"type": "long"}, "name": "a"}],\n "name": "r", "type": "record"}'
    )
    assert {schema, same, pickle.loads(pickle.dumps(schema))} == {schema}
    assert normalize_schema(schema.text) == schema.text
    assert schema != record({"name": "a", "type": "long", "default": 2})
    assert schema != record({"name": "a", "type": logical("long", "timestamp-micros"), "default": 1})


def test_any_valid_schema_can_be_normalized():
    assert normalize_schema(' {"type": "string"} ') == '"string"'
    assert normalize_schema('["int", "string"]') == '["int","string"]'
    with pytest.raises(SchemaError, match="not valid Avro"):
        normalize_schema('"text"')


def test_a_parsed_schema_keeps_everything_when_its_columns_are_put_back():
    colour = {"type": "enum", "name": "Colour", "symbols": ["red"], "doc": "Paint."}
    fields = [
        {"name": "Inside", "type": [colour, "null"], "doc": "Walls.", "aliases": ["in"], "pii": False},
        {"name": "outside", "type": "shop.Colour", "default": "red", "order": "ignore"},
    ]
    document = {"type": "record", "name": "House", "namespace": "shop", "owner": "ana", "fields": fields}
    schema = RecordSchema.parse(json.dumps(document))
    assert json.loads(schema.with_columns(schema.columns).text) == document
    inside = schema.find("INSIDE")
    assert (inside.name, inside.doc, inside.aliases, inside.nullable) == ("Inside", "Walls.", ("in",), True)
    assert schema.find("outside").sql_type == "ENUM('red')"
    assert schema.find("roof") is None


def test_union_order_follows_the_default():
    plain = Column.from_sql("x", "INT")
    with_default = plain.with_default(pa.scalar(3, pa.int32()))
    variants = {
        "a": plain,
        "b": with_default,
        "c": with_default.with_default(None),
        "d": replace(plain, nullable=False),
    }
    schema = RecordSchema.build("t", "", [replace(column, name=name) for name, column in variants.items()])
    assert list(fields_of(schema).values()) == [
        {"name": "a", "type": ["null", "int"], "default": None},
        {"name": "b", "type": ["int", "null"], "default": 3},
        {"name": "c", "type": ["null", "int"], "default": None},
        {"name": "d", "type": "int"},
    ]


@pytest.mark.parametrize(
    ("sql", "value", "in_json"),
    [
        ("DECIMAL(4,2)", Decimal("-0.01"), "\xff"),
        ("TIMESTAMPTZ", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), 1_000_000),
        ("BLOB", b"\x00\xaa", "\x00\xaa"),
        ("DOUBLE", float("-inf"), "-Infinity"),
        ("MAP(TEXT, INT[])", [("k", [1, None])], {"k": [1, None]}),
    ],
)
def test_defaults_have_avros_json_form(sql, value, in_json):
    column = Column.from_sql("x", sql)
    schema = RecordSchema.build("t", "", [column.with_default(pa.scalar(value, column.arrow_type))])
    assert fields_of(schema)["x"]["default"] == in_json
    assert schema.columns[0].default_value.as_py() == value


def test_a_default_must_suit_its_column():
    with pytest.raises(SchemaError, match="column x: the default 'c' is not a valid ENUM"):
        Column.from_sql("x", "ENUM('a')").with_default(pa.scalar("c"))


@seeded(60)
@given(tables())
def test_any_value_can_be_a_default(sample):
    schema = RecordSchema.parse(json.dumps(sample[0]))
    batch, _ = conform(sample[1], schema)
    changed = schema.with_columns([column.with_default(batch[column.name][0]) for column in schema.columns])
    for column in changed.columns:
        assert repr(column.default_value.as_py()) == repr(batch[column.name][0].as_py())


def test_type_names_neither_collide_nor_break_other_avro_readers():
    first = table(a="STRUCT(s ENUM('x'))[]", a_s="ENUM('y')")
    renamed = replace(first.columns[0], name="b", aliases=("a",))
    second = first.with_columns([renamed, first.columns[1]])
    retyped = replace(renamed, avro=Column.from_sql("b", "STRUCT(s ENUM('x', 'z'), n INT)[]").avro)
    third = second.with_columns([retyped, first.columns[1], Column.from_sql("c", "INT")])
    fourth = third.with_columns([replace(retyped, aliases=()), Column.from_sql("a", "STRUCT(s ENUM('q'))")])

    assert [column.sql_type for column in fourth.columns] == [
        "STRUCT(\"s\" ENUM('x', 'z'), \"n\" INTEGER)[]",
        "STRUCT(\"s\" ENUM('q'))",
    ]
    assert third.columns[0].avro["items"][1]["namespace"] == first.columns[0].avro["items"][1]["namespace"]
    for reader, writer in [(second, first), (third, first), (third, second)]:
        assert problems(reader, writer) == []
        parsed = avro.schema.parse(reader.text), avro.schema.parse(writer.text)
        verdict = ReaderWriterCompatibilityChecker().get_compatibility(*parsed)
        assert verdict.compatibility is SchemaCompatibilityType.compatible
