"""A query's constants as values of the columns that they are compared with."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlglot import exp

from rowtide.errors import QueryError
from rowtide.sql.conditions import changing_part
from rowtide.sql.duck import Aborted, Duck
from rowtide.sql.parameters import NOT_PLAIN, Bindings, bindings_for, plain_value
from rowtide.sql.source import WHOLE, source
from rowtide_schemas.datatypes import Kind
from rowtide_schemas.schema import Column

_MOST_CALLS = 16
_EXACT_DIGITS = 15
"""Any way of turning a decimal this short into a double gives the same one."""
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{_DAY}([ T]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?"
_SPELLINGS = {
    "DATE": re.compile(_DAY, re.ASCII),
    "TIMESTAMP": re.compile(_MOMENT, re.ASCII),
    "TIMESTAMPTZ": re.compile(
        rf"{_MOMENT}((?<=:\d\d)(Z|[+-]\d\d(:\d\d)?)|(?<=\d{{3}})(Z|\+00:00))?", re.ASCII
    ),
}
_CASTS = {
    exp.DataType.Type.DATE: "DATE",
    exp.DataType.Type.TIMESTAMPNTZ: "TIMESTAMP",
    exp.DataType.Type.TIMESTAMPTZ: "TIMESTAMPTZ",
}


class Constants:
    """Each answer is NOT_PLAIN in any doubt."""

    def __init__(self, bindings: Bindings, duck: Duck) -> None:
        self.bindings = bindings
        self._duck = duck
        self._calls = 0

    def value(self, node: exp.Expr) -> Any:
        if (value := plain_value(node.unnest(), self.bindings)) is not NOT_PLAIN:
            return value
        if type(node) is exp.Cast and node.this.is_string and not node.to.expressions:
            kind = _CASTS.get(node.to.this)
            if kind and (value := _moment(node.this.name, kind)) is not NOT_PLAIN:
                return value
        return NOT_PLAIN if changing_part(node) else self._worked_out(node)

    def earliest(self, node: exp.Expr) -> Any:
        """Of `now() - INTERVAL ...`, which is no earlier when the query runs than it is here."""
        clock = node.this if isinstance(node, exp.Sub) and not changing_part(node.expression) else node
        is_now = isinstance(clock, exp.Anonymous) and clock.name.lower() == "now"
        is_clock = is_now or isinstance(clock, exp.CurrentTimestamp | exp.CurrentDate)
        # A month before the 30th, late in the day, can be later than a month before the 31st.
        is_steady = not re.search("mon|y(ea)?r|quarter|decade", node.sql(), re.IGNORECASE)
        return self._worked_out(node) if is_clock and is_steady else NOT_PLAIN

    def _worked_out(self, node: exp.Expr) -> Any:
        if WHOLE not in node.meta or node.find(exp.Column, exp.Query, exp.Star) or self._calls >= _MOST_CALLS:
            return NOT_PLAIN
        self._calls += 1
        try:
            with self._duck.run(f"SELECT ({source(node)})", bindings_for(self.bindings, node), {}) as answer:
                rows, sql_type = answer.whole(), answer.sql_types[0]
            # Arrow cannot tell these from text, numbers and times that compare otherwise.
            is_misleading = "collate" in source(node).lower() or re.search("ENUM|FLOAT|HUGE|_NS", sql_type)
            value = NOT_PLAIN if is_misleading or len(rows) != 1 else rows[0][0].as_py()
            # Text that is compared with a UUID is read as one, in either case.
            return UUID(value) if sql_type == "UUID" and isinstance(value, str) else value
        except Aborted:
            raise
        except (QueryError, OverflowError, ValueError):
            return NOT_PLAIN


def as_value_of(column: Column, given: Any) -> Any:
    """NOT_PLAIN unless comparing the column with `given` is just comparing it with one of its own values."""
    datatype = column.field.type
    if given is None or given is NOT_PLAIN:
        return given
    with suppress(ValueError, OverflowError):
        match datatype.kind, given:
            case (Kind.BOOLEAN, bool()) | (Kind.TEXT, str()):
                return given
            case _, bool():
                pass
            case Kind.INTEGER, int():
                return given if datatype.bounds[0] <= given <= datatype.bounds[1] else NOT_PLAIN
            case Kind.INTEGER, str() if re.fullmatch(r"-?[0-9]{1,20}", given):
                return as_value_of(column, int(given))
            case Kind.DECIMAL, int() | Decimal():
                return _decimal(Decimal(given), column)
            case Kind.FLOAT, int() | Decimal() | float() if datatype.sql == "DOUBLE":
                return _double(given)
            case Kind.UUID, UUID() | str() if re.fullmatch(r"[0-9a-fA-F-]{36}", str(given)):
                return str(UUID(str(given)))
            case Kind.DATE | Kind.TIMESTAMP, str():
                return as_value_of(column, _moment(given, datatype.sql))
            case Kind.DATE | Kind.TIMESTAMP, date():
                return _instant(given, datatype.sql)
    return NOT_PLAIN


def _decimal(given: Decimal, column: Column) -> Any:
    exponent, kind = given.as_tuple().exponent, column.arrow_type
    fits = isinstance(exponent, int) and -exponent <= kind.scale
    return given if fits and given.adjusted() < kind.precision - kind.scale else NOT_PLAIN


def _double(given: int | Decimal | float) -> Any:
    if isinstance(given, float):
        return given + 0.0 if math.isfinite(given) else NOT_PLAIN
    if abs(Decimal(given).adjusted()) > _EXACT_DIGITS:
        return NOT_PLAIN
    digits = format(Decimal(given), "f").lstrip("-").replace(".", "")
    return float(given) + 0.0 if digits.isdecimal() and len(digits) <= _EXACT_DIGITS else NOT_PLAIN


def _moment(text: str, sql_type: str) -> Any:
    with suppress(ValueError):
        if _SPELLINGS[sql_type].fullmatch(text):
            return datetime.fromisoformat(text)
    return NOT_PLAIN


def _instant(given: date, sql_type: str) -> Any:
    if type(given) not in (date, datetime):
        return NOT_PLAIN
    moment = given if isinstance(given, datetime) else datetime.combine(given, time())
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    if sql_type == "DATE":
        return moment.date() if moment.time() == time() else NOT_PLAIN
    return moment if sql_type == "TIMESTAMPTZ" else moment.replace(tzinfo=None)
