"""One run of a subscriber's dataflow, with its state. Its calls block, and come one at a time."""

from collections.abc import Sequence

import numpy as np

from rowtide.arrays import binary
from rowtide.clock import now_micros
from rowtide.errors import LimitExceeded, QueryError
from rowtide.output.forms import relabel
from rowtide.settings import Limits, shown_size
from rowtide.sql.duck import Duck, Interrupter
from rowtide.sql.stoppable import StoppableDuck
from rowtide.state import Store
from rowtide.subscriptions.changes import UPSERT, Matches
from rowtide.subscriptions.entries import blank
from rowtide.subscriptions.stateful.planning import Compiled
from rowtide.views.dataflow import Arrival, Dataflow, Outcome
from rowtide.views.operators.base import Failure
from rowtide.views.operators.shelf import Shelf
from rowtide.views.ordering import after, keys_of

_SNAPSHOT = 2**16 - 1
"""In place of an operator's number, in the state."""
_PAGE_BYTES = 256 * 1024
_MAX_FAILURES = 10_000


class Computation:
    """Until `finish_snapshot`, results are netted in the state, from which they are then read in pages."""

    def __init__(self, compiled: Compiled, duck: Duck, state: Store, limits: Limits | None) -> None:
        self._plan, self._schema = compiled.plan, compiled.schema
        self._duck = StoppableDuck(duck)
        self._state = state
        self._limits = limits
        self._dataflow = Dataflow(self._plan, self._duck, memory=limits.max_query_memory if limits else None)
        self._snapshot = Shelf(_SNAPSHOT, 0, self._schema)
        self._row_bytes = 1
        self._unread = binary([b""])
        self._failing: dict[str, str] = {}
        self._now = 0

    def gather(self, arrivals: Sequence[Arrival], interrupter: Interrupter) -> None:
        """Take a step towards the snapshot."""
        rows, deleted, _, _ = self._step(arrivals, interrupter)
        if len(rows):
            keys, rows = keys_of(rows, self._plan.key), relabel(rows, self._schema)
            self._row_bytes = max(self._row_bytes, rows.nbytes // len(rows))
            self._snapshot.remove(self._state, keys.filter(deleted), rows.filter(deleted))
            self._snapshot.put(self._state, keys.filter(~deleted), rows.filter(~deleted))
        self._require_room()

    def finish_snapshot(self, interrupter: Interrupter) -> None:
        self.gather((), interrupter)
        self._require_no_failure()

    def next_page(self, _: Interrupter) -> Matches | None:
        count = _PAGE_BYTES // self._row_bytes or 1
        keys, rows = self._snapshot.scan(self._state, self._unread, binary([b"\xff"]), limit=count)
        if not len(keys):
            return None
        self._snapshot.remove(self._state, keys, rows)
        self._unread = after(keys[-1:])
        return Matches.all(UPSERT, rows)

    def advance(self, arrivals: Sequence[Arrival], interrupter: Interrupter) -> Matches:
        """Take a step after the snapshot."""
        rows, deleted, _, _ = self._step(arrivals, interrupter)
        self._require_no_failure()
        self._require_room()
        rows = blank(relabel(rows, self._schema), deleted, but=self._plan.key)
        return Matches(rows, deleted.astype(np.int8))

    def _note(self, failures: Sequence[Failure]) -> None:
        """A row that fails may yet be retracted, as a sum may be that only part of the history has made."""
        for failure in failures:
            if failure.row is None:
                self._failing.pop(failure.id, None)
            else:
                self._failing[failure.id] = failure.reason
        if len(self._failing) > _MAX_FAILURES:
            self._require_no_failure()

    def _step(self, arrivals: Sequence[Arrival], interrupter: Interrupter) -> Outcome:
        self._now = max(self._now, now_micros())
        with self._duck.heeding(interrupter):
            outcome = self._dataflow.step(self._state, self._now, arrivals)
        self._note(outcome.failures)
        return outcome

    def _require_no_failure(self) -> None:
        if self._failing:
            raise QueryError(next(iter(self._failing.values())))

    def _require_room(self) -> None:
        if self._limits and self._state.size > self._limits.max_query_state:
            raise LimitExceeded(
                f"The query's state is past the size limit of {shown_size(self._limits.max_query_state)}. "
                "Narrow it, make it a materialized view, or raise the server's ROWTIDE_MAX_QUERY_STATE."
            )
