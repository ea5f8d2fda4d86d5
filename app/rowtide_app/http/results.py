"""A result as a response, in the format that the caller accepts."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from fastapi import Response
from fastapi.responses import StreamingResponse

from rowtide.arrays import slices
from rowtide.errors import InputError
from rowtide.output.forms import Row, to_dicts
from rowtide.remote import media
from rowtide.results import Result
from rowtide_app.formats import CsvLines, as_json

FORMATS = (media.JSON_LINES, media.JSON, media.CSV, media.ARROW)
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The rows. The header Rowtide-Warnings holds any warnings, as a JSON array.",
        "content": {kind: {} for kind in FORMATS},
    }
}

_PIECE_BYTES = 256 * 1024
_WARNINGS_BYTES = 2500
"""By default nginx answers 502 in place of a response whose headers pass 4 KiB."""
_START_LENGTH = 100
_WEIGHT = re.compile(r";\s*q=([01]?\.[0-9]{1,3}|[01])")


def choose_format(accept: str | None) -> str:
    """The one that the header likes best, or JSON Lines where any will do."""
    weights = {}
    for choice in (accept or "*/*").lower().split(","):
        weight = _WEIGHT.search(choice)
        weights[choice.partition(";")[0].strip()] = float(weight[1]) if weight else 1
    named = [kind for kind in weights if kind in FORMATS and weights[kind]]
    if not named and "*/*" not in weights:
        raise InputError(f"The header Accept must allow one of {', '.join(FORMATS)}.")
    return max(named, key=weights.__getitem__, default=media.JSON_LINES)


def warnings_header(warnings: Sequence[str]) -> dict[str, str]:
    """As many as fit, and then how many do not."""
    kept: list[str] = []
    for warning in warnings:
        if len(json.dumps([*kept, warning])) > _WARNINGS_BYTES:
            start = f"{warning[:_START_LENGTH]}..."
            more = len(warnings) - len(kept) - 1
            kept += [start, f"There are {more:,} more warnings."] if more else [start]
            break
        kept.append(warning)
    return {"Rowtide-Warnings": json.dumps(kept)} if kept else {}


def respond(result: Result, format: str, headers: dict[str, str], *, exact: bool) -> Response:
    """Blocks while it makes the first pieces, so that most faults in them still get a status of their own."""
    pieces = _arrow(result) if format == media.ARROW else map(str.encode, _text(result, format, exact))
    headers |= warnings_header(result.warnings)
    first = list(islice(pieces, 4))
    if len(first) < 4:
        return Response(b"".join(first), headers=headers, media_type=format)
    return StreamingResponse(chain(first, pieces), headers=headers, media_type=format)


def _arrow(result: Result) -> Iterator[bytes]:
    content = io.BytesIO()
    with pa.ipc.new_stream(content, result.schema) as writer:
        for batch in result.batches():
            for piece in slices(batch, size=16 * _PIECE_BYTES):
                writer.write_batch(piece)
                yield content.getvalue()
                content.seek(0)
                content.truncate()
    yield content.getvalue()


def _text(result: Result, format: str, exact: bool) -> Iterator[str]:
    if format == media.JSON_LINES:
        yield from ("".join(as_json(row) + "\n" for row in rows) for rows in _rows(result))
    elif format == media.JSON:
        yield json.dumps({"columns": result.columns, "warnings": result.warnings, "rows": []}).removesuffix(
            "]}"
        )
        # A row to a line, so that a client can read the rows as they come, and stop early.
        for number, rows in enumerate(_rows(result)):
            yield "," * bool(number) + ",".join("\n" + as_json(row) for row in rows)
        yield "\n]}"
    elif result.columns:
        csv = CsvLines(exact=exact)
        yield csv.line(result.columns)
        yield from ("".join(csv.line(row.values()) for row in rows) for rows in _rows(result))


def _rows(result: Result) -> Iterator[list[Row]]:
    return (to_dicts(piece) for batch in result.batches() for piece in slices(batch, size=_PIECE_BYTES))
