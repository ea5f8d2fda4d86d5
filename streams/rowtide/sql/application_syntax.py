"""The grammar of CREATE APPLICATION."""

from typing import ClassVar

from sqlglot.parser import Parser

from rowtide.errors import QueryError
from rowtide.sql.option_syntax import WithOptions, parse_options


class CreateApplication(WithOptions):
    arg_types: ClassVar = {"this": True, "exists": False, "options": False}


def parse_application_statement(parser: Parser) -> CreateApplication | None:
    if parser._match_text_seq("DROP", "APPLICATION"):
        raise QueryError("An application goes with its database. Write DROP DATABASE name CASCADE.")
    if not parser._match_text_seq("CREATE", "APPLICATION"):
        return None
    exists = parser._parse_exists(not_=True)
    name = parser._parse_id_var() if parser._curr else None
    options = parse_options(parser) if parser._match_text_seq("WITH") else []
    if not name or options is None or parser._curr:
        raise QueryError("Write CREATE APPLICATION [IF NOT EXISTS] name [WITH (url = '...')].")
    return CreateApplication(this=name, exists=exists, options=options)
