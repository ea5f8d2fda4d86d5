"""`rowtide data`, on a folder and through a server."""

import csv
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import rmtree
from unittest import mock

import pytest

import rowtide
from rowtide.errors import LimitExceeded, NotFound
from rowtide_agents.data import DataManager
from rowtide_agents.data.paths import stored_path
from tests.cli.commands import InProcess, Rowtide
from tests.cli.test_terminal import Terminal
from tests.data.hosted import until, work_until_idle
from tests.serving import Served


class Site:
    """Runs the commands in this process. `process` runs them as users do."""

    def __init__(self, url, db, folder):
        self.url, self.db, self.folder = url, db, folder
        self.process, self.api = Rowtide(url), DataManager(db)

    def attempt(self, line, *more):
        return InProcess(self.url, self.db).attempt("data", *line.split(), *more)

    def __call__(self, line, *more):
        done = self.attempt(line, *more)
        assert done.returncode == 0, done.stderr
        return done

    def rows(self, line, *more):
        return [json.loads(each) for each in self(line, *more, "--format", "jsonl").stdout.splitlines()]

    def column(self, name, line, *more):
        return [row[name] for row in self.rows(line, *more)]

    def fails(self, line, *more):
        done = self.attempt(line, *more)
        assert (bool(done.returncode), done.stdout, len(done.stderr.splitlines())) == (True, "", 1), done
        return done.stderr.strip()

    def copy(self, rse, did):
        return self.folder / rse / stored_path(did, "hash")

    def fill(self):
        """A dataset s:d of two files at A, and two empty stores."""
        for name, tier in {"A": 1, "B": 1, "C": 2}.items():
            self(f"rse add {name} --attr tier={tier} --store-url", str(self.folder / name))
        self("scope add s")
        Path("one").write_bytes(b"1" * 1536)
        Path("two").write_bytes(b"22")
        assert self("upload --rse A --scope s --dataset d one two --meta run=7").stdout == "s:one\ns:two\n"
        return self


