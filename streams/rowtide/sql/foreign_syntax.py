"""The grammar of foreign tables, and of their producers, replicas and caches."""

from typing import ClassVar

from sqlglot import exp
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import TokenType

from rowtide.errors import QueryError
from rowtide.sql.option_syntax import WithOptions, parse_options

_TABLE = "CREATE FOREIGN TABLE [IF NOT EXISTS] name [(column type, ...)] [WITH (...) [WHERE ...]]"
_FORMS = {
    "CREATE": "CREATE [OR REPLACE] {role} [IF NOT EXISTS] name FOR table [(columns)] WITH (...) [WHERE ...]",
    "DROP": "DROP {role} [IF EXISTS] name FOR table",
    "ALTER": "CREATE OR REPLACE {role} to change one",
}


class CreateForeignTable(WithOptions):
    """`this` is the CREATE TABLE that has its name and columns."""

    arg_types: ClassVar = dict.fromkeys(("this", "exists", "options", "where"), False)


class ProducerStatement(WithOptions):
    """Its `action` is CREATE or DROP, and its `role` producer, replica or cache."""

    arg_types: ClassVar = dict.fromkeys(
        ("this", "action", "role", "table", "columns", "replace", "exists", "options", "where"), False
    )


def parse_foreign_statement(parser: Parser) -> exp.Expr | None:
    if parser._match_text_seq("CREATE", "FOREIGN", "TABLE"):
        return _create_table(parser)
    if parser._match_text_seq("DROP", "FOREIGN", "TABLE"):
        exists = parser._parse_exists()
        tables = parser._parse_csv(lambda: parser._parse_table_parts(schema=True))
        return exp.Drop(kind="TABLE", exists=exists, tables=tables, cascade=parser._match_text_seq("CASCADE"))
    if parser._match_text_seq("ALTER", "FOREIGN", "TABLE"):
        raise QueryError(
            "A foreign table cannot be altered. Drop it and create it again, which loses no row."
        )
    start = parser._index
    if parser._match_texts(_FORMS):
        action = parser._prev.text.upper()
        replace = action == "CREATE" and bool(parser._match_text_seq("OR", "REPLACE"))
        if parser._match_texts(("PRODUCER", "REPLICA", "CACHE")):
            return _producer(parser, action, parser._prev.text.upper(), replace)
    parser._retreat(start)
    return None


def _create_table(parser: Parser) -> CreateForeignTable:
    exists = parser._parse_exists(not_=True)
    _expect(parser._curr, _TABLE)
    table = exp.Create(this=parser._parse_schema(parser._parse_table_parts(schema=True)), kind="TABLE")
    return CreateForeignTable(this=table, exists=exists, **_ending(parser, _TABLE))


def _producer(parser: Parser, action: str, role: str, replace: bool) -> ProducerStatement:
    form = _FORMS[action].format(role=role)
    exists, name = parser._parse_exists(not_=action == "CREATE"), parser._parse_id_var()
    _expect(action != "ALTER" and name and parser._match_text_seq("FOR") and parser._curr, form)
    table = parser._parse_table_parts(schema=True)
    has_columns = action == "CREATE" and parser._match(TokenType.L_PAREN, advance=False)
    columns = parser._parse_wrapped_id_vars() if has_columns else None
    _expect(action == "CREATE" or not parser._curr, form)
    return ProducerStatement(
        this=name,
        action=action,
        role=role.lower(),
        table=table,
        columns=columns,
        replace=replace,
        exists=exists,
        **_ending(parser, form),
    )


def _ending(parser: Parser, form: str) -> dict[str, object]:
    """No error quotes the options, which may hold a secret by mistake."""
    options = where = None
    if parser._match(TokenType.WITH):
        _expect(options := parse_options(parser), form)
    if parser._match(TokenType.WHERE):
        _expect(where := parser._parse_disjunction(), form)
    _expect(not parser._curr, form)
    return {"options": options, "where": where}


def _expect(found: object, form: str) -> None:
    if not found:
        raise QueryError(f"Write {form}.")
