"""Splits row changes into columns. Python runs for each column, and numpy across the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.connectors import Changes, Kept, Op, Shape
from rowtide_connectors.postgres import datatypes
from rowtide_connectors.postgres.pgoutput import INSERT, UPDATE, Messages
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask, Numbers

_NEW, _TEXT, _UNCHANGED = b"Ntu"


class _Cells(NamedTuple):
    """One column of every image, which is an old or a new row."""

    kinds: Numbers
    spans: pa.Array
    """Each one's text, and then whatever lies before the next."""

    def texts(self, images: Integers) -> pa.Array:
        return arrays.take(self.spans, 2 * images, self.kinds[images] == _TEXT)


def changes(messages: Messages, indexes: Integers, names: Sequence[str], shape: Shape) -> Changes[Any]:
    """Those messages are of one table, whose images have those columns."""
    kinds, markers = messages.kinds[indexes], messages.bodies[indexes] + 4
    has_two = (kinds == UPDATE) & (messages.data[markers] != _NEW)
    owners = np.repeat(np.arange(len(kinds)), 1 + has_two)
    follows_old = np.diff(owners, prepend=-1) == 0
    markers = markers[owners]
    if has_two.any():
        markers[follows_old] = _split(messages, markers[follows_old], names, set())[1]
    cells, _ = _split(messages, markers, names, {column.name for column in shape.columns})

    is_added = (kinds[owners] == INSERT) | (not shape.key)
    ops = np.where(messages.data[markers] != _NEW, Op.DELETE, np.where(is_added, Op.INSERT, Op.UPSERT))
    sources = {name: _sources(each, follows_old) for name, each in cells.items()}
    is_given = np.ones(len(owners), np.bool_)
    if shape.key and has_two.any():
        news = np.flatnonzero(follows_old)
        pairs = ((cells[name].texts(sources[name][news]), cells[name].texts(news - 1)) for name in shape.key)
        has_same_key = news[np.logical_and.reduce([arrays.flags(pc.equal(*pair)) for pair in pairs])]
        is_given[has_same_key - 1] = follows_old[has_same_key] = False

    images = np.flatnonzero(is_given)
    sources = {name: each[images] for name, each in sources.items()}
    columns = {
        column.name: datatypes.values(cells[column.name].texts(sources[column.name]), column)
        for column in shape.columns
        if column.name in cells
    }
    unchanged = {name: cells[name].kinds[each] == _UNCHANGED for name, each in sources.items()}
    kept = [
        Kept(
            row,
            [name for name, flags in unchanged.items() if flags[row]],
            row - int(follows_old[images[row]]),
        )
        for row in arrays.rows_where(np.logical_or.reduce(list(unchanged.values())))
    ]
    return Changes(shape.name, pa.record_batch(columns), ops[images].astype(np.uint8), kept)


def _split(
    messages: Messages, markers: Integers, names: Sequence[str], wanted: set[str]
) -> tuple[dict[str, _Cells], Integers]:
    """The wanted columns of the images that start there, and where they end."""
    at, cells, content = markers + 3, {}, pa.py_buffer(messages.content)
    if (messages.numbers(markers + 1, ">u2") != len(names)).any():
        raise ValueError("a row does not have its table's columns")
    for name in names:
        kinds = messages.data[at]
        is_text = kinds == _TEXT
        starts = at + 1 + 4 * is_text
        at = starts + messages.numbers(at + 1, ">u4") * is_text
        # Arrow would not check, and would read outside the buffer.
        if at[-1] > len(content) or (at[:-1] > starts[1:]).any():
            raise ValueError("a value is longer than its message")
        if name in wanted:
            offsets = pa.py_buffer(np.column_stack([starts, at]).astype(np.int32))
            cells[name] = _Cells(
                kinds, pa.Array.from_buffers(pa.string(), 2 * len(at) - 1, [None, offsets, content])
            )
    return cells, at


def _sources(cells: _Cells, follows_old: Mask) -> Integers:
    """The image to read for each. A large value that did not change is sent only in a whole old row."""
    is_in_old = (cells.kinds == _UNCHANGED) & follows_old & (np.roll(cells.kinds, 1) == _TEXT)
    images: Integers = np.arange(len(follows_old)) - is_in_old
    return images
