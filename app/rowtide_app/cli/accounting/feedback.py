"""`rowtide accounting fair-share` and `quarantine`"""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.common import Format, UsageError, counted, duration, say, warn

if TYPE_CHECKING:
    from rowtide_agents.accounting.directives import Directives

_DIGITS = 6


class SharesFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"
    slurm = "slurm"
    pbs = "pbs"
    maui = "maui"


class NodesFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"
    slurm = "slurm"
    pbs = "pbs"
    torque = "torque"


Machine = Annotated[str | None, typer.Option(metavar="NAME", help="Only this machine.")]
_FORMAT = typer.Option("--format", case_sensitive=False, help="Rows, or what a scheduler loads.")


def register(app: typer.Typer) -> None:
    app.command("fair-share")(show_fair_share)
    app.command("quarantine")(show_quarantine)


def show_fair_share(
    context: typer.Context,
    machine: Machine = None,
    half_life: Annotated[str, typer.Option(metavar="DURATION", help="Usage this old counts half.")] = "7d",
    format: Annotated[SharesFormat, _FORMAT] = SharesFormat.table,
) -> None:
    """Print each project's share, recent usage and fair-share factor."""
    from rowtide_agents.accounting.directives import for_shares
    from rowtide_agents.accounting.fair_share import Share, fair_share

    decay = duration("--half-life", half_life)
    shares, warnings = run(context, lambda centre: fair_share(centre, machine, decay))
    warn(warnings)
    if format in Format.__members__:
        _print_rows(Share._fields, shares, Format(format))
    else:
        _print_directives(for_shares(format, shares, machine), format)


def show_quarantine(
    context: typer.Context,
    machine: Machine = None,
    since: Annotated[
        str, typer.Option(metavar="DURATION", help="Judge the jobs that ended in this time, or after it.")
    ] = "3d",
    min_failures: Annotated[
        int, typer.Option(min=2, metavar="N", help="The fewest failed jobs on a node.")
    ] = 3,
    min_users: Annotated[
        int, typer.Option(min=2, metavar="N", help="The fewest users whose jobs those are.")
    ] = 3,
    format: Annotated[NodesFormat, _FORMAT] = NodesFormat.table,
) -> None:
    """Print the nodes on which jobs fail markedly more than on the others. It changes nothing."""
    from rowtide_agents.accounting.directives import for_suspects
    from rowtide_agents.accounting.quarantine import Suspect, quarantine

    if format not in Format.__members__ and not machine:
        raise UsageError(f"--format {format} needs --machine, since two machines may name their nodes alike.")
    least = {"min_failures": min_failures, "min_users": min_users}
    suspects, nodes, warnings = run(context, lambda centre: quarantine(centre, machine, since, **least))
    warn(warnings)
    if format in Format.__members__:
        _print_rows(Suspect._fields, suspects, Format(format))
    else:
        _print_directives(for_suspects(format, suspects), format)
    if nodes:
        say(f"Suspect: {len(suspects):,} of {counted(nodes, 'node')}.")
    else:
        say("No job that ended in that time has both a state and a list of hosts.")


def _print_rows(columns: Sequence[str], rows: Sequence[NamedTuple], format: Format) -> None:
    from rowtide_app.cli.printing import print_rows

    cells = ([round(value, _DIGITS) if isinstance(value, float) else value for value in row] for row in rows)
    print_rows([dict(zip(columns, each, strict=True)) for each in cells], columns, format)


def _print_directives(directives: "Directives", scheduler: str) -> None:
    warn([f"Left out {name!r}, which cannot be named safely to {scheduler}." for name in directives.left_out])
    sys.stdout.writelines(f"{line}\n" for line in directives.lines)
