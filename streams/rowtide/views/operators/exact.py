"""Sums of floats and of their squares with no rounding, so that retracting a huge one leaves no trace.

Every finite double is a whole number of 2**-1126, and Python's integers hold any sum of those.
"""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from rowtide.views.groups import Groups
from rowtide_schemas.arrays import Numbers

_UNIT_BITS = 1126
_MANTISSA_BITS = 53
_FIELDS = ("count", "above", "below", "total", "squares")
"""`above` and `below` count the infinities, and a NaN is in both."""

MOMENTS = pa.struct([(name, pa.binary()) for name in _FIELDS])


def gather(values: Numbers, signs: Numbers, groups: Groups, *, squares: bool) -> pa.Array:
    fractions, exponents = np.frexp(np.where(np.isfinite(values), values, 0))
    mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)
    shifts = (exponents + _UNIT_BITS - _MANTISSA_BITS).astype(object)
    signed = (mantissas * signs).astype(object)
    columns = [
        groups.total(signs),
        groups.total(signs * ~(values < np.inf)),
        groups.total(signs * ~(values > -np.inf)),
        _total(signed << shifts, groups),
        _total((signed * mantissas.astype(object)) << (2 * shifts), groups) if squares else None,
    ]
    return _stored(np.zeros(len(groups.keys), int) if each is None else each for each in columns)


def merge(moments: pa.Array, groups: Groups) -> pa.Array:
    return _stored(_total(column, groups) for column in _loaded(moments))


def sums(moments: pa.Array) -> pa.Array:
    results = [
        _quotient(total, 1 << _UNIT_BITS) + (math.inf if above else 0) - (math.inf if below else 0)
        if count
        else None
        for count, above, below, total, _ in zip(*_loaded(moments), strict=True)
    ]
    return pa.array(results, pa.float64())


def deviations(moments: pa.Array) -> pa.Array:
    """The sum of squared differences from the mean."""
    results = [
        (math.nan if above or below else _quotient(count * squares - total**2, count << 2 * _UNIT_BITS))
        if count
        else None
        for count, above, below, total, squares in zip(*_loaded(moments), strict=True)
    ]
    return pa.array(results, pa.float64())


def _quotient(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def _total(values: Numbers, groups: Groups) -> Numbers:
    totals = np.zeros(len(groups.keys), object)
    np.add.at(totals, groups.numbers, values)
    return totals


def _stored(columns: Iterable[Numbers]) -> pa.Array:
    fields = [pa.array([*map(_to_bytes, column.tolist())], pa.binary()) for column in columns]
    return pa.StructArray.from_arrays(fields, _FIELDS)


def _loaded(moments: pa.Array) -> list[Numbers]:
    return [np.array([*map(_from_bytes, field.to_pylist())], object) for field in moments.flatten()]


def _to_bytes(number: int) -> bytes:
    """How many zeros it ends with, and then the other bits."""
    if not number:
        return b""
    zeros = (number & -number).bit_length() - 1
    odd = number >> zeros
    return zeros.to_bytes(2) + odd.to_bytes(odd.bit_length() // 8 + 1, signed=True)


def _from_bytes(content: bytes) -> int:
    return int.from_bytes(content[2:], signed=True) << int.from_bytes(content[:2]) if content else 0
