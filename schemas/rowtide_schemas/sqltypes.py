"""SQL types, as DuckDB spells them, to Avro types."""

from copy import deepcopy

from sqlglot import exp
from sqlglot.errors import SqlglotError

from rowtide_schemas.avsc import check_name
from rowtide_schemas.datatypes import INTEGER_ANNOTATION, MAX_DEPTH, Avro
from rowtide_schemas.errors import SchemaError, suggestion

_SCALARS: dict[str, Avro] = {
    "BOOLEAN": "boolean",
    "TINYINT": {"type": "int", INTEGER_ANNOTATION: "TINYINT"},
    "SMALLINT": {"type": "int", INTEGER_ANNOTATION: "SMALLINT"},
    "INTEGER": "int",
    "BIGINT": "long",
    "UTINYINT": {"type": "int", INTEGER_ANNOTATION: "UTINYINT"},
    "USMALLINT": {"type": "int", INTEGER_ANNOTATION: "USMALLINT"},
    "UINTEGER": {"type": "long", INTEGER_ANNOTATION: "UINTEGER"},
    "FLOAT": "float",
    "DOUBLE": "double",
    "TEXT": "string",
    "BLOB": "bytes",
    "UUID": {"type": "string", "logicalType": "uuid"},
    "DATE": {"type": "int", "logicalType": "date"},
    "TIME": {"type": "long", "logicalType": "time-micros"},
    "TIMESTAMP": {"type": "long", "logicalType": "local-timestamp-micros"},
    "TIMESTAMPTZ": {"type": "long", "logicalType": "timestamp-micros"},
}

# sqlglot's own names, and those of DuckDB's aliases that it leaves alone.
_ALIASES = {
    "INT": "INTEGER",
    "INTEGRAL": "INTEGER",
    "OID": "BIGINT",
    "UINT8": "UTINYINT",
    "UINT16": "USMALLINT",
    "UINT": "UINTEGER",
    "UINT32": "UINTEGER",
    "UINT64": "UBIGINT",
    "INT128": "HUGEINT",
    "UINT128": "UHUGEINT",
    "GUID": "UUID",
    "LIST": "ARRAY",
    **dict.fromkeys(("VARCHAR", "NVARCHAR", "CHAR", "NCHAR", "BPCHAR"), "TEXT"),
    **dict.fromkeys(("BINARY", "VARBINARY"), "BLOB"),
    **dict.fromkeys(("DATETIME", "TIMESTAMPNTZ"), "TIMESTAMP"),
}

_REPLACEMENTS = {
    "UBIGINT": "BIGINT or DECIMAL(20,0)",
    "JSON": "TEXT, or a STRUCT or MAP",
    "JSONB": "TEXT, or a STRUCT or MAP",
    "VARIANT": "TEXT, or a STRUCT or MAP",
    "INTERVAL": "a number of seconds as BIGINT or DOUBLE",
    "TIMETZ": "TIME or TIMESTAMPTZ",
    "TIME_NS": "TIME",
    "TIMESTAMPTZ_NS": "TIMESTAMPTZ",
    "UNION": "a STRUCT with a field for each type",
    "NULL": "a CAST to the type that you mean",
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "BIGNUM", "VARINT"), "BIGINT or DECIMAL(38,0)"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    **dict.fromkeys(("BIT", "BITSTRING", "GEOMETRY"), "BLOB or TEXT"),
    **dict.fromkeys(("SERIAL", "SMALLSERIAL", "BIGSERIAL"), "BIGINT, and give the values yourself"),
}
_FLOAT_MANTISSA_BITS = 24


def avro_of(sql_type: str | exp.DataType, column: str) -> Avro:
    """The non-null Avro type of a column. What is nested in it is nullable, as in SQL."""
    parsed = _parse(sql_type) if isinstance(sql_type, str) else sql_type
    return _translate(parsed, f"rowtide.{column}", depth=0)


