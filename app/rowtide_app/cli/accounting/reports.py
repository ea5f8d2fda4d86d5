"""report and balances"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import NotFound
from rowtide_agents.accounting.groupings import By
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.showing import print_table, rounded, show
from rowtide_app.cli.common import Format, FormatOption, UsageError, say, warn

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre

Row = Mapping[str, Any]

Start = Annotated[
    str | None,
    typer.Option("--from", metavar="DATE", help="From this day, month, quarter or year, as in 2027-03."),
]
End = Annotated[
    str | None,
    typer.Option("--to", metavar="DATE", help="Up to the end of this day, month, quarter or year."),
]
Period = Annotated[str | None, typer.Option(metavar="DATE", help="Only this day, month, quarter or year.")]
Project = Annotated[str | None, typer.Option(metavar="NAME", help="Only this project, with its subprojects.")]
Machine = Annotated[str | None, typer.Option(metavar="NAME", help="Only this machine.")]
User = Annotated[str | None, typer.Option(metavar="NAME", help="Only this user.")]

_NO_NAME = "(none)"
_OUTLOOKS = {"lasts": "not before its end", "used up": "has run out"}


def register(app: typer.Typer) -> None:
    app.command()(report)
    app.command()(balances)


def span(period: str | None, start: str | None, end: str | None) -> tuple[str | None, str | None]:
    if period and (start or end):
        raise UsageError("Give --period, or --from and --to, and not both.")
    return period or start, period or end


def report(
    context: typer.Context,
    by: Annotated[
        list[By] | None,
        typer.Option(
            case_sensitive=False,
            metavar="|".join(By),
            help="What has a row. It can be repeated. Default: project",
        ),
    ] = None,
    start: Start = None,
    end: End = None,
    period: Period = None,
    project: Project = None,
    user: User = None,
    machine: Machine = None,
    format: FormatOption = Format.table,
) -> None:
    """Jobs, hours and charges. A job counts on the day in UTC when it ended."""
    groups, (start, end) = list(dict.fromkeys(by or [By.project])), span(period, start, end)

    async def work(centre: "Centre") -> None:
        from rowtide_agents.accounting.reports import usage

        result = await usage(
            centre, groups, start=start, end=end, project=project, user=user, machine=machine
        )
        if not result:
            await _require_known(centre, project=project, user=user, machine=machine)
        if format is Format.table:
            warn(result.warnings)
            _print_usage(list(result), [each.column for each in groups])
        else:
            show(result, format)
        if not result:
            is_narrowed = any(each is not None for each in (start, end, project, user, machine))
            say(f"No job that you can see {'matches' if is_narrowed else 'has been charged'}.")

    run(context, work)


def _print_usage(rows: Sequence[Row], groups: Sequence[str]) -> None:
    def line(names: Sequence[Any], figures: Row) -> Row:
        return {
            **dict(zip(groups, names, strict=True)),
            "jobs": figures["jobs"],
            "processor_hours": rounded(figures["processor_seconds"] / 3600),
            "gpu_hours": rounded(figures["gpu_seconds"] / 3600) if total["gpu_seconds"] else None,
            "charged": rounded(figures["charged"]),
            "percent": Decimal(f"{100 * figures['charged'] / total['charged']:.1f}")
            if total["charged"]
            else None,
        }

    if not rows:
        return
    total = {
        name: sum(row[name] for row in rows)
        for name in ("jobs", "processor_seconds", "gpu_seconds", "charged")
    }
    lines = [line([row[name] or _NO_NAME for name in groups], row) for row in rows]
    print_table([*lines, line(["(total)", *[""] * len(groups[1:])], total)] if rows[1:] else lines)
    first, last = min(row["first_day"] for row in rows), max(row["last_day"] for row in rows)
    say(f"These jobs ended on {first}." if first == last else f"These jobs ended from {first} to {last}.")


def balances(
    context: typer.Context,
    project: Project = None,
    machine: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those that pay for this machine.")
    ] = None,
    current: Annotated[bool, typer.Option("--current", help="Leave out those that are over.")] = False,
    days: Annotated[
        int, typer.Option(metavar="N", help="Take the burn rate over this many days, up to today.")
    ] = 30,
    format: FormatOption = Format.table,
) -> None:
    """Each allocation's balance, burn rate and run-out date."""

    async def work(centre: "Centre") -> None:
        from rowtide_agents.accounting import reports

        result = await reports.balances(centre, project=project, machine=machine, current=current, days=days)
        await _require_known(centre, project=None if result else project, machine=machine)
        if format is Format.table:
            warn(result.warnings)
            _print_balances(list(result))
        else:
            show(result, format)
        if not result:
            say("There is no such balance that you can see.")
        elif any(row["outlook"] == "unknown" for row in result):
            say("A burn rate takes all of an allocation's usage, which a PI sees and a member does not.")

    run(context, work)


def _print_balances(rows: Sequence[Row]) -> None:
    def line(row: Row) -> Row:
        return {
            "allocation": row["allocation"] or _NO_NAME,
            "project": row["project"] or _NO_NAME,
            **{name: row[name] if name in in_use else None for name in ("machine", "qos")},
            "ends_on": row["ends_on"],
            "state": row["state"],
            "credits": rounded(row["granted"] + row["transferred"]) if row["allocation"] else None,
            "spent": rounded(row["spent"]),
            "expired": rounded(row["expired"]) if "expired" in in_use else None,
            "balance": rounded(row["balance"]),
            **{name: rounded(row[name]) if name in in_use else None for name in ("held", "overdraft")},
            "available": rounded(row["available"]) if in_use & {"held", "overdraft"} else None,
            "burn_per_day": rounded(row["burn_per_day"]),
            "runs_out": row["runs_out_on"] or _OUTLOOKS.get(row["outlook"], row["outlook"]),
        }

    in_use = {name for row in rows for name, value in row.items() if value and value != "*"}
    print_table(list(map(line, rows)))
    if "allocation" in in_use:
        say("An allocation pays for the jobs that started in its period. A report goes by when they ended.")
        if not all(row["allocation"] for row in rows):
            say(f"{_NO_NAME} has the jobs that no allocation covers.")


async def _require_known(centre: "Centre", **filters: str | None) -> None:
    """Or else a script with a slip in a name would report nothing, and succeed."""
    from rowtide_app.cli.accounting.names import doubt

    for noun, name in filters.items():
        if name and (typo := await doubt(centre, noun, name)):
            raise NotFound(typo)
