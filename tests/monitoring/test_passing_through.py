"""A job behaves under the wrapper as it does alone."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest

from tests.monitoring.wrapping import python
from tests.support import require


def test_input_and_output_pass_byte_for_byte(wrapper):
    data = random.Random(1).randbytes(200_000) + b"\r10%\r20%" + b"x" * 3_000_000
    with wrapper.start("--", "sh", "-c", "cat; printf 'no newline' >&2; exit 7") as process:
        assert process.communicate(data) == (data, b"no newline")
    assert process.returncode == 7
    assert "".join(wrapper.texts()).count("x" * 1000) == 3000


def test_a_prompt_shows_at_once_and_a_closed_pipe_reaches_the_job(wrapper):
    with wrapper.start("--", "sh", "-c", "printf 'name? '; read name; exec yes") as process:
        assert process.stdout.read(6) == b"name? "
        process.stdout.close()
        process.stdin.close()
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGPIPE
    assert wrapper.rows("SELECT state, exit_code, signal FROM monitor.jobs") == [("killed", None, "SIGPIPE")]


def test_each_signal_arrives_once(wrapper):
    job = python("""
import signal
signals = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("ready")
while True:
    print(signal.sigwait(signals).name)
""")
    with wrapper.start("--", *job, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        for send, number in [
            (os.killpg, signal.SIGINT),
            (os.kill, signal.SIGUSR2),
            (os.kill, signal.SIGINT),
            (os.killpg, signal.SIGUSR1),
            (os.kill, signal.SIGUSR2),
        ]:
            send(process.pid, number)
            assert process.stdout.readline().decode() == f"{number.name}\n"
        process.terminate()
        assert process.communicate() == (b"", b"")
    assert process.returncode == -signal.SIGTERM


def test_on_a_terminal_the_job_sees_one_and_ctrl_c_stops_it(wrapper):
    screen, terminal = os.openpty()
    job = ["sh", "-c", "test -t 1 && read word && echo got $word && exec cat"]
    login = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen([*python(login), *wrapper.command("run", "--", *job)], stdin=terminal) as process:
        os.close(terminal)
        os.write(screen, b"it\n")
        shown = b""
        while b"got it\r\n" not in shown:
            shown += os.read(screen, 100)
        os.write(screen, b"\x03")
    os.close(screen)
    assert process.returncode == -signal.SIGINT
    assert wrapper.texts() == ["got it"]


def test_the_job_inherits_only_its_id_and_its_wrappers_target(wrapper):
    require(sys.platform == "linux", "Linux, for /proc")
    report = "env | sort; ls /proc/self/fd; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"
    # As under nohup and make: an ignored signal, and an open descriptor. Standard input is closed.
    outer = ["sh", "-c", "trap '' HUP; exec \"$@\" 7</dev/null <&-", "sh"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}

    def seen(*command):
        done = subprocess.run([*outer, *command, "sh", "-c", report], env=environment, capture_output=True)
        return set(done.stdout.splitlines())

    alone = seen()
    assert b"7" in alone
    target = f'ROWTIDE_JOB_TARGET={{"url": "{wrapper.url}", "token_file": null, "account": null}}'.encode()
    assert seen(*wrapper.command("run", "--job-id", "j1", "--")) == alone | {b"ROWTIDE_JOB_ID=j1", target}


@pytest.mark.parametrize(("name", "status"), [("missing", 127), ("plain", 126), ("script", 4)])
def test_commands_that_are_not_programs(wrapper, tmp_path, name, status):
    for each, mode in (("plain", 0o644), ("script", 0o755)):
        (tmp_path / each).write_text("exit 4\n")
        (tmp_path / each).chmod(mode)
    done = wrapper.run(tmp_path / name)
    assert done.returncode == status
    assert (b"Cannot run" in done.stderr) == (status != 4)
    assert wrapper.rows("SELECT state, exit_code FROM monitor.jobs") == [("failed", status)]


def test_a_daemon_neither_holds_the_wrapper_nor_loses_its_output(wrapper):
    script = "exec 3<&0; (read word <&3; echo $word) & echo started"
    with wrapper.start("--", "sh", "-c", script) as process:
        assert process.wait() == 0
        process.stdin.write(b"later\n")
        process.stdin.close()
        assert process.stdout.read() == b"started\nlater\n"
    assert wrapper.texts() == ["started"]


def test_bad_settings_do_not_stop_the_job(wrapper):
    done = wrapper.run("--", "echo", "ran", ROWTIDE_TIMEOUT="never")
    assert (done.returncode, done.stdout) == (0, b"ran\n")
    assert b"The job is not monitored: Setting ROWTIDE_TIMEOUT" in done.stderr


def test_nothing_heavy_is_imported_before_the_job_starts():
    code = "import json, sys, rowtide_app.cli, rowtide_connectors.jobs; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output(python(code)))
    assert {"duckdb", "httpx", "numpy", "psutil", "pyarrow", "pydantic", "sqlglot"}.isdisjoint(modules)
