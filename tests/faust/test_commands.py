import os
import random
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

import rowtide
from tests.cli.commands import Rowtide
from tests.manual import examples
from tests.support import eventually

QUARANTINE = ("worker", "--faust", "rowtide_agents.faust.quarantine:app")


def test_the_page_runs(tmp_path):
    (tmp_path / "alarms.py").write_text(examples("write-an-agent", "python"))
    subprocess.run([sys.executable, "alarms.py"], cwd=tmp_path, check=True)  # It imports with no worker too.
    script = examples("write-an-agent", "sh")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-3::2] == re.findall(r"  # (.*)", script), done
    retry = [Path(sys.executable).with_name("rowtide"), "suspense", "retry", "readings"]
    said = subprocess.run(retry, cwd=tmp_path, capture_output=True, text=True).stderr
    assert said == "Gave 1 entry back to the agent that failed.\n"


@pytest.mark.parametrize(
    ("reference", "message"),
    [("mine", "module:app"), ("mine:app", r"NameError.*mine\.py, line 1"), ("json:loads", "must be an App")],
)
async def test_a_bad_app_is_named(tmp_path, monkeypatch, reference, message):
    from rowtide_agents.faust.running import load

    (tmp_path / "mine.py").write_text("oops\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(rowtide.SettingsError, match=message):
        load(reference)


async def test_quarantine_is_right_through_a_kill_repeats_and_disorder(db, url):
    chance, start = random.Random(5), datetime(2025, 1, 1, tzinfo=UTC)
    jobs = [
        {
            "job_id": str(n),
            "run_id": "r",
            "host": f"node{n % 40}",
            "state": chance.choice(
                ["failed", "failed", "failed", "lost", "succeeded", "succeeded", "running"]
            ),
            "ended_at": start + timedelta(minutes=n),
        }
        for n in range(600)
    ]
    reports = chance.sample(jobs * 2, 2 * len(jobs))
    expected = """SELECT host FROM (
        SELECT * FROM monitor.jobs WHERE state != 'running'
        QUALIFY row_number() OVER (PARTITION BY host ORDER BY ended_at DESC) <= 5
    ) GROUP BY host HAVING count_if(state != 'succeeded') >= 4"""

    async def nodes(sql):
        try:
            return {next(iter(row.values())) for row in await db.execute(sql)}
        except rowtide.NotFound:
            return set()

    async def agrees():
        return await nodes("SELECT node FROM quarantine WHERE quarantined") == await nodes(expected)

    with Rowtide(url).start(*QUARANTINE) as worker:
        try:
            await eventually(lambda: nodes("SELECT lane FROM faust.quarantine"), 60)
            assert [
                each for each in psutil.Process(worker.pid).net_connections() if each.status == "LISTEN"
            ] == []
            await db.publish("monitor.jobs", reports[:400])
            await eventually(lambda: nodes("SELECT node FROM quarantine"))
            await db.publish("monitor.jobs", reports[400:])
            # Kafka would keep a killed member's place for 8 seconds.
            worker.send_signal(signal.SIGTERM if url.startswith("kafka") else signal.SIGKILL)
            worker.wait(30)
        finally:
            worker.kill()
    await db.publish(
        "monitor.jobs",
        [job | {"host": "late", "job_id": f"late{n}", "state": "failed"} for n, job in enumerate(jobs[:4])],
    )
    with Rowtide(url).start(*QUARANTINE) as worker:
        try:
            await eventually(agrees, 60)
            worker.terminate()
            assert (worker.wait(30), worker.stderr.read()) == (0, "Working. Ctrl-C stops.\n")
        finally:
            worker.kill()
    assert 5 < len(await nodes(expected)) < 35
    assert await nodes("SELECT node FROM quarantine WHERE NOT quarantined")
