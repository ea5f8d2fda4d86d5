"""The one shape of Rowtide's own statements: VERB [OR REPLACE] KIND [IF [NOT] EXISTS] name, then clauses.

A mistake is answered with the statement's form. It is never quoted, since it may hold a secret.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, TypeVar

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from rowtide.errors import QueryError

T = TypeVar("T")

_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER)
_AFTER_A_WORD = (TokenType.COMMA, TokenType.L_PAREN, TokenType.R_PAREN)


class OwnStatement(exp.Expression):
    """Its `action` is the verb, or for ALTER the words that say how. Each of `options` is `name = value`."""

    arg_types: ClassVar = dict.fromkeys(
        (
            *("this", "kind", "action", "replace", "exists", "options", "columns", "table", "tables"),
            *("where", "expression", "account", "ending"),
        ),
        False,
    )

    @property
    def action(self) -> str:
        return self.text("action")

    @property
    def kind(self) -> str:
        """In lower case, as for a message."""
        return self.text("kind").lower()


class Reader:
    """Reads what follows the verb and the kind. The form says if it takes OR REPLACE and IF EXISTS."""

    def __init__(self, parser: Parser, form: str, verb: str, kind: str = "", replace: bool = False) -> None:
        self.parser = parser
        self.verb = verb
        self.kind = kind
        self._form = form
        self._replace = replace
        self.expect(not replace or "[OR REPLACE]" in form)
        self.exists = any(f"[{each}]" in form and self.takes(each) for each in ("IF EXISTS", "IF NOT EXISTS"))
        self.expect(not (self.sees("IF EXISTS") or self.sees("IF NOT EXISTS")))
        if replace and self.exists:
            raise QueryError("Write OR REPLACE or IF NOT EXISTS, and not both.")

    def statement(self, node: Callable[..., T], name: object, **parts: object) -> T:
        head = {"kind": self.kind, "action": self.verb, "replace": self._replace, "exists": self.exists}
        self.end()
        return node(this=name, **head | parts)

    def end(self) -> None:
        self.expect(not self.parser._curr)

    def expect(self, found: T | None) -> T:
        if not found:
            raise QueryError(f"Write {self._form}{'' if self._form.endswith('.') else '.'}")
        return found

    def sees(self, words: str) -> bool:
        return self.parser._match_text_seq(*words.split(), advance=False)

    def takes(self, *choices: str) -> str:
        """The first of them that comes next, or else nothing."""
        return next((each for each in choices if self.parser._match_text_seq(*each.split())), "")

    def require(self, *choices: str) -> str:
        return self.expect(self.takes(*choices))

    def token(self) -> Token:
        token = self.expect(self.parser._curr)
        self.parser._advance()
        return token

    def word(self) -> str:
        """Quoted, or else everything up to a space, so that ana@example.org and ci-bot need no quotes."""
        parser, first = self.parser, self.token()
        if first.token_type in _QUOTED:
            return first.text
        while (
            parser._curr
            and parser._curr.start == parser._prev.end + 1
            and parser._curr.token_type not in _AFTER_A_WORD
        ):
            parser._advance()
        return parser.sql[first.start : parser._prev.end + 1]

    def name(self) -> str:
        name = self.token().text
        if self.takes("."):
            raise QueryError(f"The {self.kind.lower()} is in no database, so its name has no dot.")
        return name

    def table(self) -> exp.Table:
        self.expect(self.parser._curr and not self.sees("WITH"))
        table = self.parser._parse_table_parts(schema=True)
        return self.expect(table if isinstance(table, exp.Table) else None)

    def several(self, read: Callable[[], T]) -> list[T]:
        found = [read()]
        while self.takes(","):
            found.append(read())
        return found

    def bracketed(self, read: Callable[[], T]) -> list[T]:
        self.require("(")
        found = self.several(read)
        self.require(")")
        return found

    def columns(self) -> list[str]:
        return self.bracketed(lambda: self.token().text) if self.sees("(") else []

    def options(self) -> list[exp.EQ]:
        """`(name = value, table.name = value)`"""
        return self.bracketed(self._option)

    def with_options(self) -> list[exp.EQ]:
        return self.options() if self.takes("WITH") else []

    def where(self) -> exp.Expr | None:
        return self.expect(self.parser._parse_disjunction()) if self.takes("WHERE") else None

    def query(self) -> exp.Expr:
        self.require("AS")
        query = self.expect(self.parser._parse_statement())
        if not isinstance(query, exp.Query):
            raise QueryError("Write a SELECT after AS.")
        if query.find(exp.Placeholder):
            raise QueryError(
                "The query outlives its statement, so it takes no parameters. Write their values."
            )
        return query

    def _option(self) -> exp.EQ:
        parts = [self.token().text]
        while self.takes("."):
            parts.append(self.token().text)
        self.require("=")
        try:
            value = self.parser._parse_bitwise()
        except ParseError:
            value = None
        return exp.EQ(this=exp.to_identifier(".".join(parts)), expression=self.expect(value))


class Grammar(NamedTuple):
    """Of one kind of object."""

    read: Callable[[Reader], exp.Expr]
    forms: Mapping[str, str]
    """By verb, with {} for the kind."""
    instead: Mapping[str, str] = {}
    """What to do for want of another verb."""
