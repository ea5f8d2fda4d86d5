"""Runs the application on a socket, beside the work that a server does in the background."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

import uvicorn

from rowtide.concurrency.tasks import cancel_all
from rowtide.host import Host
from rowtide.remote import protocol
from rowtide.settings import Limits, Settings
from rowtide_agents.worker import Worker
from rowtide_app.http.app import create_app
from rowtide_app.http.connections import SECONDS_TO_ANSWER_ON_STOP, Connection
from rowtide_app.http.endpoint import BACKLOG, Endpoint
from rowtide_app.http.oidc import Issuer

# Longer than a balancer or a client keeps an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75


class Running(NamedTuple):
    url: str
    host: Host


@asynccontextmanager
async def serving(
    settings: Settings,
    limits: Limits,
    endpoint: Endpoint,
    *,
    issuer: Issuer | None = None,
    worker: bool = True,
    prepare: Callable[[Host], Awaitable[None]] | None = None,
) -> AsyncIterator[Running]:
    """Answers requests for as long as the block lasts. Any that come during `prepare` wait for it."""
    async with AsyncExitStack() as stack:
        tls = endpoint.tls()
        listener = stack.enter_context(endpoint.listen())
        host = await Host.open(settings, limits)
        stack.push_async_callback(host.close)
        if prepare:
            await prepare(host)
        app = create_app(host, endpoint, issuer)
        stack.push_async_callback(cancel_all, [asyncio.create_task(host.mediator.caches.keep_warm())])

        if worker:
            agents = Worker(host.engine)
            app.state.metrics.worker = agents.metrics
            stack.push_async_callback(cancel_all, [asyncio.create_task(agents.run())])

        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            headers=[(protocol.HEADER, protocol.VERSION)],
            proxy_headers=bool(endpoint.proxies),
            forwarded_allow_ips=list(endpoint.proxies),
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SECONDS_TO_ANSWER_ON_STOP + 1,
        )
        config.load()
        config.ssl = tls
        server = _Server(config)
        url = endpoint.url(listener)
        stack.push_async_callback(server.stop, asyncio.create_task(server.serve([listener])))
        yield Running(url, host)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for the program to handle, which has more to stop than this."""
        yield

    async def stop(self, serving: asyncio.Task[None]) -> None:
        self.should_exit = True
        await serving
        await cancel_all(self.server_state.tasks)
