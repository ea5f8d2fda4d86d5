"""What the routes read from a request, and how they answer."""

import json
from typing import Any

from fastapi import Response
from pydantic_core import from_json

from rowtide.errors import Error, InputError
from rowtide.remote import media
from rowtide_agents.data import wire
from rowtide_agents.data.checksums import Mismatch
from rowtide_app.http.errors import error_body, status_of
from rowtide_connectors.storage import StorageError


def read_object(text: bytes, what: str) -> dict[str, Any]:
    try:
        # It refuses what Python's parser lets through: lone surrogates, NaN and endless nesting.
        from_json(text, allow_inf_nan=False)
        found = wire.decode(text)
    except ValueError as error:
        raise InputError(f"{what} is not valid JSON: {str(error)[:200]}.") from None
    if not isinstance(found, dict):
        raise InputError(f"{what} must be a JSON object.")
    return found


def described(error: Error) -> dict[str, Any]:
    own = [kind.__name__ for kind in type(error).__mro__ if kind in wire.ERRORS.values()]
    return error_body(error) | ({"error": own[0]} if own else {})


def failure(error: Error) -> Response:
    """A store's failure is not the server's, which a client or a balancer would try again."""
    status = 424 if isinstance(error, StorageError | Mismatch) else status_of(error)
    return Response(json.dumps(described(error)), status, media_type=media.JSON)
