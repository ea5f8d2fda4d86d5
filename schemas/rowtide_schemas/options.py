"""Reads the options of a WITH clause."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rowtide_schemas.durations import format_duration
from rowtide_schemas.errors import suggestion

Model = TypeVar("Model", bound=BaseModel)


def options_of(
    owners: str, model: type[Model], given: Mapping[str, Any], refusal: Callable[[str], Exception]
) -> Model:
    """None leaves one at its default. No refusal repeats a value, which may be a secret given by mistake."""
    for name in given.keys() - model.model_fields.keys():
        raise refusal(f"{owners} have no option {name}.{suggestion(name, model.model_fields)}")
    return validated(
        owners, model, {name: value for name, value in given.items() if value is not None}, refusal
    )


def validated(
    whose: str, model: type[Model], values: Mapping[str, Any], refusal: Callable[[str], Exception]
) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        subject = f"Option {first['loc'][0]}" if first["loc"] else whose
        reason = re.sub(r"datetime\.timedelta\((.*?)\)", _bound, first["msg"].removeprefix("Value error, "))
        raise refusal(f"{subject}: {reason}.") from None


def _bound(found: re.Match[str]) -> str:
    """Pydantic spells a bound on a length of time as Python would."""
    parts = {unit: int(count) for unit, count in re.findall(r"(days|\w*seconds)=(\d+)", found[1])}
    return format_duration(timedelta(**parts)) if parts else "zero"
