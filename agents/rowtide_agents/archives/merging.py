"""Chooses which of a partition's segments to merge, so that a tuple is written again only a few times."""

from collections.abc import Collection, Sequence
from itertools import groupby

from rowtide.archives.manifest import Segment

SEGMENT_BYTES = 64 * 2**20
"""As Arrow. A segment is read whole, and one of half this size is left alone."""

_WORTH_MERGING = 8


def next_merge(segments: Sequence[Segment], unreadable: Collection[int]) -> Sequence[Segment]:
    """Consecutive segments with the same columns, or none."""

    def kind(segment: Segment) -> int | None:
        is_settled = segment.memory >= SEGMENT_BYTES // 2 or segment.start in unreadable
        return None if is_settled else segment.version

    for version, alike in groupby(segments, kind):
        small = [] if version is None else list(alike)
        for first in range(len(small)):
            total = 0
            for last in range(first, len(small)):
                total += small[last].memory
                if total >= SEGMENT_BYTES // 2:
                    return small[first : last + 1]
            # The first is the oldest and largest, and is written again only to double it.
            if len(small) - first >= _WORTH_MERGING and 2 * small[first].memory <= total:
                return small[first:]
    return ()
