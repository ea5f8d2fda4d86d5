import gzip
import json
import zlib

import pyarrow as pa
import pytest

from rowtide.remote import media
from tests.engine.helpers import JOBS
from tests.http.requests import TUPLES, arrow_stream, ask, rows, send
from tests.serving import Served

WATCHED = pa.proxy_memory_pool(pa.default_memory_pool())
"""It must outlive whatever it has allocated."""
UNTAKEABLE = pa.DictionaryArray.from_arrays([0], pa.array([["a"]], pa.list_(pa.string_view())))
TWO = [{"job_id": 1, "site": "Zürich", "cpus": 4}, {"job_id": 2, "site": "RAL", "cpus": None}]
CSV = "Job_ID;site;cpus\r\n1;Zürich;4\r\n\r\n2;RAL;\r\n"


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        (media.JSON, json.dumps(TWO)),
        (media.JSON_LINES, "\n".join(map(json.dumps, TWO))),
        (media.CSV, CSV),
        (media.CSV, gzip.compress(CSV.encode("utf-8-sig"))),
        ("Text/CSV; charset=cp1252", CSV.encode("cp1252")),
        (media.TSV, CSV.replace(";", "\t")),
        (media.ARROW, arrow_stream(pa.Table.from_pylist(TWO))),
    ],
    ids=["json", "jsonl", "csv", "gzip", "charset", "tsv", "arrow"],
)
def test_each_format_publishes_the_same_rows(client, kind, content):
    assert send(client, content, kind).json() == {"published": 2, "suspended": 0, "repeated": 0}
    assert rows(client, "SELECT job_id, site, cpus FROM jobs ORDER BY 1") == [
        (1, "Zürich", 4),
        (2, "RAL", None),
    ]


def test_one_bad_row_refuses_all_or_goes_to_suspense(client):
    content = "job_id,cpus\n1,1\n2,0\n"
    refused = send(client, content, media.CSV)
    assert refused.status_code == 422
    assert [(each["row"], each["column"]) for each in refused.json()["refusals"]] == [(3, "cpus")]
    assert rows(client, "FROM jobs") == []
    assert send(client, content, media.CSV, on_error="suspend").json() == {
        "published": 1,
        "suspended": 1,
        "repeated": 0,
    }
    ask(client, "ALTER TABLE jobs DROP CONSTRAINT cpus_check")
    assert client.post("/v1/tables/jobs/suspense/retry", json={"ids": None}).json() == {
        "published": 1,
        "remaining": 0,
        "returned": 0,
    }


def test_a_body_that_is_compressed_otherwise_is_named(client):
    refused = send(client, zlib.compress(b"job_id\n1\n"), media.CSV, {"Content-Encoding": "deflate"})
    assert "Content-Encoding can only be gzip" in refused.json()["message"]
    assert send(client, gzip.compress(b"job_id\n1\n"), media.CSV, {"Content-Encoding": "GZIP"}).is_success


def test_an_ambiguous_date_names_the_parameter_that_settles_it(client):
    content = "job_id,changed_at\n1,01/02/2020\n"
    assert "?date_order=dmy" in send(client, content, media.CSV).json()["message"]
    send(client, content, media.CSV, date_order="dmy")
    assert rows(client, "SELECT month(changed_at) FROM jobs") == [(2,)]


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("application/x-www-form-urlencoded", "[]", "Content-Type must be"),
        ("text/csv; charset=nonsense", "job_id\n1", "The encoding cannot be 'nonsense'"),
        (media.CSV, b"PAR1\x15\x04", "is Parquet, not csv. Send CSV, JSON or an Arrow stream"),
        (media.JSON, "", "empty"),
        (media.JSON, '[{"job_id": 1', "JSON"),
        (media.JSON, "[" * 100_000, ""),
        (media.CSV, b"job_id,site\n1,\xff", "UTF-8"),
        (media.CSV, gzip.compress(b"job_id\n1\n", mtime=0)[:-5], "damaged"),
        (media.ARROW, b"ARROW1", "not an Arrow stream"),
        (media.ARROW, arrow_stream(pa.table({"job_id": range(100)}))[:-100], "not an Arrow stream"),
        (media.ARROW, arrow_stream(pa.table({"job_id": range(100)}), compression="zstd"), "compressed"),
        (
            media.ARROW,
            arrow_stream(pa.table({"site": pa.array(["a"]).dictionary_encode()}), compression="lz4"),
            "compressed",
        ),
        (media.ARROW, arrow_stream(pa.table({"site": UNTAKEABLE})), "string_view"),
        (media.CHECKED_TUPLES, b"", "version"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_body_that_cannot_be_read_is_named(client, kind, content, cause):
    response = send(client, content, kind)
    assert response.status_code in (400, 422)
    assert cause in response.json()["message"]
    assert rows(client, "FROM jobs") == []


@pytest.mark.parametrize(
    ("value", "status"),
    [
        (b"\0\0\0\0\0\x02\0\0\x02\0\0", 422),
        (b"\0\0\0\0\0\x02", 400),
        (b"", 400),
        (None, 400),
        (bytes(1024**2 + 1), 422),
    ],
    ids=["breaks a check", "cut short", "not framed", "a delete", "too long to decode"],
)
def test_tuples_that_claim_to_be_checked_are_checked(client, value, status):
    version = client.get("/v1/tables/jobs/input").json()["version"]
    content = arrow_stream(pa.table({"value": pa.array([value], pa.binary()), "suspended": [False]}))
    assert send(client, content, media.CHECKED_TUPLES, version=version).status_code == status
    assert rows(
        client, "SELECT (SELECT count(*) FROM history(jobs)), (SELECT count(*) FROM suspense(jobs))"
    ) == [(0, 0)]


def test_a_body_is_held_to_the_limit_however_it_is_packed(tmp_path):
    def csv(size):
        return ("job_id,site\n1," + "x" * size)[:size].encode()

    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 5000, pa.int8()), ["x" * 1000])
    with Served(tmp_path, max_body_size=100_000) as server, server.client() as client:
        ask(client, JOBS)
        for content in (csv(100_000), gzip.compress(csv(100_000))):
            assert send(client, content, media.CSV).status_code == 200
        for content, kind, status in (
            (csv(100_001), media.CSV, 413),
            (iter([csv(100_001)]), media.CSV, 413),
            (gzip.compress(csv(100_001)), media.CSV, 422),
            (arrow_stream(pa.table({"job_id": range(5000), "site": repeated})), media.ARROW, 422),
        ):
            response = send(client, content, kind)
            assert (response.status_code, response.json()["error"]) == (status, "LimitExceeded")
            assert "max_body_size" in response.json()["message"]


