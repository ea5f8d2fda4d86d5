"""Applies one batch to a target, whole or not at all."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.connectors import RowRefused
from rowtide_connectors.databases.target import Clash, Target, UnfitValue
from rowtide_schemas import arrays
from rowtide_schemas.arrays import Mask


def append(target: Target, rows: pa.RecordBatch) -> None:
    _require_unchanged(target, rows, np.ones(len(rows), bool))
    with target.savepoint():
        target.insert(rows)


class Replica:
    def __init__(self, target: Target, *, owns_every_column: bool) -> None:
        self._target = target
        self._may_reinsert = owns_every_column and not target.is_referenced()
        """Whether deleting a row and inserting it again loses nothing."""

    def apply(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        try:
            with self._target.savepoint():
                _require_unchanged(self._target, rows, ~deleted)
                self._merge(rows, deleted)
        except UnfitValue:
            # What the target cannot hold is not there to be deleted.
            if len(rows) > 1 or not deleted[0] or self._holds(rows):
                raise
        except Clash:
            if not self._may_reinsert or len(rows) == 1:
                raise
            # Rows that swap a unique value cannot be updated in any order.
            with self._target.savepoint():
                self._merge(rows, np.ones(len(rows), bool))
                self._merge(rows.filter(~deleted), deleted[~deleted])

    def _merge(self, rows: pa.RecordBatch, deleted: Mask) -> None:
        """A unique index tells no NULL from another, so it cannot find such a row to replace."""
        target = self._target
        whole = np.logical_and.reduce([arrays.present(rows[name]) for name in target.key])
        if whole.all():
            target.merge(rows, deleted)
            return
        for where, key in self._finding(rows.filter(~whole & deleted)):
            target.run(f"DELETE FROM {target.table} WHERE {where}", *key)
        target.merge(rows.filter(whole), deleted[whole])
        upserts, changes = (
            rows.filter(~whole & ~deleted),
            target.listed(target.held, f"{{0}} = {target.MARKER}"),
        )
        found = [
            target.run(f"UPDATE {target.table} SET {changes} WHERE {where}", *row, *key).rowcount
            for row, (where, key) in zip(target.tuples(upserts), self._finding(upserts), strict=True)
        ]
        target.insert(upserts.filter(np.equal(found, 0)))

    def _holds(self, row: pa.RecordBatch) -> bool:
        target = self._target
        try:
            with target.savepoint():
                _require_unchanged(target, row, np.zeros(1, bool))
                [(where, key)] = self._finding(row)
                return bool(target.run(f"SELECT 1 FROM {target.table} WHERE {where}", *key).first())
        except UnfitValue:
            return False

    def _finding(self, rows: pa.RecordBatch) -> list[tuple[str, list[Any]]]:
        """For each row, a condition on its key, and the parameters of that."""
        target, conditions = self._target, []
        for key in target.tuples(rows.select(target.key)):
            tests, parameters = [], []
            for name, value in zip(target.key, key, strict=True):
                column = target.quote(name)
                if value is None:
                    tests.append(f"{column} IS NULL")
                else:
                    exactly = f"{target.exact(name, column)} = {target.exact(name, target.MARKER)}"
                    tests.append(f"{column} = {target.MARKER} AND {exactly}")
                    parameters += [value, value]
            conditions.append((" AND ".join(tests), parameters))
        return conditions


def _require_unchanged(target: Target, rows: pa.RecordBatch, written: Mask) -> None:
    """A database may round with no word, or put a number or the time in place of a NULL."""
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        held, present = target.held[name], arrays.present(values)
        if not held.nullable and (written & ~present).any():
            raise RowRefused(f"{name} cannot be NULL in {target}")
        if held.scale is not None and _would_round(values.drop_null(), held.scale):
            raise UnfitValue(f"{name} is {held.type} in {target}, which would round it")


def _would_round(values: pa.Array, scale: int) -> bool:
    """Integers and decimals never would, or their column would not have been taken."""
    arrow = values.type
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        return scale < 6 and bool((arrays.numbers(values) % 10 ** (6 - scale)).any())
    if pa.types.is_floating(arrow):
        # MySQL rounds the fraction apart from the whole, so its own values may be off in their last bit.
        given = arrays.numbers(values)
        whole, last_bit = np.floor(given := given[np.isfinite(given)]), np.finfo(given.dtype).eps
        stored = whole + np.round(given.astype(np.float64) - whole, scale)
        return not np.allclose(stored, given, rtol=last_bit, atol=2 * np.finfo(np.float64).eps)
    if pa.types.is_string(arrow):
        tens = rf"|[1-9]\d{{0,{-scale - 1}}}(\D|$)" if scale < 0 else ""
        excess = rf"\.\d{{{max(scale, 0)}}}\d*[1-9]|\d[eE]-{tens}"
        return bool(pc.any(pc.match_substring_regex(values, excess)).as_py())
    return False
