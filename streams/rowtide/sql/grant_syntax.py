"""The grammar of GRANT and REVOKE, which take a WHERE."""

from typing import ClassVar

from sqlglot import exp
from sqlglot.parser import Parser

from rowtide.errors import QueryError
from rowtide.sql.forms import Reader

_FORM = (
    "{} privilege [(columns)], ... ON table, ... | DATABASE name, ... | REGISTRY | ALL METRICS "
    "{} account, ... [WHERE condition]"
)


class Granting(exp.Expression):
    """`privileges` pairs each with its columns. `kind` is TABLE, DATABASE, REGISTRY or ALL METRICS."""

    arg_types: ClassVar = dict.fromkeys(
        ("targets", "revoke", "privileges", "kind", "accounts", "where"), False
    )


def parse_granting(parser: Parser) -> Granting | None:
    def privilege() -> tuple[str, tuple[str, ...]]:
        name = reader.token().text.upper()
        reader.takes("PRIVILEGES")
        return name, tuple(reader.columns())

    def target() -> exp.Table:
        if any(each.text == "*" for each in parser._tokens[parser._index : parser._index + 3]):
            raise QueryError("For every table of a database, those to come included, write ON DATABASE name.")
        return reader.table()

    if not parser._match_texts(("GRANT", "REVOKE")):
        return None
    verb = parser._prev.text.upper()
    preposition = "TO" if verb == "GRANT" else "FROM"
    reader = Reader(parser, _FORM.format(verb, preposition), verb)
    privileges = reader.several(privilege)
    reader.require("ON")
    kind, targets = "TABLE", list[exp.Table]()
    if reader.sees(f"REGISTRY {preposition}") or reader.sees("ALL METRICS"):
        kind = reader.require("REGISTRY", "ALL METRICS")
    else:
        if parser._next.text.upper() not in (preposition, ".", ","):
            named = reader.require("DATABASE", "TABLE", "FOREIGN TABLE", "VIEW", "MATERIALIZED VIEW")
            kind = named if named == "DATABASE" else kind
        targets = reader.several(target)
    reader.require(preposition)
    accounts, where = reader.several(reader.word), reader.where()
    reader.end()
    return Granting(
        targets=targets,
        revoke=verb == "REVOKE",
        privileges=privileges,
        kind=kind,
        accounts=accounts,
        where=where,
    )
