"""What the connectors that call a user's HTTP service share."""

import logging
import re
from contextlib import suppress
from contextvars import ContextVar

import httpx

from rowtide.connectors import Secret, Url

_is_unlogged = ContextVar("is_unlogged", default=False)
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy"):
    logging.getLogger(_name).addFilter(lambda _: not _is_unlogged.get())


def keep_out_of_logs() -> None:
    """For the rest of this task. httpx logs each URL, and httpcore each host and redirect."""
    _is_unlogged.set(True)


def http_url(url: Url) -> Url:
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url.get_secret_value())
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16:
            return url
    raise ValueError("write an http or https URL")


def header_value(secret: Secret) -> Secret:
    if not re.fullmatch(r"[!-~]+( [!-~]+)*", secret.get_secret_value()):
        raise ValueError("it must hold one line of ASCII")
    return secret