def _parse(text: str) -> exp.DataType:
    try:
        return exp.DataType.build(text, dialect="duckdb", udt=True)
    except (SqlglotError, RecursionError):
        raise SchemaError(f"{text[:80]!r} is not a type") from None


def _translate(sql_type: exp.DataType, namespace: str, depth: int) -> Avro:
    if depth > MAX_DEPTH:
        raise SchemaError(f"types nest more than {MAX_DEPTH} deep")
    name, arguments = _name_of(sql_type), sql_type.expressions
    # Avro resolves named types by their short names, so those are constant and the namespace differs.
    match name:
        case "DECIMAL":
            precision, scale, *_ = [*_numbers(sql_type), 0] if arguments else (18, 3)
            return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
        case "FLOAT" if arguments and _numbers(sql_type)[0] > _FLOAT_MANTISSA_BITS:
            return "double"
        case "ENUM":
            return {"type": "enum", "name": "Enum", "namespace": namespace, "symbols": _symbols(sql_type)}
        case "ARRAY":
            if len(arguments) != 1 or sql_type.args.get("values"):
                raise SchemaError("a list has one item type and no fixed length; write it like INTEGER[]")
            return {"type": "array", "items": ["null", _translate(arguments[0], namespace, depth + 1)]}
        case "MAP":
            if len(arguments) != 2 or _name_of(arguments[0]) != "TEXT":
                raise SchemaError("a MAP's keys must be text; write MAP(TEXT, ...) or a list of STRUCTs")
            return {"type": "map", "values": ["null", _translate(arguments[1], namespace, depth + 1)]}
        case "STRUCT":
            fields = [_field(argument, namespace, depth + 1) for argument in arguments]
            return {"type": "record", "name": "Struct", "namespace": namespace, "fields": fields}
    if name in _SCALARS:
        return deepcopy(_SCALARS[name])
    if name in _REPLACEMENTS:
        raise SchemaError(f"the type {name} is not supported; use {_REPLACEMENTS[name]}")
    if not name.isidentifier():
        raise SchemaError(f"{name[:80]!r} is not a type")
    hint = suggestion(name, [*_SCALARS, "VARCHAR", "DECIMAL"])
    raise SchemaError(f"the type {name} is not supported.{hint or ' Use TEXT or BLOB to hold it.'}")


def _name_of(sql_type: exp.DataType) -> str:
    if not isinstance(sql_type.this, exp.DataType.Type):
        return sql_type.sql("duckdb").split()[0].upper()
    user_defined = sql_type.this is exp.DataType.Type.USERDEFINED
    name = str(sql_type.args.get("kind") if user_defined else sql_type.this.name).upper()
    return _ALIASES.get(name, name)


def _numbers(sql_type: exp.DataType) -> list[int]:
    texts = [argument.name for argument in sql_type.expressions]
    if len(texts) > 2 or not all(text.isdecimal() for text in texts):
        raise SchemaError(f"this {_name_of(sql_type)} is not a type; it takes one or two whole numbers")
    return [int(text) for text in texts]


def _symbols(sql_type: exp.DataType) -> list[str]:
    if not all(argument.is_string for argument in sql_type.expressions):
        raise SchemaError("an ENUM lists its values in quotes, like ENUM('idle', 'busy')")
    symbols = [argument.name for argument in sql_type.expressions]
    for symbol in symbols:
        check_name(symbol, "an ENUM value", otherwise=", or use TEXT with a CHECK")
    if len(set(symbols)) < len(symbols):
        raise SchemaError("an ENUM lists each value once")
    return symbols


def _field(definition: exp.Expression, namespace: str, depth: int) -> Avro:
    if not isinstance(definition, exp.ColumnDef) or definition.kind is None or definition.constraints:
        raise SchemaError("each field of a STRUCT is a name and a type, like STRUCT(x INTEGER)")
    check_name(definition.name, "a field name")
    avro = _translate(definition.kind, f"{namespace}.{definition.name}", depth)
    return {"name": definition.name, "type": ["null", avro], "default": None}
