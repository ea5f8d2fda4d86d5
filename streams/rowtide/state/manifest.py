"""Keeps a store between runs of a program. A manifest names its pages, and only ever whole ones on disk."""

from pathlib import Path
from typing import Any

from rowtide.errors import Error
from rowtide.formats import dump_versioned, load_versioned
from rowtide.local.disk import sync
from rowtide.state.pages import Page, disk_errors
from rowtide.state.runs import Run
from rowtide.state.store import Store, files_of

FORMAT = 1
_NAME = "manifest.json"


def save(store: Store, folder: Path, note: Any) -> None:
    """After a crash or a loss of power, `load` gives this or what was saved before."""
    runs = store.flush()
    with disk_errors(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        files = files_of(runs)
        content = {
            "note": note,
            "files": {path.name: path.stat().st_size for path in files},
            "runs": [list(map(_described, run.pages)) for run in runs],
        }
        draft = folder / f"{_NAME}.draft"
        draft.write_bytes(dump_versioned(content, FORMAT))
        for path in (*files, draft, folder):
            sync(path)
        draft.replace(folder / _NAME)
        sync(folder)
    store.pin(runs)


def load(folder: Path) -> tuple[Store, Any]:
    """The store and the note that were saved. If any is lost or is too new, an empty store and None."""
    try:
        content = load_versioned(_NAME, (folder / _NAME).read_bytes(), FORMAT)
        whole = all((folder / name).stat().st_size == size for name, size in content["files"].items())
    except (OSError, Error):
        whole = False
    if not whole:
        return cleared(folder), None
    _remove_all_but(folder, {_NAME, *content["files"]})
    runs = [Run(_page(folder, *page) for page in pages) for pages in content["runs"]]
    return Store(folder, runs), content["note"]


def cleared(folder: Path) -> Store:
    _remove_all_but(folder, set())
    return Store(folder)


def _remove_all_but(folder: Path, names: set[str]) -> None:
    with disk_errors(folder):
        for path in folder.glob("*"):
            if path.name not in names:
                path.unlink(missing_ok=True)


def _described(page: Page) -> tuple[str, int, int, str, int]:
    assert isinstance(page.source, Path)
    return page.source.name, page.start, page.stop, page.first.hex(), page.size


def _page(folder: Path, name: str, start: int, stop: int, first: str, size: int) -> Page:
    return Page(folder / name, start, stop, bytes.fromhex(first), size)
