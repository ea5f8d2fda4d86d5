"""Whether a name is taken, and what IF EXISTS and IF NOT EXISTS make of that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlglot import exp

from rowtide.errors import AlreadyExists, NotFound
from rowtide_schemas.table import TableName

if TYPE_CHECKING:
    from rowtide.session import Session


@contextmanager
def conditionally(statement: exp.Expr, is_there: Callable[[], object]) -> Iterator[None]:
    """They forgive only that the named object is or is not there, and not that some other thing is."""
    is_creation = isinstance(statement, exp.Create) or statement.args.get("action") == "CREATE"
    forgiven = AlreadyExists if is_creation else NotFound
    try:
        yield
    except forgiven:
        if not statement.args.get("exists") or bool(is_there()) != is_creation:
            raise


def require_free(session: "Session", name: TableName) -> None:
    if taken := session.engine.catalog.find(name):
        raise AlreadyExists(f"{taken.kind.capitalize()} {taken.name} already exists.")


def is_taken_by(session: "Session", name: TableName, kind: str) -> bool:
    return (taken := session.engine.catalog.find(name)) is not None and taken.kind == kind
