"""What a server tells a publisher of a table, so that the publisher can check rows before it sends them."""

from typing import Any, Self

from pydantic import BaseModel, Field

from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import Check, TableDefinition, TableName, TableOptions


class CheckDescription(BaseModel):
    name: str
    condition: str
    columns: list[str]


class TableDescription(BaseModel):
    """A table, with only the columns that the account may publish."""

    id: str
    version: str = Field(description="Names this definition, in a publish of checked tuples.")
    database: str
    name: str
    avro_schema: str
    key: list[str]
    checks: list[CheckDescription]
    computed_defaults: dict[str, str]
    options: dict[str, Any]
    may_suspend: bool = Field(description="Whether the account may publish with on_error=suspend.")
    is_foreign: bool = False

    @classmethod
    def of(cls, table: TableDefinition, *, id: str, version: str, may_suspend: bool) -> Self:
        return cls(
            id=id,
            version=version,
            database=table.name.database,
            name=table.name.table,
            avro_schema=table.schema.text,
            key=list(table.key),
            checks=[CheckDescription(**check._asdict()) for check in table.checks],
            computed_defaults=dict(table.computed_defaults),
            options=table.options.model_dump(exclude_none=True),
            may_suspend=may_suspend,
            is_foreign=table.is_foreign,
        )

    def definition(self) -> TableDefinition:
        return TableDefinition(
            TableName(self.database, self.name),
            RecordSchema.parse(self.avro_schema),
            tuple(self.key),
            tuple(Check(check.name, check.condition, tuple(check.columns)) for check in self.checks),
            self.computed_defaults,
            # A later server may know more options.
            TableOptions.model_validate(
                {k: v for k, v in self.options.items() if k in TableOptions.model_fields}
            ),
            is_foreign=self.is_foreign,
        )
