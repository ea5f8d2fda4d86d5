"""transfer, refund and correct"""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import Forbidden, InputError, NotFound, PublishRefused
from rowtide_app.cli.accounting import values
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.showing import in_credits
from rowtide_app.cli.common import say, warn
from rowtide_schemas.errors import suggestion

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre
    from rowtide_agents.accounting.decisions import Decision

RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As in accounting.jobs, a statement or status.")]
Credits = Annotated[str, typer.Argument(metavar="CREDITS", help="How many, such as 25000 or 0.75.")]
Note = Annotated[str | None, typer.Option("--comment", metavar="TEXT", help="Why, for the ledger.")]

_FIXED = ("run_id", "fingerprint")
"""By these, reading the log again finds the job, and leaves the correction alone."""
_MOST_OFFERED = 3


def register(app: typer.Typer) -> None:
    for command in (transfer, refund, correct):
        app.command()(command)


def transfer(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="FROM", help="The allocation that gives them.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The allocation that gets them.")],
    amount: Credits,
    note: Note = None,
) -> None:
    """Move credits from one allocation to another."""
    credits = values.read("CREDITS", values.some_credits, amount)
    run(
        context,
        lambda centre: decided(
            centre, centre.transfer(source, target, credits, note), "moved", source, target
        ),
    )
    say(f"Moved {in_credits(credits)} from {source} to {target}.")


async def decided(centre: "Centre", asking: Awaitable["Decision"], done: str, *allocations: str) -> None:
    """Raises if the request is refused."""
    from rowtide_app.cli.accounting.names import doubt

    if not (decision := await asking).granted:
        for name in allocations:
            if typo := await doubt(centre, "allocation", name):
                raise InputError(typo)
        raise InputError(f"Nothing was {done}: {decision.reason}.")


def refund(
    context: typer.Context,
    run_id: RunId,
    amount: Annotated[
        str | None, typer.Option(metavar="CREDITS", help="How much. Default: all of its charge")
    ] = None,
    note: Note = None,
) -> None:
    """Give back a job's charge, or a part of it."""
    credits = None if amount is None else values.read("--amount", values.some_credits, amount)

    async def work(centre: "Centre") -> None:
        if not (decision := await centre.refund(run_id, credits, note)).granted:
            await _job(centre, run_id)
            raise InputError(f"Nothing was refunded: {decision.reason}.")
        say(f"Refunded {in_credits(decision.amount)} to {decision.allocation or 'its project'}.")

    run(context, work)


def correct(
    context: typer.Context,
    run_id: RunId,
    assignments: Annotated[
        list[str],
        typer.Option(
            "--set", metavar="COLUMN=VALUE", help="With no value, the column is NULL. It can be repeated."
        ),
    ],
) -> None:
    """Change a job. One that waits is judged again, and one that was charged is adjusted."""
    changes = dict(values.read("--set", values.assignment, each) for each in assignments)

    async def work(centre: "Centre") -> None:
        from rowtide_agents.accounting import oversight
        from rowtide_app.cli.accounting.names import doubt

        job = await _job(centre, run_id)
        for column in changes:
            if column not in job:
                raise InputError(f"A job has no column {column}.{suggestion(column, job)}")
            if column in _FIXED:
                raise InputError(f"A job's {column} cannot be changed.")
        typo = changes.get("project") and await doubt(centre, "project", changes["project"])
        try:
            await centre.db.publish("accounting.jobs", [job | {k: v or None for k, v in changes.items()}])
        except Forbidden:
            raise
        except PublishRefused as refused:
            raise InputError(f"Nothing was changed: {refused.column or 'it'}: {refused.reason}.") from None
        say(f"Corrected {run_id}.{f' Note: {typo}' if typo else ''}")
        if warnings := await centre.settle():
            warn(warnings)
        elif reason := await oversight.why_waiting(centre, run_id):
            say(f"It waits in suspense, and any earlier charge stands: {reason}.")
        else:
            say("It is charged as it now stands.")

    run(context, work)


async def _job(centre: "Centre", run_id: str) -> dict[str, Any]:
    for job in await centre.db.latest("FROM accounting.jobs WHERE run_id = ?", [run_id]):
        return job
    sql = f"""SELECT run_id FROM accounting.jobs WHERE job_id = $1 OR starts_with($1, run_id || '#')
              ORDER BY ended_at DESC, run_id LIMIT {_MOST_OFFERED}"""
    runs = [row["run_id"] for row in await centre.db.latest(sql, [run_id])]
    raise NotFound(f"There is no run {run_id}.{' Did you mean ' + ' or '.join(runs) + '?' if runs else ''}")
