"""Reads an access token from a file. It imports little, since a wrapped job waits for it."""

import os
import re
from pathlib import Path

from rowtide.errors import SettingsError


def read_token(file: str | os.PathLike[str] | None) -> str | None:
    """What this file holds, or else ROWTIDE_TOKEN_FILE's. None leaves it to ROWTIDE_TOKEN."""
    if not file:
        if not (file := os.environ.get("ROWTIDE_TOKEN_FILE")):
            return None
        if os.environ.get("ROWTIDE_TOKEN"):
            raise SettingsError(
                "ROWTIDE_TOKEN and ROWTIDE_TOKEN_FILE are both set. Unset the one that is not meant."
            )
    try:
        token = Path(file).expanduser().read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise SettingsError(f"Cannot read the token in {file}: {error.strerror}.") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise SettingsError(f"{file} must hold a token, and nothing else.")
    return token
