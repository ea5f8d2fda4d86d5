import gzip
import json
import logging
import threading
from contextlib import nullcontext
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import pytest

import rowtide
from tests.mediation.sources import tuples

CLINICS = [{"id": 1, "State": "CA"}, {"id": 2, "State": "ca"}, {"id": 3, "State": "a&b=c #"}, {"id": 4}]
NUMBERS = count()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.queries.append(query)
        self.server.headers.append(self.headers)
        body, status, headers = self.server.answer(query, self)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def reply(body, status=200, **headers):
    return body, status, headers


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/clinics"
        self.queries, self.headers, self.answer = [], [], lambda *_: reply(CLINICS)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with rowtide.connect(tmp_path_factory.mktemp("site")) as connection:
        yield connection


@pytest.fixture
def service():
    with Service() as started:
        yield started


@pytest.fixture
def foreign(site, service):
    def create(options="", columns="", url=service.url):
        name = f"t{next(NUMBERS)}"
        site.execute(
            f"CREATE FOREIGN TABLE {name} {columns} WITH (connector = 'http', url = '{url}'{options})"
        )
        service.queries.clear()
        return name

    return create


def ids(site, rest, parameters=None):
    return sorted(row["id"] for row in site.static(f"SELECT id FROM {rest}", parameters))


def test_rows_are_read_as_a_file_is_and_a_bad_one_is_named(site, service, foreign):
    rows = [{"Clinic ID": 1, "opened": "25/03/2024", "beds": {"free": 2}}]
    service.answer = lambda *_: reply({"data": {"a/b": rows}})
    with pytest.raises(rowtide.ConnectorError, match="as in rows = '/data/a~1b'"):
        foreign()
    table = foreign(", rows = '/data/a~1b'")
    assert tuples(site.static(f"FROM {table}")) == [(1, date(2024, 3, 25), {"free": 2})]
    rows.append({"Clinic ID": "two"})
    with pytest.raises(rowtide.QueryError, match="Page 1 row 2: 'two'"):
        site.static(f"FROM {table}", allow_partial=True)
    del rows[0]
    with pytest.raises(rowtide.MissingSource, match="has no column opened"):
        site.static(f"FROM {table}")


@pytest.mark.parametrize("by_header", [True, False])
def test_pages_are_followed_only_until_the_query_has_its_rows(site, service, foreign, by_header):
    def answer(query, _):
        page = int(query.get("page", 0))
        following = f"?page={page + 1}" if page < 3 else None
        if by_header and following:
            return reply({"data": [CLINICS[page]]}, Link=f'<?page=0>; rel="first", <{following}>; rel="next"')
        return reply({"data": [CLINICS[page]], "links": {"next": following and service.url + following}})

    service.answer = answer
    table = foreign(", rows = '/data'" + ("" if by_header else ", next = '/links/next'"))
    assert ids(site, f"{table} LIMIT 2") == [1, 2]
    assert service.queries == [{}, {"page": "1"}]
    assert [state for _, state in tuples(site.static(f"FROM {table}"))] == [
        row.get("State") for row in CLINICS
    ]


def test_pages_that_cannot_be_followed_are_not_taken_for_the_whole(site, service, foreign):
    service.answer = lambda *_: reply({"data": CLINICS, "meta": {"nextCursor": "abc"}})
    for option in ("", ", next = '/meta/nxt'"):
        with pytest.raises(rowtide.ConnectorError, match="more pages, by /meta/nextCursor"):
            foreign(f", rows = '/data'{option}")
    with pytest.raises(rowtide.ConnectorError, match="is not a page's URL"):
        foreign(", rows = '/data', next = '/meta/nextCursor'")
    assert ids(site, foreign(", rows = '/data', next = ''")) == [1, 2, 3, 4]

    service.answer = lambda *_: reply({"data": CLINICS, "count": 4, "total_count": 5})
    table = foreign(", rows = '/data'")
    assert ids(site, f"{table} LIMIT 4") == [1, 2, 3, 4]
    with pytest.raises(rowtide.MissingSource, match="more pages, by /total_count"):
        ids(site, table)


