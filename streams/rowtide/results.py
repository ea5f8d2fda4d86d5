"""The answer to a statement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from rowtide.local.spool import Spool
from rowtide.output.forms import Row, relabel, to_dicts, to_pandas

if TYPE_CHECKING:
    import pandas

_ROWS_AT_ONCE = 4096


class Result:
    """A whole answer, which can be read any number of times. A large one waits on disk.

    Iterate it for a dict for each row. It has a `len()`, and libraries that read Arrow streams take it.
    """

    def __init__(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], warnings: Sequence[str] = ()
    ) -> None:
        self.schema = schema
        """The columns' Arrow types."""
        self.warnings = list(warnings)
        """What the caller should know, such as which source an answer lacks."""
        self._spool = Spool()
        for batch in batches:
            self._spool.append(relabel(batch, schema))

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]] = (), **columns: str) -> Self:
        """Not public. A small answer that Rowtide makes itself. `columns` names each one's Arrow type."""
        schema = pa.schema({name: pa.type_for_alias(alias) for name, alias in columns.items()})
        return cls(schema, [pa.RecordBatch.from_pylist(rows, schema)] if rows else [])

    @property
    def columns(self) -> list[str]:
        """The columns' names, in order. A repeated one gets `_1`, `_2` and so on."""
        return list(self.schema.names)

    def __len__(self) -> int:
        return self._spool.row_count

    def __iter__(self) -> Iterator[Row]:
        for batch in self.batches():
            for start in range(0, len(batch), _ROWS_AT_ONCE):
                yield from to_dicts(batch.slice(start, _ROWS_AT_ONCE))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows as Arrow, a batch at a time."""
        return iter(self._spool)

    def to_arrow(self) -> pa.Table:
        """All the rows as one Arrow table."""
        return pa.Table.from_batches(self.batches(), self.schema)

    def to_pandas(self) -> "pandas.DataFrame":
        """All the rows as a data frame, in which integers stay integers beside a NULL."""
        return to_pandas(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(
            requested_schema
        )

    def __repr__(self) -> str:
        return f"<Result: {len(self):,} rows of ({', '.join(self.columns)})>"
