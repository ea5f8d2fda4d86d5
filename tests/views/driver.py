"""Runs a plan's tasks with no log: tuples and messages wait in queues until a test lets them through."""

import math
from collections import defaultdict, deque
from contextlib import ExitStack
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from rowtide.arrays import binary
from rowtide.output.forms import relabel, result_schema
from rowtide.queries.visibility import record_schema, scan_schema
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Input
from rowtide.sql.plan import plan_query
from rowtide.state import scratch_state
from rowtide.views.compiling import compile_view
from rowtide.views.dataflow import Dataflow
from rowtide.views.operators.sources import Appended, Contended
from rowtide.views.plan import Plan

START = datetime(2026, 1, 1, tzinfo=UTC)
SECOND = 1_000_000


def micros(moment):
    return round(moment.timestamp() * SECOND)


class Tables:
    """What has been published, and DuckDB's one-time answers over it."""

    def __init__(self, session):
        self.session = session
        self.definitions = {table.name.table: table.definition for table in session.access.tables()}
        self.logs = defaultdict(list)
        """By table and partition: each tuple's stamp, key and row, which is None for a delete."""
        self.now = micros(START)
        self._count = 0

    def publish(self, table, row, *, partition=None, delete=False):
        definition, self._count = self.definitions[table], self._count + 1
        dated = row.get(definition.options.event_time)
        time = micros(dated) if dated else self.now
        key = repr([row[name] for name in definition.key]).encode()
        if partition is None:
            partition = (sum(key) if definition.key else self._count) % definition.options.partitions
        row = None if delete else {**row, "_ts": time, "_origin": None}
        self.logs[table, partition].append(((time, self._count), key, row))

    def rows(self, table, reading, without=()):
        tuples = sorted(
            each
            for (name, partition), log in self.logs.items()
            for offset, each in enumerate(log)
            if name == table and f"main.{name}-{partition}-{offset}" not in without
        )
        options = self.definitions[table].options
        if reading == "latest" and self.definitions[table].key:
            oldest = (
                self.now - options.latest_retention.total_seconds() * SECOND
                if options.latest_retention
                else 0
            )
            tuples = [
                each
                for each in {key: (s, key, row) for s, key, row in tuples}.values()
                if each[0][0] >= oldest
            ]
        return [row for _, _, row in tuples if row]

    def batch(self, table, rows):
        pseudo = [pa.field("_ts", pa.timestamp("us", "UTC")), pa.field("_origin", pa.string())]
        return pa.RecordBatch.from_pylist(rows, pa.schema([*self.definitions[table].schema.arrow, *pseudo]))

    def answer(self, sql, without=()):
        plan = plan_query(parse_one(sql).tree, "latest", self.session.access, "main")
        inputs = {}
        for scan in plan.scans:
            rows = self.batch(scan.table.name.table, self.rows(scan.table.name.table, scan.reading, without))
            inputs[scan.view] = Input(rows.select(scan_schema(scan).names), record_schema(scan).columns)
        with self.session.duck.run(plan.sql, None, inputs) as answer:
            return as_tuples(answer.whole())


