"""The manual's examples run, and its references name everything."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import rowtide
from rowtide.settings import Limits, Settings
from rowtide.views.defining import ViewOptions
from rowtide_app.cli import app
from rowtide_schemas.table import TableOptions
from tests.support import require

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def page(name):
    return (PROJECT / name).read_text()


def examples(name, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    assert blocks
    return "\n".join(blocks)


def output_of(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_readme_prints_what_it_says(tmp_path):
    code = examples("README.md", "python")
    assert output_of(code, tmp_path) == re.findall(r"print\(.*  # (.*)", code)


def test_the_python_page_runs(tmp_path):
    assert output_of(examples("docs/python.md", "python"), tmp_path)[-1] == "{'job_id': 1000} 1000"


def test_the_subscriptions_page_prints_what_it_says(tmp_path):
    printed = output_of(examples("docs/subscriptions.md", "python"), tmp_path)
    assert printed == list(filter(None, examples("docs/subscriptions.md", "text").splitlines()))


def test_the_archives_page_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHIVE_URL", str(tmp_path / "cold"))
    with rowtide.connect(tmp_path / "log") as db:
        [explained] = (row for row in db.execute(examples("docs/archives.md", "sql")) if row["chosen"])
    assert "archive all_jobs (site, changed_at)" in explained["how"]


def test_the_sql_page_runs(tmp_path):
    with rowtide.connect(tmp_path) as db:
        *building, dropping = examples("docs/sql.md", "sql").strip().splitlines()
        reports = {row["job_id"]: (row["state"], row["reports"]) for row in db.execute("\n".join(building))}
        assert reports == {1: ("done", 2), 3: ("queued", 1)}
        assert len(db.execute(f"{dropping} SHOW ALL TABLES")) == 0


@pytest.mark.parametrize(("name", "rows"), [("accounts.md", 0), ("grants.md", 7)])
def test_the_pages_on_access_run(tmp_path, name, rows):
    with rowtide.connect(tmp_path) as db:
        db.execute(examples(f"docs/{name}", "sql"))
        assert len(db.execute("SHOW GRANTS")) == rows


def test_the_page_on_views_runs(tmp_path):
    with rowtide.connect(tmp_path) as db:
        db.execute(examples("docs/views.md", "sql"))
        assert [row["name"] for row in db.execute("SHOW VIEWS")] == ["busy"]
    assert [name for name in ViewOptions.model_fields if f"`{name}`" not in page("docs/views.md")] == []


def test_the_http_page_runs(server):
    require(shutil.which("curl"), "curl")
    environment = os.environ | {"ROWTIDE_URL": server.url}
    done = subprocess.run(
        ["bash", "-ec", examples("docs/http.md", "sh")], env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "2,PIC", done


def test_the_references_are_complete():
    errors = [
        name for name in rowtide.__all__ if getattr(getattr(rowtide, name), "transient", None) is not None
    ]
    settings = [f"ROWTIDE_{name.upper()}" for name in Settings.model_fields]
    assert [name for name in errors + settings if f"{name}`" not in page("docs/python.md")] == []
    assert [name for name in TableOptions.model_fields if f"`{name}`" not in page("docs/sql.md")] == []

    assert [
        name for name in Limits.model_fields if f"ROWTIDE_{name.upper()}`" not in page("docs/server.md")
    ] == []

    manual, commands = "".join(path.read_text() for path in PAGES), [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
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
