"""A third party's connectors, whose other systems are lists in memory, for testing what runs them."""

import time
from dataclasses import dataclass, field

import numpy as np

from rowtide.connectors import Changes, Column, Commit, Op, Options, RowRefused, Shape, Sink, Source, Url

SYSTEMS = {}


def shape(table="item", key=("id",), **types):
    types = types or {"id": "BIGINT", "name": "TEXT"}
    return Shape(table, [Column.from_sql(*each) for each in types.items()], key)


def changes(*rows, table="item", **others):
    """Each row is an op and a dict."""
    return Changes(table, [row for _, row in rows], np.array([op for op, _ in rows], np.uint8), **others)


def upserts(ids, name="a", op=Op.UPSERT, table="item"):
    return changes(*((op, {"id": each, "name": name}) for each in ids), table=table)


@dataclass
class Script:
    """A commit's position is its index. An exception is raised once."""

    shapes: list = field(default_factory=lambda: [shape()])
    events: list = field(default_factory=list)
    attached: bool = False
    error: Exception | None = None
    given: int = 0

    def commit(self, *events):
        self.events += [*events, Commit(str(len(self.events) + len(events) + 1))]


@dataclass
class Target:
    rows: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    position: str | None = None
    states: list = field(default_factory=list)
    """The rows after each commit."""
    shape: Shape | None = None
    refuses: object = lambda row: False
    error: Exception | None = None
    undone: int = 0


class ScriptedOptions(Options):
    system: str
    url: Url | None = None


class ScriptedSource(Source):
    Options = ScriptedOptions
    is_database = True

    @property
    def script(self):
        script = SYSTEMS[self.options.system]
        if script.error:
            raise script.error
        return script

    def discover(self):
        return self.script.shapes

    def attach(self, shapes):
        self.script.attached = True

    def detach(self):
        self.script.attached = False

    def read(self, position):
        yield from self.script.shapes
        index = committed = int(position or 0)
        while True:
            if index == len(self.script.events):
                time.sleep(0.01)
                yield Commit(str(index), caught_up=True) if index == committed else self.script.shapes[0]
                continue
            event, index = self.script.events[index], index + 1
            self.script.given = index
            if isinstance(event, Exception):
                self.script.events[index - 1] = self.script.shapes[0]
                raise event
            committed = index if isinstance(event, Commit) else committed
            yield event


class ScriptedSink(Sink):
    Options = ScriptedOptions

    def open(self, shape, position):
        self.target, self.written = SYSTEMS[self.options.system], []
        self.target.shape = shape
        return self.target.position

    def write(self, changes):
        if self.target.error:
            raise self.target.error
        rows = list(zip(changes.are(Op.DELETE).tolist(), changes.rows.to_pylist(), strict=True))
        if any(self.target.refuses(row) for is_delete, row in rows if not is_delete):
            raise RowRefused("not wanted here")
        self.written += rows

    def commit(self, position):
        target = self.target
        for is_delete, row in self.written:
            key = tuple(row[name] for name in target.shape.key)
            target.history.append((is_delete, row))
            if is_delete:
                target.rows.pop(key, None)
            else:
                target.rows[key] = row
        target.position, self.written = position, []
        target.states.append(dict(target.rows))

    def close(self):
        if getattr(self, "written", None):
            self.target.undone += 1


class StepwiseSink(ScriptedSink):
    """Its target's history has each change's op, row and row before."""

    has_transactions = False
    remembers = True
    most_rows = 3

    def open(self, shape, position):
        super().open(shape, position)
        return position

    def write(self, changes):
        ops = [Op(each).name.lower() for each in np.broadcast_to(changes.ops, len(changes))]
        rows, before = (
            [tuple(row.values()) for row in each.to_pylist()] for each in (changes.rows, changes.before)
        )
        if any(map(self.target.refuses, rows)):
            raise RowRefused("not wanted here")
        self.target.history += zip(ops, rows, (row if any(row) else None for row in before), strict=True)
        if self.target.error:
            raise self.target.error
