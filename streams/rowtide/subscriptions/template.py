"""A planned query, which all the subscribers share who differ only in pins and arguments."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from rowtide.access.access import Access
from rowtide.arrays import Integers
from rowtide.errors import QueryError
from rowtide.output.forms import relabel, result_schema
from rowtide.queries.visibility import scan_schema
from rowtide.sql.conditions import changing_part
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Duck, Input, Interrupter
from rowtide.sql.lookups import Picks, picked_columns
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import PSEUDO_COLUMNS, Scan, plan_query
from rowtide.sql.source import describe
from rowtide.subscriptions.changes import refuse_reserved
from rowtide.subscriptions.constants import EXTRA, Separated
from rowtide.subscriptions.entries import View
from rowtide.subscriptions.outline import NeedsState, outline, shown_columns
from rowtide.subscriptions.tokens import Offsets
from rowtide_schemas.table import HIDDEN_KEY


class Template:
    schema: pa.Schema
    """Of the results. Like `key_outputs`, it is set by `validate`."""
    key_outputs: Sequence[str] = ()
    """For a follower: the result columns that show the table's key."""

    def __init__(
        self, duck: Duck, access: Access, query: Separated, bindings: Bindings, database: str
    ) -> None:
        shape = outline(query.sql)
        plan = plan_query(shape.select, "continuous", access, database, passing_on=EXTRA)
        [self.scan] = plan.scans
        self.view = _view(self.scan)
        self.pinned = tuple(query.pins)
        self.argument_types = [scan_schema(self.scan).field(name).type for name in query.compared]
        self._duck = duck
        self._select = shape.select
        self._sql = plan.sql
        self._bindings = {name: bindings[name] for name in parse_one(query.sql).placeholders}
        self._picks: Picks | None = None
        if not shape.table.alias_column_names:
            alias = (shape.table.alias or self.scan.table.name.table).lower()
            unstarred = (*self.scan.pseudo_columns, *self.scan.definition.key)
            self._picks = picked_columns(
                shape.select, alias, len(query.pins), self.scan.definition.shown, unstarred
            )
        shown = {(column or "").lower() for _, column in shown_columns(shape.select, self.scan)}
        self._adds_key = self.scan.definition.hides_key and HIDDEN_KEY not in shown
        """A delete has nothing but its key, so a view's hidden one is given even if it is not selected."""
        if self._picks and self._adds_key:
            self._picks = (*self._picks, (HIDDEN_KEY, HIDDEN_KEY))

    @property
    def needs_duck(self) -> bool:
        return self._picks is None or bool(_granted_by(self.scan))

    @property
    def goes_by_key(self) -> bool:
        """Whether the key alone says if a row matches, and no expression can fail for want of the rest."""
        key = set(self.scan.definition.key)
        return self._picks is not None and key >= {*self.pinned, *_granted_by(self.scan)}

    def validate(self, interrupter: Interrupter) -> None:
        nothing = pa.RecordBatch.from_pylist([], scan_schema(self.scan))
        arguments = [pa.array([], type) for type in self.argument_types]
        try:
            self.schema = self._run(nothing, arguments, interrupter)[0].schema
        except QueryError as error:
            # DuckDB knows which functions aggregate: with one, a column outside it is an error.
            if "GROUP BY" in str(error):
                raise NeedsState from None
            raise
        refuse_reserved(self.schema.names)
        if self.view is View.LATEST:
            _require_steady(self._select)
            names = self.schema.names
            self.key_outputs = names[-1:] if self._adds_key else _followed_key(self._select, self.scan, names)

    def evaluate(
        self, rows: pa.RecordBatch, arguments: Sequence[pa.Array], interrupter: Interrupter | None
    ) -> tuple[pa.RecordBatch, Integers]:
        """The results for rows that satisfy the pins, and the index of the row that each came from."""
        if self._picks is None:
            return self._run(rows, arguments, interrupter)
        return relabel(rows.select([column for _, column in self._picks]), self.schema), np.arange(len(rows))

    def _run(
        self, rows: pa.RecordBatch, arguments: Sequence[pa.Array], interrupter: Interrupter | None
    ) -> tuple[pa.RecordBatch, Integers]:
        fields = ["row", *(f"a{number}" for number in range(len(arguments)))]
        extra = pa.StructArray.from_arrays([pa.array(np.arange(len(rows))), *arguments], fields)
        inputs = {
            self.scan.view: Input(rows.append_column(EXTRA, extra), self.scan.definition.schema.columns)
        }
        with self._duck.run(self._sql, self._bindings, inputs, interrupter=interrupter) as answer:
            names, sql_types, results = answer.names[:-1], answer.sql_types[:-1], answer.whole()
        results, sources = results.select(range(len(names))), results[len(names)].field(0)
        if self._adds_key:
            results = results.append_column(HIDDEN_KEY, rows[HIDDEN_KEY].take(sources))
            names, sql_types = [*names, HIDDEN_KEY], [*sql_types, "BLOB"]
        return relabel(results, result_schema(names, results.schema.types, sql_types)), sources.to_numpy()


class Interest(NamedTuple):
    """What one subscriber wants. Those who want the same share one answer."""

    template: Template
    columns: tuple[str, ...]
    values: frozenset[tuple[Any, ...]]
    """Only a row that has one of these in `columns` can match."""
    arguments: tuple[Any, ...]
    since: int | None = None
    window: tuple[Offsets, Offsets] | None = None
    """Only the tuples from the first positions up to the second can match."""


def _granted_by(scan: Scan) -> set[str]:
    """The columns that decide which rows are granted."""
    shares = scan.sight.shares if scan.sight else ()
    return {name for share in shares if share.rows for name in share.rows.columns or PSEUDO_COLUMNS}


def _view(scan: Scan) -> View:
    if scan.reading == "suspense":
        raise QueryError("A continuous query cannot use suspense(). Ask a latest or history query instead.")
    key = scan.table.definition.key
    if scan.reading != "latest":
        return View.GUARDED if key and not _granted_by(scan) <= set(key) else View.TUPLES
    if not key:
        raise NeedsState
    return View.LATEST


def _require_steady(select: exp.Select) -> None:
    if (where := select.args.get("where")) and (changing := changing_part(where)):
        raise QueryError(
            f"A query that follows latest rows cannot filter by {describe(changing)}: they would leave it "
            "with no change to say so. Use latest_retention, or a fixed value."
        )


def _followed_key(select: exp.Select, scan: Scan, outputs: Collection[str]) -> list[str]:
    """Without the table's key among the results, a delete could not say which of them it is of."""
    # A repeated name is given a suffix, so only the first column of that name is known by it.
    sources = dict(reversed(list(shown_columns(select, scan))))
    shown = {name: (sources.get(name.lower()) or "").lower() for name in outputs}
    key = [name.lower() for name in scan.table.definition.key]
    if not set(key) <= set(shown.values()) or (
        scan.sight and not all(map(scan.sight.always_shows, scan.table.definition.key))
    ):
        raise NeedsState
    return [name for name, column in shown.items() if column in key]