@pytest.mark.parametrize(
    ("around", "headers", "sign"),
    [
        ({"offset": "itr/rec9"}, {}, "/offset"),
        ({"paging": {"cursors": {"after": "x"}}}, {}, "/paging/cursors/after"),
        ({"metadata": {"continue": "x"}}, {}, "/metadata/continue"),
        ({"done": False}, {}, "/done"),
        ({"last": False}, {}, "/last"),
        ({"page": 1, "total_pages": 2}, {}, "/total_pages"),
        ({"total": "5"}, {}, "/total"),
        ({"hits": {"total": {"value": 5}}}, {}, "/hits/total/value"),
        ({"links": [{"rel": "self"}, {"rel": "next", "href": "?p=2"}]}, {}, "/links/1"),
        ({}, {"X_Total_Count": "5"}, "the header x-total-count"),
        ({}, {"X_WP_TotalPages": "2"}, "the header x-wp-totalpages"),
        ({}, {"X_Next_Page": "2"}, "the header x-next-page"),
        ({}, {"Content_Range": "0-3/5"}, "the header content-range"),
        ({"offset": 0, "total": 4, "pages": 1, "last": True, "next": None}, {"X_Next_Page": ""}, None),
    ],
)
def test_each_common_sign_of_more_pages_is_heeded(site, service, foreign, around, headers, sign):
    service.answer = lambda *_: reply({"data": CLINICS} | around, **headers)
    with pytest.raises(rowtide.Error, match=f"more pages, by {sign}") if sign else nullcontext():
        assert ids(site, foreign(", rows = '/data'")) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "start", "places"),
    [
        ("next = '/cursor', cursor_parameter = 'at'", "", [None, "3", "6"]),
        ("offset_parameter = 'at'", "", [None, "3", "4"]),
        ("page_parameter = 'at'", "?at=0", ["0", "1", "2"]),
    ],
)
def test_pages_by_cursor_offset_or_number(site, service, foreign, options, start, places):
    def answer(query, _):
        at = int(query.get("at", 0)) * (3 if start else 1) * heeds
        return reply({"data": rows[at : at + 3], "cursor": str(min(at + 3, 6)), "total": 4})

    service.answer, rows, heeds = answer, CLINICS, True
    table = foreign(f", rows = '/data', {options}", url=service.url + start)
    assert ids(site, table) == [1, 2, 3, 4]
    assert [each.get("at") for each in service.queries] == places
    rows = CLINICS[:3]
    with pytest.raises(rowtide.MissingSource, match="more pages, by /total"):
        ids(site, table)
    heeds = False
    with pytest.raises(rowtide.MissingSource, match="gave page 1 twice"):
        ids(site, table)


def test_a_service_may_say_that_it_has_more_than_the_limit_asked_for(site, service, foreign):
    def answer(query, _):
        most = min(int(query.get("top", 9)), largest)
        return reply({"data": CLINICS[:most], "has_more": most < len(CLINICS)})

    service.answer, largest = answer, 9
    table = foreign(", rows = '/data', limit_parameter = 'top'")
    assert ids(site, f"{table} LIMIT 2") == [1, 2]
    largest = 1
    with pytest.raises(rowtide.MissingSource, match="more pages, by /has_more"):
        ids(site, f"{table} LIMIT 2")


