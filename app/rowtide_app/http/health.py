"""What a load balancer or a supervisor asks, with no token."""

import asyncio
import logging

from fastapi import APIRouter, Request

from rowtide.errors import Error, LogUnavailable
from rowtide.host import Host

_READY_WITHIN_SECONDS = 3

router = APIRouter(tags=["operations"])
logger = logging.getLogger("rowtide.server")


@router.get("/health")
async def health() -> dict[str, str]:
    """Whether the server is running."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(request: Request) -> dict[str, str]:
    """Whether the server is running, and its log answers."""
    host: Host = request.app.state.host
    try:
        async with asyncio.timeout(_READY_WITHIN_SECONDS):
            await host.engine.catalog.refresh()
    except (Error, TimeoutError) as error:
        # The cause names brokers and folders, which is not for a caller with no token.
        logger.warning("Not ready: %r", error)
        raise LogUnavailable("The log does not answer.") from None
    return {"status": "ok"}
