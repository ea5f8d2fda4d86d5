"""A prefix in an S3 bucket.

It makes S3's own calls through s3fs, whose file objects would complete an upload that has failed, and take a
missing bucket for a missing file.
"""

import json
import os
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from hashlib import md5
from typing import Any

from rowtide.errors import SettingsError
from rowtide_connectors.storage.remote import MOST_CONNECTIONS, RemoteStore, answered, require_size
from rowtide_connectors.storage.store import CHUNK_BYTES, DRAFTS, Absent, Refusal

try:
    from aiobotocore.session import AioSession
    from botocore.exceptions import ClientError, NoCredentialsError
    from fsspec.asyn import sync
    from s3fs import S3FileSystem
except ModuleNotFoundError:
    raise SettingsError("A store on S3 needs s3fs: pip install 'rowtide[s3]'") from None

_LEAST_PART_BYTES = 8 * 2**20
_MOST_PART_BYTES = 5 * 2**30
_MOST_PARTS = 10_000
_PAGE_KEYS = 1000
_ATTEMPTS = 2
_SLOWEST_BYTES_A_SECOND = 2**16
_NOTE_EVERY_SECONDS = 60


class S3Store(RemoteStore[Any]):
    """An upload in parts has a draft too: a note of its id, so that no one else's upload is ever aborted."""

    def __init__(self, name: str, url: str, options: Mapping[str, str]) -> None:
        super().__init__(name, options)
        self._bucket, _, self._prefix = f"{url.removeprefix('s3://')}/".partition("/")

    def close(self) -> None:
        # s3fs closes its connections when nothing refers to it.
        self._connected = None

    def _connect(self) -> Any:
        session = AioSession()
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            # Otherwise a forgotten key sends requests to an address that nobody gave.
            session.get_component("credential_provider").remove("iam-role")
        files = S3FileSystem(
            session=session,
            endpoint_url=self._options.get("endpoint"),
            key=self._option("access_key"),
            secret=self._option("secret_key"),
            client_kwargs={"region_name": self._options.get("region")},
            config_kwargs={
                "connect_timeout": self._timeout,
                "read_timeout": self._timeout,
                "max_pool_connections": MOST_CONNECTIONS,
                "retries": {"mode": "standard", "total_max_attempts": _ATTEMPTS},
                # Many servers other than Amazon's know only Content-MD5.
                "request_checksum_calculation": "when_required",
                "response_checksum_validation": "when_required",
            },
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        files.retries = 1
        files.connect()
        return files

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        return self._client.call_s3(method, Bucket=self._bucket, Key=self._prefix + path, **arguments)

    def _send(self, method: str, path: str, body: bytes, **arguments: Any) -> Any:
        digest = b64encode(md5(body, usedforsecurity=False).digest()).decode()
        # The read timeout starts only when all is sent, which a server that has hung never allows.
        timeout = _ATTEMPTS * self._timeout + len(body) / _SLOWEST_BYTES_A_SECOND
        return self._call(method, path, Body=body, ContentMD5=digest, timeout=timeout, **arguments)

    def _prepare(self) -> None:
        next(self._drafts(), None)

    def _write(self, path: str, chunks: Iterator[bytes], size: int, draft: str) -> None:
        if size > (most := _MOST_PARTS * _MOST_PART_BYTES):
            raise Refusal(f"S3 takes no file of more than {most:,} bytes")
        if size <= _LEAST_PART_BYTES:
            self._send("put_object", path, b"".join(chunks))
        else:
            self._write_parts(path, _parts(chunks, part_bytes(size)), draft)
        stored = None
        with suppress(Absent):
            stored = self._size(path)
        if stored != size:
            self._delete(path)
        require_size(stored, size)

    def _write_parts(self, path: str, parts: Iterator[bytes], draft: str) -> None:
        upload = self._call("create_multipart_upload", path)["UploadId"]
        note, sent, noted = json.dumps({"path": path, "upload": upload}).encode(), [], time.monotonic()
        try:
            self._send("put_object", draft, note)
        except BaseException:
            # With no note, nothing could find it later.
            with suppress(Exception):
                self._call("abort_multipart_upload", path, UploadId=upload)
            raise
        with self._tidying(draft):
            for number, part in enumerate(parts, 1):
                answer = self._send("upload_part", path, part, UploadId=upload, PartNumber=number)
                sent.append({"PartNumber": number, "ETag": answer["ETag"]})
                if time.monotonic() > noted + _NOTE_EVERY_SECONDS:
                    self._send("put_object", draft, note)
                    noted = time.monotonic()
            self._call("complete_multipart_upload", path, UploadId=upload, MultipartUpload={"Parts": sent})
        # The file is there, and a note that stays is discarded later.
        with suppress(Exception):
            self._delete(draft)

    def _discard(self, draft: str) -> None:
        content = b"".join(self._read(draft))
        try:
            note = json.loads(content)
            self._call("abort_multipart_upload", self._within(note["path"]), UploadId=note["upload"])
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            pass  # It is no note, so there is nothing to abort.
        except OSError as error:
            if _code(error) != "NoSuchUpload":
                raise
        self._delete(draft)

    def _drafts(self) -> Iterator[tuple[str, datetime]]:
        return ((path, found["LastModified"]) for path, found in self._objects(f"{DRAFTS}/"))

    def _read(self, path: str) -> Iterator[bytes]:
        loop, body = self._client.loop, self._get(path)["Body"]
        try:
            while chunk := sync(loop, _next_chunk, body):
                yield chunk
        finally:
            loop.call_soon_threadsafe(body.close)

    def _get(self, path: str) -> Any:
        try:
            return self._call("get_object", path)
        except FileNotFoundError as error:
            if _code(error) == "NoSuchKey":
                raise Absent from None
            raise

    def _size(self, path: str) -> int:
        with suppress(FileNotFoundError):
            return int(self._call("head_object", path)["ContentLength"])
        # The answer to HEAD has no body to say whether it is the key or the bucket that is missing.
        found = self._get(path)
        self._client.loop.call_soon_threadsafe(found["Body"].close)
        return int(found["ContentLength"])

    def _delete(self, path: str) -> None:
        self._call("delete_object", path)

    def _listing(self) -> Iterator[tuple[str, int]]:
        return ((path, found["Size"]) for path, found in self._objects(""))

    def _objects(self, folder: str) -> Iterator[tuple[str, Any]]:
        asked = {"Bucket": self._bucket, "Prefix": self._prefix + folder, "MaxKeys": _PAGE_KEYS}
        while True:
            page = self._client.call_s3("list_objects_v2", **asked)
            for found in page.get("Contents", ()):
                # Consoles make an empty object to stand for a folder.
                if not found["Key"].endswith("/"):
                    yield found["Key"].removeprefix(self._prefix), found
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def _reason(self, error: Exception) -> str:
        code = _code(error)
        if isinstance(error, NoCredentialsError):
            return "it has no access_key and secret_key, and the environment has no AWS credentials"
        if code == "NoSuchBucket":
            return f"there is no bucket {self._bucket}"
        if code.isdecimal():
            return answered(int(code))
        return f"it answered {code}" if code else super()._reason(error)


def part_bytes(size: int) -> int:
    return max(_LEAST_PART_BYTES, -(-size // _MOST_PARTS))


async def _next_chunk(body: Any) -> bytes:
    """One read gives only what has arrived, and each costs a trip to the loop's thread."""
    pieces, room = [], CHUNK_BYTES
    while room and (piece := await body.read(room)):
        pieces.append(piece)
        room -= len(piece)
    return b"".join(pieces)


def _parts(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """All but the last are of one size, as some servers demand."""
    pieces: list[memoryview] = []
    room = size
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= room:
            part, rest = b"".join([*pieces, rest[:room]]), rest[room:]
            pieces, room = [], size
            yield part
        pieces.append(rest)
        room -= len(rest)
    if room < size:
        yield b"".join(pieces)


def _code(error: Exception) -> str:
    """S3's name for an error, or else the status of its answer. Empty if there was no answer."""
    cause = error.__cause__ or error
    if not isinstance(cause, ClientError):
        return ""
    code = cause.response.get("Error", {}).get("Code") or ""
    is_name = re.fullmatch(r"[A-Z][A-Za-z]{,39}", code)
    return code if is_name else str(cause.response["ResponseMetadata"]["HTTPStatusCode"])
