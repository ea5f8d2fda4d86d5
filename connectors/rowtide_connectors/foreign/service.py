"""The rows that an HTTP service gives as JSON."""

import io
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx

from rowtide.connectors import Column, ConnectorError, Request, Shape
from rowtide.connectors.foreign import Given
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files import FileOptions, InputFile, infer_columns
from rowtide_connectors.foreign.awaiting import Awaiting
from rowtide_connectors.foreign.pages import Page, Pages
from rowtide_connectors.foreign.paging import Sign
from rowtide_connectors.foreign.service_options import ServiceOptions
from rowtide_connectors.foreign.wanted import Wanted, in_terms_of_options, name_key
from rowtide_schemas.conform import conform_column
from rowtide_schemas.datatypes import Kind
from rowtide_schemas.errors import suggestion

_MOST_PAGES = 10_000
_MOST_CALLS = 16
_LONGEST_VALUE = 200
_SPELT_ONE_WAY = {Kind.TEXT, Kind.INTEGER, Kind.BOOLEAN, Kind.DATE, Kind.UUID}


class _Call(NamedTuple):
    parameters: dict[str, str]
    share: tuple[Column, Any] | None = None
    """Where there are several calls, the value whose rows this one is for."""


class ServiceTable(Awaiting):
    Options = ServiceOptions
    options: ServiceOptions
    _pages: Pages | None = None

    def describe(self, expected: Sequence[Column]) -> Shape:
        with in_terms_of_options():
            page = next(self._files({}))
            columns = Wanted(expected, self.options).held_by([page]) if expected else infer_columns([page])
        names = [name_key(column.name) for column in expected or columns]
        for name in (name for name in self.options.filters if name_key(name) not in names):
            raise ConnectorError(f"Option parameters: there is no column {name}.{suggestion(name, names)}")
        return Shape("rows", columns)

    def scan(self, request: Request) -> Generator[Given]:
        wanted, has_rows = Wanted(request.columns, self.options), False
        with in_terms_of_options():
            for call in self._calls(request):
                for page in self._files(call.parameters):
                    for batch in wanted.batches(page, is_checked=has_rows):
                        has_rows |= bool(batch.numbers)
                        yield _share(batch, *call.share) if call.share else batch

    def explain(self, request: Request) -> str:
        queries = [f"GET ?{urlencode(call.parameters)}" for call in self._calls(request) if call.parameters]
        return ", then ".join(queries) or super().explain(request)

    async def disconnect(self) -> None:
        if self._pages:
            await self._pages.close()

    def _calls(self, request: Request) -> list[_Call]:
        """Services spell a list in many ways, so each value of an IN is a call of its own."""
        limit_parameter = self.options.limit_parameter
        if limit_parameter and request.limit and request.where.is_everything:
            return [_Call({limit_parameter: str(request.limit)})]
        filters = {name_key(column): parameter for column, parameter in self.options.filters.items()}
        choices = [
            (parameter, column, points)
            for column in request.columns
            if (parameter := filters.get(name_key(column.name))) and (points := _points(request, column))
        ]
        fixed = {parameter: _spelt(points[0]) for parameter, _, points in choices if len(points) == 1}
        if not (lists := [each for each in choices if each[0] not in fixed]):
            return [_Call(fixed)]
        parameter, column, points = min(lists, key=lambda each: len(each[2]))
        return [_Call(fixed | {parameter: _spelt(point)}, (column, point)) for point in points]

    def _files(self, parameters: dict[str, str]) -> Iterator[InputFile]:
        reading = FileOptions("json", date_order=self.options.date_order, decimal=self.options.decimal)
        first = httpx.URL(self.options.url.get_secret_value())
        url: httpx.URL | None = first.copy_merge_params(parameters) if parameters else first
        asked: set[httpx.URL] = set()
        opening, before, count = None, None, 0
        while url:
            if url in asked:
                raise ConnectorError(f"The service's pages go in a loop, after page {len(asked):,}.")
            if len(asked) == _MOST_PAGES:
                raise ConnectorError(
                    f"The service has over {_MOST_PAGES:,} pages. Ask for larger ones in url."
                )
            asked.add(url)
            page = self.outcome(self._get(url))
            if before and page.size and page.rows == before.rows:
                raise ConnectorError(
                    f"The service gave page {len(asked) - 1:,} twice. Check how it is paged."
                )
            url, opening, before, count = page.next, opening or page, page, count + page.size
            if not url and page.signs.more and self.options.limit_parameter not in parameters:
                raise _unfollowed(page.signs.more)
            yield InputFile(io.BytesIO(page.rows), reading, name=f"Page {len(asked)}")
            # Only now, since a query with a limit may have had all that it wants.
            if not url and (sign := self._sign_of_more(opening, page, len(asked), count)):
                raise _unfollowed(sign)

    def _sign_of_more(self, first: Page, last: Page, pages: int, rows: int) -> Sign | None:
        """A total that changed meanwhile counts only if both figures were missed."""
        more, cursor, all_pages, all_rows = last.signs
        totals = [page.signs.rows for page in (first, last)]
        if all(total and total.figure > rows for total in totals):
            return all_rows
        if pages > 1:
            return more
        is_one_of_many = all_pages and all_pages.figure > 1
        return more or (all_pages if is_one_of_many else cursor if rows and not self.options.next else None)

    async def _get(self, url: httpx.URL) -> Page:
        self._pages = self._pages or Pages(self.options)
        return await self._pages.get(url)


def _unfollowed(sign: Sign) -> ConnectorError:
    return ConnectorError(
        f"The service seems to have more pages, by {sign.place[:100]}. Say how to follow them, with the "
        "option next, page_parameter or offset_parameter, or give next = '' if there are none."
    )


def _points(request: Request, column: Column) -> list[Any] | None:
    """The few values that the column may have, if a URL can carry each with just its meaning."""
    values = request.where.values(column.name)
    if values.has_null or column.field.type.kind not in _SPELT_ONE_WAY or not (points := values.points):
        return None
    is_fit = len(points) <= _MOST_CALLS and all(0 < len(_spelt(each)) <= _LONGEST_VALUE for each in points)
    return points if is_fit else None


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _share(batch: InputBatch, column: Column, value: Any) -> InputBatch:
    """A service that matches loosely would give a row to several calls. A bad one stays, to be refused."""
    values, faults = conform_column([row.get(column.name) for row in batch.rows], column)
    bad = {fault.row for fault in faults}
    kept = [at for at, each in enumerate(values.to_pylist()) if each == value or at in bad]
    return replace(batch, rows=[batch.rows[at] for at in kept], numbers=[batch.numbers[at] for at in kept])
