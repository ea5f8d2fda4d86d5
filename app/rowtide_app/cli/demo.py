"""`rowtide demo`"""

import asyncio
import os
import signal
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from rowtide_app.cli.common import say, seconds
from rowtide_app.cli.daemons import allow_many_files, calm_the_collector, choose_allocator, log_to_stderr
from rowtide_app.demo.welcome import welcome


def demo(
    context: typer.Context,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help="The port to listen on. Default: 8470, or any free one"
        ),
    ] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop after this long, as in 90 (seconds) or 10m.")
    ] = None,
) -> None:
    """Serve a simulated grid and this machine's real load, live, from a temporary folder."""
    length = None if duration is None else seconds("--duration", duration)
    stop = _Stop()
    if context.obj.url:
        say("The demo has a temporary folder of its own, and leaves your URL alone.")
    # They describe the user's own deployment: its cache, its account, its certificates.
    for name in [name for name in os.environ if name.upper().startswith("ROWTIDE_")]:
        del os.environ[name]
    choose_allocator()
    allow_many_files()

    import uvloop

    from rowtide_app.demo import hosting

    log_to_stderr()
    with tempfile.TemporaryDirectory(prefix="rowtide-demo-") as folder:
        uvloop.run(stop.ends(hosting.run(Path(folder), port, length, _greet)))


def _greet(url: str, token_file: Path) -> None:
    calm_the_collector()
    print(welcome(url, token_file), flush=True)


class _Stop:
    """A signal only asks. Raising would break an import, and cancelling twice would cut the cleanup short."""

    def __init__(self) -> None:
        self._asked = False
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(each) != signal.SIG_IGN or each != signal.SIGHUP:
                signal.signal(each, self._ask)

    def _ask(self, *_: object) -> None:
        self._asked = True

    async def ends(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        while not (self._asked or task.done()):
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
