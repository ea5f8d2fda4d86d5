"""Choosing among many producers, and a lookup that is passed on to PostgreSQL."""

import asyncio
import itertools
import os
import random
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg

import rowtide
from benchmarks.measuring import latencies
from rowtide.host import Host
from rowtide.mediation.inquiry import Inquiry
from rowtide.settings import Settings
from rowtide.sql.dialect import parse_one
from rowtide.sql.needs import need_of
from rowtide.tolerance import STRICT
from tests.connectors.servers import Postgres
from tests.mediation.sources import sqlite_table

_QUERY = "SELECT reading FROM readings WHERE site = ?"
_SITES_A_PRODUCER = 10
_PREDICATES = ("site = {0}", "site IN ({0}, {1}, {2})", "site BETWEEN {0} AND {2}")
_LOOKUP = "SELECT id, name, balance FROM accounts WHERE id = {}"
_URL = "ROWTIDE_BENCH_POSTGRES"
_TIMES = {"warm_up": 100, "count": 1000}


class Times(NamedTuple):
    """In milliseconds."""

    median: float
    p99: float


def register(url: str, folder: Path, count: int) -> None:
    """Producers with equalities, lists and ranges in turn. They share one file, which has a row for each."""
    rows = [(number * _SITES_A_PRODUCER, number) for number in range(count)]
    source = sqlite_table(
        folder / f"{uuid.uuid4().hex}.db", "site INTEGER PRIMARY KEY, reading INTEGER", rows
    )
    with rowtide.connect(url) as db:
        db.execute(
            f"DROP TABLE IF EXISTS readings; CREATE FOREIGN TABLE readings WITH ({source}) WHERE site = 0"
        )
    asyncio.run(_register(url, count))


async def _register(url: str, count: int) -> None:
    host = await Host.open(Settings.load(url=url))
    catalog = host.engine.catalog
    await catalog.refresh()
    [table] = (each for each in catalog.tables(foreign=True) if each.name.table == "readings")
    [first] = catalog.producers.of(table)
    for number in range(1, count):
        site = number * _SITES_A_PRODUCER
        where = _PREDICATES[number % len(_PREDICATES)].format(site, site + 3, site + 7)
        entry = first.model_copy(update={"id": uuid.uuid4().hex, "name": f"p{number}", "where": where})
        await catalog.producers.add(table, entry)
    await host.close()


def choosing(url: str, count: int) -> dict[str, Times]:
    return asyncio.run(_choosing(url, count))


async def _choosing(url: str, count: int) -> dict[str, Times]:
    host = await Host.open(Settings.load(url=url))
    await host.engine.catalog.refresh()
    access = host.session().access
    plan = host.queries.plan(parse_one(_QUERY), "latest", access, "main")
    roster = await host.mediator.roster(plan.scans[0].table)

    async def indexed(bindings: dict[str, int]) -> int:
        inquiry = Inquiry(host.mediator, plan, bindings, access, STRICT)
        await inquiry.choose(None)
        return len(inquiry.supplies[0].wanted.producers)

    async def looped(bindings: dict[str, int]) -> int:
        where = need_of(plan, plan.scans[0], bindings, host.engine.batch_duck).where
        return sum(each.predicate.overlaps(where) for each in roster.producers)

    found = {}
    for name, choose, repeats in (("Choosing", indexed, 2000), ("A loop over the predicates", looped, 100)):
        times = []
        for number in itertools.islice(_numbers(count), repeats):
            started = time.perf_counter()
            chosen = await choose({"1": number * _SITES_A_PRODUCER})
            times.append((time.perf_counter() - started) * 1000)
            assert chosen == 1
        found[name] = Times(statistics.median(times), statistics.quantiles(times, n=100)[98])
    await host.close()
    return found


def querying(url: str, count: int) -> tuple[float, Times]:
    """The time of a process's first query, which reads every predicate, and then that of the rest."""
    numbers = _numbers(count)

    def ask() -> None:
        number = next(numbers)
        assert list(db.static(_QUERY, [number * _SITES_A_PRODUCER])) == [{"reading": number}]

    started = time.perf_counter()
    with rowtide.connect(url) as db:
        ask()
        first = (time.perf_counter() - started) * 1000
        return first, Times(*latencies(ask, warm_up=50, count=500))


@contextmanager
def accounts(rows: int) -> Iterator[None]:
    """A table in a PostgreSQL server, whose URL is in the environment meanwhile."""
    with ExitStack() as stack:
        server = Postgres()
        stack.callback(server.remove)
        server.start().execute(
            "CREATE UNLOGGED TABLE accounts AS "
            f"SELECT id, 'account ' || id AS name, id % 1000 AS balance "
            f"FROM generate_series(0, {rows - 1:d}) id; "
            "ALTER TABLE accounts ADD PRIMARY KEY (id); ANALYZE accounts"
        )
        os.environ[_URL] = server.url()
        stack.callback(os.environ.pop, _URL)
        yield


def attach(url: str) -> None:
    """The account is that of `serve`."""
    with rowtide.connect(url) as db:
        db.execute(
            "DROP TABLE IF EXISTS accounts; CREATE SERVICE IF NOT EXISTS bench; "
            "CREATE FOREIGN TABLE accounts "
            f"WITH (connector = 'postgres', url = 'env:{_URL}', table = 'accounts'); "
            "GRANT SELECT ON accounts TO bench"
        )


def detach(url: str) -> None:
    with rowtide.connect(url) as db:
        db.execute("DROP TABLE IF EXISTS accounts; DROP TABLE IF EXISTS readings")


def lookup(url: str, token: str | None, rows: int) -> Times:
    with rowtide.connect(url, token=token) as db:
        return _looking_up(lambda id: [row["id"] for row in db.static(_LOOKUP.format("?"), [id])], rows)


def direct_lookup(rows: int) -> Times:
    with psycopg.connect(os.environ[_URL], autocommit=True) as connection:
        return _looking_up(
            lambda id: [row[0] for row in connection.execute(_LOOKUP.format("%s"), [id])], rows
        )


def _looking_up(find: Callable[[int], list[int]], rows: int) -> Times:
    numbers = _numbers(rows)

    def ask() -> None:
        number = next(numbers)
        assert find(number) == [number]

    return Times(*latencies(ask, **_TIMES))


def _numbers(count: int) -> Iterator[int]:
    return map(random.Random(0).randrange, itertools.repeat(count))
