"""`rowtide accounting hold`, `release` and `holds`"""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from rowtide.errors import Error, InputError
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.common import Format, FormatOption, UsageError, counted, duration, printable, say

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre
    from rowtide_agents.accounting.decisions import Decision

T = TypeVar("T")

REFUSED = 3
UNDECIDED = 4

Machine = Annotated[str, typer.Option(metavar="NAME", help="The machine, as it is named to ingest.")]


def register(app: typer.Typer) -> None:
    for command in (hold, release, holds):
        app.command()(command)


def hold(
    context: typer.Context,
    machine: Machine,
    user: Annotated[str, typer.Option(metavar="NAME", help="Who submits the job.")],
    walltime: Annotated[
        str, typer.Option(metavar="DURATION", help="Its limit, such as 02:30:00, 1-12 or 90m.")
    ],
    processors: Annotated[int, typer.Option(min=0, metavar="N", help="How many processors one job has.")],
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Who pays.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its queue, or Slurm's partition.")
    ] = None,
    qos: Annotated[str | None, typer.Option(metavar="NAME", help="Its quality of service.")] = None,
    gpus: Annotated[int, typer.Option(min=0, metavar="N", help="How many GPUs one job has.")] = 0,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The memory of one whole job, such as 4000M or 16gb.")
    ] = None,
    array_size: Annotated[int, typer.Option(min=1, metavar="N", help="How many such jobs.")] = 1,
    hold_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Such as the job's id. It replaces any hold of that name."),
    ] = None,
    lifetime: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long until it lapses. Default: the walltime and 7 days"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cost, and hold nothing.")] = False,
) -> None:
    """Admit a job, and print the id of its hold. Exits with 3 if it is refused, and 4 if undecided."""
    import uuid
    from math import ceil

    from rowtide_agents.accounting import spellings

    hold_id = None if dry_run else hold_id or uuid.uuid4().hex
    request: dict[str, Any] = {
        "machine": machine,
        "hold_id": hold_id,
        "user_name": user,
        "project": project,
        "queue": queue,
        "qos": qos,
        "processors": processors,
        "gpus": gpus,
        "memory_bytes": spellings.memory_bytes(memory) if memory else None,
        "wall_seconds": spellings.wall_seconds(walltime),
        "jobs": array_size,
        "lasts_seconds": ceil(duration("--lifetime", lifetime).total_seconds()) if lifetime else None,
    }
    advice = "" if dry_run else f"It may yet be held. Ask again with --id {hold_id}, or release that."
    kind = "quote" if dry_run else "hold"
    decision = _decided(context, lambda centre: centre.ask(kind, **request), advice)
    _require_granted(decision)
    cost = f"{decision.amount.normalize():f}" if decision.amount else "0"
    if dry_run:
        print(cost)
    elif decision.hold_id:
        print(printable(decision.hold_id))
        say(f"Holding {cost} of {decision.allocation}.")
    else:
        say("Admitted with no hold, since there are no allocations.")


def release(
    context: typer.Context,
    machine: Machine,
    hold_id: Annotated[str | None, typer.Argument(metavar="ID", help="As hold printed it.")] = None,
    absent_from: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Free every hold whose id is not in this listing of jobs. - is standard input.",
        ),
    ] = None,
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="With --absent-from, spare newer holds.")
    ] = "1h",
) -> None:
    """Free the hold of a job that will not run. Exits with 3 if there is no such hold."""
    from rowtide_agents.accounting.standing_holds import release_absent

    if hold_id and not absent_from:
        _require_granted(_decided(context, lambda centre: centre.release(machine, hold_id)))
        say(f"Released {hold_id}.")
    elif absent_from and not hold_id:
        age = duration("--older-than", older_than)
        listing = _text(sys.stdin.buffer.read() if str(absent_from) == "-" else absent_from.read_bytes())
        freed = _decided(context, lambda centre: release_absent(centre, machine, listing, age))
        sys.stdout.writelines(f"{printable(each)}\n" for each in freed)
        say(f"Released {counted(len(freed), 'hold')}.")
    else:
        raise UsageError("Name the hold to release, or give --absent-from.")


def holds(
    context: typer.Context,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="Only this machine's.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only this project's.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """List the credits that are set aside for admitted jobs."""
    from rowtide_agents.accounting.standing_holds import list_holds
    from rowtide_app.cli.printing import print_result

    found = run(context, lambda centre: list_holds(centre, machine=machine, project=project, user_name=user))
    print_result(found, format)


def _text(listing: bytes) -> str:
    """One that is misread has no ids in it, and would free every hold."""
    if b"\0" in listing:
        raise InputError("The listing of jobs must be plain text, neither compressed nor UTF-16.")
    if not listing.strip():
        raise InputError("The listing of jobs is empty, as a failed one is. No hold was released.")
    # Any user can put any bytes in a job's name.
    return listing.decode(errors="replace")


def _decided(context: typer.Context, work: Callable[["Centre"], Awaitable[T]], advice: str = "") -> T:
    from rowtide_agents.accounting.centre import Undecided

    try:
        return run(context, work)
    except Error as error:
        if not (error.transient or isinstance(error, Undecided)):
            raise
        say(f"Undecided: {error}")
        if advice:
            say(advice)
        raise typer.Exit(UNDECIDED) from None


def _require_granted(decision: "Decision") -> None:
    if not decision.granted:
        say(f"Refused: {decision.reason}.")
        raise typer.Exit(REFUSED)
