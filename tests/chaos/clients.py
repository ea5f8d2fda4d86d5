"""The programs of a publisher and a subscriber, which speak JSON lines with the run.

Each carries on after an error as the manual says to, and dies of any error that a fault does not excuse.
"""

import asyncio
import json
import re
import sys

import rowtide.aio
from tests.chaos.workload import STATES, STREAMS, rows

_PAUSE_SECONDS = 0.5
_EXCUSED = re.compile("Cannot use the (cache|state|log(?!.*(damaged|not a Rowtide log)))")
"""A fault may fill a disk or take a cache away, but none may harm the log."""


def main():
    role, url, argument = sys.argv[1:]
    asyncio.run({"publisher": _publish, "subscriber": _subscribe}[role](url, json.loads(argument)))


async def _publish(url, manner):
    """Is given a range for each table, and answers with the tables that acknowledged theirs."""
    name, producers = manner["name"], {}

    async def produce(table, numbers):
        producer = producers.pop(table, None) or await db.producer(table)
        for row in rows(name, numbers):
            await producer.send(row)
        await producer.flush()
        producers[table] = producer

    async def publish(table, numbers):
        once = {"idempotency_key": f"{name}-{table}", "sequence": numbers.stop} if manner["keyed"] else {}
        await db.publish(table, rows(name, numbers), **once)

    async def attempt(table, bounds):
        try:
            await (publish if manner["atomic"] else produce)(table, range(*bounds))
        except rowtide.Error as error:
            await _excuse(error)
            return None
        return table

    db = await _connect(url, origin=name)
    while line := await asyncio.to_thread(sys.stdin.readline):
        outcomes = await asyncio.gather(*(attempt(*each) for each in json.loads(line).items()))
        _say(list(filter(None, outcomes)))


async def _subscribe(url, tokens):
    """Gives each query's changes together with the token that follows them."""

    async def follow(query, sql):
        while True:
            try:
                async with db.continuous(sql, resume=tokens.get(query)) as subscription:
                    while True:
                        await relay(query, subscription)
            except rowtide.Error as error:
                await _excuse(error)

    async def relay(query, subscription):
        try:
            changes = await subscription.poll(60)
        except rowtide.Error as error:
            if not error.transient:
                raise
            await _excuse(error)
            return
        tokens[query] = subscription.token
        _say([query, tokens[query], [described(change, subscription.key) for change in changes]])

    def described(change, key):
        values = [value for column, value in change.row.items() if column != "_key"]
        return change.op, repr([change.row.get(column) for column in key]), values

    db = await _connect(url)
    await asyncio.gather(*(follow(*each) for each in (STREAMS | STATES).items()))


async def _connect(url, **settings):
    while True:
        try:
            return await rowtide.aio.connect(url, **settings)
        except rowtide.Error as error:
            await _excuse(error)


async def _excuse(error):
    cause = error.__cause__ if isinstance(error, rowtide.PublishIncomplete) else error
    if not (_EXCUSED.search(str(cause)) or getattr(cause, "transient", False)):
        raise error
    print(f"{type(error).__name__}: {error}", file=sys.stderr)
    await asyncio.sleep(_PAUSE_SECONDS)


def _say(message):
    print(json.dumps(message), flush=True)
