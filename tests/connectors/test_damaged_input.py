"""Each parser, given real input with random damage, reads it or says that it cannot, and does so quickly."""

import os
import random
import sqlite3
from collections import deque
from contextlib import closing, nullcontext, suppress
from copy import deepcopy
from itertools import accumulate, chain, takewhile
from types import SimpleNamespace

import pytest
from pymysqlreplication.constants import BINLOG

import rowtide
from rowtide.access.access import Access
from rowtide.connectors import ConnectorError, Op
from rowtide.connectors.running import running_source
from rowtide_connectors.mirror.inlet import Inlet
from rowtide_connectors.mirror.messages import Order, Sender
from rowtide_connectors.mirror.outlet import Outlet
from rowtide_connectors.mirror.parcels import Parcel
from rowtide_connectors.mysql.follower import Follower
from rowtide_connectors.mysql.position import Bookmark
from rowtide_connectors.mysql.statements import effect_of
from rowtide_connectors.mysql.url import connection_arguments
from rowtide_connectors.mysql.words import Words
from rowtide_connectors.postgres.copies import Copies
from rowtide_connectors.postgres.decoding import Decoder
from rowtide_connectors.postgres.pgoutput import Messages
from rowtide_connectors.sqlite.capture import Capture
from rowtide_connectors.sqlite.columns import shape_of
from rowtide_connectors.sqlite.database import Database
from rowtide_connectors.sqlite.tables import chosen_tables

ROUNDS = 100 * int(os.environ.get("ROWTIDE_TEST_SEEDS", "1"))


def damaged(content, chance):
    at, size = chance.randrange(len(content) + 1), chance.choice([1, 1, 2, 4])
    noise = chance.choice([chance.randbytes(size), b"\xff" * size, bytes(size)])
    before, after = content[:at], content[at + size :]
    return chance.choice(
        [before + noise + after] * 4 + [before + after, before + noise + content[at:], before]
    )


def with_one_damaged(parts, chance):
    at = chance.randrange(len(parts))
    return [damaged(each, chance) if index == at else each for index, each in enumerate(parts)]


async def on_its_thread(engine, work):
    await engine.catalog.refresh()
    async with running_source(engine, engine.catalog.connectors.get("shop")) as source:
        return await source.call(work, source.plugin)


async def test_pgoutput(db, engine, pg):
    pg("CREATE TABLE item (id int PRIMARY KEY, name text, raw bytea, n numeric(9,2), at timestamptz)")
    await db.execute(pg.source())
    pg("""INSERT INTO item VALUES (1, 'é', 'ab', 1.5, now()), (2, NULL, NULL, NULL, NULL);
        UPDATE item SET id = id + 2; UPDATE item SET name = 'b'; DELETE FROM item WHERE id = 3; TRUNCATE item""")
    [(name,)] = pg.slot("slot_name")
    peek = "SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL, VARIADIC %s::text[])"
    sent = [data for (data,) in pg(peek, [name, ["proto_version", "1", "publication_names", name]])]

    def fuzz(source):
        copies, chance, refusals = Copies(source._connection, source._catalog, {}), random.Random(1), set()
        deque(copies.review())
        copies.review_after = lambda transaction: ()

        def changes(parts):
            copies.note(copies.tables["item"], 0)
            parts = [b"w" + bytes(24) + each for each in parts]
            messages = Messages.of(bytearray().join(parts), list(accumulate(map(len, parts))))
            messages.last_boundary(False)
            return [each.rows for each in Decoder(copies).events(messages) if hasattr(each, "rows")]

        assert sum(map(len, changes(sent))) == 9
        for _ in range(3 * ROUNDS):
            try:
                for rows in changes(with_one_damaged(sent, chance)):
                    rows.validate()
            except ConnectorError as error:
                refusals.add(str(error).partition(" near")[0])
        return refusals

    assert await on_its_thread(engine, fuzz) == {"PostgreSQL's stream cannot be read"}


class Ended(Exception):
    pass


class Recorded:
    def __init__(self, start, events):
        self.bookmark, self._events = start, events

    def events(self):
        for event in self._events:
            place = self.bookmark.place
            self.bookmark = Bookmark(place._replace(offset=place.offset + 1))
            yield event
        raise Ended


