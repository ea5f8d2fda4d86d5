"""Turns results into Markdown."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.race import latency
from benchmarks.race.results import Result
from benchmarks.race.standings import OURS, Standings
from benchmarks.race.systems import SYSTEMS
from benchmarks.race.systems.peer import LIVE_COMMIT_MS

_BY = "\N{MULTIPLICATION SIGN}"
_BRACKETS = "In brackets is Rowtide's figure over the peer's, in bold where Rowtide is behind."


def markdown(results: Sequence[Result]) -> str:
    sections = {"rates": _rates, "latency": _latency, "nexmark": _nexmark, "scaling": _scaling}
    blocks = [_setting(results)]
    for part, section in sections.items():
        if (standings := Standings(results, part)).results:
            blocks += [f"## {part.capitalize()}", *section(standings), *_notes(standings)]
    return "\n\n".join(blocks) + "\n"


def _setting(results: Sequence[Result]) -> str:
    versions = dict.fromkeys(f"{_title(each.run.system)} {each.version}" for each in results)
    machines = dict.fromkeys(each.machine for each in results)
    return f"Machine: {'; '.join(machines)}.\nSystems: {', '.join(versions)}."


def _rates(standings: Standings) -> Iterator[str]:
    yield f"These are medians of the rounds. {_BRACKETS}"
    yield _compared(standings, "Thousand tuples a second", "rate")
    yield _compared(standings, "Thousand tuples a CPU-second", "per_cpu_second")
    yield _plain(standings, "Peak memory, MB", "peak_megabytes", ",.0f")
    if standings.peers:
        yield "A JVM grows into the heap that it is allowed, so its peak is not the least that it needs."
    yield _plain(standings, "Seconds to first output", "start_up_seconds", ".1f")
    yield _plain(standings, "The broker's cores", "broker_cores", ".2f")
    if standings.peers:
        yield _plain(standings, "A peer's rate in the second half over the first", "speed_up", ".2f")
    rows = (
        [job, *(_input(standings.rounds(name, job)) for name in standings.systems)] for job in standings.jobs
    )
    yield _table(
        [f"Million tuples {_BY} rounds (spread of the rates)", *map(_title, standings.systems)], rows
    )


def _input(rounds: Sequence[Result]) -> str:
    if not (rates := [each.rate for each in rounds if each.rate]):
        return ""
    run, spread = rounds[0].run, (max(rates) - min(rates)) / statistics.median(rates)
    workers = f", {run.workers} workers" if run.system == OURS and run.workers > 1 else ""
    return f"{run.tuples / 1e6:g} {_BY} {len(rounds)} ({spread:.0%}){workers}"


def _latency(standings: Standings) -> Iterator[str]:
    rows = (
        [_title(name), *(_cell(standings, name, "filter", each, ",.0f") for each in ("median_ms", "p99_ms"))]
        for name in standings.systems
    )
    yield _table([f"Milliseconds, at {latency.PER_SECOND:,} tuples a second", "Median", "p99"], rows)
    if standings.peers:
        yield (
            f"The peers commit every {LIVE_COMMIT_MS} ms, and exactly-once output waits for that. "
            "A shorter interval would lower their figures."
        )


def _nexmark(standings: Standings) -> Iterator[str]:
    lengths = " or ".join(f"{count:,}" for count in sorted({each.run.tuples for each in standings.results}))
    yield f"{lengths} events. A rate counts the tuples of the tables that its query reads. {_BRACKETS}"
    if standings.peers:
        yield "On so short an input Flink's compiler is still at work. A longer one would raise its rates."
    yield _compared(standings, "Thousand tuples a second", "rate")
    yield _compared(standings, "Thousand tuples a CPU-second", "per_cpu_second")
    yield _plain(standings, "Seconds from launch to the end", "seconds", ".1f")


def _scaling(standings: Standings) -> Iterator[str]:
    finished = [each for each in standings.results if not each.failure]
    rows = (
        [
            f"{each.run.tuples:,}",
            str(each.run.workers),
            " and ".join(map(str, each.shares)),
            f"{each.end.seconds:.1f}",
            f"{each.run.tuples / each.rate:.1f}",
            f"{1e6 / each.per_cpu_second:.2f}",
            f"{each.peak_megabytes:,.0f}",
        ]
        for each in finished
        if each.end and each.rate and each.per_cpu_second
    )
    times = ["Seconds from launch", "Seconds at the timed rate"]
    yield _table(["Tuples", "Workers", "Tasks of each", *times, "CPU µs a tuple", "Peak memory, MB"], rows)


def _compared(standings: Standings, heading: str, measure: str) -> str:
    def cell(system: str, job: str) -> str:
        figure = standings.median(system, job, measure)
        if figure is None:
            return _missing(standings, system, job)
        ratio = standings.ratio(system, job, measure) if system != OURS else None
        return thousands(figure) + (f" ({_times(ratio)})" if ratio else "")

    def mean(system: str) -> str:
        if system == OURS or not (ratios := standings.ratios(system, measure)):
            return ""
        over = f" over the {len(ratios)} that both finished" if len(ratios) < len(standings.jobs) else ""
        return _times(statistics.geometric_mean(ratios)) + over

    rows = [[job, *(cell(name, job) for name in standings.systems)] for job in standings.jobs]
    if OURS in standings.systems and standings.peers:
        rows.append(["Geometric mean", *map(mean, standings.systems)])
    return _table([heading, *map(_title, standings.systems)], rows)


def _plain(standings: Standings, heading: str, measure: str, form: str) -> str:
    rows = (
        [job, *(_cell(standings, name, job, measure, form) for name in standings.systems)]
        for job in standings.jobs
    )
    return _table([heading, *map(_title, standings.systems)], rows)


def _cell(standings: Standings, system: str, job: str, measure: str, form: str) -> str:
    figure = standings.median(system, job, measure)
    return _missing(standings, system, job) if figure is None else format(figure, form)


def _missing(standings: Standings, system: str, job: str) -> str:
    failures = [each.failure for each in standings.rounds(system, job) if each.failure]
    return failures[0].partition(":")[0] if failures else ""


def _notes(standings: Standings) -> Iterator[str]:
    notes = []
    for each in standings.results:
        if each.run.part != "scaling" and each not in standings.rounds(each.run.system, each.run.job):
            continue
        who = f"{_title(each.run.system)}, {each.run.job}, round {each.run.round}"
        if each.failure:
            notes.append(f"- {who}: `{each.failure.replace('`', '')}`")
        if each.repeated:
            notes.append(f"- {who}: {each.repeated:,} outputs were repeated.")
        if each.was_too_short:
            notes.append(f"- {who}: the input was too short to show a steady rate.")
    if notes:
        yield "\n".join(notes)


def thousands(figure: float) -> str:
    return f"{figure / 1000:,.{0 if figure >= 20_000 else 1}f}"


def _times(ratio: float) -> str:
    text = f"{ratio:.{0 if ratio >= 20 else 2}f}{_BY}"
    return f"**{text}**" if ratio < 1 else text


def _title(system: str) -> str:
    return SYSTEMS[system].title


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *rows))
