"""The columns that a query wants of rows that are read as `publish` reads a file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from rowtide.connectors import Column, ConnectorError, Options
from rowtide.errors import InputError
from rowtide.predicates import EVERYTHING, Predicate
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files import InputFile, column_name
from rowtide_connectors.following.options import worded
from rowtide_schemas.errors import suggestion


class ReadingOptions(Options, frozen=True):
    date_order: str | None = None
    decimal: str | None = None
    optional: str = ""
    """The columns that are NULL where no row has them."""


@contextmanager
def in_terms_of_options() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConnectorError(worded(error)) from None


def name_key(name: str) -> str:
    """The same for a header as it is written, and for its column in any case."""
    return column_name(name).lower()


class Wanted:
    def __init__(self, columns: Sequence[Column], options: ReadingOptions) -> None:
        self._columns = {name_key(column.name): column for column in columns}
        self._optional = {name_key(name) for name in options.optional.split(",") if name.strip()}
        self._required = self._columns.keys() - self._optional

    def find(self, name: str) -> Column | None:
        return self._columns.get(name_key(name))

    def held_by(self, files: Iterable[InputFile]) -> list[Column]:
        """Each that any of the files has. With no rows to go by, they are all taken on trust."""
        found = [names for file in files if (names := self._names_in(file)) is not None]
        held = self._optional.union(*found)
        return [column for key, column in self._columns.items() if key in held or not found]

    def require_in(self, file: InputFile) -> None:
        """Otherwise a column that has been dropped or renamed would be read as NULL."""
        if (names := self._names_in(file)) is None:
            return
        for key, column in self._columns.items():
            if key in self._required and key not in names:
                raise ConnectorError(
                    f"{file.name} has no column {column.name}.{suggestion(key, names)} "
                    "If it is NULL there, list it in the option optional."
                )

    def batches(
        self, file: InputFile, where: Predicate = EVERYTHING, *, is_checked: bool = False
    ) -> Iterator[InputBatch]:
        """They have just these columns, by the names that were given. None comes if the file lacks one."""
        for batch in file.batches_for(self, where):
            if batch.numbers and not is_checked:
                is_checked = True
                if not self._required <= _names_of(batch):
                    self.require_in(file)
            yield replace(batch, rows=self._picked(batch))

    def _names_in(self, file: InputFile) -> set[str] | None:
        """Reads only until it has seen them all. None if the file has neither a header nor a row."""
        if (declared := file.declared_columns()) is not None:
            return set(map(name_key, declared))
        seen: set[str] | None = None
        for batch in file.batches_for(self, EVERYTHING):
            if (names := _names_of(batch)) or batch.numbers:
                seen = names.union(seen or ())
                if self._required <= seen:
                    break
        return seen

    def _picked(self, batch: InputBatch) -> pa.RecordBatch | list[dict[str, object]]:
        rows = batch.rows
        if isinstance(rows, pa.RecordBatch):
            held, nulls = (
                {name_key(name): rows[name] for name in rows.schema.names},
                pa.nulls(len(batch.numbers)),
            )
            return pa.record_batch({each.name: held.get(key, nulls) for key, each in self._columns.items()})
        names = {name: column.name for name in set().union(*rows) if (column := self.find(name))}
        return [{own: row[name] for name, own in names.items() if name in row} for row in rows]


def _names_of(batch: InputBatch) -> set[str]:
    rows = batch.rows
    return set(map(name_key, rows.schema.names if isinstance(rows, pa.RecordBatch) else set().union(*rows)))
