"""The statements of every kind of object are one language, whose parser no input can crash or hang."""

import random
import re
from contextlib import closing, suppress
from sqlite3 import connect

import pytest

import rowtide
from rowtide.sql.dialect import MAX_DEPTH, MAX_SQL_BYTES, parse
from rowtide.sql.own_syntax import GRAMMARS
from rowtide.statements.listings import LISTINGS
from tests.engine.helpers import value, work

SHOP = "connector = 'sqlite', url = 'sqlite:///{folder}/shop.db'"
SETUP = f"""
CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT) WITH (partitions = 1); INSERT INTO jobs VALUES (1, 'RAL');
CREATE FOREIGN TABLE far WITH ({SHOP}, table = 'item')
"""
KINDS = {
    "DATABASE": "x",
    "TABLE": "x (n INT) WITH (partitions = 1)",
    "MATERIALIZED VIEW": "x WITH (partitions = 1) AS SELECT id FROM jobs",
    "ARCHIVE": "x WITH (url = '{folder}/it''s', merge = false) AS SELECT * FROM jobs WHERE site <> 'a'",
    "SOURCE": f"x WITH ({SHOP}, tables = 'item')",
    "SINK": "x WITH (connector = 'sqlite', url = 'sqlite:///{folder}/copy.db', table = 'j') AS SELECT * FROM jobs",
    "METRIC": "x WITH (help = 'It''s \\ so.') AS SELECT count(*) AS n FROM jobs",
    "POLICY": "x FOR jobs, far WITH (staleness = '1m', priority = 3)",
    "FOREIGN TABLE": f"x WITH ({SHOP}, table = 'item')",
    "PRODUCER": f"x FOR far WITH ({SHOP}, table = 'item') WHERE id > 5",
    "REPLICA": f"x FOR far (id) WITH ({SHOP}, table = 'item', staleness = '1m')",
    "CACHE": "x FOR far WITH (ttl = '1m')",
    "USER": "x WITH (admin = true)",
    "GROUP": "x",
    "SERVICE": "x",
}
RECREATED = ("TABLE", "MATERIALIZED VIEW", "ARCHIVE", "SOURCE", "SINK", "METRIC", "POLICY")


@pytest.fixture
async def create(db, tmp_path):
    with closing(connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT)")
    await db.execute(SETUP.format(folder=tmp_path))
    return lambda kind, head="": db.execute(f"CREATE {kind} {head} {KINDS[kind].format(folder=tmp_path)}")


async def test_every_kind_is_made_shown_and_dropped_alike(db, create):
    for kind, rest in KINDS.items():
        name = "x FOR far" if "FOR far" in rest else "x"
        await create(kind)
        with pytest.raises(rowtide.AlreadyExists):
            await create(kind)
        await create(kind, "IF NOT EXISTS")
        if kind in RECREATED:
            shown = await value(db.execute(f"SHOW CREATE {kind} x"))
            await db.execute(f"DROP {kind} x; {shown}")
            assert await value(db.execute(f"SHOW CREATE {kind} x")) == shown
        await db.execute(f"DROP {kind} {name}; DROP {kind} IF EXISTS {name}")
        with pytest.raises(rowtide.NotFound):
            await db.execute(f"DROP {kind} {name}")
        if "ALTER" in GRAMMARS[kind].forms:
            await db.execute(f"ALTER {kind} IF EXISTS x SET (admin = true)")


async def test_if_not_exists_forgives_nothing_but_the_same_object(db, create):
    for first, second in [
        ("SOURCE", "SINK"),
        ("MATERIALIZED VIEW", "TABLE"),
        ("TABLE", "MATERIALIZED VIEW"),
        ("TABLE", "FOREIGN TABLE"),
        ("CACHE", "PRODUCER"),
        ("GROUP", "USER"),
    ]:
        await create(first)
        with pytest.raises(rowtide.AlreadyExists):
            await create(second, "IF NOT EXISTS")
        await db.execute(f"DROP {first} x{' FOR far' * (first == 'CACHE')}")
    with pytest.raises(rowtide.AlreadyExists, match="a check named c"):
        await db.execute(
            "CREATE TABLE IF NOT EXISTS t (n INT, CONSTRAINT c CHECK (n > 0), CONSTRAINT c CHECK (n < 9))"
        )
    with pytest.raises(rowtide.NotFound, match="no account nobody"):
        await db.execute("CREATE GROUP crew; ALTER GROUP IF EXISTS crew ADD MEMBER nobody")