async def test_binlog_events(mysql_shop, engine):
    columns = "n DECIMAL(20,5), s VARCHAR(300), e ENUM('a'), f SET('a'), t TIME(3), d TIMESTAMP(6), j JSON, b BIT(9)"
    mysql_shop.run(f"CREATE TABLE item (id INT PRIMARY KEY, {columns})")
    await mysql_shop.create()

    def fuzz(source):
        start, chance, refusals = source._start(None), random.Random(1), set()
        follower = Follower(source._tables, start, lambda place: nullcontext(Recorded(place, given)))
        deque(chain(follower._copies.open(), follower._copy()))
        mysql_shop.run(
            "BEGIN",
            """INSERT INTO item VALUES (1, -1.5, 'é', 'a', 'a', '-1:00:00.5', now(), '{"a": [1.5, "b"]}', 3)""",
            *("SAVEPOINT s", "UPDATE item SET id = 2", "DELETE FROM item", "COMMIT"),
        )
        with source._dump(start.restart) as binlog:
            end = source._server.end_of_binlog()
            events = [*takewhile(lambda _: binlog.bookmark.place < end, filter(None, binlog.events()))]
        events.append(events[0]._replace(kind=BINLOG.XID_EVENT))
        before, copies = deepcopy(vars(start)), follower._copies
        followed, copies.snapshot = dict(copies.followed), lambda name: copies.waiting.discard(name) or ()
        copies.open = tuple
        for number in range(2 * ROUNDS):
            bodies = [each.body for each in events]
            bodies = with_one_damaged(bodies, chance) if number else bodies
            given = [each._replace(body=body) for each, body in zip(events, bodies, strict=True)]
            vars(start).update(deepcopy(before))
            copies.followed, rows = dict(followed), 0
            try:
                for event in follower.events():
                    rows += len(getattr(event, "rows", ()))
            except Ended:
                assert number or rows == 4
            except ConnectorError as error:
                refusals.add(str(error).partition(" after")[0])
        return refusals

    assert "The binlog cannot be read" in await on_its_thread(engine, fuzz)


def test_mysqls_statements_and_urls():
    chance = random.Random(1)
    words = [
        "ALTER",
        "TABLE",
        "CREATE",
        "DROP",
        "RENAME",
        "TO",
        "ADD",
        "INDEX",
        "ON",
        "IF",
        "NOT",
        "EXISTS",
        "OR",
        "REPLACE",
        "TRUNCATE",
        "UPDATE",
        "SET",
        "STATEMENT",
        "FOR",
        "LOAD",
        "INTO",
        "DEFAULT",
        "NULL",
        "(",
        ")",
        ",",
        ".",
        "t",
        "`a``b`",
        "`",
        "'",
        '"',
        "\\",
        "/*!",
        "/*",
        "*/",
        "--",
        "#",
        "é",
    ]
    for _ in range(20 * ROUNDS):
        sql = " ".join([chance.choice(words[:6]), *chance.choices(words, k=chance.randrange(12))])
        effect = effect_of(Words.of(sql, has_escapes=chance.random() < 0.5), "d")
        assert not effect or all(len(name) == 2 for name in effect.names)
        url = damaged(b"mysql://a:b%40@[::1]:3306/shop?ssl_mode=disabled", chance).decode("latin-1")
        with suppress(ConnectorError):
            assert 0 < connection_arguments(url)["port"] < 2**16


@pytest.mark.parametrize("name", ["a b", "a)", "a'", 'a"', "a`", "a]", "a--", "/*a", "where", "desc", "é.é"])
def test_sqlites_unique_indexes(tmp_path, name):
    """SQLite has parsed them already, so only their spelling can surprise."""
    path, column = tmp_path / "shop.db", '"{}"'.format(name.replace('"', '""'))
    with closing(sqlite3.connect(path)) as shop:
        shop.executescript(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, {column} TEXT);
            CREATE UNIQUE INDEX "i({name.replace('"', "")}" /* ( */ ON t (lower({column} || ',)') DESC -- ,
            ) WHERE t.{column} <> ')'""")
        with closing(Database(path)) as database:
            [table] = chosen_tables(database, SimpleNamespace(wants=lambda *names: True))
            capture = Capture(table, shape_of(database, table, None, []), "0" * 32)
            capture.install(database)
        shop.executescript("INSERT INTO t VALUES (1, 'x'); REPLACE INTO t VALUES (2, 'X')")
        logged = shop.execute(f"SELECT op, _rowtide_k0 FROM {capture.log} WHERE op ORDER BY seq").fetchall()
    assert logged == [(Op.UPSERT, 1), (Op.DELETE, 1), (Op.UPSERT, 2)]


async def test_parcels(site):
    a, b = await site("a"), await site("b")
    await a.execute("""CREATE TABLE t (id TEXT PRIMARY KEY, n DECIMAL(9,2), l INT[]) WITH (partitions = 1);
        INSERT INTO t VALUES ('a', 1, [1]), ('b', 2, NULL); DELETE FROM t WHERE id = 'a'""")
    await a.engine.catalog.refresh()
    content = (await Outlet(a.engine, Access(a.engine, None), "main").read(Order(table="t"))).to_bytes()
    inlet, chance = Inlet.of_push(b.engine, Sender(id="1" * 32, name="push"), "main"), random.Random(1)
    await inlet.land(Parcel.from_bytes(content))
    landed = await b.rows("history(t)")
    for _ in range(2 * ROUNDS):
        with suppress(rowtide.Error):
            await inlet.land(Parcel.from_bytes(damaged(content, chance)))
    assert await b.rows("history(t)") == landed != []
