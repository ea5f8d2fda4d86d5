"""Settings that the catalog keeps only by reference, since they may be secret."""

import os
from pathlib import Path

from rowtide.errors import SettingsError

REFERENCE = r"env:\w+|file:/[^/\0][^\0]*"


def resolved(setting: str, whose: str) -> str:
    """What `env:NAME` or `file:/PATH` stands for in this process. Any other setting stands for itself."""
    kind, _, name = setting.partition(":")
    try:
        if kind == "file":
            return Path(name).read_text("utf-8-sig").strip()
        return os.environ[name] if kind == "env" else setting
    except KeyError:
        raise SettingsError(
            f"{whose} takes a setting from {setting}, which is unset here, in the process that needs it. "
            "If that is a server or a worker, start it with the variable set, or use file:/PATH."
        ) from None
    except (OSError, ValueError):
        raise SettingsError(f"{whose} takes a setting from {setting}, which cannot be read here.") from None
