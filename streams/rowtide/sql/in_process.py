"""DuckDB in this process, for whoever opened the log directly."""

import tempfile
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from rowtide.sql.database import Database, Source
from rowtide.sql.dialect import quote
from rowtide.sql.duck import Answer, Duck, Query
from rowtide_schemas.schema import Column


class InProcessDuck(Duck):
    def __init__(self, *, per_batch: bool) -> None:
        spill = Path(tempfile.gettempdir(), f"rowtide-{uuid.uuid4().hex}")
        self._database = Database({"temp_directory": str(spill)}, per_batch=per_batch)

    def start(self, query: Query) -> AbstractContextManager[Answer]:
        sources = {name: Source(rows, casts(columns)) for name, (rows, columns) in query.inputs.items()}
        return self._database.run(query.sql, query.bindings, sources, query.interrupter, query.other_columns)

    def check_syntax(self, sql: str) -> None:
        self._database.check_syntax(sql)

    def close(self) -> None:
        self._database.close()


def casts(columns: Iterable[Column]) -> str:
    """Arrow holds enums and UUIDs as text, which would sort wrongly."""
    return ", ".join(
        f"CAST({quote(column.name)} AS {column.sql_type}) AS {quote(column.name)}"
        for column in columns
        if "ENUM(" in column.sql_type or "UUID" in column.sql_type
    )
