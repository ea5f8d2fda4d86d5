"""One dataclass declares a row of the catalog, its SQL table, and the table that it is published to."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import pyarrow as pa
import sqlalchemy as sa
from pydantic_core import from_json, to_json

METADATA = sa.MetaData()
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MICROSECOND = timedelta(microseconds=1)

# Ranges of names must be in the order of their bytes.
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _micros(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def _moment(micros: int) -> datetime:
    return EPOCH + _MICROSECOND * micros


def _json(value: Any) -> str:
    return to_json(value).decode()


class Moment(sa.TypeDecorator[datetime]):
    """Microseconds since the epoch, which SQLite keeps in a third of the space of text."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else _micros(value)

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _moment(value)


class Json(sa.TypeDecorator[Any]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return _json(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return value and from_json(value)


class _Type(NamedTuple):
    stored: Any
    published: str
    arrow: pa.DataType
    read: Callable[[Any], Any] | None = None
    write: Callable[[Any], Any] | None = None
    """From and to what the driver has."""


_TYPES: dict[Any, _Type] = {
    str: _Type(TEXT, "TEXT", pa.string()),
    int: _Type(sa.BigInteger(), "BIGINT", pa.int64()),
    float: _Type(sa.Double(), "DOUBLE", pa.float64()),
    bool: _Type(sa.Boolean(), "BOOLEAN", pa.bool_(), bool),
    datetime: _Type(Moment(), "TIMESTAMPTZ", pa.timestamp("us", "UTC"), _moment, _micros),
    list[str]: _Type(Json(), "TEXT[]", pa.list_(pa.string()), from_json, _json),
    dict[str, str]: _Type(Json(), "MAP(TEXT, TEXT)", pa.map_(pa.string(), pa.string()), from_json, _json),
}


def _type_of(annotation: Any) -> tuple[_Type, bool]:
    """And whether it may be NULL."""
    is_optional = get_origin(annotation) in (Union, UnionType)
    [plain] = set(get_args(annotation)) - {NoneType} if is_optional else [annotation]
    return _TYPES[str if get_origin(plain) is Literal else plain], is_optional


def arrow_schema(kind: type) -> pa.Schema:
    return pa.schema({name: _type_of(each)[0].arrow for name, each in kind.__annotations__.items()})


class Row:
    """A list or a dict in one is replaced, and never changed in place, or the change would not be seen."""

    __slots__ = ()

    layout: ClassVar["Layout"]
    c: ClassVar[Any]
    """Its columns, for SQL."""


class Layout:
    def __init__(self, kind: type[Row], name: str, key: Sequence[str], is_published: bool) -> None:
        types = {column: _type_of(each) for column, each in kind.__annotations__.items()}
        self.name = name
        self.key = key
        self.is_published = is_published
        self.columns = list(types)
        self.arrow = arrow_schema(kind)
        self.values_of = _tuple_getter(self.columns)
        self.key_of = _tuple_getter(key)
        self.readers = [each.read for each, _ in types.values()]
        self.writers = [each.write for each, _ in types.values()]
        self._types = types
        columns = [sa.Column(column, each.stored, nullable=null) for column, (each, null) in types.items()]
        # Rows with no key are only published.
        self.table = sa.Table(
            name,
            METADATA if key else sa.MetaData(),
            *columns,
            sa.PrimaryKeyConstraint(*key),
            sqlite_with_rowid=False,
        )

    @property
    def statement(self) -> str:
        """Makes the table that it is published to."""
        parts = [f'"{column}" {each.published}' for column, (each, _) in self._types.items()]
        key = ", ".join(f'"{column}"' for column in self.key)
        columns = ", ".join([*parts, f"PRIMARY KEY ({key})"] if key else parts)
        return f"CREATE TABLE IF NOT EXISTS {self.name} ({columns}) WITH (partitions = 1)"


def _tuple_getter(names: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names) if len(names) > 1 else lambda row: tuple(getattr(row, each) for each in names)


R = TypeVar("R", bound=Row)
KINDS: dict[str, type[Row]] = {}


def stored(name: str, *key: str, published: bool = True) -> Callable[[type[R]], type[R]]:
    def declare(kind: type[R]) -> type[R]:
        kind.layout = Layout(kind, name, key, published)
        kind.c, KINDS[name] = kind.layout.table.c, kind
        return kind

    return declare


def index(name: str, *columns: Any, where: Any = None) -> None:
    sa.Index(name, *columns, sqlite_where=where, postgresql_where=where)
