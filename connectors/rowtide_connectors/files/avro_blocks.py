"""The blocks of an Avro container. fastavro's own reader would unpack one to any size."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import fastavro
import pyarrow as pa

from rowtide.errors import InputError
from rowtide.log.interface import UNPACKED_BATCH_BYTES as _MOST_BYTES

_SYNC_BYTES = 16
_CHECKSUM_BYTES = 4
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(memlimit=2 * _MOST_BYTES),
}


def avro_blocks(name: str, stream: io.BufferedReader, codec: str) -> Iterator[tuple[int, bytes]]:
    """Each one's count of rows, and its content. The stream is just past the file's header."""

    def bounded(size: int) -> int:
        if size > _MOST_BYTES:
            raise InputError(
                f"{name} has a block of over {_MOST_BYTES >> 20} MB. Write it with a smaller sync interval."
            )
        return size

    stream.seek(-_SYNC_BYTES, io.SEEK_CUR)
    sync = stream.read(_SYNC_BYTES)
    while stream.peek(1):
        count, block = _long(stream), stream.read(bounded(max(0, _long(stream))))
        if stream.read(_SYNC_BYTES) != sync:
            raise ValueError("a block lacks its sync marker")
        if codec in _DECOMPRESSORS:
            block = _DECOMPRESSORS[codec]().decompress(block, _MOST_BYTES + 1)
        elif codec == "zstandard":
            block = pa.CompressedInputStream(pa.BufferReader(block), "zstd").read(_MOST_BYTES + 1)
        elif codec == "snappy":
            # It begins with its size, as a varint that is not zigzagged.
            half = _long(io.BytesIO(block))
            size = bounded(2 * half if half >= 0 else -2 * half - 1)
            block = pa.decompress(block[:-_CHECKSUM_BYTES], size, "snappy", asbytes=True)
        elif codec != "null":
            raise InputError(f"{name} is packed with {codec[:40]}. Write it with deflate or snappy.")
        bounded(len(block))
        yield count, block


def _long(stream: Any) -> int:
    return cast(int, fastavro.schemaless_reader(stream, "long"))
