"""`rowtide backup` and `rowtide restore`"""

import asyncio
import signal
from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rowtide_app.cli.common import Target, counted, say, warn
from rowtide_app.cli.daemons import cancel_on_sigterm

if TYPE_CHECKING:
    from rowtide.settings import Settings
    from rowtide_agents.backup import Taken

T = TypeVar("T")


def backup(
    context: typer.Context, file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")]
) -> None:
    """Copy the whole log into one file, as it stands at one moment. It may be in use."""
    from rowtide.settings import shown_size

    target: Target = context.obj
    taken = _run(_back_up(target.log_settings("A backup"), file))
    warn(taken.warnings)
    pause = f" Writers waited up to {max(taken.paused_seconds, 0.1):.1f} s." if taken.paused_seconds else ""
    say(f"Backed up {counted(taken.tables, 'table')} to {file}, in {shown_size(file.stat().st_size)}.{pause}")


def restore(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What rowtide backup made.")],
    archive_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Put every archive under this. Default: its own url")
    ] = None,
    catalog_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An empty database for the file catalog. Default: a SQLite file"),
    ] = None,
) -> None:
    """Fill an empty log, in a folder or on Kafka, from a backup of either."""
    from rowtide_agents.backup import restore

    target: Target = context.obj
    settings, urls = target.log_settings("A restore"), {"data": catalog_url} if catalog_url else {}
    restored = _run(restore(settings, file, archive_url=archive_url, database_urls=urls))
    warn(restored.warnings)
    say(f"Restored {counted(restored.tables, 'table')} as of {restored.taken_at:%Y-%m-%d %H:%M:%S} UTC.")
    if restored.paused:
        say("Sources and sinks are paused. Once the original has stopped for good, start them with:")
        print(*(f"{statement};" for statement in restored.paused), sep="\n")


async def _back_up(settings: "Settings", file: Path) -> "Taken":
    from rowtide.engine import Engine
    from rowtide.log.opening import require_existing
    from rowtide_agents.backup import back_up

    require_existing(settings.url)
    engine = await Engine.open(settings)
    try:
        return await back_up(engine, file)
    finally:
        await engine.close()


def _run(work: Awaitable[T]) -> T:
    """SIGTERM lets it clear up, as Ctrl-C does."""

    async def run() -> T:
        cancel_on_sigterm()
        return await work

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
