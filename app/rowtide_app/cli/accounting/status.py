"""pause, resume, status, statement and metrics"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rowtide.errors import Error, NotFound
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.reports import End, Period, Start, span
from rowtide_app.cli.accounting.showing import in_credits, print_table, show
from rowtide_app.cli.common import Format, FormatOption, counted, say, spelt, warn

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre

_MOST_REASONS = 20


class Activity(StrEnum):
    collection = "collection"
    charging = "charging"


ActivityArgument = Annotated[
    Activity,
    typer.Argument(
        case_sensitive=False, help="Either collection (reading logs) or charging (charging jobs)."
    ),
]
_MEANWHILE = {
    Activity.collection: "Logs are not read, and reading goes on from where it stopped.",
    Activity.charging: "Jobs are still collected, and are charged when it resumes.",
}


def register(app: typer.Typer) -> None:
    for command in (pause, resume, status, statement, metrics):
        app.command()(command)


def pause(context: typer.Context, activity: ActivityArgument) -> None:
    """Pause collection or charging. Nothing is lost."""

    async def work(centre: "Centre") -> None:
        if await centre.is_paused(activity.value):
            say(f"{activity.title()} is already paused.")
            return
        await centre.catch_up()
        await centre.db.publish("accounting.pauses", [{"activity": activity.value}])
        say(f"Paused {activity}. {_MEANWHILE[activity]}")

    run(context, work, install=True)


def resume(context: typer.Context, activity: ActivityArgument) -> None:
    """Resume collection or charging."""

    async def work(centre: "Centre") -> None:
        if not await centre.is_paused(activity.value):
            say(f"{activity.title()} is not paused.")
            return
        await centre.db.execute("DELETE FROM accounting.pauses WHERE activity = ?", [activity.value])
        await centre.catch_up()
        say(f"Resumed {activity}.")

    run(context, work)


def status(
    context: typer.Context,
    format: Annotated[
        Literal["table", "json"], typer.Option(case_sensitive=False, help="How it is printed.")
    ] = "table",
) -> None:
    """What is charged, what waits and why, and what is paused. Checks that the ledger sums to zero."""
    from rowtide_app.formats import as_json

    facts = run(context, _facts)
    if format == "json":
        print(as_json(facts))
    else:
        _print_status(facts)
    if facts["imbalance"]:
        raise Error(f"The ledger's accounts sum to {in_credits(facts['imbalance'])}, and not to zero.")


async def _facts(centre: "Centre") -> dict[str, Any]:
    from rowtide_agents.accounting import oversight
    from rowtide_app.cli.accounting.editing import enforced

    await centre.catch_up(afresh=await oversight.has_plugins(centre))
    books = await oversight.books(centre)
    warn([*books.warnings, *await oversight.idle_rates(centre)])
    reasons, pauses = list(await oversight.waiting(centre)), await centre.db.latest("FROM accounting.pauses")
    return {
        **books.totals,
        "imbalance": books.imbalance,
        "waiting": sum(each["jobs"] for each in reasons),
        "reasons": reasons,
        "unreadable": await oversight.unreadable(centre),
        "paused": {each["activity"]: each["since"] for each in pauses},
        "enforced": sorted(table.partition(".")[2] for table in await enforced(centre)),
    }


def _print_status(facts: dict[str, Any]) -> None:
    def doing(activity: str) -> str:
        return f"paused since {spelt(facts['paused'][activity])} UTC" if activity in facts["paused"] else "on"

    last = f", up to {facts['last_day']}" if facts["last_day"] else ""
    unreadable = counted(facts["unreadable"], "record")
    lines = {
        "Charged": f"{counted(facts['jobs'], 'job')}, {in_credits(facts['charged'])}{last}",
        "Waiting": counted(facts["waiting"], "job"),
        "Unreadable": unreadable + (": rowtide suspense list accounting.jobs" if facts["unreadable"] else ""),
        "Held": in_credits(facts["held"]),
        "Collection": doing("collection"),
        "Charging": doing("charging"),
        "Enforced": " and ".join(facts["enforced"]) or "neither members nor allocations",
        "Ledger": {0: "sums to zero", None: "changing too fast to be summed"}.get(
            facts["imbalance"], "does not sum to zero"
        ),
    }
    for label, text in lines.items():
        print(f"{label:<12}{text}")
    if reasons := facts["reasons"]:
        print()
        print_table(reasons[:_MOST_REASONS])
        if more := len(reasons[_MOST_REASONS:]):
            print(f"And {counted(more, 'other reason')}, which --format json lists.")
        say("They are judged again after member add, allocation add, correct or any other such change.")


def statement(
    context: typer.Context,
    allocation: Annotated[str, typer.Argument(metavar="ALLOCATION", help="Its name.")],
    start: Start = None,
    end: End = None,
    period: Period = None,
    last: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only this many, the newest.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """An allocation's entries in the ledger. Each has the balance after it."""
    start, end = span(period, start, end)

    async def work(centre: "Centre") -> None:
        from rowtide_agents.accounting import oversight
        from rowtide_app.cli.accounting.names import doubt

        if typo := await doubt(centre, "allocation", allocation):
            raise NotFound(typo)
        entries = await oversight.statement(centre, allocation, start=start, end=end, last=last)
        show(entries, format)
        if not entries:
            say(f"{allocation} has no entries{' in that period' if start or end else ''}.")

    run(context, work)


def metrics(context: typer.Context) -> None:
    """Make the metrics that the Grafana dashboard shows. Whoever may scrape sees them."""
    from rowtide_app.accounting_metrics import SQL

    run(context, lambda centre: centre.db.execute(SQL), install=True)
    say("The accounting metrics are at /metrics/sql of every server.")
