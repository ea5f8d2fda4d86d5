"""Whatever is stored says which format it has, and what a later release wrote is refused by name.

`what` begins a sentence, as "A heartbeat" or a file's name does. `known` is the newest format that is read.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rowtide.errors import Error, FormatTooNew

Model = TypeVar("Model", bound=BaseModel)


def require_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise FormatTooNew(f"{what} has format {found}, and this Rowtide reads up to {known}. Upgrade it.")


def dump_versioned(fields: Mapping[str, Any], format: int) -> bytes:
    return json.dumps({"format": format, **fields}).encode()


def load_versioned(what: str, content: bytes | str, known: int) -> dict[str, Any]:
    """A JSON object, which keeps its `format`."""
    try:
        stored: dict[str, Any] = json.loads(content)
        require_format(what, stored["format"], known)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Error(f"{what} is damaged, or is not Rowtide's.") from None
    return stored


def require_known_fields(what: str, stored: Mapping[str, Any], known: Collection[str]) -> None:
    """A field that was ignored could change an answer, and would be lost if the rest were written back."""
    if unknown := stored.keys() - known:
        raise _not_understood(what, min(unknown))


def load_model(what: str, model: type[Model], stored: Mapping[str, Any], known: int = 1) -> Model:
    """For what was valid when it was stored. It need not have a `format` of its own."""
    fields = dict(stored)
    require_format(what, fields.pop("format", known), known)
    require_known_fields(what, fields, model.model_fields)
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise _not_understood(what, ".".join(map(str, error.errors()[0]["loc"]))) from None


def _not_understood(what: str, field: str) -> FormatTooNew:
    return FormatTooNew(
        f"{what} was stored by a later Rowtide: this one cannot read its {field}. Upgrade it."
    )
