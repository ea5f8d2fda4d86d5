"""Changes as the SDK receives them: frames of two lengths, a JSON head, and a whole Arrow stream."""

import json
import struct
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rowtide.errors import Error
from rowtide.remote.transport import error_from
from rowtide.subscriptions.changes import Changes, Matches
from rowtide.subscriptions.tokens import Token

Head = Mapping[str, Any]

_LENGTHS = struct.Struct(">II")


def frame(head: Head, body: bytes = b"") -> bytes:
    text = json.dumps(head).encode()
    return _LENGTHS.pack(len(text), len(body)) + text + body


def encode(changes: Changes) -> bytes:
    head: dict[str, Any] = {"before": changes.before.encode(), "after": changes.after.encode()}
    if not changes.size:
        return frame(head)
    if changes.matches.key is not None:
        head["key"] = changes.matches.key
    locations = changes.locations if changes.size > 1 else None
    places = [pa.nulls(changes.size, pa.int64())] * 2 if locations is None else map(pa.array, locations.T)
    rows = changes.rows
    for name, column in zip(("_op", "_partition", "_offset"), (pa.array(changes.ops), *places), strict=True):
        rows = rows.append_column(name, column)
    body = pa.BufferOutputStream()
    with pa.ipc.new_stream(body, rows.schema) as writer:
        writer.write_batch(rows)
    return frame(head, body.getvalue().to_pybytes())


def _decode(head: Head, body: bytes) -> Changes:
    if "error" in head:
        raise error_from(head)
    before, after = Token.decode(head["before"]), Token.decode(head["after"])
    if not body:
        return Changes(before, after)
    batch = pa.ipc.open_stream(body).read_next_batch()
    ops, partitions, offsets = batch.columns[-3:]
    locate = None if offsets.null_count else lambda: np.stack([partitions, offsets], axis=1)
    matches = Matches(batch.select(range(batch.num_columns - 3)), ops.to_numpy(), locate)
    matches.key = head.get("key")
    return Changes(before, after, matches, 0, len(batch))


async def read(pieces: AsyncIterable[bytes]) -> AsyncIterator[Changes]:
    """A frame that is cut short is left out, and one that describes an error raises it."""
    content = bytearray()
    async for piece in pieces:
        content += piece
        while len(content) >= _LENGTHS.size:
            head_length, body_length = _LENGTHS.unpack_from(content)
            middle = _LENGTHS.size + head_length
            if len(content) < middle + body_length:
                break
            try:
                head = json.loads(content[_LENGTHS.size : middle])
                changes = _decode(head, bytes(content[middle : middle + body_length]))
            except (ValueError, LookupError, TypeError, OSError, StopIteration, pa.ArrowException):
                raise Error("The subscription's changes came damaged. Check any proxy.") from None
            yield changes
            del content[: middle + body_length]
