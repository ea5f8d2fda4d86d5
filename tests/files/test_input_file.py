import bz2
import gzip
import io
import lzma
import os
import threading
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowtide
from rowtide.errors import InputError
from rowtide.publishing.inputs import RowSource
from rowtide_connectors.files import FileOptions, InputFile
from tests.files.reading import schema_of

TEXT = "id,site\n1,Zürich\n"
ROWS = [{"id": 1, "site": "Zürich"}]
TABLE = {"id": "BIGINT", "site": "TEXT"}


@pytest.mark.parametrize("name", ["jobs.csv.gz", "JOBS.CSV.GZ", "jobs.csv", "jobs.txt"])
@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_compression_is_known_by_its_content(read, name, packing):
    packed = packing.compress(TEXT.encode())
    assert read(packed, name).rows == ROWS
    with pytest.raises(InputError, match="cut short or damaged"):
        read(packed[:-9], name)


def test_an_upload_may_only_be_gzipped():
    with pytest.raises(InputError, match="body is compressed in a way that is not read here"):
        InputFile(io.BytesIO(lzma.compress(TEXT.encode())))


def test_parquet_whose_text_is_not_unicode_is_damaged(read):
    pq.write_table(pa.table({"site": pa.array([b"Z\xfcrich"]).view(pa.string())}), "jobs.parquet")
    with pytest.raises(InputError, match="damaged"):
        read.paths(["jobs.parquet"])


def test_the_format_option_outranks_the_extension(read):
    assert read(TEXT, "jobs.json", format="csv").rows == ROWS
    assert read("id, site\n1, RAL\n", "jobs.csv", format="tsv").rows == [{"id_site": "1, RAL"}]


def test_standard_input_can_be_read_for_inference_and_again_for_rows(read, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert read.paths(["-"]).rows == ROWS


def test_a_named_pipe_is_read(read):
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[TEXT.encode()])
    writer.start()
    assert read.paths(["pipe"]).rows == ROWS
    writer.join()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(InputError, match=r"jobs\.csv is not UTF-8 text .* --encoding"):
        read(TEXT.encode(encoding))
    assert read(TEXT.encode(encoding), encoding=encoding).rows == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("jobs.csv", b"", "is empty"),
        ("jobs.jsonl", b"\xef\xbb\xbf\r\n", "is empty"),
        ("jobs.csv", b",,\n", "has no header"),
        ("jobs.xlsx", b"PK\x03\x04", "is a workbook or zip archive. Save it as CSV"),
        ("jobs.parquet", TEXT, "is not Parquet"),
        ("jobs.csv", b"PAR1\x15\x00", "is Parquet, not csv. Pass --format parquet"),
        (
            "jobs.csv.gz",
            gzip.compress(TEXT.encode() + b"2,RAL\n" * 400_000, mtime=0)[:-9],
            "is cut short or damaged",
        ),
        ("jobs.csv", TEXT + "2," + "x" * 3_000_000, "line 3 is longer than 1 MB"),
        ("jobs.jsonl", '{}\n{"id": "' + "x" * 1_100_000 + '"}\n', "line 2 is longer than 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unusable_file_is_refused_in_one_line(read, name, content, message):
    with pytest.raises(InputError) as refusal:
        read(content, name)
    assert str(refusal.value).startswith(f"{name} {message}")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("path", "cause"), [("absent.csv", "No such file"), (".", "Is a directory")])
def test_a_bad_path_is_refused(read, path, cause):
    with pytest.raises(InputError, match=f"Cannot read {path}: {cause}"):
        read.paths([path])


@pytest.mark.parametrize(
    ("option", "value"),
    [("format", "ods"), ("delimiter", ";;"), ("encoding", "rot13"), ("date_order", "ymd"), ("decimal", ",")],
)
def test_a_bad_option_is_refused_by_its_flag(option, value):
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')} cannot be '{value}'"):
        FileOptions(**{option: value})


def test_a_header_alone_makes_text_columns_and_no_rows(read):
    outcome = read("id,site\n")
    assert (outcome.types, outcome.rows) == ({"id": "VARCHAR", "site": "VARCHAR"}, [])


def test_each_pass_reports_progress_and_ignores_rows_added_since_opening(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text("id,site\n" + "1,RAL\n" * 700_000)
    progress = []
    with InputFile(str(path), FileOptions(), progress.append) as file:
        assert isinstance(file, RowSource)
        for _ in range(2):
            progress.clear()
            assert sum(len(batch.rows) for batch in file.input_batches(schema_of(TABLE))) == 700_000
            assert progress == sorted(progress)
            assert 0 < progress[0] < progress[-1] == file.size == 4_200_008
            with path.open("a") as growing:
                growing.write("2,CERN\n")


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [("id,site\n", "1,{}\n", ""), ("", '{{"site": "{}"}}\n', ""), ("[", '{{"site": "{}"}},', "{}]")],
    ids=["csv", "jsonl", "json"],
)
def test_a_large_file_is_not_held_in_memory(tmp_path, start, row, end):
    path, schema = tmp_path / "jobs.gz", schema_of(TABLE)
    path.write_bytes(gzip.compress((start + row.format("x" * 10_000) * 5000 + end).encode(), 1))
    tracemalloc.start()
    try:
        with InputFile(str(path)) as file:
            assert sum(len(batch.rows) for batch in file.input_batches(schema)) >= 5000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000


@pytest.mark.parametrize("name", ["empty.csv", "empty.parquet"])
def test_a_header_with_no_rows_is_still_checked(tmp_path, name):
    with rowtide.connect(tmp_path / "log") as db:

        def publish(*headings):
            (tmp_path / "empty.csv").write_text(",".join(headings))
            pq.write_table(
                pa.table({each: pa.array([], "int32") for each in headings}), tmp_path / "empty.parquet"
            )
            with InputFile(str(tmp_path / name)) as file:
                return db.publish("t", file)

        db.execute("CREATE TABLE t (job_id INT, cpus INT)")
        assert publish("Job ID", "cpus") == (0, 0)
        with pytest.raises(rowtide.InputError, match=r"no column cpus1\. Did you mean cpus"):
            publish("job_id", "cpus1")
