"""The text that a parsed node came from.

DuckDB is given what the user wrote, with a few edits. SQL generated from sqlglot's tree can mean
something else: `a NOT IN (1) = b` comes back as `NOT a IN (1) = b`.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sqlglot import exp

WHOLE = "rowtide_whole"
NAME = "rowtide_name"
"""A table's name or function call, without its alias."""
FROM = "rowtide_from"
"""On what a FROM clause names first, the whole clause. sqlglot does not always keep the clause's own node."""


class Span(NamedTuple):
    script: str
    start: int
    end: int


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def span(node: exp.Expr, part: str = WHOLE) -> Span:
    found: Span = node.meta[part]
    return found


def source(node: exp.Expr, edits: Iterable[Edit] = ()) -> str:
    """The text of a statement or an expression. Insertions at one place keep their order."""
    script, position, end = span(node)
    pieces = []
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [script[position : edit.start], edit.text]
        position = edit.end
    return "".join(pieces) + script[position:end]


def describe(node: exp.Expr) -> str:
    """Any node as SQL, for a message."""
    try:
        return " ".join((source(node) if WHOLE in node.meta else node.sql("duckdb")).split())[:200]
    except RecursionError:
        return "what is nested this deeply"