async def test_nothing_in_a_statement_is_passed_over(db, create):
    for sql, message in {
        "DROP FOREIGN TABLE jobs": "main.jobs is a table, and not a foreign table",
        "DROP FOREIGN TABLE IF EXISTS jobs CASCADE": "is a table, and not a foreign table",
        "DROP TEMPORARY TABLE jobs": "This form of DROP TABLE",
        "DROP TABLE jobs PURGE": "Write DROP TABLE [IF EXISTS]",
        "DROP TABLE IF NOT EXISTS jobs": "Write DROP TABLE [IF EXISTS]",
        "CREATE OR REPLACE DATABASE d": "Write CREATE DATABASE",
        "CREATE DATABASE d WITH (history_retention = '1d')": "Write CREATE DATABASE",
        "CREATE OR REPLACE SINK s WITH (a = 1) AS FROM jobs": "Write CREATE SINK",
        f"CREATE FOREIGN TABLE f WITH ({SHOP}, table = other.item)": "table as text in single quotes",
        "CREATE SINK s WITH (connector = 'sqlite') AS DELETE FROM jobs": "Write a SELECT",
        "DROP ARCHIVE main.x": "in no database",
        "ALTER METRIC x SET (help = '')": "CREATE OR REPLACE METRIC",
        "VERIFY SOURCE x": "VERIFY SOURCE is not supported",
        "EXPLAIN DROP TABLE jobs": "Write DESCRIBE table",
        "SHOW FOREIGN TABLES": "SHOW TABLES",
        "ALTER TABLE jobs SET": "ALTER TABLE cannot do",
        'ALTER TABLE jobs ADD COLUMN c DECIMAL("", 2)': "Syntax error",
        "CREATE TABLE t (n IN INT)": "is not supported",
        "GRANT SELECT ON main.* TO public": "write ON DATABASE name",
        "SELECT id, JOIN jobs USING (id)": "a JOIN needs a FROM",
        "FROM jobs a, JOIN jobs b USING (id)": "near a table's name",
        "SHOW TABLES FROM": "Write SHOW",
        "SHOW SINK": "Did you mean SINKS?",
    }.items():
        with pytest.raises(rowtide.QueryError, match=re.escape(message)):
            await db.execute(sql)
    assert await value(db.execute("SELECT count(*) FROM jobs")) == 1


async def test_names_are_read_alike_everywhere(db, create):
    await db.execute("CREATE USER ana@example.org; CREATE SERVICE ci-bot")
    await db.execute(
        "GRANT SELECT ON jobs TO ana@example.org,ci-bot; GRANT SELECT ON FOREIGN TABLE far TO ci-bot"
    )
    await db.execute("DROP SUBSCRIPTION IF EXISTS night-shift FOR ana@example.org")
    assert [row["account"] for row in await db.execute("SHOW GRANTS")] == [
        "ana@example.org",
        "ci-bot",
        "ci-bot",
    ]
    await db.execute("CREATE MATERIALIZED VIEW a AS FROM jobs; CREATE MATERIALIZED VIEW b AS FROM a")
    await db.execute("GRANT SELECT ON a, main.b TO public; REVOKE SELECT ON jobs, far FROM ci-bot")
    assert sorted(row["object"] for row in await db.execute("SHOW GRANTS")) == [
        "main.a",
        "main.b",
        "main.jobs",
    ]
    await db.execute("DROP VIEW a, b CASCADE")


