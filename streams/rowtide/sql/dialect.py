"""Rowtide's SQL: DuckDB's dialect and a few statements more, parsed within stated limits."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from rowtide.errors import QueryError
from rowtide.sql.grant_syntax import parse_granting
from rowtide.sql.hints import add_hints
from rowtide.sql.own_syntax import parse_own, parse_show
from rowtide.sql.source import FROM, NAME, WHOLE, Edit, Span, source, span
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import TableName

MAX_SQL_BYTES = 1024 * 1024
MAX_DEPTH = 200
CACHED_SQL_LENGTH = 10_000
"""Longer SQL is mostly data, and is not asked twice."""

_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_TOO_DEEP = f"The SQL is nested more than {MAX_DEPTH} deep."
_REREADINGS, _TOKENS_REREAD_FREELY = 8, 20_000
_FRAMES = 60 * MAX_DEPTH
_changing_the_limit = threading.Lock()
FIRST_WORDS = (
    *("SELECT", "INSERT", "DELETE", "SUBSCRIBE", "CREATE", "ALTER", "DROP", "GRANT", "REVOKE"),
    *("SHOW", "DESCRIBE", "EXPLAIN", "VERIFY", "USE"),
)
USER_FUNCTIONS = ("current_user", "session_user", "user", "current_role")
_PLAIN_OPTION = re.compile(r"[a-z_]+(\.[A-Za-z_][A-Za-z0-9_]*)*")
_OWN_SYNTAX = ("CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM", "TRY_CAST")


class Subscribe(exp.Expression):
    """`SUBSCRIBE SELECT ...`"""


class Explain(exp.Expression):
    """`EXPLAIN SELECT ...`"""


class _Tokenizer(DuckDB.Tokenizer):
    KEYWORDS: ClassVar = {
        word: kind for word, kind in DuckDB.Tokenizer.KEYWORDS.items() if word not in ("EXPLAIN", "SESSION")
    }


def _noting_span(method: Callable[..., Any], part: str = WHOLE) -> Callable[..., Any]:
    def parse(parser: DuckDBParser, *arguments: Any, **keywords: Any) -> Any:
        first = parser._curr
        node = method(parser, *arguments, **keywords)
        if node is not None and first and (part != FROM or node.this):
            (node.this if part == FROM else node).meta[part] = Span(
                parser.sql, first.start, parser._prev.end + 1
            )
        return node

    return parse


class _Parser(DuckDBParser):
    # Every call is parsed alike, since it is for DuckDB to judge its arguments.
    FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {name: DuckDBParser.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX}
    ADD_CONSTRAINT_KEYWORDS: ClassVar = {"CHECK"}
    ALTER_RENAME_REQUIRES_COLUMN = False
    _reread = 0

    _parse_bitwise = _noting_span(DuckDBParser._parse_bitwise)
    _parse_ddl_select = _noting_span(DuckDBParser._parse_ddl_select)
    _parse_disjunction = _noting_span(DuckDBParser._parse_disjunction)
    _parse_expression = _noting_span(DuckDBParser._parse_expression)
    _parse_from = _noting_span(DuckDBParser._parse_from, FROM)
    _parse_function_call = _noting_span(DuckDBParser._parse_function_call)
    _parse_table_parts = _noting_span(DuckDBParser._parse_table_parts, NAME)
    _parse_with = _noting_span(DuckDBParser._parse_with)

    @_noting_span
    def _parse_statement(self) -> exp.Expr | None:
        if self._index == 0:
            if own := parse_own(self) or parse_granting(self):
                return own
            for keyword, statement in (("SUBSCRIBE", Subscribe), ("EXPLAIN", Explain)):
                if self._match_text_seq(keyword, "ANALYZE"):
                    raise QueryError(f"{keyword} ANALYZE is not supported.")
                if self._match_text_seq(keyword):
                    return statement(this=parse_own(self) or self._parse_statement())
        return super()._parse_statement()

    def _parse_show(self) -> exp.Expr | None:
        return parse_show(self)

    def _advance(self, times: int = 1) -> None:
        """sqlglot reads some brackets and joins twice, so each level of nesting doubles its work."""
        if times < 0:
            self._reread -= times
            if self._reread > _REREADINGS * self._tokens_size + _TOKENS_REREAD_FREELY:
                raise QueryError("The SQL takes too long to parse. Nest it less, and give each JOIN its ON.")
        DuckDBParser._advance(self, times)

    def _warn_unsupported(self) -> None:
        """Stay quiet: such a statement parses as a Command, which is refused by name."""


_DUCKDB = DuckDB()


class Statement(NamedTuple):
    text: str
    tree: exp.Expr
    """Shared by everyone who parses this text, so never changed."""
    placeholders: frozenset[str]


def parse(sql: str) -> Sequence[Statement]:
    """The statements in `sql`. Each `?` is numbered, so that parts of a statement can be run alone."""
    if not isinstance(sql, str):
        raise QueryError(f"SQL must be text, not {type(sql).__name__}.")
    try:
        return _parse_short(sql) if len(sql) < CACHED_SQL_LENGTH else _parse(sql)
    except QueryError as error:
        add_hints(error, sql[:CACHED_SQL_LENGTH])
        raise


def parse_one(sql: str) -> Statement:
    statements = parse(sql)
    if len(statements) != 1:
        raise QueryError(f"Expected one statement, and got {len(statements)}.")
    return statements[0]


def _parse(sql: str) -> Sequence[Statement]:
    statements = _split(tokenize(sql))
    if (numbered := _numbered(sql, statements)) != sql:
        sql, statements = numbered, _split(_Tokenizer(_DUCKDB).tokenize(numbered))
    trees = (_parse_statement(tokens, sql) for tokens in statements)
    return [Statement(source(tree), tree, placeholders(tree)) for tree in trees]


_parse_short = lru_cache(maxsize=1024)(_parse)


def placeholders(node: exp.Expr) -> frozenset[str]:
    return frozenset(placeholder.name.lower() for placeholder in node.find_all(exp.Placeholder))


def with_user(statement: Statement, user: str) -> Statement:
    """The statement with `current_user` spelt out, since DuckDB knows nothing of accounts."""
    if "user" not in statement.text.lower() and "_role" not in statement.text.lower():
        return statement
    edits = []
    for node in filter(_is_current_user, statement.tree.walk()):
        name = "session_user" if isinstance(node, exp.SessionUser) else "current_user"
        naming = f" AS {name}" if isinstance(node.parent, exp.Select) else ""
        edits.append(Edit(*span(node)[1:], f" {literal(user)}{naming} "))
    return parse_one(source(statement.tree, edits)) if edits else statement


def uses_user(statement: Statement) -> bool:
    return any(map(_is_current_user, statement.tree.walk()))


def _is_current_user(node: exp.Expr) -> bool:
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in USER_FUNCTIONS and not isinstance(node.parent, exp.Dot)
    return isinstance(node, exp.CurrentUser | exp.SessionUser)


def is_complete(sql: str) -> bool:
    """Whether `sql` ends with a semicolon that is outside any quotes or comment."""
    try:
        tokens = _Tokenizer(_DUCKDB).tokenize(sql)
    except TokenError:
        return False
    return bool(tokens) and tokens[-1].token_type == TokenType.SEMICOLON


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def with_clause(options: Mapping[str, object]) -> str:
    """After a space, unless there are none."""
    spelt = (
        f"{name if _PLAIN_OPTION.fullmatch(name) else quote(name)} = "
        f"{literal(value) if isinstance(value, str) else 'NULL' if value is None else str(value).lower()}"
        for name, value in options.items()
    )
    return f" WITH ({', '.join(spelt)})" if options else ""


def in_database(needed: str, current: str, statement: str) -> str:
    """A statement whose bare names are in one database, as a session that uses another can run it."""
    return statement if needed.lower() == current.lower() else f"USE {quote(needed)};\n{statement}"


def database_name(node: exp.Expr) -> str:
    return ".".join(part.name for part in node.parts) if isinstance(node, exp.Table) else node.name


def table_name(node: exp.Expr | str, database: str) -> TableName:
    """Read `table` or `database.table`, from a parsed name or from plain text."""
    if isinstance(node, exp.Schema):
        node = node.this
    if not isinstance(node, exp.Expr | str):
        raise QueryError(f"A table's name must be text, not {node!r}.")
    if isinstance(node, exp.Table | exp.Column):
        parts = [part.name for part in node.parts]
    else:
        parts = (node if isinstance(node, str) else node.name).split(".")
    if len(parts) > 2 or not all(parts):
        raise QueryError(f"{'.'.join(parts)!r} is not a table's name. Write table or database.table.")
    return TableName(*[database, *parts][-2:])


def clauses_beyond(node: exp.Expr, *expected: str) -> list[str]:
    """The node's other clauses, spelt as SQL keywords."""
    extra = (name for name, value in node.args.items() if value and name not in expected)
    return [name.strip("_").replace("_", " ").upper() for name in extra]


