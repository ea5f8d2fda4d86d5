"""What clients and servers parse, damaged at random: only a rowtide.Error may come out."""

import base64
import io
import json
import random
import zlib
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import rowtide
from rowtide.publishing.rows import input_batches
from rowtide.remote import frames
from rowtide.remote.values import from_json, to_json
from rowtide.subscriptions.changes import UPSERT, Changes, Matches
from rowtide.subscriptions.tokens import Place, Token
from rowtide_app.http import uploads
from rowtide_app.http.results import FORMATS, choose_format
from rowtide_schemas.schema import RecordSchema
from tests.http.requests import arrow_stream

TOKEN = Token(bytes(range(20)), 1_000_000, Place((1, 2, 3, 4), 5), 6)
ROWS = pa.table(
    {
        "n": [1, None],
        "label": pa.array(["p", "q"]).dictionary_encode(),
        "at": pa.array([0, 1], pa.timestamp("us", "Europe/Zurich")),
        "parts": [[{"name": "x"}], None],
    }
)
PARTS = {
    "type": "array",
    "items": {"type": "record", "name": "p", "fields": [{"name": "name", "type": "string"}]},
}
TYPES = {
    "n": "long",
    "label": "string",
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "parts": PARTS,
}


def damaged(content, count):
    chance = random.Random(1)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(chance.randint(1, 3)):
            changed[chance.randrange(len(changed))] = chance.choice(
                [0, 1, 127, 128, 255, chance.choice(content)]
            )
        yield bytes(changed[: chance.choice([None, None, None, chance.randrange(len(changed))])])


def checksummed(body):
    return base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4)).decode().rstrip("=")


def body_of(token):
    return base64.urlsafe_b64decode(token.encode() + "==")[:-4]


def test_a_damaged_resume_token_is_never_taken_for_another():
    for text in damaged(TOKEN.encode().encode(), 2000):
        with suppress(rowtide.BadToken):
            assert Token.decode(text.decode("latin-1")) == TOKEN
    for body in damaged(body_of(TOKEN), 2000):
        with suppress(rowtide.BadToken, rowtide.FormatTooNew):
            assert body_of(Token.decode(checksummed(body))) == body


def test_a_resume_token_of_a_later_format_is_named_whatever_its_length():
    for body in (b"\2", b"\2" + body_of(TOKEN)[1:]):
        with pytest.raises(rowtide.FormatTooNew, match="resume token has format 2"):
            Token.decode(checksummed(body))


def test_a_damaged_arrow_body_is_refused_or_read():
    fields = [{"name": name, "type": ["null", type]} for name, type in TYPES.items()]
    schema = RecordSchema.parse(json.dumps({"type": "record", "name": "t", "fields": fields}))

    def read(content):
        return list(input_batches(uploads.arrow_batches(io.BytesIO(content)), schema))

    whole = arrow_stream(ROWS)
    assert len(read(whole)) == 1
    for word in (b"label", b"Europe", b"name"):
        with pytest.raises(rowtide.InputError, match="not an Arrow stream"):
            read(whole.replace(word, b"\xff" + word[1:]))
    for content in damaged(whole, 3000):
        with suppress(rowtide.Error):
            read(content)


async def test_frames_may_come_in_any_pieces_and_damage_is_named():
    async def read(content, size):
        async def pieces():
            for start in range(0, len(content), size):
                yield content[start : start + size]

        return [changes.rows.to_pylist() async for changes in frames.read(pieces())]

    [rows] = ROWS.select(["n", "parts"]).to_batches()
    changes = Changes(TOKEN, TOKEN, Matches.all(UPSERT, rows), 0, len(rows))
    whole = frames.encode(Changes(TOKEN, TOKEN)) + frames.encode(changes)
    for size in (1, 7, len(whole)):
        assert await read(whole + whole[:-1], size) == [[], rows.to_pylist(), []]
    with pytest.raises(rowtide.Forbidden, match="No more"):
        await read(whole + frames.frame({"error": "Forbidden", "message": "No more."}), 100)
    for content in damaged(frames.encode(Changes(TOKEN, TOKEN)) + frames.frame({}, b"\xff" * 16), 1000):
        with suppress(rowtide.Error):
            await read(content, 100)


def test_damaged_parameters_are_refused_or_read():
    values = [b"a", Decimal("1.5"), UUID(int=7), date(2020, 1, 2), time(1), timedelta(1), {1: [float("inf")]}]
    values.append(datetime(2020, 1, 2, tzinfo=UTC))
    whole = json.dumps(to_json(values))
    assert from_json(json.loads(whole)) == values
    for text in damaged(whole.encode(), 5000):
        with suppress(json.JSONDecodeError, rowtide.QueryError):
            from_json(json.loads(text.decode("latin-1")))


def test_damaged_media_types_are_refused_or_read():
    for header in damaged(b"text/csv; charset*=\"utf-8''a\"; q=0.5, */*;q=.1", 2000):
        with suppress(rowtide.InputError):
            assert choose_format(header.decode("latin-1")) in FORMATS
        with suppress(rowtide.InputError):
            # The HTTP parser refuses a NUL.
            assert uploads.content_type(header.decode("latin-1").replace("\0", ""))[0] == "text/csv"
