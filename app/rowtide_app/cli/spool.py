"""`rowtide spool`"""

from pathlib import Path
from typing import Annotated

import typer

from rowtide_app.cli.common import Format, FormatOption, Target, counted, group, say

app = group("See and send what jobs left unsent.")


@app.command("list")
def list_queues(format: FormatOption = Format.table) -> None:
    """List what waits in the spool, for any destination."""
    from rowtide.results import Result
    from rowtide_app.cli.printing import print_result
    from rowtide_connectors.spool import leftovers

    rows = [each._asdict() for each in leftovers.waiting()]
    print_result(
        Result.of_rows(rows, url="string", table="string", row_count="int64", folder="string"), format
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
