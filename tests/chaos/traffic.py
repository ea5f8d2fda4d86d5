"""Tells publishers what to send, and keeps what subscribers were given."""

import json
import time
from collections import defaultdict

from tests.chaos.checker import Publish
from tests.chaos.workload import STATES, STREAMS, TABLES

_SIZES = range(2, 9)


class Publisher:
    """With an idempotency key it sends a range until that is acknowledged. With none it sends each once."""

    def __init__(self, process, url, random, *, atomic, keyed=False):
        self.process = process
        self.publishes = []
        self._random = random
        self._atomic, self._keyed = atomic, keyed
        self._last = {table: Publish(table, process.name, range(0), acknowledged=True) for table in TABLES}
        self._acknowledged_since = dict.fromkeys(TABLES, 0.0)
        self._made_at = dict(self._acknowledged_since)
        self._wanted_since = 0.0
        self._in_flight = None
        manner = {"name": process.name, "atomic": atomic, "keyed": keyed}
        process.arguments = lambda: ["publisher", url, json.dumps(manner)]
        process.on_line, process.on_death = self._answered, self._died

    def publish(self):
        """Have it go on until each table has acknowledged a range that is newer than this call."""
        self._wanted_since = time.monotonic()
        self._send()

    @property
    def is_done(self):
        return min(self._acknowledged_since.values()) >= self._wanted_since

    def _send(self):
        if self._in_flight or self.is_done or not self.process.is_running:
            return
        start = max(each.numbers.stop for each in self._last.values())
        numbers = range(start, start + self._random.choice(_SIZES))
        for table, last in self._last.items():
            if last.acknowledged or not self._keyed:
                self._last[table] = Publish(table, last.publisher, numbers, self._atomic, self.process.starts)
                self._made_at[table] = time.monotonic()
                self.publishes.append(self._last[table])
        self._in_flight = dict(self._last)
        bounds = {table: (each.numbers.start, each.numbers.stop) for table, each in self._last.items()}
        self.process.tell(json.dumps(bounds))

    def _answered(self, line):
        for table in json.loads(line):
            self._in_flight[table].acknowledged = True
            self._acknowledged_since[table] = self._made_at[table]
        self._in_flight = None
        self._send()

    def _died(self):
        self._in_flight = None


class Subscriber:
    """One that is started again resumes from its last tokens."""

    def __init__(self, process, url):
        self.process = process
        self._tokens = {}
        self._streams = {query: [] for query in STREAMS}
        self._states = defaultdict(dict)
        process.arguments = lambda: ["subscriber", url, json.dumps(self._tokens)]
        process.on_line = self._heard

    @property
    def seen(self):
        return self._streams | {query: list(self._states[query].values()) for query in STATES}

    def _heard(self, line):
        query, self._tokens[query], changes = json.loads(line)
        for op, key, values in changes:
            if query in STREAMS:
                self._streams[query].append(tuple(values))
            elif op == "upsert":
                self._states[query][key] = tuple(values)
            elif op == "delete":
                self._states[query].pop(key, None)
            elif op == "reset":
                self._states[query].clear()