async def test_every_listing_answers_and_agents_are_listed(db, create, engine):
    async def agents():
        return [
            (row["name"], row["kind"], row["state"], row["lag"]) for row in await db.execute("SHOW AGENTS")
        ]

    await create("ARCHIVE")
    for words in LISTINGS:
        assert (await db.execute(f"SHOW {words}")).columns
    behind = await agents()
    assert [(*row[:3], row[3] > 0) for row in behind] == [
        ("archive(x)", "archive", "no worker", True),
        ("latest(main.jobs)", "table", "no worker", True),
    ]
    await work(engine)
    assert [row[3] for row in await agents()] == [0, 0]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("ARRAY[", "]"), ("date(", ")"), ("struct(", ")"), ("(SELECT 1 LIMIT ", ")"), ("1 FROM a JOIN b", "")],
)
def test_what_sqlglot_would_take_years_to_parse_is_refused(opening, closing):
    def nested(depth):
        return (
            f"SELECT {opening * depth}1{closing * depth}"
            if closing
            else f"SELECT {opening}{' JOIN b' * depth}"
        )

    assert parse(nested(6))
    with pytest.raises(rowtide.QueryError, match="too long to parse"):
        parse(nested(60))


def test_the_limits_of_depth_and_length():
    assert parse(f"SELECT {'(' * MAX_DEPTH}1{')' * MAX_DEPTH}")
    longest = f"SELECT '{'x' * (MAX_SQL_BYTES - 9)}'"
    assert parse(longest)
    for sql, message in {
        f"SELECT {'(' * (MAX_DEPTH + 1)}": "200 deep",
        f"{longest} ": "longer than 1 MB",
    }.items():
        with pytest.raises(rowtide.QueryError, match=message):
            parse(sql)


def mutants(seed, count):
    """Statements with a word or two lost, repeated, swapped or taken from another."""
    statements = [f"CREATE {kind} IF NOT EXISTS {rest}" for kind, rest in KINDS.items()] + [
        "ALTER TABLE x ADD COLUMN c DECIMAL(5, 2)[] DEFAULT [1] CHECK (len(c) > 0)",
        "ALTER TABLE x SET (history_retention = INTERVAL 2 DAY)",
        "ALTER VIEW IF EXISTS x SET (history_retention = NULL)",
        "ALTER SINK x PAUSE",
        "ALTER GROUP x ADD MEMBER y",
        "CREATE TOKEN FOR x WITH (expires = '1d')",
        "GRANT SELECT (id), INSERT ON TABLE main.jobs TO x, public WHERE site = current_user",
        "INSERT INTO jobs (id, site) VALUES (-2, 'a'), (1 + 2, DEFAULT)",
        "WITH c AS (FROM jobs) DELETE FROM jobs AS j WHERE id IN (SELECT id FROM c)",
        "EXPLAIN SELECT j.* EXCLUDE (site), _ts FROM tumble(history(jobs), _ts, '1m') j WHERE id = 1 LIMIT 2",
        "DROP CACHE IF EXISTS x FOR far",
        "DROP VIEW x, y CASCADE",
        "SHOW CREATE VIEW main.x",
        "SHOW TABLES FROM main",
        "DESCRIBE main.jobs",
        "USE main",
    ]
    split = [re.findall(r"(?:'[^']*')+|\w+|\S", each) for each in statements]
    chance, words = (
        random.Random(seed),
        [*sorted(set().union(*split)), '""', "''", "$x", "1e999", "é", "{", "@"],
    )
    for _ in range(count):
        mutant = list(chance.choice(split))
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(mutant) + 1)
            mutant[at : at + chance.choice([0, 1, 1, 2, 99])] = chance.sample(words, chance.randrange(3))
        yield " ".join(mutant)


async def test_a_mangled_statement_is_run_or_refused(db, create, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for sql in mutants(0, 600):
        with suppress(rowtide.Error):
            await db.execute(sql.replace("{folder}", str(tmp_path)))
    assert len(await db.execute("SHOW DATABASES"))
