"""Avro schema documents: validating them, and moving between named references and inlined types."""

import json
import re
from itertools import count

from rowtide_schemas.datatypes import MAX_DEPTH, Avro
from rowtide_schemas.errors import SchemaError

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NAMED = ("record", "enum", "fixed")
_CHILD = {"array": "items", "map": "values"}
# References let a short document stand for an exponentially large type.
_MAX_INLINED_TYPES = 100_000


def check_name(name: object, role: str, otherwise: str = "") -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise SchemaError(
            f"Avro cannot hold {name!r} as {role}: "
            f"use ASCII letters, digits and underscores, with no digit first{otherwise}"
        )


def dump(document: Avro) -> str:
    return json.dumps(document, separators=(",", ":"))


def load(text: str) -> Avro:
    """The JSON of a schema that both Avro libraries accept. Each lets through what the other refuses."""
    import avro.schema
    import fastavro

    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"the schema is not valid JSON: {error}") from None
    try:
        _check_names(document)
        # avro only warns about logical types, and fastavro checks them.
        avro.schema.make_avsc_object(json.loads(text, object_hook=_without_logical_type))
        fastavro.parse_schema(json.loads(text))
    except SchemaError:
        raise
    except RecursionError:
        raise SchemaError(f"types nest more than {MAX_DEPTH} deep") from None
    except Exception as error:  # On a malformed document, both also raise KeyError, TypeError and the like.
        raise SchemaError(f"the schema is not valid Avro: {' '.join(str(error).split())[:200]}") from None
    return _in_order(document)


def _without_logical_type(node: dict[str, Avro]) -> dict[str, Avro]:
    return {key: value for key, value in node.items() if key != "logicalType"}


def _check_names(node: Avro) -> None:
    """Check the names that go into SQL, rather than rely on how strict each library is."""
    if isinstance(node, list):
        for branch in node:
            _check_names(branch)
    elif isinstance(node, dict):
        if node.get("type") == "error":
            raise SchemaError("the type error belongs in Avro protocols; write record")
        _check_names(node.get("items") or node.get("values"))
        for symbol in node.get("symbols", ()) if node.get("type") == "enum" else ():
            check_name(symbol, "an ENUM value")
        fields = node.get("fields") if node.get("type") == "record" else None
        for field in fields if isinstance(fields, list) else ():
            check_name(field.get("name"), "a column or field name")
            aliases = field.get("aliases", [])
            if not (isinstance(aliases, list) and all(isinstance(alias, str) for alias in aliases)):
                raise SchemaError(f"the aliases of {field['name']} must be a list of names")
            _check_names(field.get("type"))


_KEY_ORDER = ("name", "namespace", "type", "logicalType", "precision", "scale", "size", "symbols", "items")
_KEY_RANKS = {key: rank for rank, key in enumerate((*_KEY_ORDER, "values", "doc", "default", "aliases"))}


def _in_order(node: Avro) -> Avro:
    """The same schema with its keys in one order, so that equal schemas print alike."""
    if isinstance(node, list):
        return [_in_order(element) for element in node]
    if not isinstance(node, dict):
        return node
    if list(node) == ["type"]:
        return _in_order(node["type"])
    keys = sorted(node, key=lambda key: (_KEY_RANKS.get(key, len(_KEY_RANKS)), key))
    structural = ("type", "items", "values", "fields")
    return {key: _in_order(node[key]) if key in structural else node[key] for key in keys}


def _split_name(node: Avro, enclosing: str) -> tuple[str, str]:
    namespace, dot, name = node["name"].rpartition(".")
    return (namespace if dot else node.get("namespace", enclosing) or ""), name


def _full_name(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def inline(document: Avro) -> Avro:
    """The schema with every reference replaced by its definition, and every namespace spelled out."""
    definitions: dict[str, Avro] = {}
    visits = count(1)

    def visit(node: Avro, enclosing: str, parents: tuple[str, ...]) -> Avro:
        if next(visits) > _MAX_INLINED_TYPES:
            raise SchemaError(f"the schema expands to more than {_MAX_INLINED_TYPES:,} types")
        if isinstance(node, list):
            return [visit(branch, enclosing, parents) for branch in node]
        kind = node if isinstance(node, str) else node["type"]
        if kind in ("record", *_CHILD) and len(parents) > MAX_DEPTH:
            raise SchemaError(f"types nest more than {MAX_DEPTH} deep")
        if kind in _CHILD:
            return {**node, _CHILD[kind]: visit(node[_CHILD[kind]], enclosing, (*parents, kind))}
        if kind not in _NAMED:
            definition = definitions.get(_full_name(enclosing, kind)) or definitions.get(kind)
            return node if definition is None else visit(definition, enclosing, parents)
        namespace, name = _split_name(node, enclosing)
        full_name = _full_name(namespace, name)
        if full_name in parents:
            raise SchemaError(f"the record {name} contains itself, which no SQL type can")
        named = definitions[full_name] = {**node, "name": name, "namespace": namespace}
        if kind != "record":
            return named
        inner = (*parents, full_name)
        return {
            **named,
            "fields": [{**f, "type": visit(f["type"], namespace, inner)} for f in node["fields"]],
        }

    return visit(document, "", ())


def define_once(inlined: Avro) -> Avro:
    """The reverse of `inline`. A different type with a name already taken moves to another namespace."""
    definitions: dict[str, Avro] = {}

    def visit(node: Avro, enclosing: str) -> Avro:
        if isinstance(node, list):
            return [visit(branch, enclosing) for branch in node]
        if isinstance(node, str) or node["type"] not in (*_NAMED, *_CHILD):
            return node
        if child := _CHILD.get(node["type"]):
            return {**node, child: visit(node[child], enclosing)}
        wanted, name = _split_name(node, enclosing)
        namespace, attempts = wanted, count(2)
        while (full_name := _full_name(namespace, name)) in definitions:
            # A type with no namespace cannot be referred to from inside one.
            if definitions[full_name] == node and (namespace or not enclosing):
                return full_name
            namespace = f"{wanted}_{next(attempts)}"
        definitions[full_name] = node
        named = {**node, "name": name, "namespace": namespace}
        if namespace == enclosing:
            del named["namespace"]
        if node["type"] == "record":
            named["fields"] = [{**field, "type": visit(field["type"], namespace)} for field in node["fields"]]
        return named

    return visit(inlined, "")


def inherit_names(new: Avro, old: Avro) -> Avro:
    """`new` with the type names that `old` has in the same places, since other Avro readers match by them."""
    if isinstance(new, list):
        return [inherit_names(branch, old) for branch in new]
    if not isinstance(new, dict):
        return new
    branches = old if isinstance(old, list) else [old]
    old = next((b for b in branches if isinstance(b, dict) and b["type"] == new["type"]), None)
    if old is None:
        return new
    if child := _CHILD.get(new["type"]):
        return {**new, child: inherit_names(new[child], old[child])}
    heir = {**new, **{key: old[key] for key in ("name", "namespace") if key in old}}
    if new["type"] == "record":
        earlier = {field["name"]: field["type"] for field in old["fields"]}
        heir["fields"] = [
            {**f, "type": inherit_names(f["type"], earlier.get(f["name"]))} for f in new["fields"]
        ]
    return heir
