"""Races Rowtide against its peers on one Kafka broker, and writes a report."""

import argparse
import asyncio
import os
import platform
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

import psutil

from benchmarks.race import chart, cluster, inputs, latency, report, results
from benchmarks.race.backlog import work_through
from benchmarks.race.checks import answer_to
from benchmarks.race.jobs import JOBS, NEXMARK, WORKLOADS
from benchmarks.race.results import Part, Result, Run
from benchmarks.race.standings import OURS, Standings
from benchmarks.race.systems import SYSTEMS
from benchmarks.race.systems.installing import NotInstalled
from deploy.kafka.broker import Broker, BrokerError

LATENCY_TUPLES = 10_000
NEXMARK_EVENTS = 2_000_000
NEXMARK_SYSTEMS = ("rowtide", "flink")
SCALING_TUPLES = 2_400_000


def plan(options: argparse.Namespace) -> Iterator[Run]:
    """Systems take turns, so that a slow spell of the machine falls on them all."""

    def workers(system: str) -> int:
        return options.workers if system == OURS else 1

    systems, tuples = options.systems, options.tuples
    if "rates" in options.parts:
        for round in range(1, 1 + options.rounds):
            for job in options.workloads:
                for name in systems:
                    yield Run("rates", name, job, tuples or SYSTEMS[name].lengths[job], round, workers(name))
    if "latency" in options.parts:
        for name in systems:
            yield Run("latency", name, "filter", LATENCY_TUPLES, workers=workers(name))
    if "nexmark" in options.parts:
        for query in options.queries:
            # Only 4 events in 50 are not bids.
            events = tuples or NEXMARK_EVENTS * (1 if "bid" in NEXMARK[query].tables else 10)
            for name in (name for name in systems if name in NEXMARK_SYSTEMS):
                yield Run("nexmark", name, query, events, workers=workers(name))
    if "scaling" in options.parts and "rowtide" in systems:
        for times, count in ((1, 1), (10, 1), (10, 2)):
            yield Run("scaling", "rowtide", "aggregate", times * (tuples or SCALING_TUPLES), workers=count)


async def race(address: str, runs: Sequence[Run], options: argparse.Namespace) -> None:
    versions = {name: SYSTEMS[name].install() for name in dict.fromkeys(run.system for run in runs)}
    async with cluster.connect(address) as kafka:
        for run in runs:
            result = Result(run=run, version=versions[run.system], machine=_machine())
            await kafka.wipe()
            with tempfile.TemporaryDirectory(prefix="race-") as folder:
                await _measure(kafka, result, Path(folder), options.limit)
                options.out.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(folder, "log.txt"), options.out / f"{run.system}-{run.job}.log")
            results.append(options.out / "results.jsonl", result)
            print(_summary(result), file=sys.stderr, flush=True)
        await kafka.wipe()


async def _measure(kafka: cluster.Cluster, result: Result, folder: Path, limit_seconds: float) -> None:
    run = result.run
    job, system = JOBS[run.job], SYSTEMS[run.system]
    answer = answer_to(job, run.tuples)
    if run.part == "latency":
        dataset = inputs.events(latency.needed_for(run.tuples), "live")
        await latency.trickle(
            system(kafka, job, dataset, answer.schema, folder, run.workers, is_live=True), result
        )
    else:
        await kafka.load(dataset := job.dataset(run.tuples), job.tables)
        entrant = system(kafka, job, dataset, answer.schema, folder, run.workers)
        await work_through(entrant, answer, limit_seconds, result)


def _write_report(folder: Path) -> None:
    if not (found := results.read(folder / "results.jsonl")):
        sys.exit(f"There are no results in {folder}.")
    (folder / "report.md").write_text(report.markdown(found))
    if (rates := Standings(found, "rates")).results:
        (folder / "rates.svg").write_text(chart.svg(rates))
    print(f"The report is in {folder / 'report.md'}.", file=sys.stderr)


def _summary(result: Result) -> str:
    run = result.run
    figures = (
        ("{:,.0f} a second", result.rate),
        ("{:,.0f} a CPU-second", result.per_cpu_second),
        ("broker {:.2f} cores", result.broker_cores),
        ("{:,.0f} MB", result.peak_megabytes),
        ("first output at {:.1f} s", result.start_up_seconds),
        ("done at {:.1f} s", result.end and result.end.seconds),
        ("median {:.0f} ms", result.median_ms),
        ("p99 {:.0f} ms", result.p99_ms),
        ("{:,} repeated", result.repeated),
        ("too short for a steady rate", result.was_too_short),
        ("{}", result.failure),
    )
    shown = ", ".join(form.format(figure) for form, figure in figures if figure)
    return f"{run.part} {run.round}, {run.system}, {run.job}, {run.tuples:,} tuples: {shown}"


def _machine() -> str:
    gigabytes = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {gigabytes:.0f} GB, Python {platform.python_version()}"
    )


def _among(choices: Iterable[str]) -> str:
    return f"{', '.join(choices)}; default: all"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add(
        "--parts",
        nargs="*",
        choices=get_args(Part),
        metavar="PART",
        help=f"{_among(get_args(Part))}, or those that other options name; "
        "with none, only the report is written",
    )
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), metavar="NAME", help=_among(SYSTEMS))
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=_among(WORKLOADS))
    add("--queries", nargs="+", choices=NEXMARK, metavar="QUERY", help="Nexmark's, such as q5")
    add("--rounds", type=int, default=3, help="of the rates; default: %(default)s")
    add("--tuples", type=int, help="the length of every input; default: each system's own")
    add("--workers", type=int, default=2, help="Rowtide's processes; default: %(default)s")
    add("--limit", type=float, default=120, metavar="SECONDS", help="for one run; default: %(default)s")
    add("--kafka", metavar="HOST:PORT", help="a broker that is empty, or that only the race has used")
    add("--out", type=Path, default=Path("race-results"), metavar="FOLDER", help="default: %(default)s")
    add("--resume", action="store_true", help="skip the runs that the folder has results of")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if options.parts is None:
        named = [
            part for part, given in (("rates", options.workloads), ("nexmark", options.queries)) if given
        ]
        options.parts = named or get_args(Part)
    options.workloads, options.queries = options.workloads or WORKLOADS, options.queries or NEXMARK
    file = options.out / "results.jsonl"
    done = {result.run for result in results.read(file)} if options.resume else set()
    runs = [run for run in plan(options) if run not in done]
    try:
        with ExitStack() as stack:
            if runs and not options.kafka:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="race-kafka-"))
                broker = Broker(Path(folder))
                broker.start()
                stack.callback(broker.kill)
                options.kafka = broker.address
            if runs:
                asyncio.run(race(options.kafka, runs, options))
    except (BrokerError, NotInstalled, cluster.NotOurs) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command with --resume goes on from here.")
    _write_report(options.out)


if __name__ == "__main__":
    # asyncio answers an interrupt by cancelling the race, which stops the system that is running.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    main()
