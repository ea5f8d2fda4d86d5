import asyncio
import signal
import socket

import pytest
import typer.testing

import rowtide.aio
from rowtide_app.cli import app
from rowtide_app.cli.common import UsageError
from rowtide_app.demo.hosting import if_free
from rowtide_app.demo.scenario import Scenario
from rowtide_app.http.endpoint import Endpoint
from tests.demo.running import started
from tests.support import eventually


def test_it_ends_by_itself_and_leaves_the_users_deployment_alone(tmp_path):
    theirs = {
        "ROWTIDE_URL": str(tmp_path / "log"),
        "ROWTIDE_CACHE_DIR": str(tmp_path / "cache"),
        "ROWTIDE_ACCOUNT": "operator",
    }
    with started(tmp_path / "scratch", "--duration", "0.5", **theirs) as demo:
        assert demo.folder.parent == demo.scratch
        assert demo.ending() == (
            0,
            "The demo has a temporary folder of its own, and leaves your URL alone.\n",
        )
    assert list(tmp_path.iterdir()) == [demo.scratch]


async def test_ctrl_c_ends_it_cleanly_while_it_sets_up_however_often_it_is_pressed(tmp_path):
    def has_ended():
        demo.process.send_signal(signal.SIGINT)
        return demo.process.poll() is not None

    with started(tmp_path / "scratch") as demo:
        await eventually(lambda: list(demo.scratch.glob("*/inventory.db")))
        await eventually(has_ended)
        # Python gives up its handlers in its last moments, when there is nothing left to clean.
        assert demo.ending() in [(0, ""), (-signal.SIGINT, "")]


async def test_it_outlives_what_a_visitor_breaks(tmp_path, caplog):
    async with rowtide.aio.connect(tmp_path / "log") as db:
        await db.execute("""
            CREATE DATABASE grid;
            CREATE TABLE grid.machine_load (host TEXT CHECK (host = '')) WITH (partitions = 1)""")
        playing = asyncio.create_task(Scenario(tmp_path / "gone").play(db))

        async def has_gone_on():
            return playing.done() or len(await db.history("FROM suspense(grid.machine_load)")) > 1

        await eventually(has_gone_on, every=0.2)
        assert playing.cancel()
        await asyncio.wait([playing])
    assert caplog.text.count("cannot write to grid.jobs") == 1
    assert "cannot write to the inventory" in caplog.text


def test_a_port_that_is_taken_gives_way_to_any():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        wanted = Endpoint(port=taken.getsockname()[1])
        assert if_free(wanted) == Endpoint(port=0)
    assert if_free(wanted) == wanted


@pytest.mark.parametrize("duration", ["soon", "-5", "", "nan"])
def test_a_duration_must_be_a_length_of_time(duration):
    with pytest.raises(UsageError, match=r"--duration: .* is not a length of time"):
        typer.testing.CliRunner().invoke(app, ["demo", "--duration", duration], catch_exceptions=False)
