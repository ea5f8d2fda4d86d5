"""Measures Rowtide's parts on both logs, and prints Markdown tables. See also benchmarks.race."""

import argparse
import os
import platform
import shutil
import statistics
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import accounting as charging
from benchmarks import archives, ours, peers, views, workload
from benchmarks import mediation as mediating
from benchmarks import replication as copying
from benchmarks.data import emulator
from benchmarks.data import peers as bare
from benchmarks.data.population import Population
from benchmarks.measuring import alone
from benchmarks.serving import latency as probes
from benchmarks.serving import loads
from benchmarks.serving.running import run
from benchmarks.serving.servers import serve
from deploy.kafka.broker import Broker
from tests.connectors.servers import Postgres

ROUNDS = 3
BARE = "Bare uvicorn, in memory"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def throughput(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    loop = "aiokafka and fastavro loop"
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in (*logs, loop)}
    # The first round warms the broker's JIT compiler up, and is not counted.
    for round in range(1 + ROUNDS):
        for name, url in logs.items():
            runs[name].append(alone(ours.rates, url, 5_000_000))
        runs[loop].append(alone(peers.loop_rates, broker.address, f"plain-{round}", 1_000_000))
    medians = {
        name: [statistics.median(rates) for rates in zip(*each[1:], strict=True)]
        for name, each in runs.items()
    }
    header("Thousand tuples a second", "Publish", "Continuous filter")
    for name, rates in medians.items():
        row(
            name,
            *(
                f"{rate / 1000:,.0f} ({rate / base:.1f}x)"
                for rate, base in zip(rates, medians[loop], strict=True)
            ),
        )


