"""The commands that only allocations have."""

from collections.abc import Callable
from typing import Annotated

import typer

from rowtide.errors import InputError
from rowtide_app.cli.accounting import values
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.kinds import ALLOCATION, Row

Name = Annotated[str, typer.Argument(metavar="NAME", help="The allocation.")]


def register(app: typer.Typer) -> None:
    for command in (grant, freeze, thaw, extend):
        app.command()(command)


def grant(
    context: typer.Context, name: Name, amount: Annotated[str, typer.Argument(metavar="CREDITS")]
) -> None:
    """Give it more credits."""
    more = values.read("CREDITS", values.some_credits, amount)
    _change(context, name, lambda row: {"amount": row["amount"] + more})


def freeze(context: typer.Context, name: Name) -> None:
    """Admit no jobs on it, and make those that end wait."""
    _change(context, name, lambda _: {"frozen": True})


def thaw(context: typer.Context, name: Name) -> None:
    """Undo freeze."""
    _change(context, name, lambda _: {"frozen": False})


def extend(context: typer.Context, name: Name, to: Annotated[str, typer.Argument(metavar="DATE")]) -> None:
    """Make it end later. Credits that have expired come back."""
    day = values.read("DATE", values.last_day, to)

    def extended(row: Row) -> Row:
        if day < row["ends_on"]:
            raise InputError(f"{name} already ends on {row['ends_on']}. Shorten it with allocation set --to.")
        return {"ends_on": day}

    _change(context, name, extended)


def _change(context: typer.Context, name: str, changes: Callable[[Row], Row]) -> None:
    from rowtide_app.cli.accounting.editing import write

    run(context, lambda centre: write(centre, ALLOCATION, [{"name": name}], changes, only_old=True))
