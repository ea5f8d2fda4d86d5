"""Compressed files, known by their signatures, since a pipe or a rotated log has no name that tells."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

SUFFIXES = r"\.(?:gz|bz2|xz)"
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
"""What unpacking raises. An OSError with an errno is the disk's, and not the content's."""

Unpacker = Callable[[Any], Any]

_UNPACKERS: dict[bytes, Unpacker] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}


def unpacker(start: bytes) -> Unpacker | None:
    return next((each for signature, each in _UNPACKERS.items() if re.match(signature, start)), None)
