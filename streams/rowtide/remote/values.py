"""Parameters as JSON. What JSON has no type for is tagged, as in {"$date": "2026-03-01"}."""

import base64
import dataclasses
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from rowtide.clock import micros
from rowtide.errors import QueryError

_READERS: dict[str, Callable[[Any], Any]] = {
    "$blob": lambda text: base64.b64decode(text, validate=True),
    "$date": date.fromisoformat,
    "$decimal": Decimal,
    "$double": float,
    "$interval": lambda count: timedelta(microseconds=count),
    "$map": lambda pairs: {_read(key): _read(value) for key, value in pairs},
    "$time": time.fromisoformat,
    "$timestamp": datetime.fromisoformat,
    "$uuid": lambda text: UUID(str(text)),
}


def to_json(value: Any) -> Any:
    match value:
        case Enum():
            return to_json(value.value)
        case float() if not math.isfinite(value):
            return {"$double": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case bytes() | bytearray() | memoryview():
            return {"$blob": base64.b64encode(value).decode()}
        case Decimal():
            return {"$decimal": str(value)}
        case UUID():
            return {"$uuid": str(value)}
        case datetime():
            return {"$timestamp": value.isoformat()}
        case date():
            return {"$date": value.isoformat()}
        case time():
            return {"$time": value.isoformat()}
        case timedelta():
            return {"$interval": micros(value)}
        case Mapping():
            return {"$map": [[to_json(key), to_json(item)] for key, item in value.items()]}
        case list() | tuple():
            return [to_json(item) for item in value]
        case np.datetime64():
            return to_json(value.astype("datetime64[us]").item())
        case np.generic() | np.ndarray():
            return to_json(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_json(dataclasses.asdict(value))
    raise QueryError(f"A parameter cannot be a {type(value).__name__}.")


def from_json(parameters: list[Any] | dict[str, Any] | None) -> list[Any] | dict[str, Any] | None:
    try:
        if isinstance(parameters, dict):
            return {name: _read(value) for name, value in parameters.items()}
        return None if parameters is None else [_read(value) for value in parameters]
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise QueryError(f"A parameter cannot be read: {str(error)[:200].rstrip('.')}.") from None


def _read(value: Any) -> Any:
    if isinstance(value, list):
        return [_read(item) for item in value]
    if isinstance(value, str):
        value.encode()
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (reader := _READERS.get(next(iter(value)))):
        return reader(*value.values())
    return {_read(name): _read(item) for name, item in value.items()}
