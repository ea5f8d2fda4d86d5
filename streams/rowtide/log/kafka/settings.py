"""What a `kafka://` URL and the ROWTIDE_KAFKA_* variables can say."""

import os
import ssl
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from rowtide.errors import SettingsError
from rowtide_schemas.errors import suggestion

DEFAULT_PORT = 9092
ENV_PREFIX = "ROWTIDE_KAFKA_"
# Kubernetes sets these in every pod when a service is named rowtide-kafka.
_KUBERNETES_VARIABLES = (f"{ENV_PREFIX}PORT", f"{ENV_PREFIX}SERVICE_")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class KafkaSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    tls: bool | None = Field(None, description="Use TLS. It is on when any other `tls_` setting is given.")
    tls_ca_file: FilePath | None = Field(
        None, description="PEM authorities to trust, in place of the system's."
    )
    tls_cert_file: FilePath | None = Field(None, description="This client's PEM certificate.")
    tls_key_file: FilePath | None = Field(None, description="Its key, if that is in a file of its own.")
    tls_key_password: SecretStr | None = Field(None, description="Unlocks an encrypted key.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = Field(
        None, description="Log in with `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."
    )
    username: str | None = Field(None, description="The SASL user.")
    password: SecretStr | None = Field(None, description="The SASL password.")
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = Field(
        "lz4", description="Write with `none`, `gzip`, `snappy`, `lz4` or `zstd`. Readers take them all."
    )
    replication_factor: int | None = Field(
        None, ge=1, le=2**15 - 1, description="Copies of each new topic: 3, or as many as there are brokers."
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        login = (self.sasl_mechanism, self.username, self.password)
        if any(login) and not all(login):
            raise ValueError("sasl_mechanism, username and password go together")
        if (self.tls_key_file or self.tls_key_password) and not self.tls_cert_file:
            raise ValueError("tls_key_file and tls_key_password need tls_cert_file")
        if self.tls is False and (self.tls_ca_file or self.tls_cert_file):
            raise ValueError("tls is false, but a TLS file is given")
        if (
            self.sasl_mechanism == "PLAIN"
            and self.tls is None
            and not (self.tls_ca_file or self.tls_cert_file)
        ):
            raise ValueError("PLAIN sends the password as it is. Add tls=true, or tls=false to allow that")
        return self

    def security_options(self) -> dict[str, Any]:
        """The keywords that every aiokafka connection takes."""
        uses_tls = self.tls or self.tls_ca_file or self.tls_cert_file
        transport = "SSL" if uses_tls else "PLAINTEXT"
        return {
            "security_protocol": f"SASL_{transport}" if self.sasl_mechanism else transport,
            "ssl_context": self._tls_context() if uses_tls else None,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": _reveal(self.password),
        }

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.tls_ca_file)
        except OSError as error:
            raise SettingsError(f"tls_ca_file {self.tls_ca_file} cannot be used: {error}") from None
        if self.tls_cert_file:
            try:
                # Given no password at all, OpenSSL would prompt for one on the terminal.
                context.load_cert_chain(self.tls_cert_file, self.tls_key_file, _reveal(self.tls_key_password))
            except OSError as error:
                raise SettingsError(
                    f"tls_cert_file {self.tls_cert_file} cannot be used with this tls_key_file "
                    f"and tls_key_password: {error}"
                ) from None
        return context


def parse_url(url: str) -> tuple[list[Address], KafkaSettings]:
    """Read the brokers and the settings. The URL overrides the environment, and no error repeats it."""
    brokers, _, query = url.partition("://")[2].partition("?")
    addresses = [_parse_address(broker.strip()) for broker in brokers.removesuffix("/").split(",")]
    _refuse_unknown_variables()
    given: dict[str, Any] = dict(_parameters(query))
    try:
        return addresses, KafkaSettings(**given)
    except OSError as error:
        raise SettingsError(f"A file in the Kafka settings cannot be used: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        subject = f"setting {problem['loc'][0]}" if problem["loc"] else "settings"
        reason = problem["msg"].removeprefix("Value error, ")
        raise SettingsError(f"The Kafka {subject} cannot be used: {reason}.") from None


def _parse_address(text: str) -> Address:
    if "@" in text:
        raise SettingsError("A Kafka URL takes its login as settings: sasl_mechanism, username and password.")
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and parts.port != 0:
            return Address(parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORT)
    except ValueError:
        pass
    raise SettingsError("A Kafka URL has the form kafka://host:9092[,host:9092][?setting=value&...].")


def _parameters(query: str) -> Iterator[tuple[str, str]]:
    known = KafkaSettings.model_fields
    after_password = False
    for parameter in filter(None, query.split("&")):
        name, equals, value = parameter.partition("=")
        if name not in known:
            hint = suggestion(name, known) or f" The settings are {', '.join(known)}."
            if after_password:
                # What looks like a name may be the rest of the password.
                raise SettingsError(
                    f"An unknown Kafka setting follows the password. Write & in it as %26.{hint}"
                )
            if not (equals and name.replace("-", "_").isidentifier()):
                # A mistyped separator leaves the value, which may be a password, in the name.
                raise SettingsError(f"A Kafka setting has the form name=value.{hint}")
            raise SettingsError(f"There is no Kafka setting {name}.{hint}")
        after_password |= name.endswith("password")
        yield name, unquote(value)


def _refuse_unknown_variables() -> None:
    known = [ENV_PREFIX + name.upper() for name in KafkaSettings.model_fields]
    for name in map(str.upper, os.environ):
        if name.startswith(ENV_PREFIX) and name not in known and not name.startswith(_KUBERNETES_VARIABLES):
            raise SettingsError(f"There is no Kafka setting {name}.{suggestion(name, known)}")


def _reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""
