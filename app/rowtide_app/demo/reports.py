"""What the simulated grid has to publish. A few of its jobs also report as if under `rowtide run`."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from rowtide_app.demo import books
from rowtide_app.demo.grid import Grid, Job
from rowtide_schemas.builtin import JOB_OUTPUT, JOB_SAMPLES, JOBS, LOGS

Row = dict[str, Any]

_WATCH_ONE_JOB_IN = 25
_SAMPLE_EVERY_SECONDS = 5
_PROGRAMS = {"astronomy": "stack_images", "climate": "run_ensemble", "genomics": "align_reads"}
_OUT_OF_MEMORY = 137
_FAILURES = {
    1: ("ERROR", "The solver did not converge", "ArithmeticError: the residual is NaN"),
    74: ("ERROR", "Cannot read the input", "OSError: [Errno 5] Input/output error: '/scratch/input'"),
    _OUT_OF_MEMORY: ("CRITICAL", "Memory use is over the job's limit", None),
}


class Reports:
    """Runs the grid, and gathers rows by table until they are taken."""

    def __init__(self, chance: random.Random) -> None:
        self.grid = Grid(chance)
        self.books = books.Books(random.Random(2))
        self._chance = chance
        self._rows = defaultdict[str, list[Row]](list)
        self._runs: dict[Job, _Run] = {}

    def step(self, now: datetime) -> None:
        """Simulate the second that ends at `now`."""
        for run in self._runs.values():
            run.go_on(now)
        for job in self.grid.step():
            moment = now - timedelta(seconds=self._chance.uniform(0, 0.9))
            self._rows["grid.jobs"].append(_report(job, moment))
            if job.exit_code is not None and job.id % books.CHARGE_ONE_JOB_IN == 0:
                self._rows[books.JOBS].append(self.books.job(job, moment))
            if job.state == "running" and job.id % _WATCH_ONE_JOB_IN == 0:
                self._runs[job] = _Run(job, now, self._rows, self._chance)
            elif job in self._runs:
                self._runs.pop(job).end(now)

    def take(self, table: str) -> list[Row]:
        return self._rows.pop(table, [])


def _report(job: Job, moment: datetime) -> Row:
    return {
        "job_id": job.id,
        "owner": job.owner,
        "site": job.site.name,
        "state": job.state,
        "cpus": job.cpus,
        "changed_at": moment,
        "exit_code": job.exit_code,
    }


class _Run:
    """One job's rows in the built-in monitoring tables."""

    def __init__(
        self, job: Job, now: datetime, rows: defaultdict[str, list[Row]], chance: random.Random
    ) -> None:
        self._job, self._rows, self._chance = job, rows, chance
        self._program = _PROGRAMS.get(job.owner, "relax_lattice")
        self._host = f"node{chance.randint(1, 24):02}.{job.site.name}"
        self._name = {"owner": job.owner, "job_id": str(job.id)}
        self._key = self._name | {"run_id": chance.randbytes(6).hex()}
        self._start = self._key | {
            "host": self._host,
            "command": f"python {self._program}.py --threads {job.cpus}",
            "started_at": now,
        }
        self._cpu_seconds, self._memory_bytes, self._lines = 0.0, 200e6, 0
        rows[JOBS].append(self._start | {"state": "running"})
        self._log(now, "INFO", f"Started on {self._host} with {job.cpus} threads")

    def go_on(self, now: datetime) -> None:
        job, chance = self._job, self._chance
        self._cpu_seconds += job.cpus * chance.uniform(0.7, 1) * (0.3 if job.site.sick else 1)
        self._memory_bytes += (job.cpus * 1.5e9 - self._memory_bytes) * chance.uniform(0, 0.06)
        if job.seconds_run % _SAMPLE_EVERY_SECONDS == 0:
            self._rows[JOB_SAMPLES].append(
                self._key
                | {
                    "sampled_at": now,
                    "cpu_seconds": round(self._cpu_seconds, 2),
                    "memory_bytes": int(self._memory_bytes),
                    "processes": job.cpus + 1,
                }
            )
            self._print(now, "stdout", f"{job.seconds_run / job.seconds_needed:.0%} done")
        luck = chance.random()
        if luck < (0.15 if job.site.sick else 0.008):
            self._log(now, "WARNING", f"A read from /scratch took {chance.uniform(2, 30):.1f} s")
        elif luck > 0.94:
            self._log(now, "INFO", f"Wrote a checkpoint of {chance.randint(40, 900)} MB")
        elif luck > 0.9:
            self._log(now, "DEBUG", f"The residual is {chance.expovariate(job.seconds_run + 1):.2e}")

    def end(self, now: datetime) -> None:
        job = self._job
        if job.exit_code:
            level, message, exception = _FAILURES[job.exit_code]
            self._log(now, level, message, exception)
            self._print(now, "stderr", exception or "Killed")
        else:
            self._log(now, "INFO", f"Finished in {job.seconds_run} s")
        outcome: Row = {"state": "failed" if job.exit_code else "succeeded", "exit_code": job.exit_code}
        if job.exit_code == _OUT_OF_MEMORY:
            outcome = {"state": "killed", "signal": "SIGKILL"}
        usage = {
            "ended_at": now,
            "cpu_seconds": round(self._cpu_seconds, 2),
            "peak_memory_bytes": int(self._memory_bytes),
            "output_lines": self._lines,
            "lost_rows": 0,
        }
        self._rows[JOBS].append(self._start | outcome | usage)

    def _print(self, now: datetime, stream: str, text: str) -> None:
        self._lines += 1
        self._rows[JOB_OUTPUT].append(
            self._key | {"line": self._lines, "stream": stream, "written_at": now, "text": text}
        )

    def _log(self, now: datetime, level: str, message: str, exception: str | None = None) -> None:
        self._rows[LOGS].append(
            self._name
            | {
                "logged_at": now,
                "level": level,
                "logger": self._program,
                "message": message,
                "exception": exception,
                "host": self._host,
                "extra": {"site": self._job.site.name},
            }
        )
