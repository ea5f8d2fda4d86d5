"""Subscriptions as any HTTP client sees them."""

import json

import pytest

from tests.subscriptions.clients import EventSource, drain, take, told

LINES = "CREATE TABLE lines (n INT)"


async def test_every_id_resumes_exactly(server, admin):
    await admin.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    async with EventSource(server, "FROM t WHERE id > ?", parameters="[0]") as events:
        await admin.publish("t", [{"id": id} for id in range(12)])
        sent = await take(events, 11)
    for number, event in enumerate(sent, 1):
        async with EventSource(server, "FROM t WHERE id > 0", resume=event.token, since="1 day") as resumed:
            assert told(await drain(resumed, admin, "t")) == told(sent[number:])


async def test_values_are_spelt_as_json(server, admin):
    await admin.execute("CREATE TABLE t (s TEXT, d DOUBLE, m DECIMAL(4, 2), at TIMESTAMPTZ, b BLOB, l INT[])")
    await admin.execute(
        r"INSERT INTO t VALUES (chr(10) || 'id: 1' || chr(8232), 'nan', 1.5, '2020-01-01', '\xFF', [1])"
    )
    row = {
        "s": "\nid: 1\u2028",
        "d": "nan",
        "m": "1.50",
        "at": "2020-01-01T00:00:00Z",
        "b": r"\xFF",
        "l": [1],
    }
    for columns in (list(row), ["s", "m", "at", "b"], ["d"]):
        selected = ", ".join(f'"{name}"' for name in columns)
        async with EventSource(server, f"SELECT {selected} FROM t", since="1h") as events:
            assert events.response.headers["content-type"].startswith("text/event-stream")
            assert (await take(events, 1))[0].row == {name: row[name] for name in columns}


async def test_times_and_names_are_spelt_alike_by_every_path(server, admin):
    times = ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.000010Z", "9999-12-31T23:59:59.500000Z"]
    await admin.execute("CREATE TABLE t (whole TIMESTAMPTZ, gappy TIMESTAMPTZ)")
    await admin.publish("t", [{"whole": time, "gappy": time} for time in times] + [{"whole": times[0]}])
    async with EventSource(server, 'SELECT whole AS "%s", gappy FROM t', since="1h") as events:
        assert [event.row for event in await take(events, 4)] == [
            *({"%s": time, "gappy": time} for time in times),
            {"%s": times[0], "gappy": None},
        ]


async def test_a_post_takes_typed_parameters_and_a_name(server, admin):
    await admin.execute("CREATE TABLE t (day DATE); INSERT INTO t VALUES ('2020-01-01'), ('2020-01-02')")
    order = {
        "sql": "FROM t WHERE day = $d + 1",
        "parameters": {"d": {"$date": "2020-01-01"}},
        "since": "1h",
        "name": "days",
    }
    with server.client() as client:
        with client.stream("POST", "/v1/subscribe", json=order) as response:
            lines = response.iter_lines()
            next(line for line in lines if line == "event: upsert")
            assert json.loads(next(lines).removeprefix("data: ")) == {"day": "2020-01-02"}
            token = next(lines).removeprefix("id: ")
        assert client.get("/v1/subscriptions").json()[0]["lag"] > 0
        assert client.post("/v1/subscriptions/days/ack", json={"token": token}).status_code == 200
        assert client.get("/v1/subscriptions").json()[0]["lag"] == 0
        assert [client.delete("/v1/subscriptions/days").status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({}, 400, "sql: Field required"),
        ({"sql": "FROM lines", "limit": "1"}, 400, "Parameter limit"),
        ({"sql": ""}, 400, "one statement"),
        ({"sql": "DROP TABLE lines"}, 400, "must be a SELECT"),
        ({"sql": "FROM nowhere"}, 404, "no table"),
        ({"sql": "SELECT m FROM lines"}, 404, "no column m"),
        ({"sql": "FROM lines WHERE n = ?"}, 400, "takes 1 parameters"),
        ({"sql": "FROM lines WHERE n = ?", "parameters": "7"}, 400, "JSON array"),
        ({"sql": "FROM lines WHERE n = ?", "parameters": "[" * 5000}, 400, "Invalid JSON"),
        ({"sql": "FROM lines", "since": "then"}, 400, "since"),
        ({"sql": "FROM lines", "resume": "x"}, 400, "not a resume token"),
        ({"sql": "FROM lines", "name": ""}, 400, "name is up to"),
    ],
)
async def test_a_mistake_at_the_start_is_an_ordinary_refusal(server, admin, query, status, cause):
    await admin.execute(LINES)
    with server.client() as client:
        response = client.get("/v1/subscribe", params=query)
    assert (response.status_code, cause in response.json()["message"]) == (status, True), response.text
