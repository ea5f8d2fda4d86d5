"""Decodes the rows of one form of event."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from rowtide.connectors import ConnectorError, Op
from rowtide_connectors.mysql.binlog import RESET
from rowtide_connectors.mysql.events import Form, Logged, logged_columns
from rowtide_connectors.mysql.values import Convert, extent_of

Row = dict[str, Any]
_Cell = tuple[str, int, int, Convert | None]


class Rows:
    """Only the columns that have a converter are given."""

    def __init__(self, form: Form, columns: Sequence[Logged], converters: Mapping[str, Convert]) -> None:
        self._op = form.op
        self._images = [
            [_cell(form, each, converters) for index, each in enumerate(columns) if image >> index & 1]
            for image in form.images
        ]

    def names(self) -> list[set[str]]:
        """The columns that each image gives."""
        return [{name for name, _, _, convert in cells if convert} for cells in self._images]

    def images(self, data: bytes) -> Iterator[Row]:
        """For updates, each row before and then after."""
        at, from_bytes = 0, int.from_bytes
        if not all(self._images):
            raise ValueError("a row has no columns")
        while at < len(data):
            for cells in self._images:
                start, row = at + (len(cells) + 7) // 8, Row()
                nulls, at = from_bytes(data[at:start], "little"), start
                for name, size, prefix, convert in cells:
                    if nulls & 1:
                        if convert:
                            row[name] = None
                    else:
                        start = at + prefix
                        at = start + (from_bytes(data[at:start], "little") if prefix else size)
                        if convert:
                            row[name] = convert(data[start:at])
                    nulls >>= 1
                if at > len(data):
                    raise ValueError("a row is longer than its event")
                yield row

    def changes(self, data: bytes, key: Sequence[str]) -> Iterator[tuple[Op, Row]]:
        """Keys are compared exactly, so a change of case is a change of key whatever the collation."""
        images = self.images(data)
        for row in images:
            if self._op is not Op.UPSERT:
                yield self._op, row
                continue
            after = next(images)
            if not key or any(row[name] != after[name] for name in key):
                yield Op.DELETE, row
            yield Op.UPSERT if key else Op.INSERT, after


def may_change(form: Form, data: bytes, columns: frozenset[str]) -> bool:
    """Whether some updates may have changed any of these columns."""
    if (rows := _undecoded(form, columns)) is None:
        return True
    images = rows.images(data)
    return any(before != next(images) for before in images)


@lru_cache(256)
def _undecoded(form: Form, columns: frozenset[str]) -> Rows | None:
    logged = logged_columns(form.columns)
    rows = Rows(form, logged, {each.name: bytes for each in logged if each.name.lower() in columns})
    return rows if all(len(names) == len(columns) for names in rows.names()) else None


def _cell(form: Form, column: Logged, converters: Mapping[str, Convert]) -> _Cell:
    if (extent := extent_of(column)) is None:
        raise ConnectorError(
            f"{form.name.table}.{column.name} is stored in a format that Rowtide cannot read. "
            f"ALTER TABLE ... FORCE renews an old one. {RESET}"
        )
    return column.name, *extent, converters.get(column.name)
