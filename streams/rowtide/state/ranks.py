"""Keys as numbers in the same order, which sort and are searched many times faster than bytes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide_schemas.arrays import Numbers, spans, words

_BYTES_RANKED = 128
_LEADING_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)
_STRETCH = re.compile("1(0{0,3}1)*")
"""A few bits that never differ cost less to keep than to cut out."""


class Ranks(NamedTuple):
    """The bits in which some keys differ, cut into digits. The first is the most significant."""

    digits: list[Numbers]
    are_exact: bool
    """If not, keys with the same digits may yet differ."""


def ranks_of(keys: pa.Array, *, digit_bits: int, most_digits: int) -> Ranks:
    """There is at least one key."""
    offsets, data = spans(keys)
    lengths = np.diff(offsets)
    digits, room = [np.zeros(len(keys), np.uint64)], digit_bits
    for word in _words(offsets, lengths, data):
        differing = int(np.bitwise_or.reduce(word) ^ np.bitwise_and.reduce(word))
        for stretch in _STRETCH.finditer(f"{differing:064b}"):
            start, stop = stretch.span()
            while start < stop:
                if not room:
                    if len(digits) == most_digits:
                        return Ranks(digits, are_exact=False)
                    digits.append(np.zeros(len(keys), np.uint64))
                    room = digit_bits
                bits = min(room, stop - start)
                digits[-1] <<= bits
                digits[-1] |= word << start >> 64 - bits
                start, room = start + bits, room - bits
    return Ranks(digits, are_exact=int(lengths.max()) <= _BYTES_RANKED)


def _words(offsets: Numbers, lengths: Numbers, data: Numbers) -> Iterator[Numbers]:
    """Each key eight bytes at a time, with zeros after its end. Only its length tells those from its own."""
    shortest, longest, every = int(lengths.min()), int(lengths.max()), words(data, ">u8")
    for at in range(0, min(longest, _BYTES_RANKED), 8):
        if shortest == longest:
            yield every[at:-1:longest] & _LEADING_BYTES[min(8, longest - at)]
        elif at + 8 <= shortest:
            yield every[at:][offsets[:-1]].astype(np.uint64)
        else:
            yield every[np.minimum(offsets[:-1] + at, len(data))] & _LEADING_BYTES[(lengths - at).clip(0, 8)]
    if shortest < longest:
        yield np.minimum(lengths, _BYTES_RANKED).astype(np.uint64)


def sortable_bits(count: int) -> int:
    """How wide a digit may be, for `stable_order` of so many."""
    return 64 - count.bit_length()


def stable_order(digits: Sequence[Numbers]) -> Integers:
    """Each number is sorted with its place in its low bits, which is far faster than an argsort."""
    count = len(digits[0])
    places, order = np.arange(count, dtype=np.uint64), None
    for digit in reversed(digits):
        marked = (digit if order is None else digit[order]).view(np.uint64) << count.bit_length()
        marked |= places
        marked.sort()
        marked &= (1 << count.bit_length()) - 1
        order = marked.view(np.int64) if order is None else order[marked.view(np.int64)]
    assert order is not None
    return order
