"""Has DuckDB work out whole groups again, and notes in suspense those for which it cannot."""

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.errors import QueryError
from rowtide.views.changes import beside, concat, nulls
from rowtide.views.groups import Groups
from rowtide.views.operators.base import Failure, Site, Turn, as_json
from rowtide.views.operators.evaluation import attempt, fitting
from rowtide.views.operators.shelf import Shelf
from rowtide.views.ordering import joined
from rowtide.views.plan import Expression, Names, as_written
from rowtide_schemas.arrays import numbers

_FAILING = 255
"""The slot of the groups that are in suspense."""
_NUMBER = pa.schema({"n": pa.int64()})


class Recomputation:
    """No one row is to blame when a function fails on a group, so its result is NULL while it does."""

    def __init__(self, site: Site, slot: int, query: Expression, results: Names) -> None:
        """The query gives `results` and then `n`, once for each `n` of the table `typed`."""
        self._site = site
        self._slot = bytes([slot])
        self._sql = f"{site.typed(query.columns)} {query.sql} ORDER BY n"
        self._results = site.schema(results)
        self._failing = Shelf(site.number, _FAILING, pa.schema([]))

    def run(
        self, turn: Turn, changes: pa.RecordBatch, groups: Groups, rows: pa.RecordBatch, owners: Integers
    ) -> pa.RecordBatch:
        """In the order of `n`. The `rows` are all that the changes' groups have, and `owners` says whose."""
        errors: dict[int, QueryError] = {}
        answer = self._by_halves(rows, owners, errors)
        if errors:
            answer = answer.sort_by("n")
        self._report(turn, changes, groups, errors)
        return answer.select(self._results.names)

    def _by_halves(
        self, rows: pa.RecordBatch, owners: Integers, errors: dict[int, QueryError]
    ) -> pa.RecordBatch:
        if not isinstance(answer := attempt(self._evaluate, rows), QueryError):
            return answer
        if not errors:
            # What fails with no rows at all is no group's fault, and stops the view.
            self._evaluate(rows[:0])
        first, last = int(owners.min()), int(owners.max())
        if first == last:
            errors[first], asked = answer, np.unique(numbers(rows["n"]))
            return beside(nulls(self._results, len(asked)), pa.record_batch([asked], schema=_NUMBER))
        lower = owners <= (first + last) // 2
        return concat([self._by_halves(rows.filter(half), owners[half], errors) for half in (lower, ~lower)])

    def _evaluate(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        answer = self._site.duck.evaluate(self._sql, rows=rows)
        answer = pa.record_batch(answer.columns, schema=pa.schema([*self._results, *_NUMBER]))
        if not fitting(answer).all():
            raise QueryError("it would be larger than 1 MB")
        return answer

    def _report(
        self, turn: Turn, changes: pa.RecordBatch, groups: Groups, errors: dict[int, QueryError]
    ) -> None:
        keys = joined(self._slot, groups.keys)
        failed_before, _ = self._failing.get(turn.state, keys)
        mended = [group for group in np.flatnonzero(failed_before).tolist() if group not in errors]
        if not errors and not mended:
            return
        for which, write in ((mended, self._failing.remove), ([*errors], self._failing.put)):
            write(turn.state, keys.take(np.array(which, np.int64)), nulls(self._failing.schema, len(which)))
        shown = dict(zip(errors, as_json(changes.take(groups.lasts()[[*errors]])), strict=True))
        names = " and ".join(map(as_written, self._results.names))
        for group in (*mended, *errors):
            reason = f"{names} is NULL for this row's group: {as_written(str(errors.get(group, '')))}"
            entry_id = self._site.entry_id(keys[group].as_py())
            turn.failures.append(Failure(entry_id, "view", reason, "an expression", 0, shown.get(group)))
