"""The manual's examples run, and its references name everything."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import pytest

import rowtide
from rowtide.sql.own_syntax import GRAMMARS
from rowtide.statements.listings import LISTINGS, LISTINGS_FROM
from rowtide.views.defining import ViewOptions
from rowtide_agents.data import DataManager, subscribing
from rowtide_agents.data.application import DATA
from rowtide_app.cli import data
from rowtide_schemas.table import TableOptions
from tests import references
from tests.cli.commands import InProcess, Rowtide
from tests.manual import PAGES, PROJECT, blocks, examples, output_of, page
from tests.support import require

SOURCE = ("agents", "app", "connectors", "schemas", "streams")


def test_the_readme_prints_what_it_says(tmp_path):
    code = examples("README", "python")
    assert output_of(code, tmp_path) == re.findall(r"print\(.*  # (.*)", code)


def test_the_python_page_runs(tmp_path):
    assert output_of(examples("python", "python"), tmp_path)[-1] == "{'job_id': 1000} 1000"


def test_the_subscriptions_page_prints_what_it_says(tmp_path):
    printed = output_of(examples("follow-changes", "python"), tmp_path)
    assert printed == list(filter(None, examples("follow-changes", "text").splitlines()))


def test_the_archives_page_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHIVE_URL", str(tmp_path / "cold"))
    with rowtide.connect(tmp_path / "log") as db:
        [explained] = (row for row in db.execute(examples("archive-history", "sql")) if row["chosen"])
    assert "archive all_jobs (site, changed_at)" in explained["how"]


def test_the_sql_page_runs(tmp_path):
    with rowtide.connect(tmp_path) as db:
        *building, dropping = examples("sql", "sql").strip().splitlines()
        reports = {row["job_id"]: (row["state"], row["reports"]) for row in db.execute("\n".join(building))}
        assert reports == {1: ("done", 2), 3: ("queued", 1)}
        assert len(db.execute(f"{dropping} SHOW ALL TABLES")) == 0


@pytest.mark.parametrize(("name", "rows"), [("manage-accounts", 0), ("grant-access", 7)])
def test_the_pages_on_access_run(tmp_path, name, rows):
    with rowtide.connect(tmp_path) as db:
        db.execute(examples(name, "sql"))
        assert len(db.execute("SHOW GRANTS")) == rows


def test_the_page_on_views_runs(tmp_path):
    with rowtide.connect(tmp_path) as db:
        db.execute(examples("keep-a-view", "sql"))
        assert [row["name"] for row in db.execute("SHOW VIEWS")] == ["busy"]
    assert [name for name in ViewOptions.model_fields if f"`{name}`" not in page("keep-a-view")] == []


def test_the_http_page_runs(server):
    require(shutil.which("curl"), "curl")
    environment = os.environ | {"ROWTIDE_URL": server.url}
    done = subprocess.run(
        ["bash", "-ec", examples("http", "sh")], env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "2,PIC", done


def test_the_data_page_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables, printed = {}, ""
    with rowtide.connect("log") as db:
        for line in filter(None, examples("keep-copies", "sh").replace("\\\n", "").splitlines()):
            if not (found := re.fullmatch(r"(?:(\w+)=\$\()?rowtide (.*?)\)?", line)):
                subprocess.run(line, shell=True, check=True)
                continue
            command = Rowtide("log") if found[2].startswith("worker") else InProcess("log", db)
            output = command(*shlex.split(Template(found[2]).substitute(variables))).stdout
            variables[found[1]] = output.strip()
            printed += output
    shown = blocks("keep-copies", "text")
    assert len(shown) == 3
    assert [each for each in shown if each not in printed] == [], printed


def test_the_page_on_data_from_python_prints_what_it_says(tmp_path):
    code = examples("python-applications", "python")
    assert output_of(code, tmp_path) == re.findall(r"print\(.*  # (.*)", code)


def test_the_other_data_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rowtide.connect("log") as db:
        for name, type in {"A": "DISK", "B": "TAPE"}.items():
            DataManager(db).add_rse(name, str(tmp_path / name), type=type, attributes={"tier": 1})
    text = (page("data-rules") + page("data-management")).replace("\\\n", "")
    lines = re.findall(r"^rowtide (?!data init|sql .SUBSCRIBE)(.*)", text, re.MULTILINE)
    assert len(lines) == 6
    for line in lines:
        Rowtide("log")(*shlex.split(line))


def test_the_data_pages_name_everything():
    commands = "".join(path.read_text() for path in Path(data.__file__).parent.glob("*.py"))
    assert [name for name in vars(DataManager) if name[0] != "_" and f"data.{name}(" not in commands] == []

    operations = page("data-management")
    assert sorted(re.findall(r"^\| `data\.(\w+)`", operations, re.MULTILINE)) == sorted(DATA.outputs)
    core = "".join(path.read_text() for path in (PROJECT / "agents/rowtide_agents/data").rglob("*.py"))
    told = re.findall(
        r'\btell(?:_of)?\(\s*(?:work, rule, )?"([a-z-]+)"(?: if [\w.]+ else "([a-z-]+)")?', core
    )
    events = operations.partition("### Events")[2]
    assert len(told) > 10
    assert [type for types in told for type in types if type and f"`{type}`" not in events] == []
    terms = [*subscribing.Filter.model_fields, *subscribing.Template.model_fields]
    assert [name for name in terms if f"`{name}`" not in page("data-rules")] == []


def test_the_references_are_the_codes():
    assert references.cog("--check", "--diff") == 0, "Run make references."


def test_every_variable_and_table_option_is_in_a_reference():
    source = "".join(path.read_text() for folder in SOURCE for path in (PROJECT / folder).rglob("*.py"))
    variables = set(re.findall(r"ROWTIDE_[A-Z_]*[A-Z]\b", source))
    assert "ROWTIDE_PLUGINS" in variables
    assert variables - set(re.findall(r"ROWTIDE_[A-Z_]+", page("settings") + page("cli"))) == set()
    assert [name for name in TableOptions.model_fields if f"`{name}`" not in page("sql")] == []


def test_the_sql_page_lists_the_statements_that_there_are():
    index = "".join(re.findall(r"^\| \[.*", page("sql"), re.MULTILINE))
    listed = set(re.findall(r"`([A-Z]+ [A-Z ]+)`", index))
    forms = {f"{verb} {kind}" for kind, grammar in GRAMMARS.items() for verb in grammar.forms}
    forms |= {f"SHOW {words}" for words in LISTINGS | LISTINGS_FROM}
    forms |= {"CREATE TABLE", "ALTER TABLE", "SUBSCRIBE SELECT"}
    assert {each.replace("MATERIALIZED ", "") for each in listed} == {
        each.replace("MATERIALIZED ", "") for each in forms
    }


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), ["README"]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += set(re.findall(r"\]\((?!https:)[\w./]*?([\w-]+)\.md", page(name))) - reached
    assert reached == set(PAGES)


@pytest.mark.parametrize("path", PAGES.values(), ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https:)(.*?)\)", path.read_text())
    ):
        linked = path.parent / target if target else path
        assert linked.is_file()
        text = linked.read_text() if anchor else ""
        headings = [
            heading.lower().replace(" ", "-") for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings


def test_the_architecture_page_names_files_that_exist():
    files = "\n".join(str(path) for folder in (*SOURCE, "tests") for path in (PROJECT / folder).rglob("*.py"))
    named = re.findall(r"`([\w/]+(?:\.py|/))`", page("architecture"))
    assert len(named) > 50
    assert [name for name in named if f"/{name}" not in files] == []
