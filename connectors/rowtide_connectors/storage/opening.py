"""Chooses the store that a URL names."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from rowtide.errors import InputError
from rowtide_connectors.storage.folder import FolderStore
from rowtide_connectors.storage.store import Store


def check_settings(url: str, options: Mapping[str, str]) -> str:
    """Returns the URL as it is to be kept. It reaches nothing, and refuses a secret that is no reference."""
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    if not path.startswith("/") or options:
        raise InputError("A store's URL is an absolute path.")
    return str(Path(path).resolve())


def overlap(one: tuple[str, Mapping[str, str]], other: tuple[str, Mapping[str, str]]) -> bool:
    """Whether either root is the other, or lies within it. Each is a URL as it is kept, and its options."""
    first, second = Path(one[0]), Path(other[0])
    return first.is_relative_to(second) or second.is_relative_to(first)


def open_store(name: str, url: str, options: Mapping[str, str]) -> Store:
    """It connects when it is first used. Errors call it by its name."""
    return FolderStore(name, url)
