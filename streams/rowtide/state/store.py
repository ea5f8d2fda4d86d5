"""A log-structured store: runs from oldest to newest, each several times smaller than the one before."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa

from rowtide.arrays import Integers
from rowtide.state.interface import Entries
from rowtide.state.pages import Page, disk_errors, unmap
from rowtide.state.runs import Run, merge, paginate
from rowtide.state.sorting import (
    NOTHING,
    as_keys,
    covered,
    living,
    merged,
    netted,
    places,
    size_of,
    sort_order,
    taken,
)
from rowtide_schemas.arrays import Mask, present, take

_GROWTH = 4
_ALL = 2**62


class Store:
    """Runs of more than `flush_bytes` go to files in the folder."""

    def __init__(
        self,
        folder: Path,
        runs: Iterable[Run] = (),
        *,
        page_bytes: int = 4 * 2**20,
        flush_bytes: int = 16 * 2**20,
        dead_stretch: int = 256,
    ) -> None:
        self._folder = folder
        self._runs = list(runs)
        self._page_bytes = page_bytes
        self._flush_bytes = flush_bytes
        self._dead_stretch = dead_stretch
        self._files = files_of(self._runs)
        self._pinned = set(self._files)

    @property
    def size(self) -> int:
        """In bytes, counting replaced entries that have not been merged away yet."""
        return sum(run.size for run in self._runs)

    def get(self, keys: pa.Array) -> pa.Array:
        count = len(keys)
        sought, rows = _sorted(as_keys(keys))
        sources, parts, found = np.full(count, -1), [], 0
        for run in reversed(self._runs):
            if found == count:
                break
            missing = sources[rows] < 0
            if not missing.all():
                sought, rows = take(sought, np.flatnonzero(missing)), rows[missing]
            for hits, values in run.find(sought):
                sources[rows[hits]] = np.arange(found, found + len(hits))
                parts.append(values)
                found += len(hits)
        if not parts:
            return pa.nulls(count, pa.binary())
        return take(pa.concat_arrays(parts), sources, None if found == count else sources >= 0)

    def put(self, keys: pa.Array, values: pa.Array) -> None:
        self.add(netted(keys, values))

    def add(self, entries: Entries) -> None:
        """Put entries that are netted already."""
        runs = list(self._runs)
        entries = entries if runs else living(entries)
        if not len(entries.keys):
            return
        run = self._run(paginate(entries, self._page_bytes), size_of(entries))
        # Every run costs every call something, so tiny ones are not left to pile up.
        while runs and (runs[-1].count <= _GROWTH * run.count or runs[-1].size < self._page_bytes // 128):
            older = runs.pop()
            pages = merge(older, run, oldest=not runs, page_bytes=self._page_bytes)
            run = self._run(pages, older.size + run.size)
        self._replace([*runs, run])

    def scan(
        self, lows: pa.Array, highs: pa.Array, *, limit: int | None = None, reverse: bool = False
    ) -> Entries:
        lows, highs = as_keys(lows), as_keys(highs)
        if len(lows) != len(highs):
            raise ValueError(f"There are {len(lows)} lows for {len(highs)} highs.")
        result, wanted = NOTHING, _ALL if limit is None else min(limit, _ALL)
        reach = wanted + self._dead_stretch // max(1, len(lows))
        while len(lows) and self._runs and wanted > 0:
            entries, short = self._scan(lows, highs, wanted, reach, reverse)
            result = merged(result, entries)
            if not short.any():
                break
            again = np.flatnonzero(short)
            lows, highs, reach = take(lows, again), take(highs, again), _GROWTH * reach
        return result

    def flush(self) -> list[Run]:
        """Put every page in a file, and return the runs."""
        self._replace([Run(self._written(page) for page in run.pages) for run in self._runs])
        return list(self._runs)

    def pin(self, runs: Iterable[Run]) -> None:
        """Keep the files of these runs, in place of those pinned before, even once they are merged away."""
        self._pinned = files_of(runs)
        self._replace(self._runs)

    def close(self) -> None:
        """Remove every file that is not pinned."""
        for path in self._files:
            unmap(path)
        self._replace([])

    def _scan(
        self, lows: pa.Array, highs: pa.Array, limit: int, reach: int, reverse: bool
    ) -> tuple[Entries, Mask]:
        """Look at `reach` keys of each range, living or dead. Also says for which that was too few."""
        count, (bounds, order) = len(lows), _sorted(pa.concat_arrays([lows, highs]))
        unsorted = np.empty_like(order)
        unsorted[order] = np.arange(len(order))

        def nearest(rows: Integers) -> tuple[Integers, Integers]:
            rows = rows[unsorted]
            return _clipped(rows[:count], np.maximum(rows[:count], rows[count:]), reach, reverse)

        parts = [run.read(covered(*nearest(run.rows_of(bounds)))) for run in self._runs]
        seen = reduce(merged, parts)
        is_no_more = limit == _ALL or (reach == limit and sum(len(part.keys) > 0 for part in parts) < 2)
        if is_no_more and not seen.values.null_count:
            return seen, np.zeros(count, np.bool_)
        # A key among the nearest of all runs is among the nearest of each, so these are right.
        starts, stops = nearest(places(seen.keys, bounds))
        alive = np.flatnonzero(present(seen.values))
        if seen.values.null_count >= self._dead_stretch:
            self._forget_dead(seen, starts, stops)
        first, last = _clipped(np.searchsorted(alive, starts), np.searchsorted(alive, stops), limit, reverse)
        short = (last - first < limit) & (stops - starts == reach)
        return taken(seen, alive[covered(first[~short], last[~short])]), short

    def _forget_dead(self, seen: Entries, starts: Integers, stops: Integers) -> None:
        """Cut long stretches of removed keys out of every run, or a queue would be slower at each turn."""
        rows = covered(starts, stops)
        dead = rows[~present(seen.values)[rows]]
        # Keys that were not looked at may lie just before the start of a range.
        breaks = np.flatnonzero((np.diff(dead) > 1) | np.isin(dead[1:], starts)) + 1
        firsts, ends = np.append(0, breaks), np.append(breaks, len(dead))
        long = ends - firsts >= self._dead_stretch
        if long.any():
            stretches = take(seen.keys, dead[firsts[long]]), take(seen.keys, dead[ends[long] - 1])
            self._replace([run.without(*stretches) for run in self._runs])

    def _run(self, pages: Iterable[Page], size: int) -> Run:
        return Run(map(self._written, pages) if size > self._flush_bytes else pages)

    def _written(self, page: Page) -> Page:
        page = page.written(self._folder)
        assert isinstance(page.source, Path)
        self._files.add(page.source)
        return page

    def _replace(self, runs: list[Run]) -> None:
        self._runs = [run for run in runs if run.count]
        if self._files:
            for path in self._files - self._pinned - files_of(self._runs):
                unmap(path)
                with disk_errors(self._folder):
                    path.unlink(missing_ok=True)
                self._files.remove(path)


def files_of(runs: Iterable[Run]) -> set[Path]:
    return {page.source for run in runs for page in run.pages if isinstance(page.source, Path)}


def _sorted(keys: pa.Array) -> tuple[pa.Array, Integers]:
    order = sort_order(keys)
    return (keys, np.arange(len(keys))) if order is None else (take(keys, order), order)


def _clipped(starts: Integers, stops: Integers, most: int, reverse: bool) -> tuple[Integers, Integers]:
    return (
        (np.maximum(starts, stops - most), stops) if reverse else (starts, np.minimum(stops, starts + most))
    )
