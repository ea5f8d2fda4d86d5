"""What a later release stored is refused by name, or else kept and left alone."""

import json

import pytest

import rowtide
from rowtide.engine import Engine
from rowtide.log import TopicSpec
from rowtide.log.restored import TOPIC
from rowtide.publishing.receipts import Receipts
from rowtide.settings import Settings
from rowtide.suspense.entries import ENTRY
from tests.engine.helpers import JOBS, append, framed, job, states, table_of, with_empty_cache

LATER = b'{"format": 2}'


@pytest.fixture
def local_url(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
async def engine(local, local_url):
    await local.publish("jobs", [job(1)], create=JOBS)
    engine = await Engine.open(Settings.load(url=local_url))
    yield engine
    await engine.close()


def refused(what):
    return pytest.raises(rowtide.FormatTooNew, match=f"^{what}.* Upgrade it")


async def amend(engine, kind, change):
    await engine.catalog.refresh()
    [(key, stored)] = engine.catalog.journal.items(f"{kind}/")
    await engine.catalog.journal.change(lambda draft: draft.set(key, change(stored)))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda stored: stored | {"shards": 2}, "shards"),
        (lambda stored: stored | {"options": stored["options"] | {"tiering": "cold"}}, "tiering"),
        (lambda stored: stored | {"options": stored["options"] | {"compatibility": "ANY"}}, "compatibility"),
    ],
)
async def test_a_table_with_an_unknown_field_option_or_value(local, engine, change, field):
    await amend(engine, "table", change)
    with refused(f"The table main.jobs .* its {field}"):
        await states(local)


@pytest.mark.parametrize(
    ("kind", "entries", "statement"),
    [
        ("archive", "archives", "CREATE ARCHIVE a WITH (url = '{}') AS SELECT * FROM jobs"),
        ("connector", "connectors", "CREATE SINK s WITH (connector = 'sqlite', url = 'sqlite:///{}/s.db', table = 's') AS FROM jobs"),
        ("metric", "metrics", "CREATE METRIC m AS SELECT count(*) FROM jobs"),
    ],
)  # fmt: skip
async def test_any_other_entry_with_an_unknown_field(local, engine, tmp_path, kind, entries, statement):
    await local.execute(statement.format(tmp_path))
    await amend(engine, kind, lambda stored: stored | {"novelty": 1})
    with refused(".* its novelty"):
        getattr(engine.catalog, entries).all()


async def test_an_unknown_kind_of_entry_is_kept_and_ignored(local, engine):
    await engine.catalog.journal.change(lambda draft: draft.set("trigger/t", {"on": "jobs"}))
    await local.execute("ALTER TABLE jobs ADD COLUMN queue TEXT")
    assert await states(local) == {1: "queued"}
    await engine.catalog.refresh()
    assert engine.catalog.journal.get("trigger/t") == {"on": "jobs"}


async def test_a_changelog(engine, local_url):
    await append(engine, (await table_of(engine)).changelog, 0, [LATER], [b"checkpoint"])
    with refused("A changelog has format 2"):
        await with_empty_cache(local_url, states)


async def test_a_heartbeat(engine):
    [topic] = await engine.log.create_topics([TopicSpec("_rowtide.tasks", 1, compacted=True)])
    await append(engine, topic, 0, [LATER], [b"agent/0"])
    with refused("A heartbeat has format 2"):
        await engine.heartbeats.all()


async def test_a_receipt(engine, tmp_path):
    receipts = await Receipts.open(engine.log, tmp_path / "cache" / "shared" / "receipts")
    await append(engine, await engine.log.find_topic("_rowtide.receipts"), 0, [LATER], [b"key/receipt/1"])
    with refused("A receipt has format 2"):
        await receipts.about(["key"])
    receipts.close()


async def test_a_restores_record(engine, local_url):
    [topic] = await engine.log.create_topics([TopicSpec(TOPIC, 1)])
    await append(engine, topic, 0, [LATER])
    with refused("A restore's record has format 2"):
        await Engine.open(Settings.load(url=local_url))


async def test_an_entry_of_suspense(local, engine):
    schema = json.loads(ENTRY.text) | {"rowtide.format": 2, "fields": [{"name": "id", "type": "long"}]}
    entry = framed(await engine.catalog.registry.register(json.dumps(schema)), schema, {"id": 1})
    await append(engine, (await table_of(engine)).suspense, 0, [entry], [b"1"])
    with refused("An entry of suspense has format 2"):
        await local.latest("FROM suspense(jobs)")
