"""Refuses SQL that reaches beyond its inputs.

The planner has checked the query already, but by sqlglot's reading of it. This goes by DuckDB's own.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import duckdb

from rowtide.sql.database import Database
from rowtide.sql.duck import Refused
from rowtide.sql.functions import ROW_FUNCTIONS, is_private

Node = dict[str, Any]

_CACHED_TEXTS = 1024
_CACHED_LENGTH = 16_384
_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
_ONLY_READS = "A query must be one SELECT, which only reads."
_SERIALIZE = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true, skip_default := true)"
_WORD = re.compile(rb"\w+|.", re.DOTALL)


class Vetter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._remembered = lru_cache(_CACHED_TEXTS)(self._tables_read)

    def vet(self, sql: str, inputs: Collection[str]) -> None:
        tables = self._remembered(sql) if len(sql) < _CACHED_LENGTH else self._tables_read(sql)
        for name in sorted(tables - set(map(_folded, inputs))):
            raise _no_table(name)

    def _tables_read(self, sql: str) -> set[str]:
        statements = self._parse(sql)
        if not statements:
            self._database.check_syntax(sql)
            statements = self._parse(_without_pivot_columns(sql))
        if len(statements) != 1:
            raise Refused(_ONLY_READS)
        tables = set()
        for node, ctes in _walk(statements[0]):
            _check(node)
            if node.get("type") == "BASE_TABLE":
                *qualifiers, name = map(_folded, node["qualified_name"]["path"])
                if qualifiers and not (qualifiers == ["recurring"] and name in ctes):
                    raise _no_table(".".join([*qualifiers, name]))
                if name not in ctes:
                    tables.add(name)
        return tables

    def _parse(self, sql: str) -> list[Node]:
        """Nothing, unless it is all SELECTs."""
        with self._database.cursor() as cursor:
            [(tree,)] = cursor.execute(_SERIALIZE, [sql]).fetchall()
        return list(json.loads(tree).get("statements", ()))


def _check(node: Node) -> None:
    kind = str(node.get("type"))
    if kind.endswith("_NODE") and kind not in _READING_NODES:
        raise Refused(_ONLY_READS)
    if kind == "SHOW_REF" and "query" not in node:
        raise Refused("SHOW cannot be part of a query. Run it as a statement of its own.")
    if kind == "TABLE_FUNCTION" and _folded(name := node["function"]["function_name"]) not in ROW_FUNCTIONS:
        raise Refused(f"The table function {name}() is not available.")
    if is_private(name := node.get("function_name", "")):
        raise Refused(f"The function {name}() is not available on a server.")


def _walk(root: Node) -> Iterator[tuple[Node, frozenset[str]]]:
    """Every node, with the names of the CTEs that it can see."""
    pending: list[tuple[Any, frozenset[str]]] = [(root, frozenset())]
    while pending:
        node, ctes = pending.pop()
        if isinstance(node, list):
            pending += [(item, ctes) for item in node]
        elif isinstance(node, dict):
            for cte in node.pop("cte_map", {}).get("map", ()):
                pending.append((cte["value"], ctes))
                ctes |= {_folded(cte["key"])}
            if node.get("type") == "RECURSIVE_CTE_NODE":
                pending.append((node.pop("right"), ctes | {_folded(node["cte_name"])}))
            yield node, ctes
            pending += [(part, ctes) for part in node.values()]


def _without_pivot_columns(sql: str) -> str:
    """`PIVOT t ON a USING b` as `PIVOT t USING a, b`, which has the same parts.

    DuckDB will not show the tree of a PIVOT that has to look for its values, since that takes two statements.
    """
    text = sql.encode()
    edits: dict[int, tuple[int, bytes]] = {}
    # For each open bracket: None until a PIVOT, then where its last ON is, and a USING after that.
    clauses: list[dict[bytes, int] | None] = [None]

    def close_bracket() -> None:
        found = clauses.pop() or {}
        if b"on" in found:
            edits[found[b"on"]] = len("on"), b"USING"
            if found.get(b"using", 0) > found[b"on"]:
                edits[found[b"using"]] = len("using"), b","

    for start, _ in duckdb.tokenize(sql):
        word = match[0].lower() if (match := _WORD.match(text, start)) else b""
        if word == b"(":
            clauses.append(None)
        elif word == b")" and len(clauses) > 1:
            close_bracket()
        elif word in (b"pivot", b"pivot_wider"):
            clauses[-1] = {}
        elif word in (b"on", b"using") and clauses[-1] is not None:
            clauses[-1][word] = start
    close_bracket()
    for start, (length, replacement) in sorted(edits.items(), reverse=True):
        text = text[:start] + replacement + text[start + length :]
    return text.decode()


def _folded(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def _no_table(name: str) -> Refused:
    return Refused(f"A query reads only Rowtide's tables, and cannot read {name} there.")
