"""Whatever a file holds, reading it gives rows or an error that names the cause."""

import io
import json
import os
import random
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowtide
from rowtide.connectors import Commit, Input
from rowtide_connectors.files import InputFile
from rowtide_connectors.following import FileSource
from rowtide_connectors.following.options import FollowingOptions

ROWS = [{"id": n, "cost": "1.234,5", "day": "25/03/2024 1:14 PM", "tags": ["a", "é"]} for n in range(3)]
TABLE = {"id": "INT", "cost": "DECIMAL(9, 2)", "day": "TIMESTAMPTZ", "tags": "TEXT[]"}
INSERTS = [
    *(bytes([each]) for each in b'",;\n\r\0\xff{}[]<>&-.# '),
    *(b"1e9999999", b"9" * 5000, rb"\ud800", b"NaN", b"Total", b"\xef\xbb\xbf", "\u0663\u2028".encode()),
]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


FIELDS = [{"name": "id", "type": "long"}, {"name": "tags", "type": {"type": "array", "items": "string"}}]
SAMPLES = {
    "a.csv": b"Jobs\n\nid;cost;day\n" + b'1;"1.234,5";25/03/2024 1:14 PM\n' * 3,
    "a.json": json.dumps(ROWS, indent=1).encode(),
    "a.jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
    "a.xml": b'<?xml version="1.0" encoding="cp1252"?><all>%s</all>' % (b'<p id="1"><tags>a</tags></p>' * 3),
    "a.parquet": written(lambda file: pq.write_table(pa.Table.from_pylist(ROWS), file, compression=None)),
    "a.avro": written(
        lambda file: fastavro.writer(
            file, {"type": "record", "name": "r", "fields": FIELDS}, ROWS, sync_marker=b"-" * 16
        )
    ),
}


def followed(name, position=None):
    """The batches that the file source makes of a finished file."""
    os.utime(name, (0, 0))
    context = SimpleNamespace(name="s", wants=lambda *_: True, held=lambda _: None, notes=dict)
    events = FileSource(FollowingOptions(path=Path.cwd()), context).read(position)
    until_idle = takewhile(lambda event: not isinstance(event, Commit), events)
    return [event.batch for event in until_idle if isinstance(event, Input)]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_gives_rows_or_a_refusal(read, name):
    chance, refusals = random.Random(name), []
    for _ in range(30):
        content, at = SAMPLES[name], chance.randrange(len(SAMPLES[name]))
        content = content[:at] + chance.choice(INSERTS) + content[at + chance.randrange(3) :]
        for table in (None, TABLE):
            try:
                read(content, name, table)
            except rowtide.InputError as error:
                refusals.append(str(error))
        with suppress(rowtide.ConnectorError):
            followed(name)
    assert len(refusals) < 60
    assert [message for message in refusals if name not in message or "\n" in message] == []


def test_an_avro_block_that_counts_too_few_rows_is_damaged(read):
    with pytest.raises(rowtide.InputError, match="damaged"):
        read(SAMPLES["a.avro"].replace(b"-" * 16 + b"\x06", b"-" * 16 + b"\x04"), "a.avro")


def test_a_number_with_a_huge_exponent_is_suspended_as_it_was_written(tmp_path):
    numbers = {"d": "1E+999999999", "n": "1E+999999999", "m": "1E-999999999", "t": "1E+999999999"}
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"{name}": {n}}}\n' for name, n in numbers.items()))
    with rowtide.connect(tmp_path / "log") as db, InputFile(str(path)) as file:
        db.execute("CREATE TABLE t (d DECIMAL(9, 2), n BIGINT, m INT, t TIMESTAMP)")
        assert db.publish("t", file, on_error="suspend") == (0, 4)
        kept = [json.loads(entry["value"]) for entry in db.history("FROM suspense(t) ORDER BY position")]
    assert kept == [{name: n} for name, n in numbers.items()]


@pytest.mark.usefixtures("read")
@pytest.mark.parametrize("stray", ['2,"open\n', 'a","b\n'])
def test_a_followed_file_full_of_stray_quotes_is_not_read_again_for_each(stray):
    Path("a.csv").write_text("id,note\n1,first\n" + stray * 10_000 + "3,last\n")
    batches = followed("a.csv")
    assert [n for batch in batches for n in batch.numbers] == [2, 10_003]
    assert sum(len(batch.unreadable) for batch in batches) == 10_000


@pytest.mark.usefixtures("read")
def test_the_bookmarks_of_a_later_release_are_refused():
    Path("a.csv").write_text("id\n1\n")
    with pytest.raises(rowtide.FormatTooNew, match="has format 2"):
        followed("a.csv", position="2")


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy"])
def test_an_avro_block_is_unpacked_only_as_far_as_the_limit(monkeypatch, codec):
    def packed(length):
        schema = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "string"}]}
        return written(lambda file: fastavro.writer(file, schema, [{"a": "x" * length}] * 2, codec))

    def lengths(content):
        with InputFile(io.BytesIO(content)) as file:
            return [len(row["a"]) for batch in file.batches() for row in batch.rows]

    monkeypatch.setattr("rowtide_connectors.files.avro_blocks._MOST_BYTES", 2**23)
    assert lengths(packed(20_001)) == [20_001] * 2
    with pytest.raises(rowtide.InputError, match="a block of over 8 MB"):
        lengths(packed(2**23))


def test_an_avro_block_may_be_packed_with_zstandard():
    schema = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "long"}]}
    empty = written(lambda file: fastavro.writer(file, schema, []))
    block = pa.compress(b"\x0e", "zstd", asbytes=True)
    content = empty.replace(b"\x08null", b"\x12zstandard") + bytes([2, 2 * len(block)]) + block + empty[-16:]
    with InputFile(io.BytesIO(content)) as file:
        assert [row for batch in file.batches() for row in batch.rows] == [{"a": 7}]
