"""`rowtide sql`"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from rowtide.errors import InputError
from rowtide_app.cli.common import Format, FormatOption, LimitOption


class Kind(StrEnum):
    latest = "latest"
    history = "history"
    continuous = "continuous"
    static = "static"


def sql(
    context: typer.Context,
    statement: Annotated[
        str | None,
        typer.Argument(metavar="STATEMENT", help="One or more statements. Default: standard input"),
    ] = None,
    kind: Annotated[
        Kind, typer.Option(case_sensitive=False, help="What a bare table name means.")
    ] = Kind.latest,
    since: Annotated[
        str | None,
        typer.Option(metavar="DURATION|TIME", help="Only tuples this recent, such as 10m or 2026-03-01."),
    ] = None,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
    exact: Annotated[
        bool, typer.Option("--exact", help="In CSV, leave text that looks like a formula.")
    ] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="Go on with a continuous query.")
    ] = None,
    max_staleness: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Let a copy answer if it is at most this far behind."),
    ] = None,
    allow_partial: Annotated[
        bool, typer.Option("--allow-partial", help="Warn of a source that is down, and do without it.")
    ] = False,
) -> None:
    """Run SQL, or open a shell when given none."""
    from rowtide_app.cli.running import Options, run_script

    options = Options(kind, since, limit, format, exact, resume, max_staleness, allow_partial)
    with context.obj.connect() as db:
        if statement is None and sys.stdin.isatty():
            from rowtide_app.cli.shell import Shell

            Shell(db, options).run()
        else:
            run_script(db, _standard_input() if statement is None else statement, options)


def _standard_input() -> str:
    from rowtide.sql.dialect import MAX_SQL_BYTES

    try:
        return sys.stdin.read(MAX_SQL_BYTES + 2).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError("The SQL on standard input is not UTF-8.") from None