def test_only_the_listed_filters_are_sent_and_a_loose_match_repeats_no_row(site, service, foreign):
    def answer(query, _):
        rows = [row for row in CLINICS if query.get("st", "").lower() in ("", row.get("State", "").lower())]
        return reply(rows[: int(query.get("top", 9))])

    service.answer = answer
    table = foreign(", parameters = 'state=st', limit_parameter = 'top'", url=f"{service.url}?v=2")
    for rest, parameters, found, sent in [
        ("WHERE state = ?", ["a&b=c #"], [3], [{"st": "a&b=c #"}]),
        ("WHERE state IN ('CA', 'ca')", None, [1, 2], [{"st": "CA"}, {"st": "ca"}]),
        ("WHERE state = 'ca' LIMIT 1", None, [2], [{"st": "ca"}]),
        ("WHERE state = 'CA' OR state IS NULL", None, [1, 4], [{}]),
        ("WHERE state = 'CA' OR id = 3", None, [1, 3], [{}]),
        ("WHERE id = 3", None, [3], [{}]),
        ("LIMIT 2", None, [1, 2], [{"top": "2"}]),
    ]:
        service.queries.clear()
        assert ids(site, f"{table} {rest}", parameters) == found
        assert service.queries == [{"v": "2", **each} for each in sent]
    assert [row["how"] for row in site.execute(f"EXPLAIN FROM {table} WHERE state = 'CA'")] == ["GET ?st=CA"]


def test_credentials_go_only_to_the_service_and_are_never_shown(site, service, foreign, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("KEY", "hush-1")
    monkeypatch.setenv("URL", f"{service.url}?key=hush-2")
    foreign(", token = 'env:KEY', token_header = 'X-Key'")
    table = foreign(", token = 'env:KEY'", url="env:URL")
    assert [(each["X-Key"], each["Authorization"]) for each in service.headers] == [
        ("hush-1", None),
        (None, "Bearer hush-1"),
    ]
    service.answer = lambda query, _: (
        reply(CLINICS) if "moved" in query else reply([], 302, Location="?moved=1")
    )
    assert ids(site, table) == [1, 2, 3, 4]
    with Service() as other:
        for answer in (reply([], 302, Location=other.url), reply(CLINICS, Link=f'<{other.url}>; rel="next"')):
            service.answer = lambda *_, answer=answer: answer
            with pytest.raises(rowtide.MissingSource, match="another origin") as failure:
                ids(site, table)
            assert "hush" not in f"{failure.value} {caplog.text}"
        assert other.queries == []


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (reply([], 503), "503 Service Unavailable"),
        (reply([], 401), "Check the option token"),
        (reply(CLINICS, 206), "206 Partial Content"),
        (reply(b"<html>"), "not valid JSON"),
        (reply(b"[" * 100_000), "not valid JSON"),
        (reply({"error": "later"}), "no array of rows"),
        (reply(b"[]", Content_Length="10"), "cannot be reached"),
        (reply([], Link='<?page=2>; rel="next"'), "go in a loop"),
        (reply([], Link='<http://127.0.0.1:x/>; rel="next"'), "is not a URL"),
        (reply([], 302, Location="?again=1"), "redirected more than 5"),
        (reply(gzip.compress(b" " * 33 * 2**20, 1), Content_Encoding="gzip"), "larger than 32 MB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_any_other_answer_is_a_source_that_is_down(site, service, foreign, answer, complaint):
    table = foreign()
    service.answer = lambda *_: answer
    with pytest.raises(rowtide.MissingSource, match=f"producer {table} .*{complaint}"):
        ids(site, table)


def test_a_silent_service_times_out_and_is_hung_up_on(site, service, foreign):
    def wait_for_the_end(_, handler):
        handler.rfile.read()
        hung_up.set()

    table, hung_up = foreign(", timeout = '1s'"), threading.Event()
    service.answer = wait_for_the_end
    with pytest.raises(rowtide.MissingSource, match="timed out"):
        ids(site, table)
    assert hung_up.wait(30)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (", token = 'hush'", "keeps no secret"),
        (", token_header = 'X-Key'", "give token"),
        (", rows = 'data'", "JSON pointer"),
        (", cursor_parameter = 'at'", "needs next"),
        (", page_parameter = 'at'", "count from 0 or 1"),
        (", offset_parameter = 'at', next = '/next'", "only one of"),
        (", parameters = 'stat=st'", "no column stat. Did you mean state"),
        (", parameters = 'state=q, id=q'", "each query parameter once"),
    ],
)
def test_a_mistake_in_an_option_is_named(foreign, options, complaint):
    with pytest.raises(rowtide.Error, match=complaint):
        foreign(options)
