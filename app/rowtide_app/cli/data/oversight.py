"""The commands for the whole: `init`, `status`, `pause`, `resume`, `check` and `metrics`."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import Error, Forbidden
from rowtide_app.cli.common import Format, FormatOption, counted, say
from rowtide_app.cli.data.common import managing, say_if_still
from rowtide_app.cli.data.showing import Size, moment, print_facts, print_one, print_rows, whole

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager
    from rowtide_agents.data.agents.checks import Checked, Finding


def register(app: typer.Typer) -> None:
    for command in (init, status, check, pause, resume, metrics):
        app.command()(command)


def init(
    context: typer.Context,
    catalog: Annotated[
        str | None,
        typer.Option(
            "--catalog-url",
            metavar="URL",
            help="A postgresql:// or sqlite://// URL, or env:NAME. Default: a SQLite file",
        ),
    ] = None,
) -> None:
    """Make the file catalog. The first storage element or scope does so too, in SQLite."""
    with managing(context) as data:
        data.install(catalog)
    say("The file catalog is ready.")


def status(context: typer.Context, format: FormatOption = Format.table) -> None:
    """Say how much is stored, how much is still to do, and whether anything is doing it."""
    with managing(context) as data:
        found = data.status()
    if format is not Format.table:
        print_one(whole(found), format)
        return
    idle = "not running: start rowtide worker or rowtide serve"
    doing = (found.failure or "running") if found.has_worker else idle
    print_facts(
        {
            "agents": "paused" if found.is_paused else doing,
            "stored": f"{counted(found.copies, 'copy', 'copies')} ({Size(found.bytes)}) "
            f"at {counted(found.rses, 'storage element')}",
            "rules": _tally(found.rules) or "none",
            "transfers": _tally(found.transfers) or "none",
            "waiting": counted(found.waiting_matches, "DID") + " for subscriptions' rules"
            if found.waiting_matches
            else None,
            "checked": found.checked_at and f"every store since {moment(found.checked_at)}",
            "lost": counted(found.lost_files, "file") if found.lost_files else None,
            **{rse: f"its last check failed. {error}" for rse, error in found.unreachable.items()},
        }
    )
    if found.lost_files:
        say("See: rowtide data list --where state=lost")
    if "STUCK" in found.rules:
        say("See: rowtide data rule list --state stuck")


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))


def pause(context: typer.Context) -> None:
    """Stop the agents from starting anything, and refuse uploads."""
    with managing(context) as data:
        data.pause()
    say("Paused. Transfers that are running still end. To go on: rowtide data resume")


def resume(context: typer.Context) -> None:
    """End a pause, such as the one that a restore begins with."""
    with managing(context) as data:
        data.resume()
        say("Resumed.")
        say_if_still(data)


def metrics(context: typer.Context) -> None:
    """Make the metrics that the Grafana dashboard shows. Whoever may scrape sees them."""
    from rowtide_agents.data import DataManager
    from rowtide_app.data_metrics import SQL

    with context.obj.connect() as db:
        # It says how to begin, if there is no catalog.
        DataManager(db).status()
        db.execute(SQL)
    say("The data management metrics are at /metrics/sql of every server.")


def check(
    context: typer.Context,
    rses: Annotated[
        list[str] | None, typer.Argument(metavar="RSE", help="Storage elements, or expressions. Default: all")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Compare sizes, and read nothing.")] = False,
    no_heal: Annotated[bool, typer.Option("--no-heal", help="Only report.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Find missing, corrupt and unregistered files, and heal copies. Fail if any is lost or left wrong."""
    from rowtide_agents.data.agents.checks import Finding

    def names() -> Iterator[str]:
        for each in rses or ["*"]:
            yield from (
                [each] if re.fullmatch(r"[A-Z0-9_-]+", each) else (row.rse for row in data.list_rses(each))
            )

    def findings() -> Iterator["Finding"]:
        for rse in (chosen := dict.fromkeys(names())):
            try:
                checked = _check(data, rse, quick, not no_heal)
            except Forbidden:
                raise
            except Error as error:
                if len(chosen) == 1:
                    raise
                say(f"Error: {error}")
                unchecked.append(rse)
                continue
            copies = f"{counted(checked.copies, 'copy', 'copies')} ({Size(checked.bytes)})"
            problems = _tally(Counter(each.problem for each in checked.findings)) or "all is well"
            say(f"Checked {copies} at {rse}: {problems}.")
            yield from checked.findings

    unchecked: list[str] = []
    with managing(context, {"rse": "RSE", "expression": "RSE"}) as data:
        found = list(findings())
        if not no_heal:
            _conclude(data, found)
        outcomes = Counter(each.outcome for each in found)
        print_rows(found, Finding, _brief, format, if_none=None)
        if outcomes["healing"]:
            say_if_still(data)
    if outcomes["lost"] or outcomes["left"] or unchecked:
        raise typer.Exit(1)


def _conclude(data: "DataManager", findings: list["Finding"]) -> None:
    """A later store may have shown that a file is lost after all, or have given it back."""
    if bad := [each for each in findings if each.problem in ("missing", "corrupt")]:
        lost = {each.did for each in data.search(where=["type=file", "state=lost"])}
        for each in bad:
            if each.did in lost:
                each.outcome = "lost"
            elif each.did and each.outcome == "lost":
                is_wanted = any(copy.rse == each.rse and copy.locks for copy in data.list_replicas(each.did))
                each.outcome = "healing" if is_wanted else "dropped"


def _check(data: "DataManager", rse: str, quick: bool, heal: bool) -> "Checked":
    from rowtide_app.cli.data import progress

    total = sum(each.bytes for each in data.list_rses() if each.rse == rse)
    with progress.of_bytes("Checking" + f" {rse}" * bool(total)) as on_bytes:
        on_bytes(0, total)
        return data.check(rse, quick=quick, heal=heal, on_part=lambda part: on_bytes(part.bytes, total))


def _brief(found: "Finding") -> dict[str, Any]:
    row = {"rse": found.rse, "problem": found.problem, "file": found.did or found.path}
    return row | {"outcome": found.outcome, "detail": found.detail}
