"""`rowtide data scope`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.common import Format, FormatOption, UsageError, say
from rowtide_app.cli.data.common import group, managing, require_change
from rowtide_app.cli.data.showing import print_rows

if TYPE_CHECKING:
    from rowtide_agents.data.catalog.rows import Scope

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The scope's name.")]
OwnerOption = Annotated[
    str | None, typer.Option(metavar="ACCOUNT", help="The user or group that changes what is in it.")
]
ReadersOption = Annotated[
    list[str] | None,
    typer.Option("--reader", metavar="ACCOUNT", help="A user, a group or public. It can be repeated."),
]


def register(app: typer.Typer) -> None:
    commands = {"add": add, "update": update, "list": list_scopes}
    group(app, "scope", "Scopes, which say who may change and read the names in them.", commands)


def add(
    context: typer.Context, scope: NameArgument, owner: OwnerOption = None, readers: ReadersOption = None
) -> None:
    """Make a scope. It is your own, unless you name an owner."""
    with managing(context) as data:
        say(f"Added the scope {scope}. {_access(data.add_scope(scope, owner=owner, readers=readers))}")


def update(
    context: typer.Context,
    scope: NameArgument,
    owner: OwnerOption = None,
    readers: ReadersOption = None,
    no_readers: Annotated[bool, typer.Option("--no-readers", help="Remove them all.")] = False,
) -> None:
    """Give a scope another owner, or replace all its readers."""
    require_change(context)
    if readers and no_readers:
        raise UsageError("Give --reader or --no-readers, and not both.")
    with managing(context) as data:
        say(_access(data.update_scope(scope, owner=owner, readers=[] if no_readers else readers)))


def _access(scope: "Scope") -> str:
    readers = f", and is read by {', '.join(scope.readers)}" if scope.readers else ""
    return f"It belongs to {scope.owner}{readers}."


def list_scopes(context: typer.Context, format: FormatOption = Format.table) -> None:
    """List the scopes that you may read."""
    from rowtide_agents.data.catalog.rows import Scope

    with managing(context) as data:
        print_rows(data.list_scopes(), Scope, _brief, format, if_none="There are no scopes.")


def _brief(scope: "Scope") -> dict[str, Any]:
    return {"scope": scope.scope, "owner": scope.owner, "readers": ", ".join(scope.readers)}
