"""Errors as HTTP responses."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rowtide import errors
from rowtide.errors import Error
from rowtide_connectors.mirror.messages import MessageTooNew

_STATUSES: Mapping[type, int] = {
    Error: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.AlreadyExists: 409,
    errors.TableChanged: 409,
    errors.TopicGone: 409,
    MessageTooNew: 409,
    errors.TokenExpired: 410,
    errors.PositionLost: 410,
    errors.PublishRefused: 422,
    errors.LimitExceeded: 422,
    errors.MissingSource: 424,
    errors.TooManySubscriptions: 429,
    errors.LogError: 503,
    errors.CacheError: 503,
    errors.ArchiveError: 503,
    errors.FormatTooNew: 503,
    errors.PublishIncomplete: 503,
}
_FRAMEWORK_ERRORS: Mapping[int, type[Error]] = {404: errors.NotFound, 413: errors.LimitExceeded}


def status_of(error: Error) -> int:
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    return 503 if error.transient and status == 400 else status


def error_body(error: Error) -> dict[str, Any]:
    """Names the nearest class that a client can raise again."""
    public = next(kind for kind in type(error).__mro__ if getattr(errors, kind.__name__, None) is kind)
    body: dict[str, Any] = {"error": public.__name__, "message": str(error)}
    if isinstance(error, errors.PublishRefused):
        body["outcome"] = error.args[1]
        body["refusals"] = [
            {"place": each.place, "row": each.row, "column": each.column, "reason": each.reason}
            for each in error.refusals
        ]
    elif isinstance(error, errors.PublishIncomplete):
        body["published"] = error.published
    return body


def error_response(
    error: Error, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    # As ASCII, since a message may quote a lone surrogate, which UTF-8 cannot hold.
    return Response(json.dumps(error_body(error)), status or status_of(error), headers, "application/json")


async def _on_error(request: Request, error: Error) -> Response:
    return error_response(error)


async def _on_invalid_request(request: Request, invalid: RequestValidationError) -> Response:
    return error_response(errors.InputError(describe_invalid(invalid)))


async def _on_framework_error(request: Request, error: HTTPException) -> Response:
    message = {
        404: "There is no such route. /docs lists them.",
        405: f"This route does not take {request.method}.",
    }.get(error.status_code, f"{error.detail.rstrip('.')}.")
    kind = _FRAMEWORK_ERRORS.get(error.status_code, errors.InputError)
    return error_response(kind(message), error.status_code, error.headers)


def describe_invalid(invalid: RequestValidationError) -> str:
    """One sentence that names the first field at fault."""
    first = invalid.errors()[0]
    where, *path = first["loc"]
    if first["type"] == "json_invalid" and where == "body":
        return f"The body is not valid JSON: {first['ctx']['error']}, at character {path[0]}."
    if not path and isinstance(invalid.body, bytes):
        return "The body must be JSON, sent with Content-Type: application/json."
    noun = {"body": "Field", "header": "Header"}.get(where, "Parameter")
    subject = f"{noun} {'.'.join(map(str, path))[:200]}" if path else f"The {where}"
    return f"{subject}: {first['msg'].rstrip('.')}."


HANDLERS: dict[Any, Any] = {
    Error: _on_error,
    RequestValidationError: _on_invalid_request,
    HTTPException: _on_framework_error,
}
