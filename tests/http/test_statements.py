import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import httpx
import pyarrow as pa
import pytest

import rowtide
from rowtide.remote import media
from rowtide_app.http.results import choose_format, warnings_header
from tests.http.requests import ask, rows
from tests.support import eventually

ONE_ROW = "SELECT 1 AS n, '=1+1' AS s, NULL AS nothing, 1.50 AS d, TIMESTAMPTZ '2020-01-01 00:00:00Z' AS t, 'nan'::DOUBLE AS f"
AS_JSON = {"n": 1, "s": "=1+1", "nothing": None, "d": "1.50", "t": "2020-01-01T00:00:00Z", "f": "nan"}


def test_each_format_gives_the_same_row(client):
    assert json.loads(ask(client, ONE_ROW, "*/*").text) == AS_JSON
    assert ask(client, ONE_ROW).json() == {"columns": list(AS_JSON), "warnings": [], "rows": [AS_JSON]}
    assert (
        ask(client, ONE_ROW, media.CSV).text == "n,s,nothing,d,t,f\n1,'=1+1,,1.50,2020-01-01T00:00:00Z,nan\n"
    )
    assert ",=1+1," in ask(client, ONE_ROW, media.CSV, exact=True).text
    assert pa.ipc.open_stream(ask(client, ONE_ROW, media.ARROW).content).read_all()["d"].to_pylist() == [
        Decimal("1.50")
    ]
    assert "Accept must allow" in ask(client, ONE_ROW, "text/html").json()["message"]


@pytest.mark.parametrize("format", [media.JSON_LINES, media.JSON, media.CSV, media.ARROW])
def test_a_large_result_is_streamed_whole(client, format):
    response = ask(client, "SELECT range AS n FROM range(200000)", format)
    assert response.headers["Transfer-Encoding"] == "chunked"
    read = {
        media.JSON_LINES: lambda: [json.loads(line)["n"] for line in response.text.splitlines()],
        media.JSON: lambda: [row["n"] for row in response.json()["rows"]],
        media.CSV: lambda: list(map(int, response.text.split()[1:])),
        media.ARROW: lambda: pa.ipc.open_stream(response.content).read_all()["n"].to_pylist(),
    }
    assert read[format]() == list(range(200_000))


def test_a_script_shares_its_database_and_the_next_request_does_not(client):
    assert rows(
        client, "CREATE DATABASE d; USE d; CREATE TABLE t (n INT); INSERT INTO t VALUES (1); FROM t"
    ) == [(1,)]
    assert ask(client, "FROM t").status_code == 404
    assert client.post(
        "/v1/statements", json={"sql": "FROM t"}, headers={"Rowtide-Database": "d"}
    ).json() == {"n": 1}


def test_warnings_come_in_a_header(client):
    response = ask(
        client, "CREATE TABLE t (n INT) WITH (history_retention = '1h'); FROM t", media.CSV, since="1d"
    )
    [warning] = json.loads(response.headers["Rowtide-Warnings"])
    assert "history_retention" in warning


def test_a_script_gives_the_warnings_of_every_statement(client):
    ask(client, "CREATE USER ana; GRANT SELECT ON jobs TO ana; GRANT SELECT ON jobs TO public")
    [warning] = ask(client, "REVOKE SELECT ON jobs FROM ana; SELECT 1").json()["warnings"]
    assert "public" in warning


@pytest.mark.parametrize("warning", ["Short.", "x" * 2400, "\U0001f30a" * 9000], ids=len)
def test_warnings_fit_the_headers_that_a_proxy_takes(warning):
    [header] = warnings_header([warning] * 1000).values()
    *given, rest = json.loads(header)
    assert len(header) < 3800
    assert given[0].startswith(warning[:100])
    assert rest == f"There are {1000 - len(given):,} more warnings."


@pytest.mark.parametrize(
    ("accept", "format"),
    [
        ("text/csv;q=0, application/json;q=0.001", media.JSON),
        ("application/json; q=0.5, TEXT/CSV; charset=utf-8", media.CSV),
        ("application/json, text/csv", media.JSON),
        ("text/html, *; q=.2, */*; q=.2", media.JSON_LINES),
    ],
)
def test_the_format_that_is_liked_best_is_given(accept, format):
    assert choose_format(accept) == format


def test_parameters_keep_their_types_through_a_server(server, tmp_path):
    values = [
        *(None, True, 2**70, 0.1, float("inf"), "é\0'", b"\xff", Decimal("1.10"), UUID(int=7)),
        *(date(1967, 1, 2), time(1, 2, 3), timedelta(days=-1, microseconds=1)),
        *(datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), [date(2020, 1, 1)], {"$date": 1}, {1: "a"}),
    ]
    with rowtide.connect(server.url) as remote, rowtide.connect(tmp_path) as direct:
        for value in values:
            asked = "SELECT $v AS v, typeof($v) AS t", {"v": value}
            assert list(remote.execute(*asked)) == list(direct.execute(*asked))


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"sql": "SELEC 1"}, 400, "Did you mean SELECT"),
        ({"sql": "FROM job"}, 404, "Did you mean jobs"),
        ({"sql": "SELECT '\ud800'"}, 400, "nicode"),
        ({"sql": "SELECT ?", "parameters": ["\ud800"]}, 400, "parameter"),
        ({"sql": "SELECT ?", "parameters": [{"$date": "soon"}]}, 400, "soon"),
        ({"sql": "SELECT ?", "parameters": [10**400]}, 400, ""),
        ({"sql": "SELECT ?"}, 400, "takes 1 parameters"),
        ({"sql": "FROM jobs", "since": "lately"}, 400, "since"),
        ({"sql": "FROM jobs", "knid": "history"}, 400, "knid"),
        ({"sql": "SUBSCRIBE FROM jobs"}, 400, "never ends"),
        ({"sql": "SELECT DATE '20000-01-01'"}, 400, "Cast it to TEXT"),
        ({"sql": "SELECT " + "1" * 1024 * 1024}, 400, "1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(client, fields, status, cause):
    response = client.post("/v1/statements", content=json.dumps(fields), headers={"Content-Type": media.JSON})
    assert response.status_code == status
    assert cause in response.json()["message"]


async def test_a_query_stops_when_its_client_leaves(server, client):
    running = server.host.queries._running
    async with httpx.AsyncClient(base_url=server.url, headers=client.headers) as leaving:
        with pytest.raises(httpx.ReadTimeout):
            await leaving.post(
                "/v1/statements", json={"sql": "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"}, timeout=1
            )
    await eventually(lambda: not running)
