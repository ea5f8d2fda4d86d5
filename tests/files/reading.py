"""Reads files as a publish does, without a log."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rowtide.publishing.inputs import Unreadable
from rowtide_connectors.files import FileOptions, InputFile, infer_columns
from rowtide_schemas.conform import conform
from rowtide_schemas.schema import Column, RecordSchema


@dataclass
class Outcome:
    types: dict[str, str]
    rows: list[dict] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    refused: list[tuple[int, str | None]] = field(default_factory=list)
    """The number and column of each row that the table cannot take."""

    def __getitem__(self, column: str) -> list:
        assert not self.unreadable
        assert not self.refused
        return [row[column] for row in self.rows]


def schema_of(table: dict[str, str]) -> RecordSchema:
    return RecordSchema.build("t", None, [Column.from_sql(*column) for column in table.items()])


class Reader:
    """Each method reads into `table`, a dict of SQL types, or else into inferred columns."""

    def __call__(self, content, name="jobs.csv", table=None, **options) -> Outcome:
        return self.files({name: content}, table, **options)

    def column(self, cells, sql_type=None, **options) -> Outcome:
        """Read these cells as the column `x`, from line 2 on."""
        text = "id;x\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))
        return self(text, table=sql_type and {"id": "BIGINT", "x": sql_type}, **options)

    def files(self, contents, table=None, **options) -> Outcome:
        for name, content in contents.items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.paths(list(contents), table, **options)

    def paths(self, paths, table=None, **options) -> Outcome:
        with ExitStack() as stack:
            files = [stack.enter_context(InputFile(path, FileOptions(**options))) for path in paths]
            schema = schema_of(table) if table else RecordSchema.build("t", None, infer_columns(files))
            outcome = Outcome({column.name: column.sql_type for column in schema.columns})
            for file in files:
                for batch in file.input_batches(schema):
                    good, faults = conform(batch.rows, schema)
                    outcome.rows += good.to_pylist()
                    outcome.numbers += batch.numbers
                    outcome.unreadable += batch.unreadable
                    outcome.refused += [(batch.numbers[fault.row], fault.column) for fault in faults]
        return outcome
