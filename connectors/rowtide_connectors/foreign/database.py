"""A table or a view of a SQL database."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from operator import length_hint
from pkgutil import resolve_name
from threading import Event
from typing import Any, ClassVar

import pyarrow as pa
from pydantic import Field

from rowtide.connectors import Changes, Column, ConnectorError, Foreign, Found, Options, Request, Shape, Url
from rowtide.connectors.foreign import Given
from rowtide_connectors.foreign.readers import Name, Reader

_FIRST_BYTES, _MOST_BYTES = 64 * 1024, 4 * 2**20
"""A query with a limit may want only the first few rows, whatever could be passed on."""
_BYTES_OF_A_VALUE = 50
_PARAMETERS_SHOWN = 20
_NAME = r"^[^\x00]+$"


class TableOptions(Options, frozen=True):
    url: Url
    table: str = Field(pattern=_NAME)
    schema_: str | None = Field(None, pattern=_NAME, alias="schema")


class DatabaseTable(Foreign):
    """Each call looks at the table's definition again, since any may follow an ALTER."""

    Options = TableOptions
    READER: ClassVar[type[Reader]]
    TARGET: ClassVar[str]
    """What its sink writes with. SQLAlchemy is slow to import, and reading does without it."""
    options: TableOptions

    def __init__(self, options: TableOptions) -> None:
        super().__init__(options)
        self._name = Name(options.schema_, options.table)
        self._idle: Reader | None = None
        self._busy: Reader | None = None
        self._is_given_up = Event()

    def describe(self, expected: Sequence[Column]) -> Shape:
        with self._reading(self._name) as reader:
            return reader.shape(self._name, expected)

    def scan(self, request: Request) -> Generator[Given]:
        batch: list[Sequence[Any]] = []
        with self._reading(self._name) as reader:
            rows, size, most = reader.rows(reader.select(request)), 0, _FIRST_BYTES
            for row in rows:
                if size >= most:
                    yield reader.given(request.columns, list(zip(*batch, strict=True)))
                    batch, size, most = [], 0, min(4 * most, _MOST_BYTES)
                batch.append(row)
                size += sum(map(length_hint, row), _BYTES_OF_A_VALUE * len(row))
        if batch:
            yield reader.given(request.columns, list(zip(*batch, strict=True)))

    def explain(self, request: Request) -> str:
        with self._reading(self._name) as reader:
            sql, parameters = reader.select(request)
        shown = json.dumps(parameters[:_PARAMETERS_SHOWN], default=str, ensure_ascii=False)
        others = len(parameters) - _PARAMETERS_SHOWN
        return sql + (f" -- {shown}" if parameters else "") + (f" and {others:,} more" if others > 0 else "")

    def write(self, shape: Shape, changes: Changes[pa.RecordBatch]) -> None:
        from rowtide_connectors.foreign.database_writes import apply

        with self._reading(self._name) as reader:
            reader.require(shape.columns, shape.key)
            own = reader.columns()
        target = resolve_name(self.TARGET)(self._url, *self._name, may_create=False)
        with closing(target):
            target.begin()
            apply(target, reader, own, shape, changes)
            # Its caller has been told that it failed, and the caches no longer expect it.
            if not self._is_given_up.is_set():
                target.commit()

    def interrupt(self) -> None:
        self._is_given_up.set()
        if reader := self._busy:
            reader.cancel()

    def close(self) -> None:
        reader, self._idle = self._idle, None
        if reader:
            reader.close()

    def is_outage(self, error: Exception) -> bool:
        return resolve_name(self.TARGET).is_outage(error) or super().is_outage(error)

    @classmethod
    def discover(cls, location: str) -> Iterator[Found]:
        options = TableOptions.of({"url": location, "table": "any"}, "The database")
        with closing(cls(options)) as database:
            try:
                database._idle = reader = database._connected()
                names = reader.listed()
            except Exception as error:
                raise ConnectorError(database._told(error)) from None
            yield from map(database._found, names)

    def _found(self, name: Name) -> Found:
        options = {"table": name.table} | ({"schema": name.schema} if name.schema else {})
        try:
            with self._reading(name) as reader:
                shape = reader.shape(name, ())
        except Exception as error:
            return Found(Shape(str(name), ()), options, self._told(error))
        return Found(shape, options, None if shape.columns else "It has no column that the user may read.")

    def _told(self, error: Exception) -> str:
        return self.options.scrubbed(" ".join(str(error).split()))

    @property
    def _url(self) -> str:
        return self.options.url.get_secret_value()

    def _connected(self) -> Reader:
        if self._idle and self._idle.is_lost():
            self.close()
        reader, self._idle = self._idle or self.READER(self._url), None
        return reader

    @contextmanager
    def _reading(self, name: Name) -> Iterator[Reader]:
        """Unless the block ends well, so does the connection, which leaves no transaction or rows behind."""
        self._busy = reader = self._connected()
        try:
            reader.begin(name)
            yield reader
            reader.end()
        except BaseException as error:
            self._busy = None
            if isinstance(error, GeneratorExit):
                with suppress(Exception):
                    reader.cancel()
            reader.close()
            raise
        self._busy, self._idle = None, reader
