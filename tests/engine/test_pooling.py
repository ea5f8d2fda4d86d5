"""Small publishes that are encoded together fare as each would alone."""

import asyncio

import pyarrow as pa
import pytest

import rowtide
from rowtide.host import Host
from rowtide.publishing.encoder import Encoder
from rowtide.publishing.inputs import InputBatch
from rowtide.publishing.publisher import begin
from rowtide.settings import Settings
from rowtide_schemas.table import TableName


@pytest.mark.parametrize("shape", [list, pa.RecordBatch.from_pylist], ids=["dicts", "arrow"])
@pytest.mark.parametrize(
    ("author", "groups"), [("TEXT DEFAULT 'nobody'", [6]), ("TEXT DEFAULT current_user", [4, 2])]
)
async def test_a_bad_row_refuses_only_its_own_publish(tmp_path, monkeypatch, shape, author, groups):
    encode, sizes = Encoder.encode, []
    monkeypatch.setattr(
        Encoder, "encode", lambda self, given: sizes.append(len(given.rows)) or encode(self, given)
    )
    host = await Host.open(Settings.load(url=str(tmp_path)))

    async def publish(user, *numbers):
        session = host.session(origin=user)
        target = await session.target(TableName("main", "t"))
        publication = await begin(session, target)
        await ready.wait()
        await publication.add_pooled(InputBatch(shape([{"n": n} for n in numbers]), [1, 2]), host.pool)
        return (await publication.commit(target)).published

    async with rowtide.aio.connect(tmp_path) as db:
        await db.execute(f"CREATE TABLE t (n TINYINT, author {author})")
        ready = asyncio.Barrier(3)
        publishes = publish("ana", 1, 2), publish("ana", 3, 999), publish("bob", 5, 6)
        first, refused, last = await asyncio.gather(*publishes, return_exceptions=True)
        await host.close()
        kept = [tuple(row.values()) for row in await db.history("SELECT *, _origin FROM t ORDER BY n")]

    assert (first, last, refused.row, refused.column) == (2, 2, 2, "n")
    assert kept == [
        (n, "nobody" if "nobody" in author else user, user)
        for n, user in [(1, "ana"), (2, "ana"), (5, "bob"), (6, "bob")]
    ]
    assert sorted(sizes) == sorted([*groups, 2])
