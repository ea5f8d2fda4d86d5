"""The grammar of CREATE, ALTER and DROP POLICY."""

from typing import ClassVar

from sqlglot.parser import Parser
from sqlglot.tokenizer_core import TokenType

from rowtide.errors import QueryError
from rowtide.sql.option_syntax import WithOptions, parse_options

_FORMS = {
    "CREATE": "CREATE [OR REPLACE] POLICY [IF NOT EXISTS] name FOR table[, ...] WITH (option = value, ...)",
    "ALTER": "ALTER POLICY [IF EXISTS] name SET (option = value, ...)",
    "DROP": "DROP POLICY [IF EXISTS] name [KEEP COPIES]",
}


class PolicyStatement(WithOptions):
    """Its `action` is CREATE, ALTER or DROP."""

    arg_types: ClassVar = dict.fromkeys(
        ("this", "action", "replace", "exists", "tables", "options", "keep"), False
    )


def parse_policy_statement(parser: Parser) -> PolicyStatement | None:
    start = parser._index
    if not parser._match_texts(_FORMS):
        return None
    action = parser._prev.text.upper()
    replace = action == "CREATE" and bool(parser._match_text_seq("OR", "REPLACE"))
    if not parser._match_text_seq("POLICY"):
        parser._retreat(start)
        return None

    def expect(found: object) -> None:
        if not found:
            raise QueryError(f"Write {_FORMS[action]}.")

    exists = parser._parse_exists(not_=action == "CREATE")
    expect(parser._curr)
    expect(name := parser._parse_id_var())
    statement = PolicyStatement(this=name, action=action, replace=replace, exists=exists)
    while action == "CREATE" and parser._match(
        TokenType.COMMA if statement.args.get("tables") else TokenType.FOR
    ):
        expect(parser._curr and not parser._match(TokenType.WITH, advance=False))
        statement.append("tables", parser._parse_table_parts(schema=True))
    if action == "DROP":
        statement.set("keep", bool(parser._match_text_seq("KEEP", "COPIES")))
    else:
        expect(action == "ALTER" or statement.args.get("tables"))
        expect(parser._match_text_seq("SET" if action == "ALTER" else "WITH"))
        expect(options := parse_options(parser))
        statement.set("options", options)
    expect(not parser._curr)
    return statement
