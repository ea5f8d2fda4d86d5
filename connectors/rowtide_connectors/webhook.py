"""Posts a table's changes as JSON, signed as the Standard Webhooks specification says."""

import asyncio
import hashlib
import hmac
import re
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import unquote

import httpx
import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator

from rowtide.arrays import TIMESTAMP
from rowtide.connectors import (
    Changes,
    ConnectorError,
    Op,
    Options,
    Outage,
    RowRefused,
    Secret,
    Shape,
    Sink,
    Url,
)
from rowtide.output.json_rows import compact_json, json_cells, json_objects
from rowtide_connectors.web import header_value, http_url, keep_out_of_logs
from rowtide_schemas.arrays import Mask, present

_BODY = '{"type":"rowtide.changes","timestamp":%s,"data":{"sink":%s,"table":%s,"changes":[%s]}}'
_CHANGE = '{"id":"%s","op":"%s","ts":%s,"key":%s,"row":%s,"before":%s}'
_OPS = {Op.INSERT: "insert", Op.UPSERT: "update", Op.DELETE: "delete"}
_ANSWER_BYTES = 64 * 1024
_QUOTED = 200
_LONGEST_WAIT_SECONDS = 300
_KEY_BYTES = range(24, 65)
_ADVICE = {
    401: "Check the options secret and authorization.",
    403: "Check the options secret and authorization.",
    **dict.fromkeys(range(300, 400), "Redirects are not followed, so give the final URL."),
}


class WebhookOptions(Options, frozen=True):
    url: Url
    secret: Secret
    authorization: Secret | None = None
    timeout_seconds: float = Field(30, gt=0, le=600)
    batch_rows: int = Field(1000, ge=1, le=10_000)
    batch_bytes: int = Field(1_000_000, ge=1000, le=32_000_000)
    max_refusals: int = Field(10, ge=0)

    _is_http = field_validator("url")(http_url)
    _is_a_header = field_validator("authorization")(header_value)

    @field_validator("secret")
    @classmethod
    def _can_sign(cls, secret: Secret) -> Secret:
        _signing_keys(secret)
        return secret

    def scrubbed(self, text: str) -> str:
        """Any part of the URL may be a secret, and a receiver may repeat whatever it was sent."""
        url = httpx.URL(self.url.get_secret_value())
        target = url.raw_path.decode()
        token = self.authorization.get_secret_value().split()[-1] if self.authorization else ""
        pieces = [piece for piece in re.split(r"[/?&=]", target) if len(piece) >= 8]
        secrets = {each for each in (url.host, target, token, *pieces) if len(each) > 3}
        for secret in sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True):
            text = text.replace(secret, "***")
        return super().scrubbed(text)


class WebhookSink(Sink):
    Options = WebhookOptions
    options: WebhookOptions
    has_transactions = False
    remembers = True
    _client: httpx.AsyncClient | None = None

    def open(self, shape: Shape, position: str | None) -> str | None:
        self.most_rows, self.most_refusals = self.options.batch_rows, self.options.max_refusals
        self._key = shape.key
        # Only cancelling can bound the whole of a request, so the client is asynchronous.
        self._loop, self._client = asyncio.Runner(), httpx.AsyncClient(timeout=None)
        return position

    def write(self, changes: Changes[pa.RecordBatch]) -> None:
        assert changes.ids is not None
        body = self._body(changes, ids := changes.ids.to_pylist())
        if len(body) > self.options.batch_bytes and len(changes) > 1:
            raise RowRefused("Halves will be smaller.")
        headers = self._headers(
            f"msg_{hashlib.blake2b(' '.join(ids).encode(), digest_size=16).hexdigest()}", body
        )
        try:
            response, answer = self._loop.run(self._post(headers, body))
        except TimeoutError:
            raise Outage(
                f"The receiver did not answer in {self.options.timeout_seconds:g} seconds."
            ) from None
        except httpx.HTTPError as error:
            raise Outage(f"The receiver cannot be reached. {type(error).__name__}: {error}") from None
        self._require_taken(response, answer)

    def close(self) -> None:
        if self._client:
            with self._loop:
                self._loop.run(self._client.aclose())

    def _body(self, changes: Changes[pa.RecordBatch], ids: list[str]) -> bytes:
        assert changes.times is not None
        ops, nulls = np.broadcast_to(changes.ops, len(changes)).tolist(), ["null"] * len(changes)
        times = json_cells(pa.field("ts", TIMESTAMP), changes.times.cast(TIMESTAMP))
        keys = json_objects(changes.rows.select(self._key)) if self._key else nulls
        rows = _objects_where(changes.rows, ~changes.are(Op.DELETE))
        before = nulls
        if changes.before is not None:
            is_known = np.any([present(column) for column in changes.before.columns], axis=0)
            before = _objects_where(changes.before, is_known | changes.are(Op.UPSERT))
        spelt = ",".join(
            _CHANGE % each for each in zip(ids, map(_OPS.get, ops), times, keys, rows, before, strict=True)
        )
        return (
            _BODY % (times[-1], compact_json(self.context.name), compact_json(changes.table), spelt)
        ).encode()

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now, authorization = str(int(time.time())), self.options.authorization
        keys = _signing_keys(self.options.secret)
        digests = (hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256") for key in keys)
        return {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "rowtide",
            "webhook-id": message_id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests),
        } | ({"authorization": authorization.get_secret_value()} if authorization else {})

    async def _post(self, headers: dict[str, str], body: bytes) -> tuple[httpx.Response, bytes]:
        assert self._client
        keep_out_of_logs()
        url, answer = self.options.url.get_secret_value(), b""
        async with (
            asyncio.timeout(self.options.timeout_seconds),
            self._client.stream("POST", url, headers=headers, content=body) as response,
        ):
            async for chunk in response.aiter_raw():
                if len(answer := answer + chunk) >= _ANSWER_BYTES:
                    break
        return response, answer

    def _require_taken(self, response: httpx.Response, answer: bytes) -> None:
        status = response.status_code
        said = f"The receiver answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status in (408, 429) or response.is_server_error:
            raise Outage(f"{said}.", _seconds_to_wait(response.headers.get("retry-after", "")))
        if status in (400, 413, 422):
            words = " ".join(self.options.scrubbed(answer.decode(errors="replace")).split())
            quoted = "".join(filter(str.isprintable, words[:_QUOTED]))
            raise RowRefused(f"{said}: {quoted}" if quoted else f"{said}.")
        if not response.is_success:
            raise ConnectorError(f"{said}. {_ADVICE.get(status, 'Check the option url.')}")


def _signing_keys(secret: Secret) -> list[bytes]:
    given = secret.get_secret_value().split()
    with suppress(ValueError):
        keys = [b64decode(each.removeprefix("whsec_"), validate=True) for each in given]
        if (
            keys
            and all(len(key) in _KEY_BYTES for key in keys)
            and all(each.startswith("whsec_") for each in given)
        ):
            return keys
    raise ValueError("it must hold whsec_ and then 24 to 64 random bytes in base64")


def _objects_where(rows: pa.RecordBatch, wanted: Mask) -> list[str]:
    objects = iter(json_objects(rows.filter(wanted)) if wanted.any() else ())
    return [next(objects) if is_wanted else "null" for is_wanted in wanted.tolist()]


def _seconds_to_wait(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return min(mktime_tz(date) - time.time() if date else int(retry_after), _LONGEST_WAIT_SECONDS)
    return 0
