"""How far a view with a grace period is closed.

Each partition of each table has a clock: the newest time among its tuples. A tuple is late by its own
partition's clock alone, and the view is closed up to the slowest clock less the grace period. So no window
closes before a tuple that is on time for it, and batch sizes and the order of reading change nothing.

A partition that has been read to its end, and has been quiet for `idle`, follows the slowest of the others.
When all are quiet, they go on at the pace of the log's time until nothing is open. Silence counts from when a
partition's last tuple arrived in the log, however much later it is read.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rowtide.arrays import Integers
from rowtide.views.operators.base import DAWN, NEVER, Message, Site, Turn
from rowtide.views.operators.shelf import Note, note_key
from rowtide.views.plan import Source, Timing
from rowtide_schemas.arrays import Mask

Place = tuple[int, int]
"""The number of a source, and of one of its partitions."""
NOTE_KEY = note_key(0)
"""Of a task's clocks in its state. They have a dataflow's first site."""


class _Hand(NamedTuple):
    clock: int
    newest: int
    """The clock as tuples alone would have it."""
    heard_at: int
    quiet: bool


class _Report(NamedTuple):
    """What a task tells the others."""

    slowest: int
    """Of the partitions that are not quiet."""
    newest: int
    heard_at: int


class Clock:
    """For one turn. `now` is the log's time."""

    def __init__(self, site: Site, sources: Sequence[Source], timing: Timing, turn: Turn, now: int) -> None:
        self._site, self._sources, self._timing, self._turn, self._now = site, sources, timing, turn, now
        self._note = Note(turn.state, site.number)
        places = [
            (n, p) for n, each in enumerate(sources) for p in range(site.task, each.partitions, site.tasks)
        ]
        hands = self._note.content.get("hands") or [
            (DAWN, DAWN, sources[n].created, False) for n, _ in places
        ]
        self._hands = {place: _Hand(*hand) for place, hand in zip(places, hands, strict=True)}
        reports = self._note.content.get("reports") or [(DAWN, DAWN, DAWN)] * site.tasks
        self._reports = [_Report(*report) for report in reports]
        for sender, _, content in turn.inbox.get(site.number, ()):
            self._reports[sender] = _Report(*json.loads(bytes(content)))

    def admit(self, place: Place, times: Integers, dated: Mask, arrival: int) -> Mask:
        """Which of a partition's next tuples are on time. One with no time never is."""
        hand, times = self._hands[place], np.where(dated, times, DAWN)
        clocks = np.maximum.accumulate(np.append(hand.clock, times))
        on_time = np.ones(len(times), bool)
        for slide, size in self._sources[place[0]].windows:
            first_ends = (times - size) // slide * slide + slide + size
            on_time &= first_ends > clocks[:-1] - self._timing.grace
        newest = int(times.max(initial=hand.newest))
        self._hands[place] = _Hand(int(clocks[-1]), newest, max(hand.heard_at, arrival), quiet=False)
        return on_time & dated

    def finish(self, drained: Collection[Place]) -> int:
        """Move the quiet partitions on, tell the other tasks, and say how far this one is closed."""
        site, hands = self._site, self._hands
        quiet = [place for place in drained if self._now - hands[place].heard_at >= self._timing.idle]
        hands |= {place: hands[place]._replace(quiet=True) for place in quiet}
        report = _Report(
            min((hand.clock for hand in hands.values() if not hand.quiet), default=NEVER),
            max((hand.newest for hand in hands.values()), default=DAWN),
            max((hand.heard_at for hand in hands.values()), default=DAWN),
        )
        if report != self._reports[site.task]:
            self._reports[site.task], content = report, json.dumps(report).encode()
            self._turn.outbox += [
                Message(t, site.number, content) for t in range(site.tasks) if t != site.task
            ]
        followed = _followed(self._reports, self._timing, self._now)
        hands |= {place: hands[place]._replace(clock=max(hands[place].clock, followed)) for place in quiet}
        self._note.content |= {"hands": list(hands.values()), "reports": self._reports}
        self._note.save()
        return max(DAWN, min((hand.clock for hand in hands.values()), default=NEVER) - self._timing.grace)


class Dial:
    """Every task's clocks, as its note has them."""

    def __init__(self, notes: Sequence[Mapping[str, Any]], timing: Timing) -> None:
        self._hands = [_Hand(*hand) for note in notes for hand in note["hands"]]
        self._timing = timing
        self.slowest = min(hand.clock for hand in self._hands)
        self.quiet_at = max(hand.heard_at for hand in self._hands) + timing.idle
        newest = max(hand.newest for hand in self._hands)
        self.last = DAWN if newest == DAWN else newest + timing.reach + timing.grace
        """By this clock, nothing is open."""

    def due(self, now: int) -> int:
        """Where ticks at this time would take the slowest clock, with no more tuples to read."""
        hands = [hand._replace(quiet=now - hand.heard_at >= self._timing.idle) for hand in self._hands]
        reports = [_Report(NEVER if hand.quiet else hand.clock, hand.newest, hand.heard_at) for hand in hands]
        followed = _followed(reports, self._timing, now)
        return min(max(hand.clock, followed) if hand.quiet else hand.clock for hand in hands)


def _followed(reports: Sequence[_Report], timing: Timing, now: int) -> int:
    slowest, newest, heard_at = zip(*reports, strict=True)
    if min(slowest) < NEVER or max(newest) == DAWN:
        return int(min(*slowest, max(newest)))
    silence = max(0, now - max(heard_at) - timing.idle)
    return int(max(newest) + min(silence, timing.reach + timing.grace))
