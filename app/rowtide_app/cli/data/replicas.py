"""`rowtide data replica` and `transfer`"""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.common import Format, FormatOption, LimitOption, counted, say
from rowtide_app.cli.data.common import DidArgument, group, managing, say_if_still
from rowtide_app.cli.data.showing import Size, print_rows

if TYPE_CHECKING:
    from rowtide_agents.data.catalog.rows import Replica, Transfer

RseOption = Annotated[str, typer.Option(metavar="NAME", help="The storage element.")]


def register(app: typer.Typer) -> None:
    commands = {"list": list_replicas, "locate": locate, "release": release, "declare-bad": declare_bad}
    group(app, "replica", "The copies of files.", commands)
    group(app, "transfer", "Copies that are on their way.", {"list": list_transfers})


def list_replicas(
    context: typer.Context,
    did: Annotated[str | None, typer.Argument(metavar="DID", help="Only of the files in this.")] = None,
    rse: Annotated[str | None, typer.Option(metavar="NAME", help="Only at this storage element.")] = None,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List copies, and what keeps each."""
    from rowtide_agents.data.catalog.rows import Replica

    with managing(context) as data:
        found = islice(data.list_replicas(did, rse=rse), limit)
        print_rows(found, Replica, _brief, format, if_none="There are no such copies.")


def _brief(replica: "Replica") -> dict[str, Any]:
    if replica.locks:
        keeper = counted(replica.locks, "rule")
    elif replica.uploader:
        keeper = f"{replica.uploader}'s upload"
    else:
        keeper = f"being the {replica.kept_as}" if replica.kept_as else "nothing"
    row = {"did": replica.did, "rse": replica.rse, "state": replica.state, "size": Size(replica.bytes)}
    return row | {"kept by": keeper, "error": replica.error}


def locate(context: typer.Context, did: DidArgument) -> None:
    """Print the storage elements from which a file can be read, the best first."""
    with managing(context) as data:
        print(*data.locate(did), sep="\n")


def release(
    context: typer.Context,
    did: DidArgument,
    rse: RseOption,
    purge: Annotated[bool, typer.Option("--purge", help="Delete them without waiting for need.")] = False,
) -> None:
    """Stop keeping the copies that were uploaded to a storage element. A last copy still stays."""
    with managing(context) as data:
        count = data.release_uploads(did, rse, purge=purge)
        say(f"Released {counted(count, 'copy', 'copies')} at {rse}.")
        if count and purge:
            say_if_still(data)


def declare_bad(
    context: typer.Context,
    did: DidArgument,
    rse: RseOption,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="What is wrong with it.")] = None,
) -> None:
    """Have a copy healed from another. If there is none, the file is lost."""
    with managing(context) as data:
        data.declare_bad(did, rse, reason=reason or "")
        if (file := data.show(did).file) and file.state == "LOST":
            say(f"{did} had no other copy, and is lost. If this one is sound: rowtide data check {rse}")
        else:
            say(f"The copy of {did} at {rse} is marked as bad.")
            say_if_still(data)


def list_transfers(
    context: typer.Context,
    rule: Annotated[str | None, typer.Option(metavar="ID", help="Only this rule's.")] = None,
    running: Annotated[bool, typer.Option("--running", help="Not those that wait.")] = False,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the transfers that have yet to end, with their progress."""
    from rowtide_agents.data.catalog.rows import Transfer

    with managing(context) as data:
        found = islice(data.list_transfers(rule=rule, running=running), limit)
        print_rows(found, Transfer, _brief_transfer, format, if_none="Nothing is on its way.")


def _brief_transfer(transfer: "Transfer") -> dict[str, Any]:
    row = {"did": transfer.did, "from": transfer.source, "to": transfer.rse, "state": transfer.state}
    return row | {
        "copied": Size(transfer.copied_bytes),
        "size": Size(transfer.bytes),
        "error": transfer.error,
    }
