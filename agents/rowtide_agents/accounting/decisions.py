"""The answer to a request."""

from decimal import Decimal
from typing import NamedTuple


class Decision(NamedTuple):
    granted: bool
    reason: str | None = None
    hold_id: str | None = None
    allocation: str | None = None
    amount: Decimal | None = None
    available: Decimal | None = None