def lookup(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    header("Lookup by key, ms", "Keys", "Median", "p99")
    for keys in (100_000, 5_000_000):
        for name, url in logs.items():
            alone(ours.load, url, keys, None)
            row(name, f"{keys:,}", *(f"{time:.2f}" for time in alone(ours.lookup, url, keys)))
        row("Bare SQLite", f"{keys:,}", *(f"{time:.2f}" for time in alone(peers.sqlite_lookup, folder, keys)))


def history(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    count, parquet = 20_000_000, folder / "events.parquet"
    header(f"Aggregate over {count:,} tuples", "Seconds", "Peak memory, MB")
    costs = {}
    for name, url in logs.items():
        alone(ours.load, url, count)
        costs[name] = alone(ours.history_aggregate, url, count)
    alone(peers.write_parquet, parquet, count)
    costs["DuckDB on one Parquet file"] = alone(peers.parquet_aggregate, parquet, count)
    for name, cost in costs.items():
        row(name, f"{cost.seconds:.1f}", f"{cost.peak_megabytes:,.0f}")


def archive(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    count, parquet = 20_000_000, folder / "events.parquet"
    queries = (workload.AGGREGATE, archives.BY_TEXT)
    alone(peers.write_parquet, parquet, count)
    header(f"Aggregate over {count:,} tuples, seconds", "Files", "By a number", "By text")
    for name, url in logs.items():
        files = alone(archives.load, url, folder / "archive", count)
        seconds = [
            (alone(archives.ours, url, sql, count), alone(archives.peer, parquet, sql, count))
            for sql in queries
        ]
        row(name, files, *(f"{own:.2f} ({own / peer:.1f}x)" for own, peer in seconds))
        row("DuckDB on one Parquet file", 1, *(f"{peer:.2f}" for _, peer in seconds))
        alone(archives.drop, url)


def view(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    count = 20_000_000
    header(
        f"A grouped view over {count:,} tuples",
        "Keys",
        "Groups",
        "Thousand a second",
        "CPU seconds",
        "Peak MB",
    )
    for keys in (100_000, 10_000_000):
        for name, url in logs.items():
            cost, groups = alone(views.grouped, url, count, keys)
            figures = keys, groups, count / cost.seconds / 1000, cost.cpu_seconds, cost.peak_megabytes
            row(name, *(f"{figure:,.0f}" for figure in figures))
        rate = alone(views.sqlite_rate, folder, keys) / 1000
        row("Bare SQLite upserts", f"{keys:,}", f"{keys:,}", f"{rate:,.0f}", "", "")


def subscribers(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    for share, sites in (("all", 10_000), ("a tenth", 100_000)):
        load = partial(loads.fan_out, subscribers=10_000, sites=sites, rate=20_000, seconds=15)
        _under_load(f"10,000 subscriptions, 20,000 tuples a second, {share} matching", logs, load)


def endurance(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    load = partial(loads.fan_out, subscribers=10_000, sites=10_000, rate=20_000, seconds=60)
    quarters = ("Median lag in the first quarter, ms", "Second", "Third", "Fourth")
    header("10,000 subscriptions for a minute, all matching", "A second", *quarters, "Cores", "Peak MB")
    for name, log in logs.items():
        with serve(log) as server:
            rate, lags, cores, megabytes = alone(run, load, server)
        medians = (f"{1000 * np.median(quarter):,.0f}" for quarter in np.array_split(lags, 4))
        row(name, f"{rate:,.0f}", *medians, f"{cores:.2f}", f"{megabytes:,.0f}")


def producers(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    for pause in (10, 5):
        load = partial(loads.fan_in, producers=5000, rate=5000 // pause, seconds=10)
        _under_load(f"5,000 producers, each publishing every {pause} s", logs, load)


def churn(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    for form, literal in (("a parameter", False), ("a literal", True)):
        load = partial(loads.churn, rate=1000, seconds=10, literal=literal)
        _under_load(f"1,000 subscriptions a second, each with {form}", logs, load)


def latency(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    header("Publish to subscriber, ms", "Publish", "Median", "p99")
    ways = {
        "Plain": partial(probes.over_http, keyed=False),
        "With an idempotency key": partial(probes.over_http, keyed=True),
        "The SDK, which sends a key": probes.with_the_sdk,
    }
    for name, log in logs.items():
        with serve(log) as server:
            for way, probe in ways.items():
                row(name, way, *_milliseconds(alone(run, probe, server), ".1f"))
    with serve(None) as server:
        row(BARE, "Plain", *_milliseconds(alone(run, ways["Plain"], server), ".1f"))
    for way, transactional in (("Plain", False), ("A transaction", True)):
        lags = alone(run, partial(probes.with_aiokafka, transactional=transactional), broker.address)
        row("aiokafka, with no server between", way, *_milliseconds(lags, ".1f"))


def replication(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    sizes = {"scale": 20, "transactions": 200_000, "seconds": 20}
    own = copying.measure(None, rate=None, **sizes)
    rate = own.phases["pgbench"].rate / 6
    outcomes = {name: copying.measure(url, rate=rate, **sizes) for name, url in logs.items()}
    outcomes["PostgreSQL's own"] = own
    header("PostgreSQL to PostgreSQL", "Work", "Rows or transactions", "Thousand a second", "CPU seconds")
    for work, peer in own.phases.items():
        for name, outcome in outcomes.items():
            phase = outcome.phases[work]
            speed = f"{phase.rate / 1000:,.1f} ({phase.rate / peer.rate:.2f}x)"
            row(name, work, f"{phase.count:,}", speed, f"{phase.cpu_seconds:.1f}")
    header(f"Asking pgbench for {rate:,.0f} a second", "Reached", "Median lag, ms", "p99", "Worker's peak MB")
    for name, (_, reached, lags, megabytes) in outcomes.items():
        row(name, f"{reached:,.0f}", *_milliseconds(lags, ",.0f"), f"{megabytes:,.0f}" if megabytes else "")


def mediation(logs: dict[str, str], broker: Broker, folder: Path, *, rows: int, count: int) -> None:
    # The choice is made in memory, so it is the same on either log.
    url = next(iter(logs.values()))
    alone(mediating.register, url, folder, count)
    header(f"One producer among {count:,}, ms", "Median", "p99")
    first, whole = alone(mediating.querying, url, count)
    for name, times in (alone(mediating.choosing, url, count) | {"The whole query": whole}).items():
        row(name, *(f"{time:.2f}" for time in times))
    row("Connecting, and a process's first query", f"{first:,.0f}", "")
    alone(mediating.detach, url)
    with mediating.accounts(rows):
        header(f"Lookup in {rows:,} rows of PostgreSQL, ms", "Median", "p99", "Added to the median")
        found = {"psycopg": (peer := alone(mediating.direct_lookup, rows))}
        for name, log in logs.items():
            alone(mediating.attach, log)
            found[name] = alone(mediating.lookup, log, None, rows)
            with serve(log) as server:
                found[f"{name}, through a server"] = alone(mediating.lookup, server.url, server.token, rows)
            alone(mediating.detach, log)
    for name, times in found.items():
        row(name, *(f"{time:.2f}" for time in (*times, times.median - peer.median)))


def accounting(logs: dict[str, str], broker: Broker, folder: Path) -> None:
    if not charging.TRACE.exists():
        print(f"\nAccounting is left out, for want of {charging.TRACE}.")
        return
    reports = "First report, s", "Next", "The report command"
    header("From file to balances", "Jobs", "Seconds", "Peak MB", *reports)
    for times in (1, 10, 11):
        trace, jobs = charging.repeated(folder, times), f"{times * charging.JOBS:,}"
        for name, url in logs.items():
            seconds, megabytes, _ = charging.to_balances(url, trace, times)
            asked = *alone(charging.report, url, times), charging.command(url, "report").seconds
            row(name, jobs, f"{seconds:.1f}", f"{megabytes:,.0f}", *(f"{each:.2f}" for each in asked))
        row("DuckDB, only adding up the file", jobs, f"{alone(charging.peer, trace, times):.1f}", *[""] * 4)


def data(logs: dict[str, str], broker: Broker, folder: Path, *, files: int, catalogs: Sequence[str]) -> None:
    for kind in catalogs:
        with ExitStack() as stack:
            place, url = folder / kind, f"sqlite:///{folder}/catalog.sqlite"
            stack.callback(shutil.rmtree, place)
            if kind == "postgresql":
                stack.callback(
                    (server := Postgres("fsync=on", "shared_buffers=2GB", "max_wal_size=8GB")).remove
                )
                url = server.start().url()
            _on_catalog(f"{files:,} files in {kind}", logs, Population(url, place, files))


def _on_catalog(title: str, logs: dict[str, str], population: Population, times: int = 26) -> None:
    rates = "Transfers a second", "Deletions", "Downloads"
    waits = "First transfer, median ms", "Slowest"
    header(f"{times} times the mix, {title}", *rates, "Most owed, by quarter", *waits, "Cores", "MB")
    copied, thinned = emulator.datasets_for(times)
    queued, drained = population.realise(200), {}
    sources = population.realise(copied)
    for name, log in logs.items():
        cached = population.realise(thinned)
        population.attach(log)
        mix = alone(emulator.mix, log, population.folder, times, sources, cached)
        owed, seconds = ", ".join(f"{each:,}" for each in mix.backlogs), mix.first_transfer
        firsts = (f"{1000 * each:,.0f}" for each in (statistics.median(seconds), max(seconds)))
        row(
            name,
            *(f"{each:,.0f}" for each in mix[:3]),
            owed,
            *firsts,
            f"{mix.cores:.2f}",
            f"{mix.megabytes:,.0f}",
        )
        drained[name] = alone(emulator.drain, log, queued)
    drained["Threads, with no catalog"] = alone(bare.copy_and_delete, population.folder, queued)
    header("Out of a queue of 20,000", *rates[:2])
    for name, figures in drained.items():
        row(name, *(f"{each:,.0f}" for each in figures))
    header("Search", "Results", "ms for each")
    found = alone(emulator.searches, log) | {"The bare driver": alone(bare.search, population.url)}
    for name, (count, cost) in found.items():
        row(name, f"{count:,}", f"{cost:.4f}")


def _under_load(title: str, logs: dict[str, str], load: Callable[..., Awaitable[loads.Outcome]]) -> None:
    header(title, "A second", "Median lag, ms", "p99", "Server's cores", "Peak memory, MB")
    for name, log in (*logs.items(), (BARE, None)):
        with serve(log) as server:
            rate, lags, cores, megabytes = alone(run, load, server)
        row(name, f"{rate:,.0f}", *_milliseconds(lags, ",.0f"), f"{cores:.2f}", f"{megabytes:,.0f}")


def _milliseconds(lags: Sequence[float], form: str) -> list[str]:
    """The median and the 99th percentile."""
    percentiles = statistics.quantiles(lags, n=100)
    return [format(percentiles[rank - 1] * 1000, form) for rank in (50, 99)]


def main() -> None:
    every = (
        throughput,
        lookup,
        history,
        archive,
        view,
        subscribers,
        endurance,
        producers,
        churn,
        latency,
        replication,
        mediation,
        accounting,
        data,
    )
    benchmarks = {benchmark.__name__: benchmark for benchmark in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks, nargs="+", default=benchmarks)
    parser.add_argument("--foreign-rows", type=int, default=10_000_000, help="for mediation")
    parser.add_argument("--foreign-producers", type=int, default=10_000, help="for mediation")
    parser.add_argument("--files", type=int, default=5_000_000, help="for data")
    kinds = ["sqlite", "postgresql"]
    parser.add_argument("--catalogs", choices=kinds, nargs="+", default=kinds[:1], help="for data")
    given = parser.parse_args()
    benchmarks["data"] = partial(data, files=given.files, catalogs=given.catalogs)
    only = given.only
    benchmarks["mediation"] = partial(mediation, rows=given.foreign_rows, count=given.foreign_producers)

    libraries = ", ".join(f"{name} {version(name)}" for name in ("aiokafka", "fastavro", "duckdb", "pyarrow"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch, "kafka")) as broker:
        os.environ["ROWTIDE_CACHE_DIR"] = f"{scratch}/cache"
        logs = {"Rowtide, embedded log": f"{scratch}/log", "Rowtide, Kafka": f"kafka://{broker.address}"}
        for name, benchmark in benchmarks.items():
            if name in only:
                benchmark(logs, broker, Path(scratch))


if __name__ == "__main__":
    main()