def repeats(count, value="x" * 100_000):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), count), [value])


def run(count, value):
    return pa.RunEndEncodedArray.from_arrays([count], value)


def views(count):
    one = pa.array(["x" * 100_000], pa.string_view())
    _, view, text = one.buffers()
    return pa.Array.from_buffers(one.type, count, [None, pa.py_buffer(view.to_pybytes()[:16] * count), text])


def in_one_row(values):
    return pa.LargeListArray.from_arrays([0, len(values)], values)


@pytest.mark.parametrize(
    "column",
    [
        lambda: in_one_row(repeats(1000)),
        lambda: in_one_row(views(1000)),
        lambda: in_one_row(run(10**7, ["x"])),
        lambda: in_one_row(pa.Array.from_buffers(pa.null(), 10**7, [None])),
        lambda: in_one_row(pa.ListViewArray.from_arrays([0] * 1000, [1] * 1000, ["x" * 100_000])),
        lambda: pa.StructArray.from_arrays([run(1, in_one_row(repeats(1000)))], ["a"]),
        lambda: pa.DictionaryArray.from_arrays([0], views(1000)),
    ],
    ids=["dictionary", "views", "run", "nulls", "list views", "nested", "unused entries"],
)
def test_a_small_body_cannot_stand_for_a_huge_row(client, column):
    content = arrow_stream(pa.table({"job_id": [1], "site": column()}))
    assert len(content) < 200_000
    response = send(client, content, media.ARROW)
    assert response.status_code == 422
    assert "One row comes to more than 64 MiB" in response.json()["message"]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_runs_of_any_layout_are_read(client, kind):
    sites = pa.RunEndEncodedArray.from_arrays([1, 1999, 2001, 2003], pa.array(["a", "b", None, "d"], kind))
    send(
        client, arrow_stream(pa.table({"job_id": range(2003), "site": sites})), media.ARROW
    ).raise_for_status()
    assert rows(client, "SELECT site FROM jobs ORDER BY job_id") == [(site,) for site in sites.to_pylist()]


def test_repeats_are_spelt_out_a_little_at_a_time(tmp_path):
    content = arrow_stream(pa.table({"job_id": range(2000), "site": repeats(2000, "x" * 900_000)}))
    usual = pa.default_memory_pool()
    with Served(tmp_path, max_body_size=1_000_000) as server, server.client() as client:
        ask(client, JOBS)
        pa.set_memory_pool(WATCHED)
        try:
            assert "max_body_size" in send(client, content, media.ARROW).json()["message"]
        finally:
            pa.set_memory_pool(usual)
    assert 900_000 < WATCHED.max_memory() < 100_000_000


@pytest.mark.parametrize("encoding", ["utf-7", "unicode_escape", "a\0b", "zlib"])
def test_a_codec_that_is_no_character_set_is_refused(client, encoding):
    response = send(client, b"job_id,site\n1,\\ud800+2AA-\n", media.CSV, encoding=encoding)
    assert response.status_code == 400
    assert "utf-8, cp1252 or utf-16" in response.json()["message"]


def test_a_key_publishes_once_and_is_not_for_other_rows(server, client):
    def post(job_id, key="k", using=client, **headers):
        return using.post(TUPLES, json={"job_id": job_id}, headers={"Idempotency-Key": key, **headers})

    assert [post(1).json() for _ in range(2)] == [
        {"published": 1, "suspended": 0, "repeated": n} for n in (0, 1)
    ]
    assert post(2).status_code == 409
    assert post(2, **{"Idempotency-Sequence": "1"}).status_code == 200
    with server.client(server.token_for("other", admin=True)) as other:
        assert post(3, using=other).status_code == 200
    for _ in range(2):
        script = {"sql": "INSERT INTO jobs (job_id) VALUES (4); INSERT INTO jobs (job_id) VALUES (5)"}
        client.post("/v1/statements", json=script, headers={"Idempotency-Key": "k"}).raise_for_status()
    assert rows(client, "SELECT job_id FROM history(jobs) ORDER BY 1") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_body_sent_the_wrong_way_is_told_the_right_one(client):
    assert "--data-binary" in send(client, "job_id,site1,RAL", media.CSV).json()["message"]
    assert "Parquet file" in send(client, b"PAR1" + bytes(40), media.ARROW).json()["message"]
