"""Checks written in Python, from the folder that ROWTIDE_PLUGINS names.

A rule names only a module in it, so whoever may write rules cannot choose what else a worker runs.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rowtide.errors import InputError
from rowtide.pandas_hiding import reveal_pandas

Check = Callable[[Mapping[str, Any]], object]

NAME = re.compile(r"([A-Za-z_]\w*):([A-Za-z_]\w*)", re.ASCII)


def source_of(name: str) -> tuple[Path, bytes]:
    if not (parts := NAME.fullmatch(name)):
        raise InputError("a plug-in is named as module:function")
    if not (folder := os.environ.get("ROWTIDE_PLUGINS")):
        raise InputError("ROWTIDE_PLUGINS must name the folder of plug-ins")
    path = Path(folder, f"{parts[1]}.py")
    try:
        return path, path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def load(name: str) -> Check:
    """As its file is now."""
    path, source = source_of(name)
    try:
        check: Check = getattr(_module(path, source), name.partition(":")[2])
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} cannot be loaded: {type(error).__name__}: {error}") from None
    return check


@lru_cache(64)
def _module(path: Path, source: bytes) -> ModuleType:
    reveal_pandas()
    # Importing would go by the file's time and size, and miss a quick edit.
    module = ModuleType(f"rowtide_plugin_{path.stem}")
    sys.modules[module.__name__] = module
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module
