"""The double-entry ledger. Each entry moves credits between two accounts, so its two rows sum to zero."""

from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowtide_agents.applications import Turn

Kind = Literal["grant", "charge", "adjustment", "refund", "transfer", "expiry"]

FUNDING, EXPIRED = "funding", "expired"
_AMOUNT = pa.decimal128(38, 6)


class Entry(NamedTuple):
    kind: Kind
    payer: str
    payee: str
    amount: Decimal
    project: str | None
    run_id: str | None = None
    note: str | None = None


class Ledger:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._entries: list[Entry] = []
        self.post = self._entries.append

    def close(self) -> None:
        if not self._entries:
            return
        counters, count = self._turn.store("ledger", int), len(self._entries)
        last = counters.get("last") or 0
        counters.put("last", last + count)
        kinds, payers, payees, amounts, *details = zip(*self._entries, strict=True)
        credits = pa.array(amounts, _AMOUNT)
        twice = np.arange(count).repeat(2)
        in_turn = twice + np.tile([0, count], count)
        columns = {
            "entry": pa.array(last + 1 + twice),
            "kind": pa.array(kinds).take(twice),
            "account": pa.array(payers + payees).take(in_turn),
            "amount": pa.concat_arrays([pc.negate(credits), credits]).take(in_turn),
            "posted_at": pa.repeat(pa.scalar(self._turn.now), 2 * count),
        }
        for name, values in zip(("project", "run_id", "note"), details, strict=True):
            columns[name] = pa.array(values, pa.string()).take(twice)
        self._turn.publish("ledger", pa.record_batch(columns))
