"""The options that reach another Rowtide, for a mirror or a foreign table."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from rowtide.connectors import Options, Secret, Url
from rowtide.settings import Settings


class OtherSite(Options, frozen=True):
    url: Url
    token: Secret | None = None
    database: str = "main"
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @property
    def is_served(self) -> bool:
        return self.url.get_secret_value().lower().startswith(("http://", "https://"))

    @model_validator(mode="after")
    def _reaches_one_place(self) -> Self:
        url = self.url.get_secret_value()
        if "://" not in url and not Path(url).is_absolute():
            raise ValueError("give url as https://host:8470, kafka://host:9092 or a folder's whole path")
        if not self.is_served and (self.token or self.ca_file or self.cert_file):
            raise ValueError("only a server takes a token or a certificate, and url is not a server's")
        if self.is_served and not (self.token or self.cert_file):
            raise ValueError("a server needs to know who calls, so give token = 'env:NAME', or cert_file")
        return self

    def settings(self, own: Settings) -> Settings:
        """They have none of `own`'s credentials, which are for this site."""
        given = {name: getattr(self, name) for name in OtherSite.model_fields}
        given["url"] = self.url.get_secret_value()
        return Settings.model_construct(origin=own.origin, cache_dir=own.cache_dir, **given)
