"""Runs statements for the command line and the shell, and prints what they give."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple, cast

import rowtide
from rowtide.backend import OneTimeKind, place_in_script
from rowtide.output.forms import Row
from rowtide.sql.dialect import Statement, Subscribe, parse
from rowtide.sql.plan import is_query
from rowtide_app.cli.common import Format, UsageError, say, warn
from rowtide_app.cli.printing import print_result, printer
from rowtide_app.cli.sql import Kind

_POLL_SECONDS = 0.2
_ROWS_AT_ONCE = 5000
_MARKS = {
    "reset": "A snapshot follows, in place of any rows before it.",
    "snapshot_end": "That is the whole snapshot. Changes follow.",
}


class Options(NamedTuple):
    kind: Kind
    since: str | None
    limit: int | None
    format: Format
    exact: bool
    resume: str | None
    max_staleness: str | None
    allow_partial: bool


def run_script(db: "rowtide.Connection", script: str, options: Options) -> None:
    statements = parse(script)
    for done, statement in enumerate(statements):
        with place_in_script(done, len(statements)):
            _run(db, statement, options)


def _run(db: "rowtide.Connection", statement: Statement, options: Options) -> None:
    text, tree, _ = statement
    if isinstance(tree, Subscribe) or (options.kind is Kind.continuous and is_query(tree)):
        if options.format is Format.json:
            raise UsageError("A JSON array must end, and a continuous query does not. Use the format jsonl.")
        with db.continuous(text, since=options.since, resume=options.resume) as subscription:
            _follow(subscription, options)
    elif options.resume and is_query(tree):
        raise UsageError("--resume is for continuous queries. Add --kind continuous.")
    else:
        result = db.execute(
            text,
            kind="latest" if options.kind is Kind.continuous else cast(OneTimeKind, options.kind.value),
            since=options.since,
            limit=options.limit,
            max_staleness=options.max_staleness,
            allow_partial=options.allow_partial,
        )
        print_result(result, options.format, exact=options.exact)


def _follow(subscription: "rowtide.Subscription", options: Options) -> None:
    warn(subscription.warnings)
    token, remaining = subscription.token, options.limit
    output = _ChangePrinter(options)
    try:
        with _held_signals() as stop_requested:
            say("Following. Ctrl-C stops.")
            waiting: list[rowtide.Change] = []
            while remaining != 0 and not stop_requested():
                waiting = waiting or subscription.poll(_POLL_SECONDS)
                if not waiting:
                    token = subscription.token
                    continue
                if waiting[0].op in _MARKS:
                    changes = waiting[:1]
                    output.print_mark(waiting[0])
                else:
                    changes = list(takewhile(lambda c: c.op not in _MARKS, waiting[:_ROWS_AT_ONCE]))[
                        :remaining
                    ]
                    output.print_rows(changes)
                    remaining = remaining and remaining - len(changes)
                sys.stdout.flush()
                token, waiting = changes[-1].token, waiting[len(changes) :]
    finally:
        say(f"To go on from here, run rowtide sql with --resume {token}")


class _ChangePrinter:
    """A line of JSON can say what it is. A table needs a column for that, and has no place for a mark."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._is_json = options.format is Format.jsonl
        self._columns: list[str] = []

    def print_mark(self, mark: "rowtide.Change") -> None:
        if self._is_json:
            printer(Format.jsonl, []).print([{"_op": mark.op}])
        else:
            say(_MARKS[mark.op])

    def print_rows(self, changes: "Sequence[rowtide.Change]") -> None:
        if self._columns != list(changes[0].row):
            self._columns = list(changes[0].row)
            self._output = printer(self._options.format, [*self._columns, "_op"], exact=self._options.exact)
        self._output.print([self._with_op(change) for change in changes])

    def _with_op(self, change: "rowtide.Change") -> Row:
        return change.row if self._is_json and change.op == "upsert" else change.row | {"_op": change.op}


@contextmanager
def _held_signals() -> Iterator[Callable[[], bool]]:
    """Put off the first Ctrl-C or SIGTERM, so that the token that is printed matches the rows that were."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
