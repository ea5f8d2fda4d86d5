"""The kinds of value that operations take. Text is accepted for sizes and lengths of time."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from rowtide.settings import parse_size
from rowtide_agents.data import expressions
from rowtide_agents.data.catalog.rows import Grouping, Rule
from rowtide_agents.data.names import check_did, check_rse, check_scope
from rowtide_schemas.durations import parse_duration

MOST_BYTES = 2**62
MOST_FILE_BYTES = 2**50
MOST_DIDS = 10_000
"""In one call."""
BUILT_IN = "type", "name", "state", "account", "bytes", "files", "adler32", "md5", "created_at", "expires_at"
"""What a search can ask of every DID, and so no metadata is called."""


def upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _checked_expression(text: str) -> str:
    expressions.parse(text)
    return text


def _bytes(value: object) -> object:
    return parse_size(value) if isinstance(value, str) else value


def _duration(value: object) -> object:
    """Text needs its unit. What is meant to stay for 30 days must not be erased in 30 seconds."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[0-9]{1,12}", value) and int(value):
        raise ValueError(f"{value} needs its unit, as in {value}d for days or {value}s for seconds")
    return 0 if value == "0" else parse_duration(value[:100])


Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Word = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Did = Annotated[str, AfterValidator(check_did), Field(description="scope:name", examples=["run13:raw.001"])]
Dids = Annotated[list[Did], Field(max_length=MOST_DIDS)]
ScopeName = Annotated[str, AfterValidator(check_scope)]
RseName = Annotated[str, AfterValidator(check_rse)]
Expression = Annotated[str, AfterValidator(_checked_expression), Field(examples=["tier=1&cloud=UK"])]
AttributeName = Annotated[str, Field(max_length=100, pattern=f"^{expressions.KEY.pattern}$")]
MetadataName = Annotated[str, Field(max_length=100, pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]
Number = Annotated[int, Field(gt=-(10**100), lt=10**100)] | Annotated[float, Field(allow_inf_nan=False)]
MetadataValue = bool | Number | Text | datetime
Metadata = Annotated[dict[MetadataName, MetadataValue], Field(max_length=100)]
Size = Annotated[int, Field(ge=0, le=MOST_BYTES), BeforeValidator(_bytes)]
Limit = Size | Literal["unlimited"]
Copies = Annotated[int, Field(ge=1, le=1000)]
Priority = Annotated[int, Field(ge=1, le=5)]
Span = Annotated[
    timedelta,
    Field(ge=timedelta(), le=timedelta(days=365_000)),
    BeforeValidator(_duration),
    PlainSerializer(timedelta.total_seconds, when_used="json"),
]
After = Annotated[list[Text], Field(min_length=1, max_length=3, description="From the page before.")] | None
Lifetime = Span | Literal["forever"]


def end_of(lifetime: Lifetime | None, now: datetime) -> datetime | None:
    return now + lifetime if isinstance(lifetime, timedelta) else None


class RuleTerms(BaseModel, extra="forbid"):
    """What a rule may have besides its copies and where they go."""

    grouping: Annotated[Grouping, BeforeValidator(upper)] = "DATASET"
    weight: AttributeName | None = None
    lifetime: Lifetime | None = None
    sources: Expression | None = None
    activity: Word = "User Subscriptions"
    priority: Priority = 3
    comment: Text | None = None
    purge: bool = False
    locked: bool = False
    ignore_quota: bool = False

    def rule(self, id: str, did: str, account: str, copies: int, rses: str, now: datetime) -> Rule:
        alike: dict[str, Any] = self.model_dump(include=set(RuleTerms.model_fields) - {"lifetime", "locked"})
        expires_at = end_of(self.lifetime, now)
        return Rule(
            id,
            did,
            account,
            copies,
            rses,
            created_at=now,
            expires_at=expires_at,
            is_locked=self.locked,
            **alike,
        )
