"""What the files hold, and where they go.

In memory, a tuple's bookkeeping has names that no column can have. In a file it has plain ones.
"""

import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import count, islice, pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.archives import footers
from rowtide.archives.folder import Folder
from rowtide.archives.manifest import File, Segment
from rowtide.arrays import TIMESTAMP, Integers
from rowtide.catalog import Table
from rowtide.errors import TableChanged
from rowtide.tuples import headers
from rowtide.tuples.decoding import Tuples
from rowtide_schemas.compatibility import sources_of
from rowtide_schemas.resolution import resolve
from rowtide_schemas.schema import RecordSchema

TIME, ORIGIN, OP = "_ts", "_origin", "_op"
PARTITION, OFFSET, ARRIVAL = "$partition", "$offset", "$arrived_at"
BOOKKEEPING = {
    TIME: TIMESTAMP,
    ORIGIN: pa.string(),
    OP: pa.string(),
    PARTITION: pa.int32(),
    OFFSET: pa.int64(),
    ARRIVAL: TIMESTAMP,
}
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

_SAMPLE_ROWS = 2000
_OPEN_AT_ONCE = 32
_NAME = re.compile(r"p(\d+)-\d+-\d+-e(\d+)-[0-9a-f]{8}\.parquet")
_FEWEST_FILES, _MOST_FILES, _ROWS_WORTH_A_FILE = 4, 32, 10_000


class Author(NamedTuple):
    """Who wrote a file. Each new owner of a partition commits a higher epoch before it writes any."""

    partition: int
    epoch: int

    def name_file(self, start: int, end: int) -> str:
        return f"p{self.partition}-{start:012d}-{end:012d}-e{self.epoch}-{uuid.uuid4().hex[:8]}.parquet"

    @classmethod
    def of(cls, path: str) -> Self | None:
        """None for a file that is not Rowtide's."""
        found = _NAME.fullmatch(path.rpartition("/")[2].removeprefix(".").removesuffix(".part"))
        return cls(int(found[1]), int(found[2])) if found else None


def schema_version(table: Table) -> int:
    """The first version since which the table has had its present columns."""
    ids = [version.schema_id for version in table.versions]
    return max((number for number in range(1, len(ids)) if ids[number] != ids[number - 1]), default=0)


def with_bookkeeping(tuples: Tuples) -> pa.Table:
    batch, records = tuples.batch, tuples.records
    added = [
        pa.array(tuples.times(), TIMESTAMP),
        headers.origin_text(tuples.origins()),
        pc.if_else(tuples.deleted, "delete", "upsert"),
        pa.array(np.full(len(records), batch.partition.number, np.int32)),
        pa.array(batch.offsets()[records]),
        pa.array(batch.append_times[records] * 1000, TIMESTAMP),
    ]
    return pa.table([*tuples.rows.columns, *added], [*tuples.rows.schema.names, *BOOKKEEPING])


def write_segment(
    folder: Folder, rows: pa.Table, author: Author, start: int, end: int, version: int
) -> Segment:
    import pyarrow.parquet as pq

    files, times = [], rows[TIME].cast(pa.int64()).to_numpy()
    names = _names_in_file([name for name in rows.column_names if name not in BOOKKEEPING])
    repetitive = _repetitive(rows)
    numbers = [
        field.name for field in rows.schema if field.name not in repetitive and _is_whole_number(field.type)
    ]
    for place, chosen in _by_time(times):
        part = rows if len(chosen) == len(rows) else rows.take(chosen)
        content = pa.BufferOutputStream()
        pq.write_table(
            part.rename_columns([names[name] for name in rows.column_names]),
            content,
            compression="zstd",
            use_dictionary=[names[name] for name in repetitive],
            column_encoding={names[name]: "DELTA_BINARY_PACKED" for name in numbers},
            write_page_checksum=True,
            # Each page has a fixed cost to read, so only its bytes end it.
            max_rows_per_page=len(part),
            # Parsing Arrow's own schema would double the cost of opening a file.
            store_schema=False,
        )
        path, buffer = f"{place}/{author.name_file(start, end)}", content.getvalue()
        folder.write(path, buffer)
        deletes = pc.sum(pc.equal(part[OP], "delete")).as_py()
        span = int(times[chosen].min()), int(times[chosen].max())
        files.append(File(path, buffer.size, len(part), deletes, *span))
    coded, widest = (
        [name for name in repetitive if name not in BOOKKEEPING],
        max(c.nbytes for c in rows.columns),
    )
    return Segment(start, end, version, rows.nbytes, files, coded, widest)


