"""Many subscribers of one table."""

import asyncio
import random
import uuid
from collections import Counter
from contextlib import AsyncExitStack
from datetime import date
from decimal import Decimal

import pytest

import rowtide
from rowtide.sql.in_process import InProcessDuck
from rowtide.tuples.decoding import TupleReader
from tests.subscriptions.clients import drain, take, told

ONE, TWO = uuid.UUID(int=0xABC), uuid.UUID(int=2)
TYPED = """
CREATE TABLE t (n INT, i INT, tiny TINYINT, s TEXT, d DOUBLE, f FLOAT, b BOOLEAN, e ENUM('z', 'a', 'true'),
                u UUID, m DECIMAL(5, 2), day DATE)
"""
CELLS = {
    "i": [7, 0, -7, 1, 2**31 - 1],
    "tiny": [7, 1, -128, 127],
    "s": ["7", "07", "", "a", "A", "a%", "é", "true"],
    "d": [7.0, 0.0, -0.0, 0.1, float("nan"), float("inf"), 2.0**53],
    "f": [7.0, 0.1, -0.0],
    "b": [True, False],
    "e": ["z", "a", "true"],
    "u": [ONE, TWO],
    "m": [Decimal("7.00"), Decimal("0.10")],
    "day": [date(2020, 1, 7), date(1970, 1, 1)],
}
STRANGERS = [None, 7, "7", "07", " 7", 7.0, 7.5, 0.1, Decimal("0.1"), True, 1, 300, 2**53 + 1, "a", "zz", "%"]
STRANGERS += [str(ONE), str(ONE).upper(), "2020-01-07"]


def literal(value):
    match value:
        case None:
            return "NULL"
        case bool() | int() | Decimal():
            return str(value)
        case float():
            return f"'{value}'::DOUBLE"
    return f"'{value}'"


def random_query(chance):
    parameters = []

    def constant(column):
        value = chance.choice(CELLS[column] if chance.random() < 0.7 else STRANGERS)
        if chance.random() < 0.5:
            return literal(value)
        parameters.append(value)
        return f"${len(parameters)}"

    def condition():
        column = chance.choice([*CELLS, "i", "s", "d", "e"])
        name = chance.choice([column, column.upper(), f"t.{column}"])
        match chance.randrange(9):
            case 0:
                return f"{name} IN ({constant(column)}, {constant(column)})"
            case 1:
                return f"{constant(column)} {chance.choice(['=', '<'])} {name}"
            case 2 | 3:
                return f"{name} {chance.choice(['<>', '>', '<='])} {constant(column)}"
            case 4:
                return f"(NOT {name} = {constant(column)} OR s LIKE {constant('s')})"
        return f"{name} = {constant(column)}"

    where = " AND ".join(condition() for _ in range(chance.choice([1, 1, 2])))
    selected = chance.choice(["*", "n", "n AS a, e, u, n", "n + 1, upper(s)", "n, _ts, _origin"])
    return f"SELECT {selected} FROM t WHERE {where}", parameters


async def outcome(answer):
    try:
        return Counter(map(repr, await answer))
    except rowtide.QueryError:
        return None


async def test_every_subscriber_is_given_what_history_returns(direct):
    chance = random.Random(4)
    await direct.execute(TYPED)
    async with direct.continuous("FROM t") as probe:
        start = probe.token
    queries = [random_query(chance) for _ in range(250)]

    async def delivered(subscription):
        return [change.row for change in await drain(await subscription, direct, "t")]

    live = [direct.continuous(*query) for query in queries]
    await asyncio.gather(*live, return_exceptions=True)
    rows = [{"n": n} | {name: chance.choice([*CELLS[name], None]) for name in CELLS} for n in range(120)]
    await direct.publish("t", rows[:100])
    await direct.publish("t", rows[100:])
    resumed = [direct.continuous(*query, resume=start) for query in queries]

    expected = [await outcome(direct.history(*query)) for query in queries]
    assert sum(map(bool, expected)) > 120
    for subscriptions in (live, resumed):
        found = await asyncio.gather(*(outcome(delivered(each)) for each in subscriptions))
        for query, ours, history in zip(queries, found, expected, strict=True):
            # A cast may fail in history on a row that an equality keeps from the subscriber.
            assert ours == history or (history is None and " AND " in query[0]), query


