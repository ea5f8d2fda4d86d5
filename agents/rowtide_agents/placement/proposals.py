"""A copy that would help, or the reason why none would."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rowtide.catalog import Table
from rowtide.catalog.catalog import DEFAULT_DATABASE
from rowtide.catalog.policies import Policy
from rowtide.sql.dialect import quote

Action = Literal["cache", "replica", "view", "archive", "none"]


@dataclass(frozen=True)
class Proposal:
    name: str
    action: Action
    reason: str
    statement: Callable[[str, int], str] | None = None
    """Given the copy's name, and how many bytes it may take."""
    is_for_admin: bool = False
    """Whether it does more than a policy may do unasked."""
    ttl: float = 0


def name_for(policy: Policy, *words: str, holding: object = None) -> str:
    """The same whenever the same is advised."""
    digest = hashlib.sha256(repr((policy.name.lower(), words, holding)).encode()).hexdigest()
    return f"{'_'.join(dict.fromkeys([policy.name, *words]))[:70]}_{digest[:4]}".lower()


def quoted(table: Table) -> str:
    return ".".join(map(quote, table.name))


def using(table: Table) -> str:
    """Begins a script whose bare names are in the table's database."""
    database = table.name.database
    return "" if database == DEFAULT_DATABASE else f"USE {quote(database)};\n"
