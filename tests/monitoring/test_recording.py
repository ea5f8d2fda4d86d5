"""What the wrapper publishes."""

import os
import random
import signal
import subprocess
from itertools import pairwise

import psutil
import pytest

import rowtide
from rowtide_connectors.jobs.lines import MAX_CHARACTERS, Lines
from tests.monitoring.wrapping import Wrapper, python


def test_a_job_is_recorded(url):
    wrapper = Wrapper(url)
    done = wrapper.run(
        "--", "sh", "-c", "echo $ROWTIDE_JOB_ID >&2; exit 3", SLURM_JOB_ID="77", ROWTIDE_ORIGIN="ana"
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, b"", b"77\n")
    assert wrapper.rows("SELECT state FROM history(monitor.jobs) ORDER BY ended_at NULLS FIRST") == [
        ("running",),
        ("failed",),
    ]
    assert wrapper.rows("""
        SELECT owner, job_id, command, exit_code, started_at <= ended_at, output_lines, lost_rows, line, stream, text
        FROM monitor.jobs JOIN monitor.job_output USING (owner, job_id, run_id)
    """) == [("ana", "77", "sh -c 'echo $ROWTIDE_JOB_ID >&2; exit 3'", 3, True, 1, 0, 1, "stderr", "77")]


def test_resources_cover_the_process_tree(wrapper, folder):
    child = python(f"""
import time, rowtide
held = b"x" * 200_000_000
with rowtide.connect({folder!r}) as db:
    while True:
        try:
            if len(db.latest("FROM monitor.job_samples WHERE processes = 2 AND memory_bytes > 200e6")):
                break
        except rowtide.NotFound:
            pass
        time.sleep(0.1)
print(time.process_time())
""")
    done = wrapper.run("--", "sh", "-c", '"$@"; true', "sh", *child)
    [(cpu_seconds, peak)] = wrapper.rows("SELECT cpu_seconds, peak_memory_bytes FROM monitor.jobs")
    assert cpu_seconds >= float(done.stdout)
    assert peak > 200_000_000


def test_a_rerun_with_a_wrong_clock_is_a_run_of_its_own(wrapper, tmp_path):
    wrapper.run("--job-id", "7", "--", "echo", "first")
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 4e7\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    wrapper.run("--job-id", "7", "--", "echo", "second", PYTHONPATH=path)
    assert wrapper.rows("""
        SELECT job_id, text, written_at > now() + INTERVAL 1 YEAR
        FROM monitor.jobs JOIN monitor.job_output USING (job_id, run_id) ORDER BY text
    """) == [("7", "first", False), ("7", "second", True)]


def test_a_killed_wrapper_leaves_its_job_lost_and_its_output_kept(wrapper):
    with wrapper.start(
        "--", "sh", "-c", "echo one; read x; echo two; read x", start_new_session=True
    ) as process:
        assert process.stdout.readline() == b"one\n"
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"two\n"
        os.killpg(process.pid, signal.SIGKILL)
        # The reporter holds standard error until it has finished.
        assert process.stderr.read() == b""
    assert wrapper.rows("SELECT state, ended_at FROM monitor.jobs") == [("lost", None)]
    assert wrapper.texts() == ["one", "two"]


def test_a_stalled_reporter_costs_lines_that_are_counted_and_never_holds_the_job(wrapper):
    job = python("""
import sys
print("ready", file=sys.stderr)
input()
for _ in range(2500):
    print("x" * 60_000)
print("written", file=sys.stderr)
input()
""")
    with wrapper.start("--", *job, stdout=subprocess.DEVNULL, bufsize=0) as process:
        assert process.stderr.readline() == b"ready\n"
        [reporter] = [each for each in psutil.Process(process.pid).children() if "run" in each.cmdline()]
        reporter.suspend()
        try:
            process.stdin.write(b"\n")
            assert process.stderr.readline() == b"written\n"
        finally:
            reporter.resume()
        assert b"Lines not recorded" in process.communicate(b"\n")[1]
    [(kept,)] = wrapper.rows("SELECT count(*) FROM monitor.job_output")
    [(lines, lost)] = wrapper.rows("SELECT output_lines, lost_rows FROM monitor.jobs")
    assert 0 < lost == lines - kept


def test_patterns_fill_tables_and_what_does_not_fit_blocks_nothing(wrapper, folder):
    with rowtide.connect(folder) as db:
        db.execute("CREATE TABLE loss (job_id TEXT, step INT, loss DOUBLE, unit TEXT DEFAULT 'nats')")
    done = wrapper.run(
        *("--job-id", "j", "--pattern", r"(?P<word>step)", "--table", "words"),
        *("--pattern", r"step (?P<step>\S+) loss (?P<loss>\S+)(?: (?P<unit>\w+))?", "--table", "loss"),
        *("--", "printf", r"step 1 loss 0.5\nother\nstep two loss 0.4\nstep 3 loss 0.25 bits\n"),
    )
    assert done.returncode == 0
    assert wrapper.rows("FROM loss ORDER BY step") == [("j", 1, 0.5, "nats"), ("j", 3, 0.25, "bits")]
    assert wrapper.rows("SELECT count(*) FROM suspense(loss)") == [(1,)]
    assert len(wrapper.texts()) == 4
    assert b"suspense(main.loss). The first: column step" in done.stderr
    assert b"Cannot send rows to main.words" in done.stderr

    assert b"main.words,3," in wrapper.spool("list", "--format", "csv").stdout
    with rowtide.connect(folder) as db:
        db.execute("CREATE TABLE words (word TEXT)")
    assert wrapper.spool("send").stderr == b"Sent 3 rows.\n"
    assert wrapper.rows("FROM words") == [("step",)] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pattern", "(?P<a>.)"], b"one --table for each"),
        (["--pattern", "(", "--table", "t"], b"not a regular expression"),
        (["--pattern", "(.)", "--table", "t"], b"names no column"),
        (["--pattern", "(?P<a>.)", "--table", "t; DROP TABLE t"], b"not a table's name"),
    ],
)
def test_a_mistaken_pattern_is_refused_before_the_job_runs(wrapper, options, message):
    done = wrapper.run(*options, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, b"")
    assert message in done.stderr


def test_an_unusable_spool_loses_nothing_while_the_log_answers(wrapper, spool_dir):
    spool_dir.write_text("not a folder")
    done = wrapper.run("--", "seq", "3")
    assert (done.returncode, done.stderr) == (0, b"")
    assert wrapper.texts() == ["1", "2", "3"]


def test_lines_do_not_depend_on_how_the_bytes_arrive():
    data = b"caf\xc3\xa9\r\n\r\n\n\r10%\r\r20%\r\r\n\xff\x00\n" + b"x" * (MAX_CHARACTERS + 1) + b"\nend\xc3"
    expected = ["café", "", "", "10%", "20%", "\\xff\0", "x" * MAX_CHARACTERS, "x", "end\\xc3"]
    chance = random.Random(2)
    for _ in range(100):
        places = [*range(30), *range(len(data) - 8, len(data))]
        cuts = [0, *sorted(chance.sample(places, chance.randrange(len(places)))), len(data)]
        lines = Lines()
        found = [line for start, end in pairwise(cuts) for line in lines.feed(data[start:end])]
        assert found + lines.flush() == expected
