"""The options of a foreign table over an HTTP service."""

from pathlib import Path
from typing import Self

import httpx
from pydantic import Field, field_validator, model_validator

from rowtide.connectors import Secret, Url
from rowtide_connectors.foreign.wanted import ReadingOptions
from rowtide_connectors.web import header_value, http_url


class ServiceOptions(ReadingOptions, frozen=True):
    url: Url
    token: Secret | None = None
    token_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    ca_file: Path | None = None
    rows: str = ""
    next: str | None = None
    cursor_parameter: str | None = None
    page_parameter: str | None = None
    offset_parameter: str | None = None
    parameters: str = ""
    limit_parameter: str | None = None

    @property
    def credentials(self) -> dict[str, str]:
        if not self.token:
            return {}
        token = self.token.get_secret_value()
        return {self.token_header: token} if self.token_header else {"Authorization": f"Bearer {token}"}

    @property
    def filters(self) -> dict[str, str]:
        """The name of each query parameter, by its column's."""
        pairs = (each.partition("=") for each in self.parameters.split(",") if each.strip())
        return {column.strip(): parameter.strip() or column.strip() for column, _, parameter in pairs}

    _is_http = field_validator("url")(http_url)
    _is_a_header = field_validator("token")(header_value)

    @field_validator("rows", "next")
    @classmethod
    def _is_a_pointer(cls, pointer: str) -> str:
        if pointer and not pointer.startswith("/"):
            raise ValueError("write a JSON pointer, which has a / before each key, as in '/data/items'")
        return pointer

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.token_header and not self.token:
            raise ValueError("token_header names where the token goes, so give token = 'env:NAME' too")
        own = httpx.URL(self.url.get_secret_value()).params
        if self.cursor_parameter and not self.next:
            raise ValueError("cursor_parameter needs next, a JSON pointer to the cursor")
        if sum(map(bool, (self.next, self.page_parameter, self.offset_parameter))) > 1:
            raise ValueError("give only one of next, page_parameter and offset_parameter")
        if self.page_parameter and not own.get(self.page_parameter, "").isdecimal():
            raise ValueError(
                f"pages may count from 0 or 1, so end url with the first: ?{self.page_parameter}=1"
            )
        paging = self.limit_parameter, self.cursor_parameter, self.page_parameter, self.offset_parameter
        sent = [*self.filters.values(), *filter(None, paging)]
        if len(set(sent)) < len(sent) or any(name in own for name in self.filters.values()):
            raise ValueError("name each query parameter once, in url or in parameters")
        return self
