"""Python values as JSON can hold them, spelt so that publishing reads them back unchanged."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

_MOST_ZEROS = 100


def plain_json(value: Any) -> Any:
    match value:
        case Enum():
            return plain_json(value.value)
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str():
            return value
        case Decimal():
            # Written out, 1e999999999 would fill a gigabyte.
            return format(value, "f") if abs(value.adjusted()) <= _MOST_ZEROS else str(value)
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
        case bytes() | bytearray():
            return "".join(
                chr(byte) if 32 <= byte < 127 and byte != 92 else f"\\x{byte:02X}" for byte in value
            )
        case Mapping():
            return {str(plain_json(key)): plain_json(item) for key, item in value.items()}
        case list() | tuple():
            return [plain_json(item) for item in value]
        case np.generic() | np.ndarray():
            return plain_json(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain_json(dataclasses.asdict(value))
    return str(value)
