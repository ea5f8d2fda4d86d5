"""Data management through a server: by `DataManager`, by curl, and by clients that stall or leave."""

import asyncio
import inspect
import json
import os
import random
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import pytest

import rowtide
from rowtide.errors import AlreadyExists, Error, Forbidden, InputError, LimitExceeded, ServerUnavailable
from rowtide_agents.data import DataManager
from rowtide_agents.data.agents import crews
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.depots import Depot
from rowtide_agents.data.desk import LocalDesk
from rowtide_agents.data.operations import OPERATIONS
from rowtide_app.http.data import pace
from tests.manual import PAGES
from tests.serving import Served
from tests.support import eventually, require

MIB = 2**20
LARGE = random.Random(1).randbytes(3 * MIB + 5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """No worker, so a bad copy stays bad. Ana owns the scope `ana`, and the group of Bo may read `team`."""
    folder = tmp_path_factory.mktemp("site")
    with (
        Served(folder / "log", max_body_size=MIB) as server,
        rowtide.connect(server.url, token=server.token) as db,
        rowtide.connect(server.url, token=(ana_token := server.token_for("ana"))) as ana,
        rowtide.connect(server.url, token=(bo_token := server.token_for("bo"))) as bo,
        server.client() as client,
    ):
        db.execute("CREATE GROUP crew; ALTER GROUP crew ADD MEMBER bo")
        data = DataManager(db)
        for rse in "AB":
            data.add_rse(rse, str(folder / rse))
        data.add_scope("s")
        data.add_scope("ana", owner="ana")
        data.add_scope("team", owner="ana", readers=["crew"])
        for account in ("ana", "bo"):
            data.set_quota(account, "*", "1MiB")
        people = {
            "ana": DataManager(ana),
            "bo": DataManager(bo),
            "ana_token": ana_token,
            "bo_token": bo_token,
        }
        yield SimpleNamespace(server=server, db=db, data=data, client=client, folder=folder, **people)


def address(did, content, rse="A"):
    return f"/v1/data/files/{did}?{urlencode({'rse': rse, **digest_of([content])._asdict()})}"


def store(site, did, content, rse="A"):
    site.client.put(address(did, content, rse), content=content).raise_for_status()
    [path] = (site.folder / rse).rglob(did.partition(":")[2])
    return path


@contextmanager
def raw(site, line, *headers):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", httpx.URL(site.server.url).port))
        head = [f"{line} HTTP/1.1", "Host: here", f"Authorization: Bearer {site.server.token}", *headers]
        connection.sendall("\r\n".join([*head, "", ""]).encode())
        yield connection


def held(site):
    """Drafts, and the work of requests."""
    drafts = [path for path in (site.folder / "A/.rowtide").glob("*/*") if path.is_file()]
    return drafts + list(crews._under_way.copy())


def test_each_operation_is_documented_from_its_own_signature(site):
    document = site.client.get("/openapi.json").json()
    for name, operation in OPERATIONS.items():
        route = document["paths"][f"/v1/data/{name}"]["post"]
        model = route["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        assert route["description"] == operation.description != ""
        assert list(document["components"]["schemas"][model]["properties"]) == [
            *operation.signature.parameters
        ]


def test_answers_and_errors_are_those_of_a_direct_connection(site, tmp_path):
    metadata = {"at": datetime(2026, 3, 1, 12, tzinfo=UTC), "big": 2**70, "half": 0.5, "ok": True}
    metadata |= {"spelt": "2026-03-01T12:00:00+00:00", "note": 'é\r\nX-Evil: "1"'}
    site.data.declare_key("s", "spelt", "text")
    for name, content in {"empty": b"", "large": LARGE}.items():
        (tmp_path / name).write_bytes(content)
    site.data.upload(tmp_path, rse="A", scope="s", dataset="both", metadata=metadata, lifetime=timedelta(2))
    assert site.data.show("s:large").metadata == metadata
    assert [path.read_bytes() for path in site.data.download("s:both", tmp_path / "out")] == [b"", LARGE]
    site.data.add_rse("GONE", str(tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    calls = [
        lambda data: data.show("s:large"),
        lambda data: data.set_metadata("s:both", metadata),
        lambda data: data.search("s:*", where=["at>2026-01-01"]),
        lambda data: data.list_replicas("s:both"),
        lambda data: data.list_rses(),
        lambda data: data.show("s:none"),
        lambda data: data.add_scope("s"),
        lambda data: data.add_rule("s:both", copies=9, rses="*"),
        lambda data: data.check("GONE"),
        lambda data: data.upload(tmp_path / "large", rse="GONE", scope="s"),
        lambda data: data.upload(tmp_path / "large", rse="A", scope="s", name="empty"),
        lambda data: data.download("s:large", tmp_path / "other", rse="B"),
    ]

    def outcome(call, data):
        try:
            return list(found) if inspect.isgenerator(found := call(data)) else found
        except Error as error:
            return type(error), str(error), error.transient

    with rowtide.connect(site.server.log_url) as direct:
        for call in calls:
            assert outcome(call, site.data) == outcome(call, DataManager(direct)), inspect.getsource(call)
    site.data.remove_rse("GONE")


def test_content_that_the_store_has_is_not_sent_again(site, tmp_path):
    def received():
        [line] = (each for each in site.client.get("/metrics").text.splitlines() if each.startswith(name))
        return float(line.split()[1])

    name = "rowtide_http_received_bytes_total"
    store(site, "s:twice", LARGE)
    (tmp_path / "twice").write_bytes(LARGE)
    before = received()
    [again] = site.data.upload(tmp_path / "twice", rse="A", scope="s", dataset="later")
    assert (again.is_new, site.data.show("s:twice").parents) == (False, ["s:later"])
    assert received() - before < 1000


def test_curl_uploads_with_no_checksum_and_gets_an_attachment(site, tmp_path):
    def curl(*arguments):
        command = ["curl", "-sS", "--noproxy", "*", "--oauth2-bearer", site.server.token, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    require(shutil.which("curl"), "curl")
    url = f"{site.server.url}/v1/data/files/s:web/page.html"
    (tmp_path / "small").write_text("<script>1</script>")
    (tmp_path / "large").write_bytes(LARGE)
    assert "needs its adler32 and md5" in curl("-T", "large", f"{url}?rse=A")
    assert "should have 00000" in curl("-T", "small", f"{url}?rse=A&md5={'0' * 32}")
    assert json.loads(curl("-T", "small", f"{url}?rse=A", "-H", 'Rowtide-Metadata: {"by": "é"}'))["is_new"]
    assert not json.loads(curl("-T", "small", f"{url}?rse=A"))["is_new"]
    assert site.data.show("s:web/page.html").metadata == {"by": "é"}
    head = curl("-OJ", "-D-", url).splitlines()
    assert (tmp_path / "page.html").read_text() == "<script>1</script>"
    assert {
        "content-type: application/octet-stream",
        'content-disposition: attachment; filename="page.html"',
        "x-content-type-options: nosniff",
    } < set(head)


def test_the_manual_s_example_runs(site, tmp_path):
    require(shutil.which("curl"), "curl")
    manual = PAGES["http"].read_text()
    [api], [example] = (
        re.findall(r"^api\(\).*\n", manual, re.M),
        re.findall(r"```bash\n(.*?)```", manual, re.S),
    )
    (tmp_path / "hits.csv").write_text("1,2")
    script = api + example.replace("/srv/stores", str(tmp_path))
    environment = os.environ | {"ROWTIDE_URL": site.server.url, "ROWTIDE_TOKEN": site.server.token}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "copy.csv").read_text() == "1,2"


def test_an_upload_is_held_to_its_declared_size_and_that_to_quota(site):
    for content in (LARGE + b"x", LARGE[:-1], LARGE[::-1]):
        assert site.client.put(address("s:wrong", LARGE), content=content).status_code == 400
    assert (list(site.data.search("s:wrong")), list(site.folder.rglob("wrong"))) == ([], [])
    site.data.set_quota("admin", "B", "1TB")
    url = f"/v1/data/files/s:huge?rse=B&adler32={'0' * 8}&md5={'0' * 32}"
    with raw(site, f"PUT {url}", f"Content-Length: {2 * 10**12}", "Expect: 100-continue") as connection:
        assert connection.recv(12) == b"HTTP/1.1 422"


@pytest.mark.parametrize("way", ["leaves", "stalls", "trickles"])
async def test_an_upload_that_does_not_go_on_holds_nothing(site, monkeypatch, way):
    def is_released():
        if way == "trickles":
            connection.sendall(b"x")
        return not held(site)

    monkeypatch.setattr(pace, "SILENCE_SECONDS", 600 if way == "leaves" else 0.5)
    await eventually(lambda: not held(site))
    with raw(site, f"PUT {address('s:cut', LARGE)}", f"Content-Length: {len(LARGE)}") as connection:
        connection.sendall(LARGE[:MIB])
        await eventually(lambda: len(held(site)) == 2)
        if way == "leaves":
            connection.close()
        await eventually(is_released)
    assert list(site.data.search("s:cut")) == []


@pytest.mark.parametrize("way", ["leaves", "stalls"])
async def test_a_download_that_does_not_go_on_holds_nothing(site, monkeypatch, way):
    store(site, "s:long", LARGE * 5)
    monkeypatch.setattr(pace, "SILENCE_SECONDS", 600 if way == "leaves" else 0.5)
    monkeypatch.setattr(pace, "MOST_AT_ONCE", 1)
    with raw(site, "GET /v1/data/files/s:long") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        if way == "leaves":
            assert "under way" in site.client.get("/v1/data/files/s:long").json()["message"]
            connection.close()
        await eventually(lambda: site.client.get("/v1/data/files/s:long").is_success)
        await eventually(lambda: not held(site))


def test_a_download_of_a_bad_copy_never_completes(site, tmp_path):
    for name in ("bad1", "bad2", "bad3"):
        store(site, f"s:{name}", LARGE, "B")
        store(site, f"s:{name}", LARGE).write_bytes(LARGE[::-1])
    with pytest.raises(httpx.RemoteProtocolError):
        site.client.get("/v1/data/files/s:bad1?rse=A")
    assert site.client.get("/v1/data/files/s:bad1").content == LARGE
    with pytest.raises(Error, match="The copy at A has adler32"):
        site.data.download("s:bad2", tmp_path, rse="A")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert site.data.download("s:bad3", tmp_path)[0].read_bytes() == LARGE
    store(site, "s:bad4", b"small").write_bytes(b"smell")
    answer = site.client.get("/v1/data/files/s:bad4")
    assert (answer.status_code, answer.json()["error"]) == (424, "Mismatch")


def test_a_long_operation_outlasts_the_timeout_and_keeps_its_error(site, monkeypatch, tmp_path):
    def slowly(*arguments, **keywords):
        time.sleep(1.2)
        return require_label(*arguments, **keywords)

    site.data.add_rse("SLOW", str(tmp_path / "slow"))
    require_label = Depot.require_label
    monkeypatch.setattr(Depot, "require_label", slowly)
    with rowtide.connect(site.server.url, token=site.server.token, timeout=1) as db:
        assert DataManager(db).check("SLOW").findings == []
        with pytest.raises(InputError, match="its root is not there"):
            DataManager(db).update_rse("SLOW", url=str(tmp_path / "elsewhere"))
    site.data.remove_rse("SLOW")


def test_when_an_answer_is_lost_a_read_is_repeated_and_a_write_is_not(site, monkeypatch):
    async def losing(self, operation, arguments):
        calls.append(operation.name)
        answer = await perform(self, operation, arguments)
        if calls.count(operation.name) == 1:
            raise ServerUnavailable("The answer was lost.")
        return answer

    calls, perform = [], LocalDesk.perform
    monkeypatch.setattr(LocalDesk, "perform", losing)
    with pytest.raises(ServerUnavailable, match="may or may not have taken effect"):
        site.data.add_dataset("s:once")
    assert site.data.show("s:once").collection
    assert calls == ["add_dataset", "show", "show"]


def test_a_user_cannot_read_fetch_rule_on_or_list_what_is_not_theirs(site, tmp_path):
    ana, bo = site.ana, site.bo
    (file := tmp_path / "diary").write_text("dear diary")
    ana.upload(file, rse="A", scope="ana", dataset="private", metadata={"mood": "grim"})
    ana.upload(file, rse="A", scope="team", name="minutes")
    ana.attach("ana:private", ["team:minutes"])
    rule = ana.add_rule("ana:private", copies=2, rses="A|B")
    refused = [
        lambda did: bo.show(did),
        lambda did: bo.search(did),
        lambda did: bo.locate(did),
        lambda did: bo.list_replicas(did),
        lambda did: bo.list_rules(did),
        lambda did: bo.download(did, tmp_path / "out"),
        lambda did: bo.add_rule(did, copies=1, rses="B"),
        lambda did: bo.erase(did),
        lambda did: bo.upload(file, rse="A", scope="ana", name=did[4:]),
    ]
    for call in refused:
        # The same words whether or not there is such a file.
        for did in ("ana:diary", "ana:nothing"):
            with pytest.raises(Forbidden, match=r"^bo may not read the scope ana\.$"):
                call(did)
    with site.server.client(site.bo_token) as client:
        assert [client.get(f"/v1/data/files/ana:diary{at}").status_code for at in ("", "?rse=A")] == [403] * 2
        assert client.put("/v1/data/files/team:mine?rse=A", content=b"x").status_code == 403
    for call in (bo.get_rule, bo.explain_rule, bo.list_locks, bo.remove_rule):
        with pytest.raises((Forbidden, rowtide.errors.NotFound)):
            call(rule.id)
    with pytest.raises(Forbidden):
        bo.add_rule("team:minutes", copies=1, rses="B", account="ana")
    with pytest.raises(Forbidden):
        bo.list_replicas(rse="A")

    assert [each.scope for each in bo.list_scopes()] == ["team"]
    assert [each.did for each in bo.search()] == ["team:minutes"]
    assert bo.show("team:minutes").parents == []
    assert [*bo.search(where=["mood=grim"]), *bo.list_rules(), *bo.list_transfers()] == []
    assert (bo.status().rules, bo.status().transfers) == ({}, {})
    assert {each.account for each in bo.list_usage()} == {"bo"}
    assert {each.url for each in bo.list_rses()} == {""}
    assert bo.download("team:minutes", tmp_path / "out")[0].read_text() == "dear diary"
    assert [each.id for each in ana.list_rules()] == [rule.id]

    file.write_bytes(LARGE)
    with pytest.raises(LimitExceeded, match="quota"):
        ana.upload(file, rse="A", scope="ana", name="large")
    site.db.execute("ALTER GROUP crew DROP MEMBER bo")
    with pytest.raises(Forbidden):
        bo.show("team:minutes")


async def test_admin_actions_and_refusals_are_audited_with_no_secret(site, tmp_path):
    def entries():
        found = [tuple(row.values()) for row in site.db.latest(query)]
        return found if any(each[:2] == ("bo", "POST /v1/data/add_rse") for each in found) else None

    def act():
        site.data.add_rse("AUDITED", str(tmp_path / "store"))
        with pytest.raises(AlreadyExists):
            site.data.add_rse("AUDITED", str(tmp_path / "store"))
        site.ana.update_scope("ana", readers=[])
        # Each is refused before any store is opened.
        for data, error in ((site.data, InputError), (site.bo, Forbidden)):
            with pytest.raises(error):
                data.add_rse("LEAK", str(tmp_path / "leak"), options={"password": "hunter2"})

    query = "SELECT account, action, outcome, detail FROM system.audit"
    await asyncio.to_thread(act)
    found = await eventually(entries)
    added = json.dumps({"rse": "AUDITED", "url": str(tmp_path / "store")})
    assert found.count(("admin", "DATA ADD RSE", "done", added)) == 1
    assert ("ana", "DATA UPDATE SCOPE", "done", '{"scope": "ana", "readers": []}') in found
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[]", "must be a JSON object"),
        (b'{"did": "s:\\ud800"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"did": {"$timestamp": 1}}', "not valid JSON"),
        (b'{"did": "s:a", "dids": 1}', "Did you mean did?"),
    ],
    ids=["a list", "a surrogate", "nesting", "a bad time", "a slip"],
)
def test_a_malformed_body_is_told_so(site, body, message):
    answer = site.client.post("/v1/data/show", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, message in answer.json()["message"]) == (400, True), answer.text
