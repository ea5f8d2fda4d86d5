"""`rowtide publish`"""

from enum import StrEnum
from typing import Annotated

import typer

from rowtide_app.cli.common import TableArgument, counted, say


class OnError(StrEnum):
    refuse = "refuse"
    suspend = "suspend"


def publish(
    context: typer.Context,
    table: TableArgument,
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Files, or - for standard input.")],
    create: Annotated[
        bool, typer.Option("--create", help="Make the table from the files, if it is missing.")
    ] = False,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The key's columns, repeated or as a,b.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The event time column.")] = None,
    on_error: Annotated[
        OnError,
        typer.Option(
            case_sensitive=False, help="Refuse everything for one bad row, or keep bad rows in suspense."
        ),
    ] = OnError.refuse,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="FORMAT",
            help="One of csv, tsv, json, jsonl, xml, parquet and avro. Default: by the content",
        ),
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHARACTER", help="The character between the cells of a CSV file.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The text encoding, if it is not UTF-8.")
    ] = None,
    date_order: Annotated[
        str | None, typer.Option(metavar="dmy|mdy", help="How to read dates such as 01/02/2026.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="point|comma", help="The decimal mark, for numbers such as 1.234.")
    ] = None,
    element: Annotated[
        str | None, typer.Option(metavar="NAME", help="The XML element that is a row.")
    ] = None,
) -> None:
    """Publish CSV, TSV, JSON, JSON Lines, XML, Parquet or Avro files, compressed or not."""
    from rowtide_app.cli.loading import Shape, load_files
    from rowtide_connectors.files import FileOptions

    options = FileOptions(format, delimiter, encoding, date_order, decimal, element)
    with context.obj.connect() as db:
        shape = Shape([name.strip() for names in key or () for name in names.split(",")], time)
        result = load_files(
            db, table, files, options, shape, create=create, suspend=on_error is OnError.suspend
        )
    say(f"Published {counted(result.published, 'row')} to {table}.")
    if result.suspended:
        say(f"Kept {counted(result.suspended, 'bad row')} in suspense. See: rowtide suspense list {table}")
