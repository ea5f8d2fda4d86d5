"""The answer to a plain lookup by key, which needs neither DuckDB nor, usually, Arrow."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from rowtide.catalog import Table
from rowtide.latest.winners import Winner, Winners
from rowtide.output.forms import Row, relabel, result_schema
from rowtide.queries.visibility import PSEUDO_TYPES, Horizon, latest_rows
from rowtide.results import Result
from rowtide.sql.lookups import Picks
from rowtide.sql.plan import Scan
from rowtide.tuples.decoding import TupleReader
from rowtide_schemas import codec


class LookupResult(Result):
    """Decodes when it is read: for one row, a trip through Arrow costs more than all the rest."""

    def __init__(
        self, tuples: TupleReader, scan: Scan, picks: Picks, found: Sequence[Winner], horizon: Horizon
    ) -> None:
        super().__init__(_schema(scan.table, picks), ())
        self._tuples = tuples
        self._scan = scan
        self._picks = picks
        self._found = [winner for winner in found if horizon.time is None or winner.time >= horizon.time]

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Row]:
        table = self._scan.table
        read = codec.row_reader(table.definition.schema)
        if (
            not read
            or self._scan.pseudo_columns
            or not all(_is_as_written(each, table) for each in self._found)
        ):
            return super().__iter__()
        rows = (read(winner.value) for winner in self._found)
        names = [*zip(self.schema.names, (column for _, column in self._picks), strict=True)]
        return ({name: row[column] for name, column in names} for row in rows)

    def batches(self) -> Iterator[pa.RecordBatch]:
        rows = latest_rows(self._tuples, self._scan, Winners.of(self._found), Horizon())
        yield relabel(rows.select([column for _, column in self._picks]), self.schema)


def _is_as_written(winner: Winner, table: Table) -> bool:
    """Whether it has the table's schema, and no change since could have dropped and re-added a column."""
    return codec.schema_id(winner.value) == table.schema_id and winner.arrival > table.schema_since


@lru_cache(maxsize=512)
def _schema(table: Table, picks: Picks) -> pa.Schema:
    found = [(table.definition.schema.find(source), source) for _, source in picks]
    return result_schema(
        [name for name, _ in picks],
        [column.arrow_type if column else PSEUDO_TYPES[source] for column, source in found],
        [column.sql_type if column else "" for column, _ in found],
    )
