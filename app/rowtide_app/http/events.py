"""Changes as Server-Sent Events."""

import json
from weakref import WeakKeyDictionary

from rowtide.errors import Error, QueryError
from rowtide.output.json_rows import compact_json, json_objects
from rowtide.subscriptions.changes import DELETE, OPS, Changes, Matches
from rowtide_app.http.errors import error_body

EVENT_STREAM = "text/event-stream"

_BLOCK_ROWS = 512
_blocks: WeakKeyDictionary[Matches, dict[int, list[str]]] = WeakKeyDictionary()
"""Rows are spelt a block at a time, and once for all the subscribers that they are for."""


def encode(changes: Changes) -> bytes:
    if not changes.size:
        return f"event: progress\ndata: {{}}\nid: {changes.after.encode()}\n\n".encode()
    pairs = zip(_events(changes), changes.tokens(), strict=True)
    return "".join([f"{event}\nid: {token.encode()}\n\n" for event, token in pairs]).encode()


def encode_error(error: Error) -> bytes:
    return f"event: error\ndata: {json.dumps(error_body(error))}\n\n".encode()


def _events(changes: Changes) -> list[str]:
    _, _, matches, start, stop = changes
    blocks, events = _blocks.get(matches) or _blocks.setdefault(matches, {}), []
    for first in range(start - start % _BLOCK_ROWS, stop, _BLOCK_ROWS):
        if first not in blocks:
            try:
                blocks[first] = _spelt(matches, first, first + _BLOCK_ROWS)
            except QueryError:
                # The row that Python cannot hold may be another subscriber's.
                return _spelt(matches, start, stop)
        events += blocks[first][max(0, start - first) : stop - first]
    return events


def _spelt(matches: Matches, start: int, stop: int) -> list[str]:
    rows = json_objects(matches.rows[start:stop])
    mark = "{}" if matches.key is None else compact_json({"key": matches.key})
    return [
        f"event: {OPS[op]}\ndata: {row if op <= DELETE else mark}"
        for op, row in zip(matches.ops[start:stop].tolist(), rows, strict=True)
    ]
