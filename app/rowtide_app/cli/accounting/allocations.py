"""The commands that only allocations have."""

from collections.abc import Callable
from typing import Annotated

import typer

from rowtide.errors import InputError
from rowtide_app.cli.accounting import values
from rowtide_app.cli.accounting.adjusting import Credits, Note, decided
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.kinds import ALLOCATION, Row
from rowtide_app.cli.accounting.showing import in_credits
from rowtide_app.cli.common import say

Name = Annotated[str, typer.Argument(metavar="NAME", help="The allocation.")]


def register(app: typer.Typer) -> None:
    for command in (grant, withdraw, freeze, thaw, extend):
        app.command()(command)


def grant(context: typer.Context, name: Name, amount: Credits, note: Note = None) -> None:
    """Give it more credits, on top of its amount."""
    credits = values.read("CREDITS", values.some_credits, amount)
    run(context, lambda centre: decided(centre, centre.grant(name, credits, note), "granted", name))
    say(f"Granted {in_credits(credits)} to {name}.")


def withdraw(context: typer.Context, name: Name, amount: Credits, note: Note = None) -> None:
    """Undo grant, or a part of it."""
    credits = values.read("CREDITS", values.some_credits, amount)
    run(context, lambda centre: decided(centre, centre.withdraw(name, credits, note), "withdrawn", name))
    say(f"Withdrew {in_credits(credits)} from {name}.")


def freeze(context: typer.Context, name: Name) -> None:
    """Admit no jobs on it, and make those that end wait."""
    _change(context, name, lambda _: {"frozen": True})


def thaw(context: typer.Context, name: Name) -> None:
    """Undo freeze."""
    _change(context, name, lambda _: {"frozen": False})


def extend(
    context: typer.Context,
    name: Name,
    to: Annotated[str, typer.Argument(metavar="DATE", help="Its new last day.")],
) -> None:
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
