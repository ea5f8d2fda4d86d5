"""A producer or a replica, asked in its table's terms."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import cached_property, reduce

import pyarrow as pa

from rowtide.arrays import keep
from rowtide.catalog import Table
from rowtide.catalog.producers import Producer
from rowtide.connectors.foreign import Given, Request
from rowtide.errors import Error, QueryError
from rowtide.mediation.links import Link
from rowtide.mediation.roster import Member
from rowtide.predicates import Predicate
from rowtide.predicates.matching import matching
from rowtide.publishing.inputs import InputBatch
from rowtide.sql.conditions import Condition, columns_named, verdict
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Duck
from rowtide.sql.needs import Need
from rowtide.tolerance import shown_seconds
from rowtide_schemas.conform import conform_column

_INLINE_ROWS = 64
"""Below this, handing the work to a thread costs more than doing it."""


class Unanswered(Error):
    """`summary` is for anyone. The message may name hosts and files, and is for admins."""

    def __init__(self, entry: Producer, summary: str, cause: str = "") -> None:
        super().__init__(f"{summary}: {cause.rstrip('.')}" if cause else summary)
        self.entry = entry
        self.summary = summary


class BadRow(QueryError):
    """The message may quote a value that the caller has not been granted, and `summary` does not."""

    def __init__(self, summary: str, cause: str) -> None:
        super().__init__(f"{summary}: {cause.rstrip('.')}.")
        self.summary = f"{summary}."


class Supplier:
    """Its rows are those of its source that satisfy its predicate, and a replica's its original's too."""

    def __init__(self, table: Table, link: Link, duck: Duck, *members: Member) -> None:
        self.table = table
        self.member = members[0]
        self.entry = members[0].entry
        self._link = link
        self._duck = duck
        self._members = members
        self._predicate = reduce(Predicate.__and__, (each.predicate for each in members))
        pinned = {name: value for each in members for name, value in each.pinned.items()}
        self._fixed = {name: value for name, value in pinned.items() if name not in self.entry.columns}

    @property
    def columns(self) -> set[str]:
        return {*self.entry.columns, *self._fixed}

    async def rows(self, need: Need) -> AsyncGenerator[pa.RecordBatch]:
        """Just those of the plain part of `need.where`, in its columns and perhaps others."""
        request, left = self._request(need), need.limit
        if not request.where.cases:
            return
        async with aclosing(self._link.scan(self.entry, request)) as batches:
            while left is None or left > 0:
                async with self.answering():
                    given = await anext(batches, None)
                if given is None:
                    return
                rows = given.rows if isinstance(given, InputBatch) else given
                if len(rows) < _INLINE_ROWS and not self._conditions:
                    batch = self._fitted(given, need)
                else:
                    batch = await asyncio.to_thread(self._fitted, given, need)
                yield batch[:left]
                left = left and left - len(batch)

    async def explain(self, need: Need) -> str:
        async with self.answering():
            return await self._link.explain(self.entry, self._request(need))

    async def version(self) -> str | None:
        """Text that differs whenever its rows do, if that can be told cheaply."""
        async with self.answering():
            return await self._link.version(self.entry)

    @asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.entry.timeout):
                yield
        except TimeoutError:
            raise Unanswered(self.entry, f"timed out after {shown_seconds(self.entry.timeout)}") from None
        except Unanswered:
            raise
        except Error as error:
            raise Unanswered(self.entry, "did not answer", str(error)) from None

    @cached_property
    def _conditions(self) -> list[Condition]:
        """The predicates that only DuckDB can judge."""
        texts = (each.entry.where for each in self._members if not self._predicate.plain.is_exact)
        schema = self.table.definition.schema
        return [
            Condition(f"({text}) IS TRUE", text, columns_named(parse_one(text).tree, schema))
            for text in filter(None, texts)
        ]

    def _filters(self, need: Need) -> list[Predicate]:
        """Apart, since together they may be too many cases to keep exactly."""
        return [each.plain.given(self._fixed) for each in (need.where, self._predicate)]

    def _names(self, need: Need) -> list[str]:
        judged = (name for condition in self._conditions for name in condition.columns)
        filtered = (name for each in self._filters(need) for name in each.columns)
        wanted = {*need.columns, *filtered, *judged}
        if wanted.isdisjoint(self.entry.columns):
            wanted.add(next(iter(self.entry.key or self.entry.columns)))
        return [name for name in self.table.definition.schema.names if name in wanted]

    def _request(self, need: Need) -> Request:
        own, where = self.entry.columns, reduce(Predicate.__and__, self._filters(need))
        columns = (self.table.definition.column(name) for name in self._names(need) if name in own)
        return Request(
            [replace(column, name=own[column.name]) for column in columns],
            where.renamed(own),
            need.limit if where.is_exact else None,
            [own[name] for name in self.entry.key if self.table.definition.key],
        )

    def _fitted(self, given: Given, need: Need) -> pa.RecordBatch:
        batch = given if isinstance(given, InputBatch) else InputBatch(given, ())
        for bad in batch.unreadable[:1]:
            raise self._bad_row(bad.column, f"{batch.place} {bad.number}: {bad.reason}")
        rows = pa.record_batch({name: self._column(batch, name) for name in self._names(need)})
        for each in self._filters(need):
            rows = rows if each.is_everything else keep(rows, matching(each, rows))
        for condition in self._conditions:
            met, fault = verdict(self._duck, condition, rows, self.table.definition.schema)
            if fault:
                summary = f"The {self.entry} of {self.table.name} gave a row that its predicate cannot judge"
                raise BadRow(summary, fault.reason)
            rows = keep(rows, met)
        return rows

    def _column(self, batch: InputBatch, name: str) -> pa.Array:
        column, rows = self.table.definition.column(name), batch.rows
        if name in self._fixed:
            return pa.repeat(pa.scalar(self._fixed[name], column.arrow_type), len(rows))
        own = self.entry.columns[name]
        if isinstance(rows, pa.RecordBatch) and own not in rows.schema.names:
            raise self._bad_row(name, f"it has no column {own}")
        values: Sequence[object] = (
            rows[own] if isinstance(rows, pa.RecordBatch) else [r.get(own) for r in rows]
        )
        array, faults = conform_column(values, column)
        for fault in faults[:1]:
            place = f"{batch.place} {batch.numbers[fault.row]}: " if len(batch.numbers) else ""
            raise self._bad_row(name, place + fault.reason)
        return array

    def _bad_row(self, column: str | None, cause: str) -> BadRow:
        what = f"a row whose {column} does not fit" if column else "a row that cannot be read"
        return BadRow(f"The {self.entry} of {self.table.name} gave {what}", cause)
