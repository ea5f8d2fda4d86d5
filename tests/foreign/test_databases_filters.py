"""Whatever is passed on to a database, the answer is DuckDB's over the same rows."""

import json
import math
import os
from contextlib import closing
from datetime import datetime, timedelta, timezone
from random import Random

import duckdb
import pytest

import rowtide
from rowtide.connectors import Column, Request
from rowtide.connectors.finding import find
from rowtide.predicates import Predicate, Values
from tests.connectors.databases import on, on_each
from tests.mediation.conditions import DOMAINS, random_condition, random_value
from tests.mediation.sources import tuples

TEXTS = ["", "a", "A", "a ", "ab", "b", "B", "e", "é", "É", "2", "02"]
LABELS = ["é", "b", "ab", "a", "2"]
CONSTANTS = [*(f"'{each}'" for each in [*TEXTS, "a   ", "-1", "😀", "%s", "\\", "1"]), "('a' || chr(0))"]
ENUM = ", ".join(map(repr, LABELS))
# A name ends in the letter of the values that it is read as.
COLUMNS = {
    "postgres": {
        "n": "smallint",
        "numeric_n": "numeric",
        "text_n": "text",
        "x": "float8",
        "real_x": "real",
        "s": 'text COLLATE "und-x-icu"',
        "ci_s": "varchar(9) COLLATE ci",
        "citext_s": "citext",
        "padded_s": "char(4)",
        "enum_s": "label",
        "integer_s": "integer",
        "b": "boolean",
        "m": "money_",
        "d": "date",
        "t": "timestamptz",
        "local_t": "timestamp",
    },
    "mysql": {
        "n": "tinyint",
        "text_n": "varchar(9)",
        "x": "double",
        "real_x": "float",
        "b": "boolean",
        "s": "varchar(9) COLLATE utf8mb4_general_ci",
        "bin_s": "varchar(9) COLLATE utf8mb4_bin",
        "latin_s": "varchar(9) CHARACTER SET latin1",
        "wide_s": "varchar(9) CHARACTER SET utf16",
        "padded_s": "char(4)",
        "enum_s": f"enum({ENUM})",
        "integer_s": "int",
        "m": "decimal(4,1)",
        "unsigned_n": "bigint unsigned",
        "d": "date",
        "t": "timestamp NULL",
        "local_t": "datetime",
    },
    "sqlite": {
        "n": "INTEGER",
        "text_n": "TEXT",
        "mixed_n": "",
        "x": "REAL",
        "b": "BOOLEAN",
        "m": "DECIMAL(4,1)",
        "s": "TEXT",
        "ci_s": "TEXT COLLATE NOCASE",
        "padded_s": "TEXT COLLATE RTRIM",
        "mixed_s": "",
        "integer_s": "INTEGER",
        "numeric_s": "STRING",
        "d": "DATE",
        "t": "TIMESTAMP",
    },
}
POSTGRES_TYPES = f"""
    CREATE EXTENSION citext; CREATE TYPE label AS ENUM ({ENUM}); CREATE DOMAIN money_ AS numeric(4, 1);
    CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level1', deterministic = false)
"""


@pytest.fixture
def db(tmp_path):
    with rowtide.connect(tmp_path / "log") as connection:
        yield connection


def stored_value(random, kind, name):
    value = random_value(random, "n" if name == "integer_s" else name[-1])
    if value is None or (kind == "mysql" and isinstance(value, float) and not math.isfinite(value)):
        return None
    if name == "text_n" or (name == "mixed_n" and random.random() < 0.5):
        return f"{value:0{random.randint(1, 3)}}"
    if isinstance(value, str):
        others = {"mixed_s": [2, 2.5, b"a"], "s": ["a\0b"]}.get(name, []) if kind == "sqlite" else []
        return random.choice(LABELS if name == "enum_s" else TEXTS + others)
    if isinstance(value, datetime) and kind == "sqlite":
        shifted = value.astimezone(timezone(timedelta(hours=random.choice([-11, 0, 13]))))
        return random.choice([shifted.isoformat(), f"{value:%Y-%m-%d %H:%M}", f"{value:%Y-%m-%dT%H:%M:%SZ}"])
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, int):
        return abs(value) if name == "unsigned_n" else value
    return str(value)


def fill(database, random):
    columns, kind = COLUMNS[database.kind], database.kind
    rows = [(id, *(stored_value(random, kind, name) for name in columns)) for id in range(80)]
    indexed = [f"CREATE INDEX by_{name} ON t ({name})" for name in columns]
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(
            {"postgres": "SET TimeZone = UTC", "mysql": "SET time_zone = '+00:00'"}.get(kind, "BEGIN")
        )
        for statement in [POSTGRES_TYPES] * (kind == "postgres"):
            cursor.execute(statement)
        cursor.execute(f"CREATE TABLE t (id int, {', '.join(map(' '.join, columns.items()))})")
        markers = ", ".join(["?" if kind == "sqlite" else "%s"] * len(rows[0]))
        cursor.executemany(f"INSERT INTO t VALUES ({markers})", rows)
        for statement in (*indexed, "CREATE VIEW v AS SELECT * FROM t"):
            cursor.execute(statement)
        connection.commit()


