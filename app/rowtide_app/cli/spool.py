"""`rowtide spool`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rowtide_app.cli.common import Format, FormatOption, Target, counted, group, say

app = group("See and send what jobs left unsent.")


@app.command("list")
def list_queues(format: FormatOption = Format.table) -> None:
    """List what waits in the spool, for any destination."""
    from rowtide_app.cli.printing import print_rows
    from rowtide_connectors.spool import leftovers

    print_rows(
        (each._asdict() for each in leftovers.waiting()), leftovers.Waiting._fields, format, readable=True
    )


@app.command()
def send(
    context: typer.Context,
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FOLDER", help="A folder as list gives it, whatever its rows were meant for."),
    ] = None,
    allow_repeats: Annotated[
        bool, typer.Option("--allow-repeats", help="Also send what may have arrived over 7 days ago.")
    ] = False,
) -> None:
    """Send what waits for this URL and account, or send them the rows in FOLDER."""
    from rowtide_connectors.spool import leftovers

    target: Target = context.obj
    if sys.stderr.isatty():
        say("Sending. If there is no answer, this goes on trying for a while.")
    published, problems, elsewhere = leftovers.send(
        target.settings(), allow_repeats=allow_repeats, folders=folders or ()
    )
    say(f"Sent {counted(published, 'row')}.")
    if elsewhere:
        say("Other rows wait for another URL or account. See: rowtide spool list")
        say("To send them with this URL and credential: rowtide spool send FOLDER")
    for problem in problems:
        say(f"Error: {problem}")
    raise typer.Exit(1 if problems else 0)
