"""Publishes files as one input, making their table if asked to."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

import rowtide
from rowtide.output.forms import Row
from rowtide.publishing.inputs import InputBatch
from rowtide.sql.dialect import quote, table_name
from rowtide_app.cli.common import say
from rowtide_connectors.files import FileOptions, InputFile, column_name, infer_columns
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import TableName


class Shape(NamedTuple):
    """What the files cannot say about their table."""

    key: Sequence[str]
    time: str | None


class Files:
    """Several files as one RowSource, with one progress bar."""

    def __init__(self, paths: Sequence[str], options: FileOptions, stack: ExitStack) -> None:
        self.read = False
        console = Console(stderr=True)
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self._bar = stack.enter_context(
            Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        )
        self._task = self._bar.add_task("Opening", total=None)
        self._files = [
            stack.enter_context(InputFile(path, options, partial(self._advance, number)))
            for number, path in enumerate(paths)
        ]

    def columns(self) -> list[Column]:
        self._begin("Inferring types")
        return infer_columns(self._files)

    def input_batches(self, schema: RecordSchema) -> Iterator[InputBatch]:
        self._begin("Checking rows")
        for file in self._files:
            yield from file.input_batches(schema)
        self.read = True
        self._task, finished = self._bar.add_task("Publishing", total=None), self._task
        self._bar.remove_task(finished)

    def _begin(self, description: str) -> None:
        self._bar.reset(self._task, description=description, total=sum(file.size for file in self._files))

    def _advance(self, number: int, consumed: int) -> None:
        self._bar.update(self._task, completed=consumed + sum(file.size for file in self._files[:number]))


def load_files(
    db: "rowtide.Connection",
    table: str,
    paths: Sequence[str],
    options: FileOptions,
    shape: Shape,
    *,
    create: bool,
    suspend: bool,
) -> "rowtide.Published":
    name = table_name(table, db.database)
    tables = db.execute(f"SHOW TABLES FROM {quote(name.database)}")
    existing = next((row for row in tables if row["name"].lower() == name.table.lower()), None)
    if existing:
        _require_same_shape(existing, shape)
    elif not create:
        try:
            db.publish(table, [])
        except rowtide.NotFound as error:
            raise rowtide.NotFound(f"{error} --create makes it from the file.") from None
    if paths.count("-") > 1:
        raise rowtide.InputError("Standard input can be read only once.")
    with ExitStack() as stack:
        files = Files(paths, options, stack)
        columns = [] if existing else [_dated(column, shape) for column in files.columns()]
        statement = _create_statement(name, columns, shape) if columns else None
        try:
            result = db.publish(table, files, on_error="suspend" if suspend else "refuse", create=statement)
        except KeyboardInterrupt:
            say(
                "Stopped. "
                + ("Some or all of the rows may be published." if files.read else "Nothing was published.")
            )
            raise
    if columns:
        say(f"Created {table} ({', '.join(f'{column.name} {column.sql_type}' for column in columns)}).")
    return result


def _dated(column: Column, shape: Shape) -> Column:
    """The time column holds times even if some of its values are none: those rows are the bad ones."""
    is_time = shape.time and column_name(shape.time).lower() == column.name.lower()
    if is_time and column.sql_type not in ("TIMESTAMPTZ", "TIMESTAMP", "DATE"):
        return Column.from_sql(column.name, "TIMESTAMPTZ")
    return column


def _require_same_shape(table: Row, shape: Shape) -> None:
    asked = {
        "key": ", ".join(map(column_name, shape.key)),
        "event_time": column_name(shape.time) if shape.time else "",
    }
    for part, wanted in asked.items():
        if wanted and wanted.lower() != (table[part] or "").lower():
            raise rowtide.SchemaError(
                f"The {part} of the existing table {table['name']} is {table[part] or 'unset'}, not {wanted}."
            )


def _create_statement(name: TableName, columns: Sequence[Column], shape: Shape) -> str:
    elements = [f"{quote(column.name)} {column.sql_type}" for column in columns]
    if shape.key:
        elements.append(f"PRIMARY KEY ({', '.join(quote(column_name(key)) for key in shape.key)})")
    options = f" WITH (event_time = {quote(column_name(shape.time))})" if shape.time else ""
    return f"CREATE TABLE {'.'.join(map(quote, name))} ({', '.join(elements)}){options}"
