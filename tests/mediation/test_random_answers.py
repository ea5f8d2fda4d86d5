"""Whatever is left out, copied, merged or pushed down, the answer is that of the base data."""

import os
from collections import Counter
from random import Random

import duckdb
import pytest

import rowtide
from tests.mediation.conditions import random_condition, random_value
from tests.mediation.sources import sqlite_table, tuples

COLUMNS = "id BIGINT, version TIMESTAMP, n BIGINT, s TEXT"


def random_world(random, db, oracle, folder, is_keyed):
    def valid_condition():
        while True:
            where = random_condition(random, "ns", depth=random.choice([0, 0, 1]))
            if oracle.sql(f"SELECT count(*) FROM every WHERE {where}").fetchall()[0][0]:
                return where

    def file(name, rows):
        columns = "id INTEGER, version TEXT, n INTEGER, s TEXT"
        is_unique = len({row[0] for row in rows}) == len(rows) and random.random() < 0.8
        return sqlite_table(folder / f"{name}.db", columns + ", PRIMARY KEY (id)" * is_unique, rows)

    oracle.execute(f"CREATE TABLE given ({COLUMNS}, place INT); CREATE TABLE every (n BIGINT, s TEXT)")
    every = [(random_value(random, "n"), random_value(random, "s")) for _ in range(80)]
    oracle.execute(
        f"INSERT INTO every VALUES {', '.join(['(?, ?)'] * 80)}", [each for row in every for each in row]
    )
    db.execute(
        f"CREATE FOREIGN TABLE f ({COLUMNS}, PRIMARY KEY (id)) WITH (event_time = 'version')"
        if is_keyed
        else f"CREATE FOREIGN TABLE f ({COLUMNS})"
    )
    are_apart, files = random.random() < 0.3, []
    for number in range(4):
        first = 12 * number * are_apart
        ids = random.sample(range(first, first + 12), 9) + [first] * (random.random() < 0.2)
        rows = [(id, f"2026-01-0{random.randint(1, 3)}", *random.choice(every)) for id in ids]
        where = f"{valid_condition()} AND id BETWEEN {first} AND {first + 11}"
        db.execute(f"CREATE PRODUCER p{number} FOR f WITH ({file(f'p{number}', rows)}) WHERE {where}")
        oracle.execute(f"CREATE OR REPLACE TABLE source ({COLUMNS}, place INT)")
        oracle.execute(
            f"INSERT INTO source VALUES {', '.join(['(?, ?, ?, ?, ?)'] * len(rows))}",
            [each for at, row in enumerate(rows) for each in (*row, 100 * number + at)],
        )
        oracle.execute(f"INSERT INTO given FROM source WHERE {where}")
        for copy in range(2):
            part = valid_condition()
            held = [
                rows[place % 100]
                for (place,) in oracle.sql(f"SELECT place FROM source WHERE {part}").fetchall()
            ]
            # One that is too stale for these queries has rows that would show.
            is_stale = random.random() < 0.2
            options = file(f"r{number}{copy}", [] if is_stale else held)
            staleness = "1 hour" if is_stale else "1 minute"
            db.execute(
                f"CREATE REPLICA r{number}{copy} FOR f WITH ({options}, producer = 'p{number}', "
                f"staleness = '{staleness}') WHERE {part}"
            )
        files.append(folder / f"p{number}.db")
    latest = "QUALIFY row_number() OVER (PARTITION BY id ORDER BY version DESC, place DESC) = 1" * is_keyed
    oracle.execute(f"CREATE TABLE f AS SELECT * EXCLUDE (place) FROM given {latest}")
    live = "CREATE TABLE live (n BIGINT, s TEXT); INSERT INTO live VALUES (1, 'a'), (2, NULL), (NULL, 'b'), (7, 'a')"
    db.execute(live)
    oracle.execute(live)
    return valid_condition


def random_query(random, condition):
    ours, theirs = (random_condition(random, "ns", 1, prefix) for prefix in ("f.", "l."))
    join = random.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
    sides = random.choice([f"f {join} live l", f"live l {join} f"])
    return random.choice(
        [
            f"SELECT * FROM f WHERE {condition()}",
            f"SELECT id FROM f WHERE {condition()} AND {condition()}",
            f"SELECT s, count(*), sum(n), count(DISTINCT id) FROM f WHERE {condition()} GROUP BY s",
            f"SELECT count(*) FROM f WHERE id < {random.randint(0, 20)} AND {condition()}",
            f"SELECT count(*) FROM (SELECT id FROM f WHERE {condition()} LIMIT {random.randint(0, 6)} OFFSET 1)",
            f"SELECT f.id, l.n FROM {sides} ON f.n = l.n WHERE {ours} AND {theirs}",
            f"SELECT f.id, l.n FROM {sides} ON f.n = l.n AND {ours} WHERE {theirs}",
            f"SELECT f.id, l.n FROM {sides} ON f.s = l.s WHERE {ours} OR {theirs}",
            f"SELECT f.id, l.s FROM {sides} USING (n) WHERE {random_condition(random, 'n', 1)}",
            f"SELECT n FROM live l WHERE EXISTS (FROM f WHERE f.n = l.n AND {ours} AND {theirs})",
        ]
    )


@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_mediated_answer_is_that_of_the_base_data(tmp_path, is_keyed):
    seen = Counter()
    for seed in range(int(os.environ.get("ROWTIDE_TEST_SEEDS", 3))):
        random, folder, oracle = Random(f"{seed} {is_keyed}"), tmp_path / str(seed), duckdb.connect()
        folder.mkdir()
        with rowtide.connect(folder / "log") as db:
            condition = random_world(random, db, oracle, folder, is_keyed)
            for _ in range(40):
                query = random_query(random, condition)
                try:
                    expected = Counter(oracle.sql(query).fetchall())
                except duckdb.BinderException:
                    continue
                result = db.static(query, max_staleness="5 minutes")
                assert Counter(tuples(result)) == expected, (seed, query)
                for row in db.execute(f"EXPLAIN {query}", max_staleness="5 minutes"):
                    seen[row["kind"].split()[0], row["chosen"]] += 1
    ways = [
        ("producer", True),
        ("producer", False),
        ("replica", False),
        ("merge" if is_keyed else "replica", True),
    ]
    assert all(seen[way] > 10 for way in ways), seen
