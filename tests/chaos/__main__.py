"""`make chaos`: runs seeded faults against each log, and exits with 1 on any violation."""

import argparse
import asyncio
import os
import secrets
import shutil
import signal
import statistics
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.chaos.faults import FAULTS
from tests.chaos.run import Plan, run


def main():
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        passed = [_run_and_report(plan) for plan in _plans()]
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Stopped.")
    sys.exit(not all(passed))


def _plans():
    every_kind = sorted({kind for faults in FAULTS.values() for kind in faults})
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--log", choices=FAULTS, help="default: each in turn")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--faults", type=int, default=30, help="on each log; default: %(default)s")
    parser.add_argument("--kinds", nargs="+", choices=every_kind, metavar="KIND", help=", ".join(every_kind))
    parser.add_argument("--no-transactions", action="store_true", help="patch the workers, to see it fail")
    given = parser.parse_args()
    if given.faults < 1:
        parser.error("--faults must be at least 1")
    plans = [
        Plan(log, given.seed, given.faults, kinds, transactions=not given.no_transactions)
        for log in ([given.log] if given.log else FAULTS)
        if (kinds := [kind for kind in FAULTS[log] if kind in (given.kinds or every_kind)])
    ]
    return plans or parser.error(f"The {given.log} log has only: {', '.join(FAULTS[given.log])}")


def _run_and_report(plan):
    async def until_stopped():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
        return await run(plan, folder, _show_progress)

    folder = Path(tempfile.mkdtemp(prefix="rowtide-chaos-"))
    print(f"{plan.faults} faults on the {plan.log} log, with seed {plan.seed}, in {folder}", file=sys.stderr)
    outcome = uvloop.run(until_stopped())
    print(f"\n{_table(outcome.injected)}\n")
    print(f"{outcome.acknowledged:,} tuples were acknowledged, and {outcome.in_doubt:,} left in doubt.")
    for violation in outcome.violations:
        print(f"VIOLATION {violation}")
    if outcome.violations:
        print(f"FAILED on the {plan.log} log with seed {plan.seed}. See {folder / 'journal.txt'}.")
        return False
    print(f"Passed on the {plan.log} log with seed {plan.seed}.")
    shutil.rmtree(folder)
    return True


def _show_progress(number, fault):
    times = f"lasted {fault.lasted:4.1f} s, resumed in {fault.resumed_after:4.1f} s"
    print(f"{number:4} {fault.kind:12} {times}: {fault.bite}", file=sys.stderr, flush=True)


def _table(injected):
    lines = ["| Fault | Count | Longest, s | Median to resume, s | Worst, s |", "|---|--:|--:|--:|--:|"]
    by_kind = {kind: [each for each in injected if each.kind == kind] for kind, *_ in sorted(injected)}
    for kind, faults in (by_kind | {"all": injected} if injected else {}).items():
        waits, longest = [each.resumed_after for each in faults], max(each.lasted for each in faults)
        lines.append(
            f"| {kind} | {len(waits)} | {longest:.1f} | {statistics.median(waits):.1f} | {max(waits):.1f} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    main()
