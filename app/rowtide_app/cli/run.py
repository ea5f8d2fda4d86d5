"""`rowtide run`"""

from typing import Annotated

import typer

from rowtide.errors import InputError
from rowtide_app.cli.common import Target, UsageError


def run(
    context: typer.Context,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The job and its arguments, after --.")
    ],
    job_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The job's id. Default: the scheduler's, or else a fresh one"),
    ] = None,
    pattern: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="Publish its named groups from each line. It can be repeated."),
    ] = None,
    table: Annotated[
        list[str] | None, typer.Option("--table", metavar="TABLE", help="Where they go, for each --pattern.")
    ] = None,
) -> None:
    """Run a job, and publish its output, resource use and exit status.

    They go to the tables monitor.jobs, monitor.job_output and monitor.job_samples. To see them, try
    rowtide sql "SELECT job_id, state, exit_code FROM monitor.jobs".
    """
    from rowtide_connectors import jobs, wrapped

    regexes, tables = pattern or [], table or []
    if len(regexes) != len(tables):
        raise UsageError("Give one --table for each --pattern.")
    try:
        patterns = list(map(jobs.Pattern.parse, regexes, tables))
    except InputError as error:
        raise UsageError(str(error)) from None
    target: Target = context.obj
    variables = wrapped.variables_for(target.url, target.token_file, target.account)
    jobs.run(
        jobs.Job(
            command, jobs.choose_job_id(job_id), patterns, wrapped.with_token(target.settings()), variables
        )
    )
