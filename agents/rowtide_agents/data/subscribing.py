"""What a subscription is made of: a filter, and the rules that it gives each DID that passes."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    model_validator,
)

from rowtide_agents.data.catalog.rows import Collection, DidType, File
from rowtide_agents.data.values import BUILT_IN, Copies, Expression, MetadataName, RuleTerms, Text, upper

_LONGEST_FILTER = 100_000
"""As JSON. A row too large for the log would hold up every change behind it."""


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern[:60]!r} is no regular expression: {error}") from None
    return pattern


def _as_text(value: object) -> object:
    """A number or a truth value stands for itself alone, as metadata spells it."""
    if isinstance(value, bool):
        return f"{str(value).lower()}$"
    return (
        f"{re.escape(format(Decimal(str(value)), 'f').removesuffix('.0'))}$"
        if isinstance(value, int | float)
        else value
    )


_one_or_more = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Pattern = Annotated[Text, AfterValidator(_compiles), BeforeValidator(_as_text)]
Patterns = Annotated[list[Pattern], Field(min_length=1, max_length=100), _one_or_more]


class Filter(BaseModel, extra="allow"):
    """Every key must match, and in a list any item may. Patterns are anchored only at the start.

    Any other key is of metadata.
    """

    __pydantic_extra__: dict[MetadataName, Patterns] = Field(init=False)

    scope: Patterns | None = None
    pattern: Pattern | None = None
    excluded_pattern: Pattern | None = None
    account: Annotated[list[Text], _one_or_more] | None = None
    did_type: Annotated[list[Annotated[DidType, BeforeValidator(upper)]], _one_or_more] | None = None
    min_avg_file_size: int | None = Field(default=None, ge=0)
    max_avg_file_size: int | None = Field(default=None, ge=0)
    split_rule: bool = False

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for key in sorted(self.__pydantic_extra__.keys() & set(BUILT_IN)):
            raise ValueError(
                f"{key} would never match. A filter has {', '.join(Filter.model_fields)} and metadata"
            )
        if len(self.model_dump_json(exclude_defaults=True)) > _LONGEST_FILTER:
            raise ValueError(f"a filter has at most {_LONGEST_FILTER:,} characters")
        return self

    def passes(self, row: File | Collection, metadata: Mapping[str, str]) -> bool:
        type, files = ("FILE", 1) if isinstance(row, File) else (row.type, row.files)
        average = row.bytes / files if files else 0
        most = average if self.max_avg_file_size is None else self.max_avg_file_size
        return (
            (not self.did_type or type in self.did_type)
            and (not self.account or row.account in self.account)
            and (not self.scope or _any_matches(self.scope, row.scope))
            and (not self.pattern or _any_matches([self.pattern], row.name))
            and not self.excludes(row.name)
            and (not average or (self.min_avg_file_size or 0) <= average <= most)
            and all(_any_matches(each, metadata.get(key)) for key, each in self.__pydantic_extra__.items())
        )

    def excludes(self, name: str) -> bool:
        return bool(self.excluded_pattern and _any_matches([self.excluded_pattern], name))


def _any_matches(patterns: Sequence[str], text: str | None) -> bool:
    return text is not None and any(re.match(each, text) for each in patterns)


class Template(RuleTerms):
    copies: Copies | Literal["*"] = Field(description="With *, every storage element that matches.")
    rses: Expression = Field(validation_alias=AliasChoices("rses", "rse_expression"))


TEMPLATES = TypeAdapter(list[Template])
