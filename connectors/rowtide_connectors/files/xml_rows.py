"""XML as batches of text columns. What is nested in a row is flattened, and what repeats in it is a list."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.text import LONGEST
from rowtide_connectors.files.xml_events import Flaw, parse
from rowtide_connectors.files.xml_outline import Element, Outline
from rowtide_schemas.names import DuplicateName, column_name, column_names

_MOST_CELLS = 2**20


def read_xml(
    content: Content, options: FileOptions, outline: Outline | None, is_list: Callable[[str], bool]
) -> Iterator[InputBatch]:
    """`is_list` says which columns are lists, even if no row of this file has more than one item."""
    if not outline:
        return
    try:
        fields = _Fields(is_list)
        reader = _Reader(outline.ending, fields.place(outline.row, []))
        schema = pa.schema(fields.types())
    except DuplicateName as error:
        raise InputError(f"{content.name}: {error}. Rename one of them.") from None

    def taken() -> Iterator[InputBatch]:
        rows, lines, most = reader.rows, reader.lines, _MOST_CELLS // len(schema)
        reader.rows, reader.lines, reader.size = [], [], 0
        for at in range(0, len(rows), most):
            batch = pa.RecordBatch.from_pylist(rows[at : at + most], schema)
            yield InputBatch(batch, lines[at : at + most], f"{content.name} line")

    for _ in parse(content, options.encoding, reader):
        if reader.size >= LONGEST:
            yield from taken()
    yield from taken()


class _Place(NamedTuple):
    """The fields that take an element's values."""

    text: str | None
    attributes: dict[str, str]
    children: "dict[str, _Place]"
    item_of: str | None = None
    """The list in which it is a record of its own."""

    @property
    def is_only_text(self) -> bool:
        return not (self.attributes or self.children)


class _Fields:
    """Those of a row, or of the items of a list."""

    def __init__(self, is_list: Callable[[str], bool] = lambda _: False) -> None:
        self._is_list = is_list
        self._fields: list[tuple[str, pa.DataType]] = []

    def types(self) -> list[tuple[str, pa.DataType]]:
        names = column_names(name for name, _ in self._fields)
        return [(name, type_) for name, (_, type_) in zip(names, self._fields, strict=True)]

    def place(self, element: Element, path: list[str]) -> _Place:
        text = None if element.is_record else self._add(path or [element.name])
        taken = {name.lower() for name in (*element.children, *([element.name] if text and not path else []))}
        attributes = {
            name: self._add([*path, name, "attribute"] if name.lower() in taken else [*path, name])
            for name in element.attributes
        }
        children = {name: self._child(child, [*path, name]) for name, child in element.children.items()}
        return _Place(text, attributes, children)

    def _child(self, element: Element, path: list[str]) -> _Place:
        if not (element.repeats or self._is_list(column_name("_".join(path)))):
            return self.place(element, path)
        fields = _Fields()
        item = fields.place(element, [])
        type_ = pa.string() if item.is_only_text else pa.struct(fields.types())
        return item._replace(item_of=self._add(path, pa.list_(type_)))

    def _add(self, path: list[str], type_: pa.DataType | None = None) -> str:
        self._fields.append((name := "_".join(path), pa.string() if type_ is None else type_))
        return column_name(name)


class _Reader:
    def __init__(self, ending: list[str], row: _Place) -> None:
        self.rows: list[dict[str, Any]] = []
        self.lines: list[int] = []
        self.size = 0
        self._ending = ending
        self._row = row
        self._outside = [""]
        self._open: list[tuple[_Place, dict[str, Any], int]] = []
        """The row and what is open in it, each with its record and where its text begins."""
        self._texts: list[str] = []
        self._line = 0
        self._length = 0

    def start(self, name: str, attributes: dict[str, str], line: int) -> None:
        try:
            if self._open:
                parent, record, _ = self._open[-1]
                place = parent.children[name]
                record = {} if place.item_of else record
            elif [*self._outside, name][-len(self._ending) :] == self._ending:
                place, record, self._line = self._row, {}, line
            else:
                self._outside.append(name)
                return
            for attribute, value in attributes.items():
                record[place.attributes[attribute]] = value or None
        except KeyError:
            raise Flaw("it changed while it was being read. Read it again") from None
        self._open.append((place, record, len(self._texts)))
        self._grow(len(name) + sum(map(len, attributes.values())))

    def text(self, text: str) -> None:
        if self._open:
            self._texts.append(text)
            self._grow(len(text))

    def end(self) -> None:
        if not self._open:
            self._outside.pop()
            return
        place, record, first_text = self._open.pop()
        text = None
        if place.text:
            text = record[place.text] = "".join(self._texts[first_text:]).strip(" \t\r\n") or None
        if place.item_of:
            self._open[-1][1].setdefault(place.item_of, []).append(text if place.is_only_text else record)
        elif not self._open:
            self.rows.append(record)
            self.lines.append(self._line)
            self.size, self._length, self._texts = self.size + self._length, 0, []

    def _grow(self, length: int) -> None:
        self._length += length
        if self._length > LONGEST:
            raise Flaw(
                f"the row from line {self._line} is longer than 1 MB. Choose less with the option --element"
            )
