"""`rowtide discover`"""

from typing import Annotated

import typer

from rowtide_app.cli.common import Format, FormatOption


def discover(
    context: typer.Context,
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL",
            help="A database, a folder, a file or another Rowtide. With a password: env:NAME or file:/PATH.",
        ),
    ],
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this table. It can be repeated.")
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print a CREATE FOREIGN TABLE for each.")] = False,
    register: Annotated[bool, typer.Option("--register", help="Make a foreign table of each.")] = False,
    token: Annotated[
        str | None,
        typer.Option(metavar="REFERENCE", help="Another Rowtide's token, as env:NAME or file:/PATH."),
    ] = None,
    ca_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="The authority of another Rowtide's certificate.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """List the tables that another system holds, and register them as foreign tables."""
    from rowtide_app.cli.discovering import print_list, print_statements, register_tables
    from rowtide_connectors.foreign.discovery import chosen, discovered

    tables = chosen(discovered(url, token, ca_file), table or ())
    if not (sql or register):
        print_list(tables, format)
        return
    if sql:
        print_statements(tables)
    if register:
        with context.obj.connect() as db:
            is_whole = register_tables(db, tables)
        if not is_whole:
            raise typer.Exit(1)
