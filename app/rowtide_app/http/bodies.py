"""Bounds the size of request bodies."""

from collections.abc import AsyncIterator

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SMALL_BODY_BYTES = 16 * 1024**2
"""For a body that is parsed whole, in memory, where it takes many times its size."""

_IS_LARGE = "rowtide.large_body"
_IS_DECLARED = "rowtide.declared_body"


def large_body(request: Request) -> AsyncIterator[bytes]:
    """The body of a route that takes it a piece at a time, and so may have all that the limits allow."""
    request.scope[_IS_LARGE] = True
    return request.stream()


def declared_body(request: Request) -> AsyncIterator[bytes]:
    """The body of a route that has accepted the size that its caller declared, and itself refuses more."""
    request.scope[_IS_DECLARED] = True
    return request.stream()


class BodyLimit:
    """Refuses when a route first reads a body that is declared too large, or once one proves so."""

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if not received:
                self._check(scope, _declared_size(scope))
            message = await receive()
            received += len(message.get("body", b""))
            self._check(scope, received)
            return message

        await self._app(scope, receive_within_limit, send)

    def _check(self, scope: Scope, size: int) -> None:
        limit = self._max_bytes if _IS_LARGE in scope else min(self._max_bytes, SMALL_BODY_BYTES)
        if size > limit and _IS_DECLARED not in scope:
            setting = ", the server's max_body_size" if limit == self._max_bytes else ""
            # FastAPI would turn any other exception from reading a body into a 400.
            raise HTTPException(413, f"The body is larger than {limit:,} bytes{setting}. Send it in parts.")


def _declared_size(scope: Scope) -> int:
    """The HTTP parser has already refused a length that is no number."""
    return next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
