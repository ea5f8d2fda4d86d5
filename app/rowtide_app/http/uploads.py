"""Reads the body of a publish into a publication."""

import asyncio
import gzip
import io
import json
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from email.message import Message
from functools import lru_cache
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import lengths
from rowtide.errors import InputError, LimitExceeded, Refusal
from rowtide.host import Host
from rowtide.log import MAX_RECORD_BYTES
from rowtide.publishing.expansion import bounded_pieces
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.publication import Publication
from rowtide.publishing.rows import ROWS_PER_BATCH, input_batches
from rowtide.remote import media
from rowtide.settings import Limits
from rowtide.suspense.entries import ENTRY, MAX_KEPT_BYTES, STEADY_ID
from rowtide_connectors.files import FileOptions, InputFile
from rowtide_schemas import codec
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import MAX_TUPLE_BYTES

_TEXT_FORMATS = {
    media.JSON: "json",
    media.JSON_LINES: "jsonl",
    "application/jsonl": "jsonl",
    media.CSV: "csv",
    media.TSV: "tsv",
}
_CHECKED = pa.schema({"value": pa.binary(), "suspended": pa.bool_()})
_GROWTH = 4
"""How many times the greatest body its tuples may come to, with defaults and repeats spelt out."""
_SMALL_BYTES = 8 * 1024
_GZIP_MAGIC = b"\x1f\x8b"

Batches = Generator[InputBatch, None, None]


@lru_cache(maxsize=16)
def content_type(header: str | None) -> tuple[str, str | None]:
    """The media type, and the charset if it is named."""
    parsed = Message()
    parsed["Content-Type"] = header or ""
    if (kind := parsed.get_content_type()) not in (*_TEXT_FORMATS, media.ARROW, media.CHECKED_TUPLES):
        known = ", ".join((media.JSON, media.JSON_LINES, media.CSV, media.TSV, media.ARROW))
        raise InputError(f"The header Content-Type must be one of {known}.")
    return kind, parsed.get_content_charset()


def is_small(body: IO[bytes], kind: str) -> bool:
    """Whether reading it costs less than handing it to a thread. Arrow and gzip may stand for far more."""
    is_few_bytes = body.seek(0, io.SEEK_END) <= _SMALL_BYTES
    body.seek(0)
    return is_few_bytes and kind != media.ARROW and not _is_zipped(body)


async def add(publication: Publication, batches: Batches, host: Host, *, small: bool) -> None:
    assert host.limits is not None
    if not small:
        try:
            await asyncio.to_thread(_add, publication, batches, host.limits)
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"Arrow cannot convert a column's layout: {str(error)[:200]}.") from None
        return
    with closing(batches):
        for batch in batches:
            await publication.add_pooled(batch, host.pool)
            _require_room(publication, host.limits)


def read_rows(
    schema: RecordSchema, body: IO[bytes], kind: str, options: FileOptions, limits: Limits
) -> Batches:
    if kind == media.ARROW:
        yield from input_batches(_pieces(arrow_batches(body)), schema)
        return
    if _is_zipped(body):
        _require_small_when_unzipped(body, limits)
    with InputFile(body, replace(options, format=_TEXT_FORMATS[kind])) as file:
        yield from file.input_batches(schema)


def read_checked(body: IO[bytes]) -> pa.RecordBatch:
    batches = list(islice(arrow_batches(body), 2))
    if (
        len(batches) != 1
        or batches[0].schema != _CHECKED
        or any(column.null_count for column in batches[0].columns)
    ):
        raise InputError("The body is not a batch of checked tuples.")
    return batches[0]


def unpack_checked(publication: Publication, tuples: pa.RecordBatch) -> Batches:
    """Suspends those that are marked so. That the client has checked the others is not taken on trust."""
    schema = publication.definition.schema
    is_small = tuples.get_total_buffer_size() <= _SMALL_BYTES

    def rows() -> Iterator[pa.RecordBatch]:
        for piece in [tuples] if is_small else _pieces([tuples], 16 * ROWS_PER_BATCH):
            values, suspended = piece.columns
            if suspended.true_count:
                entries = _decoded(values.filter(suspended), ENTRY, MAX_RECORD_BYTES)
                publication.suspend(list(map(_refusal, entries.to_pylist())))
                values = values.filter(pc.invert(suspended))
            yield _decoded(values, schema, MAX_TUPLE_BYTES)

    yield from input_batches(rows(), schema)


def _add(publication: Publication, batches: Batches, limits: Limits) -> None:
    with closing(batches):
        for batch in batches:
            publication.add(batch)
            _require_room(publication, limits)


