"""How a wrapper tells the handlers in its job where it sends, without redirecting the job's own work."""

import json
import os
from pathlib import Path
from typing import Any

from rowtide.errors import SettingsError
from rowtide.token_file import read_token
from rowtide_connectors.messages import say

_VARIABLE = "ROWTIDE_JOB_TARGET"


def variables_for(url: str | None, token_file: Path | None, account: str | None) -> dict[str, str]:
    """Nothing, if a handler would find the same by itself. The token itself is never passed on."""
    if url in (None, os.environ.get("ROWTIDE_URL")) and not token_file and not account:
        return {}
    # The job may change its directory, and cannot read a pipe again.
    url = url and (url if "://" in url else str(Path(url).absolute()))
    file = str(token_file.resolve()) if token_file and token_file.is_file() else None
    return {_VARIABLE: json.dumps({"url": url, "token_file": file, "account": account})}


def wrappers_settings() -> dict[str, Any]:
    """Empty outside a wrapped job."""
    settings: dict[str, Any] = json.loads(os.environ.get(_VARIABLE) or "{}")
    return settings


def with_token(settings: dict[str, Any]) -> dict[str, Any]:
    """A job runs even if its token cannot be had. Its rows then wait, and go under no other account."""
    if settings.get("token") is not None:
        return settings
    try:
        return settings | {"token": read_token(settings.get("token_file"))}
    except SettingsError as error:
        say(str(error))
        return settings | {"token": ""}
