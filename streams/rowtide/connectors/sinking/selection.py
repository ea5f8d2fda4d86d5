"""A sink's SELECT: a filter and a transform of one table, applied a batch at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from rowtide.access.access import Access
from rowtide.arrays import Integers, pick
from rowtide.clock import micros
from rowtide.connectors.events import Changes, Op, Shape
from rowtide.connectors.marks import has_one_order
from rowtide.connectors.sinking.taken import Taken
from rowtide.engine import Engine
from rowtide.errors import QueryError, SchemaError
from rowtide.log import Positions
from rowtide.queries.visibility import scan_schema, with_pseudo_columns
from rowtide.sql.conditions import changing_part, refuse_private_functions
from rowtide.sql.duck import Aborted, Input
from rowtide.sql.plan import Scan, plan_query
from rowtide.sql.source import describe
from rowtide.subscriptions.constants import EXTRA
from rowtide.subscriptions.outline import NeedsState, outline, shown_columns
from rowtide.tuples import headers
from rowtide.views.types import storable
from rowtide_schemas import arrays
from rowtide_schemas.conform import conform_column
from rowtide_schemas.schema import Column
from rowtide_schemas.table import HIDDEN_KEY

_THROUGH_A_VIEW = "Make that a materialized view, and have the sink select from the view."


class Selected(NamedTuple):
    changes: Changes[pa.RecordBatch]
    rows: Integers
    """The index of the tuple that each change came from."""
    failures: dict[int, str]
    """The reason for each tuple on which an expression fails."""


class Selection:
    """For the table as it is now. A bare name means its latest rows, as it does in a view."""

    def __init__(self, engine: Engine, sql: str, database: str) -> None:
        select = _select(sql)
        plan = plan_query(select, "latest", Access(engine, None), database, passing_on=EXTRA)
        [self._scan] = plan.scans
        self.table, definition = self._scan.table, self._scan.table.definition
        is_history = not self._scan.reads_store
        if self._scan.reading == "suspense":
            raise QueryError("A sink cannot read suspense().")
        if self._scan.reading == "latest" and definition.options.latest_retention:
            raise QueryError(
                f"Rows of {self.table.name} expire, and a sink would not hear. {_THROUGH_A_VIEW}"
            )
        self.topic = self.table.tuples if is_history or has_one_order(definition) else self.table.latest
        """Where tuples may lose to earlier ones, only the winners are read."""
        found = (definition.schema.find(node.name) for node in select.find_all(exp.Identifier))
        self.named = sorted({column.name for column in found if column})
        self._duck, self._sql = engine.view_duck, plan.sql
        nothing = pa.RecordBatch.from_pylist([], scan_schema(self._scan))
        _, _, types = self._run(nothing)
        self._sources = _sources(select, self._scan, types)
        columns = [self._column(name, sql_type) for name, sql_type in types]
        if definition.hides_key and HIDDEN_KEY not in self._sources.values():
            columns, self._sources[HIDDEN_KEY] = [*columns, definition.column(HIDDEN_KEY)], HIDDEN_KEY
        self.filters = bool(select.args.get("where"))
        self._only_picks = not self.filters and len(self._sources) == len(columns)
        shown = {column: name for name, column in reversed(self._sources.items())}
        key = [shown[name] for name in definition.key] if shown.keys() >= set(definition.key) else []
        if not (key or is_history):
            raise QueryError(
                f"A replica needs the table's key, so select {', '.join(definition.key)} unchanged. "
                f"For every tuple, select from history({self.table.name.table})."
            )
        options = {"event_time": shown.get(definition.options.event_time or "")}
        self.shape = Shape(self.table.name.table, columns, key, is_history, options)

    async def beginning(self, engine: Engine) -> Positions:
        """The first tuples that have not expired, or for a history the first that are archived."""
        retention = self.table.definition.options.history_retention
        since = max(0, await engine.clock.now() - micros(retention) // 1000) if retention else None
        first = await engine.log.starts(self.topic.partitions, since=since if self.shape.is_history else None)
        if self.shape.is_history and (archive := engine.catalog.archives.whole(self.table)):
            chains = await engine.archives.chains(archive)
            return {each: min(at, chains[each.number].start) for each, at in first.items()}
        return first

    def apply(self, taken: Taken) -> Selected:
        """In a replica, a row that fails the filter is a delete. A delete is never filtered out."""
        pseudo = self._scan.pseudo_columns
        rows = with_pseudo_columns(taken.rows, pseudo, lambda: taken.times, lambda: taken.origins)
        deleted, failures = taken.deleted, dict[int, str]()
        passed, computed = np.flatnonzero(~deleted), dict[str, pa.Array]()
        if not self._only_picks:
            passed, computed = self._computed(rows, passed, failures)
        upserted = ~arrays.all_but(passed, len(rows))
        if self.shape.is_history:
            wanted = upserted | (deleted & bool(self.shape.key))
        else:
            wanted = np.ones(len(rows), bool)
        wanted[list(failures)] = False
        chosen = np.flatnonzero(wanted)
        upserted, columns = upserted[chosen], {}
        for column in self.shape.columns:
            if source := self._sources.get(column.name):
                values, places = rows[source], chosen
            else:
                values, places = computed[column.name], np.searchsorted(passed, chosen) * upserted
            is_whole = column.name in self.shape.key or upserted.all()
            if is_whole:
                columns[column.name] = pick(values, places)
            else:
                columns[column.name] = values.take(pa.array(places, mask=~upserted))
        ops = np.where(upserted, Op.UPSERT, Op.DELETE).astype(np.uint8)
        times, origins = pa.array(taken.times[chosen]), pick(taken.origins, chosen)
        changes = Changes(
            self.shape.name,
            pa.record_batch(columns),
            ops,
            times=times,
            origins=headers.origin_text(origins),
            stamps=pick(taken.stamps, chosen),
        )
        return Selected(changes, chosen, failures)

    def _computed(
        self, rows: pa.RecordBatch, living: Integers, failures: dict[int, str]
    ) -> tuple[Integers, dict[str, pa.Array]]:
        """The rows that pass the filter, and their computed columns."""
        results, passed = self._evaluated(rows, living, failures)
        computed = {}
        for column, values in zip(self.shape.columns, results.columns, strict=False):
            if column.name not in self._sources:
                computed[column.name], faults = conform_column(values, column)
                failures |= {int(passed[fault.row]): str(fault) for fault in faults}
        return passed, computed

    def _evaluated(
        self, rows: pa.RecordBatch, indexes: Integers, failures: dict[int, str]
    ) -> tuple[pa.RecordBatch, Integers]:
        try:
            results, passed, _ = self._run(pick(rows, indexes))
        except Aborted:
            raise
        except QueryError as error:
            if not len(indexes):
                raise
            if len(indexes) == 1:
                failures[int(indexes[0])] = str(error)
                return self._evaluated(rows, indexes[:0], failures)
            halves = [self._evaluated(rows, half, failures) for half in np.array_split(indexes, 2)]
            return pa.concat_batches([each for each, _ in halves]), np.concatenate(
                [each for _, each in halves]
            )
        order = np.argsort(passed)
        return results.take(order), indexes[passed[order]]

    def _run(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Integers, list[tuple[str, str]]]:
        numbered = rows.append_column(EXTRA, pa.array(np.arange(len(rows))))
        inputs = {self._scan.view: Input(numbered, self._scan.definition.schema.columns)}
        try:
            with self._duck.run(self._sql, None, inputs) as answer:
                results = answer.whole()
        except QueryError as error:
            if "GROUP BY" in str(error) and not len(rows):
                raise QueryError(
                    f"A sink sees one tuple at a time, so cannot aggregate. {_THROUGH_A_VIEW}"
                ) from None
            raise
        types = list(zip(answer.names, answer.sql_types, strict=True))[:-1]
        return results.select(range(len(types))), results.columns[-1].to_numpy(), types

    def _column(self, name: str, sql_type: str) -> Column:
        """One that is passed on unchanged keeps its default, its former names and its native type."""
        if held := self.table.definition.schema.find(self._sources.get(name, "")):
            return held if held.name == name else replace(held, name=name, aliases=())
        try:
            return replace(Column.from_sql("computed", storable(sql_type)), name=name)
        except SchemaError:
            raise QueryError(f"A sink cannot write {name[:120]}, which is {sql_type}. CAST it.") from None


def _select(sql: str) -> exp.Select:
    try:
        select = outline(sql).select
    except NeedsState:
        raise QueryError(
            f"A sink's SELECT only filters and transforms one table. {_THROUGH_A_VIEW}"
        ) from None
    if select.find(exp.Placeholder):
        raise QueryError("A sink's SELECT takes no parameters.")
    if changing := changing_part(select):
        raise QueryError(f"A sink must always give the same answer, so it cannot use {describe(changing)}.")
    refuse_private_functions(select, "A sink")
    return select


def _sources(select: exp.Select, scan: Scan, types: list[tuple[str, str]]) -> dict[str, str]:
    """For each result that shows a column unchanged, that column."""
    names = [name.lower() for name, _ in types]
    for name in (name for name in names if names.count(name) > 1):
        raise QueryError(f"The SELECT has two columns called {name}. Rename one with AS.")
    shown, schema = dict(reversed(list(shown_columns(select, scan)))), scan_schema(scan)
    spelt = {name.lower(): name for name in schema.names}
    found = ((name, spelt.get((shown.get(name.lower()) or "").lower())) for name, _ in types)
    return {name: column for name, column in found if column}
