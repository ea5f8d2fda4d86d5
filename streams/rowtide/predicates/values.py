"""Sets of one column's values."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

Cut: TypeAlias = tuple[Any, bool]
"""The place just before a value, or with True the place just after it."""


class Range(NamedTuple):
    """None is no bound. NaN is above every other number, as it is in SQL."""

    low: Any
    high: Any
    includes_low: bool
    includes_high: bool

    @property
    def is_point(self) -> bool:
        return self.low is not None and self.low == self.high


@dataclass(frozen=True)
class Values:
    """Going up through the values, each cut enters the set or leaves it."""

    cuts: tuple[Cut, ...] = ()
    starts_inside: bool = False
    has_null: bool = False

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        given = set(values)
        cuts = ((value, after) for value in sorted(given - {None}) for after in (False, True))
        return cls(tuple(cuts), has_null=None in given)

    @classmethod
    def above(cls, value: Any, *, inclusive: bool) -> Self:
        return cls(((value, not inclusive),))

    @classmethod
    def below(cls, value: Any, *, inclusive: bool) -> Self:
        return cls(((value, inclusive),), starts_inside=True)

    def __and__(self, other: Self) -> Self:
        return self._combined(other, operator.and_)

    def __or__(self, other: Self) -> Self:
        return self._combined(other, operator.or_)

    def __invert__(self) -> Self:
        return type(self)(self.cuts, not self.starts_inside, not self.has_null)

    def __bool__(self) -> bool:
        return self.has_null or not all(_is_hollow(*span) for span in self.spans())

    def spans(self) -> Iterable[tuple[Cut | None, Cut | None]]:
        edges = [*([None] if self.starts_inside else []), *self.cuts, None]
        return zip(edges[::2], edges[1::2], strict=False)

    @cached_property
    def ranges(self) -> list[Range]:
        """In order, and without NULL."""
        return [
            Range(low and low[0], high and high[0], bool(low and not low[1]), bool(high and high[1]))
            for low, high in self.spans()
            if not _is_hollow(low, high)
        ]

    @property
    def points(self) -> list[Any] | None:
        """Its values but for NULL, unless some are given by a range."""
        return [each.low for each in self.ranges] if all(each.is_point for each in self.ranges) else None

    def _combined(self, other: Self, keep: Callable[[bool, bool], bool]) -> Self:
        mine, theirs = set(self.cuts), set(other.cuts)
        in_mine, in_theirs, cuts = self.starts_inside, other.starts_inside, []
        starts_inside = inside = keep(in_mine, in_theirs)
        for cut in sorted(mine | theirs):
            in_mine, in_theirs = in_mine ^ (cut in mine), in_theirs ^ (cut in theirs)
            if keep(in_mine, in_theirs) != inside:
                inside = not inside
                cuts.append(cut)
        return type(self)(tuple(cuts), starts_inside, keep(self.has_null, other.has_null))


ANY = Values(starts_inside=True, has_null=True)
NULL = Values(has_null=True)


def _is_hollow(low: Cut | None, high: Cut | None) -> bool:
    """As the span between two neighbouring integers is."""
    if low is None or high is None:
        only = low or high
        return only is not None and isinstance(only[0], bool) and only == (low is not None,) * 2
    if not low[1] or high[1]:
        return False
    step = 1 if isinstance(low[0], int) else timedelta(days=1) if type(low[0]) is date else None
    return step is not None and high[0] - low[0] == step
