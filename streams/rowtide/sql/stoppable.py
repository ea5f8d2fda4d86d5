"""Lets work that calls DuckDB many times be interrupted as one query can."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event

from rowtide.sql.duck import Aborted, Answer, Duck, Interrupter, Query


class StoppableDuck(Duck):
    """Once interrupted, it stops the one in hand and refuses the rest."""

    def __init__(self, duck: Duck) -> None:
        self._duck = duck
        self._current = Interrupter()
        self._stopped = Event()

    @contextmanager
    def heeding(self, interrupter: Interrupter) -> Iterator[None]:
        def stop() -> None:
            self._stopped.set()
            self._current.interrupt()

        with interrupter.calling(stop):
            yield

    def start(self, query: Query) -> AbstractContextManager[Answer]:
        if self._stopped.is_set():
            raise Aborted("The query was interrupted.")
        return self._duck.start(query._replace(interrupter=self._current))

    def check_syntax(self, sql: str) -> None:
        self._duck.check_syntax(sql)

    def close(self) -> None:
        """What it wraps is the engine's."""
