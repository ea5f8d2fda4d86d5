"""What a later release has stored or sent is refused by name, before anything is changed."""

import json

import pyarrow as pa
import pytest

import rowtide
from rowtide.connectors.progress import Progress
from rowtide.connectors.sinking.place import Place
from rowtide_connectors.mirror.messages import Cursor, Offers
from rowtide_connectors.mirror.parcels import Parcel
from rowtide_connectors.mysql.position import Position as MySQLPosition
from rowtide_connectors.postgres.position import Position as PostgresPosition
from rowtide_connectors.sqlite.source import Position as SQLitePosition
from tests.connectors.databases import ITEMS, on_each, sink
from tests.connectors.helpers import catch_up
from tests.serving import Served

LATER = json.dumps({"format": 2, "unheard of": []})
REFUSAL = "has format 2, and this Rowtide reads up to 1"


def later_parcel():
    rows, content = pa.record_batch({"other": [1]}, metadata={"label": LATER}), pa.BufferOutputStream()
    with pa.ipc.new_stream(content, rows.schema) as stream:
        stream.write_batch(rows)
    return bytes(content.getvalue())


def test_positions_and_the_other_sites_answers():
    for read in (
        *(MySQLPosition.load, PostgresPosition.parse, SQLitePosition.parse, Cursor.parse, Offers.heard),
        lambda text: Place.parse(text, None),
        lambda _: Parcel.from_bytes(later_parcel()),
    ):
        with pytest.raises(rowtide.FormatTooNew, match=REFUSAL):
            read(LATER)


def test_each_request_of_a_mirror(tmp_path):
    with Served(tmp_path / "hub") as server, server.client() as client:
        answers = [client.post("/v1/mirror/land", content=later_parcel())]
        for route in ("read", "open", "forget"):
            answers.append(client.post(f"/v1/mirror/{route}", json=json.loads(LATER)))
    for answer in answers:
        assert (answer.status_code, answer.json()["error"]) == (409, "FormatTooNew")
        assert REFUSAL in answer.text


async def test_a_connectors_progress(db, engine, database, monkeypatch):
    await db.execute(f"{ITEMS}; {sink(database)}")
    await engine.catalog.refresh()
    with monkeypatch.context() as later:
        later.setattr("rowtide.connectors.progress.FORMAT", 2)
        await engine.log.append([Progress().records(engine.catalog.connectors.get("k"))])
    with pytest.raises(rowtide.Error, match=REFUSAL):
        await catch_up(engine)


@on_each
async def test_a_targets_table_of_positions(db, engine, database):
    await db.execute(f"{ITEMS}; {sink(database)}; ALTER TABLE item ADD COLUMN n INT")
    database.run("UPDATE _rowtide_positions SET format = 2")
    with pytest.raises(rowtide.Error, match=f"_rowtide_positions {REFUSAL}"):
        await catch_up(engine)
    database.run("INSERT INTO item VALUES (1, 'It has not been given the new column.')")
