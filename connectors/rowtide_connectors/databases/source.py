"""What the sources for PostgreSQL, MySQL and SQLite share."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack

from rowtide.connectors import Context, Options, Shape, Source, Url
from rowtide.connectors.choice import require_listed


class DatabaseSourceOptions(Options, frozen=True):
    url: Url
    as_text: str = ""


class DatabaseSource(Source):
    Options = DatabaseSourceOptions
    options: DatabaseSourceOptions
    is_database = True

    def __init__(self, options: DatabaseSourceOptions, context: Context) -> None:
        super().__init__(options, context)
        self._url = options.url.get_secret_value()
        self._opened = ExitStack()

    @abstractmethod
    def _shapes(self) -> Sequence[Shape]:
        """Of the chosen tables, once the database's settings and privileges have been checked."""

    def discover(self) -> Sequence[Shape]:
        shapes = self._shapes()
        columns = [f"{shape.name}.{column.name}" for shape in shapes for column in shape.columns]
        require_listed("as_text", "column", self.options.as_text, columns)
        return shapes

    def close(self) -> None:
        self._opened.close()