def condition_on(random, name):
    if name[-1] == "s" and random.random() < 0.6:
        one, other, sign = *random.sample(CONSTANTS, 2), random.choice(["=", "=", "<>", "<", ">="])
        return random.choice(
            [f"{name} {sign} {one}"] * 2 + [f"{name} {no} IN ({one}, {other})" for no in ("", "NOT")]
        )
    return random_condition(random, name[-1], depth=1, prefix=name[:-1])


@on_each
def test_an_answer_is_that_of_duckdb_over_the_same_rows(database, db):
    random, names = Random(database.kind), list(COLUMNS[database.kind])
    fill(database, random)
    declared = ", ".join(f"{name} {DOMAINS[name[-1]][0]}" for name in names)
    for table in "tv":
        db.execute(
            f"CREATE FOREIGN TABLE {table} (id INT, {declared}) WITH ({database.options}, table = '{table}')"
        )
    oracle = duckdb.connect().execute("SET TimeZone = UTC")
    oracle.from_arrow(db.static("FROM t").to_arrow()).create("t")
    assert oracle.sql("SELECT count(*) FROM t").fetchall() == [(80,)]
    compared = 0
    for name in names * 4 * int(os.environ.get("ROWTIDE_TEST_SEEDS", 3)):
        where = condition_on(random, name)
        if random.random() < 0.3:
            where += f" {random.choice(['AND', 'OR'])} {condition_on(random, random.choice(names))}"
        try:
            expected = set(oracle.sql(f"SELECT id FROM t WHERE {where}").fetchall())
        except duckdb.BinderException:
            continue
        limit = random.choice([1, 4, 100, 100])
        query = f"SELECT id FROM {random.choice('ttv')} WHERE {where} LIMIT {limit}"
        found = tuples(db.static(query))
        assert (len(found), set(found) - expected) == (min(limit, len(expected)), set()), query
        compared += bool(expected)
    assert compared > 2 * len(names)


def sent(db, query, parameters=()):
    [how] = [row["how"] for row in db.execute(f"EXPLAIN {query}", parameters) if row["chosen"]]
    sql, _, listed = how[how.index("SELECT") :].partition(" -- ")
    return sql, listed


@on_each
def test_a_lookup_by_key_uses_the_index_and_binds_its_values(database, db):
    uuid = {"postgres": "uuid", "mysql": "char(36)", "sqlite": "UUID"}[database.kind]
    text = {"postgres": 'text COLLATE "und-x-icu"', "mysql": "varchar(9) CHARACTER SET latin1"}
    rows = ", ".join(f"({n}, 'é{n}', '{n:08x}-0000-0000-0000-00000000000a')" for n in range(2000))
    database.run(
        f"CREATE TABLE t (n bigint PRIMARY KEY, s {text.get(database.kind, 'TEXT COLLATE NOCASE')} UNIQUE, u {uuid} UNIQUE)",
        f"INSERT INTO t VALUES {rows}",
        "ANALYZE TABLE t" if database.kind == "mysql" else "ANALYZE t",
    )
    db.execute(f"CREATE FOREIGN TABLE t WITH ({database.options}, table = 't')")
    db.execute(f"CREATE FOREIGN TABLE texts (n TEXT, u TEXT) WITH ({database.options}, table = 't')")
    key = "000004d2-0000-0000-0000-00000000000a"
    lookups = [
        ("t", "n", 1234),
        ("t", "s", "é1234"),
        ("t", "u", key),
        ("texts", "n", "1234"),
        ("texts", "u", key),
    ]
    with closing(database.connect()) as connection:
        for table, column, value in lookups:
            query, cursor = f"SELECT n::INT FROM {table} WHERE {column} = ?", connection.cursor()
            assert tuples(db.static(query, [value])) == [(1234,)]
            sql, listed = sent(db, query, [value])
            assert str(value) not in sql
            cursor.execute(f"EXPLAIN {'QUERY PLAN' * (database.kind == 'sqlite')} {sql}", json.loads(listed))
            plan = str(cursor.fetchall())
            assert {"postgres": "Index Cond", "mysql": "'const'", "sqlite": "SEARCH"}[
                database.kind
            ] in plan, (sql, plan)
    assert sent(db, "SELECT s FROM t WHERE n > 5 LIMIT 3")[0].endswith(" LIMIT 3")
    assert "LIMIT" not in sent(db, "SELECT s FROM t WHERE n % 2 = 0 LIMIT 3")[0]


@on("postgres", "sqlite")
def test_more_values_than_a_statement_can_bind_are_sent_as_their_span(database):
    database.run("CREATE TABLE t (n integer)", "INSERT INTO t VALUES (-5), (1), (2), (900000)")
    kind, evens = find(database.kind, "foreign"), Values.of(range(0, 140_000, 2))
    gapped = ~Values.of(range(1, 4000, 2)) & Values.above(0, inclusive=True)
    with closing(kind(kind.Options.of({"url": "env:COPY_URL", "table": "t"}, "It"))) as table:
        for values, expected in ((evens, [1, 2]), (gapped, [1, 2, 900000])):
            request = Request([Column.from_sql("n", "BIGINT")], Predicate.on("n", values), limit=1)
            assert [n for batch in table.scan(request) for n in batch["n"].to_pylist()] == expected