def _require_room(publication: Publication, limits: Limits) -> None:
    if publication.size > _GROWTH * limits.max_body_size:
        raise LimitExceeded(
            f"The rows come to more than {_GROWTH} times the server's max_body_size. Send them in parts."
        )


def _decoded(values: pa.Array, schema: RecordSchema, max_bytes: int) -> pa.RecordBatch:
    if (lengths(values) > max_bytes).any():
        raise LimitExceeded(f"A checked tuple is longer than {max_bytes:,} bytes.")
    if (codec.schema_ids(values) < 0).any():
        raise InputError("A checked tuple is not framed Avro.")
    rows, faults = codec.decode(values, schema)
    if faults:
        raise InputError(f"A checked tuple cannot be read: {faults[0]}.")
    return rows


def _refusal(entry: dict[str, object]) -> tuple[str, Refusal]:
    """Only a row that is JSON can be tried again."""
    content, stage = entry["value"], "read"
    if not isinstance(content, bytes) or len(content) > MAX_KEPT_BYTES:
        raise InputError("An entry for suspense has no content, or too much.")
    with suppress(ValueError, RecursionError):
        stage = "publish" if entry["stage"] == "publish" and isinstance(json.loads(content), dict) else stage
    source, position = str(entry["source"])[:4096], int(str(entry["position"]))
    steady = STEADY_ID.fullmatch(str(entry["id"]))
    return stage, Refusal(
        source, position, None, str(entry["reason"]), content, steady[0] if steady else None
    )


def _is_zipped(body: IO[bytes]) -> bool:
    start = body.read(len(_GZIP_MAGIC))
    body.seek(0)
    return start == _GZIP_MAGIC


def _require_small_when_unzipped(body: IO[bytes], limits: Limits) -> None:
    # What is damaged is for the reader of files to deal with.
    with suppress(OSError, EOFError, zlib.error), gzip.GzipFile(fileobj=body, mode="rb") as unzipped:
        if unzipped.seek(limits.max_body_size + 1) > limits.max_body_size:
            raise LimitExceeded(
                f"Unzipped, the body is over {limits.max_body_size:,} bytes, the server's max_body_size."
            )
    body.seek(0)


def arrow_batches(body: IO[bytes]) -> Iterator[pa.RecordBatch]:
    with _arrow_errors():
        content = pa.py_buffer(body.read())
        if file := {b"PAR1": "Parquet", b"ARRO": "Feather", b"FEA1": "Feather"}.get(
            bytes(memoryview(content)[:4])
        ):
            raise InputError(
                f"The body is a {file} file, not an Arrow stream. Write it with pyarrow.ipc.new_stream."
            )
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(content))):
            raise InputError(
                "The Arrow stream is compressed, so its size cannot be known. Send it uncompressed."
            )
        stream = pa.ipc.open_stream(content)
        _require_text(stream.schema)
        for batch in stream:
            batch.validate(full=True)
            yield batch


def _require_text(fields: Iterable[pa.Field]) -> None:
    """Arrow does not validate names and time zones. Asking for one that is not UTF-8 raises ValueError."""
    for field in fields:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        _ = field.name, getattr(kind, "tz", None)
        _require_text(map(kind.field, range(kind.num_fields)))


def _pieces(batches: Iterable[pa.RecordBatch], max_rows: int = ROWS_PER_BATCH) -> Iterator[pa.RecordBatch]:
    """A row may stand for far more than its size, even with no columns, since they have defaults."""
    for batch in batches:
        for start in range(0, len(batch), max_rows):
            yield from bounded_pieces(batch.slice(start, max_rows))


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, struct.error) as error:
        raise InputError(f"The body is not an Arrow stream: {str(error)[:200].rstrip('.')}.") from None


def _is_compressed(message: pa.ipc.Message) -> bool:
    """pyarrow tells only by decompressing, so this follows Message.header[.data].compression itself."""
    content = message.metadata.to_pybytes()

    def follow(table: int, field: int) -> int:
        fields = table - struct.unpack_from("<i", content, table)[0]
        [size] = struct.unpack_from("<H", content, fields)
        offsets = struct.unpack_from(f"<{size // 2 - 2}H", content, fields + 4)
        if field >= len(offsets) or not offsets[field]:
            return 0
        return int(table + offsets[field] + struct.unpack_from("<I", content, table + offsets[field])[0])

    if message.type not in ("record batch", "dictionary"):
        return False
    header = follow(struct.unpack_from("<I", content)[0], 2)
    return bool(follow(follow(header, 1) if message.type == "dictionary" else header, 3))
