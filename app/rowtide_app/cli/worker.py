"""`rowtide worker`"""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from rowtide_app.cli.common import Target, say
from rowtide_app.cli.daemons import (
    allow_many_files,
    calm_the_collector,
    cancel_on_sigterm,
    choose_allocator,
    log_to_stderr,
)

if TYPE_CHECKING:
    from rowtide.engine import Engine
    from rowtide.settings import Limits, Settings
    from rowtide_agents.faust.running import FaustWorker
    from rowtide_agents.worker import Worker


def worker(
    context: typer.Context,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Stop once every agent has caught up.")
    ] = False,
    faust: Annotated[
        str | None,
        typer.Option(metavar="MODULE:APP", help="Run this Faust app, and not the built-in agents."),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this port.")
    ] = None,
    metrics_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address that metrics are served on.")
    ] = "127.0.0.1",
) -> None:
    """Keep views and compacted topics, fill suspense and trim history. Start more to scale out."""
    import uvloop

    choose_allocator()
    allow_many_files()
    # Until idle, the error that stops an agent is the command's own, and is printed once at the end.
    log_to_stderr()
    logging.getLogger("rowtide.worker").setLevel(logging.CRITICAL if until_idle else logging.INFO)
    metrics_address = (metrics_host, metrics_port) if metrics_port else None
    try:
        uvloop.run(_work(context.obj, faust, until_idle, metrics_address))
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM if until_idle else 0) from None


async def _work(
    target: Target, faust: str | None, until_idle: bool, metrics_address: tuple[str, int] | None
) -> None:
    from rowtide.settings import Limits
    from rowtide_app.cli.metrics_port import serving_metrics

    cancel_on_sigterm()
    settings = target.log_settings("A worker")
    async with AsyncExitStack() as stack:
        # Checks and views are users' SQL, so they run in a sandbox here as they do on a server.
        engine, worker = await _open(stack, settings, Limits.load(), faust)
        if metrics_address:
            await stack.enter_async_context(serving_metrics(engine, worker.metrics, *metrics_address))
        calm_the_collector()
        if until_idle:
            await worker.run_until_idle()
            say("Every agent has caught up.")
        else:
            say("Working. Ctrl-C stops.")
            await worker.run()


async def _open(
    stack: AsyncExitStack, settings: "Settings", limits: "Limits", faust: str | None
) -> "tuple[Engine, Worker | FaustWorker]":
    if faust is None:
        from rowtide.engine import Engine
        from rowtide_agents.worker import Worker

        engine = await Engine.open(settings, limits)
        stack.push_async_callback(engine.close)
        return engine, Worker(engine)

    from rowtide.host import Host
    from rowtide_agents.faust.running import FaustWorker, load

    app = load(faust)
    host = await Host.open(settings, limits)
    stack.push_async_callback(host.close)
    return host.engine, FaustWorker(app, host)
