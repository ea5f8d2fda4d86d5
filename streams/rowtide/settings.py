"""Settings that apply on either log."""

import getpass
import os
import re
import socket
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self, TypedDict

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rowtide.capacity import LEAST_QUERY_MEMORY, query_memory
from rowtide.errors import SettingsError
from rowtide.token_file import read_token
from rowtide_schemas.durations import parse_duration
from rowtide_schemas.errors import suggestion

MAX_ORIGIN_LENGTH = 255
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?((?:[kmgtpe]i?)?b)", re.IGNORECASE | re.ASCII)


def parse_size(text: str) -> int:
    """`10 TB` is decimal, and `10 TiB` binary. Raises ValueError."""
    if re.fullmatch(r"[0-9]{1,20}", text):
        return int(text)
    if found := _SIZE.fullmatch(text):
        # As a float, 8.2MB would be a byte short.
        return int(Fraction(found[1]) * ByteSize.byte_sizes[found[2].lower()])
    if re.fullmatch(r"[0-9.]{1,41} ?[kmgtpe]", text, re.IGNORECASE):
        raise ValueError(f"{text!r} could be {text.upper()}B or {text.upper()}iB, so write one of those")
    raise ValueError(f"{text[:40]!r} is not a size such as 500MB or 10TiB")


def _size(value: object) -> object:
    return parse_size(value.strip()) if isinstance(value, str) else value


def _seconds(value: object) -> object:
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        value = parse_duration(value)
    return value.total_seconds() if isinstance(value, timedelta) else value


Size = Annotated[ByteSize, BeforeValidator(_size)]
"""Bytes, given as a number or as in `500MB` or `1GiB`."""
Seconds = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_seconds)]
"""How long to wait, given as a number or as in `90s` or `5m`."""


def _this_publisher() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return socket.gethostname()


class FromEnvironment(BaseSettings):
    """Each setting is an argument of `load`, or else the environment variable ROWTIDE_<NAME>."""

    model_config = SettingsConfigDict(env_prefix="ROWTIDE_", env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls, **given: Any) -> Self:
        for name in given.keys() - cls.model_fields.keys():
            raise SettingsError(f"There is no setting {name}.{suggestion(name, cls.model_fields)}")
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name, reason = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            if given.get(name) is None:
                name = f"{cls.model_config['env_prefix']}{name}".upper()
            raise SettingsError(f"Setting {name}: {reason}.") from None


class Settings(FromEnvironment):
    """The arguments of `connect`."""

    url: str = Field(
        default="./rowtide-data",
        description="A folder, which is made if it is missing, `kafka://host:9092` or a server's URL.",
    )
    database: str = Field(default="main", description="Where bare table names are looked up.")
    origin: str = Field(
        default_factory=_this_publisher,
        min_length=1,
        max_length=MAX_ORIGIN_LENGTH,
        description="The `_origin` of what is published. The default is `user@host`.",
    )
    timeout: Seconds = Field(
        default=30,
        gt=0,
        description="How long to wait for any one answer from the log, or for a server to come back.",
    )
    cache_dir: Path | None = Field(
        default=None, description="Where latest state is cached. The default depends on the log."
    )
    token: SecretStr | None = Field(
        default=None, description="For a server: an access token, or an OIDC token."
    )
    token_file: Path | None = Field(
        default=None, description="A file that holds the token. Only one of the two variables may be set."
    )
    account: str | None = Field(default=None, description="Which of the credential's accounts to use.")
    ca_file: Path | None = Field(
        default=None,
        description="The authorities that vouch for an `https` server. The default is the system's.",
    )
    cert_file: Path | None = Field(default=None, description="A client certificate.")
    key_file: Path | None = Field(default=None, description="The private key of the client certificate.")

    @classmethod
    def load(cls, **given: Any) -> Self:
        if given.get("url") == "":
            raise SettingsError(
                "Setting url: it is empty. Give a folder, kafka://host:9092 or a server's URL."
            )
        if given.get("token") is None:
            given["token"] = read_token(given.get("token_file"))
        return super().load(**given)

    @property
    def lacks_url(self) -> bool:
        """Only a server takes a credential, so with one the default folder cannot be what was meant."""
        return bool(self.token or self.token_file or self.cert_file) and "url" not in self.model_fields_set


class ConnectOptions(TypedDict, total=False):
    """`Settings`, for a type checker. None leaves one to the environment."""

    database: str | None
    origin: str | None
    timeout: float | str | timedelta | None
    cache_dir: str | os.PathLike[str] | None
    token: str | None
    token_file: str | os.PathLike[str] | None
    account: str | None
    ca_file: str | os.PathLike[str] | None
    cert_file: str | os.PathLike[str] | None
    key_file: str | os.PathLike[str] | None


class Limits(FromEnvironment):
    """What a server allows one caller."""

    max_body_size: Size = Field(default=ByteSize(256 * 1024**2), gt=0, description="The body of one publish.")
    max_query_seconds: Seconds = Field(default=300, gt=0, description="The time of one query.")
    max_query_memory: Size = Field(
        default_factory=lambda: ByteSize(query_memory()),
        ge=LEAST_QUERY_MEMORY,
        description="The memory of one query. The default is from 256 MiB to 4 GiB: that of the machine, "
        "or of its cgroup, divided by 8 more than the number of queries that run at once (4 to 8).",
    )
    max_result_size: Size = Field(default=ByteSize(4 * 1024**3), gt=0, description="The size of one result.")
    max_subscriptions: int = Field(
        default=20_000,
        gt=0,
        description="One account's open subscriptions on one server, and its named ones, open or not.",
    )
    max_stateful_queries: int = Field(
        default=32, gt=0, description="One account's open stateful queries on one server."
    )
    max_query_state: Size = Field(
        default=ByteSize(1024**3), gt=0, description="The state of one stateful query, with its snapshot."
    )


def shown_size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ").replace(".0 ", " ")
