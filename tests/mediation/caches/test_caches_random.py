"""Whatever is cached, each producer's rows are those of some moment within the query's max_staleness."""

import os
import shutil
from collections import Counter
from datetime import timedelta
from itertools import chain, product
from random import Random

import duckdb
import pytest

import rowtide
from tests.mediation.caches.helpers import Hospital, ask
from tests.mediation.conditions import random_condition, random_value

SITES = ("hill", "lake")
COLUMNS = "id INTEGER PRIMARY KEY, n INTEGER, s TEXT"
KINDS = [(load, keep) for load in ("declared", "on demand", "results") for keep in ("ttl", "invalidation")]


class Site:
    """Keeps each state that its source has had, with the last minute at which it had it."""

    def __init__(self, path, random):
        self.source = Hospital(path, [random_row(random, key) for key in range(8)], COLUMNS)
        self.past, self.rows, self.is_down = [], self.source("SELECT * FROM t"), False

    def change(self, random, minute):
        self.past.append((minute, self.rows))
        self.source("DELETE FROM t WHERE id = ?", random.randrange(10))
        self.source("REPLACE INTO t VALUES (?, ?, ?)", *random_row(random, random.randrange(10)))
        self.rows = self.source("SELECT * FROM t")

    def states(self, since):
        return [self.rows, *(rows for minute, rows in self.past if minute > since)]


def random_row(random, key):
    return key, random_value(random, "n"), random_value(random, "s")


def selected(oracle, rows, columns, where):
    oracle.execute("DELETE FROM t")
    if rows:
        oracle.execute(
            f"INSERT INTO t VALUES {', '.join(['(?, ?, ?)'] * len(rows))}", [v for r in rows for v in r]
        )
    return Counter(oracle.execute(f"SELECT id, {columns} FROM t WHERE {where}").fetchall())


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROWTIDE_TEST_SEEDS", 1))))
@pytest.mark.parametrize(("load", "keep"), KINDS)
async def test_an_answer_is_the_base_data_of_a_moment_within_its_staleness(
    db, insider, scans, tmp_path, private_cache, move_clock, monkeypatch, load, keep, seed
):
    monkeypatch.setattr("rowtide.mediation.caches.pages._PAGE_BYTES", 64)
    random, oracle = Random(f"{load} {keep} {seed}"), duckdb.connect()
    oracle.execute("CREATE TABLE t (id BIGINT, n BIGINT, s TEXT)")
    sites = {name: Site(tmp_path / f"{name}.db", random) for name in SITES}
    await db.execute(
        "CREATE FOREIGN TABLE t (site TEXT, id BIGINT, n BIGINT, s TEXT, PRIMARY KEY (site, id))"
    )
    for name, site in sites.items():
        await db.execute(f"CREATE PRODUCER {name} FOR t WITH ({site.source.options}) WHERE site = '{name}'")
    budget, writes = random.choice([6000, 12_000, 10**6]), random.choice(["at once", "at once", "later"])
    ttl = f", ttl = '{random.randint(5, 20)} minutes'" * (keep == "ttl")
    await db.execute(
        f"CREATE CACHE c FOR t WITH (load = '{load}', keep = '{keep}', writes = '{writes}', max_size = {budget}{ttl})"
    )
    conditions = ["true", *(random_condition(random, "ns", 1) for _ in range(3))]
    minute = hits = 0
    for _ in range(70):
        name, action = random.choice(SITES), random.random()
        site = sites[name]
        if action < 0.1 and not site.is_down:
            site.change(random, minute)
        elif action < 0.16 and not site.is_down:
            async with insider.writing(name):
                site.change(random, minute)
            site.past = [] if writes == "at once" else site.past
        elif action < 0.3:
            move_clock(minutes=(minute := minute + random.randint(1, 6)))
        elif action < 0.33 or (site.is_down and action < 0.5):
            site.source.come_back() if site.is_down else site.source.go_down()
            site.is_down = not site.is_down
        elif action < 0.34:
            shutil.rmtree(private_cache, ignore_errors=True)
        else:
            keys = ", ".join(map(str, random.sample(range(5), 2)))
            where = f"({random.choice(conditions)})" + f" AND id IN ({keys})" * (
                load == "on demand" or action < 0.6
            )
            columns, minutes = random.choice(["n", "n, s"]), random.choice([0, 3, 10, 60, 60])
            limit, scans[:] = random.choice([None, None, 1, 3]), []
            sql = f"SELECT id, {columns} FROM t WHERE site = '{name}' AND {where}" + f" LIMIT {limit}" * bool(
                limit
            )
            try:
                answer = Counter(await ask(db, sql, timedelta(minutes=minutes)))
            except rowtide.MissingSource:
                assert site.is_down
                continue
            hits += bool(answer and not scans)
            allowed = [selected(oracle, rows, columns, where) for rows in site.states(minute - minutes)]
            if (load, keep) == ("on demand", "ttl") or (load == "on demand" and site.is_down):
                assert is_of_groups(answer, allowed, limit), sql
            else:
                assert any(is_among(answer, each, limit) for each in allowed), sql
            assert (await insider.status()).size <= budget
    assert hits


def is_among(answer, rows, limit):
    return answer <= rows and answer.total() == min(rows.total(), limit or 99)


def is_of_groups(answer, allowed, limit):
    """Each group may be of another moment."""
    keys = {row[0] for rows in (answer, *allowed) for row in rows}
    groups = ([[row for row in rows if row[0] == key] for rows in allowed] for key in keys)
    return any(is_among(answer, Counter(chain(*each)), limit) for each in product(*groups))
