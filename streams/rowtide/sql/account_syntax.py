"""The grammar of the statements about accounts and tokens."""

from sqlglot import exp

from rowtide.errors import QueryError
from rowtide.sql.forms import Grammar, OwnStatement, Reader


class AccountStatement(OwnStatement):
    """Its `action` is CREATE, SET, DROP, or ADD or DROP and then IDENTITY or MEMBER."""


def _account(reader: Reader) -> exp.Expr:
    name = reader.word()
    if reader.verb == "DROP":
        return reader.statement(AccountStatement, name)
    if reader.verb == "CREATE":
        return reader.statement(AccountStatement, name, options=_spelt_out(reader.with_options()))
    if reader.kind == "GROUP" and (action := reader.takes("ADD MEMBER", "DROP MEMBER")):
        return reader.statement(AccountStatement, name, action=action, account=reader.word())
    action = reader.require("SET", "ADD IDENTITY", "DROP IDENTITY")
    return reader.statement(AccountStatement, name, action=action, options=_spelt_out(reader.options()))


def _token(reader: Reader) -> exp.Expr:
    if reader.verb == "DROP":
        return reader.statement(AccountStatement, reader.word())
    reader.require("FOR")
    return reader.statement(AccountStatement, reader.word(), options=_spelt_out(reader.with_options()))


def _spelt_out(options: list[exp.EQ]) -> list[exp.EQ]:
    """The audit table has a statement's text, and not its parameters."""
    for option in options:
        if not (option.right.is_string or isinstance(option.right, exp.Boolean)):
            raise QueryError(f"The value of {option.left.name} must be true, false or text in single quotes.")
    return options


_ACCOUNT = Grammar(
    _account,
    {
        "CREATE": "CREATE {} [IF NOT EXISTS] name [WITH (admin = true)]",
        "ALTER": "ALTER {} [IF EXISTS] name, and then SET (admin = true), ADD or DROP IDENTITY (...), "
        "or for a group ADD or DROP MEMBER name",
        "DROP": "DROP {} [IF EXISTS] name",
    },
)

GRAMMARS = {
    **dict.fromkeys(("USER", "GROUP", "SERVICE"), _ACCOUNT),
    "TOKEN": Grammar(
        _token,
        {"CREATE": "CREATE {} FOR account [WITH (expires = '30 days')]", "DROP": "DROP {} [IF EXISTS] id"},
    ),
}
