"""Views of a real grid trace stay exact on Kafka, whatever happens to their workers."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

import pyarrow.csv
import pytest

import rowtide
from tests.cli.commands import DATA
from tests.forking import COMMAND, Forked
from tests.support import require

SOON_MISSED = f"import rowtide.log.kafka.membership as kafka; kafka._SESSION_MS = 6000; {COMMAND}"
"""The least that a broker allows."""
JOBS = """
CREATE TABLE jobs (job_id BIGINT PRIMARY KEY, site TEXT, vo TEXT, user_name TEXT, state TEXT,
                   run_seconds BIGINT, changed_at TIMESTAMPTZ) WITH (event_time = 'changed_at')
"""
VIEWS = {
    "by_site": """SELECT site, count(*) AS jobs, count(*) FILTER (state = 'running') AS running,
                         sum(run_seconds) AS seconds FROM jobs GROUP BY site""",
    "hourly": """SELECT window_start, state, count(*) AS reports, sum(run_seconds) AS seconds
                 FROM tumble(history(jobs), changed_at, INTERVAL 1 HOUR) GROUP BY ALL""",
}


class Workers(ExitStack):
    """Three `rowtide worker` processes, each with a disk of its own."""

    def __init__(self, url, folder):
        super().__init__()
        self._url, self._folder, self._processes = url, folder, {}
        self.callback(lambda: [*map(self.kill, list(self._processes))])

    def start(self, number):
        environment = os.environ | {"ROWTIDE_CACHE_DIR": str(self._folder / str(number))}
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        self._processes[number] = Forked(SOON_MISSED, "--url", self._url, "worker", env=environment, **quiet)

    def signal(self, number, sent):
        self._processes[number].send_signal(sent)

    def kill(self, number):
        with self._processes.pop(number) as process:
            assert process.poll() is None
            process.kill()

    def restart(self, number):
        self.kill(number)
        self.start(number)


def until(check):
    deadline = time.monotonic() + 180
    while not check():
        assert time.monotonic() < deadline, check.__name__
        time.sleep(0.1)


@pytest.mark.timeout(600)
def test_three_workers_are_killed_paused_restarted_and_wiped(kafka_url, tmp_path):
    trace = DATA / "lcg-job-events.csv.gz"
    require(trace.exists(), f"../shared/data/{trace.name}")
    events = pyarrow.csv.read_csv(trace)
    pieces = [events.slice(start, 10_000) for start in range(0, len(events), 10_000)]

    with rowtide.connect(kafka_url) as db, Workers(kafka_url, tmp_path / "disks") as workers:
        engine = db._resource._inner.engine

        def owners():
            """The process ids of the workers that are running tasks of the views."""
            agents = engine.catalog.views.agent_ids()
            heard = [each for agent in agents for each in db._loop.call(engine.heartbeats.of(agent)).values()]
            return {each.heartbeat.worker for each in heard if each.heartbeat.status == "running"}

        def stream(count, until_done=lambda: True):
            """Go on for this many pieces, and then until the workers have got somewhere."""
            for _ in range(count):
                db.publish("jobs", pieces.pop(0))
            until(until_done)

        def is_caught_up():
            with suppress(rowtide.OpenTransaction):
                return not db.execute("SELECT 1 FROM by_site, hourly LIMIT 1").warnings

        def check():
            until(is_caught_up)
            for name, query in VIEWS.items():
                kept, once = (db.execute(f"FROM ({each}) ORDER BY ALL") for each in (f"FROM {name}", query))
                assert (list(kept), kept.warnings) == (list(once), [])

        db.execute(JOBS)
        for name, query in VIEWS.items():
            db.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        for number in range(3):
            workers.start(number)
        stream(4, lambda: len(owners()) == 3)
        first = owners()
        stream(6)
        workers.restart(0)
        stream(4)
        workers.signal(1, signal.SIGSTOP)
        # The others take over its tasks, and it wakes believing that they are still its own.
        stream(6, is_caught_up)
        assert owners() != first
        stream(4)
        workers.signal(1, signal.SIGCONT)
        stream(4)
        workers.restart(2)
        stream(6)
        check()

        for number in range(3):
            workers.kill(number)
        shutil.rmtree(tmp_path / "disks")
        stream(len(pieces))
        for number in range(3):
            workers.start(number)
        check()
        assert list(db.execute("SELECT sum(jobs) AS n, sum(running) AS running FROM by_site")) == [
            {"n": 188_041, "running": 0}
        ]
        assert list(db.execute("SELECT sum(reports) AS n FROM hourly")) == [{"n": len(events)}]
