"""DuckDB in child processes, for a server."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event

import pyarrow as pa

from rowtide.capacity import BATCH_PROCESSES, QUERY_PROCESSES
from rowtide.errors import LimitExceeded
from rowtide.settings import Limits
from rowtide.sql.duck import Aborted, Answer, Duck, Input, Interrupter, Query, Stream
from rowtide.sql.in_process import casts
from rowtide.sql.sandbox.allowance import Allowance
from rowtide.sql.sandbox.call import Call
from rowtide.sql.sandbox.pool import Pool
from rowtide.sql.sandbox.wire import Job, Table, pack

_TURN_SECONDS = 1.0
"""How long work on one batch may keep a child that others are waiting for."""
_INTERRUPTED = "The query was interrupted."


class SandboxedDuck(Duck):
    def __init__(self, limits: Limits, *, per_batch: bool) -> None:
        self._allowance = Allowance(limits, per_batch)
        self._pool = Pool(self._allowance.setup(), BATCH_PROCESSES if per_batch else QUERY_PROCESSES)
        self._calls: set[Call] = set()

    @contextmanager
    def start(self, query: Query) -> Iterator[Answer]:
        tables = [_table(name, given) for name, given in query.inputs.items()]
        job = Job(query.sql, dict(query.bindings), tables, query.other_columns)
        with self._call(job, [rows for rows, _ in query.inputs.values()], query.interrupter) as call:
            yield call.answer()

    def check_syntax(self, sql: str) -> None:
        with self._call(Job(sql, only_parse=True), [], Interrupter()) as call:
            call.wait()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _call(self, job: Job, streams: Sequence[Stream], interrupter: Interrupter) -> Iterator[Call]:
        interrupted, seconds = Event(), self._allowance.seconds

        def waiting(queued: float) -> None:
            nonlocal seconds
            if interrupted.is_set():
                raise Aborted(_INTERRUPTED)
            if self._allowance.per_batch:
                self._make_room()
            elif (seconds := self._allowance.seconds - queued) <= 0:
                raise self._allowance.out_of_time()

        with interrupter.calling(interrupted.set):
            child = self._pool.take(waiting)
        self._calls.add(call := Call(child, self._allowance, seconds, streams))
        fit = False
        try:
            with interrupter.calling(lambda: call.stop(Aborted(_INTERRUPTED))):
                call.start(job)
                yield call
        finally:
            try:
                fit = call.finish()
            finally:
                self._calls.remove(call)
                (self._pool.give_back if fit else self._pool.replace)(child)

    def _make_room(self) -> None:
        """When slow expressions hold every child, it is the slowest that fails, not those who wait."""
        calls = self._calls.copy()
        if len(calls) == BATCH_PROCESSES:
            oldest = min(calls, key=lambda call: call.began)
            if time.monotonic() - oldest.began > _TURN_SECONDS:
                oldest.stop(
                    LimitExceeded(
                        f"An expression ran past the time limit of {_TURN_SECONDS:g} s for one batch of rows "
                        "while others were waiting. Simplify it."
                    )
                )


def _table(name: str, given: Input) -> Table:
    rows, columns = given
    if isinstance(rows, pa.RecordBatch | pa.Table):
        return Table(name, casts(columns), bytes(pack(rows)), pulled=False)
    return Table(name, casts(columns), rows.schema.serialize().to_pybytes(), pulled=True)
