"""`rowtide accounting ingest`"""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.common import counted, say
from rowtide_app.cli.daemons import cancel_on_sigterm

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre
    from rowtide_agents.accounting.collecting import Tally

_MOST_REFUSALS = 10


def register(app: typer.Typer) -> None:
    app.command()(ingest)


def ingest(
    context: typer.Context,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Files, folders, or - for standard input.")
    ],
    machine: Annotated[str, typer.Option(metavar="NAME", help="Where the jobs ran.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="FORMAT", help="One of pbs, sacct, swf, loadleveler and xml. Default: by the content"
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The --format that sacct was given, if it wrote no header."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of local times. Default: the machine's, or UTC")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Take a run that differs from the one held as its correction.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Keep reading as the files grow.")] = False,
) -> None:
    """Read a scheduler's logs, gzipped or not, and charge their jobs. Reading them again changes nothing."""

    async def work(centre: "Centre") -> "Tally":
        from rowtide_agents.accounting.collecting import Collector

        collector = Collector(
            centre, machine, format=format, columns=columns, timezone=timezone, replace=replace
        )
        if follow:
            cancel_on_sigterm()
            say("Following. Ctrl-C stops.")
            try:
                await collector.follow(files, say)
            except asyncio.CancelledError:
                _count(collector.tally)
        else:
            tally = await collector.ingest(files)
            if tally.read or not tally.refusals:
                _count(tally)
                await collector.charge()
                _tell_of_waiting(tally)
        return collector.tally

    refusals = run(context, work, install=True).refusals
    for refusal in refusals[:_MOST_REFUSALS]:
        say(f"Error: {refusal}")
    if refusals[_MOST_REFUSALS:]:
        say(f"Error: {counted(len(refusals) - _MOST_REFUSALS, 'more file')} could not be read.")
    if refusals:
        raise typer.Exit(1)


def _tell_of_waiting(tally: "Tally") -> None:
    if tally.waiting:
        jobs, so_far = counted(tally.waiting, "job waits", "jobs wait"), " so far" * tally.is_charging
        say(f"{jobs} in suspense{so_far}. See why with rowtide accounting status.")
    elif tally.is_charging:
        say("Not all are charged yet. See if any wait in suspense with rowtide accounting status.")


def _count(tally: "Tally") -> None:
    units = sorted(tally.units) or ["line"]
    read = counted(tally.read, units[0], " and ".join(f"{unit}s" for unit in units))
    corrections = f" ({counted(tally.corrections, 'correction')})" if tally.corrections else ""
    say(
        f"Read {read}: {counted(tally.jobs, 'job')}{corrections}, {counted(tally.repeats, 'repeat')}, "
        f"{tally.others:,} not jobs, {tally.suspended:,} unreadable."
    )
    if tally.suspended:
        say("See: rowtide suspense list accounting.jobs")