class Cluster(ExitStack):
    def __init__(self, tables, sql, *, tasks=1, plan=None, **options):
        super().__init__()
        self.tables, self.sql = tables, sql
        self.plan = plan or compile_view(
            parse_one(sql), tables.session.access, "main", tables.session.duck, **options
        )
        sources = tuple(each.model_copy(update={"created": micros(START)}) for each in self.plan.sources)
        self.plan = plan or self.plan.model_copy(update={"sources": sources})
        self.states = [self.enter_context(scratch_state()) for _ in range(tasks)]
        self.flows = [Dataflow(self.plan, tables.session.duck, task, tasks) for task in range(tasks)]
        self.inboxes = [deque() for _ in range(tasks)]
        self.result, self.suspense = {}, {}
        self.changes = []
        """Every row that was given, and whether as a delete."""
        self._positions = defaultdict(int)
        self._owners = {}

    @property
    def rows(self):
        return list(self.result.values())

    def places(self, task):
        return [
            (number, partition)
            for number, source in enumerate(self.plan.sources)
            for partition in range(task, source.partitions, len(self.flows))
        ]

    def unread(self, place):
        table = self.plan.sources[place[0]].table.removeprefix("main.")
        return self.tables.logs[table, place[1]][self._positions[place] :]

    def step(self, task, take=lambda waiting: waiting, paused=()):
        """`take` says how many of those waiting in each queue are let through."""
        places = [place for place in self.places(task) if place not in paused]
        arrivals = filter(None, (self._read(place, take(len(self.unread(place)))) for place in places))
        arrivals, inbox = list(arrivals), self.inboxes[task]
        messages = [inbox.popleft() for _ in range(take(len(inbox)))]
        drained = [place for place in places if not self.unread(place)]
        outcome = self.flows[task].step(self.states[task], self.tables.now, arrivals, messages, drained)
        for receiver, content in outcome.messages:
            self.inboxes[receiver].append(content)
        for failure in outcome.failures:
            if failure.row is None:
                del self.suspense[failure.id]
            else:
                self.suspense[failure.id] = failure
        keys = [*map(repr, as_tuples(outcome.rows.select(self.plan.key)))]
        assert len(set(keys)) == len(keys)
        shown = as_tuples(outcome.rows.select(list(self.plan.outputs)))
        for key, row, deleted in zip(keys, shown, outcome.deleted.tolist(), strict=True):
            assert self._owners.setdefault(key, task) == task, "Two tasks could race to write one key."
            self.changes.append((row, deleted))
            if deleted:
                before = self.result.pop(key)
                assert repr(before) == repr(row) or [before] == rounded([row])
            else:
                self.result[key] = row

    def settle(self, **options):
        for task in range(len(self.flows)):
            self.step(task, **options)
        while any(self.inboxes):
            self.step(next(task for task, inbox in enumerate(self.inboxes) if inbox), **options)

    def wait(self, seconds, **options):
        self.tables.now += seconds * SECOND
        # The tasks hear that all are quiet, and then act on it.
        for _ in range(2):
            self.settle(**options)

    def skip_to_the_end(self):
        for task in range(len(self.flows)):
            for place in self.places(task):
                self._positions[place] += len(self.unread(place))

    def stored(self, task):
        return self.states[task].scan(binary([b""]), binary([b"\xff"]))

    def restart(self, task):
        """With nothing but the plan as the catalog has it, and the state as the changelog has it."""
        entries, self.states[task] = self.stored(task), self.enter_context(scratch_state())
        self.states[task].put(*entries)
        plan = Plan.model_validate_json(self.plan.model_dump_json())
        self.flows[task] = Dataflow(plan, self.tables.session.duck, task, len(self.flows))

    def check(self):
        expected = self.tables.answer(self.sql, without=self.suspense)
        assert rounded(self.rows) == rounded(expected)

    def _read(self, place, count):
        source, tuples = self.plan.sources[place[0]], self.unread(place)[:count]
        if not tuples:
            return None
        table, first = source.table.removeprefix("main."), self._positions[place]
        self._positions[place] += len(tuples)
        if not source.keyed:
            offsets = np.array([first + n for n, (_, _, row) in enumerate(tuples) if row], np.int64)
            rows = self.tables.batch(table, [row for _, _, row in tuples if row])
            return Appended(*place, rows, offsets, self.tables.now)
        stamps, keys, rows = zip(*{each[1]: each for each in sorted(tuples)}.values(), strict=True)
        return Contended(
            place[0],
            binary(keys),
            binary([time.to_bytes(8) + count.to_bytes(8) for time, count in stamps]),
            np.array([time for time, _ in stamps]),
            np.array([row is not None for row in rows]),
            self.tables.batch(table, [row for row in rows if row]),
        )


def as_tuples(batch):
    plain = relabel(batch, result_schema(batch.schema.names, batch.schema.types, [""] * batch.num_columns))
    return list(zip(*(column.to_pylist() for column in plain.columns), strict=True))


def rounded(rows):
    """In order, and as text with floats to nine digits. A row may be such text already."""

    def plain(value):
        if isinstance(value, float):
            return "nan" if math.isnan(value) else float(f"{value:.9g}") + 0.0
        return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value

    return sorted(row if isinstance(row, str) else repr([*map(plain, row)]) for row in rows)
