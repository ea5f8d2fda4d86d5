"""Sorting, searching and merging entries in memory."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide.arrays import Integers
from rowtide.state.interface import Entries
from rowtide.state.ranks import ranks_of, sortable_bits, stable_order
from rowtide_schemas.arrays import Mask, as_type, flags, from_list, from_numbers, numbers, present, take

NOTHING = Entries(pa.nulls(0, pa.binary()), pa.nulls(0, pa.binary()))

_WORTH_RANKING = 1000
_DIGITS_SORTED = 3
_FEW_STRETCHES = 6
_RANKED_FOR_EACH_SOUGHT = 8
"""Among more keys than this, it costs less to search the bytes."""


def as_keys(keys: pa.Array) -> pa.Array:
    if keys.null_count:
        raise ValueError("A key of state cannot be null.")
    return as_type(keys, pa.binary())


def sort_order(keys: pa.Array) -> Integers | None:
    """The stable order of the keys, or None if each is already greater than the last."""
    if len(keys) < 2 or not pc.greater_equal(keys[:-1], keys[1:]).true_count:
        return None
    if len(keys) < _WORTH_RANKING:
        return _compared(keys)
    digits, are_exact = ranks_of(keys, digit_bits=sortable_bits(len(keys)), most_digits=_DIGITS_SORTED)
    order = stable_order(digits)
    if not are_exact:
        same = np.logical_and.reduce([np.diff(digit[order]) == 0 for digit in digits])
        tied = np.append(same, False) | np.append(False, same)
        order[tied] = order[tied][_compared(take(keys, order[tied]))]
    return order


def order_of(keys: pa.Array) -> Integers:
    order = sort_order(keys)
    return np.arange(len(keys)) if order is None else order


def _compared(keys: pa.Array) -> Integers:
    return numbers(pc.array_sort_indices(keys)).view(np.int64)


def netted(keys: pa.Array, values: pa.Array) -> Entries:
    """The last value given for each key."""
    if len(keys) != len(values):
        raise ValueError(f"There are {len(keys)} keys for {len(values)} values.")
    entries = Entries(as_keys(keys), as_type(values, pa.binary()))
    order = sort_order(entries.keys)
    if order is None:
        return entries
    entries = taken(entries, order)
    return kept(entries, np.append(flags(pc.not_equal(entries.keys[:-1], entries.keys[1:])), True))


def places(keys: pa.Array, sought: pa.Array, side: str = "left") -> Integers:
    """Where each sought key would go among sorted keys."""
    if len(sought) < _WORTH_RANKING or side != "left":
        return _searched(keys, sought, side)
    start, stop = _searched(keys, from_list([*pc.min_max(sought).as_py().values()], pa.binary())).tolist()
    if not 0 < stop - start <= _RANKED_FOR_EACH_SOUGHT * len(sought):
        return _searched(keys[start:stop], sought) + int(start)
    near = keys[start:stop]
    [ranks], are_exact = ranks_of(pa.concat_arrays([near, sought]), digit_bits=64, most_digits=1)
    at: Integers = np.searchsorted(ranks[: len(near)], ranks[len(near) :])
    if not are_exact:
        tied = np.flatnonzero((ranks[at] == ranks[len(near) :]) & (at < len(near)))
        short = tied[flags(pc.less(take(near, at[tied]), take(sought, tied)))]
        at[short] = _searched(near, take(sought, short))
    at += start
    return at


def _searched(keys: pa.Array, sought: pa.Array, side: str = "left") -> Integers:
    return numbers(pc.search_sorted(keys, sought, side=side)).view(np.int64)


def locate(keys: pa.Array, sought: pa.Array) -> tuple[Integers, Mask]:
    """The places of the sought keys, and whether each is there. `keys` is not empty."""
    at = places(keys, sought)
    return at, flags(pc.equal(take(keys, np.minimum(at, len(keys) - 1)), sought))


def merged(older: Entries, newer: Entries) -> Entries:
    """Both, with the newer value where they share a key. Searching is faster than sorting again."""
    old, new = len(older.keys), len(newer.keys)
    if not old or not new:
        return newer if new else older
    at, replaces = locate(older.keys, newer.keys)
    if np.count_nonzero(replaces) == old:
        return newer
    slots = at + np.arange(new)
    wanted = np.ones(old + new, np.bool_)
    wanted[slots] = False
    order = np.empty(old + new, np.int64)
    order[wanted] = np.arange(old)
    order[slots] = np.arange(old, old + new)
    wanted[slots] = True
    wanted[slots[replaces] + 1] = False
    order = order[wanted]
    if stretches := _stretches(order, (older, newer)):
        return joined(stretches)
    return taken(joined([older, newer]), order)


def overlaid(layers: Sequence[Entries]) -> Entries:
    """All of them, with the last value of each key. Only those whose stretches of keys overlap are merged."""
    bounds = [(e.keys[0].as_py(), e.keys[-1].as_py(), n) for n, e in enumerate(layers) if len(e.keys)]
    overlapping, reached = list[list[int]](), b""
    for first, last, number in sorted(bounds):
        if not overlapping or first > reached:
            overlapping.append([])
        overlapping[-1].append(number)
        reached = max(reached, last)
    return joined([_by_halves([layers[number] for number in sorted(each)]) for each in overlapping])


def _by_halves(layers: Sequence[Entries]) -> Entries:
    half = len(layers) // 2
    return merged(_by_halves(layers[:half]), _by_halves(layers[half:])) if half else layers[0]


def joined(parts: Sequence[Entries]) -> Entries:
    if len(parts) < 2:
        return parts[0] if parts else NOTHING
    return Entries(*(pa.concat_arrays(column) for column in zip(*parts, strict=True)))


def taken(entries: Entries, rows: Integers) -> Entries:
    if stretches := _stretches(rows, (entries,)):
        return joined(stretches)
    indexes = from_numbers(rows, pa.int64())
    return Entries(entries.keys.take(indexes), entries.values.take(indexes))


def _stretches(rows: Integers, parts: Sequence[Entries]) -> list[Entries]:
    """These rows of the parts as slices, which spares copying, if they make only a few."""
    border = len(parts[0].keys)
    if not len(rows):
        return [NOTHING]
    breaks = (np.diff(rows) != 1) | (rows[1:] == border)
    if np.count_nonzero(breaks) >= _FEW_STRETCHES:
        return []
    starts = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(rows)]
    stretches = []
    for start, stop in pairwise(starts):
        part, first = (parts[0], rows[start]) if rows[start] < border else (parts[1], rows[start] - border)
        stretches.append(sliced(part, first, first + stop - start))
    return stretches


def kept(entries: Entries, wanted: Mask) -> Entries:
    return entries if wanted.all() else taken(entries, np.flatnonzero(wanted))


def living(entries: Entries) -> Entries:
    return kept(entries, present(entries.values)) if entries.values.null_count else entries


def sliced(entries: Entries, start: int, stop: int | None = None) -> Entries:
    return Entries(entries.keys[start:stop], entries.values[start:stop])


def size_of(entries: Entries) -> int:
    size: int = entries.keys.nbytes + entries.values.nbytes
    return size


def covered(starts: Integers, stops: Integers) -> Integers:
    """Each number in any of the ranges [start, stop), once and in order."""
    if len(starts) == 1:
        return np.arange(starts[0], stops[0])
    order = np.argsort(starts)
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    starts[1:] = np.maximum(starts[1:], stops[:-1])
    counts = np.maximum(stops - starts, 0)
    rows: Integers = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return rows
