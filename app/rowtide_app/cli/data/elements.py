"""`rowtide data rse`"""

import math
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rowtide_app.cli.common import Format, say
from rowtide_app.cli.data.common import group, is_direct, managing, pairs, require_change
from rowtide_app.cli.data.showing import Size, print_rows, size

if TYPE_CHECKING:
    from rowtide_agents.data.catalog.rows import Rse

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="In capitals, as in RAL_DISK.")]
AttributesOption = Annotated[
    list[str] | None,
    typer.Option("--attr", metavar="KEY=VALUE", help="For expressions to choose by. It can be repeated."),
]
OptionsOption = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="How S3 or WebDAV is reached. It can be repeated."),
]
TypeOption = Annotated[
    Literal["DISK", "TAPE"] | None,
    typer.Option(metavar="disk|tape", case_sensitive=False, help="Tape is read last."),
]
MinFreeOption = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Unwanted copies are deleted to keep this free. Default: a tenth"),
]


def register(app: typer.Typer) -> None:
    commands = {"add": add, "update": update, "remove": remove, "list": list_rses}
    group(app, "rse", "Storage elements: folders, S3 buckets and WebDAV servers.", commands)


def add(
    context: typer.Context,
    rse: NameArgument,
    url: Annotated[
        str,
        typer.Option(
            "--store-url", metavar="URL", help="A folder, s3://bucket/prefix or webdavs://host/path."
        ),
    ],
    attributes: AttributesOption = None,
    options: OptionsOption = None,
    type: TypeOption = None,
    capacity: Annotated[
        str | None, typer.Option(metavar="SIZE", help="As in 10TB. Default: unlimited")
    ] = None,
    min_free: MinFreeOption = None,
) -> None:
    """Add a storage element. Its store is reached and labelled."""
    with managing(context) as data:
        added = data.add_rse(
            rse,
            _absolute(context, url),
            type=type or "DISK",
            attributes=pairs("--attr", attributes),
            options=pairs("--option", options),
            capacity=None if capacity == "unlimited" else capacity,
            min_free=min_free,
        )
    say(f"Added the storage element {added.rse}, at {added.url}.")
    _warn_of_unmatchable(attributes)


def update(
    context: typer.Context,
    rse: NameArgument,
    attributes: AttributesOption = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Remove an attribute. It can be repeated.")
    ] = None,
    type: TypeOption = None,
    can_read: Annotated[bool | None, typer.Option("--read/--no-read", help="Open to reading.")] = None,
    can_write: Annotated[bool | None, typer.Option("--write/--no-write", help="Open to writing.")] = None,
    can_delete: Annotated[bool | None, typer.Option("--delete/--no-delete", help="Open to deleting.")] = None,
    capacity: Annotated[str | None, typer.Option(metavar="SIZE", help="As in 10TB, or unlimited.")] = None,
    min_free: MinFreeOption = None,
    url: Annotated[
        str | None, typer.Option("--store-url", metavar="URL", help="Where its files and its label now are.")
    ] = None,
    options: OptionsOption = None,
    relabel: Annotated[bool, typer.Option("--relabel", help="Accept a store that was emptied.")] = False,
) -> None:
    """Change a storage element. What you leave out is kept, but --option replaces all the options."""
    require_change(context)
    with managing(context) as data:
        data.update_rse(
            rse,
            attributes=pairs("--attr", attributes),
            unset=unset,
            type=type,
            can_read=can_read,
            can_write=can_write,
            can_delete=can_delete,
            capacity=capacity,
            min_free=min_free,
            url=url and _absolute(context, url),
            options=pairs("--option", options),
            relabel=relabel,
        )
    say(f"Changed {rse}." + f" To find and heal what it has lost: rowtide data check {rse}" * relabel)
    _warn_of_unmatchable(attributes)


def _warn_of_unmatchable(attributes: list[str] | None) -> None:
    """A number is still of use as a weight, and with < and >."""
    from rowtide_agents.data.expressions import as_number

    for key, value in (pairs("--attr", attributes) or {}).items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", value) and math.isnan(as_number(value)):
            say(f"Warning: no expression can choose by {key}. Its values have only letters, digits, _ and -.")


def _absolute(context: typer.Context, url: str) -> str:
    """A server's folders are not this machine's. What starts like a URL is not taken for a folder."""
    is_folder = url and is_direct(context) and not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", url)
    if is_folder and url.startswith("~/"):
        url = f"{Path.home()}{url[1:]}"
    return os.path.normpath(Path(url).absolute()) if is_folder else url


def remove(context: typer.Context, rse: NameArgument) -> None:
    """Remove a storage element that has no copies, and its quotas."""
    with managing(context) as data:
        data.remove_rse(rse)
    say(f"Removed {rse}.")


def list_rses(
    context: typer.Context,
    expression: Annotated[
        str, typer.Argument(metavar="EXPRESSION", help="As in 'tier=1&cloud=UK'.", show_default=False)
    ] = "*",
    format: Annotated[
        Format | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="How rows are printed. Default: a table, or into a pipe a name a line",
        ),
    ] = None,
) -> None:
    """List the storage elements, or those that match."""
    from rowtide_agents.data.catalog.rows import Rse

    with managing(context) as data:
        found = data.list_rses(expression)
    if format or sys.stdout.isatty():
        if_none = "There are no storage elements."
        print_rows(found, Rse, _brief, format or Format.table, if_none=if_none)
    else:
        sys.stdout.writelines(f"{each.rse}\n" for each in found)


def _brief(rse: "Rse") -> dict[str, Any]:
    uses = {"read": rse.can_read, "write": rse.can_write, "delete": rse.can_delete}
    return {
        "rse": rse.rse,
        "type": rse.type,
        "files": rse.files,
        "used": Size(rse.bytes),
        "capacity": size(rse.capacity),
        "closed to": ", ".join(use for use, is_open in uses.items() if not is_open),
        "attributes": rse.attributes,
        "url": rse.url,
        "error": rse.error,
    }
