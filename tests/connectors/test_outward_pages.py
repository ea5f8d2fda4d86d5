"""The examples in the pages on webhooks, on Debezium's envelope and on writing a connector."""

import json
import subprocess
import sys
import tomllib

import pytest

import rowtide
from rowtide_connectors.debezium import DebeziumSink
from rowtide_connectors.webhook import WebhookSink
from tests.connectors.helpers import catch_up, rows
from tests.connectors.receiver import SECRET
from tests.engine.helpers import JOBS
from tests.manual import examples, page


async def test_the_receiver_takes_only_what_is_signed(db, engine, monkeypatch):
    monkeypatch.setenv("PORT", "0")
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    command = [sys.executable, "-c", examples("webhooks", "python")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            monkeypatch.setenv("HOOK_URL", f"http://127.0.0.1:{receiver.stdout.readline().split()[-1]}")
            monkeypatch.setenv("HOOK_SECRET", "whsec_" + "x" * 32)
            await db.execute(f"{JOBS}; {examples('webhooks', 'sql')}")
            await db.execute("INSERT INTO jobs (job_id, state) VALUES (7, 'failed'), (8, 'done')")
            with pytest.raises(rowtide.ConnectorError, match="401"):
                await catch_up(engine)
            monkeypatch.setenv("HOOK_SECRET", SECRET)
            await catch_up(engine)
        finally:
            receiver.kill()
        assert receiver.stdout.read() == "insert {'job_id': 7}\n"


async def test_the_debezium_sink_registers_its_subjects(db, engine):
    await db.execute(f"CREATE TABLE item (id INT PRIMARY KEY); {examples('debezium', 'sql')}")
    await engine.catalog.refresh()
    assert {each.name for each in engine.catalog.subjects.all()} == {"shop.item-key", "shop.item-value"}


@pytest.mark.parametrize(("sink", "name"), [(WebhookSink, "webhooks"), (DebeziumSink, "debezium")])
def test_every_option_is_described(sink, name):
    assert [each for each in sink.Options.model_fields if f"| `{each}` |" not in page(name)] == []


async def test_the_notebook_connectors_work_once_installed(db, engine, tmp_path, monkeypatch):
    name, installed = "write-a-connector", tmp_path / "notebook-1.dist-info"
    [(group, entries)] = tomllib.loads(examples(name, "toml"))["project"]["entry-points"].items()
    installed.mkdir()
    (installed / "METADATA").write_text("Name: notebook\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    (tmp_path / "notebook.py").write_text(examples(name, "python"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "notes.txt").write_text("TODO a\nfine\nTODO")
    await db.execute(examples(name, "sql"))
    await catch_up(engine)
    with notes.open("a") as file:
        file.write(f" é\nTODO {'long' * 300}\n")
    await db.execute("DELETE FROM note WHERE start = 0")
    await catch_up(engine)
    assert json.loads((tmp_path / "todo.json").read_text())["rows"] == {
        "[12]": {"start": 12, "text": "TODO é"}
    }
    assert await rows(db, "SELECT start FROM history(note)") == [(0,), (12,), (20,), (7,)]
    assert await rows(db, "SELECT reason FROM suspense(note)") == [("The notebook takes only short rows.",)]