@pytest.fixture
def calls(monkeypatch):
    counted = Counter()

    def count(kind, name):
        original = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, **k: counted.update([name]) or original(*a, **k))

    count(InProcessDuck, "run")
    count(TupleReader, "read")
    return counted


@pytest.mark.parametrize(
    ("sql", "duck_calls"),
    [
        ("SELECT v FROM t WHERE k = {0}", 0),
        ("SELECT v + 0 AS v FROM t WHERE k = {0}", 1),
        ("SELECT v FROM t WHERE k >= {0} AND k <= {0}", 1),
    ],
)
async def test_a_batch_is_decoded_once_and_costs_a_template_one_call_at_most(direct, calls, sql, duck_calls):
    await direct.execute("CREATE TABLE t (k INT, v INT) WITH (partitions = 1)")
    calls.clear()
    subscriptions = [await direct.continuous(sql.format(k)) for k in range(100)]
    assert calls == {"run": 1}
    await asyncio.gather(*(each.poll(0.01) for each in subscriptions))
    await drain(subscriptions[-1], direct, "t")
    calls.clear()
    await direct.publish("t", [{"k": k, "v": -k} for k in range(100)])
    for k, subscription in enumerate(subscriptions):
        assert told(await take(subscription, 1)) == [("upsert", -k)]
    assert (calls["read"], calls["run"]) == (1, duck_calls)


async def test_those_who_resume_together_share_their_reads(direct, calls):
    await direct.execute("CREATE TABLE t (k INT, v INT) WITH (partitions = 1)")
    async with direct.continuous("FROM t") as everything:
        await direct.publish("t", [{"k": v % 200, "v": v} for v in range(600)])
        tokens = [change.token for change in await take(everything, 600)]
    calls.clear()

    async def rest(k):
        async with direct.continuous("SELECT v FROM t WHERE k = ?", [k], resume=tokens[k]) as subscription:
            return told(await drain(subscription, direct, "t"))

    assert await asyncio.gather(*map(rest, range(200))) == [
        [("upsert", k + 200), ("upsert", k + 400)] for k in range(200)
    ]
    assert calls["read"] < 10


async def test_an_expression_fails_only_for_those_whose_rows_it_fails_on(direct):
    await direct.execute("CREATE TABLE t (k INT, s TEXT)")
    subscriptions = [await direct.continuous("SELECT s::INT FROM t WHERE k = ?", [k]) for k in range(9)]
    await direct.publish("t", [{"k": k, "s": "secret" if k == 5 else str(k)} for k in range(9)])
    with pytest.raises(rowtide.QueryError, match="secret"):
        await take(subscriptions.pop(5), 1)
    assert [told(await take(each, 1)) for each in subscriptions] == [
        [("upsert", k)] for k in range(9) if k != 5
    ]


async def test_a_slow_expression_holds_up_nobody_else_and_stops_when_closed(direct):
    await direct.execute("CREATE TABLE t (n INT)")
    endless = "SELECT levenshtein(repeat('a', n), repeat('b', n)) FROM t"
    async with AsyncExitStack() as stack:
        slow = await stack.enter_async_context(direct.continuous(endless))
        quick = await stack.enter_async_context(direct.continuous("SELECT n + 1 FROM t"))
        for _ in range(3):
            await direct.publish("t", [{"n": 300}] * 50_000)
            assert await slow.poll(0) == []
            assert len(await take(quick, 50_000)) == 50_000
        assert await slow.poll(0) == []


async def test_a_subscriber_that_nothing_matches_still_moves_on(client):
    db, subscribe = client
    await db.execute("CREATE TABLE t (k INT)")
    async with subscribe("FROM t WHERE k = 1") as subscription:
        await db.publish("t", [{"k": 2}])
        assert await drain(subscription, db, "t") == []
    async with db.continuous("FROM t", resume=subscription.token) as resumed:
        await db.publish("t", [{"k": 3}])
        assert told(await drain(resumed, db, "t")) == [("upsert", 3)]
