"""Uploads from this machine's files, and downloads to them."""

import asyncio
import os
import re
import threading
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias, TypeVar

from rowtide.concurrency.tasks import all_of
from rowtide.errors import AlreadyExists, Error, Forbidden, InputError, NotFound
from rowtide_agents.data.catalog.rows import File
from rowtide_agents.data.checksums import digest_of, verified
from rowtide_agents.data.desk import Desk
from rowtide_agents.data.keeping.holding import digest_in
from rowtide_agents.data.names import check_did, check_scope
from rowtide_agents.data.operations.downloads import locate
from rowtide_agents.data.operations.operation import checked
from rowtide_agents.data.operations.uploads import UNKNOWN_SUMS, Upload, Uploaded, rehearse_upload
from rowtide_connectors.storage import CHUNK_BYTES

S = TypeVar("S")
T = TypeVar("T")

OnBytes: TypeAlias = Callable[[int, int], None]
"""It is told, from any thread, how many bytes are done and how many there are."""

_AT_ONCE = 4
_LARGE_BYTES = 2**24
"""Such a file takes longer to read than the catalog takes to say whether it would be refused."""
_MOST_LACKING = 20
"""So many point to a store that is down, where each try may take a minute."""


class _Progress:
    def __init__(self, total: int, listener: OnBytes | None) -> None:
        self.is_stopped = False
        self._total = total
        self._done: dict[str, int] = {}
        self._sum = 0
        self._listener = listener
        self._turn = threading.Lock()

    def set(self, did: str, done: int) -> None:
        with self._turn:
            self._sum += done - self._done.get(did, 0)
            self._done[did] = done
            if self._listener:
                self._listener(self._sum, self._total)

    def stoppable(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A thread cannot be cancelled."""
        for chunk in chunks:
            if self.is_stopped:
                raise Error("It was stopped.")
            yield chunk

    def counted(
        self, did: str, chunks: Iterable[bytes], *, passes: int = 1, before: int = 0
    ) -> Iterator[bytes]:
        """Each of several passes over a file counts for its share. Earlier ones read `before` bytes."""
        done = before
        for chunk in self.stoppable(chunks):
            yield chunk
            done += len(chunk)
            self.set(did, done // passes)

    async def each(self, items: Sequence[S], work: Callable[[S], Awaitable[T]]) -> list[T]:
        async def in_turn() -> None:
            for number, item in waiting:
                results[number] = await work(item)

        waiting, results = enumerate(items), dict[int, T]()
        try:
            await all_of(in_turn() for _ in range(_AT_ONCE))
        finally:
            self.is_stopped = True
        return [results[number] for number in range(len(items))]


def path_of(given: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ in `--folder=~/data` as it is."""
    return Path(os.path.expanduser(given))  # noqa: PTH111, since pathlib's raises for a file named ~draft


def named(paths: Sequence[Path], scope: str, name: str | None) -> dict[str, Path]:
    """By DID. A file has its own name, and one within a folder has its path from that folder."""
    found: list[tuple[str, Path]] = []
    for path in paths:
        if path.is_dir():
            found += [(each.relative_to(path).as_posix(), each) for each in _files_in(path)]
        elif path.is_file():
            found.append((path.name, path))
        elif not path.exists() and re.match(r"[a-z][a-z0-9]+:/", str(path)):
            raise InputError("An upload takes the paths of files on this machine, and no URL.")
        else:
            raise InputError(
                f"{path} is not a regular file." if path.exists() else f"There is no file {path}."
            )
    if not found or (name and len(found) > 1):
        raise InputError("One name cannot serve several files." if found else "There are no files to upload.")
    by_did: dict[str, Path] = {}
    check_scope(scope)
    for own, path in found:
        try:
            did = check_did(f"{scope}:{name or own}")
        except InputError as error:
            if name:
                raise
            raise InputError(f"{error} Rename {path}, or upload it alone with another name.") from None
        if not (other := by_did.setdefault(did, path)).samefile(path):
            raise InputError(f"{other} and {path} would both be {did}. Nothing is uploaded.")
    return by_did


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders.sort()
        for path in (Path(parent, name) for name in (*sorted(names), *folders)):
            if path.is_file():
                yield path
            elif path.is_symlink() or not path.is_dir():
                raise InputError(f"{path} is neither a file nor a plain folder. Nothing is uploaded.")


def _read(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


async def upload(
    desk: Desk, paths: dict[str, Path], terms: dict[str, Any], on_bytes: OnBytes | None
) -> list[Uploaded]:
    async def send(did: str) -> Uploaded:
        if sizes[did] >= _LARGE_BYTES:
            unread = checked(Upload, {"did": did, "bytes": sizes[did], **UNKNOWN_SUMS, **terms})
            with suppress(AlreadyExists):
                await desk.perform(rehearse_upload, rehearse_upload.bind(unread))
        digest = await asyncio.to_thread(digest_of, progress.counted(did, _read(paths[did]), passes=2))
        wanted = checked(Upload, {"did": did, **digest._asdict(), **terms})
        uploaded = await desk.put(
            wanted, progress.counted(did, _read(paths[did]), passes=2, before=digest.bytes)
        )
        progress.set(did, digest.bytes)
        stored.append(did)
        return uploaded

    sizes, stored = {did: path.stat().st_size for did, path in paths.items()}, list[str]()
    progress = _Progress(sum(sizes.values()), on_bytes)
    try:
        return await progress.each(list(paths), send)
    except Error as error:
        if stored:
            error.args = (f"{error} At least {len(stored):,} of the {len(paths):,} files are stored.",)
        raise


async def download(
    desk: Desk,
    files: Sequence[File],
    losses: Sequence[str],
    folder: Path,
    rse: str | None,
    overwrite: bool,
    on_bytes: OnBytes | None,
) -> list[Path]:
    """Each goes to `folder/scope/name`, and appears only once its checksums have been seen to be right.

    One that no store can give does not keep the rest from being fetched. Nor do the `losses`, which say what
    collections no longer have.
    """

    async def fetch(file: File) -> Path:
        def take(_: File, chunks: Iterator[bytes]) -> None:
            _write(
                path,
                progress.counted(file.did, verified(chunks, digest_in(file), f"What came for {file.did}")),
            )

        path = folder / file.scope / file.name.lstrip("/")
        if file.did in folders:
            lacking[file.did] = f"{path} is the folder of other files. Fetch it alone to another folder."
            return path
        if path.is_file() and await asyncio.to_thread(
            digest_of, progress.stoppable(_read(path))
        ) == digest_in(file):
            progress.set(file.did, file.bytes)
            return path
        if not overwrite and await asyncio.to_thread(os.path.lexists, path):
            raise AlreadyExists(
                f"{path} exists, and is not {file.did}. Move it away, or ask to overwrite it."
            )
        failures: list[Error] = []
        async for source in _sources(desk, file, rse):
            try:
                await desk.get(file.did, source, take)
                return path
            except (_Unwritable, Forbidden):
                raise
            except Error as error:
                failures.append(error)
        lacking[file.did] = " ".join(list(dict.fromkeys(map(str, failures)))[:3])
        if others := [each for each in await _located(desk, file) if each != rse] if rse else []:
            lacking[file.did] += f" There is another copy at {others[0]}."
        if len(lacking.keys() - folders) == _MOST_LACKING:
            raise _shortfall(lacking, f"It has stopped, since {_MOST_LACKING} files cannot be.")
        return path

    progress, lacking = _Progress(sum(file.bytes for file in files), on_bytes), dict[str, str]()
    nested = (each for each in files if "/" in each.name)
    folders = {
        f"{each.scope}:{parent}" for each in nested for parent in PurePosixPath(each.name.lstrip("/")).parents
    }
    paths = await progress.each(files, fetch)
    await desk.flush()
    if lacking:
        tally = f"That leaves {len(files) - len(lacking):,} of {len(files):,} files fetched."
        raise _shortfall(lacking, "\n".join([tally if len(files) > 1 else "", *losses]))
    if losses:
        tally = f"Only what is left is fetched: {len(files):,} file{'s' * (len(files) != 1)}. "
        raise Error(tally + "\n".join(losses))
    return paths


async def _sources(desk: Desk, file: File, rse: str | None) -> AsyncIterator[str | None]:
    """Unless one is chosen: the best, and only if that fails each in turn."""
    yield rse
    for each in () if rse else await _located(desk, file):
        yield each


async def _located(desk: Desk, file: File) -> list[str]:
    try:
        return await desk.perform(locate, locate.bind(file.did))
    except NotFound:
        return []


def _shortfall(reasons: dict[str, str], outcome: str) -> Error:
    first = min(reasons)
    return Error(f"{first} cannot be downloaded. {reasons[first]} {outcome}".strip())


class _Unwritable(InputError):
    """Another copy would do no better."""


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    draft = path.with_name(f".rowtide-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _Unwritable(f"Cannot write {path}: {error.strerror}.") from None