@pytest.fixture
def direct(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rowtide.connect(tmp_path / "log") as db:
        yield Site(str(tmp_path / "log"), db, tmp_path).fill()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """With a worker."""
    monkeypatch.chdir(tmp_path)
    with (
        Served(tmp_path / "log", worker=True) as server,
        rowtide.connect(server.url, token=server.token) as db,
    ):
        monkeypatch.setenv("ROWTIDE_TOKEN", server.token)
        yield Site(server.url, db, tmp_path).fill()


@pytest.fixture(params=["direct", "served"])
def data(request):
    return request.getfixturevalue(request.param)


def test_copies_are_made_checked_healed_and_fetched(data):
    id = data("rule add s:d --copies 2 --rses tier=1 --wait").stdout.removesuffix("\n")
    assert [(row["id"], row["state"], row["locks_ok"]) for row in data.rows("rule list")] == [(id, "OK", 4)]
    assert data.column("rse", f"rule locks {id}") == ["A", "B", "A", "B"]
    assert sorted(data("replica locate s:one").stdout.split()) == ["A", "B"]
    assert data("check A B").stdout == ""

    data.copy("B", "s:two").write_bytes(b"XX")
    assert data("check B --quick").stdout == ""
    reported = data.attempt("check A B --no-heal --format csv")
    assert (reported.returncode, reported.stdout.splitlines()[1][:16]) == (1, "B,corrupt,s:two,")
    assert data.column("outcome", "check B") == ["healing"]
    data(f"rule wait {id}")
    assert data.copy("B", "s:two").read_bytes() == b"22"

    assert data("download s:d s:one --folder out").stdout == "out/s/one\nout/s/two\n"
    assert Path("out/s/one").read_bytes() == b"1" * 1536
    Path("out/s/two").write_text("mine")
    assert data.fails("download s:two --folder out").endswith("or give --overwrite.")
    data("download s:two --folder out --overwrite")
    assert Path("out/s/two").read_bytes() == b"22"

    data.copy("A", "s:one").unlink()
    data.copy("B", "s:one").unlink()
    partly = data.fails("download s:d --folder rest")
    assert partly.startswith("Error: s:one cannot be downloaded.")
    assert partly.endswith("That leaves 1 of 2 files fetched.")
    assert [each.name for each in Path("rest/s").iterdir()] == ["two"]
    assert data.column("state", "list s:one") == ["LOST"]
    assert "s:d is incomplete: it has lost 1 member, s:one." in data.fails("download s:d --folder rest")
    assert data.column("is_incomplete", "rule list") == [True]
    assert data.attempt("check A B").returncode == 1
    unknown = data.attempt("check NOWHERE C")
    assert (unknown.returncode, "at C: all is well" in unknown.stderr) == (1, True)


def test_a_loss_is_reported_everywhere_until_it_is_accepted(direct):
    direct("upload --rse A --scope s two --name apart")
    direct("container add s:box")
    direct("attach s:box s:d")
    direct("close s:d")
    id = direct("rule add s:box --copies 2 --rses tier=1 --wait").stdout.strip()
    for rse in "AB":
        direct.copy(rse, "s:one").unlink()
    checked = direct.attempt("check --format jsonl")
    outcomes = [(row["rse"], row["outcome"]) for row in map(json.loads, checked.stdout.splitlines())]
    assert (checked.returncode, outcomes) == (1, [("A", "lost"), ("B", "lost")])

    said = direct.fails("download s:box s:apart --folder out")
    assert sorted(each.name for each in Path("out/s").iterdir()) == ["apart", "two"]
    with pytest.raises(rowtide.Error, match="s:box is incomplete: it has lost 1 member, s:one"):
        direct.api.download("s:b*", "out")
    assert "s:box is incomplete" in direct(f"rule wait {id}").stderr
    assert ", incomplete" in direct("rule list --format table").stdout
    assert "has lost 1 member, s:one." in direct(f"rule explain {id}").stdout

    direct(said.partition("with: rowtide data ")[2])
    assert direct("download s:box --folder out").stdout == "out/s/two\n"
    assert direct.column("is_incomplete", "rule list") == [False]


def test_a_check_calls_no_copy_lost_whose_file_a_later_store_gives_back(direct):
    direct("upload --rse B --scope s one")
    for rse in "AB":
        direct.copy(rse, "s:one").write_bytes(b"evil")
    assert direct.attempt("check").returncode == 1
    direct.copy("B", "s:one").write_bytes(b"1" * 1536)
    assert direct.column("outcome", "check") == ["dropped", "registered"]


def test_a_wait_for_a_stuck_rule_fails_with_the_explanation(data):
    data("rse update A --no-read")
    stuck = data.attempt("rule add s:d --copies 1 --rses C --wait")
    id = stuck.stdout.strip()
    assert stuck.returncode == 1
    assert "2 files are stuck on the way to C, such as s:one. No copy can be read." in stuck.stderr
    assert "No copy can be read." in data(f"rule explain {id}").stdout
    assert data.column("id", "rule list --state stuck") == [id]
    data("rse update A --read")
    data(f"rule update {id} --retry")
    assert (
        "it keeps 1 copy of each file in s:d, which makes 2." in data(f"rule wait {id} --timeout 60").stderr
    )


def test_with_no_worker_it_says_what_makes_a_rule_move(direct):
    added = direct("rule add s:d --copies 1 --rses C")
    assert added.stderr.endswith(f"or run: rowtide data rule wait {added.stdout}")
    assert direct.column("state", "transfer list") == ["QUEUED", "QUEUED"]
    assert direct.rows("transfer list --running") == []
    direct("pause")
    assert direct("status").stdout.startswith("agents     paused\n")
    waited = direct.attempt(f"rule wait {added.stdout}")
    assert (waited.returncode, "rowtide data resume starts them" in waited.stderr) == (1, True)
    direct("resume")
    work_until_idle(direct.url)
    assert direct.column("rules", "status") == [{"OK": 1}]


def test_listings_are_brief_for_people_and_whole_for_programs(direct):
    direct("container add s:all --meta", "note==1+1")
    direct("attach s:all s:d")
    for arguments, dids in {
        "": "all d one two",
        "s": "all d one two",
        "s:t*": "two",
        "s:one": "one",
        "s --where run>=7 --where bytes>1KiB": "one",
        "s --files": "one two",
        "s:all": "d",
        "s:all --files": "one two",
        "--limit 1": "all",
    }.items():
        assert direct.column("did", f"list {arguments}") == [f"s:{each}" for each in dids.split()], arguments
    assert direct("list s:d --files").stdout.splitlines()[2].split()[:4] == [
        "s:one",
        "AVAILABLE",
        "1.5",
        "KiB",
    ]
    first, _ = csv.DictReader(io.StringIO(direct("list s:d --files --format csv").stdout))
    assert (first["bytes"], len(first["md5"])) == ("1536", 32)
    assert (nothing := direct("list s:x*")).stdout == "" != nothing.stderr
    assert direct("list s:x* --format csv").stdout == "did,type,state,files,bytes,created_at\n"
    assert [(row["metadata"], row["parents"]) for row in direct.rows("show s:one")] == [({"run": 7}, ["s:d"])]
    assert "note==1+1" in direct("show s:all").stdout

    assert direct("rse list").stdout == "A\nB\nC\n"
    assert direct("rse list tier=1\\A").stdout == "B\n"
    assert "1.5 KiB" in direct("rse list --format table").stdout
    assert direct("replica list --rse A").stdout.count("admin's upload") == 2
    direct("rule add s:one --copies 1 --rses A --comment", "=\x1b[2J")
    [id] = direct.column("id", "rule list s:one")
    assert "=\\x1b[2J" in direct(f"rule show {id}").stdout
    assert ",'=\x1b" in direct("rule list --format csv").stdout
    assert json.loads(direct("rule list --format json").stdout) == direct.rows("rule list")


def test_a_long_listing_is_printed_before_it_has_all_been_read(direct):
    [entry] = direct.api.search("s:one")

    def endless(*_, **__):
        while not sys.stdout.tell():
            yield entry

    with mock.patch.object(DataManager, "search", endless):
        assert len(direct("list").stdout.splitlines()) == 1002


def test_subscriptions_take_flags_or_json(direct):
    direct("scope add s2")
    direct("upload --rse A --scope s2 one --meta run=7")
    direct(
        "subscription add plain --scope s --type file --pattern o --meta run=6 --meta run=7 "
        "--copies 1 --rses C --lifetime 1d --retroactive"
    )
    filter, rule = {"scope": ["s"], "did_type": "DATASET"}, {"copies": "*", "rse_expression": "tier=1"}
    direct("subscription add json --filter", json.dumps(filter), "--rule", json.dumps([rule]))
    direct("dataset add s2:new")
    work_until_idle(direct.url)
    rules = direct.rows("rule list")
    assert [(row["did"], row["subscription"], row["copies"], row["rses"]) for row in rules] == [
        ("s2:new", "json", 2, "tier=1"),
        ("s:one", "plain", 1, "C"),
    ]
    left = datetime.fromisoformat(rules[1]["expires_at"]) - datetime.now(UTC)
    assert timedelta(hours=23) < left < timedelta(days=1)

    direct("subscription update plain --inactive --copies 2 --rses tier=1")
    direct("subscription remove json")
    [plain] = direct.rows("subscription list")
    assert (plain["state"], json.loads(plain["filter"])["run"]) == ("INACTIVE", ["6", "7"])
    assert "2 at tier=1" in direct("subscription list").stdout


def test_the_other_commands_change_what_they_name(served):
    def one(line, *names):
        [row] = served.rows(line)
        return [row[name] for name in names]

    served.db.execute("CREATE USER ana")
    served("init")
    served("metrics")
    assert "data_rules" in [row["name"] for row in served.db.execute("SHOW METRICS")]
    served("scope update s --owner ana --reader public")
    assert one("scope list", "owner", "readers") == ["ana", ["public"]]
    served("scope update s --no-readers")
    assert one("scope list", "owner", "readers") == ["ana", []]

    served("rse update C --attr cloud=UK --unset tier --type tape --capacity 2kB --min-free 1KiB --no-delete")
    changed = one("rse list C", "attributes", "type", "capacity", "min_free", "can_delete", "can_write")
    assert changed == [{"cloud": "UK"}, "TAPE", 2000, 1024, False, True]
    served("rse remove C")
    assert served("rse list").stdout == "A\nB\n"

    served("quota set ana tier=1 1MiB")
    served("quota set ana * 2MB --total")
    served("quota remove ana A")
    served("account charge ana physics")
    shares = [(row["rses"], row["quota"], row["project"]) for row in served.rows("quota list ana")]
    assert shares == [("B", 2**20, "physics"), ("*", 2_000_000, "physics")]
    served("account charge-now")
    served("account charge ana --stop")
    assert served.column("project", "quota list ana") == [None, None]
    served.db.execute("DROP USER ana; CREATE USER ana WITH (reuse_name = true)")
    assert "account adopt ana" in served.fails("quota set ana B 1MB")
    served("account adopt ana")

    served("meta set s:one site=ral run=8")
    served("meta unset s:one site")
    served("meta type s run text")
    assert one("show s:one", "metadata") == [{"run": "8"}]
    assert served.column("type", "meta keys s") == ["text", "text"]

    old = served("rule add s:d --copies 1 --rses A --grouping none --lock --priority 5").stdout.strip()
    assert one(f"rule show {old}", "grouping", "is_locked", "priority") == ["NONE", True, 5]
    served(f"rule update {old} --unlock --purge")
    new = served(f"rule move {old} --rses B --wait").stdout.strip()
    until(lambda: served.column("rse", "replica list s:d") == ["B", "B"])
    assert f"rule update {new} --lifetime forever" in served(f"rule remove {new}").stderr
    assert one("rule list", "expires_at") != [None]

    served("upload --rse A --scope s two --name three --lifetime 1h")
    assert served("replica release s:three --rse A").stderr == "Released 1 copy at A.\n"
    assert "is lost" in served("replica declare-bad s:three --rse A").stderr
    served("detach s:d s:two")
    served("monotonic s:d")
    served("close s:d")
    assert one("show s:d", "files", "is_monotonic") == [1, True]
    assert served.column("state", "list s:d*") == ["CLOSED"]
    assert "s:one is in s:d, which is closed" in served("lifetime s:one 30d").stderr
    end = one("show s:one", "expires_at")
    undo = served("erase s:d --recursive").stderr.partition("To undo that: rowtide data ")[2]
    served(undo)
    assert (one("show s:one", "expires_at"), one("show s:d", "expires_at")) == (end, [None])
    served("erase s:d --recursive --now")
    until(lambda: served.column("did", "list") == ["s:three", "s:two"])


MISTAKES = {
    "rse add D --store-url /d --min-free 1GB": "--min-free is a part of the capacity",
    "rse add D --store-url /d --capacity lots": "--capacity: 'lots' is not a size",
    "rse add D --store-url /d --attr tier": "--attr: write a key, then =",
    "rse add D --store-url /d --attr a=1 --attr a=2": "--attr: a is given two values",
    "rse add D --store-url /d --attr a+b=1": "--attr: it has a character that is not allowed there. The key is 'a+b'.",
    "rse add D --store-url s3:/bucket": "A store's URL is",
    "rse add d --store-url /d": "'d' cannot name a storage element",
    "rse list tier>=1": "at position 6",
    "rse list a|Tier=2": "No storage element matches a|Tier=2. Did you mean A|tier=2?",
    "rule add s:d --copies 2 --rses A|b": "it matches only A. Did you mean A|B?",
    "subscription add x --copies 1 --rses c": "Did you mean C?",
    "quota set admin b 1GB": "Did you mean B?",
    "list d": "There is no scope d. Did you mean s:d?",
    "attach s:d raw.001": "raw.001 needs its scope, since there is no scope raw. Write scope:name.",
    "detach s:d raw.001": "raw.001 needs its scope",
    "dataset add calib.march": "calib.march needs its scope",
    "download s:x*": "Nothing matches s:x*.",
    "rule explain s:d": "rowtide data rule list s:d shows",
    "upload --rse A --scope s file:///one": "and no URL",
    "init --catalog-url sqlite:////d/other.db": "restore with --catalog-url",
    "check s:d": "It chooses storage elements, and no file or dataset",
    "rule add s:d --copies 1 --rses A,B": "write A|B",
    "rse update A": "no option is given",
    "upload --rse A --scope s absent": "There is no file absent",
    "upload --rse A --scope s one --lifetime soon": "--lifetime: 'soon' is not a length of time",
    "upload --rse A --scope s one --meta 1=2": "--meta: it has a character",
    "download s:one s:absent": "There is no s:absent",
    "list s:d --where run=7": "s:d is a collection",
    "list s --where run": "'run' is no condition",
    "rule add s:d --copies 0 --rses A": "--copies: it should be greater than or equal to 1",
    "rule add s:d --copies 3 --rses tier=1": "tier=1 cannot hold 3 copies",
    "rule add s:d --copies 1 --rses A --timeout 5": "--timeout goes with --wait",
    "rule add s:d --copies 1 --rses A --wait --timeout nan": "--timeout: 'nan' is not a length of time",
    "rule explain 7": "There is no rule 7",
    "quota set admin A lots": "SIZE: 'lots' is not a size",
    "lifetime s:d soon": "DURATION: 'soon' is not",
    "lifetime s:d 30": "DURATION: 30 needs its unit, as in 30d",
    "erase s:d --undo": "No erase of s:d is waiting",
    "account charge admin": "Give either a PROJECT or --stop",
    "subscription add x": "give --copies and --rses, or --rule",
    "subscription add x --copies 1": "needs both --copies and --rses",
    "subscription add x --copies 1 --rses A --lifetime soon": "--lifetime: 'soon'",
    "subscription add x --copies 1 --rses A --ends-after soon": "--ends-after: 'soon'",
    "subscription add x --copies 1 --rses A --meta run=(": "--meta run: '(' is no regular expression",
    "subscription add x --copies 1 --rses A --meta pattern=a": "pattern is no metadata",
    "subscription add x --copies 1 --rses A --filter {": "--filter is not JSON, at position 2",
    "subscription add x --copies 1 --rses A --filter []": "--filter takes an object",
    'subscription add x --copies 1 --rses A --scope s --filter {"scope":"t"}': "both give scope",
    'subscription add x --rule {"copies":1,"rses":"A","colour":1}': "--rule colour: there is no such key",
    'subscription add x --rule {"copies":1,"rses":"A"} --lifetime 1d': "--lifetime does not go with --rule",
}


def test_a_mistake_is_one_line_in_the_commands_own_words_and_changes_nothing(data):
    said = {line: data.fails(line) for line in MISTAKES}
    assert {line: said[line] for line, wanted in MISTAKES.items() if wanted not in said[line]} == {}
    assert (data("rse list").stdout, data.rows("rule list"), data.rows("subscription list")) == (
        "A\nB\nC\n",
        [],
        [],
    )
    assert not Path("s").exists()

    if data.url.startswith("http:"):
        assert "an absolute path" in data.fails("rse add D --store-url near")
    else:
        data("rse add D --store-url ./far/../near")
        assert data.column("url", "rse list D") == [str(data.folder / "near")]


def test_a_lifetime_is_said_back_and_an_undoing_is_whole(direct):
    assert "It is erased in 6 minutes, at " in direct("dataset add s:e --lifetime 6m").stderr
    assert (
        "Each is erased in 14 days, at "
        in direct("upload --rse A --scope s one --name 1 --lifetime 2w").stderr
    )
    assert "erased" not in direct("upload --rse B --scope s one --lifetime 2w").stderr
    assert direct("erase s:e").stderr.endswith("To undo that: rowtide data erase s:e --undo\n")
    assert "The erase is undone, for 1 DID. s:e ends in 6 minutes" in direct("erase s:e --undo").stderr
    added = direct("rule add s:d --copies 1 --rses A --lifetime 30d")
    assert added.stderr.startswith("The rule ends in 30 days, at ")
    assert direct(f"rule remove {added.stdout}").stderr.endswith("--lifetime '30 days'\n")

    direct("container add s:all")
    direct("attach s:all s:d")
    direct("erase s:all --recursive")
    assert "Warning: 3 DIDs in it are still to be erased." in direct("lifetime s:all forever").stderr
    assert "2 DIDs in it are still to be erased sooner." in direct("lifetime s:d 30d").stderr
    assert "Warning" not in direct("lifetime s:d 1h").stderr
    direct("lifetime s:all forever --recursive")
    assert direct("lifetime s:all forever").stderr == "s:all is kept for ever.\n"


def test_an_upload_says_how_far_it_came_and_is_refused_before_a_large_file_is_read(direct):
    big_file()
    direct("quota set admin B 1MB")
    read = []
    for rse, error in {"B": LimitExceeded, "NOWHERE": NotFound}.items():
        with pytest.raises(error):
            direct.api.upload("big", rse=rse, scope="s", on_bytes=lambda done, _: read.append(done))
    assert read == []

    Path("many").mkdir()
    for number in range(8):
        Path(f"many/{number}").write_text("x")
    said = direct.fails("upload --rse B --scope s many big")
    stored = re.search(r"of quota left.* At least (\d) of the 9 files are stored.$", said)
    assert 5 <= int(stored[1]) <= len(direct.rows("replica list --rse B"))
    Path("many/.hidden").touch()
    assert "Rename many/.hidden" in direct.fails("upload --rse B --scope s many")


def test_names_are_taken_as_people_give_them(direct):
    direct("upload --rse A --scope s --dataset calib.march one --name raw.001")
    assert direct.column("parents", "show s:raw.001") == [["s:calib.march"]]
    assert direct.fails("download raw.001").endswith("Did you mean s:raw.001?")
    assert direct("download s:*o* s:c?lib.*").stdout == "s/one\ns/two\ns/raw.001\n"
    assert [line.split()[-4] for line in direct("check tier=1 B").stderr.splitlines()] == ["A:", "B:"]
    assert "no expression can choose by site" in direct("rse update A --attr site=ral.ac.uk").stderr
    assert "Warning" not in direct("rse update A --attr weight=0.5").stderr

    direct.db.execute("CREATE USER ana")
    direct("rule add s:d --copies 1 --rses C --owner ana --ignore-quota")
    assert direct.column("did", "rule list --owner ANA") == ["s:d"]
    assert "s:one has no rule of its own" in direct("rule list s:one").stderr
    assert [(row["copies"], row["bytes"]) for row in direct.rows("status")] == [(3, 3074)]
    assert direct.column("state", "show s:d") == ["OPEN"]
    assert direct("list s --where Run=7").stderr.endswith("has no key Run. Did you mean run?\n")
    assert direct("list s --where run=8").stderr == "Nothing matches.\n"


def test_paths_and_times_are_taken_in_any_form(direct, monkeypatch):
    monkeypatch.setenv("HOME", str(direct.folder / "home"))
    assert direct.api.add_rse("D", direct.folder / "D").url == str(direct.folder / "D")
    rule = direct.api.add_rule("s:d", copies=1, rses="A")
    assert [direct.api.wait(rule.id, timeout=each).state for each in ("1m", timedelta(minutes=1))] == [
        "OK",
        "OK",
    ]
    assert "no scope t yet" in direct("subscription add x --scope s --scope t --copies 1 --rses A").stderr

    direct("upload --rse A --scope s --dataset d two --name one/within")
    assert "s/one is the folder of other files" in direct.fails("download s:d --folder=~/in")
    assert [Path("home/in/s", name).read_text() for name in ("two", "one/within")] == ["22", "22"]


def big_file():
    with Path("big").open("wb") as file:
        file.truncate(128 * 2**20)


@pytest.mark.parametrize(("site", "number"), [("direct", signal.SIGTERM), ("served", signal.SIGINT)])
def test_an_interrupted_upload_or_download_leaves_no_draft(request, site, number):
    def interrupt(line, drafts):
        with data.process.start("data", *line.split()) as process:
            until(lambda: drafts() or process.poll() is not None)
            process.send_signal(number)
            assert (*process.communicate(), process.returncode) == ("", "", 128 + number)
        until(lambda: not drafts(), timeout=10)

    data = request.getfixturevalue(site)
    big_file()
    interrupt("upload --rse A --scope s big", lambda: list(Path("A/.rowtide/drafts").iterdir()))
    assert data.rows("list s:b*") == []
    data("upload --rse A --scope s big")
    interrupt("download s:big", lambda: list(Path("s").glob("*")))


def test_a_terminal_is_shown_progress_and_tables(direct, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for line, texts in {
        "upload --rse B --scope s one": ["Uploading", "1.5/1.5 KiB", "Uploaded 1 file"],
        "rule add s:d --copies 1 --rses C --wait": ["Replicating", "2 of 2 copies", "The rule is OK"],
        "download s:d": ["Downloading s:d", "1.5/1.5 KiB"],
        "check C": ["Checking C", "1.5/1.5 KiB", "all is well"],
        "rse list": ["capacity", "tier=2"],
    }.items():
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        with (
            closing(os.fdopen(ours)),
            closing(os.fdopen(theirs)),
            direct.process.start("data", *line.split(), stdout=theirs, stderr=theirs) as process,
        ):
            terminal = Terminal(ours)
            for text in texts:
                terminal.expect(text)
            assert process.wait(timeout=60) == 0


def test_the_help_loads_no_engine():
    code = (
        "import sys, rowtide_app.cli; print({'pydantic', 'sqlalchemy', 'pyarrow', 'rich'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_store_that_has_gone_is_shown_until_it_is_relabelled_and_is_then_healed(direct):
    direct("rule add s:d --copies 2 --rses tier=1 --wait")
    direct.copy("A", "s:two").write_bytes(b"XX")
    assert "There is another copy at B." in direct.fails("download s:two --rse A --folder out")
    rmtree(direct.folder / "B")
    remedy = "not there, so it may not be mounted here. If it was emptied, run rowtide data rse update B"
    assert remedy in direct.attempt("check").stderr
    assert all(remedy in direct(line).stdout for line in ("status", "rse list --format table"))
    direct("rse update B --relabel")
    work_until_idle(direct.url)
    assert [(row["unreachable"], row["lost_files"]) for row in direct.rows("status")] == [({}, 1)]
    assert direct.copy("B", "s:one").read_bytes() == b"1" * 1536
