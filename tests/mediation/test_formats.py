"""What a later release stored of producers and their copies is refused by name."""

import pytest

import rowtide
from rowtide.mediation.on_demand.topics import parse
from rowtide_schemas.table import TableName
from tests.mediation.sources import sqlite_table


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "log")


async def test_entries_in_the_catalog(db, engine, tmp_path):
    await db.execute(f"CREATE FOREIGN TABLE t WITH ({sqlite_table(tmp_path / 'a.db', 'id INTEGER', [])})")
    await (catalog := engine.catalog).refresh()
    key = f"producer/{catalog.table(TableName('main', 't')).id}/t"
    await catalog.journal.change(lambda draft: draft.set(key, {**draft.get(key), "format": 2}))
    with pytest.raises(rowtide.FormatTooNew, match="A producer has format 2"):
        await db.static("FROM t")
    await catalog.journal.change(lambda draft: draft.set("placement/1", {"format": 2}))
    with pytest.raises(rowtide.FormatTooNew, match="copy has format 2"):
        catalog.placements.all()


def test_questions_and_answers():
    with pytest.raises(rowtide.FormatTooNew, match="on-demand producer has format 2"):
        parse(b'{"format": 2}')
