"""What every request passes through before it is routed, so that no route can forget to ask who calls."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping

from fastapi import Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rowtide.access.audit import Audit, Event
from rowtide.errors import Error
from rowtide.remote import protocol
from rowtide.sql.option_syntax import without_values
from rowtide_app.console.routes import is_console
from rowtide_app.http.auth import REFUSED_TOKEN, SESSION, Authenticator, address_of
from rowtide_app.http.errors import error_response

OPEN_PATHS = frozenset({"/health", "/ready", "/openapi.json", "/docs"})

ErrorFormats = Mapping[str, Callable[[Error], Response]]
"""How the paths under a prefix spell an error, where that is not Rowtide's way."""

logger = logging.getLogger("rowtide.server")


class Gate:
    """Authenticates, audits every 401 and 403 whoever sends it, and lets no traceback out."""

    def __init__(
        self, app: ASGIApp, authenticator: Authenticator, audit: Audit, error_formats: ErrorFormats
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._audit = audit
        self._error_formats = error_formats

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, account, path = 0, None, scope["path"]

        async def send_auditing(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status == 401:
                    message["headers"] = [*message["headers"], *_challenges(scope)]
            elif status in (401, 403):
                holder, token_id = scope.get(REFUSED_TOKEN, (None, None))
                statement = scope[SESSION].last_statement if SESSION in scope else None
                sql = statement and without_values(statement.tree)
                notes = [_reason(message["body"]), token_id and f"Token: {token_id}", sql and f"SQL: {sql}"]
                refusal = Event(
                    account=account or holder,
                    address=address_of(scope),
                    action=f"{scope['method']} {path}",
                    outcome="unauthenticated" if status == 401 else "forbidden",
                    detail=" ".join(filter(None, notes)),
                )
                self._audit.note_refusal(refusal)
            await send(message)

        try:
            if path not in OPEN_PATHS and not is_console(scope["method"], path):
                session = scope[SESSION] = await self._authenticator.session(scope)
                account = session.user
            elif protocol.HEADER in Headers(scope=scope):
                # With no TLS, the SDK asks here whether it should send its token at all.
                self._authenticator.require_protected(scope)
            await self._app(scope, receive, send_auditing)
        except (ClientDisconnect, asyncio.CancelledError):
            # The client has left, or the server is stopping. There is nobody to tell.
            return
        except Exception as error:
            if not isinstance(error, Error):
                logger.exception("%s %r failed.", scope["method"], path)
            # Once a response has begun, leaving it unfinished is the only way to say that it failed.
            if not status:
                await self._response(path, error)(scope, receive, send_auditing)

    def _response(self, path: str, error: Exception) -> Response:
        if not isinstance(error, Error):
            return error_response(Error("The server has a fault, which it has logged."), 500)
        formats = (respond for prefix, respond in self._error_formats.items() if path.startswith(prefix))
        return next(formats, error_response)(error)


def _challenges(scope: Scope) -> list[tuple[bytes, bytes]]:
    """A page's script is not offered Basic, which would have the browser ask for a password over the page."""
    from_script = b"x-requested-with" in dict(scope["headers"])
    schemes = [b"Bearer"] if from_script else [b"Bearer", b"Basic"]
    return [(b"www-authenticate", scheme + b' realm="Rowtide"') for scheme in schemes]


def _reason(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (LookupError, TypeError, ValueError):
        return ""
