"""`rowtide suspense`"""

from contextlib import suppress
from typing import Annotated

import typer

from rowtide_app.cli.common import (
    Format,
    FormatOption,
    LimitOption,
    TableArgument,
    Target,
    UsageError,
    counted,
    group,
    say,
)

app = group("See and settle what could not be used.")

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="Entries, as list names them.")]


@app.command("list")
def list_entries(
    context: typer.Context,
    table: Annotated[
        str | None,
        typer.Argument(
            metavar="TABLE", help="Whose entries to list. Default: a count for each table, in every database"
        ),
    ] = None,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List a table's entries. CSV and JSON include their bytes."""
    from rowtide.errors import Forbidden
    from rowtide.results import Result
    from rowtide.sql.dialect import quote, table_name
    from rowtide_app.cli.printing import print_result

    target: Target = context.obj
    with target.connect() as db:

        def entries(columns: str, name: str, order: str = "") -> Result:
            quoted = ".".join(map(quote, table_name(name, db.database)))
            return db.execute(f"SELECT {columns} FROM suspense({quoted}) {order}", limit=limit)

        if table is None:
            tables = [(row["database"], row["name"]) for row in db.execute("SHOW ALL TABLES")][:limit]
            counts = [{"table": name if at == db.database else f"{at}.{name}"} for at, name in tables]
            for count in counts:
                # One that the account may not read has NULL, and does not hide the others.
                with suppress(Forbidden):
                    count.update(*entries("count(*) AS entries", count["table"]))
            result = Result.of_rows(counts, table="string", entries="int64")
        else:
            columns = "id, stage, source, position, reason" if format is Format.table else "*"
            result = entries(columns, table, "ORDER BY published_at, source, partition, position")
        print_result(result, format)


@app.command()
def retry(context: typer.Context, table: TableArgument, ids: Ids = None) -> None:
    """Publish the entries that pass now. With no ID, try them all."""
    with context.obj.connect() as db:
        published, remaining, returned = db.retry_suspense(table, ids or None)
    done = [f"Published {counted(published, 'entry', 'entries')}."] if published or not returned else []
    if returned:
        done.append(f"Gave {counted(returned, 'entry', 'entries')} back to the agent that failed.")
    if remaining:
        done.append(f"Still failing, and left in suspense: {remaining:,}.")
    say(" ".join(done))


@app.command()
def discard(
    context: typer.Context,
    table: TableArgument,
    ids: Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="Discard every entry.")] = False,
) -> None:
    """Give up on entries."""
    if bool(ids) == everything:
        raise UsageError("Name the entries to discard, or give --all.")
    with context.obj.connect() as db:
        say(f"Discarded {counted(db.discard_suspense(table, ids or None), 'entry', 'entries')}.")