def _repetitive(rows: pa.Table) -> list[str]:
    """A dictionary of mostly distinct values is larger than they are, and several times slower to read."""
    sample = rows.take(np.arange(0, len(rows), len(rows) // _SAMPLE_ROWS | 1))
    flat = (field.name for field in rows.schema if not pa.types.is_nested(field.type))
    return [name for name in flat if 2 * len(sample[name].unique()) <= len(sample)]


def _is_whole_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_signed_integer(kind) or pa.types.is_temporal(kind))


def read_files(
    folder: Folder,
    files: Sequence[File],
    schema: RecordSchema,
    columns: Sequence[str],
    coded: Sequence[str] = (),
) -> pa.Table:
    """Some columns of files that were written with `schema`. The `coded` ones come as dictionaries.

    A small file can cost more to open than to decode. So little is done for each, and each stage is done
    for several in a row, which keeps its code in the processor's cache.
    """
    import pyarrow.parquet as pq

    stored, leaves, coded_leaves, wanted = _selection(schema, tuple(columns), tuple(coded))

    def parse(file: File, source: pa.NativeFile) -> pq.ParquetReader:
        parquet, footer = pq.ParquetReader(), footers.recall(file)
        parquet.open(
            source,
            metadata=footer,
            read_dictionary=coded_leaves,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        if footer is None:
            if source.size() != file.size:
                raise ValueError
            new[file] = parquet.metadata
        return parquet

    def decode(file: File, parquet: pq.ParquetReader) -> pa.Table:
        return parquet.read_all(leaves, use_threads=False)

    def conform(file: File, rows: pa.Table) -> pa.Table:
        if len(rows) != file.rows:
            raise ValueError
        is_ready = rows.schema.equals(wanted)
        return rows if is_ready else rows.select(stored).rename_columns(wanted.names).cast(wanted)

    parts: list[pa.Table] = []
    new: dict[File, pq.FileMetaData] = {}
    for first in range(0, len(files), _OPEN_AT_ONCE):
        group = {file: folder.open(file) for file in files[first : first + _OPEN_AT_ONCE]}
        for stage in (parse, decode, conform):
            group = {file: folder.read(file, stage, given) for file, given in group.items()}
        parts += group.values()
    # Not before now, or a damaged footer could outlast its file's repair.
    for file, footer in new.items():
        footers.remember(file, footer)
    # Arrow forgets how many rows there were if it joins tables that have no columns.
    return pa.concat_tables(parts) if columns else pa.table({OP: pa.nulls(sum(map(len, parts)))}).select([])


class Upgrade:
    """Brings some columns from an earlier version of a table to the present one, as the log's readers do."""

    def __init__(self, table: Table, version: int, columns: Collection[str]) -> None:
        if version >= len(table.versions):
            raise TableChanged(f"{table.name} was altered while its archive was being read. Try again.")
        self._schemas = [each.definition.schema for each in table.versions[version:]]
        self.is_needed = version < schema_version(table)
        self._columns = list(columns)
        self.schema = self._schemas[0]
        positions = [n for n, name in enumerate(self._schemas[-1].names) if name in columns]
        for newer, older in pairwise(reversed(self._schemas)) if self.is_needed else ():
            sources = sources_of(newer.record, older.record)
            positions = [source for n in positions if (source := sources[n]) is not None]
        self.sources = [self.schema.names[n] for n in positions] + [c for c in columns if c in BOOKKEEPING]
        """What to read of the old rows."""

    def apply(self, old: pa.Table) -> pa.Table:
        if not self.is_needed or not len(old):
            return old.select(self._columns) if len(old) else self._no_rows()
        parts = []
        for batch in filter(len, old.to_batches()):
            columns = [
                batch[field.name] if field.name in self.sources else pa.nulls(len(batch), field.type)
                for field in self.schema.arrow
            ]
            rows = pa.record_batch(columns, schema=self.schema.arrow)
            for older, newer in pairwise(self._schemas):
                rows = resolve(rows, older, newer)
            chosen = [(batch if name in BOOKKEEPING else rows)[name] for name in self._columns]
            parts.append(pa.record_batch(chosen, self._columns) if chosen else batch.select([]))
        return pa.Table.from_batches(parts)

    def _no_rows(self) -> pa.Table:
        return _selection(self._schemas[-1], tuple(self._columns)).schema.empty_table()


class _Selection(NamedTuple):
    names_in_file: list[str]
    leaves: list[int]
    coded_leaves: list[int]
    schema: pa.Schema


@lru_cache(maxsize=256)
def _selection(schema: RecordSchema, columns: tuple[str, ...], coded: tuple[str, ...] = ()) -> _Selection:
    names, numbers = _names_in_file(schema.names), count()
    types = {field.name: field.type for field in schema.arrow} | BOOKKEEPING
    leaves = {name: [*islice(numbers, _leaves(kind))] for name, kind in types.items()}
    return _Selection(
        [names[name] for name in columns],
        [leaf for name in columns for leaf in leaves[name]],
        [leaves[name][0] for name in coded],
        pa.schema({name: CODED_TEXT if name in coded else types[name] for name in columns}),
    )


def _leaves(kind: pa.DataType) -> int:
    """How many columns Parquet makes of it."""
    return sum(_leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1


def _names_in_file(columns: Sequence[str]) -> dict[str, str]:
    """A table may have an `_offset` of its own, and then ours takes another underscore."""
    names, taken = dict(zip(columns, columns, strict=True)), {name.lower() for name in columns}
    for name in BOOKKEEPING:
        names[name] = name.replace("$", "_")
        while names[name] in taken:
            names[name] = f"_{names[name]}"
    return names


def _by_time(times: Integers) -> Iterator[tuple[str, Integers]]:
    """Rows by their day's folder. Where that would make many small files, by month, by year, or together."""
    allowed = min(max(_FEWEST_FILES, len(times) // _ROWS_WORTH_A_FILE), _MOST_FILES)
    left = np.arange(len(times))
    days = (times // 86_400_000_000).astype("datetime64[D]")
    for unit in "DMY":
        periods = days[left].astype(f"datetime64[{unit}]")
        distinct, counts = np.unique(periods, return_counts=True)
        if len(distinct) > allowed:
            distinct = distinct[counts * allowed >= len(times)]
        for period in distinct:
            yield str(period).replace("-", "/"), left[periods == period]
        left = left[~np.isin(periods, distinct)]
    if len(left):
        yield "scattered", left