def tokenize(sql: str) -> list[Token]:
    try:
        if len(sql) > MAX_SQL_BYTES or len(sql.encode()) > MAX_SQL_BYTES:
            raise QueryError("The SQL is longer than 1 MB. Pass data as parameters, or publish it.")
        tokens = _Tokenizer(_DUCKDB).tokenize(sql)
    except UnicodeEncodeError:
        raise QueryError("The SQL is not valid Unicode.") from None
    except TokenError:
        raise QueryError("The SQL has a quote or a comment that is never closed.") from None
    depth = 0
    for token in tokens:
        depth = max(0, depth + (token.token_type in _OPENERS) - (token.token_type in _CLOSERS))
        if depth > MAX_DEPTH:
            raise QueryError(_TOO_DEEP)
    return tokens


def _split(tokens: list[Token]) -> list[list[Token]]:
    statements: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type == TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return list(filter(None, statements))


def _numbered(sql: str, statements: list[list[Token]]) -> str:
    pieces, position = [], 0
    for tokens in statements:
        marks = (token for token in tokens if token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON))
        for number, mark in enumerate(marks, 1):
            pieces += [sql[position : mark.start], f" ${number} "]
            position = mark.start + 1
    return "".join(pieces) + sql[position:]


def _parse_statement(tokens: list[Token], sql: str, *, deep: bool = False) -> exp.Expr:
    try:
        [statement] = _Parser(dialect=_DUCKDB).parse(tokens, sql)
    except ParseError as error:
        if not isinstance(error.__cause__, RecursionError):
            raise QueryError(_syntax_message(error) + _misspelling(tokens[0])) from None
        if deep:
            raise QueryError(_TOO_DEEP) from None
        with _deeper_recursion():
            return _parse_statement(tokens, sql, deep=True)
    except (ValueError, LookupError, AttributeError, TypeError, AssertionError):
        # sqlglot trips over some nonsense before it can say so.
        raise QueryError(f"Syntax error in the statement on line {tokens[0].line}.") from None
    if statement is None or WHOLE not in statement.meta:
        raise QueryError(f"Syntax error at {tokens[0].text!r}.")
    return statement


@contextmanager
def _deeper_recursion() -> Iterator[None]:
    """At the allowed depth, sqlglot's recursion passes Python's default limit."""
    with _changing_the_limit:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _misspelling(first: Token) -> str:
    return "" if first.text.upper() in FIRST_WORDS else suggestion(first.text, FIRST_WORDS)


def _syntax_message(error: ParseError) -> str:
    if not error.errors:
        return f"Syntax error: {error}."
    first = error.errors[0]
    # The other descriptions speak of sqlglot's classes.
    expected = first["description"] if first["description"].startswith("Expecting") else ""
    return f"Syntax error near {first['highlight']!r}, on line {first['line']}. {expected}".strip()
