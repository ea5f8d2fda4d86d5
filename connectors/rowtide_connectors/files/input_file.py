"""A file, or standard input, as rows to publish."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import IO, Self

import pyarrow as pa

from rowtide.errors import InputError
from rowtide.predicates import Predicate
from rowtide.publishing.inputs import InputBatch, require_columns
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.conventions import Ambiguous, Conventions
from rowtide_connectors.files.csv_rows import read_csv
from rowtide_connectors.files.formats import find_format
from rowtide_connectors.files.json_rows import read_json, read_json_lines
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.plain import Columns, plain_columns, plain_dicts
from rowtide_connectors.files.survey import Survey, take_survey
from rowtide_connectors.files.typed_rows import avro_columns, parquet_columns, read_avro, read_parquet
from rowtide_connectors.files.xml_outline import Outline, take_outline
from rowtide_connectors.files.xml_rows import read_xml
from rowtide_schemas.datatypes import Kind
from rowtide_schemas.schema import Column, RecordSchema


class InputFile:
    """A `RowSource` over one file, which stays open until `close`. The path `-` is standard input.

    An open, seekable file is called `name`. `on_progress` is told how many of the file's `size` bytes the
    current pass has consumed.
    """

    def __init__(
        self,
        path: str | IO[bytes],
        options: FileOptions | None = None,
        on_progress: Callable[[int], None] | None = None,
        name: str = "body",
    ) -> None:
        self._options = options or FileOptions()
        self._on_progress = on_progress
        self.surveyed: Survey | None = None
        self._content = Content(path, name)
        self.name = self._content.name
        self.size = self._content.size
        try:
            self.format = find_format(self._content, self._options)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._content.close()

    def has_changed(self) -> bool:
        return self._content.has_changed()

    def input_batches(self, schema: RecordSchema) -> Iterator[InputBatch]:
        """Yield every row, with its values in the plain form that this schema's types take."""
        headings: list[str] = []
        is_empty = True
        for batch in self._with_progress(self.shaped_for(schema)):
            if isinstance(batch.rows, pa.RecordBatch):
                headings = batch.rows.schema.names
            if batch.numbers or batch.unreadable:
                is_empty = False
                yield self.plain(batch, schema)
        if is_empty:
            require_columns(self.name, self.declared_columns() or headings, schema)

    def batches_for(self, columns: Columns, where: Predicate) -> Iterator[InputBatch]:
        """Like `input_batches`, but other columns may be left out, and so may rows that are not wanted."""
        is_parquet = self.format == "parquet"
        batches = read_parquet(self._content, columns, where) if is_parquet else self.shaped_for(columns)
        return (self.plain(batch, columns) for batch in batches)

    def plain(self, batch: InputBatch, schema: Columns) -> InputBatch:
        with self.locating_ambiguity():
            if isinstance(batch.rows, pa.RecordBatch):
                return replace(batch, rows=plain_columns(batch.rows, schema, self.conventions))
            rows = plain_dicts(batch.rows, schema, self.conventions, from_json=self.format != "avro")
            return replace(batch, rows=rows)

    def declared_columns(self) -> dict[str, Column | None] | None:
        """The columns of a Parquet or Avro file. Other formats declare none."""
        read = {"parquet": parquet_columns, "avro": avro_columns}.get(self.format)
        return read(self._content) if read else None

    def survey(self, *, with_progress: bool = False) -> Survey:
        """What each column holds. Only the first call reads the file."""
        if self.surveyed is None:
            batches = self.batches()
            self.surveyed = take_survey(self.name, self._with_progress(batches) if with_progress else batches)
        return self.surveyed

    def conventions(self, column: str) -> Conventions:
        return Conventions(column, self._options, self.survey)

    @contextmanager
    def locating_ambiguity(self) -> Iterator[None]:
        """Turn an `Ambiguous` into an `InputError` that says where its value first appears."""
        try:
            yield
        except Ambiguous as ambiguity:
            raise InputError(f"{self._place_of(ambiguity.column, ambiguity.text)}, {ambiguity}") from None

    def batches(self) -> Iterator[InputBatch]:
        """Every row, as it is written."""
        match self.format:
            case "parquet":
                return read_parquet(self._content)
            case "avro":
                return read_avro(self._content)
            case "json":
                return read_json(self._content, self._options)
            case "jsonl":
                return read_json_lines(self._content, self._options)
            case "xml":
                return read_xml(self._content, self._options, self._outline, lambda _: False)
        return read_csv(self._content, self._options, usual_separator="\t" if self.format == "tsv" else ",")

    @cached_property
    def _outline(self) -> Outline | None:
        return take_outline(self._content, self._options)

    def shaped_for(self, columns: Columns) -> Iterator[InputBatch]:
        """Like `batches`. XML cannot say that an element which comes once is a list of one."""

        def is_list(name: str) -> bool:
            return (column := columns.find(name)) is not None and column.field.type.kind is Kind.LIST

        is_xml = self.format == "xml"
        return read_xml(self._content, self._options, self._outline, is_list) if is_xml else self.batches()

    def _with_progress(self, batches: Iterator[InputBatch]) -> Iterator[InputBatch]:
        consumed = 0
        for batch in batches:
            consumed = max(consumed, self._content.position)
            if self._on_progress:
                self._on_progress(consumed)
            yield batch
        if self._on_progress:
            self._on_progress(self.size)

    def _place_of(self, column: str, text: str) -> str:
        for batch in self.batches():
            rows = batch.rows
            if isinstance(rows, pa.RecordBatch):
                rows = rows.select([name for name in rows.schema.names if name == column]).to_pylist()
            for number, row in zip(batch.numbers, rows, strict=False):
                cells = (value for key, value in row.items() if key.lower() == column.lower())
                if any(isinstance(cell, str) and cell.strip() == text for cell in cells):
                    return f"{batch.place} {number}"
        return self.name
