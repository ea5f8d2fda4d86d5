"""One run: a fault at a time, and after each a wait until every answer is exact again."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from tests.chaos.checker import Violation, check
from tests.chaos.faults import FAULTS, MOMENTARY, Broken
from tests.chaos.site import running_site

DURATIONS = {(0.2, 2): 74, (2, 6): 14, (11, 14): 10, (32, 36): 2}
"""By their shares. Sessions time out after 8 or 9 s, transactions after 10 s, and clients after 30 s."""

_GIVE_UP_SECONDS = 90
_BITE_SECONDS = 45
_BEAT_SECONDS = 2.0
_BUSY_SECONDS = {"embedded": 0.15, "kafka": 0.6}
"""About how long a round of publishes keeps the site at work, which is when a fault should strike."""


@dataclass(frozen=True)
class Plan:
    log: str
    seed: int
    faults: int
    kinds: Sequence[str] = ()
    """By default, all that the log has."""
    transactions: bool = True
    durations: Mapping[tuple[float, float], int] = field(default_factory=DURATIONS.copy)
    resume_seconds: float = 30
    brokers: int = 3
    broker_settings: Mapping[str, object] = field(default_factory=dict)

    def schedule(self):
        """Each fault's kind and seconds, and the source of its other choices. Kinds take turns."""
        random, kinds = Random(self.seed), []
        for number in range(self.faults):
            if not kinds:
                kinds = sorted(self.kinds or FAULTS[self.log])
                random.shuffle(kinds)
            kind = kinds.pop()
            [bounds] = random.choices(list(self.durations), list(self.durations.values()))
            yield kind, random.uniform(*bounds) * (kind not in MOMENTARY), Random(f"{self.seed}/{number}")


class Injected(NamedTuple):
    kind: str
    bite: str
    lasted: float
    resumed_after: float


@dataclass
class Outcome:
    injected: list[Injected] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    acknowledged: int = 0
    in_doubt: int = 0
    """Tuples whose publisher was given an error, or was killed."""


async def run(plan, folder, on_fault=lambda number, injected: None):
    outcome, stage = Outcome(), "before any fault"
    async with running_site(folder, plan) as site:
        try:
            await _resume(site)
            for number, (kind, seconds, random) in enumerate(plan.schedule(), start=1):
                stage = f"at fault {number}, {kind}"
                site.journal.note("RUN", f"fault {number}, {kind}, for {seconds:.1f} s")
                bite, lasted = await _inject(site, plan, kind, seconds, random)
                site.journal.note("RUN", f"ended, having hit {bite}")
                outcome.injected.append(injected := Injected(kind, bite, lasted, await _resume(site)))
                on_fault(number, injected)
                if injected.resumed_after > plan.resume_seconds:
                    outcome.violations.append(f"slow to resume: {injected.resumed_after:.1f} s ({stage})")
            stage = "at the end"
            await _audit(site)
        except Broken as broken:
            outcome.violations += [f"{violation} ({stage})" for violation in broken.args]
        except AssertionError as waited:
            outcome.violations.append(f"stall: a process did not come back into service, {waited} ({stage})")
        for publish in site.publishes:
            outcome.acknowledged += len(publish.numbers) * publish.acknowledged
            outcome.in_doubt += len(publish.numbers) * (not publish.acknowledged)
    return outcome


async def _inject(site, plan, kind, seconds, random):
    async def start_traffic():
        # A direct publisher and a served one. Every range costs dozens of transactions downstream.
        for pair in (site.publishers[:2], site.publishers[2:]):
            random.choice(pair).publish()
        await asyncio.sleep(random.uniform(0, _BUSY_SECONDS[plan.log]))

    async with FAULTS[plan.log][kind](site, random, start_traffic) as bite:
        began = beat = time.monotonic()
        while (lasted := time.monotonic() - began) < seconds or not bite():
            if lasted > seconds + _BITE_SECONDS:
                raise Broken(Violation("no bite", "the fault had no effect that could be seen"))
            if time.monotonic() - beat > _BEAT_SECONDS:
                beat = time.monotonic()
                random.choice(site.publishers).publish()
            await asyncio.sleep(0.05)
        return bite(), lasted


async def _resume(site):
    """The seconds until new tuples of every publisher are everywhere, and all that is there is exact."""
    began, violations = time.monotonic(), []
    for publisher in site.publishers:
        publisher.publish()
    while (waited := time.monotonic() - began) < _GIVE_UP_SECONDS:
        _require_alive(site)
        if waiting := [each.process.name for each in site.publishers if not each.is_done]:
            violations = [Violation("stall", f"{', '.join(waiting)} cannot publish")]
        elif not (violations := list(check(site.publishes, site.observe()))):
            site.journal.note("RUN", f"resumed after {waited:.1f} s")
            return waited
        if final := [violation for violation in violations if violation.is_final]:
            raise Broken(*final)
        # Checking gets dearer as the run goes on, and must leave the cores to the site.
        await asyncio.sleep(max(0.1, 4 * (time.monotonic() - began - waited)))
    raise Broken(*violations)


def _require_alive(site):
    crashed = {process.name for process in site.processes if process.has_crashed}
    crashed |= {speaker for speaker, text in site.journal.lines if text.startswith("Traceback")}
    if site.cluster:
        crashed |= {each.folder.name for each in site.cluster.brokers if each.process.poll() is not None}
    if crashed:
        raise Broken(Violation("crash", f"{', '.join(sorted(crashed))} exited, or printed a traceback"))


async def _audit(site):
    newcomer = {"a one-time query": await site.query_afresh()}
    _require_alive(site)
    violations = list(check(site.publishes, site.observe() | newcomer))
    if site.cluster:
        violations += await site.cluster.check_replication()
    if violations:
        raise Broken(*violations)
