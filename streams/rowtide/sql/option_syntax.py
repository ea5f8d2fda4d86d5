"""A statement's options, which may hold a secret by mistake."""

import re

from sqlglot import exp

from rowtide.references import REFERENCE
from rowtide.sql.account_syntax import AccountStatement
from rowtide.sql.forms import OwnStatement
from rowtide.sql.source import Edit, source, span


def without_values(statement: exp.Expr) -> str:
    """Its text, fit to keep though nothing has checked its options. A reference is no secret."""
    is_open = not isinstance(statement, OwnStatement) or isinstance(statement, AccountStatement)
    values = (each.right for each in (() if is_open else statement.args.get("options") or ()))
    unsafe = (each for each in values if not (each.is_string and re.fullmatch(REFERENCE, each.name)))
    return source(statement, [Edit(*span(each)[1:], "***") for each in unsafe])
