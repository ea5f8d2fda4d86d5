"""The grammar of CREATE APPLICATION."""

from typing import ClassVar

from sqlglot import exp
from sqlglot.parser import Parser

from rowtide.errors import QueryError


class CreateApplication(exp.Expression):
    arg_types: ClassVar = {"this": True, "exists": False}


def parse_application_statement(parser: Parser) -> CreateApplication | None:
    if parser._match_text_seq("DROP", "APPLICATION"):
        raise QueryError("An application goes with its database. Write DROP DATABASE name CASCADE.")
    if not parser._match_text_seq("CREATE", "APPLICATION"):
        return None
    exists = parser._parse_exists(not_=True)
    if not (parser._curr and (name := parser._parse_id_var())) or parser._curr:
        raise QueryError("Write CREATE APPLICATION [IF NOT EXISTS] name.")
    return CreateApplication(this=name, exists=exists)
