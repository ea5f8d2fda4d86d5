"""A connector's options. The catalog keeps them as given, so a secret is given only by reference."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self, get_args
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from rowtide.errors import QueryError
from rowtide.references import REFERENCE, resolved
from rowtide_schemas.errors import suggestion
from rowtide_schemas.options import validated

_LONGEST = 10_000
_PASSWORDS = re.compile(
    r"://[^/:]*:(.+)@|(?:pass|pwd|token|secret|key|sig)\w*\s*=\s*('[^']*'|[^&;\s]+)", re.IGNORECASE
)


class Secret(SecretStr):
    """Given as `env:NAME` or `file:/PATH`."""


class Url(SecretStr):
    """Given as a secret is, or else plainly if it holds no password."""


class Options(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    @classmethod
    def of(cls, given: Mapping[str, Any], whose: str, others: Iterable[str] = ()) -> Self:
        """No error repeats a value, which may be a secret given by mistake. Rowtide takes `others` itself."""
        for name in given.keys() - cls._annotations().keys():
            raise QueryError(
                f"{whose} has no option {name}.{suggestion(name, [*cls._annotations(), *others])}"
            )
        values = {name: cls._value(name, value, whose) for name, value in given.items()}
        for name, field in cls.model_fields.items():
            if field.is_required() and (field.alias or name) not in given:
                raise QueryError(f"{whose} needs the option {field.alias or name}.")
        return validated(whose, cls, values, QueryError)

    @classmethod
    def _annotations(cls) -> dict[str, Any]:
        """An option whose name pydantic has taken, such as `schema`, is a field with an alias."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @classmethod
    def _value(cls, name: str, value: Any, whose: str) -> Any:
        annotation = cls._annotations()[name]
        kinds, text = {annotation, *get_args(annotation)}, str(value)
        if len(text) > _LONGEST:
            raise QueryError(f"Option {name} is longer than {_LONGEST:,} characters.")
        if kinds & {Secret, Url} and re.fullmatch(REFERENCE, text):
            return resolved(text, whose)
        if kinds & {Secret, Url} and re.match("env:|file:[^/]", text):
            raise QueryError(f"Option {name}: write env:NAME, or file:/PATH with the whole path.")
        if Secret in kinds or (Url in kinds and _PASSWORDS.search(text)):
            raise QueryError(f"Option {name}: the catalog keeps no secret. Write env:NAME or file:/PATH.")
        return value

    def scrubbed(self, text: str) -> str:
        """Drivers repeat what they were given in their errors."""
        secrets: set[str] = set()
        for _, option in self:
            if isinstance(option, Secret):
                secrets.add(option.get_secret_value())
            elif isinstance(option, Url):
                for found in _PASSWORDS.finditer(option.get_secret_value()):
                    password = (found[1] or found[2]).strip("'")
                    # A driver that cuts a URL at the wrong sign shows the pieces.
                    pieces = (piece for piece in re.split(r"[@/:?#]", password) if len(piece) > 2)
                    secrets |= {password, unquote(password), *pieces}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text
