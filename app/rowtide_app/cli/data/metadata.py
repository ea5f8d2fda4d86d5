"""`rowtide data meta`"""

from typing import Annotated, Literal

import typer

from rowtide_app.cli.common import Format, FormatOption, say, spelt
from rowtide_app.cli.data.common import DidArgument, group, managing, pairs
from rowtide_app.cli.data.showing import print_rows

ScopeArgument = Annotated[str, typer.Argument(metavar="SCOPE", help="The scope's name.")]


def register(app: typer.Typer) -> None:
    commands = {"set": set_values, "unset": unset, "type": declare, "keys": list_keys}
    group(app, "meta", "The metadata of files and collections.", commands)


def set_values(
    context: typer.Context,
    did: DidArgument,
    metadata: Annotated[list[str], typer.Argument(metavar="KEY=VALUE", help="Each key, with its value.")],
) -> None:
    """Add or replace keys. Subscriptions then look at the DID again."""
    with managing(context) as data:
        say(f"{did} has {spelt(data.set_metadata(did, pairs('KEY=VALUE', metadata) or {}))}")


def unset(
    context: typer.Context,
    did: DidArgument,
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help="The keys to remove.")],
) -> None:
    """Remove keys."""
    with managing(context) as data:
        say(f"{did} has {spelt(data.unset_metadata(did, keys)) or 'no metadata.'}")


def declare(
    context: typer.Context,
    scope: ScopeArgument,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The metadata key.")],
    type: Annotated[
        Literal["text", "number", "boolean", "time"],
        typer.Argument(metavar="TYPE", case_sensitive=False, help="One of text, number, boolean and time."),
    ],
) -> None:
    """Give a key its type within a scope. Its values are converted, or else this is refused."""
    with managing(context) as data:
        data.declare_key(scope, key, type)
    say(f"In {scope}, {key} has the type {type}.")


def list_keys(
    context: typer.Context,
    scope: ScopeArgument,
    format: FormatOption = Format.table,
) -> None:
    """List a scope's keys, with their types."""
    from rowtide_agents.data.catalog.rows import MetadataKey

    with managing(context) as data:
        keys = data.list_keys(scope)
    if_none = f"{scope} has no metadata yet."
    print_rows(keys, MetadataKey, lambda each: {"key": each.key, "type": each.type}, format, if_none=if_none)
