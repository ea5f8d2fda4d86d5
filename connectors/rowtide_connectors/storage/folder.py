"""A folder that every worker can see."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from rowtide.disk import sync
from rowtide_connectors.storage.store import DRAFTS, Store


class FolderStore(Store):
    def __init__(self, name: str, root: str) -> None:
        super().__init__(name, LocalFileSystem(), root)

    def prepare(self) -> None:
        with self._translated("make", "its folder"):
            # Its files get round every grant, so a new root is its owner's alone.
            Path(self._root).mkdir(mode=0o700, parents=True, exist_ok=True)
            Path(self._whole(DRAFTS)).mkdir(parents=True, exist_ok=True)

    def write(self, path: str, chunks: Iterable[bytes], *, size: int, draft: str) -> None:
        place, aside = Path(self._whole(path)), Path(self._whole(f"{DRAFTS}/{draft}"))
        try:
            with self._translated("write", path), aside.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file)
                folders = place.parents[: path.count("/") + 1]
                place.parent.mkdir(parents=True, exist_ok=True)
                aside.rename(place)
                # Another write may have made a folder, and not yet made that durable.
                for folder in folders:
                    sync(folder)
        except BaseException:
            with suppress(OSError):
                aside.unlink()
            raise

    def discard(self, path: str, draft: str) -> None:
        with self._translated("delete a draft of", path):
            Path(self._whole(f"{DRAFTS}/{draft}")).unlink(missing_ok=True)

    def discard_older(self, than: datetime) -> int:
        count = 0
        with self._translated("delete", "its old drafts"):
            for draft in Path(self._whole(DRAFTS)).iterdir():
                with suppress(FileNotFoundError):
                    if draft.stat().st_mtime < than.timestamp():
                        draft.unlink()
                        count += 1
        return count
