"""Runs a server with its worker on a folder, and the scenario against it."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import rowtide.aio
from rowtide.errors import SettingsError
from rowtide.host import Host
from rowtide.settings import Limits, Settings
from rowtide_app import job_metrics
from rowtide_app.demo import stores
from rowtide_app.demo.scenario import Scenario
from rowtide_app.http.endpoint import Endpoint
from rowtide_app.http.first_start import prepare
from rowtide_app.http.serving import serving


async def run(
    folder: Path, port: int | None, duration: float | None, on_ready: Callable[[str, Path], None]
) -> None:
    """`on_ready` is given the server's URL, and the file that holds an admin's token."""
    log, token_file, scenario = folder / "data", folder / "admin-token", Scenario(folder)
    endpoint = if_free(Endpoint()) if port is None else Endpoint(port=port)

    async def set_up(host: Host) -> None:
        await prepare(host, token_file)
        await job_metrics.create(host)
        async with rowtide.aio.connect(log, origin="simulator") as db:
            await scenario.set_up(db)

    async with (
        serving(Settings(url=str(log)), Limits(), endpoint, prepare=set_up) as server,
        rowtide.aio.connect(server.url, token=token_file.read_text().strip(), origin="simulator") as db,
    ):
        on_ready(server.url, token_file)
        try:
            async with (
                stores.playing(folder / "stores", server.url, token_file.read_text().strip()),
                asyncio.timeout(duration) as time_allowed,
            ):
                await scenario.play(db)
        except TimeoutError:
            if not time_allowed.expired():
                raise


def if_free(wanted: Endpoint) -> Endpoint:
    """Or else any port."""
    try:
        wanted.listen().close()
    except SettingsError:
        return Endpoint(port=0)
    return wanted
