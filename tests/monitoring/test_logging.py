"""The logging handler."""

import logging
import subprocess
from contextlib import closing

import pytest

from rowtide_connectors.logging import Handler
from tests.monitoring.wrapping import Wrapper, python


@pytest.fixture
def logger():
    return logging.Logger("app")


def test_a_record_becomes_a_row(wrapper, folder, logger, monkeypatch):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    monkeypatch.setenv("ROWTIDE_JOB_ID", "j")
    with closing(Handler(folder, origin="ana")) as handler:
        logger.addHandler(handler)
        try:
            raise ValueError("why")
        except ValueError:
            logger.exception("file %s", "caf\udce9", extra={"tries": 3, "thing": Unprintable()})
        logger.info("%d", "not a number")
        logger.info("x" * 5_000_000 + "end")
    first, second = wrapper.rows("""
        SELECT owner, level, logger, message, job_id, extra['tries'], exception, extra['thing']
        FROM monitor.logs ORDER BY logged_at
    """)
    assert first[:6] == ("ana", "ERROR", "app", "file caf\\udce9", "j", "3")
    assert first[6].endswith("ValueError: why")
    assert "Unprintable object" in first[7]
    assert "characters cut]" in second[3]
    assert second[3].endswith("xend")


def test_on_the_root_logger_at_debug_through_forks_and_exit(url):
    program = f"""
import atexit, logging, logging.config, multiprocessing

logging.config.dictConfig({{
    "version": 1,
    "handlers": {{"rowtide": {{"class": "rowtide_connectors.logging.Handler", "url": {url!r}}}}},
    "root": {{"level": "DEBUG", "handlers": ["rowtide"]}},
    "disable_existing_loggers": False,
}})
# Each is forked while the parent is at another stage of sending.
for _ in range(10):
    logging.info("parent")
    child = multiprocessing.get_context("fork").Process(target=logging.info, args=["child"])
    child.start()
    child.join()
# As a web server does, which closes the handlers that are already there.
logging.config.dictConfig({{"version": 1, "disable_existing_loggers": False}})
logging.info("reconfigured")
atexit.register(logging.info, "too late to send")
"""
    done = subprocess.run(python(program), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    wrapper = Wrapper(url)
    assert wrapper.spool("send").stderr == b"Sent 1 row.\n"
    messages = wrapper.rows("SELECT message FROM monitor.logs ORDER BY logged_at")
    assert messages == [("parent",), ("child",)] * 10 + [("reconfigured",), ("too late to send",)]


def test_a_daemon_that_outlives_its_parent_is_heard(wrapper, folder):
    program = f"""
import logging, os, time, warnings, rowtide_connectors.logging
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python 3.12 says so of any such fork.
logging.root.addHandler(rowtide_connectors.logging.Handler({folder!r}))
parent = os.getpid()
if os.fork() == 0:
    while os.getppid() == parent:
        time.sleep(0.02)
    logging.error("alone")
"""
    assert subprocess.run(python(program), capture_output=True).stderr == b""
    assert wrapper.rows("SELECT message FROM monitor.logs") == [("alone",)]


def test_lost_records_are_told_of_and_the_next_handler_sends_the_rest(
    wrapper, tmp_path, logger, monkeypatch, capfd
):
    (tmp_path / "log").write_text("not a folder yet")
    monkeypatch.setenv("ROWTIDE_SPOOL_SIZE", "4KiB")
    with closing(Handler(wrapper.url)) as handler:
        logger.addHandler(handler)
        for message in ("kept", "lost", "lost too"):
            logger.info(message)
            handler.flush()
    assert "Rows lost: 2, since the spool" in capfd.readouterr().err
    (tmp_path / "log").unlink()
    Handler(wrapper.url).close()
    assert wrapper.rows("SELECT message FROM monitor.logs ORDER BY logged_at") == [
        ("kept",),
        ("Log records lost: 2.",),
    ]
