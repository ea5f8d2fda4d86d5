"""`rowtide accounting export`"""

import sys

import typer

from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.reports import End, Machine, Period, Project, Start, span
from rowtide_app.cli.common import counted, say


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    context: typer.Context,
    machine: Machine = None,
    project: Project = None,
    start: Start = None,
    end: End = None,
    period: Period = None,
) -> None:
    """Print jobs as OGF usage records in XML, by the day in UTC on which each ended."""
    from rowtide_agents.accounting.exporting import jobs_to_export
    from rowtide_agents.accounting.periods import between
    from rowtide_connectors.schedulers.exporting import usage_records

    days = between(*span(period, start, end))
    jobs = run(context, lambda centre: jobs_to_export(centre, machine, project, *days))
    sys.stdout.writelines(usage_records(jobs))
    say(f"Exported {counted(len(jobs), 'job')}.")
