"""`rowtide serve`"""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import Error
from rowtide_app.cli.common import Target, UsageError, say
from rowtide_app.cli.daemons import (
    allow_many_files,
    calm_the_collector,
    cancel_on_sigterm,
    choose_allocator,
    log_to_stderr,
)

if TYPE_CHECKING:
    from rowtide.host import Host
    from rowtide_app.http.serving import Running


def _setting(name: str, help: str, metavar: str | None = None) -> Any:
    """An option that also comes from ROWTIDE_<NAME>."""
    variable = f"ROWTIDE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help)


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 takes any that is free."),
    ] = 8470,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave the agents to other workers.")
    ] = False,
    tls_cert: Annotated[Path | None, _setting("tls-cert", "The server's certificate chain.", "FILE")] = None,
    tls_key: Annotated[Path | None, _setting("tls-key", "The private key of --tls-cert.", "FILE")] = None,
    client_ca: Annotated[
        Path | None, _setting("client-ca", "Accept client certificates from these authorities.", "FILE")
    ] = None,
    behind_proxy: Annotated[
        list[str] | None,
        _setting("behind-proxy", "A proxy that terminates TLS. It can be repeated.", "NETWORK"),
    ] = None,
    private_network: Annotated[
        bool, _setting("private-network", "Serve with no TLS, since nobody else can reach this network.")
    ] = False,
    oidc_issuer: Annotated[str | None, _setting("oidc-issuer", "Accept this issuer's tokens.", "URL")] = None,
    oidc_audience: Annotated[
        str | None, _setting("oidc-audience", "The audience that the issuer's tokens must name.", "NAME")
    ] = None,
    oidc_groups_claim: Annotated[
        str, _setting("oidc-groups-claim", "The claim in which they list groups.", "NAME")
    ] = "groups",
    admin_token_file: Annotated[
        Path | None, _setting("admin-token-file", "Where the first start puts the admin's token.", "FILE")
    ] = None,
    scrape_token_file: Annotated[
        Path | None,
        _setting("scrape-token-file", "Keep Prometheus's token here, and make the job metrics.", "FILE"),
    ] = None,
) -> None:
    """Serve the HTTP API, the schema registry and metrics, and run a worker.

    Limits come from the environment, as in ROWTIDE_MAX_BODY_SIZE=1GiB.
    """
    if bool(oidc_issuer) != bool(oidc_audience):
        raise UsageError("Give both --oidc-issuer and --oidc-audience, or neither.")
    target: Target = context.obj
    settings = target.log_settings("A server")

    choose_allocator()
    import uvloop

    from rowtide.settings import Limits
    from rowtide_app.http.endpoint import Endpoint
    from rowtide_app.http.oidc import Issuer
    from rowtide_app.http.serving import serving

    issuer = Issuer(oidc_issuer, oidc_audience, oidc_groups_claim) if oidc_issuer and oidc_audience else None
    server = serving(
        settings,
        Limits.load(),
        Endpoint(host, port, tls_cert, tls_key, client_ca, behind_proxy or (), private_network),
        issuer=issuer,
        worker=not no_worker,
        prepare=partial(_prepare, admin_token_file, scrape_token_file),
    )
    log_to_stderr()
    allow_many_files()
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(server, scrape_token_file))


async def _prepare(admin_token_file: Path | None, scrape_token_file: Path | None, host: "Host") -> None:
    from rowtide_app.http.first_start import prepare

    if written := await prepare(host, admin_token_file):
        say(f"Made the account admin. Its token lasts 90 days, and is in {written}")
    if scrape_token_file:
        await _prepare_for_prometheus(scrape_token_file, host)


async def _prepare_for_prometheus(token_file: Path, host: "Host") -> None:
    from rowtide_app import job_metrics
    from rowtide_app.http.scrape_token import ScrapeToken

    await ScrapeToken(host, token_file).renew()
    try:
        await job_metrics.create(host)
    except Error as error:  # As when a job table has been altered, which is no reason not to serve.
        say(f"Warning: cannot make the job metrics. {error}")


async def _serve(server: "AbstractAsyncContextManager[Running]", scrape_token_file: Path | None) -> None:
    from rowtide_app.http.scrape_token import ScrapeToken

    cancel_on_sigterm()
    async with server as running:
        calm_the_collector()
        say(f"Serving on {running.url}. Ctrl-C stops.")
        if scrape_token_file:
            await ScrapeToken(running.host, scrape_token_file).keep()
        else:
            await asyncio.Event().wait()
