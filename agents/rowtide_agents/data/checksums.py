"""What says that two copies are the same."""

import zlib
from collections.abc import Iterable, Iterator
from hashlib import md5
from typing import NamedTuple

from rowtide.errors import Error


class Digest(NamedTuple):
    bytes: int
    adler32: str
    md5: str


class Mismatch(Error):
    """What was read is not what the catalog says."""


class _Summer:
    def __init__(self) -> None:
        self.size, self._adler, self._md5 = 0, 1, md5(usedforsecurity=False)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._adler = zlib.adler32(chunk, self._adler)
        self._md5.update(chunk)

    def digest(self) -> Digest:
        return Digest(self.size, f"{self._adler:08x}", self._md5.hexdigest())


def digest_of(chunks: Iterable[bytes]) -> Digest:
    summer = _Summer()
    for chunk in chunks:
        summer.add(chunk)
    return summer.digest()


def verified(chunks: Iterable[bytes], expected: Digest, what: str) -> Iterator[bytes]:
    """The last chunk is held back until the sums agree, so nobody gets the whole of a wrong file."""
    summer, held = _Summer(), b""
    for chunk in filter(None, chunks):
        summer.add(chunk)
        if summer.size > expected.bytes:
            raise Mismatch(f"{what} has more than its {expected.bytes:,} bytes.")
        if held:
            yield held
        held = chunk
    if (found := summer.digest()).bytes != expected.bytes:
        raise Mismatch(f"{what} has {found.bytes:,} bytes, and should have {expected.bytes:,}.")
    for name in ("adler32", "md5"):
        if getattr(found, name) != getattr(expected, name):
            raise Mismatch(
                f"{what} has {name} {getattr(found, name)}, and should have {getattr(expected, name)}."
            )
    if held:
        yield held
